"""L-BFGS, which needs no Hessian. With kinks, each step stays on one smooth face."""

import numpy as np

from jaxlogit import progress
from jaxlogit.arrays import Array
from jaxlogit.core.kernels import Order
from jaxlogit.core.objective import Objective
from jaxlogit.solvers.blas import one_thread
from jaxlogit.solvers.newton import line_search
from jaxlogit.solvers.proximal import Regulariser
from jaxlogit.solvers.result import Iteration, Result, Status
from jaxlogit.solvers.scaling import Preconditioner, Scaling
from jaxlogit.solvers.steps import Pair, corrected_solve

NAME = "lbfgs"
MAX_ITERATIONS = 10_000
# Its steps understate the distance that is left, unlike Newton's.
TOLERANCE = 1e-7
_MOST_PAIRS = 20
# Once the value is this close to level, no estimate with a finite optimum has far to go.
_NEARLY_LEVEL = 1e-4


class LimitedMemoryStepper:
    """Steps from a scaling, corrected by the last few changes in the gradient."""

    singular = False

    def __init__(self, scaling: Preconditioner, regulariser: Regulariser) -> None:
        self.scaling, self.regulariser, self.nonsmooth = (
            scaling,
            regulariser,
            bool(regulariser.nonsmooth.any()),
        )
        self.pairs: list[Pair] = []

    def reset(self, hessian: Array, keep_pairs: bool = False) -> None:
        self.scaling, self.pairs = Scaling(hessian, self.regulariser), []

    def learn(self, step: Array, gradient_change: Array) -> None:
        change = gradient_change + self.regulariser.l2 * step
        if (curvature := float(step @ change)) > 0:
            self.pairs = [*self.pairs[1 - _MOST_PAIRS :], (step, change, curvature)]

    def penalty_at(self, theta: Array) -> float:
        return self.regulariser.value(theta)

    def propose(self, theta: Array, gradient: Array) -> Array:
        slope, low, high = self.regulariser.projected_subgradient(theta, gradient)
        pairs, step = self.pairs, np.zeros_like(theta)
        moving = np.flatnonzero(low < high) if self.nonsmooth else slice(None)
        if self.nonsmooth:
            cut = ((taken[moving], change[moving]) for taken, change, _ in pairs)
            pairs = [(s, y, curvature) for s, y in cut if (curvature := float(s @ y)) > 0]

        def scaled(right: Array) -> Array:
            whole = np.zeros_like(theta)
            whole[moving] = right
            return self.scaling.solve(whole)[moving]

        length = pairs[-1][2] / (pairs[-1][1] @ scaled(pairs[-1][1])) if pairs else 1.0
        step[moving] = -corrected_solve(pairs, lambda right: length * scaled(right), slope[moving])
        if not self.nonsmooth:
            return step
        stopped = np.clip(theta + step, low, high) - theta
        if slope @ stopped <= 0.1 * slope @ step:
            return stopped
        # Stopping spoilt the direction. That cannot happen to the plain one.
        return np.clip(theta - length * self.scaling.solve(slope), low, high) - theta


@one_thread()
def lbfgs(
    objective: Objective,
    theta: Array,
    scaling: Preconditioner,
    regulariser: Regulariser,
    *,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    decrement_tolerance: float = 0.0,
) -> Result:
    """Minimise `objective` with `regulariser`, or until it can fall by `decrement_tolerance`."""
    stepper, trace = LimitedMemoryStepper(scaling, regulariser), list[Iteration]()
    point, step = objective(theta, Order.GRADIENT), np.zeros_like(theta)
    if not np.isfinite(point.value):
        return Result(Status.UNDEFINED, theta, point, step, trace)
    levelled, was_small = None, False
    while True:
        step, value = stepper.propose(theta, point.gradient), point.value + regulariser.value(theta)
        decrement = -float(regulariser.projected_subgradient(theta, point.gradient)[0] @ step)
        size = float(np.abs(step).max(initial=0.0))
        trace.append(Iteration(value, size, NAME))
        progress.report(f"L-BFGS iteration {len(trace)}, step {size:.0e}")
        if levelled is None and decrement < _NEARLY_LEVEL * objective.unit:
            levelled = (theta, value)
        small = size <= (tolerance or TOLERANCE) or decrement <= decrement_tolerance
        if (
            levelled
            and (drift := _drift(levelled, theta, value, regulariser, objective.unit)).any()
        ):
            return Result(
                Status.CONVERGED if decrement_tolerance else Status.DIVERGING,
                theta,
                point,
                drift,
                trace,
            )
        if (small and was_small) or decrement <= 1e-24 * max(objective.unit, abs(value)):
            return Result(Status.CONVERGED, theta, point, step, trace)
        if len(trace) > (max_iterations or MAX_ITERATIONS):
            return Result(Status.OUT_OF_ITERATIONS, theta, point, step, trace)
        searched = line_search(objective, stepper, theta, value, step, decrement, Order.GRADIENT)
        if searched is None:
            if not stepper.pairs:
                return Result(Status.STALLED, theta, point, step, trace)
            stepper.pairs = []
            continue
        taken, new_point, _ = searched
        stepper.learn(taken, new_point.gradient - point.gradient)
        theta, point, was_small = theta + taken, new_point, small


def _drift(
    levelled: tuple[Array, float], theta: Array, value: float, regulariser: Regulariser, unit: float
) -> Array:
    """Return the moves of the entries that nothing holds and that go far for next to no gain."""
    moved = theta - levelled[0]
    unbounded = (
        np.isinf(np.where(moved > 0, regulariser.upper, regulariser.lower)) & ~regulariser.penalised
    )
    gain = (levelled[1] - value) / unit
    return moved * (unbounded & (np.abs(moved) > 3) & (gain < 1e-2 * moved**2))
