"""Sums over each group's units, given the group's effects at several points."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.derivatives import block_size
from jaxlogit.estimation.random.tiles import Stack, Tile
from jaxlogit.likelihoods.family import Family
from jaxlogit.tables.batches import Batches, added

_MOST_CELLS, _CELLS_IN_A_BUNDLE = 2**20, 2**19


class GroupSums(NamedTuple):
    """A group's log-likelihood given its effects, with groups first and points last."""

    value: Array
    score: Array
    """In the fixed parameters and then the effects, or in the effects alone."""
    cross: Array
    """The derivatives of `score` in the effects: (groups, any, effects, points)."""


@cache
def _pairs(n_inputs: int) -> tuple[Array, Array, Array]:
    """Return the two inputs of each pair, and the pair of any two inputs."""
    first, second = np.triu_indices(n_inputs)
    numbers = np.empty((n_inputs, n_inputs), int)
    numbers[first, second] = numbers[second, first] = np.arange(len(first))
    return first, second, numbers


def _by_group(values: Array) -> Array:
    """Turn (inputs or pairs, groups, units, points) into (groups, all of those, points)."""
    return values.swapaxes(0, 1).reshape(values.shape[1], -1, values.shape[3])


def whole_hessians(pairs: Array, n_inputs: int) -> Array:
    """Turn triangles, of shape (pairs, ...), into matrices of shape (inputs, inputs, ...)."""
    return pairs[_pairs(n_inputs)[2]]


def fixed_hessian(tile: Tile, hessians: Array, n_fixed: int) -> Array:
    """Return X'WX for the units' Hessians, of shape (pairs, groups, units), and their weights."""
    x, hessians = tile.jacobian, hessians * tile.weights
    if tile.n_inputs == 1:
        weighted = x * hessians[0][:, None, :, None]
    else:
        x = x.swapaxes(1, 2)
        weighted = whole_hessians(hessians, tile.n_inputs).transpose(2, 3, 0, 1) @ x
    n_rows = hessians[0].size * tile.n_inputs
    return (x.reshape(n_rows, -1).T @ weighted.reshape(n_rows, -1))[:n_fixed, :n_fixed]


def pieces(stack: Stack, n_points: int, width: int) -> Iterator[Stack]:
    """Cut a stack so that each piece fills one call of the kernel. `width` is that of its sums."""
    if len(stack.tiles) > 1:
        yield stack
        return
    stack = replace(stack, tiles=stack.tiles.kept())
    by_kernel = block_size(stack.n_inputs) // (stack.n_units * n_points)
    by_memory = _MOST_CELLS // (width * max(n_points, stack.n_units * stack.n_inputs**2))
    step = max(1, min(by_kernel, by_memory))

    if step >= len(stack.groups):
        yield stack
        return
    for start in range(0, len(stack.groups), step):
        yield stack.part(slice(start, start + step))


@dataclass(eq=False)
class Conditional:
    """The likelihood of a stack's groups, given the fixed parameters and their effects."""

    family: Family
    stack: Stack
    fixed: Array
    _kept: tuple[Tile, Array] | None = None
    """The only tile with its Hessians, so that `expected_hessian` need not compute them again."""

    def _tiles(self, effects: Array) -> Iterator[tuple[Tile, Array]]:
        """Yield parts that fit in memory, with their inputs at `effects`: (groups, effects, points)."""
        n_groups, n_effects, n_points = effects.shape
        step = max(1, 4 * _MOST_CELLS // (n_groups * n_points * self.stack.n_inputs**2))
        for whole in self.stack.tiles:
            for start in range(0, whole.weights.shape[1], step):
                tile = whole.part(units=slice(start, start + step))
                loadings = tile.jacobian[..., len(self.fixed) :].swapaxes(0, 1)
                z = loadings * effects if n_effects == 1 else loadings @ effects
                z += tile.inputs(self.fixed)[..., None]
                yield tile, z

    def sums(self, effects: Array, order: int, with_fixed: bool = True) -> GroupSums:
        """Return the sums up to derivatives of `order`. Those beyond are empty."""
        parts = (self._of_tile(*part, order, with_fixed) for part in self._tiles(effects))
        return GroupSums(*reduce(added, parts))

    def _of_tile(self, tile: Tile, z: Array, order: int, with_fixed: bool) -> tuple[Array, ...]:
        found, (n_inputs, n_groups, n_units, n_points) = (
            tile.derivatives(self.family, z, order),
            z.shape,
        )
        value, nothing = (tile.weights[:, None] @ found.value)[:, 0], np.zeros(0)
        if not order:
            return value, nothing, nothing
        loadings = tile.jacobian[..., len(self.fixed) :]
        weighted = (tile.jacobian if with_fixed else loadings) * tile.weights[:, None, :, None]
        width, n_effects = weighted.shape[3], loadings.shape[3]
        score = weighted.reshape(n_groups, -1, width).mT @ _by_group(found.gradient)
        if order == 1:
            return value, score, nothing
        self._kept = (tile, found.hessian) if n_units == self.stack.n_units else None
        first, second, _ = _pairs(n_inputs)
        if n_points == 1 and n_inputs > 1:  # products of the columns would serve only once
            hessians = whole_hessians(found.hessian[..., 0], n_inputs).transpose(2, 3, 0, 1)
            moved = (np.ascontiguousarray(hessians) @ loadings.swapaxes(1, 2)).swapaxes(1, 2)
            cross = weighted.reshape(n_groups, -1, width).mT @ moved.reshape(
                n_groups, n_inputs * n_units, n_effects
            )
            return value, score, cross[..., None]
        if n_inputs == 1:
            products = weighted[..., None] * loadings[..., None, :]
        else:
            products = weighted[:, first, ..., None] * loadings[:, second, :, None]
            apart = first != second
            mirrored = weighted[:, second[apart], ..., None] * loadings[:, first[apart], :, None]
            products[:, apart] += mirrored
        products = products.reshape(n_groups, len(first) * n_units, width * n_effects)
        cross = products.mT @ _by_group(found.hessian)
        return value, score, cross.reshape(n_groups, width, n_effects, n_points)

    def expected_hessian(self, effects: Array, weights: Array) -> Array:
        """Return the Hessian in the fixed parameters, summed over groups and points with `weights`."""
        again = ((t, t.derivatives(self.family, z, 2).hessian) for t, z in self._tiles(effects))
        parts = (
            fixed_hessian(tile, (hessians @ weights[..., None])[..., 0], len(self.fixed))
            for tile, hessians in ([self._kept] if self._kept else again)
        )
        return reduce(added, parts)


def in_pieces(stacks: Batches[Stack], n_points: int, width: int) -> Batches[Iterator[Stack]]:
    """Return the pieces in bundles, each of which is a share of the work for one core."""
    bundles = []
    for stack in stacks:
        per_group = stack.n_units * stack.n_inputs * n_points
        step = max(1, _CELLS_IN_A_BUNDLE // per_group) if len(stack.tiles) == 1 else 1
        count = len(stack.groups)
        step = -(-count // -(-count // step))
        bundles += [stack.part(slice(at, at + step)) for at in range(0, count, step)]
    return Batches(bundles).map(lambda bundle: pieces(bundle, n_points, width))
