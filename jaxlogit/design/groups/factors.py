"""A grouping factor: columns whose combinations are groups, which new rows need not name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.groups.levels import ColumnLevels, FactorLevels
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Needs, Table, is_missing

MISSING, UNSEEN = -1, -2


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    name: str
    parts: tuple[Expression, ...]
    levels: FactorLevels

    @classmethod
    def of(
        cls, name: str, parts: Sequence[Expression], batches: Batches[Table]
    ) -> "GroupingFactor":
        """No row may miss a value."""
        if len(parts) == 1:
            return cls(name, tuple(parts), FactorLevels((ColumnLevels.of_all(batches, parts[0]),)))

        def learned(part: Expression) -> tuple[ColumnLevels, Array]:
            levels = ColumnLevels.of_all(batches, part)
            codes = batches.collect(lambda batch: levels.codes(Scope(batch).column(part)))
            return levels, np.concatenate(codes)

        return cls(name, tuple(parts), FactorLevels.learn(list(map(learned, parts)))[0])

    def __len__(self) -> int:
        return len(self.levels)

    def codes(self, table: Table) -> Array:
        """Return each row's level, or else `MISSING` or `UNSEEN`."""
        codes = np.full(len(table), MISSING, np.int32)
        if all(part.sources.keys() <= table.columns.keys() for part in self.parts):
            columns = [Scope(table).column(part) for part in self.parts]
            named = ~np.any(list(map(is_missing, columns)), axis=0)
            if named.any():
                found = self.levels.codes([c if named.all() else c[named] for c in columns])
                codes[named] = np.where(found < 0, UNSEEN, found)
        return codes


def with_optional(required: Needs, whole: Needs) -> Needs:
    """Return `whole`, in which only the columns of `required` have to be there."""
    optional = frozenset(whole.names.keys() - required.names.keys())
    return replace(whole, names=required.names, optional=optional)


def outermost(columns: Sequence[Expression], batches: Batches[Table]) -> Expression:
    """Return the first of some columns, or the coarsest of the others in which it is nested."""
    chosen = columns[0]
    for other in columns[1:]:
        n_own, n_pairs = (
            len(GroupingFactor.of("", p, batches)) for p in ([chosen], [chosen, other])
        )
        chosen = other if n_pairs == n_own else chosen
    return chosen
