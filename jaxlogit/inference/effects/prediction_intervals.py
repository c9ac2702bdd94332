"""Confidence intervals on predicted probabilities. A saved model has all that they need."""

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.wald import critical_value, probability_columns
from jaxlogit.likelihoods.shortcuts import rises_with_one_predictor
from jaxlogit.scoring.probabilities import class_log_probabilities, differentiate, largest_block
from jaxlogit.scoring.scorer import Scorer, ScoringDesign
from jaxlogit.tables.table import Table
from jaxlogit.training.row_values import row_columns

_BLOCK_CELLS = 2**21


def probability_intervals(
    scorer: Scorer, estimates: Estimates, table: Table, level: float
) -> dict[str, Array]:
    """Return `estimate`, `std_error`, `ci_low` and `ci_high`, each of shape (rows, classes)."""
    family, scorer = scorer.family, scorer.for_population()
    family.require_row_probabilities("intervals on probabilities")
    if scorer.recipe.absorbed:
        raise InputError(
            "an interval on a prediction needs the covariance of the absorbed effects, which is too "
            "large to keep. Write the factors as `C(name)`, and remove the `|`."
        )
    if estimates.covariance is None:
        raise InputError(
            "this model has no standard errors, which intervals need. Fit it with some."
        )
    probabilities = scorer.probabilities(table).values
    result = {
        name: np.full(probabilities.shape, np.nan) for name in ("std_error", "ci_low", "ci_high")
    }
    scored = np.flatnonzero(~np.isnan(probabilities[:, 0]))
    size = np.clip(_BLOCK_CELLS // scorer.layout.size, 64, largest_block(family, family.n_classes))
    for start in range(0, len(scored), size):
        rows = scored[start : start + size]
        columns = _of_rows(scorer, estimates, table.take(rows), level)
        for name, target in result.items():
            target[rows] = columns[name][:, np.argsort(scorer.outcome.order)]
    return {"estimate": probabilities} | result


def _of_rows(scorer: Scorer, estimates: Estimates, rows: Table, level: float) -> dict[str, Array]:
    family, inputs, k = scorer.family, scorer.row_inputs(rows), scorer.family.n_predictors
    columns = row_columns(scorer.recipe, family, inputs.scope)
    x = ScoringDesign(scorer.encoder, inputs.scope, "error").times(np.eye(scorer.layout.width))
    fitted = differentiate(family, np.arange(family.n_classes), inputs.z, columns)

    covariance = estimates.covariance
    assert covariance is not None

    def std_errors(gradients: Array) -> Array:
        # A learned value of 0 is no better known than any other.
        lacking = (
            estimates.uses(gradients, estimates.status == "separated") | estimates.learned.any()
        )
        return np.where(lacking, np.nan, covariance.std_errors(gradients))

    if rises_with_one_predictor(family) and not family.is_latent:
        # The interval is made on the link's own scale, as in R.
        of_link = std_errors(x)
        half = critical_value(level, covariance.df_of(x)) * of_link
        ends = [
            np.exp(class_log_probabilities(family, inputs.z + s, columns)).T for s in (-half, half)
        ]
        return {
            "std_error": np.abs(fitted.gradient[:, 0].T) * of_link[:, None],
            "ci_low": np.minimum(*ends),
            "ci_high": np.maximum(*ends),
        }
    deviations, effect_columns = scorer.layout.deviations
    in_z = deviations - scorer.layout.size + family.size
    fitted.gradient[:, in_z] *= x[:, effect_columns].T
    by_class = []
    for values, slopes in zip(fitted.value, fitted.gradient, strict=True):
        gradients = np.hstack([*(x * part[:, None] for part in slopes[:k]), slopes[k:].T])
        df = covariance.df_of(gradients)
        by_class.append(probability_columns(values, std_errors(gradients), level, df))
    return {name: np.column_stack([each[name] for each in by_class]) for name in by_class[0]}
