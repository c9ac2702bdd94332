"""Damped Newton with a line search. A costly Hessian is reused for as long as that pays.

Convergence is only ever declared from an exact Hessian and gradient at one point.
"""

import math
from dataclasses import dataclass

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.core.objective import Objective, Point
from jaxlogit.solvers.curvature import Hessian
from jaxlogit.solvers.loop import HessianPolicy, Proposal, iterate, run
from jaxlogit.solvers.moves import LineSearch
from jaxlogit.solvers.result import Result, Status
from jaxlogit.solvers.steps import SmoothStepper, Stepper

NAME = "newton"
MAX_ITERATIONS = 200
# Standard errors come from the Hessian before the last step, so they are off by a proportion of at
# most about half of that step, and the estimates by its square.
TOLERANCE = 4e-6
_TOLERANCE_WHEN_CHEAP = 1e-8


def newton(
    objective: Objective,
    theta: Array,
    *,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    hessian: Hessian | None = None,
    stepper: Stepper | None = None,
    optimum_exists: bool = False,
    decrement_tolerance: float = 0.0,
    independence: float = 1.0,
) -> Result:
    """Minimise `objective` from `theta`, until a step is no larger than `tolerance`.

    `hessian` is an approximation to start with. `optimum_exists` turns off the tests for divergence.
    With `decrement_tolerance`, it stops once the value can fall by about that, and certifies nothing.
    `independence` is as in `LineSearch`.
    """
    if not len(theta):
        point = objective(theta, Order.EXACT)
        status = Status.CONVERGED if math.isfinite(point.value) else Status.UNDEFINED
        return Result(status, theta, point, theta, [])
    cost, stepper = objective.hessian_cost, stepper or SmoothStepper()
    stop = _OptimumOrDivergence(
        stepper,
        objective.unit,
        tolerance or (TOLERANCE if cost else _TOLERANCE_WHEN_CHEAP),
        decrement_tolerance,
        optimum_exists,
        small_decrement=(0.3 if cost else 1e-2) * objective.unit,
    )
    hessians = _HessianWhenItPays(cost, objective.true_hessian, stop, hessian)
    move = LineSearch(objective, stepper, independence)
    search = iterate(theta, stepper, stop, hessians, move, max_iterations or MAX_ITERATIONS, NAME)
    result = run(search, objective)
    return _after_last_step(result, stepper) if result.status == Status.CONVERGED else result


def _after_last_step(result: Result, stepper: Stepper) -> Result:
    """Take the last step without a pass over the rows. The quadratic model gives the new value."""
    theta, point, step = result.theta, result.point, result.step
    decrement = stepper.decrement(theta, point.gradient, step)
    penalty_change = stepper.penalty_at(theta + step) - stepper.penalty_at(theta)
    point = point._replace(value=point.value - decrement / 2 - penalty_change)
    return Result(result.status, theta + step, point, step, result.trace, result.singular)


@dataclass
class _OptimumOrDivergence:
    """Stops at a finite optimum, or where the estimates run off as they do under separation."""

    stepper: Stepper
    unit: float
    tolerance: float
    decrement_tolerance: float
    optimum_exists: bool
    small_decrement: float
    """Below this, steps towards a finite optimum shrink fast."""
    objective_flat: bool = False
    steps_not_shrinking: bool = False

    def __call__(self, proposal: Proposal, previous: Proposal | None) -> Status | None:
        were_not_shrinking = self.steps_not_shrinking
        self.objective_flat = self._is_flat(proposal, previous)
        self.steps_not_shrinking = previous is not None and self._not_shrinking(proposal, previous)
        if self.decrement_tolerance and proposal.decrement < self.decrement_tolerance:
            return Status.CONVERGED
        if proposal.order != Order.EXACT:
            return None
        if proposal.size <= self.tolerance or self.objective_flat:
            return self._verdict(proposal)
        both_newton_steps = previous is not None and previous.order > Order.GRADIENT
        if self.steps_not_shrinking and were_not_shrinking and both_newton_steps:
            return Status.DIVERGING
        return None

    def _is_flat(self, proposal: Proposal, previous: Proposal | None) -> bool:
        relative_gain = proposal.decrement / max(self.unit, abs(proposal.value))
        if relative_gain <= 1e-20:
            return True
        # Where an optimum is nearly flat, rounding in the gradient can keep the steps from shrinking.
        no_progress = previous is not None and proposal.decrement > 0.8 * previous.decrement
        return self.optimum_exists and relative_gain < 1e-15 and no_progress

    def _not_shrinking(self, proposal: Proposal, previous: Proposal) -> bool:
        """Near an optimum steps shrink fast. Along a separating direction they do not."""
        return (
            not self.optimum_exists
            and proposal.decrement < self.small_decrement
            and proposal.size > max(0.5 * previous.size, 10 * self.tolerance)
        )

    def _verdict(self, proposal: Proposal) -> Status | None:
        """Judge a point where the step is small or the objective is flat."""
        if self.optimum_exists:
            return Status.CONVERGED
        if self.stepper.singular:
            return Status.DIVERGING
        # A Newton step that moves no row's predictor by as much as 1 proves a finite optimum of a
        # logit. Thinner tails take shorter steps, though never as short as a tolerance.
        allowed = 0.25 if proposal.size <= self.tolerance else 1e-4
        if proposal.reach is not None and np.abs(proposal.step) @ proposal.reach < allowed:
            return Status.CONVERGED
        return Status.DIVERGING if self.objective_flat else None


