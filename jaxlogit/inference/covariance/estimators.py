"""The table of covariance estimators. `inference.covariance` names one of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.matrix import Observations
from jaxlogit.errors import InputError, counted, listing
from jaxlogit.inference.covariance import sandwich
from jaxlogit.inference.covariance.bootstrap import Units, bootstrap_estimates, draws_root
from jaxlogit.inference.covariance.clusters import clustered, require_two_clusters, with_cluster_df
from jaxlogit.inference.covariance.estimate import CovarianceEstimate, with_unmeasured
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.covariance.replicates import replicated
from jaxlogit.inference.covariance.survey import linearised
from jaxlogit.inference.influence import (
    count_indispensable_rows,
    has_notable_rows,
    require_leverage,
)
from jaxlogit.records import Note, ResultTable
from jaxlogit.settings import Settings
from jaxlogit.training.solution import Solution

_KEY = "inference.covariance"
_MOST_LOST_DRAWS = 0.01


@dataclass(frozen=True)
class Estimator:
    label: str
    """How the summary names it."""
    estimate: Callable[[Solution], CovarianceEstimate]
    trusts_likelihood: bool = False
    """Likelihood ratios are valid tests beside it. Otherwise tests are Wald tests."""


def require_information(solution: Solution, key: str | None = None) -> None:
    if solution.optimum.hessian is None:
        raise InputError(
            "this needs the information matrix, which a fit with a shrinkage penalty or a "
            "matrix-free solver does not form. Fit with no such penalty and fewer coefficients.",
            key,
        )


def _model_based(solution: Solution) -> CovarianceEstimate:
    optimum = solution.optimum
    return CovarianceEstimate(Covariance.of(optimum, optimum.inverse_information))


def _sandwich(solution: Solution, middle: Array) -> CovarianceEstimate:
    optimum = solution.optimum
    covariance = Covariance.of(optimum, sandwich.sandwich(optimum, middle))
    directions = sandwich.unmeasured_directions(optimum, middle)
    return with_unmeasured(solution, covariance, directions, "row or group")


def _robust(solution: Solution, spent: Callable[[Solution], int]) -> CovarianceEstimate:
    """Sum the squared scores of the likelihood's own units, and multiply by n / (n - spent)."""
    optimum, model = solution.optimum, solution.settings.model
    count, n = solution.training.n_clusters, solution.training.totals.weight
    if not count:
        middle = sandwich.score_squares(optimum, model.sampled)
    elif model.group and model.weight_kind == "frequency" and not solution.training.latent_groups:
        # A frequency weight stands for separate groups, so it multiplies the square only once.
        weights = _group_weights(solution, count)
        middle, n = sandwich.cluster_score_squares(optimum, None, count, 1 / weights), weights.sum()
    else:
        middle, n = sandwich.cluster_score_squares(optimum, None, count), count
    if n <= (lost := spent(solution)):
        raise InputError(
            f"this covariance divides by n - {lost}, and n is {n:g}. Use `HC0`, or more rows.", _KEY
        )
    return _sandwich(solution, middle * n / (n - lost))


def _n_estimated(solution: Solution) -> int:
    return len(solution.problem.free) + solution.problem.n_absorbed


def _group_weights(solution: Solution, count: int) -> Array:
    def of_batch(batch: Observations) -> Array:
        weights = np.zeros(count)
        weights[batch.clusters] = batch.weights
        return weights

    return solution.problem.batches.sum(of_batch)


def _hc3(solution: Solution) -> CovarianceEstimate:
    optimum, sampled = solution.optimum, solution.settings.model.sampled
    advice = "HC3 needs. Use `HC1` or `bootstrap`, which go by groups."
    require_leverage(solution.problem, advice, _KEY)
    if count := count_indispensable_rows(optimum, sampled):
        raise InputError(
            f"HC3 divides by 1 - leverage, and the leverage is 1 in {counted(count, 'row')}, as in "
            "the only row of a level. Pool rare levels, or use `HC0`.",
            _KEY,
        )
    return _sandwich(solution, sandwich.inflated_score_squares(optimum, sampled))


