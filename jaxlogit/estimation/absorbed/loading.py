"""Makes the one sorted copy of the fitted rows that a fit with absorbed factors works on."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.matrix import Observations, Slot
from jaxlogit.estimation.absorbed.factors import Factors, sorted_factors, sums_by_code
from jaxlogit.estimation.absorbed.panel import Panel, block_derivatives
from jaxlogit.estimation.aliasing import NotFiniteError
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.layout import layout_of
from jaxlogit.likelihoods.responses import Binary, Ordered
from jaxlogit.tables.batches import Batches
from jaxlogit.threads import parallel_map

_ROWS_AT_ONCE = 2**14
# So far out, a likelihood that only rises has a score that is positive and all but gone.
_FAR, _VANISHED = 40.0, 1e-10


def row_sides(family: Family, y: Array, columns: Mapping[str, Array], start: Array) -> Array:
    """Return each row's side, as `connections` defines it. `start` is a `z` that all rows can take."""
    if isinstance(family.response, Binary | Ordered):
        by_class = np.zeros(family.n_classes + 1, np.int8)  # the last is for a row of both classes
        by_class[0], by_class[-2] = -1, 1
        sides = by_class[family.response.sole_class(y, columns)]
        if family.concave:
            return sides
        first = {name: column[:1] for name, column in columns.items()}
        highest = (
            family.response.trials(first) if family.trials else np.array([family.n_classes - 1])
        )
        assert highest is not None
        falls = block_derivatives(family, start[:, None], highest, first).gradient[0, 0] < 0
        return -sides if falls else sides

    def scores(eta: float) -> Array:
        z = np.repeat(np.r_[eta, start[1:]][:, None], len(y), axis=1)
        return block_derivatives(family, z, y, columns).gradient[0]

    low, middle, high = map(scores, (-_FAR, start[0], _FAR))
    rising = (middle > 0) & (low >= 0) & (high >= 0) & (high < _VANISHED)
    falling = (middle < 0) & (high <= 0) & (low <= 0) & (low > -_VANISHED)
    return rising.astype(np.int8) - falling


class LoadedPanel(NamedTuple):
    panel: Panel
    scale: Array
    """What each of the design's columns was divided by."""
    squares: Array
    """Each column's mean square before its means were subtracted, in that scale."""


def load_panel(
    batches: Batches[Observations],
    family: Family,
    codes: Sequence[Array],
    sizes: Sequence[int],
    sides: Array,
) -> LoadedPanel:
    """Copy the rows, whose factors come largest first."""
    factors, order = sorted_factors(codes, sizes)
    n_rows, first = factors.n_rows, batches[0]
    width, positions = first.design.width, first.design.dense_positions
    places = None
    if order is not None:
        places = np.empty(n_rows, np.int32)
        places[order] = np.arange(n_rows, dtype=np.int32)
    dense, whole_row = np.empty((n_rows, len(positions))), f"V{8 * len(positions)}"
    vectors = [None if v is None else np.empty(n_rows, v.dtype) for v in _vectors(first)]

    def copy(number: int) -> None:
        batch = batches[number] if number else first
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            part, before = (
                batch.take(slice(start, start + _ROWS_AT_ONCE)),
                batches.first_rows[number],
            )
            rows = slice(before + start, before + start + len(part))
            targets = rows if places is None else places[rows].astype(np.intp)
            if len(positions):
                # As single items, rows are moved several times faster than as rows of a matrix.
                stacked = np.stack(part.design.dense, axis=1, dtype=np.float64)
                dense.view(whole_row)[:, 0][targets] = stacked.view(whole_row)[:, 0]
            for vector, values in zip(vectors, _vectors(part), strict=True):
                if vector is not None:
                    vector[targets] = values

    list(batches.numbers().each(copy))
    y, weights, offset, clusters, *rest = vectors
    assert y is not None
    if clusters is not None:  # they are most often a factor's levels, which need no second copy
        clusters = next((own for own in factors.codes if np.array_equal(own, clusters)), clusters)
    columns = dict(zip(first.columns, rest, strict=False))
    of_slots = rest[len(columns) :]
    scale, squares = np.ones(width), np.zeros(width)
    means, scale[positions], squares[positions] = _centre_and_scale(dense, factors)
    slots = [
        _scaled_slot(Slot(index, values), scale, squares)  # type: ignore[arg-type]
        for index, values in zip(of_slots[::2], of_slots[1::2], strict=True)
    ]
    sides = sides if order is None else sides.take(order)
    panel = Panel(
        layout_of(family, width),
        factors,
        order,
        dense,
        positions,
        means,
        slots,
        y,
        sides,
        weights,
        offset,
        columns,  # type: ignore[arg-type]
        clusters,
    )
    return LoadedPanel(panel, scale, squares)


def _vectors(batch: Observations) -> list[Array | None]:
    of_slots = [part for slot in batch.design.slots for part in (slot.index, slot.values)]
    clusters = None if batch.clusters is None else batch.clusters.astype(np.int32)
    own = [batch.y, batch.weights, batch.offset, clusters]
    return [*own, *batch.columns.values(), *of_slots]


def _centre_and_scale(dense: Array, factors: Factors) -> tuple[Array, Array, Array]:
    """Change the columns in place. Return their means by level, their scales and mean squares."""
    codes, counts = factors.codes[0], np.diff(factors.starts)
    blocks = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(dense), _ROWS_AT_ONCE)]
    means = np.zeros((len(counts), dense.shape[1]))
    if not dense.size:
        return means, np.zeros(0), np.zeros(0)

    def level_sums(rows: slice) -> tuple[slice, Array]:
        low, high = int(codes[rows][0]), int(codes[rows][-1]) + 1
        return slice(low, high), sums_by_code(codes[rows] - low, high - low, dense[rows])

    def centre(rows: slice) -> Array:
        dense[rows] -= means.take(codes[rows], axis=0)
        return np.einsum("rc,rc->c", dense[rows], dense[rows])

    def divide(by: Array, rows: slice) -> None:
        dense[rows] *= 1 / by

    with np.errstate(all="ignore"):
        for levels, sums in parallel_map(level_sums, blocks):
            means[levels] += sums
        means /= counts[:, None]
        within = np.sum(list(parallel_map(centre, blocks)), axis=0) / len(dense)
        squares = within + np.einsum("l,lc,lc->c", counts, means, means) / len(dense)
    if not (squares < 1e150).all():
        raise NotFiniteError
    # What is left of a column that is constant within levels is rounding, and is not magnified.
    scale = np.sqrt(np.where(within > 1e-26 * squares, within, np.where(squares > 0, squares, 1.0)))
    list(parallel_map(partial(divide, scale), blocks))
    means /= scale
    return means, scale, squares / scale**2


def _scaled_slot(slot: Slot, scale: Array, squares: Array) -> Slot:
    """Return a slot with values of about 1, and enter its columns in `scale` and `squares`."""
    counts = np.bincount(slot.index, minlength=len(scale))
    own = np.flatnonzero(counts[1:]) + 1
    squares[own] = counts[own] / len(slot.index)
    if slot.values is None:
        return slot
    values = slot.values.astype(np.float64)
    sizes = np.sqrt(np.bincount(slot.index, values**2, len(scale))[own] / counts[own])
    if not (sizes < 1e75).all():
        raise NotFiniteError
    scale[own] = np.where(sizes > 0, sizes, 1.0)
    return Slot(slot.index, values / scale[slot.index])