class _HessianWhenItPays(HessianPolicy):
    """Asks for a new Hessian when it would save more passes than its `cost`, or `stop` needs one."""

    def __init__(
        self, cost: float, true_hessian: bool, stop: _OptimumOrDivergence, given: Hessian | None
    ) -> None:
        self.cost, self.true_hessian, self.stop, self.given = cost, true_hessian, stop, given
        if not cost:
            self.order = Order.EXACT
        elif given is None:
            self.order = Order.ROUGH

    def wants_secant(self, point: Point) -> bool:
        return point.hessian is None or not self.true_hessian

    def update(self, stepper: Stepper, point: Point) -> bool:
        if point.hessian is not None:
            if not np.isfinite(point.hessian.diagonal()).all():
                self.cost = 0.0  # float32 may have overflowed, so all Hessians are exact from here
                return False
            stepper.reset(point.hessian, keep_pairs=not self.true_hessian)
        elif self.given is not None:
            stepper.reset(self.given)
        self.given = None
        return True

    def fall_back(self, order: Order) -> Order | None:
        return None if order == Order.EXACT else Order.EXACT

    def next_order(self, proposal: Proposal, previous: Proposal | None) -> Order:
        stop, cost = self.stop, self.cost
        if not cost or stop.steps_not_shrinking or stop.objective_flat:
            return Order.EXACT
        if proposal.order == Order.ROUGH and stop.stepper.singular:
            return Order.EXACT
        rate = _rate_of_convergence(proposal, previous)
        # A guess that falls short costs a second exact Hessian, so a dearer one gets more margin.
        next_is_last = proposal.size * rate * min(3.0, 1 + cost / 4) <= stop.tolerance
        if next_is_last and not stop.decrement_tolerance:
            return Order.EXACT
        if proposal.order > Order.GRADIENT:
            return Order.ROUGH if proposal.size > 0.5 and cost < 2 else Order.GRADIENT
        if previous is None:
            return Order.GRADIENT
        if stop.decrement_tolerance:
            shrinkage_needed = math.sqrt(stop.decrement_tolerance / _positive(proposal.decrement))
            passes_with_new_hessian = cost + 1.5
        else:
            shrinkage_needed, passes_with_new_hessian = stop.tolerance / proposal.size, cost + 3
        passes_with_old_hessian = math.log(shrinkage_needed) / math.log(rate)
        return Order.ROUGH if passes_with_old_hessian > passes_with_new_hessian else Order.GRADIENT


def _rate_of_convergence(proposal: Proposal, previous: Proposal | None) -> float:
    """Guess the size of the next step as a proportion of this one, if the Hessian is reused."""
    if proposal.order > Order.GRADIENT:  # what a Newton step leaves is about its square
        return min(0.5, max(0.25 * proposal.size, 1e-5))
    if previous is None:
        return 0.2
    by_decrement = math.sqrt(_positive(proposal.decrement) / _positive(previous.decrement))
    rate = max(by_decrement, proposal.size / previous.size)
    if previous.order > Order.GRADIENT:  # that step had a new Hessian, and this one does not
        rate *= 2
    return min(0.99, max(rate, 1e-6))


def _positive(decrement: float) -> float:
    return max(decrement, 1e-300)
