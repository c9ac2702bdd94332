"""A Hessian as an operator: something to solve with, however it is stored.

A factor of many levels gives the Hessian a large diagonal block, since no row has two of its levels.
Eliminating that block first leaves only a small dense matrix to factor.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

from jaxlogit.arrays import Array
from jaxlogit.blas import FASTER_ON_ONE_THREAD, one_thread

# Below this proportion of its diagonal element, a pivot is mostly rounding.
_SMALLEST_PIVOT = 1e-13
# In a smaller matrix, looking for a diagonal block costs more than eliminating it saves.
_SMALLEST_BORDERED = 1000


class Curvature(ABC):
    """A factored symmetric matrix.

    If it is `singular`, then `solve`, `inverse` and `covariance` are those of a nearby positive
    definite matrix. They still give a step downhill, but not standard errors.
    """

    singular: bool
    """The matrix is not safely positive definite."""

    @abstractmethod
    def diagonal(self) -> Array:
        """Return the matrix's diagonal."""

    @abstractmethod
    def to_dense(self) -> Array:
        """Return the matrix as a new array."""

    @abstractmethod
    def solve(self, right: Array) -> Array:
        """Return the inverse times `right`, which is a vector or a matrix."""

    @abstractmethod
    def inverse(self) -> Array:
        """Return the whole inverse."""

    @abstractmethod
    def covariance(self, indices: Array) -> Array:
        """Return the inverse's rows and columns `indices`, without forming the others."""


Hessian = Array | Curvature
"""What a stepper takes: a dense matrix, or one that is factored already."""


def curvature_of(hessian: Hessian) -> Curvature:
    """Return the quickest way to solve with `hessian`."""
    if not isinstance(hessian, np.ndarray):
        return hessian
    return BorderedCurvature.of(hessian) or DenseCurvature(hessian)


class DenseCurvature(Curvature):
    """A Cholesky factor, which is the lower triangle of `lower`."""

    def __init__(self, hessian: Array) -> None:
        self._diagonal = hessian.diagonal().copy()
        magnitudes = np.abs(self._diagonal)
        self.lower, self.singular = _cholesky(hessian, _SMALLEST_PIVOT * magnitudes)
        if self.singular:
            self._unrepaired = hessian.copy()
            self.lower = _repaired_cholesky(hessian, magnitudes)

    def diagonal(self) -> Array:
        return self._diagonal

    def to_dense(self) -> Array:
        return self._unrepaired.copy() if self.singular else self.positive_definite()

    def positive_definite(self) -> Array:
        """Return the matrix that `solve` inverts: the given one, or its repair if it is singular."""
        lower = np.tril(self.lower)
        return lower @ lower.T.copy()

    def solve(self, right: Array) -> Array:
        return _cholesky_solve(self.lower, right)

    def inverse(self) -> Array:
        if len(self.lower) < FASTER_ON_ONE_THREAD.start:  # dpotri waits for threads at any size
            inverse = self.solve(np.eye(len(self.lower)))
            return (inverse + inverse.T) / 2
        with one_thread(len(self.lower) in FASTER_ON_ONE_THREAD):
            lower = lapack.dpotri(self.lower, lower=True)[0]
        return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)

    def covariance(self, indices: Array) -> Array:
        columns = np.zeros((len(self.lower), len(indices)))
        columns[indices, np.arange(len(indices))] = 1.0
        root = solve_triangular(self.lower, columns, lower=True, check_finite=False)
        return root.T @ root


