"""Numbers for the clusters, strata or PSUs of the rows, the same in all batches and processes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.design.groups.factors import GroupingFactor
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Table, is_missing


class Partition(NamedTuple):
    """A division of this process's rows. Parts count from 0, and -1 is a row that is in none."""

    of_row: Array
    n_parts: int

    def of_part(self, values: Array) -> Array:
        """Return, for each part, the value of one of its rows."""
        result = np.zeros(self.n_parts, values.dtype)
        result[self.of_row] = values
        return result

    def first_row_that_differs(self, values: Array) -> int | None:
        """Return a row whose value is not that of all the rows in its part, if there is one."""
        differs = self.of_part(values)[self.of_row] != values
        return int(differs.argmax()) if differs.any() else None


def partition_of(batches: Batches[Table], values: Array) -> Partition:
    """Number the distinct `values`, one for each of this process's rows."""
    codes, distinct = pd.factorize(values)
    if not batches.distributed:
        return Partition(codes, len(distinct))
    of_all = pd.unique(np.concatenate(batches.holding([distinct]).collect(np.asarray)))
    return Partition(pd.Index(of_all).get_indexer(distinct)[codes], len(of_all))


def partition_by(batches: Batches[Table], expression: Expression) -> Partition:
    """Divide the rows by the values of a column."""
    named = batches.map(lambda batch: batch.take(~is_missing(Scope(batch).column(expression))))
    factor = GroupingFactor.of(expression.text, [expression], named.filter(len))
    return Partition(np.concatenate(list(batches.each(factor.codes))), len(factor))


def intersection(batches: Batches[Table], first: Partition, second: Partition) -> Partition:
    """Divide the rows into those that share a part of `first` and a part of `second`."""
    cells = first.of_row.astype(np.int64) * second.n_parts + second.of_row
    present = (first.of_row >= 0) & (second.of_row >= 0)
    known, of_row = partition_of(batches, cells[present]), np.full(len(cells), -1)
    of_row[present] = known.of_row
    return Partition(of_row, known.n_parts)


def row_at(batches: Batches[Table], position: int) -> Table:
    """Return one of this process's rows, for a message."""
    number = int(np.searchsorted(batches.first_rows, position, "right")) - 1
    return batches[number].take(np.array([position - batches.first_rows[number]]))
