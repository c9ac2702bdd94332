"""Exact weighted quantiles of a column that comes in batches, in bounded memory."""

from collections.abc import Sequence

import numpy as np

from jaxlogit import hosts
from jaxlogit.arrays import Array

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


def _totals(batches: Sequence[Weighted]) -> tuple[int, float]:
    sizes = [(len(values), len(values) if w is None else w.sum()) for values, w in batches]
    return hosts.summed((sum(rows for rows, _ in sizes), float(sum(w for _, w in sizes))))


def _by_sorting(batches: Sequence[Weighted], ranks: Array) -> Array:
    parts = list(batches)
    values = np.concatenate([part[0] for part in parts]).astype(np.float64)
    if parts[0][1] is None:
        return np.sort(values).take(ranks.astype(int), mode="clip")
    order = np.argsort(values)
    running = np.cumsum(np.concatenate([part[1] for part in parts])[order], dtype=np.float64)
    return values[order.take(np.searchsorted(running, ranks, "right"), mode="clip")]


def _by_digits(batches: Sequence[Weighted], ranks: Array) -> Array:
    """Find the values' bits from the top, a digit with each pass over the batches."""
    found, left = np.zeros(len(ranks), np.uint64), ranks.astype(np.float64)
    for shift in range(60, -1, -_DIGIT):
        prefixes, owner = np.unique(found, return_inverse=True)
        counts = np.zeros((len(prefixes), 1 << _DIGIT))
        for values, weights in batches:
            keys = _keys(values) >> np.uint64(shift)
            heads, digits = np.divmod(keys, np.uint64(1 << _DIGIT))
            place = np.searchsorted(prefixes[:-1], heads)
            inside = prefixes[place] == heads
            amounts = 1.0 if weights is None else weights[inside]
            np.add.at(counts, (place[inside], digits[inside]), amounts)
        counts = hosts.summed(counts)
        for target, row in enumerate(owner):
            present = np.flatnonzero(counts[row])
            running = np.cumsum(counts[row, present])
            place = np.searchsorted(running[:-1], left[target], "right")
            left[target] -= running[place - 1] if place else 0.0
            found[target] = (int(found[target]) << _DIGIT) | int(present[place])
    return _values(found)


def quantiles(
    batches: Sequence[Weighted], shares: Array, repeated: bool = True, interpolate: bool = True
) -> Array:
    """Return R's default quantiles. There has to be a row.

    `repeated` says that a weight counts equal rows; other weights are scaled to a mean of one.
    Without `interpolate`, each is the value that has that share of the weight before it.
    """
    n_rows, weight = _totals(batches)
    select = _by_sorting if n_rows <= MOST_SORTED and hosts.count() == 1 else _by_digits
    if not interpolate:
        return select(batches, shares * weight + 1e-6)
    unit = 1.0 if repeated and weight > 1 else weight / n_rows
    places = np.round((weight / unit - 1) * shares, 8)
    below = np.floor(places)
    low, high = select(batches, (np.r_[below, below + 1] + 1e-9) * unit).reshape(2, -1)
    return low + (places - below) * (high - low)
