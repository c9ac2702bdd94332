"""A covariance on the user's columns, with the square root that results are computed from.

With columns such as a year and its square, g'Vg cancels away all its digits. A root that is taken
in the solver's coordinates loses only half as many.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from jaxlogit.arrays import Array
from jaxlogit.estimation.optimum import Optimum

_ROUNDING = 1e-13
_ILL_CONDITIONED = 1e-7


def square_root(covariance: Array) -> Array:
    """Return R with R R' = `covariance`, with as many columns as its rank."""
    errors = np.sqrt(np.maximum(covariance.diagonal(), 0.0))
    if not errors.any():
        return np.zeros((len(errors), 0))
    scale = np.where(errors > 0, errors, 1.0)
    factor, order, rank, _ = lapack.dpstrf(covariance / scale / scale[:, None], _ROUNDING, True)
    return np.tril(factor)[np.argsort(order), :rank] * errors[:, None]


@dataclass(frozen=True, eq=False)
class Covariance:
    matrix: Array
    """NaN in the rows and columns of entries whose variance is unknown."""
    exact_root: Callable[[], Array] | None = None
    """Without it, the root comes from the matrix."""

    @classmethod
    def of(cls, optimum: Optimum, covariance: Array) -> "Covariance":
        """Return a covariance of the solver's free entries. It holds on to no rows."""
        basis, free = optimum.problem.basis, optimum.free

        def root() -> Array:
            part = square_root(covariance)
            whole = np.zeros((basis.size, part.shape[1]))
            whole[free] = part
            return basis.to_user(whole) if whole.size else whole

        return cls(optimum.to_user(covariance), root)

    @cached_property
    def root(self) -> Array:
        return self.exact_root() if self.exact_root else square_root(np.nan_to_num(self.matrix))

    @cached_property
    def unknown(self) -> Array:
        return np.isnan(self.matrix.diagonal())

    @property
    def ill_conditioned(self) -> bool:
        """Some entries are so nearly dependent that the matrix alone may not have enough digits."""
        rows = self.root[self.matrix.diagonal() > 0]
        return bool((_triangle(rows)[0].diagonal() ** 2 < _ILL_CONDITIONED).any())

    def take(self, entries: Array, unknown: Array) -> "Covariance":
        """Return the covariance of `entries`, of which those marked `unknown` get no variance."""
        matrix = self.matrix[np.ix_(entries, entries)]
        matrix[unknown] = matrix[:, unknown] = np.nan
        return Covariance(matrix, (lambda: self.root[entries]) if self.exact_root else None)

    def errors(self, gradients: Array) -> Array:
        """Return the root of g'Vg for each row g; NaN where it cannot be known."""
        errors = np.linalg.norm(gradients @ self.root, axis=1)
        unknown = gradients[:, self.unknown].any(axis=1)
        if not self.exact_root:
            uncancelled = np.abs(gradients) @ np.linalg.norm(self.root, axis=1)
            unknown |= errors**2 < 100 * _ROUNDING * uncancelled**2
        return np.where(unknown, np.nan, errors)

    def wald(self, functions: Array, values: Array) -> float:
        """Return the Wald statistic of linear functions; NaN if their covariance is singular."""
        if not len(values) or functions[:, self.unknown].any():
            return np.nan
        triangle, errors = _triangle(functions @ self.root)
        if np.abs(triangle.diagonal()).min() < (1e-11 if self.exact_root else 3e-6):
            return np.nan
        return float((solve_triangular(triangle.T, values / errors, lower=True) ** 2).sum())

    def log_inflations(self, entries: Array, parts: list[Array]) -> list[float]:
        """Return the log of the generalised variance inflation of each part of `entries`."""
        triangle = _triangle(self.root[entries])[0]
        roots = triangle.T, np.linalg.inv(triangle)  # of the correlations, and of their inverse
        return [sum(_log_determinant(root[part]) for root in roots) for part in parts]


def _triangle(root: Array) -> tuple[Array, Array]:
    """Return an upper triangular T, with T'T the correlations of a root's rows, and their errors."""
    errors = np.linalg.norm(root, axis=1)
    scaled = root / np.where(errors > 0, errors, 1.0)[:, None]
    scaled = np.pad(scaled, [(0, 0), (0, max(0, len(root) - root.shape[1]))])
    return np.asarray(np.linalg.qr(scaled.T, mode="r")), errors


def _log_determinant(root: Array) -> float:
    triangle, errors = _triangle(root)
    return float(2 * np.log(np.abs(triangle.diagonal()) * errors).sum())
