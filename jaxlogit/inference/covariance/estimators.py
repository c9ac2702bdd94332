"""The covariance that the settings ask for, of a fit or of a smaller model of the same rows."""

from dataclasses import dataclass, field

import numpy as np

from jaxlogit import hosts
from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, counted, listing
from jaxlogit.inference.covariance.bootstrap import Units, bootstrap_estimates, draws_root
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.covariance.sandwich import (
    cluster_score_squares,
    group_score_squares,
    sandwich,
    score_squares,
)
from jaxlogit.inference.influence import count_indispensable_rows, has_notable_rows
from jaxlogit.records import Note
from jaxlogit.settings import Settings
from jaxlogit.training.solution import Solution

COVARIANCE = "inference.covariance"
_MOST_LOST_DRAWS = 0.01
_FEW_CLUSTERS = 30


@dataclass(frozen=True, eq=False)
class CovarianceEstimate:
    covariance: Covariance | None
    """Over the whole vector, on the user's columns. NaN where the bootstrap gives no error."""
    notes: list[Note] = field(default_factory=list)
    lost_draws: Array | None = None
    """For each entry, the bootstrap draws in which it had no finite estimate."""


def is_sampled(settings: Settings) -> bool:
    return settings.model.weight_kind == "sampling"


def trusts_likelihood(settings: Settings) -> bool:
    """Say whether likelihood ratios are valid tests. Otherwise tests are Wald tests."""
    return settings.inference.covariance == "model" and not is_sampled(settings)


def require_information(solution: Solution, key: str | None = None) -> None:
    if solution.optimum.hessian is None:
        raise InputError(
            "this needs the information matrix, which a fit with a shrinkage penalty or a "
            "matrix-free solver does not form. Fit with no such penalty and fewer coefficients.",
            key,
        )


def estimate_covariance(solution: Solution) -> CovarianceEstimate:
    optimum, settings = solution.optimum, solution.training.recipe.settings
    kind = settings.inference.covariance
    if kind == "none" or optimum.hessian is None or settings.model.shrunk:
        return CovarianceEstimate(None)
    if trusts_likelihood(settings):
        return CovarianceEstimate(Covariance.of(optimum, optimum.inverse_information))
    notes = _check_clusters(solution) if settings.inference.cluster else []
    if kind == "bootstrap":
        return _bootstrap(solution, notes)
    return CovarianceEstimate(Covariance.of(optimum, sandwich(optimum, _middle(solution))), notes)


def _middle(solution: Solution) -> Array:
    """Return the middle of the sandwich, with its small-sample factor."""
    optimum, training = solution.optimum, solution.training
    kind, sampling = (
        training.recipe.settings.inference.covariance,
        is_sampled(training.recipe.settings),
    )
    if kind == "cluster":
        count = len(training.clusters[0])
        return cluster_score_squares(optimum, count) * count / (count - 1)
    if kind == "HC3" and (count := count_indispensable_rows(optimum, sampling)):
        raise InputError(
            f"HC3 divides by 1 - leverage, and the leverage is 1 in {counted(count, 'row')}, as in "
            "the only row of a level. Pool rare levels, or use `HC0`.",
            COVARIANCE,
        )
    if training.family.likelihood.grouped:
        units = _units(solution)
        n = units.count if units.frequencies is None else units.frequencies.sum()
        middle = group_score_squares(optimum, units.count, sampling)
    else:
        n = training.totals.n_rows if sampling else training.totals.weight
        middle = score_squares(optimum, sampling, kind == "HC3")
    spent = {"model": 1, "HC1": len(solution.problem.free)}.get(kind, 0)
    if n <= spent:
        raise InputError(
            f"this covariance divides by n - {spent}, and n is {n:g}. Use `HC0`, or more rows.",
            COVARIANCE,
        )
    return middle * n / (n - spent)


def _check_clusters(solution: Solution) -> list[Note]:
    """Refuse clusters that cannot give errors, and return a warning if there are few."""
    name = solution.training.recipe.settings.inference.cluster
    count = len(solution.training.clusters[0])
    if count < 2:
        raise InputError(
            f"{name!r} has one value in all fitted rows, and errors by cluster need at least two "
            "clusters. Name another column.",
            "inference.cluster",
        )
    if count >= _FEW_CLUSTERS:
        return []
    message = (
        f"{name!r} has only {count} clusters. With under {_FEW_CLUSTERS}, errors by cluster tend "
        "to be too small."
    )
    return [Note(kind="few_clusters", message=message)]


def _units(solution: Solution) -> Units:
    """Return the independent units: clusters, or else a likelihood's groups, or else rows."""
    problem, training = solution.problem, solution.training
    settings = training.recipe.settings

    def of_all_rows(name: str) -> Array:
        return np.concatenate([getattr(batch, name) for batch in problem.batches])

    count, of_row = problem.totals.n_rows, None
    if settings.inference.cluster or training.family.likelihood.grouped:
        count, of_row = len(training.clusters[0]), of_all_rows("clusters")
    if settings.inference.cluster or settings.model.weight_kind != "frequency":
        return Units(count, of_row)
    frequencies = np.zeros(count)
    frequencies[slice(None) if of_row is None else of_row] = of_all_rows("weights")
    return Units(count, of_row, hosts.summed(frequencies))


def _bootstrap(solution: Solution, notes: list[Note]) -> CovarianceEstimate:
    problem, optimum = solution.problem, solution.optimum
    settings = solution.training.recipe.settings
    draws, units = settings.inference.draws, _units(solution)
    if units.frequencies is not None and (broken := units.frequencies % 1 != 0).any():
        raise InputError(
            "the bootstrap draws the rows that frequency weights stand for, and a weight is "
            f"{units.frequencies[broken.argmax()]:g}. Use whole numbers, `kind: sampling`, or "
            "`covariance: HC0`.",
            "model.weights",
        )
    cheap = not optimum.objective.hessian_cost
    fragile = cheap or units.of_row is not None or has_notable_rows(optimum, is_sampled(settings))
    estimates = bootstrap_estimates(
        problem, optimum, units, draws, settings.inference.seed, fragile
    )
    root, lost = draws_root(estimates), np.isnan(estimates).sum(axis=0)
    covariance = root @ root.T
    finite = problem.free[~optimum.limit.infinite[problem.free]] if optimum.limit else problem.free
    unstable = finite[lost[finite] > _MOST_LOST_DRAWS * draws]
    covariance[unstable] = covariance[:, unstable] = np.nan
    if len(unstable):
        terms = solution.describe(unstable)
        message = (
            f"There is no bootstrap error for {listing(terms)}: in up to {lost[unstable].max():,} of "
            f"{draws:,} draws the estimate was separated or could not be found, and over 1% would "
            "bias an error. Pool rare levels, set `penalty: firth`, or use another covariance."
        )
        notes = [*notes, Note(kind="bootstrap", message=message, terms=terms)]
    return CovarianceEstimate(Covariance(covariance, lambda: root), notes, lost)
