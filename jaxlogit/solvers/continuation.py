"""Follows the optimum as a penalty weakens, with about one pass over the rows for each strength.

One Hessian serves many strengths. It predicts the next optimum, a gradient there corrects both the
prediction and the Hessian, and the corrected point is reported without another pass.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.core.objective import Objective, Point
from jaxlogit.solvers.loop import Evaluation, HessianPolicy, Proposal, iterate, run
from jaxlogit.solvers.moves import LineSearch
from jaxlogit.solvers.newton import MAX_ITERATIONS
from jaxlogit.solvers.proximal import ProximalStepper, Regulariser
from jaxlogit.solvers.result import Status
from jaxlogit.solvers.steps import Stepper

_FLOAT32_NOISE = 1e-6


class _HessianWhenOverdue(HessianPolicy):
    """Asks for a new Hessian once the old one has wasted as many passes as that would `cost`."""

    def __init__(self, cost: float) -> None:
        self.cost, self.wasted_passes = cost, 0
        self.order = Order.ROUGH if cost else Order.EXACT

    def next_order(self, proposal: Proposal, previous: Proposal | None) -> Order:
        if previous is not None:  # each strength needs its first pass in any case
            self.wasted_passes += 1
        return self.order if self.wasted_passes >= self.cost else Order.GRADIENT

    def wants_secant(self, point: Point) -> bool:
        return _finite_hessian(point) is None

    def update(self, stepper: Stepper, point: Point) -> bool:
        if (hessian := _finite_hessian(point)) is not None:
            stepper.reset(hessian)
            self.wasted_passes = 0
        return True


def _finite_hessian(point: Point) -> Array | None:
    finite = point.hessian is not None and np.isfinite(point.hessian.diagonal()).all()
    return point.hessian if finite else None


def follow(
    objective: Objective, theta: Array, stages: Iterable[Regulariser], accuracy: float, convex: bool
) -> Iterator[Array]:
    """Yield each stage's optimum, and end early at a stage that has none.

    A last correction may lower the objective by at most `accuracy` of its value.
    """

    def stop(proposal: Proposal, previous: Proposal | None) -> Status | None:
        tolerance = accuracy * max(abs(proposal.value), objective.unit)
        return Status.CONVERGED if proposal.decrement <= tolerance else None

    hessians = _HessianWhenOverdue(objective.hessian_cost)
    damping = _FLOAT32_NOISE if objective.hessian_cost else 1e-9
    stepper = ProximalStepper(Regulariser.none(len(theta)), convex, damping)
    move = LineSearch(objective, stepper)
    start = Evaluation(theta, objective(theta, hessians.order), hessians.order)
    assert start.point.hessian is not None
    stepper.reset(start.point.hessian)
    for regulariser in stages:
        stepper.regulariser = regulariser
        result = run(iterate(start, stepper, stop, hessians, move, MAX_ITERATIONS), objective)
        if result.status != Status.CONVERGED:
            return
        yield result.theta + result.step
        start = Evaluation(result.theta, result.point, Order.GRADIENT)