class BorderedCurvature(Curvature):
    """The matrix `[[corner, border], [border', diag(block)]]`, which is never formed.

    `border` may be a scipy.sparse array. `in_block` marks the parameters that belong to the diagonal
    block, which by default are the last ones. A pivot under `smallest_pivot` times its diagonal
    element makes the matrix `singular`.
    """

    def __init__(
        self,
        corner: Array,
        border: Any,
        block: Array,
        in_block: Array | None = None,
        smallest_pivot: float = _SMALLEST_PIVOT,
    ) -> None:
        if in_block is None:
            in_block = np.arange(len(corner) + len(block)) >= len(corner)
        self._corner, self._block, self._in_block = corner, block, in_block
        self.block_indices = np.flatnonzero(in_block)
        self.corner_indices = np.flatnonzero(~in_block)
        positive = block > 0
        floor = 1e-10 * np.abs(block).max(initial=0.0) or 1.0
        self._pivots = np.where(positive, block, np.maximum(-block, floor))
        ratios = border / self._pivots
        self._ratios = ratios if isinstance(ratios, np.ndarray) else ratios.tocsc()
        schur_complement = corner - _dense(self._ratios @ border.T)
        lower, failed = _cholesky(schur_complement, smallest_pivot * np.abs(corner.diagonal()))
        self._plain_lower = None if failed or not np.isfinite(lower.diagonal()).all() else lower
        self.singular = self._plain_lower is None or not positive.all()

    @classmethod
    def of(
        cls, matrix: Array, smallest_pivot: float = _SMALLEST_PIVOT
    ) -> "BorderedCurvature | None":
        """Find a dense matrix's diagonal block. Return None if none pays, or it is singular."""
        if len(matrix) < _SMALLEST_BORDERED or (in_block := _diagonal_block(matrix)) is None:
            return None
        if in_block.all() or not (matrix.diagonal() > 0).all():
            return None
        rows, block = matrix[~in_block], matrix.diagonal()[in_block]
        curvature = cls(rows[:, ~in_block], rows[:, in_block], block, in_block, smallest_pivot)
        return None if curvature.singular else curvature

    def _border(self) -> Any:
        return self._ratios * self._pivots

    @cached_property
    def _lower(self) -> Array:
        """The factor of the Schur complement. Its repair is costly, so it waits until it is needed."""
        if self._plain_lower is not None:
            return self._plain_lower
        schur_complement = self._corner - _dense(self._ratios @ self._border().T)
        return _repaired_cholesky(schur_complement, np.abs(self._corner.diagonal()))

    def diagonal(self) -> Array:
        diagonal = np.empty(len(self._in_block))
        diagonal[self.corner_indices] = self._corner.diagonal()
        diagonal[self.block_indices] = self._block
        return diagonal

    def to_dense(self) -> Array:
        corner, block, border = self.corner_indices, self.block_indices, _dense(self._border())
        matrix = np.diag(self.diagonal())
        matrix[np.ix_(corner, corner)] = self._corner
        matrix[np.ix_(corner, block)] = border
        matrix[np.ix_(block, corner)] = border.T
        return matrix

    def solve(self, right: Array) -> Array:
        of_block, result = right[self.block_indices], np.empty(right.shape)
        reduced = right[self.corner_indices] - self._ratios @ of_block
        of_corner = _cholesky_solve(self._lower, reduced)
        result[self.corner_indices] = of_corner
        result[self.block_indices] = (of_block.T / self._pivots).T - self._ratios.T @ of_corner
        return result

    def _inverse_parts(self, indices: Array) -> tuple[Array, Array]:
        """Return R and d such that the inverse at `indices`, which are distinct, is R'R + diag(d)."""
        in_block = self._in_block[indices]
        in_own_block = np.searchsorted(self.block_indices, indices[in_block])
        in_own_corner = np.searchsorted(self.corner_indices, indices[~in_block])
        columns, diagonal = np.zeros((len(self._corner), len(indices))), np.zeros(len(indices))
        columns[in_own_corner, np.flatnonzero(~in_block)] = 1.0
        columns[:, in_block] = -_dense(self._ratios[:, in_own_block])
        diagonal[in_block] = 1 / self._pivots[in_own_block]
        return solve_triangular(self._lower, columns, lower=True, check_finite=False), diagonal

    def covariance(self, indices: Array) -> Array:
        root, diagonal = self._inverse_parts(indices)
        covariance = root.T @ root.copy()  # without the copy, NumPy mirrors a triangle slowly
        covariance.flat[:: len(indices) + 1] += diagonal
        return covariance

    def inverse(self) -> Array:
        return self.covariance(np.arange(len(self._in_block)))

    def inverse_diagonal(self) -> Array:
        root, diagonal = self._inverse_parts(np.arange(len(self._in_block)))
        return (root**2).sum(axis=0) + diagonal


def _dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _cholesky(matrix: Array, least_pivots: Array) -> tuple[Array, bool]:
    """Return the factor, and whether it failed or has a pivot that is too small."""
    with one_thread(len(matrix) in FASTER_ON_ONE_THREAD):
        lower, failed = lapack.dpotrf(matrix.T, lower=True, clean=False)
    return lower, bool(failed) or bool((lower.diagonal() ** 2 <= least_pivots).any())


def _cholesky_solve(lower: Array, right: Array) -> Array:
    if not len(lower):  # which LAPACK's wrapper refuses
        return np.zeros(right.shape)
    return lapack.dpotrs(lower, right, lower=True)[0]


def _repaired_cholesky(matrix: Array, magnitudes: Array) -> Array:
    """Factor `matrix` with its eigenvalues made positive, after scaling by diagonal `magnitudes`.

    Away from an optimum, a step against negative curvature then still goes downhill.
    """
    # No diagonal element of a convex function's Hessian is under `least`, but a saddle's may be 0.
    largest = np.abs(matrix).max(axis=0)
    least = largest * (largest / max(largest.max(), 1e-200))
    scale = np.sqrt(np.maximum(np.maximum(magnitudes, least), 1e-30 * largest.max() + 1e-200))
    with one_thread(len(scale) < FASTER_ON_ONE_THREAD.stop):
        values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    repaired = (vectors * np.maximum(np.abs(values), 1e-10 * len(scale))) @ vectors.T
    return lapack.dpotrf(repaired, lower=True)[0] * scale[:, None]


def _diagonal_block(matrix: Array) -> Array | None:
    """Mark parameters among which `matrix` is diagonal, or return None unless most of them are.

    A parameter is taken if its row has fewer nonzero elements than that of any which it is linked to.
    """
    size, nonzero = len(matrix), matrix != 0
    if np.count_nonzero(nonzero) > size**2 / 3:
        return None
    rows, columns = np.divmod(np.flatnonzero(nonzero), size)
    rank = np.bincount(rows, minlength=size) * size + np.arange(size)
    chosen = np.ones(size, bool)
    chosen[rows[rank[columns] < rank[rows]]] = False
    return chosen if 2 * np.count_nonzero(chosen) > size else None
