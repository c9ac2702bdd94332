"""Residuals, influence and variance inflation."""

import numpy as np
from scipy.special import xlogy

from jaxlogit.arrays import Array
from jaxlogit.design.matrix import Observations
from jaxlogit.errors import InputError
from jaxlogit.estimation.separation.margins import row_inputs
from jaxlogit.inference.covariance.estimators import is_sampled, require_information
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.hypotheses.term_tests import entries_of, term_label
from jaxlogit.inference.influence import row_influence
from jaxlogit.likelihoods import Likelihood
from jaxlogit.likelihoods.family import TRIALS
from jaxlogit.records import ResultTable
from jaxlogit.scoring.probabilities import BLOCK_SIZES, differentiate
from jaxlogit.training.solution import Solution

_MOST_INFLUENTIAL = 20


def require_own_rows(likelihood: Likelihood, key: str | None = None) -> None:
    if likelihood.grouped:
        raise InputError(
            f"the rows of a {likelihood.name} model share their group's likelihood, so none has a "
            "residual or a leverage of its own.",
            key,
        )


def row_diagnostics(solution: Solution) -> dict[str, Array]:
    """Return each fitted row's number, residuals, leverage and Cook's distance."""
    training, optimum = solution.training, solution.optimum
    require_own_rows(training.family.likelihood)
    missing = np.full(training.totals.n_rows, np.nan)
    deviance = pearson = leverage = distance = missing
    if training.family.n_classes:
        size = BLOCK_SIZES[-2]
        deviance, pearson = np.hstack(
            [
                _residuals(solution, batch.take(slice(start, start + size)))
                for batch in solution.problem.batches
                for start in range(0, len(batch), size)
            ]
        )
    if optimum.hessian is not None:
        leverage, distance = row_influence(optimum, is_sampled(training.recipe.settings))
    return {
        "row": np.concatenate([batch.row_numbers() for batch in training.batches]),
        "deviance_residual": deviance,
        "pearson_residual": pearson,
        "leverage": leverage,
        "cooks_distance": distance,
    }


def _residuals(solution: Solution, rows: Observations) -> Array:
    """Return deviance and Pearson residuals. With more than two classes they have no sign."""
    family, optimum = solution.problem.family, solution.optimum
    z, z_direction = row_inputs(family, rows.design, optimum.estimates[:, None])[:, :, 0].T, None
    if rows.offset is not None:
        z[0] += rows.offset
    if optimum.limit:
        z_direction = row_inputs(family, rows.design, optimum.limit.direction[:, None])[:, :, 0].T
    classes = np.arange(family.n_classes)
    expected = differentiate(family, classes, z, rows.columns, z_direction).value
    observed = (rows.y == classes[:, None]) * 1.0
    if family.trials:
        observed = np.array([rows.columns[TRIALS] - rows.y, rows.y])
        expected = expected * rows.columns[TRIALS]
    expected = np.maximum(expected, np.finfo(float).tiny)
    deviance = 2 * (xlogy(observed, observed) - xlogy(observed, expected)).sum(axis=0)
    pearson = ((observed - expected) ** 2 / expected).sum(axis=0)
    sizes = np.sqrt(np.maximum([deviance, pearson], 0.0))
    if family.likelihood.outcomes != "binary":
        return sizes
    return sizes * np.sign(observed[1] * expected[0] - observed[0] * expected[1])


def influential_rows(solution: Solution) -> ResultTable:
    """Return the diagnostics of the rows with the greatest Cook's distance."""
    table = row_diagnostics(solution)
    # A row of leverage 1 has no distance, and more influence than any.
    ranks = np.argsort(-np.nan_to_num(table["cooks_distance"], nan=np.inf), kind="stable")
    return {name: column[ranks[:_MOST_INFLUENTIAL]].tolist() for name, column in table.items()}


def variance_inflation(solution: Solution) -> ResultTable:
    """Return Fox and Monette's generalised variance inflation, from the model's own covariance."""
    optimum, terms = solution.optimum, solution.training.encoder.terms
    require_information(solution)
    slopes = np.intersect1d(entries_of(solution, terms), optimum.free)
    slopes = slopes[~optimum.limit.infinite[slopes]] if optimum.limit else slopes
    parts = [np.flatnonzero(np.isin(slopes, entries_of(solution, [term]))) for term in terms]
    sizes, covariance = list(map(len, parts)), Covariance.of(optimum, optimum.inverse_information)
    logs = np.where(sizes, covariance.log_inflations(slopes, parts), np.nan)
    return {
        "term": list(map(term_label, terms)),
        "df": sizes,
        "gvif": np.exp(logs).tolist(),
        "error_inflation": np.exp(logs / (2 * np.maximum(sizes, 1))).tolist(),
    }
