"""One column of the training rows, and its summaries in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.binning.quantiles import Weighted, quantiles
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.precision import as_float64
from jaxlogit.tables.table import Column, Labels, Table, is_boolean, is_missing, is_text


@dataclass(frozen=True, eq=False)
class TrainingColumn:
    """One expression over the training rows. `name` is its key under `encodings`."""

    recipe: Recipe
    batches: Batches[Table]
    expression: Expression
    name: str
    special: Sequence[float] = ()
    """Codes that are no amounts, and so have no part in `numbers`."""

    @property
    def repeated(self) -> bool:
        """Whether a weight counts equal rows."""
        return self.recipe.settings.model.weight_kind != "sampling"

    def fault(self, message: str, key: str = "") -> InputError:
        section = f"encodings.{self.name}"
        return InputError(message, f"{section}.{key}" if key else section)

    def weights(self, scope: Scope) -> Array | None:
        expression = self.recipe.roles.get("weights")
        return scope.numbers(expression).astype(np.float64, copy=False) if expression else None

    def is_text(self) -> bool:
        """Say whether it is a category. A boolean is a number where its encoding needs one."""
        chosen = self.recipe.settings.encodings.get(self.name)
        needs_number = chosen and (
            chosen.missing in ("mean", "median") or chosen.kind == "standardize"
        )
        return is_text(self._first_row()) and not (needs_number and self.is_boolean())

    def is_boolean(self) -> bool:
        return is_boolean(self._first_row())

    def is_ordered(self) -> bool:
        """Say whether it is a category with a stated order."""
        column = self._first_row()
        return isinstance(column, Labels) and column.ordered

    def _first_row(self) -> Column:
        return Scope(next(self.batches[0].slices(1))).column(self.expression)

    def n_missing(self) -> int:
        def count(batch: Table) -> int:
            return int(is_missing(Scope(batch).column(self.expression)).sum())

        return self.batches.sum(count)

    def numbers(self) -> Batches[Weighted]:
        """Return the values that are not missing, with their weights. There is at least one."""

        def present(batch: Table) -> Weighted:
            scope = Scope(batch)
            values, weights = as_float64(scope.numbers(self.expression)), self.weights(scope)
            known = ~np.isnan(values)
            if self.special:
                known &= ~np.isin(values, self.special)
            return values[known], None if weights is None else weights[known]

        parts = self.batches.map(present)
        if not parts.sum(lambda part: len(part[0])):
            lack = "missing or special" if self.special else "missing"
            raise self.fault(f"{self.name!r} is {lack} in every training row. Leave it out.")
        return parts

    def quantiles(self, fractions: Any) -> Array:
        return quantiles(self.numbers(), np.asarray(fractions), self.repeated)

    def moments(self) -> tuple[float, float]:
        """Return the mean, and the standard deviation as R's `sd` has it."""
        # The batches' own moments are merged, so that no digits cancel.
        parts = self.numbers().collect(_moments)
        sizes, amounts, means, variances = np.array(list(filter(None, parts))).T
        n_rows, total = sizes.sum(), amounts.sum()
        mean = means[0] + np.average(means - means[0], weights=amounts)
        squares = amounts @ (variances + (means - mean) ** 2)
        count = total if self.repeated and total > 1 else n_rows
        return float(mean), float(np.sqrt(squares / total * count / ((count - 1) or 1)))


def _moments(batch: Weighted) -> tuple[float, ...]:
    """Return the rows, the weight, the mean and the variance of a batch, if it has any values."""
    values, weights = batch
    if not len(values):
        return ()
    mean = values[0] + np.average(values - values[0], weights=weights)
    weight = len(values) if weights is None else weights.sum()
    return len(values), weight, mean, np.average((values - mean) ** 2, None, weights)
