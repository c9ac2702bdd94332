"""A covariance on the user's columns, with the square root that results are computed from.

With columns such as a year and its square, g'Vg cancels away all its digits. A root that is taken
in the solver's coordinates loses only half as many.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack, solve_triangular

from jaxlogit.arrays import Array
from jaxlogit.core.basis import Basis
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.inference.wald import WALD, DegreesOfFreedom, HypothesisTest

_ROUNDING = 1e-13
_ILL_CONDITIONED = 1e-7
# Unmeasured variance, as a share of the measured: rounding, and 5% of a standard error.
_NEGLIGIBLE, _SLIGHT = 1e-8, 0.1


def on_user_columns(basis: Basis, free: Array, vectors: Array) -> Array:
    """Return vectors of the solver's free parameters, as columns, as whole ones of the user's."""
    whole = np.zeros((basis.size, vectors.shape[1]))
    whole[free] = vectors
    return basis.to_user(whole) if whole.size else whole


def square_root(covariance: Array) -> Array:
    """Return R with R R' = `covariance`, with as many columns as its rank."""
    std_errors = np.sqrt(np.maximum(covariance.diagonal(), 0.0))
    if not std_errors.any():
        return np.zeros((len(std_errors), 0))
    scale = np.where(std_errors > 0, std_errors, 1.0)
    factor, order, rank, _ = lapack.dpstrf(covariance / scale / scale[:, None], _ROUNDING, True)
    return np.tril(factor)[np.argsort(order), :rank] * std_errors[:, None]


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of a model's whole vector of parameters, with its degrees of freedom."""

    matrix: Array
    """Zero for a parameter that is aliased or held, and NaN for one whose variance is unknown."""
    exact_root: Callable[[], Array] | None = None
    """Without it, the root comes from the matrix."""
    df: float | None = None
    """Intervals and tests use t and F with these degrees of freedom, or with None the normal."""
    unmeasured: Array | None = None
    """Directions, as columns, that only one cluster informs, so that a sandwich cannot measure
    their variance. Each is as long as its model-based standard error."""

    @classmethod
    def of(cls, optimum: Optimum, covariance: Array) -> "Covariance":
        """Return a covariance of the solver's free parameters. It holds on to no rows."""
        basis, free = optimum.problem.basis, optimum.free
        return cls(
            optimum.to_user(covariance),
            lambda: on_user_columns(basis, free, square_root(covariance)),
        )

    def detached(self, collinear: bool) -> "Covariance":
        """Return this as plain arrays, with the exact root only if the matrix lacks digits."""
        needed = collinear and self.ill_conditioned
        return replace(self, exact_root=partial(np.asarray, self.root) if needed else None)

    @cached_property
    def root(self) -> Array:
        return self.exact_root() if self.exact_root else square_root(np.nan_to_num(self.matrix))

    @cached_property
    def unknown(self) -> Array:
        return np.isnan(self.matrix.diagonal())

    @property
    def ill_conditioned(self) -> bool:
        """Some parameters are so nearly dependent that the matrix alone may lack digits."""
        rows = self.root[self.matrix.diagonal() > 0]
        return bool((_triangle(rows)[0].diagonal() ** 2 < _ILL_CONDITIONED).any())

    def _unmeasured_variance(self, gradients: Array) -> Array:
        if self.unmeasured is None:
            return np.zeros(len(gradients))
        return ((gradients @ self.unmeasured) ** 2).sum(axis=1)

    @cached_property
    def lacks_variance(self) -> Array:
        """Whether a part of each parameter's own variance is unmeasured."""
        if self.unmeasured is None:
            return np.zeros(len(self.matrix), bool)
        return (self.unmeasured**2).sum(axis=1) > _NEGLIGIBLE * self.matrix.diagonal()

    def std_errors(self, gradients: Array, averaged: bool = False) -> Array:
        """Return the root of g'Vg for each row g; NaN where it cannot be known.

        An average over all rows depends a little on every coefficient, so it is `averaged`: it keeps
        its standard error unless what is unmeasured would change that noticeably.
        """
        std_errors = np.linalg.norm(gradients @ self.root, axis=1)
        unknown = gradients[:, self.unknown].any(axis=1)
        allowed = _SLIGHT if averaged else _NEGLIGIBLE
        unknown |= self._unmeasured_variance(gradients) > allowed * std_errors**2
        if not self.exact_root:
            uncancelled = np.abs(gradients) @ np.linalg.norm(self.root, axis=1)
            unknown |= std_errors**2 < 100 * _ROUNDING * uncancelled**2
        return np.where(unknown, np.nan, std_errors)

    def df_of(self, gradients: Array) -> DegreesOfFreedom:
        """Return the degrees of freedom of the functions with these gradients, one a row."""
        return self.df

    def parameter_columns(self, indices: Array) -> dict[str, Array]:
        """Return `df`, and any further columns that the table of these parameters has."""
        return {"df": np.full(len(indices), self.df, float)}

    def standardized(self, functions: Array, values: Array) -> Array:
        """Return columns of values of the functions, in units in which their covariance is I."""
        triangle, std_errors = _triangle(functions @ self.root)
        return solve_triangular(triangle.T, values / std_errors[:, None], lower=True)

    def wald_test(self, functions: Array, values: Array) -> HypothesisTest:
        """Test that linear functions of the parameters, whose estimates are `values`, are all 0."""
        count = len(values)
        if not count:
            return HypothesisTest.of(WALD, 0, np.nan)
        if self.df is not None and count > self.df:
            reason = f"it has more coefficients than the {self.df:g} degrees of freedom"
            return HypothesisTest.impossible(WALD, count, reason)
        if np.isnan(self.std_errors(functions)).any():
            return HypothesisTest.impossible(WALD, count, "a coefficient has no standard error")
        triangle, std_errors = _triangle(functions @ self.root)
        if np.abs(triangle.diagonal()).min() < (1e-11 if self.exact_root else 3e-6):
            return HypothesisTest.impossible(
                WALD, count, "the coefficients' covariance is singular"
            )
        standardized = solve_triangular(triangle.T, values / std_errors, lower=True)
        return HypothesisTest.of(WALD, count, standardized @ standardized, self.df)

    def log_inflations(self, indices: Array, parts: list[Array]) -> list[float]:
        """Return the log of the generalised variance inflation of each part of `indices`."""
        triangle = _triangle(self.root[indices])[0]
        roots = triangle.T, np.linalg.inv(triangle)  # of the correlations, and of their inverse
        return [sum(_log_determinant(root[part]) for root in roots) for part in parts]


def _triangle(root: Array) -> tuple[Array, Array]:
    """Return an upper triangular T, with T'T the correlations of a root's rows, and their lengths."""
    std_errors = np.linalg.norm(root, axis=1)
    scaled = root / np.where(std_errors > 0, std_errors, 1.0)[:, None]
    scaled = np.pad(scaled, [(0, 0), (0, max(0, len(root) - root.shape[1]))])
    return np.asarray(np.linalg.qr(scaled.T, mode="r")), std_errors


def _log_determinant(root: Array) -> float:
    triangle, std_errors = _triangle(root)
    return float(2 * np.log(np.abs(triangle.diagonal()) * std_errors).sum())
