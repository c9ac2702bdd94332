"""The curvature of the joint density in all the effects of several factors.

No unit has two levels of one factor, so each factor's own block is block-diagonal. That of the
largest factor is eliminated, and what is left of the others is one dense matrix.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.blas import dtrsv

from jaxlogit.arrays import Array
from jaxlogit.estimation.random.points import inverse_roots, transposed_product
from jaxlogit.solvers.curvature import DenseCurvature
from jaxlogit.threads import parallel_map

_CELLS_AT_ONCE = 2**18
# A dense product does about this many multiplications while a sparse one does one.
_DENSE_ADVANTAGE = 150


@dataclass(frozen=True, eq=False)
class Pattern:
    """Which effects each unit has. The vector of all lists the largest factor's first, by level."""

    places: Array
    """Of shape (a unit's effects, units)."""
    largest: slice
    """Those of a unit's effects that belong to the largest factor."""
    n_levels: int
    size: int
    of_factors: list[Array]
    """For each factor, the places of its effects: (levels, effects)."""

    @classmethod
    def of(cls, levels: list[Array], counts: list[int], effects: list[slice]) -> "Pattern":
        """`levels` has each unit's level in each factor."""
        widths = [own.stop - own.start for own in effects]
        largest = int(np.argmax(np.multiply(counts, widths)))
        places, size = np.empty((effects[-1].stop, len(levels[0])), np.intp), 0
        own: dict[int, Array] = {}
        for factor in sorted(range(len(counts)), key=lambda factor: factor != largest):
            own[factor] = size + np.arange(counts[factor] * widths[factor]).reshape(
                -1, widths[factor]
            )
            places[effects[factor]], size = own[factor][levels[factor]].T, size + own[factor].size
        return cls(places, effects[largest], counts[largest], size, [own[f] for f in sorted(own)])

    @property
    def width(self) -> int:
        return int(self.largest.stop - self.largest.start)

    @property
    def n_eliminated(self) -> int:
        return self.n_levels * self.width

    @cached_property
    def others(self) -> Array:
        return np.delete(np.arange(len(self.places)), self.largest)

    @cached_property
    def levels(self) -> Array:
        return self.places[self.largest.start] // self.width

    @cached_property
    def among_others(self) -> Array:
        return self.places[self.others] - self.n_eliminated

    @cached_property
    def border(self) -> tuple[Array, Array, Array]:
        """The order, the rows and the columns of the entries between the largest and the others."""
        rows, columns = np.broadcast_arrays(self.places[self.largest, None], self.among_others)
        order = np.lexsort((columns.ravel(), rows.ravel()))
        return order, rows.ravel()[order], columns.ravel()[order]

    def summed(self, values: Array) -> Array:
        return np.bincount(self.places.ravel(), values.ravel(), self.size)

    def by_level(self, blocks: Array) -> Array:
        """Sum (any, any, units) over each level of the largest factor: (levels, any, any)."""
        sums = [np.bincount(self.levels, row, self.n_levels) for line in blocks for row in line]
        return np.array(sums).T.reshape(self.n_levels, *blocks.shape[:2])


class EffectCurvature:
    """The identity plus the units' `blocks`, of shape (effects, effects, units), factored."""

    def __init__(self, pattern: Pattern, blocks: Array) -> None:
        self.pattern, own, others = pattern, pattern.largest, pattern.others
        self.roots = inverse_roots(np.eye(pattern.width) + pattern.by_level(blocks[own, own]))
        self.log_pivots = -np.log(np.abs(self.roots.diagonal(axis1=1, axis2=2))).ravel()
        self.n_others = count = pattern.size - pattern.n_eliminated
        if not count:
            return
        self.entries = np.einsum("nab,acn->bcn", self.roots[pattern.levels], blocks[own][:, others])
        self.border = self._border()
        cells = pattern.among_others[:, None] * count + pattern.among_others
        rest = -self._border_squared().ravel()
        np.add.at(rest, cells.ravel(), blocks[others][:, others].ravel())
        rest[:: count + 1] += 1.0
        self.rest = DenseCurvature(rest.reshape(count, count))
        self.log_pivots = np.append(self.log_pivots, np.log(self.rest.lower.diagonal()))

    def _border(self) -> Any:
        from scipy.sparse import csr_array

        (order, rows, columns), count = self.pattern.border, self.pattern.n_eliminated
        starts = np.searchsorted(rows, np.arange(count + 1))
        entries = self.entries.ravel()[order]
        border = csr_array((entries, columns.copy(), starts), (count, self.n_others))
        border.sum_duplicates()
        return border

    def _row_blocks(self) -> list[slice]:
        step = max(1, _CELLS_AT_ONCE // self.n_others)
        return [slice(at, at + step) for at in range(0, self.pattern.n_eliminated, step)]

    def _border_squared(self) -> Array:
        border = self.border
        sparse_work = (np.diff(border.indptr).astype(float) ** 2).sum()
        if border.shape[0] * self.n_others**2 > _DENSE_ADVANTAGE * sparse_work:
            return (border.T.tocsr() @ border).toarray()
        dense = (border[rows].toarray() for rows in self._row_blocks())
        return np.asarray(sum(part.T @ part for part in dense))

    def solve(self, right: Array) -> Array:
        pattern, rest = self.pattern, right[:0]
        own = right[: pattern.n_eliminated].reshape(pattern.n_levels, -1, 1)
        own = transposed_product(self.roots, own)
        if self.n_others:
            remainder = right[pattern.n_eliminated :] - self.border.T @ own.ravel()
            lower = self.rest.lower  # for one vector, this takes half the time of `rest.solve`
            rest = dtrsv(lower, dtrsv(lower, remainder, lower=True), lower=True, trans=True)
            own = own - (self.border @ rest).reshape(own.shape)
        return np.append(transposed_product(self.roots.mT, own), rest)

    def unit_covariances(self) -> Array:
        """Return the inverse among each unit's effects, of the shape of `blocks`."""
        pattern, own, others = self.pattern, self.pattern.largest, self.pattern.others
        result = np.empty((len(pattern.places), *pattern.places.shape))
        inner = np.eye(pattern.width)
        if self.n_others:
            inverse, (order, rows, columns) = (
                np.ascontiguousarray(self.rest.inverse()),
                pattern.border,
            )
            through = np.empty(len(order))

            def fill(block: slice) -> None:
                some = slice(*np.searchsorted(rows, [block.start, block.stop]))
                product = self.border[block] @ inverse
                through[order[some]] = product[rows[some] - block.start, columns[some]]

            list(parallel_map(fill, self._row_blocks()))
            through = through.reshape(self.entries.shape)
            inner = inner + pattern.by_level(np.einsum("acn,bcn->abn", through, self.entries))
            cross = -np.einsum("nab,bcn->acn", self.roots[pattern.levels], through)
            result[own, others], result[others, own] = cross, cross.swapaxes(0, 1)
            among = pattern.among_others
            result[others[:, None], others] = inverse[among[:, None], among]
        result[own, own] = (self.roots @ inner @ self.roots.mT)[pattern.levels].transpose(1, 2, 0)
        return result
