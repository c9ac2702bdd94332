"""The values of rows whose distributions are watched: the model's scores, and its variables."""

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.binning.codes import category_codes
from jaxlogit.design.encoder import MATRIX, FormulaEncoder, MatrixEncoder
from jaxlogit.scoring.reference import Distribution
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression, column_expression
from jaxlogit.tables.intervals import binned
from jaxlogit.tables.precision import as_float64
from jaxlogit.tables.table import Table
from jaxlogit.training.row_values import outcome_columns, row_weights

SCORE = "score"
# A matrix may have far more columns than anyone could watch.
MOST_MATRIX_COLUMNS = 1000
# Rows that are alike then have one score, whatever the order in which a processor adds.
_SCORE_DECIMALS = 12


def scores_of(scorer: Scorer, table: Table) -> dict[str, Array]:
    """Return the scores of complete, estimable rows by name.

    With two classes there is one: the points of a card, or else the event's probability.
    """
    classes = scorer.outcome.classes
    if not classes:
        predictors = scorer.linear_predictors(table, "average").values
        return dict(zip(scorer.predictor_names, predictors.round(_SCORE_DECIMALS).T, strict=True))
    if scorer.card and isinstance(scorer.encoder, FormulaEncoder):
        return {SCORE: scorer.card.points(scorer.encoder, Scope(table), "average").sum(axis=0)}
    probabilities = scorer.probabilities(table, "average").values.round(_SCORE_DECIMALS).T
    if len(classes) > 2:
        return {f"p_{name}": own for name, own in zip(classes, probabilities, strict=True)}
    return {SCORE: probabilities[1]}


def case_weights(scorer: Scorer, table: Table) -> Array | None:
    """Return how much each row counts: its weight, times its trials."""
    scope = Scope(table)
    weights = row_weights(scorer.recipe, scope)
    trials = scorer.family.response.trials(outcome_columns(scorer.recipe, scope))
    if weights is None or trials is None:
        return trials if weights is None else weights
    return weights * trials


def expression_of(scorer: Scorer, key: str) -> Expression:
    """Return the factor of that name before any value is filled in, or else the column."""
    recipe = scorer.recipe
    if key in recipe.factors:
        return recipe.factors[key].expression
    return column_expression(key, "model.formula", recipe.derived)


class Measures:
    """The variables of some complete rows."""

    def __init__(self, scorer: Scorer, table: Table) -> None:
        self._scorer, self._scope, self._matrix = scorer, Scope(table), {}
        if isinstance(scorer.encoder, MatrixEncoder):
            matrix = table[MATRIX][:, :MOST_MATRIX_COLUMNS]
            dense = matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)
            self._matrix = dict(zip(scorer.encoder.names[1:], dense.T, strict=False))

    def numbers(self, key: str) -> Array:
        if key in self._matrix:
            return as_float64(self._matrix[key])
        return as_float64(self._scope.numbers(expression_of(self._scorer, key)))

    def levels(self, factor: str) -> Array:
        """Return a category's codes, with an unseen level as such whatever its policy."""
        encoder = self._scorer.encoder
        assert isinstance(encoder, FormulaEncoder)
        return category_codes(
            encoder.categories[factor], encoder.recipe.factors[factor], self._scope
        )

    def values(self, kind: str, key: str) -> Array:
        return self.levels(key) if kind == "category" else self.numbers(key)


def bins_of(distribution: Distribution, values: Array) -> Array:
    """Return the bin of each of a category's codes, or of each number."""
    if distribution.kind == "category":
        return np.take(distribution.bin_of_level, values)
    codes = binned(values, distribution.edges, distribution.bins).codes
    return np.where(codes < 0, missing_bin(distribution), codes)


def missing_bin(distribution: Distribution) -> int:
    return (
        distribution.bin_of_level[-1] if distribution.bin_of_level else len(distribution.bins) - 1
    )


def with_unscored(
    scorer: Scorer, distribution: Distribution, counts: Array, per_row: dict[str, float]
) -> Array:
    """Return `counts` with the rows that were not scored because they miss this very variable.

    `per_row` says, by column, how many of those there are for each row that was scored.
    """
    if distribution.kind == "score" or not per_row:
        return counts
    is_matrix = isinstance(scorer.encoder, MatrixEncoder)
    sources = [distribution.key] if is_matrix else expression_of(scorer, distribution.key).sources
    counts = counts.copy()
    counts[missing_bin(distribution)] += counts.sum() * max(
        (per_row.get(name, 0.0) for name in sources), default=0.0
    )
    return counts
