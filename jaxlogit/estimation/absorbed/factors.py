"""The absorbed factors of the fitted rows, as the matrix D of their dummies, which is never formed."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from jaxlogit.arrays import Array

MOST_BLOCK_ROWS = 2**18


@cache
def scipy_sparse() -> Any:
    from scipy import sparse  # slow to import, and most fits do without it

    return sparse


@lru_cache(64)
def _blank(kind: str, shape: tuple[int, int]) -> Any:
    """Return a matrix that lacks its arrays. Making one takes longer than a small product does."""
    matrix = getattr(scipy_sparse(), f"{kind}_array")(shape)
    matrix.indptr = None
    return matrix


def compressed(
    kind: str, shape: tuple[int, int], data: Array, indices: Array, starts: Array
) -> Any:
    """Return a `csr` or `csc` matrix on these very arrays. Its constructor would copy a slice."""
    matrix = copy(_blank(kind, shape))
    matrix.data, matrix.indices, matrix.indptr = data, indices, starts
    return matrix


@cache
def _ones_and_steps() -> tuple[Array, Array]:
    """Return the parts that all matrices of dummies have in common."""
    return np.ones(MOST_BLOCK_ROWS), np.arange(MOST_BLOCK_ROWS + 1, dtype=np.int32)


def _indicators(codes: Array, count: int) -> Any:
    """Return the transposed dummies of some codes."""
    n_rows = len(codes)
    ones, steps = _ones_and_steps()
    if n_rows > MOST_BLOCK_ROWS:
        ones, steps = np.ones(n_rows), np.arange(n_rows + 1, dtype=np.int32)
    codes = codes.astype(np.int32, copy=False)
    return compressed("csc", (count, n_rows), ones[:n_rows], codes, steps[: n_rows + 1])


def sums_by_code(codes: Array, count: int, values: Array) -> Array:
    """Return the sums of the rows of `values` at each code. Unlike `bincount`, threads share this."""
    return _indicators(codes, count) @ values


@dataclass(eq=False)
class SolverHints:
    """What earlier solves have shown of how well the factors are connected."""

    slow: bool = False
    """Conjugate gradients need many steps, so the reduced matrix is worth forming."""
    very_slow: bool = False
    """They need so many that it is worth factoring too, if that is affordable."""
    order: Array | None = None
    """The order of levels in which it is."""


@dataclass(frozen=True, eq=False)
class Factors:
    """Factors from the largest down, in rows that are sorted by the largest.

    A vector of effects has the levels of all factors, in that order.
    """

    codes: Sequence[Array]
    sizes: Sequence[int]
    hints: SolverHints = field(default_factory=SolverHints)

    @property
    def n_rows(self) -> int:
        return len(self.codes[0])

    @property
    def n_levels(self) -> int:
        return sum(self.sizes)

    @cached_property
    def slices(self) -> list[slice]:
        """Where each factor's levels lie in a vector of effects."""
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]

    @cached_property
    def starts(self) -> Array:
        """The first row of each level of the largest factor, and then the number of rows."""
        levels = np.arange(self.sizes[0] + 1, dtype=np.int32)
        return np.searchsorted(self.codes[0], levels).astype(np.int32)

    @cached_property
    def counts(self) -> Array:
        """The rows of each level."""
        others = map(np.bincount, self.codes[1:])
        return np.concatenate([np.diff(self.starts), *others])

    def times(self, effects: Array, rows: slice = slice(None)) -> Array:
        """Return D times a vector or a matrix: the sum of each row's effects."""
        first, *others = (
            effects[levels].take(codes[rows], axis=0)
            for codes, levels in zip(self.codes, self.slices, strict=True)
        )
        for other in others:
            first += other
        return first

    def sums(self, values: Array) -> Array:
        """Return D' times a value, or a row of them, for each row."""
        pairs = zip(self.codes, self.sizes, strict=True)
        return np.concatenate([sums_by_code(codes, size, values) for codes, size in pairs])

    def table(self, first: int, second: int, weights: Array) -> Array:
        """Return the weight in each pair of levels of two factors, as a dense matrix."""
        shape = self.sizes[first], self.sizes[second]
        n_cells = shape[0] * shape[1]
        table, at_once = np.zeros(n_cells), max(4 * MOST_BLOCK_ROWS, n_cells)
        for start in range(0, len(weights), at_once):
            rows = slice(start, start + at_once)
            cells = self.codes[first][rows] * np.int32(shape[1]) + self.codes[second][rows]
            ends = np.array([0, len(cells)], np.int32)
            table += compressed("csr", (1, n_cells), weights[rows], cells, ends).toarray()[0]
        return table.reshape(shape)

    @cached_property
    def _block_dummies(self) -> dict[tuple[int, int], list[tuple[slice, Any]]]:
        return {}

    def block_dummies(self, rows: slice) -> list[tuple[slice, Any]]:
        """Return D' of a block by factor, each with its place in a vector of effects."""
        if (known := self._block_dummies.get((rows.start, rows.stop))) is not None:
            return known
        largest, (ones, steps) = self.codes[0][rows], _ones_and_steps()
        first, stop, n_rows = int(largest[0]), int(largest[-1]) + 1, len(largest)
        starts = (self.starts[first : stop + 1] - rows.start).clip(0, n_rows)
        shape = stop - first, n_rows
        parts = [
            (slice(first, stop), compressed("csr", shape, ones[:n_rows], steps[:n_rows], starts))
        ]
        for number, levels in enumerate(self.slices[1:], 1):
            parts.append((levels, _indicators(self.codes[number][rows], self.sizes[number])))
        self._block_dummies[rows.start, rows.stop] = parts
        return parts

    def block_sums(self, values: Array, rows: slice) -> list[tuple[slice, Array]]:
        """Return the sums of a block's values, each with its place in a vector of effects."""
        return [(levels, dummies @ values) for levels, dummies in self.block_dummies(rows)]


def sorted_factors(codes: Sequence[Array], sizes: Sequence[int]) -> tuple[Factors, Array | None]:
    """Return factors, which come largest first, in sorted rows, and the order if it is a new one."""
    largest = codes[0]
    if (largest[1:] >= largest[:-1]).all():
        return Factors([own.astype(np.int32) for own in codes], sizes), None
    # Sorting numbers is several times quicker than sorting their places by them.
    keys = largest.astype(np.int64)
    keys <<= 32
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    order = keys.astype(np.int32)
    keys >>= 32
    return Factors(
        [keys.astype(np.int32), *(own.take(order).astype(np.int32) for own in codes[1:])], sizes
    ), order
