"""The absorbed factors of the fitted rows, as the matrix D of their dummies, which is never formed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from jaxlogit.arrays import Array


@cache
def scipy_sparse() -> Any:
    from scipy import sparse  # slow to import, and most fits do without it

    return sparse


def compressed(
    kind: str, shape: tuple[int, int], data: Array, indices: Array, starts: Array
) -> Any:
    """Return a `csr` or `csc` matrix on these very arrays. Its constructor would copy a slice."""
    matrix = getattr(scipy_sparse(), f"{kind}_array")(shape)
    matrix.data, matrix.indices, matrix.indptr = data, indices, starts
    return matrix


def sums_by_code(codes: Array, count: int, values: Array) -> Array:
    """Return the sums of the rows of `values` at each code. Unlike `bincount`, threads share this."""
    steps = np.arange(len(codes) + 1, dtype=codes.dtype)
    return compressed("csc", (count, len(codes)), np.ones(len(codes)), codes, steps) @ values


@dataclass(eq=False)
class SolverHints:
    """What earlier solves have shown of how well the factors are connected."""

    slow: bool = False
    """Conjugate gradients need many steps, so the reduced matrix is worth forming."""
    very_slow: bool = False
    """They need so many that it is worth factoring too, if that is affordable."""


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

    def block_sums(self, values: Array, rows: slice) -> list[tuple[slice, Array]]:
        """Return the sums of a block's values, each with its place in a vector of effects."""
        largest = self.codes[0][rows]
        first, stop = int(largest[0]), int(largest[-1]) + 1
        sums = [(slice(first, stop), sums_by_code(largest - first, stop - first, values))]
        for codes, size, levels in zip(
            self.codes[1:], self.sizes[1:], self.slices[1:], strict=True
        ):
            sums.append((levels, sums_by_code(codes[rows], size, values)))
        return sums


def sorted_factors(codes: Sequence[Array], sizes: Sequence[int]) -> tuple[Factors, Array | None]:
    """Return factors, which come largest first, in sorted rows, and the order if it is a new one."""
    largest = codes[0]
    if (largest[1:] >= largest[:-1]).all():
        return Factors(codes, sizes), None
    # Sorting numbers is several times quicker than sorting their places by them.
    keys = largest.astype(np.int64)
    keys <<= 32
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    order = keys.astype(np.int32)
    keys >>= 32
    return Factors([keys.astype(np.int32), *(own.take(order) for own in codes[1:])], sizes), order
