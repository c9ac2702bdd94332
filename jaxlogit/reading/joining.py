"""Joins the tables of small files, since every batch has a cost of its own in a fit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogit.reading.dates import DATE
from jaxlogit.tables.numerals import as_typed, has_long_numbers
from jaxlogit.tables.table import Column, Labels, Table, as_labels

_JOINED_BYTES = 2**23


class FileRows(NamedTuple):
    """Consecutive rows of one file."""

    file: str
    table: Table
    kept: dict[str, pd.Series]


def in_larger_batches(
    batches: Iterable[FileRows], most_bytes: int | None
) -> Iterator[tuple[Table, dict[str, pd.Series]]]:
    """Yield each table and its kept columns, with consecutive small ones joined."""
    limit = min(most_bytes or _JOINED_BYTES, _JOINED_BYTES)
    held: list[FileRows] = []
    held_bytes = 0
    for batch in batches:
        size = batch.table.n_bytes() + sum(series.nbytes for series in batch.kept.values())
        if held and (held_bytes + size > limit or not _keep_alike(held[0], batch)):
            yield _joined(held)
            held, held_bytes = [], 0
        held.append(batch)
        held_bytes += size
        if held_bytes > limit / 2:
            yield _joined(held)
            held, held_bytes = [], 0
        del batch  # a large one must not stay in memory while the next is read
    if held:
        yield _joined(held)


def _keep_alike(a: FileRows, b: FileRows) -> bool:
    return all(series.dtype == b.kept[name].dtype for name, series in a.kept.items())


def _joined(batches: Sequence[FileRows]) -> tuple[Table, dict[str, pd.Series]]:
    batches = [batch for batch in batches if len(batch.table)] or batches[:1]
    first = batches[0]
    if len(batches) == 1:
        return first.table, first.kept
    ends = list(accumulate(len(batch.table) for batch in batches))
    later_files = [
        (start, batch.file)
        for start, (before, batch) in zip(ends, pairwise(batches), strict=False)
        if batch.table.source != before.table.source
    ]
    columns = {
        name: joined_column([batch.table[name] for batch in batches])
        for name in first.table.columns
    }
    kept = {
        name: pd.concat([batch.kept[name] for batch in batches], ignore_index=True)
        for name in first.kept
    }
    table = replace(first.table, columns=columns, n_source_rows=ends[-1], later_files=later_files)
    return table, kept


def joined_column(parts: Sequence[Column]) -> Column:
    """Return the parts of a column as one, in which each value is what it was in its own part."""
    arrays = [part for part in parts if not isinstance(part, Labels)]
    if len(arrays) < len(parts):
        return _joined_labels([as_labels(part) for part in parts])
    if len({array.dtype for array in arrays}) == 1:
        return np.concatenate(arrays)
    if arrays[0].dtype.kind == "M":  # nanoseconds end in the year 2262
        return np.concatenate([array.astype(DATE) for array in arrays])
    if np.result_type(*{array.dtype for array in arrays}).kind != "f":
        return np.concatenate(arrays)
    if any(array.dtype.kind != "f" and has_long_numbers(array) for array in arrays):
        return _joined_labels([as_labels(array) for array in arrays])
    return np.concatenate([as_typed(array) for array in arrays])


def _joined_labels(parts: Sequence[Labels]) -> Labels:
    places: dict[str, int] = {}
    own = [[places.setdefault(level, len(places)) for level in part.levels] for part in parts]
    code_type = np.min_scalar_type(-len(places) - 1)
    codes = [part.lookup(np.array(at, code_type), -1) for part, at in zip(parts, own, strict=True)]
    filled = [(part, at) for part, at in zip(parts, own, strict=True) if at]
    numbers = None
    if filled and all(part.numbers is not None for part, _ in filled):
        numbers = np.empty(len(places))
        for part, at in filled:
            numbers[at] = part.numbers
    categorical, ordered = any(p.categorical for p in parts), any(p.ordered for p in parts)
    return Labels(np.concatenate(codes), list(places), numbers, categorical, ordered)
