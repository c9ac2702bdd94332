"""Notices when rows that a model only refers to have been changed in place."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.tables.table import Labels, Table

_BLOCK_ROWS = 4096
_FOR_NOT_FINITE = {"nan": 0.731, "posinf": 1.377, "neginf": -1.913}


def checksum(tables: Sequence[Table]) -> bytes:
    """Return a digest that a change of any cell, or of the order of any rows, all but surely alters.

    A hash of every byte would take longer than a fit. So each block of a column is first brought
    down to one random combination of its cells, at the speed of memory.
    """
    digest = hashlib.sha256()
    stored = {id(column): column for table in tables for column in table.columns.values()}
    for column in stored.values():
        for array in _changeable_arrays(column):
            for start in range(0, len(array), _BLOCK_ROWS * _blocks_at_once(array)):
                part = array[start : start + _BLOCK_ROWS * _blocks_at_once(array)]
                digest.update(_combinations(part).tobytes())
    return digest.digest()


def _changeable_arrays(column: Any) -> Iterator[Array]:
    if isinstance(column, Labels):
        yield column.codes
    elif isinstance(column, np.ndarray):
        yield column.view(np.int64) if column.dtype.kind == "M" else column
    elif hasattr(column, "indptr"):
        yield from (column.data, column.indices, column.indptr)


def _blocks_at_once(array: Array) -> int:
    return max(1, 2**8 // max(array[:1].size, 1))


@cache
def _multipliers(dtype: Any) -> Array:
    draws = np.random.default_rng(0).integers(2**20, 2**21, _BLOCK_ROWS)
    return (draws / 2**21 if dtype.kind == "f" else 2 * draws + 1).astype(dtype)


def _combinations(rows: Array) -> Array:
    """Return each block's combination of each column. Whole numbers wrap round, and stay exact."""
    multipliers, whole = (
        _multipliers(np.dtype(rows.dtype if rows.dtype.kind == "f" else np.int64)),
        len(rows) // _BLOCK_ROWS * _BLOCK_ROWS,
    )
    blocks = rows[:whole].reshape(whole // _BLOCK_ROWS, _BLOCK_ROWS, *rows.shape[1:])
    options: dict[str, Any] = {"dtype": multipliers.dtype, "casting": "unsafe"}
    sums = np.append(
        np.einsum("r,br...->b...", multipliers, blocks, **options),
        np.einsum("r,r...->...", multipliers[: len(rows) - whole], rows[whole:], **options),
    )
    if np.isfinite(sums).all() or np.isfinite(rows).all():
        return sums
    return _combinations(np.nan_to_num(rows, **_FOR_NOT_FINITE))  # type: ignore[call-overload]
