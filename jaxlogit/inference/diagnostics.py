"""Residuals, influence and variance inflation."""

from functools import partial

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.matrix import Observations
from jaxlogit.inference.covariance.estimators import require_information
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.hypotheses.term_tests import estimated_indices, term_label
from jaxlogit.inference.influence import row_influence
from jaxlogit.records import ResultTable
from jaxlogit.scoring.probabilities import BLOCK_SIZES, class_log_probabilities
from jaxlogit.training.solution import Solution

_MOST_INFLUENTIAL = 20


def row_diagnostics(solution: Solution, key: str | None = None) -> dict[str, Array]:
    """Return each fitted row's number, residuals, leverage and Cook's distance."""
    training, optimum = solution.training, solution.optimum
    training.family.unit.require_row_leverage("diagnostics show.", key)
    deviance, pearson = np.hstack(solution.problem.batches.collect(partial(_residuals, solution)))
    leverage = distance = np.full(training.totals.n_rows, np.nan)
    if optimum.hessian is not None:
        leverage, distance = row_influence(optimum, training.settings.model.sampled)
    return {
        "row": np.concatenate([batch.row_numbers() for batch in training.batches]),
        "deviance_residual": deviance,
        "pearson_residual": pearson,
        "leverage": leverage,
        "cooks_distance": distance,
    }


def _residuals(solution: Solution, batch: Observations) -> Array:
    family, layout, optimum = solution.problem.family, solution.problem.layout, solution.optimum

    def of_slice(rows: Observations) -> Array:
        z, z_direction = layout.row_inputs(rows.design, optimum.estimates), None
        if rows.offset is not None:
            z[0] += rows.offset
        if optimum.limit:
            z_direction = layout.row_inputs(rows.design, optimum.limit.direction)
        probabilities = np.exp(class_log_probabilities(family, z, rows.columns, z_direction))
        return family.response.residuals(rows.y, rows.columns, probabilities)

    size = BLOCK_SIZES[-1]
    return np.hstack([of_slice(batch.take(slice(r, r + size))) for r in range(0, len(batch), size)])


def influential_rows(solution: Solution, key: str | None = None) -> ResultTable:
    """Return the diagnostics of the rows with the greatest Cook's distance."""
    table = row_diagnostics(solution, key)
    # A row of leverage 1 has no distance, and more influence than any.
    ranks = np.argsort(-np.nan_to_num(table["cooks_distance"], nan=np.inf), kind="stable")
    return {name: column[ranks[:_MOST_INFLUENTIAL]].tolist() for name, column in table.items()}


def variance_inflation(solution: Solution) -> ResultTable:
    """Return Fox and Monette's generalised variance inflation, from the model's own covariance."""
    optimum, terms = solution.optimum, solution.training.encoder.terms
    require_information(solution)
    slopes = np.intersect1d(estimated_indices(solution, terms), optimum.free)
    slopes = slopes[~solution.is_separated[slopes]]
    parts = [np.flatnonzero(np.isin(slopes, estimated_indices(solution, [term]))) for term in terms]
    sizes, covariance = list(map(len, parts)), Covariance.of(optimum, optimum.inverse_information)
    logs = np.where(sizes, covariance.log_inflations(slopes, parts), np.nan)
    return {
        "term": list(map(term_label, terms)),
        "df": sizes,
        "gvif": np.exp(logs).tolist(),
        "error_inflation": np.exp(logs / (2 * np.maximum(sizes, 1))).tolist(),
    }
