"""Confidence intervals on predicted probabilities. A saved model has all that they need."""

import numpy as np

from jaxlogit.errors import InputError
from jaxlogit.model.effects import columns_of, require_row_probabilities, whole_covariance
from jaxlogit.model.scoring import Scorer, class_probabilities, row_columns
from jaxlogit.model.state import ModelState
from jaxlogit.stats.hypotheses import normal_quantile, probability_columns
from jaxlogit.stats.probabilities import BLOCK_SIZES, differentiate
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Array, Table

_BLOCK_CELLS = 2**21


def probability_intervals(model: ModelState, table: Table, level: float) -> dict[str, Array]:
    """Return `estimate`, `std_error`, `ci_low` and `ci_high`, each of shape (rows, classes)."""
    scorer, estimates = model.scorer, model.estimates
    require_row_probabilities(scorer.family.likelihood, "intervals on probabilities")
    covariance = whole_covariance(estimates, len(scorer.estimates))
    if covariance is None:
        raise InputError(
            "this model has no standard errors, which intervals need. Fit it with some."
        )
    unknown, covariance = np.flatnonzero(np.isnan(covariance.diagonal())), np.nan_to_num(covariance)
    probabilities = scorer.probabilities(table)[0]
    result = {
        name: np.full(probabilities.shape, np.nan) for name in ("std_error", "ci_low", "ci_high")
    }
    complete = np.flatnonzero(~np.isnan(probabilities[:, 0]))
    size = np.clip(_BLOCK_CELLS // len(covariance), 64, BLOCK_SIZES[-1])
    for rows in np.split(complete, range(size, len(complete), size)) if len(complete) else ():
        columns = _of_rows(scorer, Scope(table.take(rows)), covariance, unknown, level)
        for name, target in result.items():
            target[rows] = columns[name][:, np.argsort(scorer.outcome.order)]
    return {"estimate": probabilities} | result


def _of_rows(
    scorer: Scorer, scope: Scope, covariance: Array, unknown: Array, level: float
) -> dict[str, Array]:
    family = scorer.family
    z = scorer.inputs(scope, scorer.estimates)[0]
    if offset := scorer.recipe.roles.get("offset"):
        z[:, 0] += scope.numbers(offset)
    columns = row_columns(scorer.recipe, family, scope)
    spread = _input_covariance(scorer, scope, covariance, unknown)
    fitted = differentiate(family, np.arange(family.n_classes), z.T, columns)
    variances = np.einsum(
        "can,abn,cbn->nc", fitted.gradient, spread, fitted.gradient, optimize=True
    )
    result = probability_columns(fitted.value.T, np.sqrt(np.maximum(variances, 0.0)), level)
    if family.size == 1 and family.concave:  # the link's own scale, as in R
        half = normal_quantile(level) * np.sqrt(np.maximum(spread[0].T, 0.0))
        ends = [class_probabilities(family, z + shift, columns) for shift in (-half, half)]
        result |= {"ci_low": np.minimum(*ends), "ci_high": np.maximum(*ends)}
    return result


def _input_covariance(scorer: Scorer, scope: Scope, covariance: Array, unknown: Array) -> Array:
    """Return the covariance of `z`: (size, size, rows). It is NaN where `unknown` entries enter."""
    family, encoder = scorer.family, scorer.encoder
    k, width = family.n_predictors, len(encoder.names)
    identity = np.eye(width)
    x = encoder.design(scope).times(identity) + encoder.averaged(scope, identity, "error")[0]
    # Each entry of `z` is some factors times a run of the vector's entries.
    parts = [(x, slice(a * width, (a + 1) * width)) for a in range(k)]
    parts += [(x[:, :1], slice(e, e + 1)) for e in range(k * width, len(covariance))]
    spread = np.empty((family.size, family.size, len(x)))
    for a, b in zip(*np.triu_indices(family.size), strict=True):
        (left, rows), (right, columns) = parts[a], parts[b]
        spread[a, b] = spread[b, a] = (left @ covariance[rows, columns] * right).sum(axis=1)
    spread[..., x[:, columns_of(unknown, family, width)].any(axis=1)] = np.nan
    return spread
