"""The levels of absorbed factors and clusters. There may be millions, so none is handled alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxlogit.arrays import Array
from jaxlogit.settings import label_of
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.precision import as_float64
from jaxlogit.tables.table import Column, Labels, Table, as_labels

_LOOKING_UP = Lock()


def _comparable(column: Column) -> Column:
    """Return a column as labels, or as numbers of a type that keeps its levels apart."""
    if isinstance(column, Labels) or column.dtype.kind not in "iuf":
        return as_labels(column)
    return as_float64(column) if column.dtype.kind == "f" else column


def _factorized(numbers: Array) -> tuple[Array, Array]:
    """Return codes into the sorted distinct numbers. Compact whole numbers need no hashing."""
    low, high = numbers.min(), numbers.max()
    if numbers.dtype.kind == "f" or int(high) - int(low) > 4 * len(numbers):
        codes, values = pd.factorize(numbers, sort=True)
        return codes.astype(np.int32), values
    places = np.subtract(
        numbers, low, dtype=np.uint64 if low > 2**62 else np.intp, casting="unsafe"
    )
    present = np.zeros(int(high) - int(low) + 1, bool)
    present[places] = True
    values = np.flatnonzero(present).astype(places.dtype) + low
    return (np.cumsum(present, dtype=np.int32) - 1).take(places), values


def _order(texts: Array, numbers: Array | None, stated: bool) -> Array:
    """Return the order of levels: the one that the user stated, or else by value, or by text."""
    if stated:
        return np.arange(len(texts))
    if numbers is not None and len(np.unique(numbers)) == len(numbers):
        return np.argsort(numbers)
    order = pc.sort_indices(pa.array(texts, pa.large_string())).to_numpy().astype(np.intp)
    return order if numbers is None else order[np.argsort(numbers[order], kind="stable")]


@dataclass(frozen=True, eq=False)
class ColumnLevels:
    """The distinct values of one column, sorted."""

    texts: Array | None
    """None where the column held numbers, which have no spelling."""
    numbers: Array | None
    """None unless every level has a value."""

    @classmethod
    def learn(cls, batches: Sequence[Column]) -> tuple["ColumnLevels", Array]:
        """Return the levels of a column that misses no value, and the code of each row."""
        batches = list(map(_comparable, batches))
        if not any(isinstance(batch, Labels) for batch in batches):
            codes, values = _factorized(np.concatenate(batches))  # type: ignore[arg-type]
            return cls(None, values), codes
        labelled = list(map(as_labels, batches))
        # Slices of one table share their list of levels, which is then looked at only once.
        lists = {id(labels.levels): labels for labels in labelled}
        spelt = np.concatenate([np.array(labels.levels, object) for labels in lists.values()])
        places, texts = pd.factorize(spelt)
        numbers = None
        if all(labels.numbers is not None for labels in lists.values()):
            numbers = np.empty(len(texts))
            numbers[places] = np.concatenate([labels.numbers for labels in lists.values()])
        order = _order(texts, numbers, stated=any(labels.categorical for labels in labelled))
        ends = np.cumsum([len(labels.levels) for labels in lists.values()])
        ranks = dict(zip(lists, np.split(np.argsort(order)[places], ends[:-1]), strict=True))
        codes, used = _factorized(np.concatenate([ranks[id(b.levels)][b.codes] for b in labelled]))
        return cls(texts[order[used]], None if numbers is None else numbers[order[used]]), codes

    @classmethod
    def of_all(cls, batches: Batches[Table], expression: Expression) -> "ColumnLevels":
        """Return the levels of the rows of all processes, which need not be in memory together."""

        def distinct(batch: Table) -> tuple[Any, ...]:
            column = _comparable(Scope(batch).column(expression))
            if not isinstance(column, Labels):
                return (_factorized(column)[1],)
            return _factorized(column.codes)[1], column.levels, column.numbers, column.categorical

        parts = batches.collect(distinct)
        return cls.learn([Labels(*part) if len(part) > 1 else part[0] for part in parts])[0]

    def __len__(self) -> int:
        return len(self.labels if self.numbers is None else self.numbers)

    @cached_property
    def labels(self) -> Array:
        if self.texts is not None:
            return self.texts
        assert self.numbers is not None
        spell = label_of if self.numbers.dtype.kind == "f" else str
        return np.array(list(map(spell, self.numbers.tolist())), object)

    @cached_property
    def _by_text(self) -> pd.Series:
        return _places(self.labels)

    @cached_property
    def _by_number(self) -> pd.Series | None:
        """Whole numbers beyond 2**53 that came as floats may have been rounded, and match none."""
        if self.numbers is None:
            return None
        places = _places(self.numbers)
        return places[np.abs(places.index) < 2**53] if self.texts is not None else places

    @cached_property
    def _by_offset(self) -> Array | None:
        """For compact whole numbers, the level of each from the least on, and last -1."""
        numbers = self.numbers
        if numbers is None or numbers.dtype.kind != "i" or np.abs(numbers[[0, -1]]).max() > 2**62:
            return None
        if (span := int(numbers[-1]) - int(numbers[0]) + 1) > 8 * len(numbers):
            return None
        places = np.full(span + 1, -1)
        places[numbers.astype(np.int64) - numbers[0]] = np.arange(len(numbers))
        return places

    def codes(self, column: Column) -> Array:
        """Return each row's level, and -1 for one that training did not see."""
        column, places = _comparable(column), self._by_offset
        if places is not None and isinstance(column, np.ndarray) and column.dtype.kind == "i":
            assert self.numbers is not None
            offsets = column.astype(np.int64) - self.numbers[0]
            return places.take(offsets.clip(-1, len(places) - 1))
        if not isinstance(column, Labels) and self._by_number is not None:
            found = _looked_up(self._by_number, column)
            if self.texts is not None and (long := np.abs(column) >= 2**53).any():
                found[long] = self.codes(as_labels(column[long]))
            return found
        labels = as_labels(column)
        if not len(labels):
            return np.zeros(0, np.intp)
        rows, used = _factorized(labels.codes)  # a slice of rows may have few of its levels
        found = _looked_up(
            self._by_text, np.array([labels.levels[c] for c in used.tolist()], object)
        )
        if self._by_number is not None and labels.numbers is not None:
            unmatched = (found < 0) & (np.abs(labels.numbers[used]) < 2**53)
            if self.texts is not None:  # among spellings, `07` is not `7`, but `7.0` is
                texts = [labels.levels[code] for code in used[unmatched].tolist()]
                unmatched[unmatched] = [text.endswith(".0") for text in texts]
            found[unmatched] = _looked_up(self._by_number, labels.numbers[used[unmatched]])
        return found[rows]


