"""Numbers for the clusters, strata or PSUs of the rows, the same in all batches and processes."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Column, Labels, Table, as_labels, is_missing


@dataclass(frozen=True, eq=False)
class Numbering:
    """The distinct values of a column in rising order. Each is numbered by its place."""

    values: pd.Index
    by_text: bool

    @classmethod
    def of(cls, batches: Batches[Table], expression: Expression) -> "Numbering":
        """Work on whole arrays, since there may be nearly as many values as rows."""
        columns = batches.map(lambda batch: Scope(batch).column(expression))
        types = set(columns.collect(lambda c: "text" if isinstance(c, Labels) else c.dtype.name))
        if len(types) == 1 and types != {"text"}:
            values = columns.reduce(lambda column: pd.unique(column[~is_missing(column)]), _union)
            return cls(pd.Index(np.sort(values)), by_text=False)
        texts = np.array(
            sorted(columns.reduce(_texts, lambda a, b: list(dict.fromkeys(a + b)))), object
        )
        with suppress(ValueError):  # numerals rise as the numbers would, had they been read as such
            texts = texts[np.argsort(texts.astype(np.float64), kind="stable")]
        return cls(pd.Index(texts, object), by_text=True)

    def __len__(self) -> int:
        return len(self.values)

    def numbers(self, column: Column) -> Array:
        """Return each row's number, and -1 where its value is missing."""
        if not self.by_text:
            return self.values.get_indexer(column).astype(np.int32)
        labels = as_labels(column)
        places = self.values.get_indexer(pd.Index(labels.levels, object))
        return labels.lookup(places.astype(np.int32), -1)


def _union(first: Array, second: Array) -> Array:
    return pd.unique(np.concatenate([first, second]))


def _texts(column: Column) -> list[str]:
    labels = as_labels(column)
    is_present = np.bincount(labels.codes.astype(np.intp) + 1, None, len(labels.levels) + 1)[1:] > 0
    return list(compress(labels.levels, is_present.tolist()))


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
    numbering = Numbering.of(batches, expression)
    numbers = batches.each(lambda batch: numbering.numbers(Scope(batch).column(expression)))
    return Partition(np.concatenate(list(numbers)), len(numbering))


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
