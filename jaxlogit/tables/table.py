"""Columns and tables: the one form that files, frames and arrays are all brought to."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, suggest
from jaxlogit.settings import label_of
from jaxlogit.settings.choice import WideSettings
from jaxlogit.tables.numerals import TRUTHS, as_typed

# Work on a table goes by slices of this many rows, which bounds its temporary arrays.
SLICE_ROWS = 2**18


@dataclass(frozen=True, eq=False)
class Labels:
    """A column of text, as codes into its distinct levels. The code -1 is a missing value."""

    codes: Array
    levels: Sequence[str]
    numbers: Array | None = None
    """The value of each level, where all have one: a numeral, a boolean or a labelled code."""
    categorical: bool = False
    """The user made it a category, so it is one whatever it spells, with its levels in this order."""
    ordered: bool = False
    """The user stated that the levels rise, as `ordered=True` does in pandas."""

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Labels":
        return replace(self, codes=self.codes[rows])

    def lookup(self, per_level: Any, missing: Any) -> Array:
        """Return each row's entry of `per_level`, and `missing` where the row has no level."""
        per_level = np.asarray(per_level)
        return np.append(per_level, np.asarray(missing, per_level.dtype)).take(self.codes)


Column = Array | Labels
"""Numbers (NaN is missing), datetime64 (NaT is missing) or text.

Booleans are the labels False and True, with the numbers 0 and 1. Whole numbers that a float would
round are 64-bit integers, or labels of their digits where some are missing or they are longer.
"""


def is_missing(column: Column) -> Array:
    if isinstance(column, Labels):
        return column.codes < 0
    if column.dtype.kind in "fM":
        return np.isnan(column)
    return np.zeros(len(column), bool)


def is_boolean(column: Column) -> bool:
    """Say whether a column holds only true and false, however they are stored or spelt."""
    if not isinstance(column, Labels):
        return bool(column.dtype.kind == "b")
    return len(column.levels) > 0 and all(level.lower() in TRUTHS for level in column.levels)


def is_text(column: Column) -> bool:
    """Say whether a column is a category when it is a term of its own."""
    if not isinstance(column, Labels):
        return False
    return column.categorical or column.numbers is None or is_boolean(column)


def as_labels(column: Column) -> Labels:
    """Return a column as a category, with a level for each distinct value."""
    if isinstance(column, Labels):
        return column
    if column.dtype.kind == "b":
        return Labels(column.view(np.int8), ("False", "True"), np.array([0.0, 1.0]))
    if column.dtype.kind == "M":
        codes, values = pd.factorize(column)
        return Labels(codes, list(np.datetime_as_string(values, unit="auto")))
    codes, values = _factorize_numbers(column)
    return Labels(codes, [label_of(value) for value in values], as_typed(values))


def _factorize_numbers(column: Array) -> tuple[Array, Array]:
    """Return codes and values. Small whole numbers are their own codes, which skips the hashing."""
    if len(column) and column.min() >= 0 and (top := column.max()) < 128:
        small = column.astype(np.int8, copy=False)
        if column.dtype.kind != "f" or np.array_equal(small, column):
            return small, np.arange(int(top) + 1)
    return pd.factorize(column)


def count_codes(codes: Array, n_levels: int, weights: Array | None = None) -> Array:
    """Return the rows, or the weight, at each level. No code may be missing."""
    if weights is None and n_levels <= 8:  # bincount first widens every code to 64 bits
        above = [len(codes), np.count_nonzero(codes)]
        above += [np.count_nonzero(codes > level) for level in range(1, n_levels - 1)]
        return -np.diff([*above[:n_levels], 0])
    if weights is None and len(codes) > SLICE_ROWS:  # unlike bincount, Arrow runs in many threads
        found, counts = pc.value_counts(codes), np.zeros(n_levels, int)
        counts[found.field("values").to_numpy()] = found.field("counts").to_numpy()
        return counts
    return np.bincount(codes, weights, n_levels)


@dataclass(frozen=True)
class WideNeeds:
    """A source has one row for each choice, which is to become one for each alternative."""

    settings: WideSettings
    outcome: str | None
    """The column that names the alternative that was chosen."""
    situation: str
    """A name for the rows' numbers, unless the source has such a column."""


