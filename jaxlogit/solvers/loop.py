"""The one loop of every solver: propose a step, ask whether to stop, move, update the Hessian.

A solver is a choice of four parts:

- a `Stepper`, the quadratic model that proposes each step;
- a `StoppingRule`;
- a `HessianPolicy`, which says what each pass over the rows computes and what the model makes of it;
- a `Move`, which goes along the step, such as a line search.

The loop never calls the objective. It yields the points that it wants evaluated, so that the caller
can answer them one by one (`run`) or share a pass among several loops (`lockstep`).
"""

import math
from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

import numpy as np

from jaxlogit import progress
from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.core.objective import Objective, Point
from jaxlogit.solvers.result import Iteration, Result, Status
from jaxlogit.solvers.steps import Stepper

_TITLES = {"newton": "Newton", "lbfgs": "L-BFGS"}

T = TypeVar("T")
Search = Generator[tuple[Array, Order], Point, T]
"""Yields parameters and the derivatives wanted there, is sent each `Point`, and returns a `T`."""


class Evaluation(NamedTuple):
    """The objective at `theta`, with derivatives of `order`."""

    theta: Array
    point: Point
    order: Order


class Proposal(NamedTuple):
    """A step that the quadratic model proposes from `theta`."""

    theta: Array
    value: float
    """The objective at `theta`, with the stepper's penalty."""
    gradient: Array
    order: Order
    """The derivatives that were computed at `theta`."""
    reach: Array | None
    """As in `Point`."""
    step: Array
    size: float
    """The step's largest element."""
    decrement: float
    """The fall in the objective to first order. The quadratic model falls by about half of it."""


Moved = tuple[Array, Evaluation]
"""The step that was taken, and the objective at its end."""
Move = Callable[[Proposal, Order], Search[Moved | None]]
"""Goes along a proposed step, asking for derivatives of an order. Returns None if it cannot."""
StoppingRule = Callable[[Proposal, Proposal | None], Status | None]
"""Judges a proposal beside the one before it, and returns None to go on."""


class HessianPolicy:
    """When to compute a Hessian, and what to do with it. This one asks for gradients alone."""

    order = Order.GRADIENT
    """The derivatives to compute at the start, and later unless `next_order` says otherwise."""

    def next_order(self, proposal: Proposal, previous: Proposal | None) -> Order:
        """Return the derivatives to compute at the end of the proposed step."""
        return self.order

    def wants_secant(self, point: Point) -> bool:
        """Say whether the change in the gradient on the way to `point` should correct the model."""
        return True

    def update(self, stepper: Stepper, point: Point) -> bool:
        """Give the stepper a new point's Hessian if it should have it. False if it is unusable."""
        return True

    def fall_back(self, order: Order) -> Order | None:
        """Return the derivatives with which to try again after a failure, or None to give up."""
        return None


def iterate(
    start: Array | Evaluation,
    stepper: Stepper,
    stop: StoppingRule,
    hessians: HessianPolicy,
    move: Move,
    max_iterations: int,
    name: str | None = None,
) -> Search[Result]:
    """Step from `start` until `stop` gives a status. The last proposed step is not taken.

    An `Evaluation` as the start is one that the stepper has seen already. A solver with a `name`
    shows its progress.
    """
    trace: list[Iteration] = []
    if isinstance(start, Evaluation):
        (theta, point, order), usable = start, True
    else:
        theta, order = start, hessians.order
        point = yield theta, order
        if not math.isfinite(point.value):
            return Result(Status.UNDEFINED, theta, point, np.zeros_like(theta), trace)
        usable = hessians.update(stepper, point)
    previous, title = None, name and _TITLES.get(name, name)
    while True:
        moved = None
        if usable:
            proposal = _propose(stepper, theta, point, order)
            trace.append(Iteration(proposal.value, proposal.size, name or ""))
            if title:
                progress.report(f"{title} iteration {len(trace)}, step {proposal.size:.0e}")
            status = stop(proposal, previous)
            if status is None and len(trace) > max_iterations:
                status = Status.OUT_OF_ITERATIONS
            if status is not None:
                return Result(status, theta, point, proposal.step, trace, stepper.singular)
            moved = yield from move(proposal, hessians.next_order(proposal, previous))

        if moved is not None:
            taken, (theta, point, order) = moved
            if hessians.wants_secant(point):
                stepper.learn(taken, point.gradient - proposal.gradient)
            previous, usable = proposal, hessians.update(stepper, point)
        elif (safer := hessians.fall_back(order)) is None:
            if usable:
                return Result(Status.STALLED, theta, point, proposal.step, trace, stepper.singular)
            return Result(Status.UNDEFINED, theta, point, np.zeros_like(theta), trace)
        elif safer > order:
            if usable:  # the steps that led to a failure say nothing of the rate of convergence
                previous = None
            order = safer
            point = yield theta, order
            usable = hessians.update(stepper, point)


def _propose(stepper: Stepper, theta: Array, point: Point, order: Order) -> Proposal:
    gradient = point.gradient
    stepper.observe(point.value)
    step = stepper.propose(theta, gradient)
    value = point.value + stepper.penalty_at(theta)
    size, decrement = float(np.abs(step).max(initial=0.0)), stepper.decrement(theta, gradient, step)
    return Proposal(theta, value, gradient, order, point.reach, step, size, decrement)


def run(search: Search[T], objective: Objective) -> T:
    """Evaluate each point that `search` asks for, and return what it finds."""
    point = None
    while True:
        try:
            theta, order = next(search) if point is None else search.send(point)
        except StopIteration as finished:
            return finished.value
        point = objective(theta, order)
