"""The histogram of a number by class, whose cells are what optimal bins are made of.

Its edges are round decimals, and depend only on which values the rows have and with what weight. So
they are the same in any order of the rows, in any batches, and with a row repeated or weighted.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.intervals import float32_edges, is_code
from jaxlogit.tables.precision import as_float64, is_float32

MOST_CELLS = 100

ClassRows = tuple[Array, Array | None]
"""The positions of a class's rows in a batch, and their weights."""


class SortedValues(NamedTuple):
    """The ordinary values of one class in one batch."""

    values: Array
    running: Array | None
    """The weight before each value, and last that of all. None where each row weighs 1."""
    apart: Array
    """The weight of each special code, and last that of the missing values."""
    were_float32: bool


class Histogram(NamedTuple):
    edges: Array
    weights: Array
    """Of shape (edges + 1, classes). A cell holds its upper edge."""
    apart: Array
    """Of shape (special codes + 1, classes). The missing values are last."""


def sorted_values(column: Array, of_class: ClassRows, special: Sequence[float]) -> SortedValues:
    rows, weights = of_class
    values, apart = column.take(rows), np.zeros(len(special) + 1)
    for place, code in [*enumerate(special), (-1, None)]:
        found = np.isnan(values) if code is None else is_code(values, code)
        if found.any():
            apart[place] = np.count_nonzero(found) if weights is None else weights[found].sum()
            values, weights = values[~found], None if weights is None else weights[~found]
    running = None
    if weights is None:
        values.sort()
    else:
        order = np.argsort(values)
        values, running = values[order], np.append(0.0, np.cumsum(weights[order]))
    return SortedValues(values.astype(np.float64, copy=False), running, apart, is_float32(column))


_Cells = tuple[Array, Array, Array]
"""Each cell's weight by class, its least value, and its greatest."""


def _cells(edges: Array, by_class: list[SortedValues]) -> _Cells:
    weights = np.zeros((len(edges) + 1, len(by_class)))
    lowest, highest = np.full(len(weights), np.inf), np.full(len(weights), -np.inf)
    for place, (values, running, _, were_float32) in enumerate(by_class):
        cuts = float32_edges(edges) if were_float32 else edges
        bounds = np.concatenate([[0], np.searchsorted(values, cuts, "right"), [len(values)]])
        weights[:, place] = np.diff(bounds if running is None else running[bounds])
        filled = np.flatnonzero(np.diff(bounds))
        ends = values[[bounds[filled], bounds[filled + 1] - 1]]
        first, last = as_float64(ends.astype(np.float32)) if were_float32 else ends
        lowest[filled] = np.minimum(lowest[filled], first)
        highest[filled] = np.maximum(highest[filled], last)
    return weights, lowest, highest


def _joined(first: _Cells, second: _Cells) -> _Cells:
    return first[0] + second[0], np.minimum(first[1], second[1]), np.maximum(first[2], second[2])


def _round_numbers(lowest: Array, highest: Array) -> tuple[Array, Array]:
    """Return up to ten edges within each range, and the power of ten that each is a multiple of."""
    with np.errstate(over="ignore"):
        powers = np.clip(np.floor(np.log10(highest - lowest)), -308, 308)[:, None]
        # Dividing by a whole number gives the float that the decimal is read as.
        above, below = 10.0 ** np.maximum(powers, 0), 10.0 ** np.maximum(-powers, 0)
        edges = (np.floor(lowest[:, None] * below / above) + np.arange(11)) * above / below
    inside = (edges >= lowest[:, None]) & (edges < highest[:, None])
    undivided = ~inside.any(axis=1)  # floats this close have no shorter decimal between them
    middles = np.clip(lowest / 2 + highest / 2, lowest, np.nextafter(highest, -np.inf))
    edges[undivided, 0], inside[undivided, 0] = middles[undivided], True
    return edges[inside] + 0.0, np.broadcast_to(powers, edges.shape)[inside]


def _fine_cells(batches: Batches[list[SortedValues]]) -> tuple[Array, Array, Array]:
    """Divide cells until each is light or has one value. Return edges, their powers, and weights."""
    edges, powers = np.zeros(0), np.zeros(0)
    while True:
        weights, lowest, highest = batches.reduce(partial(_cells, edges), _joined)
        sizes, coarse = weights.sum(axis=1), lowest < highest
        if np.count_nonzero(lowest <= highest) > MOST_CELLS:
            coarse &= sizes > sizes.sum() / MOST_CELLS * (1 + 1e-9)
        more_edges, more_powers = _round_numbers(lowest[coarse], highest[coarse])
        finer, first = np.unique(np.append(edges, more_edges), return_index=True)
        if len(finer) == len(edges):
            return edges, powers, weights
        edges, powers = finer, np.append(powers, more_powers)[first]


def spread_cuts(sizes: Array, merits: Array) -> Array:
    """Return the cells after which to cut, so that about `MOST_CELLS` are left, none of them empty.

    Of the cuts that are nearest to one quantile, that of the greatest merit is taken. A cut beside a
    cell that is heavy on its own, as the zeros of a count are, has more merit than any other.
    """
    filled = sizes > 0
    rank = np.cumsum(filled)[:-1]
    cuts = np.flatnonzero((rank > 0) & (rank < filled.sum()))
    rank = rank[cuts]
    shares = sizes[filled] / sizes.sum() * MOST_CELLS
    places = np.round(np.cumsum(shares)[rank - 1], 6)
    quantile = rank if len(shares) <= MOST_CELLS else np.round(places)
    beside_heavy = np.maximum(shares[rank - 1], shares[rank]) > 1 + 1e-6
    order = np.lexsort((np.abs(places - quantile), -merits[cuts], ~beside_heavy, quantile))
    return cuts[order[np.unique(quantile[order], return_index=True)[1]]]


def histogram(batches: Batches[list[SortedValues]]) -> Histogram:
    """Return a cell for each value, or where there are more than `MOST_CELLS`, for each percentile."""
    edges, powers, weights = _fine_cells(batches)
    cuts = spread_cuts(weights.sum(axis=1), powers)
    apart = batches.sum(lambda by_class: np.column_stack([part.apart for part in by_class]))
    return Histogram(edges[cuts], np.add.reduceat(weights, np.append(0, cuts + 1)), apart)