def _places(values: Array) -> pd.Series:
    """Return the place of each value that occurs once, indexed by the value."""
    places = pd.Series(np.arange(len(values)), pd.Index(values, dtype=values.dtype))
    return places if places.index.is_unique else places[~places.index.duplicated(keep=False)]


def _looked_up(places: pd.Series, values: Array) -> Array:
    with _LOOKING_UP:  # pandas builds an index's table at its first use, and not safely for threads
        found = places.index.get_indexer(pd.Index(values, dtype=values.dtype))
    return np.where(found < 0, -1, places.to_numpy()[found]) if len(places) else found


@dataclass(frozen=True, eq=False)
class FactorLevels:
    """The levels of a column, or the combinations of several columns' levels that occur."""

    columns: tuple[ColumnLevels, ...]
    pairs: tuple[Array, ...] = ()
    """For each column after the first, the sorted combinations so far: the number of the one
    without that column, times the column's number of levels, plus the column's own level."""

    @classmethod
    def learn(cls, parts: Sequence[tuple[ColumnLevels, Array]]) -> tuple["FactorLevels", Array]:
        """Return the levels and each row's code, from those of each column."""
        (first, codes), *others = parts
        levels = cls((first,))
        for column, own in others:
            codes, pairs = _factorized(codes.astype(np.int64) * len(column) + own)
            levels = replace(
                levels, columns=(*levels.columns, column), pairs=(*levels.pairs, pairs)
            )
        return levels, codes

    def __len__(self) -> int:
        return len(self.pairs[-1] if self.pairs else self.columns[0])

    @property
    def labels(self) -> Array:
        labels = self.columns[0].labels
        for column, pairs in zip(self.columns[1:], self.pairs, strict=True):
            labels = labels[pairs // len(column)] + ":" + column.labels[pairs % len(column)]
        return labels

    def codes(self, columns: Sequence[Column]) -> Array:
        """Return each row's level, and -1 for one that training did not see."""
        codes = self.columns[0].codes(columns[0])
        for levels, pairs, column in zip(self.columns[1:], self.pairs, columns[1:], strict=True):
            own = levels.codes(column)
            wanted = codes * len(levels) + own
            places = np.searchsorted(pairs, wanted).clip(max=len(pairs) - 1)
            codes = np.where((pairs[places] == wanted) & (codes >= 0) & (own >= 0), places, -1)
        return codes