@dataclass(frozen=True)
class Needs:
    """The columns that a job reads, and how it uses them."""

    names: Mapping[str, str] = field(default_factory=dict)
    """Each required column, with the key of the setting that asks for it."""
    _: KW_ONLY
    optional: frozenset[str] = frozenset()
    """Columns that are read if the source has them."""
    patterns: Mapping[str, str] = field(default_factory=dict)
    """Patterns such as `repwt*`, with their keys. Each must fit a column, and all those are read."""
    labels: frozenset[str] = frozenset()
    """Columns that are used as categories, so that they keep the file's spelling."""
    numbers: frozenset[str] = frozenset()
    """Columns that must be numbers, whatever most of their cells hold."""
    dates: frozenset[str] = frozenset()
    everything: bool = False
    """Read the other columns too, but for those in `ignored`."""
    ignored: frozenset[str] = frozenset()
    outcome: str | None = None
    """The column that holds the classes, where a stray spelling would become one more class."""
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The levels that training found, so that a few new rows are read as its many were."""
    letter_case: Mapping[str, str] = field(default_factory=dict)
    """As `data.letter_case`."""
    percentages: str = "fraction"
    """As `data.percentages`."""
    wide: WideNeeds | None = None
    for_trained_model: bool = False
    """The rows are new ones, which may be too few to show what kind each column is."""


def source_name(file: str, rows_before: int) -> str:
    """Row numbers run on across files, so a later file's name says where its own begin."""
    return f"{file} (which starts at row {rows_before + 1})" if rows_before else file


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length. Selecting rows copies nothing until a column is read."""

    columns: Mapping[str, Any]
    n_source_rows: int
    source: str = "the table"
    rows_before: int = 0
    """The data rows of the source that come before this table's."""
    selection: Array | range | None = None
    origins: Array | None = None
    """Each stored row's number in the source, where those are not consecutive."""
    unread: Sequence[str] = ()
    """Columns that the source has, and that were not read because they are ignored."""
    later_files: Sequence[tuple[int, str]] = ()
    """Of joined files, each one after the first: how many rows here precede it, and its name."""

    held: Mapping[str, Any] = field(default_factory=dict)
    """One-row columns, which stand in every row for those of their names, derived or not."""

    def __len__(self) -> int:
        return self.n_source_rows if self.selection is None else len(self.selection)

    def __getitem__(self, name: str) -> Any:
        if name not in self.columns:
            raise InputError(f"{self.source} has no column {name!r}. {suggest(name, self.columns)}")
        return self._selected(self.columns[name])

    def _selected(self, column: Any) -> Any:
        if isinstance(self.selection, range):
            return column[self.selection.start : self.selection.stop]
        if self.selection is None:
            return column
        contiguous = isinstance(column, np.ndarray) and column.flags.c_contiguous
        return column.take(self.selection, 0) if contiguous else column[self.selection]

    def _positions(self) -> Array:
        if isinstance(self.selection, range):
            return np.arange(self.selection.start, self.selection.stop)
        return np.arange(self.n_source_rows) if self.selection is None else self.selection

    def row_numbers(self) -> Array:
        """Return each row's place among the source's data rows, counted from 1."""
        if self.origins is not None:
            return self._selected(self.origins)
        return self._positions() + (self.rows_before + 1)

    def locate(self, row: int) -> str:
        """Return where a row is, for a message."""
        number, source = int(self.row_numbers()[row]), self.source
        offset = number - 1 - self.rows_before
        if n_begun := bisect_right(self.later_files, offset, key=lambda file: file[0]):
            start, name = self.later_files[n_begun - 1]
            source = source_name(name, self.rows_before + start)
        return f"{source}, row {number}"

    def missing_in_matrix(self, name: str) -> Array:
        """Return the rows in which a column that is a whole matrix has a NaN. Infinity is an error."""
        missing = []
        for part in self.slices(2**15):
            matrix = part[name]
            cells = matrix.tocoo() if hasattr(matrix, "tocoo") else np.asarray(matrix)
            if isinstance(cells, np.ndarray):
                rows, columns = np.nonzero(~np.isfinite(cells))
                values = cells[rows, columns]
            else:
                rows, columns, values = cells.row, cells.col, cells.data
            if (infinite := np.isinf(values)).any():
                cell = infinite.argmax()
                raise InputError(
                    f"{part.locate(rows[cell])}: column {columns[cell] + 1} holds {values[cell]}. "
                    "Correct it, or leave the row out."
                )
            missing.append(np.isin(np.arange(len(part)), rows[np.isnan(values)]))
        return np.concatenate(missing)

    def take(self, rows: Array) -> "Table":
        """Return the rows at the given positions, or those where a mask is true."""
        if rows.dtype.kind == "b" and rows.all():
            return self
        return replace(self, selection=self._positions()[rows])

    def slices(self, size: int | None = None) -> Iterator["Table"]:
        """Yield the table in consecutive slices of at most `size` rows."""
        if size is None:  # a long, narrow table has longer slices, which a GPU needs to be busy
            size = SLICE_ROWS * (4 if len(self) > 32 * SLICE_ROWS and len(self.columns) < 32 else 1)
        if len(self) <= size:
            yield self
            return
        rows = range(len(self)) if self.selection is None else self.selection
        for start in range(0, len(self), size):
            yield replace(self, selection=rows[start : start + size])

    def compact(self) -> "Table":
        """Return the same rows, holding on to no others."""
        if self.selection is None:
            return self
        columns = {name: self[name] for name in self.columns}
        return replace(
            self,
            columns=columns,
            n_source_rows=len(self),
            selection=None,
            origins=self.row_numbers(),
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.compact())  # a spool then writes only the selected rows

    def n_bytes(self) -> int:
        """Return about the size of the columns, each as wide as a fit packs it."""
        return len(self) * sum(4 if isinstance(c, Labels) else 8 for c in self.columns.values())
