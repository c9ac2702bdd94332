"""Damped Newton with a line search. A costly Hessian is reused for as long as that pays.

Convergence is only ever declared from an exact Hessian and gradient at one point.
"""

import math

import numpy as np

from jaxlogit import progress
from jaxlogit.arrays import Array
from jaxlogit.core.kernels import Order
from jaxlogit.core.objective import Objective, Point
from jaxlogit.solvers.result import Iteration, Result, Status
from jaxlogit.solvers.steps import SmoothStepper, Stepper

MAX_ITERATIONS = 200
# The errors come from the Hessian before the last step, so their relative error is at most about half
# of that step, and the estimates' is its square.
TOLERANCE = 4e-6
_TOLERANCE_WHEN_CHEAP = 1e-8
_ROUNDING = 1e-12
_LONGEST_STEP = 10.0


def newton(
    objective: Objective,
    theta: Array,
    *,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    hessian: Array | None = None,
    stepper: Stepper | None = None,
    optimum_exists: bool = False,
    decrement_tolerance: float = 0.0,
    independence: float = 1.0,
) -> Result:
    """Minimise `objective` from `theta`.

    `hessian` is an approximation to start with. `optimum_exists` says that is known.
    With `decrement_tolerance`, it stops once the value can fall by about that, and certifies nothing.
    Steps may be longer where the columns' `independence` is small, since they then partly cancel.
    """
    cost = objective.hessian_cost
    tolerance = tolerance or (TOLERANCE if cost else _TOLERANCE_WHEN_CHEAP)
    stepper = stepper or SmoothStepper()
    order = Order.EXACT if not cost else Order.ROUGH if hessian is None else Order.GRADIENT
    point = objective(theta, order)
    trace: list[Iteration] = []
    if not np.isfinite(point.value):
        return Result(Status.UNDEFINED, theta, point, np.zeros_like(theta), trace)
    if not len(theta):
        return Result(Status.CONVERGED, theta, objective(theta, Order.EXACT), theta, trace)
    if order == Order.GRADIENT:
        stepper.reset(np.asarray(hessian))
    before, was_creeping = None, False
    while True:
        if (hessian := point.hessian) is not None:
            if not np.isfinite(hessian.diagonal()).all():
                if order == Order.EXACT:
                    return Result(Status.UNDEFINED, theta, point, np.zeros_like(theta), trace)
                cost, order, point = 0.0, Order.EXACT, objective(theta, Order.EXACT)
                continue  # float32 overflowed
            stepper.reset(hessian, keep_pairs=not objective.true_hessian)
        step = stepper.propose(theta, point.gradient)
        value = point.value + stepper.penalty_at(theta)
        decrement = float(
            -(point.gradient @ step)
            + (stepper.penalty_at(theta) - stepper.penalty_at(theta + step))
        )
        size = float(np.abs(step).max())
        trace.append(Iteration(value, size))
        progress.report(f"Newton iteration {len(trace)}, step {size:.0e}")

        gain = decrement / max(objective.unit, abs(value))
        # Where an optimum is nearly flat, rounding in the gradient can keep the steps from shrinking.
        stuck = (
            optimum_exists
            and gain < 1e-15
            and before is not None
            and decrement > 0.8 * before.decrement
        )
        level = gain <= 1e-20 or stuck
        # Near an optimum steps shrink fast. Along a direction of separation they do not.
        creeping = (
            not optimum_exists
            and decrement < (0.3 if cost else 1e-2) * objective.unit
            and before is not None
            and size > 0.5 * before.size
            and size > 10 * tolerance
        )
        status = None
        if decrement_tolerance and decrement < decrement_tolerance:
            status = Status.CONVERGED
        elif order == Order.EXACT and (size <= tolerance or level):
            # A Newton step that moves no row's predictor by as much as 1 proves a finite optimum
            # of a logit. Thinner tails take shorter steps, though never as short as a tolerance.
            moved = np.inf if point.reach is None else np.abs(step) @ point.reach
            certain = optimum_exists or moved < (0.25 if size <= tolerance else 1e-4)
            if stepper.singular and not optimum_exists:
                status = Status.DIVERGING
            elif certain:
                status = Status.CONVERGED
            elif level:
                status = Status.DIVERGING
        elif order == Order.EXACT and creeping and was_creeping and before and before.fresh:
            status = Status.DIVERGING
        if status is None and len(trace) > (max_iterations or MAX_ITERATIONS):
            status = Status.OUT_OF_ITERATIONS
        if status == Status.CONVERGED:
            theta, point = theta + step, _after(point, step, decrement, stepper, theta)
        if status:
            return Result(status, theta, point, step, trace, stepper.singular)

        pace = _Pace(size, decrement, fresh=order > Order.GRADIENT)
        if not cost or creeping or level or (order == Order.ROUGH and stepper.singular):
            next_order = Order.EXACT
        else:
            next_order = pace.next_order(before, cost, tolerance, decrement_tolerance)
        searched = line_search(
            objective, stepper, theta, value, step, decrement, next_order, independence
        )
        if searched is None:
            if order == Order.EXACT:
                return Result(Status.STALLED, theta, point, step, trace, stepper.singular)
            order, point, before = Order.EXACT, objective(theta, Order.EXACT), None
            continue
        taken, new_point, order = searched
        stepper.learn(taken, new_point.gradient - point.gradient)
        theta, point, before, was_creeping = theta + taken, new_point, pace, creeping


