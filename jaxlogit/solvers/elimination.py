"""Solves with a matrix whose greater part is diagonal, as a factor of many levels makes it."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from jaxlogit.arrays import Array

_SMALLEST_SIZE = 1000


@dataclass(frozen=True, eq=False)
class BorderedCurvature:
    """A Cholesky factor that takes `diagonal_block` first, so that only the `rest` fill in."""

    diagonal_block: Array
    rest: Array
    diagonal: Array
    """Of the entries apart, no two of which meet."""
    ratios: Array
    """Their columns in the other rows, over that diagonal: (rest, apart)."""
    lower: Array
    """The factor of the Schur complement."""

    @classmethod
    def of(cls, matrix: Array, smallest_pivot: float) -> "BorderedCurvature | None":
        """Return None if it would not pay, or a pivot is under that share of its diagonal entry."""
        if len(matrix) < _SMALLEST_SIZE or (chosen := _never_meeting(matrix)) is None:
            return None
        diagonal_block, rest, diagonal = (
            np.flatnonzero(chosen),
            np.flatnonzero(~chosen),
            matrix.diagonal(),
        )
        if not len(rest) or not (diagonal > 0).all():
            return None
        rows = matrix[rest]
        ratios = rows[:, diagonal_block] / diagonal[diagonal_block]
        lower, failed = lapack.dpotrf(
            rows[:, rest] - ratios @ rows[:, diagonal_block].T, lower=True
        )
        if failed or not (lower.diagonal() ** 2 > smallest_pivot * diagonal[rest]).all():
            return None
        return cls(diagonal_block, rest, diagonal[diagonal_block], ratios, lower)

    def solve(self, right: Array) -> Array:
        own, result = right[self.diagonal_block], np.empty(right.shape)
        others = lapack.dpotrs(self.lower, right[self.rest] - self.ratios @ own, lower=True)[0]
        result[self.rest] = others
        result[self.diagonal_block] = (own.T / self.diagonal).T - self.ratios.T @ others
        return result

    def _low_rank_root(self) -> Array:
        """Return R such that the inverse is R'R plus a diagonal for the entries apart."""
        rows = np.zeros((len(self.rest), len(self.diagonal_block) + len(self.rest)))
        rows[range(len(rows)), self.rest], rows[:, self.diagonal_block] = 1.0, -self.ratios
        return solve_triangular(self.lower, rows, lower=True, check_finite=False)

    def inverse(self) -> Array:
        root = self._low_rank_root()
        inverse = root.T @ root.copy()  # without the copy, NumPy mirrors a triangle slowly
        inverse[self.diagonal_block, self.diagonal_block] += 1 / self.diagonal
        return inverse

    def inverse_diagonal(self) -> Array:
        diagonal = (self._low_rank_root() ** 2).sum(axis=0)
        diagonal[self.diagonal_block] += 1 / self.diagonal
        return diagonal


def _never_meeting(matrix: Array) -> Array | None:
    """Mark each entry that meets fewer others than any of those does, if that is most entries."""
    size, filled = len(matrix), matrix != 0
    if np.count_nonzero(filled) > size**2 / 3:
        return None
    rows, columns = np.divmod(np.flatnonzero(filled), size)
    rank = np.bincount(rows, minlength=size) * size + np.arange(size)
    chosen = np.ones(size, bool)
    chosen[rows[rank[columns] < rank[rows]]] = False
    return chosen if 2 * np.count_nonzero(chosen) > size else None
