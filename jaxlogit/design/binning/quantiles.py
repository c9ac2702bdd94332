"""Exact weighted quantiles of a column that comes in batches, in bounded memory."""

from functools import partial

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.tables.batches import Batches

Weighted = tuple[Array, Array | None]
"""The values of one batch, none of them missing, and their weights."""

MOST_SORTED = 2**21
_SIGN = np.uint64(1 << 63)
_DIGIT = 12


def _keys(values: Array) -> Array:
    """Return integers that sort as the values do."""
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # adding zero turns -0 into 0
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def _values(keys: Array) -> Array:
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)


def _rows_and_weight(batch: Weighted) -> tuple[int, float]:
    values, weights = batch
    return len(values), float(len(values) if weights is None else weights.sum())


def _by_sorting(batches: Batches[Weighted], ranks: Array) -> Array:
    parts = list(batches)
    values = np.concatenate([part[0] for part in parts]).astype(np.float64)
    if parts[0][1] is None:
        return np.sort(values).take(ranks.astype(int), mode="clip")
    order = np.argsort(values)
    running = np.cumsum(np.concatenate([part[1] for part in parts])[order], dtype=np.float64)
    return values[order.take(np.searchsorted(running, ranks, "right"), mode="clip")]


def _count_digits(prefixes: Array, shift: int, batch: Weighted) -> Array:
    """Return the weight of each next digit among the values that start with each prefix."""
    values, weights = batch
    heads, digits = np.divmod(_keys(values) >> np.uint64(shift), np.uint64(1 << _DIGIT))
    place = np.searchsorted(prefixes[:-1], heads)
    inside = prefixes[place] == heads
    counts = np.zeros((len(prefixes), 1 << _DIGIT))
    np.add.at(counts, (place[inside], digits[inside]), 1.0 if weights is None else weights[inside])
    return counts


def _by_digits(batches: Batches[Weighted], ranks: Array) -> Array:
    """Find the values' bits from the top, a digit with each pass over the batches."""
    found, left = np.zeros(len(ranks), np.uint64), ranks.astype(np.float64)
    for shift in range(60, -1, -_DIGIT):
        prefixes, owner = np.unique(found, return_inverse=True)
        counts = batches.sum(partial(_count_digits, prefixes, shift))
        for target, row in enumerate(owner):
            present = np.flatnonzero(counts[row])
            running = np.cumsum(counts[row, present])
            place = np.searchsorted(running[:-1], left[target], "right")
            left[target] -= running[place - 1] if place else 0.0
            found[target] = (int(found[target]) << _DIGIT) | int(present[place])
    return _values(found)


def quantiles(
    batches: Batches[Weighted], fractions: Array, repeated: bool = True, interpolate: bool = True
) -> Array:
    """Return R's default quantiles. There has to be a row.

    `repeated` says that a weight counts equal rows; other weights are scaled to a mean of one.
    Without `interpolate`, each is the value that has that fraction of the weight before it.
    """
    n_rows, weight = batches.sum(_rows_and_weight)
    select = _by_sorting if n_rows <= MOST_SORTED and not batches.distributed else _by_digits
    if not interpolate:
        return select(batches, fractions * weight + 1e-6)
    unit = 1.0 if repeated and weight > 1 else weight / n_rows
    places = np.round((weight / unit - 1) * fractions, 8)
    below = np.floor(places)
    low, high = select(batches, (np.r_[below, below + 1] + 1e-9) * unit).reshape(2, -1)
    return low + (places - below) * (high - low)