def _after(point: Point, step: Array, decrement: float, stepper: Stepper, theta: Array) -> Point:
    """Return `point` with the value that the quadratic model gives it after the last step."""
    kinked = stepper.penalty_at(theta + step) - stepper.penalty_at(theta)
    return point._replace(value=point.value - decrement / 2 - kinked)


class _Pace:
    """How large one step was, from which the cheapest way to go on is judged."""

    def __init__(self, size: float, decrement: float, fresh: bool) -> None:
        self.size, self.decrement, self.fresh = size, max(decrement, 1e-300), fresh

    def next_order(
        self, before: "_Pace | None", cost: float, tolerance: float, decrement_tolerance: float
    ) -> Order:
        if self.fresh:  # Newton's error is about the square of its step
            rate = min(0.5, max(0.25 * self.size, 1e-5))
        elif before is None:
            rate = 0.2
        else:
            rate = max(math.sqrt(self.decrement / before.decrement), self.size / before.size)
            rate = min(0.99, max(rate * (2 if before.fresh else 1), 1e-6))
        # A guess that falls short costs a second exact Hessian, so a dearer one gets more margin.
        if not decrement_tolerance and self.size * rate * min(3.0, 1 + cost / 4) <= tolerance:
            return Order.EXACT
        left = (
            math.sqrt(decrement_tolerance / self.decrement)
            if decrement_tolerance
            else tolerance / self.size
        )
        if self.fresh:
            return Order.ROUGH if self.size > 0.5 and cost < 2 else Order.GRADIENT
        passes_with_new_hessian = cost + (1.5 if decrement_tolerance else 3)
        stale = before is not None and math.log(left) / math.log(rate) > passes_with_new_hessian
        return Order.ROUGH if stale else Order.GRADIENT


def line_search(
    objective: Objective,
    stepper: Stepper,
    theta: Array,
    value: float,
    step: Array,
    decrement: float,
    order: Order,
    independence: float = 1.0,
) -> tuple[Array, Point, Order] | None:
    """Return the first fraction of `step` that lowers the value enough, and the point there."""
    # A far longer step could land where the likelihood is too flat to show the way back.
    allowed = _LONGEST_STEP / math.sqrt(independence) + np.abs(theta).max()
    fraction = min(1.0, allowed / max(np.abs(step).max(), 1e-300))
    for _ in range(50):
        point = objective(theta + fraction * step, order)
        rise = point.value + stepper.penalty_at(theta + fraction * step) - value
        if rise <= -1e-4 * fraction * decrement + _ROUNDING * abs(value):
            return fraction * step, point, order if point.reach is None else Order.EXACT
        parabola = 0.5 * fraction * decrement / (rise + fraction * decrement)
        fraction *= min(0.5, max(0.1, parabola)) if np.isfinite(rise) else 0.25
        order = Order.GRADIENT if objective.hessian_cost else order
    return None
