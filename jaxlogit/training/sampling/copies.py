"""Imputed copies of the data: parting a stack of them, and checking that they have the same rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, counted
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Labels, Table, as_labels, is_missing

KEY = "data.imputation"
_ORIGINAL = "0"
# Each copy is a fit, so a column that numbers people would otherwise start thousands.
_MOST_COPIES = 1000


def parted(
    tables: Iterable[Table], column: Expression, streamed: bool
) -> dict[str, Batches[Table]]:
    """Return the rows of each imputed copy by its number, less the original."""
    empty = Batches[Table]([], streamed)
    stores: dict[str, Any] = {}
    for table in tables:
        for name, rows in _copies_in(table, column):
            if name not in stores:
                stores[name] = empty.new_store()
                _require_few(column, len(stores))
            stores[name].append(rows.compact())
    names = sorted(stores, key=lambda name: (len(name), name))
    copies = {name: Batches(stores[name], streamed) for name in names}
    original = copies.pop(_ORIGINAL, None)
    if len(copies) < 2:
        raise InputError(
            f"{column.text!r} numbers {counted(len(copies), 'imputation')}, and pooling needs at "
            "least two. Stack the imputed copies, numbered from 1, and name the column that numbers "
            "them: `.imp` from mice, or `_mi_m` from Stata.",
            KEY,
        )
    require_equal_lengths(copies)
    if original and original.n_rows != (n_rows := next(iter(copies.values())).n_rows):
        raise InputError(
            f"the original, where {column.text!r} is 0, has {original.n_rows:,} rows, and each "
            f"imputation has {n_rows:,}. Each must be a whole copy of the data: in Stata, run "
            "`mi convert flong` before saving. If the imputations are numbered from 0, add 1.",
            KEY,
        )
    return copies


def _require_few(column: Expression, count: int) -> None:
    if count > _MOST_COPIES:
        raise InputError(
            f"{column.text!r} has over {_MOST_COPIES:,} values. Name the column that numbers the "
            "imputed copies, and not the one that numbers the rows.",
            KEY,
        )


def _copies_in(table: Table, column: Expression) -> Iterator[tuple[str, Table]]:
    values = Scope(table).column(column)
    if (missing := is_missing(values)).any():
        raise InputError(
            f"{table.locate(int(missing.argmax()))}: {column.text!r} is missing, so the row is in no "
            "copy. Give it the number of its imputation, or 0 for the original.",
            KEY,
        )
    labels = as_labels(values)
    codes, table = labels.codes, table.compact()
    starts = np.flatnonzero(codes[1:] != codes[:-1]) + 1
    if len(starts) < min(len(labels.levels), _MOST_COPIES):  # one after another, so none is copied
        for start, stop in zip([0, *starts], [*starts, len(codes)], strict=True):
            if stop > start:
                yield _name(labels, codes[start]), replace(table, selection=range(start, stop))
        return
    present = np.unique(codes)
    _require_few(column, len(present))
    for code in present:
        yield _name(labels, code), table.take(codes == code)


def _name(labels: Labels, code: int) -> str:
    """Return a copy's name, which is `1` however the file spells that number."""
    return labels.levels[code] if labels.numbers is None else f"{labels.numbers[code]:.15g}"


def require_equal_lengths(copies: Mapping[str, Batches[Table]]) -> None:
    (first, rows), *others = copies.items()
    for name, other in others:
        if other.n_rows != rows.n_rows:
            raise InputError(
                f"imputation {name} has {counted(other.n_rows, 'row')}, and imputation {first} has "
                f"{rows.n_rows:,}. Each must be a whole copy of the data, with the same rows.",
                KEY,
            )


def kept_rows(whole: Batches[Table], kept: Batches[Table]) -> Array:
    """Say which rows of a copy are among `kept`."""
    if kept.n_rows == whole.n_rows:
        return np.ones(whole.n_rows, bool)
    own, chosen = (np.concatenate(rows.collect(Table.row_numbers)) for rows in (whole, kept))
    return np.isin(own, chosen)
