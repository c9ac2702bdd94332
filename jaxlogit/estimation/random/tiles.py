"""Rows arranged by group, in tiles: groups of about one size, padded to a rectangle.

A sum over each group's rows is then a product of stacked matrices. The unit is a row, or a whole
matched set where the likelihood takes sets. Its inputs are those of `core.derivatives`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.basis import Basis
from jaxlogit.core.derivatives import Derivatives, derivatives
from jaxlogit.design.matrix import Observations
from jaxlogit.estimation.separation.margins import FAR, Closed, closing_offsets
from jaxlogit.likelihoods.family import Family
from jaxlogit.tables.batches import Batches

_CELLS_IN_A_TILE = 2**19
# Tiles of more cells than this are gathered again for each pass, and hold no copy of the rows.
_MOST_CELLS_KEPT = 2**24
# Padding of this many units costs less than a further tile does.
_FREE_PADDING, _MOST_PADDING = 256, 0.15


@dataclass(frozen=True, eq=False)
class Tile:
    """Arrays over groups and the units of each. Padding repeats a real unit, with no weight."""

    groups: Array
    jacobian: Array
    """How inputs move with each fixed parameter and then each effect: (groups, inputs, units, any)."""
    offset: Array | None
    """Of shape (groups, inputs, units)."""
    weights: Array
    y: Array
    """Of shape (groups, units), with a leading axis of members where units are sets."""
    columns: Mapping[str, Array]
    present: Array | None
    rows: Array
    """Each unit's first row in its batch."""

    @property
    def n_inputs(self) -> int:
        return int(self.jacobian.shape[1])

    def part(self, groups: slice = slice(None), units: slice = slice(None)) -> "Tile":
        return Tile(
            self.groups[groups],
            self.jacobian[groups, :, units],
            None if self.offset is None else self.offset[groups, :, units],
            self.weights[groups, units],
            self.y[..., groups, units],
            {name: column[..., groups, units] for name, column in self.columns.items()},
            None if self.present is None else self.present[..., groups, units],
            self.rows[groups, units],
        )

    def inputs(self, fixed: Array) -> Array:
        """Return what the fixed parameters and the offset give: (inputs, groups, units)."""
        *shape, width = self.jacobian.shape
        z = self.jacobian.reshape(-1, width) @ np.append(fixed, np.zeros(width - len(fixed)))
        z = z.reshape(shape)
        return (z if self.offset is None else z + self.offset).swapaxes(0, 1)

    def observed(self, n_points: int = 1) -> tuple[Array, dict[str, Array], Array | None]:
        """Return `y`, `columns` and `present` as the kernel takes them, once for each point."""

        def flat(values: Any) -> Any:
            values = values.reshape(*values.shape[:-2], -1)
            return values if n_points == 1 else values.repeat(n_points, axis=-1)

        columns = {name: flat(column) for name, column in self.columns.items()}
        return flat(self.y), columns, None if self.present is None else flat(self.present)

    def derivatives(self, family: Family, z: Array, order: int) -> Derivatives:
        """Evaluate at `z`, of shape (inputs, groups, units, points). The results end in those axes."""
        y, columns, present = self.observed(z.shape[3])
        found = derivatives(family, z.reshape(len(z), -1), y, columns, order, present)
        return Derivatives(*(part.reshape(*part.shape[:-1], *z.shape[1:]) for part in found))


