"""Turns a Hessian and a gradient into a step."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from jaxlogit.arrays import Array
from jaxlogit.solvers.blas import FASTER_ON_ONE_THREAD, one_thread
from jaxlogit.solvers.elimination import BorderedCurvature

# Below this share of its diagonal entry, a pivot is mostly rounding.
_SMALLEST_PIVOT = 1e-13
_MOST_PAIRS = 30

Pair = tuple[Array, Array, float]
"""A step, the change in the gradient along it, and their product."""


class Stepper(Protocol):
    """A quadratic model of the objective, with whatever constraints or kinks a fit has."""

    singular: bool

    def reset(self, hessian: Array, keep_pairs: bool = False) -> None:
        """Take a new Hessian."""

    def learn(self, step: Array, gradient_change: Array) -> None:
        """Correct the Hessian by what one step showed."""

    def propose(self, theta: Array, gradient: Array) -> Array:
        """Return the step to the model's minimum."""

    def penalty_at(self, theta: Array) -> float:
        """Return the part of the objective that is not smooth, which the stepper alone knows."""


class DenseCurvature:
    """A Cholesky factor, of the nearest positive definite matrix where the given one is not."""

    def __init__(self, hessian: Array) -> None:
        diagonal = np.abs(hessian.diagonal())
        with one_thread(len(hessian) in FASTER_ON_ONE_THREAD):
            self.lower, failed = lapack.dpotrf(hessian.T, lower=True, clean=False)
        self.singular = bool(failed) or bool(
            (self.lower.diagonal() ** 2 <= _SMALLEST_PIVOT * diagonal).any()
        )
        if self.singular:
            # Away from a maximum, a step against negative curvature still goes downhill.
            # No diagonal entry of a convex function is under `least`, but a saddle's may be 0.
            largest = np.abs(hessian).max(axis=0)
            least = largest * (largest / max(largest.max(), 1e-200))
            size = np.sqrt(np.maximum(np.maximum(diagonal, least), 1e-30 * largest.max() + 1e-200))
            with one_thread(len(size) < FASTER_ON_ONE_THREAD.stop):
                values, vectors = np.linalg.eigh(hessian / size / size[:, None])
            repaired = (vectors * np.maximum(np.abs(values), 1e-10 * len(size))) @ vectors.T
            self.lower = lapack.dpotrf(repaired, lower=True)[0] * size[:, None]

    def solve(self, right: Array) -> Array:
        return lapack.dpotrs(self.lower, right, lower=True)[0]

    def inverse(self) -> Array:
        if len(self.lower) < FASTER_ON_ONE_THREAD.start:  # dpotri waits for threads at any size
            inverse = self.solve(np.eye(len(self.lower)))
            return (inverse + inverse.T) / 2
        with one_thread(len(self.lower) in FASTER_ON_ONE_THREAD):
            lower = np.tril(lapack.dpotri(self.lower, lower=True)[0])
        inverse = lower + lower.T
        inverse.flat[:: len(lower) + 1] /= 2
        return inverse


def curvature_of(hessian: Array) -> DenseCurvature | BorderedCurvature:
    """Return the quickest way to solve with `hessian`."""
    return BorderedCurvature.of(hessian, _SMALLEST_PIVOT) or DenseCurvature(hessian)


def corrected_solve(pairs: Sequence[Pair], solve: Callable[[Array], Array], right: Array) -> Array:
    """Apply the inverse of a Hessian, given as `solve`, with BFGS's corrections for `pairs`."""
    shares = []
    for step, change, curvature in reversed(pairs):
        shares.append(step @ right / curvature)
        right = right - np.multiply.outer(change, shares[-1])
    result = solve(right)
    for (step, change, curvature), share in zip(pairs, reversed(shares), strict=True):
        result = result + np.multiply.outer(step, share - change @ result / curvature)
    return result


class SmoothStepper:
    """Newton steps, with BFGS corrections while one Hessian is reused.

    With `constraints`, a matrix C, every step leaves C theta as it is.
    """

    def __init__(self, constraints: Array | None = None) -> None:
        self.constraints = constraints
        self.pairs: list[Pair] = []
        self.singular = False

    def reset(self, hessian: Array, keep_pairs: bool = False) -> None:
        self.factor = curvature_of(hessian)
        self.singular = isinstance(self.factor, DenseCurvature) and self.factor.singular
        self.pairs = self.pairs[-5:] if keep_pairs else []

    def learn(self, step: Array, gradient_change: Array) -> None:
        curvature = float(step @ gradient_change)
        if curvature > 0:
            self.pairs = [*self.pairs[1 - _MOST_PAIRS :], (step, gradient_change, curvature)]

    def _solve(self, right: Array) -> Array:
        return corrected_solve(self.pairs, self.factor.solve, right)

    def propose(self, theta: Array, gradient: Array) -> Array:
        step = -self._solve(gradient)
        if self.constraints is None:
            return step
        normals = self._solve(self.constraints.T)
        return step - normals @ np.linalg.solve(self.constraints @ normals, self.constraints @ step)

    def penalty_at(self, theta: Array) -> float:
        return 0.0