def _resampled_units(solution: Solution) -> Units:
    """Return what a draw samples: clusters, or else a likelihood's groups, or else rows."""
    problem, settings = solution.problem, solution.settings
    count, of_row = problem.totals.n_rows, None
    if solution.training.n_clusters:
        count = solution.training.n_clusters
        of_row = np.concatenate(problem.batches.collect(lambda batch: np.asarray(batch.clusters)))
    if settings.inference.cluster or settings.model.weight_kind != "frequency":
        return Units(count, of_row)
    frequencies = np.zeros(count)
    weights = np.concatenate(problem.batches.collect(lambda batch: np.asarray(batch.weights)))
    frequencies[slice(None) if of_row is None else of_row] = weights
    if (broken := frequencies % 1 != 0).any():
        raise InputError(
            "the bootstrap draws the rows that frequency weights stand for, and a weight is "
            f"{frequencies[broken.argmax()]:g}. Use whole numbers, `kind: sampling`, or "
            "`covariance: HC0`.",
            "model.weights",
        )
    return Units(count, of_row, frequencies)


def _bootstrap(solution: Solution) -> CovarianceEstimate:
    problem, optimum, settings = solution.problem, solution.optimum, solution.settings
    counts = dict.fromkeys(settings.inference.clusters, solution.training.n_clusters or 0)
    if counts:
        require_two_clusters(counts)
    draws, units = settings.inference.draws, _resampled_units(solution)
    cheap = not optimum.objective.hessian_cost
    fragile = cheap or units.of_row is not None or has_notable_rows(optimum, settings.model.sampled)
    estimates = bootstrap_estimates(
        problem, optimum, units, draws, settings.inference.seed, fragile
    )
    root, lost = draws_root(estimates), np.isnan(estimates).sum(axis=0)
    covariance, finite, notes = root @ root.T, solution.finite_indices, []
    unstable = np.flatnonzero(lost > _MOST_LOST_DRAWS * draws)
    covariance[unstable] = covariance[:, unstable] = np.nan
    if terms := solution.training.describe(named := np.intersect1d(unstable, finite)):
        message = (
            f"There is no bootstrap standard error for {listing(terms)}: in up to "
            f"{lost[named].max():,} of {draws:,} draws the estimate was separated or could not be "
            "found, and over 1% would bias it. Pool rare levels, set `penalty: firth`, or use another "
            "covariance."
        )
        notes.append(Note(kind="bootstrap", message=message, terms=terms))
    classes, names = solution.training.labels
    table: ResultTable = {
        "class": [classes[index] for index in problem.free],
        "term": [names[index] for index in problem.free],
        "lost_draws": lost[problem.free].tolist(),
    }
    estimate = CovarianceEstimate(Covariance(covariance, lambda: root), notes, {"bootstrap": table})
    return with_cluster_df(estimate, counts) if counts else estimate


def _of_survey(solution: Solution) -> CovarianceEstimate:
    survey = solution.settings.inference.survey
    assert survey is not None
    return (replicated if survey.replicates else linearised)(solution, survey)


ESTIMATORS = {
    "none": Estimator("not computed", lambda _: CovarianceEstimate(None), trusts_likelihood=True),
    "model": Estimator("model-based", _model_based, trusts_likelihood=True),
    "HC0": Estimator("HC0", partial(_robust, spent=lambda _: 0)),
    "HC1": Estimator("HC1", partial(_robust, spent=_n_estimated)),
    "HC3": Estimator("HC3", _hc3),
    "cluster": Estimator("cluster", clustered),
    "bootstrap": Estimator("bootstrap", _bootstrap),
}
_OF_SAMPLING_WEIGHTS = Estimator("sandwich", partial(_robust, spent=lambda _: 1))
_OF_SURVEY = Estimator("survey design", _of_survey)


def estimator_of(settings: Settings) -> Estimator:
    """Return the estimator that the settings name. Sampling weights never trust the likelihood."""
    chosen = ESTIMATORS[settings.inference.covariance]
    if settings.inference.survey and settings.inference.covariance == "model":
        return _OF_SURVEY
    if not settings.model.sampled:
        return chosen
    if settings.inference.covariance == "model":
        return _OF_SAMPLING_WEIGHTS
    return replace(chosen, trusts_likelihood=False)


def estimate_covariance(solution: Solution) -> CovarianceEstimate:
    """Return the covariance that the settings ask for, of a fit or of a smaller model of its rows."""
    settings = solution.settings
    if solution.optimum.hessian is None or settings.model.shrunk:
        return CovarianceEstimate(None)
    return estimator_of(settings).estimate(solution)
