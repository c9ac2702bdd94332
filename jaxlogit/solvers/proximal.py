"""Penalties and bounds on single parameters, and Newton steps that honour them exactly."""

from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.solvers.curvature import DenseCurvature, Hessian
from jaxlogit.solvers.steps import Stepper

# A step to a bound lands within rounding of it.
_AT_THE_BOUND = 1e-14
# Keeps the lasso's step defined among columns that depend on one another. It moves no optimum.
_DAMPING = 1e-9
_LEAST_ENTERING = 10


class Regulariser(NamedTuple):
    """The penalty `l1 |theta| + l2 theta^2 / 2`, and the bounds within which `theta` lies."""

    l1: Array
    l2: Array
    lower: Array
    upper: Array

    @classmethod
    def none(cls, size: int) -> "Regulariser":
        return cls(np.zeros(size), np.zeros(size), np.full(size, -np.inf), np.full(size, np.inf))

    def take(self, indices: Array) -> "Regulariser":
        return Regulariser(*(part[indices] for part in self))

    @property
    def nonsmooth(self) -> Array:
        """Marks the parameters that have a lasso penalty or a bound."""
        return (self.l1 > 0) | np.isfinite(self.lower) | np.isfinite(self.upper)

    @property
    def penalised(self) -> Array:
        return (self.l1 > 0) | (self.l2 > 0)

    def value(self, theta: Array) -> float:
        return float(self.l1 @ np.abs(theta) + 0.5 * self.l2 @ theta**2)

    def touching(self, theta: Array) -> tuple[Array, Array]:
        """Return which parameters are at their lower bounds, and which at their upper ones."""
        near = _AT_THE_BOUND * (1 + np.abs(theta))
        return theta - near <= self.lower, theta + near >= self.upper

    def projected_subgradient(self, theta: Array, gradient: Array) -> tuple[Array, Array, Array]:
        """Return the penalised objective's least subgradient, and the box in which it is smooth.

        The box is the part of the downhill orthant within the bounds, as its lower and upper limits.
        A parameter that the lasso or a bound holds still gets a zero, and limits that are equal.
        """
        slope = gradient + self.l2 * theta
        side = np.where(theta == 0, -np.sign(slope), np.sign(theta)) * (self.l1 > 0)
        held = (theta == 0) & (np.abs(slope) <= self.l1) & (self.l1 > 0)
        slope = slope + self.l1 * side
        at_lower, at_upper = self.touching(theta)
        held |= (at_lower & (slope >= 0)) | (at_upper & (slope <= 0))
        low = np.where(side > 0, np.maximum(self.lower, 0.0), self.lower)
        high = np.where(side < 0, np.minimum(self.upper, 0.0), self.upper)
        low, high = np.where(held | at_lower, theta, low), np.where(held | at_upper, theta, high)
        return np.where(held, 0.0, slope), low, high


