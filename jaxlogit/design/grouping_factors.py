"""The levels of a grouping factor, which are the combinations of its columns that training saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.design.encodings import LevelCounts, match_levels
from jaxlogit.tables.batches import Batches, merged
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Table

MISSING, UNSEEN = -1, -2


@dataclass(frozen=True, eq=False)
class ColumnLevels:
    levels: list[str]
    values: list[float] | None

    @classmethod
    def of(cls, batches: Batches[Table], expression: Expression) -> "ColumnLevels":
        def of_batch(batch: Table) -> LevelCounts:
            counts = LevelCounts()
            counts.add(Scope(batch).column(expression))
            return counts

        return cls(*batches.reduce(of_batch, merged).sorted())

    @cached_property
    def places(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}

    def codes(self, scope: Scope, expression: Expression) -> Array:
        """Return each row's level, `len(levels)` for another, and -1 where there is none."""
        if not expression.sources.keys() <= scope.table.columns.keys():
            return np.full(len(scope.table), MISSING)
        return match_levels(scope.column(expression), self.places, self.values).astype(np.int32)


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    name: str
    parts: tuple[Expression, ...]
    columns: tuple[ColumnLevels, ...]
    combinations: Array | None = None
    """Of several columns, each level's level in each: (levels, columns)."""

    @classmethod
    def of(
        cls, name: str, parts: Sequence[Expression], batches: Batches[Table]
    ) -> "GroupingFactor":
        factor = cls(name, tuple(parts), tuple(ColumnLevels.of(batches, part) for part in parts))
        if len(parts) == 1:
            return factor
        found = batches.collect(lambda batch: pd.DataFrame(factor._parts(batch)).drop_duplicates())
        distinct = pd.concat(found).drop_duplicates().to_numpy()
        return cls(name, factor.parts, factor.columns, distinct[np.lexsort(distinct.T[::-1])])

    def __len__(self) -> int:
        return len(self.columns[0].levels if self.combinations is None else self.combinations)

    @property
    def levels(self) -> list[str]:
        if self.combinations is None:
            return self.columns[0].levels
        names = [column.levels for column in self.columns]
        return [":".join(map(list.__getitem__, names, row)) for row in self.combinations.tolist()]

    def _parts(self, table: Table) -> Array:
        pairs = zip(self.columns, self.parts, strict=True)
        return np.column_stack([column.codes(Scope(table), part) for column, part in pairs])

    @cached_property
    def _index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays(list(np.asarray(self.combinations).T))

    def codes(self, table: Table) -> Array:
        """Return each row's level, or else `MISSING` or `UNSEEN`."""
        parts = self._parts(table)
        if self.combinations is None:
            return np.where(parts[:, 0] < len(self), parts[:, 0], UNSEEN)
        codes = self._index.get_indexer(pd.MultiIndex.from_arrays(list(parts.T))).astype(np.int32)
        return np.where((parts < 0).any(axis=1), MISSING, np.where(codes < 0, UNSEEN, codes))
