"""Confidence intervals on predicted probabilities. A saved model has all that they need."""

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.effects.tables import require_row_probabilities, whole_covariance
from jaxlogit.inference.hypotheses.wald import normal_quantile, probability_columns
from jaxlogit.model.state import ModelState
from jaxlogit.scoring.probabilities import BLOCK_SIZES, differentiate
from jaxlogit.scoring.scorer import Scorer, class_probabilities, row_columns
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table

_BLOCK_CELLS = 2**21


def probability_intervals(
    model: ModelState, table: Table, level: float, covariance: Covariance | None = None
) -> dict[str, Array]:
    """Return `estimate`, `std_error`, `ci_low` and `ci_high`, each of shape (rows, classes)."""
    scorer, estimates = model.scorer, model.estimates
    require_row_probabilities(scorer.family.likelihood, "intervals on probabilities")
    covariance = covariance or whole_covariance(estimates, len(scorer.estimates))
    if covariance is None:
        raise InputError(
            "this model has no standard errors, which intervals need. Fit it with some."
        )
    probabilities = scorer.probabilities(table)[0]
    result = {
        name: np.full(probabilities.shape, np.nan) for name in ("std_error", "ci_low", "ci_high")
    }
    complete = np.flatnonzero(~np.isnan(probabilities[:, 0]))
    size = np.clip(_BLOCK_CELLS // len(scorer.estimates), 64, BLOCK_SIZES[-1])
    for rows in np.split(complete, range(size, len(complete), size)) if len(complete) else ():
        columns = _of_rows(scorer, Scope(table.take(rows)), covariance, level)
        for name, target in result.items():
            target[rows] = columns[name][:, np.argsort(scorer.outcome.order)]
    return {"estimate": probabilities} | result


def _of_rows(
    scorer: Scorer, scope: Scope, covariance: Covariance, level: float
) -> dict[str, Array]:
    family, encoder, k = scorer.family, scorer.encoder, scorer.family.n_predictors
    z = scorer.inputs(scope, scorer.estimates)[0]
    if offset := scorer.recipe.roles.get("offset"):
        z[:, 0] += scope.numbers(offset)
    columns, identity = row_columns(scorer.recipe, family, scope), np.eye(len(encoder.names))
    x = encoder.design(scope).times(identity) + encoder.averaged(scope, identity, "error")[0]
    fitted = differentiate(family, np.arange(family.n_classes), z.T, columns)
    if family.size == 1 and family.concave:  # the link's own scale, as in R
        error = covariance.errors(x)[:, None]
        half = normal_quantile(level) * error
        ends = [class_probabilities(family, z + shift, columns) for shift in (-half, half)]
        errors = np.abs(fitted.gradient[:, 0].T) * error
        return {"std_error": errors, "ci_low": np.minimum(*ends), "ci_high": np.maximum(*ends)}
    by_class = [
        covariance.errors(np.hstack([*(x * part[:, None] for part in slopes[:k]), slopes[k:].T]))
        for slopes in fitted.gradient
    ]
    return probability_columns(fitted.value.T, np.column_stack(by_class), level)
