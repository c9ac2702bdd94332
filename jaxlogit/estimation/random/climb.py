"""Newton's method for a likelihood whose value and gradient are each approximated apart.

They then disagree a little, so that a good step may fail to improve the value. Such a step is known
by the gradient that it leaves.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.core.objective import Objective, Point
from jaxlogit.solvers.curvature import DenseCurvature
from jaxlogit.solvers.loop import Evaluation, HessianPolicy, Moved, Proposal, Search, iterate, run
from jaxlogit.solvers.proximal import ProximalStepper, Regulariser
from jaxlogit.solvers.result import Iteration, Status
from jaxlogit.solvers.steps import SmoothStepper, Stepper

_MOST_ITERATIONS = 60
_MOST_TRIALS = 8
# No coefficient of a scaled column is this large unless it is on its way to infinity.
_ENORMOUS = 200.0


class Limited(Objective, Protocol):
    """An objective that knows which entries of a whole vector it takes, and their limits."""

    @property
    def free(self) -> Array: ...

    @property
    def regulariser(self) -> Regulariser: ...


class Climb(NamedTuple):
    """Where a climb ended, with its last step taken."""

    status: Status
    theta: Array
    value: float
    hessian: Array
    step: Array
    trace: list[Iteration]

    def std_errors(self) -> Array:
        return np.sqrt(DenseCurvature(self.hessian).inverse().diagonal())

    def change_from(self, other: "Climb") -> float:
        """Return the largest change of an estimate or of a standard error, in standard errors."""
        own = self.std_errors()
        changes = [np.abs(self.theta) - np.abs(other.theta), own - other.std_errors()]
        return float(np.abs(changes / own).max(initial=0.0))


class EveryHessian(HessianPolicy):
    """Takes each Hessian. An approximate one keeps the corrections that BFGS has found."""

    def __init__(self, exact: bool) -> None:
        self.order = Order.EXACT if exact else Order.ROUGH

    def wants_secant(self, point: Point) -> bool:
        return self.order == Order.ROUGH

    def update(self, stepper: Stepper, point: Point) -> bool:
        if point.hessian is None or not np.isfinite(point.hessian).all():
            return False
        stepper.reset(point.hessian, keep_pairs=self.order == Order.ROUGH)
        return True


class FirstHessian(HessianPolicy):
    """Takes one Hessian, the `given` one or that at the start, and leaves the rest to BFGS."""

    def __init__(self, given: Array | None) -> None:
        self.hessian, self.started = given, False
        self.order = Order.EXACT if given is None else Order.GRADIENT

    def next_order(self, proposal: Proposal, previous: Proposal | None) -> Order:
        return Order.GRADIENT

    def update(self, stepper: Stepper, point: Point) -> bool:
        if not self.started:
            self.hessian = self.hessian if point.hessian is None else point.hessian
            if self.hessian is None or not np.isfinite(self.hessian).all():
                return False
            stepper.reset(self.hessian)
        self.started = True
        return True


@dataclass
class _Backtrack:
    stepper: Stepper
    unit: float

    def __call__(self, proposal: Proposal, order: Order) -> Search[Moved | None]:
        allowed = 1.0 + 0.5 * np.abs(proposal.theta)
        step = proposal.step / max(1.0, float(np.abs(proposal.step / allowed).max()))
        for _ in range(_MOST_TRIALS):
            point = yield proposal.theta + step, order
            if math.isfinite(point.value):
                rise = point.value - proposal.value
                left = -point.gradient @ self.stepper.propose(proposal.theta + step, point.gradient)
                nearer = left < 0.5 * proposal.decrement and not self.stepper.singular
                slight = rise < proposal.decrement + 1e-4 * abs(proposal.value)
                if rise < 0 or (nearer and slight):
                    return step, Evaluation(proposal.theta + step, point, order)
            step = step * 0.3
        return None


def climb(
    objective: Limited,
    theta: Array,
    tolerance: float,
    most: int | None,
    hessians: EveryHessian | FirstHessian | None = None,
) -> Climb:
    """Go on until a step is shorter than `tolerance`, in standard errors."""
    limits, enormous = objective.regulariser.take(objective.free), _ENORMOUS + 10 * np.abs(theta)
    stepper = ProximalStepper(limits, convex=False) if limits.nonsmooth.any() else SmoothStepper()
    if not len(theta):
        value = objective(theta, Order.GRADIENT).value
        return Climb(Status.CONVERGED, theta, value, np.zeros((0, 0)), theta, [])

    def stop(proposal: Proposal, previous: Proposal | None) -> Status | None:
        if (np.abs(proposal.theta) > enormous).any():
            return Status.DIVERGING
        if proposal.decrement > tolerance**2 * objective.unit:
            return None
        # Near a saddle, such as a variance of zero, steps start short and grow.
        if stepper.singular:
            return Status.DIVERGING if proposal.decrement < 1e-12 else None
        # Estimates that run off take long steps that gain next to nothing.
        if proposal.size > 0.1 * (1 + np.abs(proposal.theta).max()):
            return Status.DIVERGING if proposal.decrement < 1e-8 else None
        return Status.CONVERGED

    hessians = hessians or EveryHessian(exact=True)
    move, limit = _Backtrack(stepper, objective.unit), most or _MOST_ITERATIONS
    result = run(iterate(theta, stepper, stop, hessians, move, limit, "newton"), objective)
    point, step = result.point, result.step
    hessian = hessians.hessian if isinstance(hessians, FirstHessian) else point.hessian
    hessian = np.eye(len(theta)) if hessian is None else hessian
    if result.status != Status.CONVERGED:
        return Climb(result.status, result.theta, point.value, hessian, step, result.trace)
    value = point.value + 0.5 * float(point.gradient @ step)
    return Climb(result.status, result.theta + step, value, hessian, step, result.trace)