@dataclass(frozen=True, eq=False)
class Columns:
    """Which columns of a design a tile's Jacobian is made of."""

    basis: Basis
    free: Array
    """The fixed parameters. Their columns are the basis's."""
    effect_columns: Array
    on_predictors: Array

    @property
    def family(self) -> Family:
        return self.basis.family

    @property
    def width(self) -> int:
        return len(self.free) + len(self.effect_columns)

    @cached_property
    def _used(self) -> Array:
        return np.concatenate([self.basis.layout.column[self.free], self.effect_columns])

    @cached_property
    def _placed(self) -> Array:
        """Marks the entry of a row's `z` that each column moves."""
        layout, family = self.basis.layout, self.family
        entries = layout.predictor[self.free]
        ancillary = self.free - layout.n_coefficients + family.n_predictors
        fixed = np.equal.outer(np.arange(family.size), np.where(entries < 0, ancillary, entries))
        return np.hstack([fixed, np.pad(self.on_predictors, [(0, family.n_ancillary), (0, 0)])])

    def of(self, rows: Observations) -> Array:
        """Return the Jacobian of each row's `z`: (rows, size, width)."""
        basis, n_free = self.basis, len(self.free)
        whole = rows.design.to_array()
        values = whole.take(self._used, axis=1)
        if len(basis.replaced):
            whole -= basis.centre
            whole[:, basis.replaced] = whole @ basis.combinations
            values[:, :n_free] = whole[:, self._used[:n_free]]
        else:
            values[:, :n_free] -= basis.centre[self._used[:n_free]]
        values[:, :n_free] /= basis.units[self.free]
        return values[:, None] if self.family.size == 1 else values[:, None] * self._placed


class _Plan(NamedTuple):
    """The rows of a tile, of shape (groups, units, members), with -1 for padding."""

    groups: Array
    rows: Array


class GroupedRows(NamedTuple):
    """A batch that holds whole groups, with each row's group and what separation closed in it."""

    rows: Observations
    groups: Array
    closed: Closed | None


def _runs(keys: Array) -> tuple[Array, Array]:
    """Return where each run of equal keys starts, and its length."""
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    return starts, np.diff(starts, append=len(keys))