class ProximalStepper(Stepper):
    """Proximal Newton: each step minimises the quadratic model with the exact penalty and bounds.

    `regulariser` may be changed between steps, as along a path. The active set takes arbitrary blocks
    of the Hessian, so this stepper holds it as a dense matrix.
    """

    def __init__(
        self, regulariser: Regulariser, convex: bool = True, damping: float = _DAMPING
    ) -> None:
        self.regulariser, self.convex, self.damping = regulariser, convex, damping

    def reset(self, hessian: Hessian, keep_pairs: bool = False) -> None:
        self.hessian = hessian.copy() if isinstance(hessian, np.ndarray) else hessian.to_dense()

    def learn(self, step: Array, gradient_change: Array) -> None:
        expected = self.hessian @ step
        curvature, modelled = step @ gradient_change, step @ expected
        if curvature > 1e-8 * modelled > 0:  # BFGS
            both = np.column_stack([gradient_change, expected])
            self.hessian += (both / [curvature, -modelled]) @ both.T

    def penalty_at(self, theta: Array) -> float:
        return self.regulariser.value(theta)

    def decrement(self, theta: Array, gradient: Array, step: Array) -> float:
        return self.penalty_at(theta) - self.penalty_at(theta + step) - float(gradient @ step)

    def propose(self, theta: Array, gradient: Array) -> Array:
        if self.convex:
            target, self.singular = self._minimise(self.hessian, gradient, theta, self.regulariser)
            return target - theta
        # Only the parameters that can move need positive curvature, at an optimum as on the way.
        _, low, high = self.regulariser.projected_subgradient(theta, gradient)
        moving, step = np.flatnonzero(low < high), np.zeros_like(theta)
        self.singular = False
        if len(moving):
            regulariser = self.regulariser.take(moving)
            hessian = self.hessian[np.ix_(moving, moving)]
            factor = DenseCurvature(hessian + np.diag(self._added_curvature(hessian, regulariser)))
            if factor.singular:
                hessian = factor.positive_definite() - np.diag(regulariser.l2)
            target, _ = self._minimise(hessian, gradient[moving], theta[moving], regulariser)
            step[moving], self.singular = target - theta[moving], factor.singular
        return step

    def _added_curvature(self, hessian: Array, regulariser: Regulariser) -> Array:
        return regulariser.l2 + self.damping * (regulariser.l1 > 0) * (
            np.abs(hessian.diagonal()) + regulariser.l1
        )

    def _minimise(
        self, hessian: Array, gradient: Array, theta: Array, regulariser: Regulariser
    ) -> tuple[Array, bool]:
        """Return the minimum of a convex quadratic model with penalty and bounds, by an active set.

        Also return whether the Hessian was singular among the parameters that move there.
        """
        added = self._added_curvature(hessian, regulariser)
        x, settled, singular = theta.copy(), None, False
        for _ in range(50 + 5 * len(theta)):
            model_gradient = (
                gradient + hessian @ (x - theta) + (added - regulariser.l2) * (x - theta)
            )
            slope, low, high = regulariser.projected_subgradient(x, model_gradient)
            moving, entering = low < high, (low < high) & ((x == low) | (x == high))
            if not moving.any() or (settled is not None and not (moving & ~settled).any()):
                break
            # Letting all in at once would make the block singular where columns outnumber rows.
            most = max(_LEAST_ENTERING, np.count_nonzero(moving & ~entering))
            urgency = np.abs(slope[entering]) / np.sqrt(
                (hessian.diagonal() + added)[entering] + 1e-300
            )
            moving[np.flatnonzero(entering)[np.argsort(-urgency)[most:]]] = False
            while len(indices := np.flatnonzero(moving)):
                block = hessian.take(indices, 0).take(indices, 1)
                block[np.diag_indices(len(indices))] += added[indices]
                factor = DenseCurvature(block)
                direction, singular = -factor.solve(slope[indices]), factor.singular
                limit = np.where(direction < 0, low[indices], high[indices])
                outward = (limit == x[indices]) & (direction != 0)
                if not outward.any():
                    break
                moving[indices[outward]] = False
            if not len(indices) or (settled is not None and not (moving & ~settled).any()):
                break
            x[indices], unblocked = _advance(block, slope[indices], x[indices], direction, limit)
            settled = moving if unblocked else None
        return x, singular


def _advance(
    block: Array, slope: Array, x: Array, direction: Array, limit: Array
) -> tuple[Array, bool]:
    """Go along `direction`, stopping parameters at their `limit`. Also say if none had to stop."""
    room = np.divide(limit - x, direction, out=np.full(len(x), np.inf), where=direction != 0)
    first = room.min()
    if first > 1:
        return x + direction, True

    def reached(fraction: float) -> Array:
        return np.where(room <= fraction, limit, x + fraction * direction)

    def model(point: Array) -> float:
        return float((point - x) @ (slope + 0.5 * block @ (point - x)))

    # The first stop always lowers the model. A longer step may do better, and stops many at once.
    fractions = [first, *(f for f in (1.0, 0.5, 0.25, 2 * first) if first < f <= 1)]
    return min(map(reached, fractions), key=model), False
