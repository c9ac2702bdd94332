"""Steppers: quadratic models of an objective, which turn a gradient into a step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.solvers.curvature import Curvature, Hessian, curvature_of

_MOST_PAIRS = 30

Pair = tuple[Array, Array, float]
"""A step, the change in the gradient along it, and their product."""


class Stepper(ABC):
    """A quadratic model of the objective, with whatever constraints, penalty or bounds a fit has."""

    singular = False
    """The Hessian behind the last step was not safely positive definite."""

    @abstractmethod
    def reset(self, hessian: Hessian, keep_pairs: bool = False) -> None:
        """Take a new Hessian. With `keep_pairs`, the latest BFGS corrections apply to it too."""

    @abstractmethod
    def learn(self, step: Array, gradient_change: Array) -> None:
        """Correct the Hessian by what one step showed."""

    @abstractmethod
    def propose(self, theta: Array, gradient: Array) -> Array:
        """Return the step to the model's minimum."""

    def observe(self, value: float) -> None:  # noqa: B027 (few models need it)
        """Note the objective's value at the point from which the next step is proposed."""

    def penalty_at(self, theta: Array) -> float:
        """Return the penalty that the stepper adds to the objective."""
        return 0.0

    def decrement(self, theta: Array, gradient: Array, step: Array) -> float:
        """Return how far `step` lowers the penalised objective, to first order."""
        return -float(gradient @ step)


def corrected_solve(pairs: Sequence[Pair], solve: Callable[[Array], Array], right: Array) -> Array:
    """Apply the inverse of a Hessian, given as `solve`, with BFGS's corrections for `pairs`."""
    weights = []
    for step, change, curvature in reversed(pairs):
        weights.append(step @ right / curvature)
        right = right - np.multiply.outer(change, weights[-1])
    result = solve(right)
    for (step, change, curvature), weight in zip(pairs, reversed(weights), strict=True):
        result = result + np.multiply.outer(step, weight - change @ result / curvature)
    return result


class SmoothStepper(Stepper):
    """Newton steps, with BFGS corrections while one Hessian is reused.

    With `constraints`, a matrix C, every step leaves C theta as it is.
    """

    curvature: Curvature

    def __init__(self, constraints: Array | None = None) -> None:
        self.constraints = constraints
        self.pairs: list[Pair] = []

    def reset(self, hessian: Hessian, keep_pairs: bool = False) -> None:
        self.curvature = curvature_of(hessian)
        self.singular = self.curvature.singular
        self.pairs = self.pairs[-5:] if keep_pairs else []

    def learn(self, step: Array, gradient_change: Array) -> None:
        curvature = float(step @ gradient_change)
        if curvature > 0:
            self.pairs = [*self.pairs[1 - _MOST_PAIRS :], (step, gradient_change, curvature)]

    def _solve(self, right: Array) -> Array:
        return corrected_solve(self.pairs, self.curvature.solve, right)

    def propose(self, theta: Array, gradient: Array) -> Array:
        step = -self._solve(gradient)
        if self.constraints is None:
            return step
        normals = self._solve(self.constraints.T)
        return step - normals @ np.linalg.solve(self.constraints @ normals, self.constraints @ step)