def _plans(batch: GroupedRows, cells_of: Callable[[int], int]) -> Iterator[_Plan]:
    """Yield tiles of whole groups. `cells_of` gives the size of a unit of so many members."""
    sets, n_rows = batch.rows.groups, len(batch.rows)
    if sets is None:
        order = np.argsort(batch.groups, kind="stable")
        unit_starts, members = np.arange(n_rows), np.ones(n_rows, np.int32)
    else:
        order = np.lexsort((sets, batch.groups))
        unit_starts, members = _runs(sets[order])
    starts, sizes = _runs(batch.groups[order[unit_starts]])
    widest = np.maximum.reduceat(members, starts)
    for width in np.unique(widest).tolist():
        chosen = np.flatnonzero(widest == width)
        chosen = chosen[np.argsort(-sizes[chosen], kind="stable")]
        while len(chosen):
            longest = int(sizes[chosen[0]])
            some = chosen[: max(1, _CELLS_IN_A_TILE // (longest * cells_of(width)))]
            padded = longest * np.arange(1, len(some) + 1)
            wasteful = padded - sizes[some].cumsum() > _FREE_PADDING + _MOST_PADDING * padded
            some = some[: wasteful.argmax()] if wasteful.any() else some
            chosen, places = chosen[len(some) :], np.arange(longest)
            units = starts[some, None] + np.minimum(places, sizes[some, None] - 1)
            real = (places < sizes[some, None])[..., None] & (
                np.arange(width) < members[units, None]
            )
            rows = order[np.minimum(unit_starts[units, None] + np.arange(width), n_rows - 1)]
            yield _Plan(batch.groups[rows[:, 0, 0]], np.where(real, rows, -1))


def _limit(batch: GroupedRows, family: Family, rows: Array) -> tuple[Array, Array | None]:
    """Return the rows whose outcome separation makes certain, and offsets that close the others."""
    closed = batch.closed
    if closed is None or not len(closed.positions):
        return np.zeros(len(rows), bool), None
    places = np.minimum(np.searchsorted(closed.positions, rows), len(closed.positions) - 1)
    is_closed, offset = closed.positions[places] == rows, np.zeros((len(rows), family.size))
    certain = is_closed & closed.certain(family)[places]
    if batch.rows.groups is not None:  # a member that is far from the others has left its set
        offset[certain, 0] = np.where(closed.outcomes[places[certain]] == 1, FAR, -FAR)
        return np.zeros(len(rows), bool), offset
    for outcome in np.unique(closed.outcomes):
        alike = is_closed & ~certain & (closed.outcomes[places] == outcome)
        offset[alike] = closing_offsets(family, outcome, closed.mask[places[alike]])
    return certain, offset


def _gathered(batch: GroupedRows, columns: Columns, plan: _Plan) -> Tile:
    family, shape, real = columns.family, plan.rows.shape, plan.rows >= 0
    first_units = np.broadcast_to(plan.rows[:, :1], shape)
    places = np.where(real[..., :1], plan.rows, first_units)
    present = places >= 0
    places = np.where(present, places, places[..., :1]).ravel()
    rows, in_sets = batch.rows.take(places), batch.rows.groups is not None
    certain, offset = _limit(batch, family, places)
    if rows.offset is not None:
        offset = np.zeros((len(places), family.size)) if offset is None else offset
        offset[:, 0] += rows.offset
    weights = ~certain * (1.0 if rows.weights is None else rows.weights)

    def by_input(values: Array) -> Array:
        """Turn (rows, size, ...) into (groups, inputs, units, ...)."""
        k, values = family.n_predictors, values.reshape(*shape, *values.shape[1:])
        if in_sets:
            own = values[:, :, :, :k].reshape(*shape[:2], -1, *values.shape[4:])
            values = np.concatenate([own, values[:, :, 0, k:]], axis=2)[:, :, None]
        return np.ascontiguousarray(values[:, :, 0].swapaxes(1, 2))

    def by_member(values: Array) -> Array:
        return (
            np.moveaxis(values.reshape(shape), 2, 0).copy()
            if in_sets
            else values.reshape(shape[:2])
        )

    y = np.asarray(rows.y, np.int32 if family.n_classes and not family.trials else np.float64)
    return Tile(
        plan.groups,
        by_input(columns.of(rows)),
        None if offset is None else by_input(offset),
        weights.reshape(shape)[..., 0] * real[..., 0],
        by_member(y * present.ravel()),
        {name: by_member(column) for name, column in rows.columns.items()},
        by_member(present) if in_sets else None,
        places.reshape(shape)[..., 0],
    )


@dataclass(frozen=True, eq=False)
class Stack:
    """Whole groups: one tile of several, or several tiles of one group that is too long for one."""

    groups: Array
    n_units: int
    """Of each group, with the padding."""
    n_inputs: int
    tiles: Batches[Tile]

    def part(self, groups: slice) -> "Stack":
        tiles = self.tiles.map(lambda tile: tile.part(groups))
        return replace(self, groups=self.groups[groups], tiles=tiles)


def stacks_of(batches: Batches[GroupedRows], columns: Columns, n_rows: int) -> Batches[Stack]:
    """Arrange the rows. Streamed ones stay on disk."""
    family = columns.family

    def n_inputs(members: int) -> int:
        return members * family.n_predictors + family.n_ancillary

    def cells_of(members: int) -> int:
        return members * (family.size * columns.width + columns.basis.width) // 2 + 4

    store, layouts = batches.new_store(), []
    keep = batches.streamed or n_rows * family.size * columns.width <= _MOST_CELLS_KEPT

    def made(job: tuple[GroupedRows, _Plan]) -> Any:
        return _gathered(job[0], columns, job[1]) if keep else job

    for batch in batches:
        jobs: list[tuple[GroupedRows, _Plan]] = []
        for groups, rows in _plans(batch, cells_of):
            step = max(1, _CELLS_IN_A_TILE // cells_of(rows.shape[2]))
            parts = [_Plan(groups, rows[:, at : at + step]) for at in range(0, rows.shape[1], step)]
            first = len(store) + len(jobs)
            layouts.append((groups, rows.shape[1], n_inputs(rows.shape[2]), first, len(parts)))
            jobs += [(batch, part) for part in parts]
        store.extend(Batches(jobs, batches.streamed).each(made))

    def tile(number: int) -> Tile:
        return store[number] if keep else _gathered(store[number][0], columns, store[number][1])

    return Batches(
        [
            Stack(groups, n_units, inputs, Batches(range(first, first + count)).map(tile))
            for groups, n_units, inputs, first, count in layouts
        ]
    )
