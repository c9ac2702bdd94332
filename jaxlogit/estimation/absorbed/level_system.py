"""Solves with D'WD, the information of the absorbed effects.

The largest factor's block is diagonal, and is eliminated exactly. What that leaves for the other
factors is the reduced matrix. A small one is factored. A large one is only multiplied by, in
conjugate gradients, which end in a few steps where levels are well connected. Where they are not,
as when workers seldom change firm, the reduced matrix is sparse, and is formed or even factored.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.absorbed.factors import Factors, compressed, scipy_sparse
from jaxlogit.estimation.absorbed.linear import (
    Product,
    conjugate_gradients,
    factored,
    factoring_order,
)
from jaxlogit.solvers.curvature import DenseCurvature
from jaxlogit.threads import n_cores, parallel_map

# Effects are determined only up to shifts between factors. This share of the diagonal, added to it,
# keeps rounding from moving far along those. Newton's method ends where it would without it.
_RIDGE = 1e-10
MOST_DENSE_LEVELS = 1000
_STEPS_BEFORE_FORMING, _STEPS_BEFORE_FACTORING, _MOST_STEPS = 20, 150, 5000
# Multiply-adds for each row that forming the reduced matrix may take.
_MOST_FORMING_WORK = 300
_ROWS_WORTH_THREADS = 100_000
# This bounds the temporary arrays of a product.
_ROWS_IN_A_PART = 2**19


class LevelSystem:
    """D'WD for the row weights `weights`, with `diagonal` in place of its own diagonal.

    A diagonal that is larger than the sums of the weights damps the levels' steps.
    """

    def __init__(self, factors: Factors, weights: Array, diagonal: Array) -> None:
        self.factors, self.weights, self.n_first = factors, weights, factors.sizes[0]
        first, own = diagonal[: self.n_first], diagonal[self.n_first :]
        self.inverse = np.divide(1.0, first, out=np.zeros(len(first)), where=first > 1e-300)
        self.ridge = np.where(own > 1e-280, _RIDGE * own, 1.0)
        self.diagonal = own + self.ridge
        self._places = [
            slice(s.start - self.n_first, s.stop - self.n_first) for s in factors.slices[1:]
        ]
        few_cells = self.n_first * len(own) <= 2 * factors.n_rows + 2**16
        self._is_dense = few_cells and len(own) <= MOST_DENSE_LEVELS

    @property
    def is_exact(self) -> bool:
        """Whether solves are direct, so that their tolerance does not matter."""
        return self._is_dense

    def _table(self, first: int, second: int) -> Any:
        """Return the weight in each pair of levels of two factors, dense if that is small."""
        codes, sizes = self.factors.codes, self.factors.sizes
        shape = sizes[first], sizes[second]
        if self._is_dense or shape[0] * shape[1] <= self.factors.n_rows // 2:
            return self.factors.table(first, second, self.weights)
        return scipy_sparse().coo_array((self.weights, (codes[first], codes[second])), shape=shape)

    @cached_property
    def _among_others(self) -> list[tuple[slice, slice, Any]]:
        pairs = combinations(enumerate(self._places, 1), 2)
        return [(rows, columns, self._table(k, m)) for (k, rows), (m, columns) in pairs]

    @cached_property
    def _links(self) -> list[tuple[slice, list[tuple[Any, Any]]]]:
        """Parts of the levels of the largest factor, and their tables against each other factor.

        A table comes with its transpose. A sparse one is a view on the rows, with repeated cells.
        """
        factors, starts = self.factors, self.factors.starts
        if self._is_dense:
            tables = [self._table(0, k) for k in range(1, len(factors.sizes))]
            return [(slice(0, self.n_first), [(table, table.T) for table in tables])]
        n_parts = n_cores() if factors.n_rows > _ROWS_WORTH_THREADS else 1
        n_parts *= -(-factors.n_rows // (n_parts * max(_ROWS_IN_A_PART, 10 * len(self.diagonal))))
        cuts = np.unique(np.searchsorted(starts, np.linspace(0, factors.n_rows, n_parts + 1)))
        links = []
        for low, high in pairwise(cuts.tolist()):
            rows, own_starts = (
                slice(starts[low], starts[high]),
                starts[low : high + 1] - starts[low],
            )
            tables = [
                (
                    compressed(
                        "csr", (high - low, size), self.weights[rows], codes[rows], own_starts
                    ),
                    compressed(
                        "csc", (size, high - low), self.weights[rows], codes[rows], own_starts
                    ),
                )
                for codes, size in zip(factors.codes[1:], factors.sizes[1:], strict=True)
            ]
            links.append((slice(low, high), tables))
        return links

    def _to_first(self, tables: list[tuple[Any, Any]], others: Array) -> Array:
        first, *more = (
            t @ others[place] for (t, _), place in zip(tables, self._places, strict=True)
        )
        for part in more:
            first += part
        return first

    def _to_others(self, of_link: Callable[[slice, list[tuple[Any, Any]]], Array]) -> Array:
        """Return what values on the largest factor's levels, over their diagonal, put on the rest."""

        def of_part(link: tuple[slice, list[tuple[Any, Any]]]) -> Array:
            scaled = of_link(*link) * self.inverse[link[0], None]
            return np.concatenate([transposed @ scaled for _, transposed in link[1]])

        return sum(parallel_map(of_part, self._links))  # type: ignore[return-value]

    def reduced(self, right: Array) -> Array:
        """Return the right-hand sides, which are columns, with the largest factor eliminated."""
        if not self._places:
            return right[self.n_first :]
        return right[self.n_first :] - self._to_others(lambda levels, _: right[levels])

    def completed(self, right: Array, others: Array) -> Array:
        """Return the whole solution, given the part of it that is not the largest factor's."""
        solution = np.concatenate([right[: self.n_first], others])

        def subtract(link: tuple[slice, list[tuple[Any, Any]]]) -> None:
            solution[link[0]] -= self._to_first(link[1], others)

        if self._places:
            list(parallel_map(subtract, self._links))
        solution[: self.n_first] *= self.inverse[:, None]
        return solution

    def _times(self, vectors: Array) -> Array:
        product = self.diagonal[:, None] * vectors
        for rows, columns, table in self._among_others:
            product[rows] += table @ vectors[columns]
            product[columns] += table.T @ vectors[rows]
        return product - self._to_others(lambda _, tables: self._to_first(tables, vectors))

    @cached_property
    def matrix(self) -> Any:
        """The reduced matrix, dense or sparse. None if it would cost too much to form."""
        if self._is_dense:
            links = np.hstack([table for table, _ in self._links[0][1]])
            matrix = np.diag(self.diagonal) - links.T @ (links * self.inverse[:, None])
            for rows, columns, table in self._among_others:
                matrix[rows, columns] += table
                matrix[columns, rows] += table.T
            return matrix
        sparse, count = scipy_sparse(), len(self.diagonal)
        parts = list(parallel_map(self._through_first, self._links))
        if any(part is None for part in parts):
            return None
        matrix = sparse.diags_array(self.diagonal, format="csr") - sum(parts[1:], parts[0])
        for rows, columns, table in self._among_others:
            cells = sparse.coo_array(table)
            places = cells.row + rows.start, cells.col + columns.start
            above = sparse.csr_array((cells.data, places), shape=(count, count))
            matrix = matrix + above + above.T
        return matrix.toarray() if count <= MOST_DENSE_LEVELS else matrix.tocsr()

    def _through_first(self, link: tuple[slice, list[tuple[Any, Any]]]) -> Any:
        """Return what some levels of the largest factor take from the reduced matrix."""
        levels, tables = link
        merged = [table.copy() for table, _ in tables]
        for table in merged:
            table.sum_duplicates()
        links = scipy_sparse().hstack(merged, format="csr")
        lengths = np.diff(links.indptr)
        if np.square(lengths, dtype=float).sum() > _MOST_FORMING_WORK * tables[0][0].nnz + 1e7:
            return None
        links.data *= np.sqrt(self.inverse[levels]).repeat(lengths)
        return links.T.tocsr() @ links

    @cached_property
    def _factored(self) -> Product | None:
        matrix = self.matrix
        if isinstance(matrix, np.ndarray):
            return DenseCurvature(matrix).solve
        hints = self.factors.hints
        return None if matrix is None or hints.order is None else factored(matrix, hints.order)

    def solve_reduced(
        self, right: Array, tolerances: Array, start: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the solutions, and what they leave of `right` but for the ridge.

        `tolerances` bound the residuals' lengths, in the scale of the diagonal's inverse.
        """
        if not right.size:
            return right, right
        hints, done = self.factors.hints, False
        solution, residual = start, right
        if not (hints.slow or self._is_dense):
            solution, residual, done = conjugate_gradients(
                self._times, self.diagonal, right, solution, tolerances, _STEPS_BEFORE_FORMING
            )
            hints.slow = not done
        if not done:
            solution, residual = self._solve_slowly(right, tolerances, solution)
        assert solution is not None
        return solution, residual + self.ridge[:, None] * solution

    def _solve_slowly(
        self, right: Array, tolerances: Array, solution: Array | None
    ) -> tuple[Array, Array]:
        matrix, hints = self.matrix, self.factors.hints
        # A small residual says less of the solution where the matrix is ill-conditioned.
        tolerances = np.maximum(1e-2 * tolerances, 1e-13 * self.lengths(right))
        times, diagonal = self._times, self.diagonal
        if matrix is not None:
            times, diagonal = matrix.__matmul__, np.maximum(matrix.diagonal(), self.ridge)
        if not (hints.very_slow or isinstance(matrix, np.ndarray)):
            solution, residual, done = conjugate_gradients(
                times, diagonal, right, solution, tolerances, _STEPS_BEFORE_FACTORING
            )
            if done:
                return solution, residual
            hints.order = None if matrix is None else factoring_order(matrix)
            hints.very_slow = True
        if self._factored is None:
            return conjugate_gradients(times, diagonal, right, solution, tolerances, _MOST_STEPS)[
                :2
            ]
        solution = np.ascontiguousarray(self._factored(right))
        return solution, right - times(solution)

    def lengths(self, reduced: Array) -> Array:
        """Return the length of each reduced right-hand side, as tolerances measure it."""
        return np.sqrt((1 / self.diagonal) @ np.square(reduced))

    def solve(self, right: Array, tolerance: float) -> Array:
        """Return the inverse times the columns of `right`, each to a relative `tolerance`."""
        reduced = self.reduced(right)
        sizes = np.sqrt(self.inverse @ np.square(right[: self.n_first])) + self.lengths(reduced)
        return self.completed(right, self.solve_reduced(reduced, tolerance * sizes)[0])
