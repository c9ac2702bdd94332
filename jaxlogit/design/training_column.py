"""One column of the training rows, and its summaries in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from jaxlogit import hosts
from jaxlogit.arrays import Array
from jaxlogit.design.quantiles import Weighted, quantiles
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.streams import Mapped
from jaxlogit.tables.table import Table, is_missing, is_text


@dataclass(frozen=True, eq=False)
class TrainingColumn:
    """One expression over the training rows. `name` is its key under `encodings`."""

    recipe: Recipe
    batches: Sequence[Table]
    expression: Expression
    name: str

    @property
    def repeated(self) -> bool:
        """Whether a weight counts equal rows."""
        return self.recipe.settings.model.weight_kind != "sampling"

    def fault(self, message: str, key: str = "") -> InputError:
        return InputError(message, f"encodings.{self.name}{key and '.'}{key}")

    def weights(self, scope: Scope) -> Array | None:
        expression = self.recipe.roles.get("weights")
        return scope.numbers(expression).astype(np.float64, copy=False) if expression else None

    def is_text(self) -> bool:
        return is_text(Scope(next(self.batches[0].slices(1))).column(self.expression))

    def has_missing(self) -> bool:
        columns = (Scope(batch).column(self.expression) for batch in self.batches)
        return any(hosts.gathered(any(is_missing(column).any() for column in columns)))

    def numbers(self) -> Sequence[Weighted]:
        """Return the values that are not missing, with their weights. There is at least one."""

        def present(batch: Table) -> Weighted:
            scope = Scope(batch)
            values, weights = scope.numbers(self.expression).astype(np.float64), self.weights(scope)
            known = ~np.isnan(values)
            return values[known], None if weights is None else weights[known]

        parts: Sequence[Weighted] = Mapped(present, self.batches)
        if not any(hosts.gathered(any(len(values) for values, _ in parts))):
            raise self.fault(f"{self.name!r} is missing in every training row. Leave it out.")
        return parts

    def quantiles(self, shares: Any) -> Array:
        return quantiles(self.numbers(), np.asarray(shares), self.repeated)

    def moments(self) -> tuple[float, float]:
        """Return the mean, and the standard deviation as R's `sd` has it."""
        parts = []
        for values, weights in self.numbers():
            if len(values):  # the batches' own moments are merged, so that no digits cancel
                weight = len(values) if weights is None else weights.sum()
                own = values[0] + np.average(values - values[0], weights=weights)
                parts.append(
                    (len(values), weight, own, np.average((values - own) ** 2, None, weights))
                )
        sizes, amounts, means, variances = np.array(list(chain(*hosts.gathered(parts)))).T
        n_rows, total = sizes.sum(), amounts.sum()
        mean = means[0] + np.average(means - means[0], weights=amounts)
        squares = amounts @ (variances + (means - mean) ** 2)
        count = total if self.repeated and total > 1 else n_rows
        return float(mean), float(np.sqrt(squares / total * count / ((count - 1) or 1)))
