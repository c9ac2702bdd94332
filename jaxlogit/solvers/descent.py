"""Runs an optax optimiser, on all rows or on minibatches, until it is near the optimum of all rows.

The optimiser sees the mean loss in even coordinates, so that its settings suit any columns.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlogit import progress
from jaxlogit.arrays import Array
from jaxlogit.core.kernels import Order
from jaxlogit.core.objective import Objective, Point
from jaxlogit.solvers.blas import one_thread
from jaxlogit.solvers.optimisers import Updater
from jaxlogit.solvers.proximal import Regulariser
from jaxlogit.solvers.result import Iteration, Result, Status
from jaxlogit.solvers.scaling import Scaling

MAX_ITERATIONS = 10_000
MAX_EPOCHS = 1_000
# After this many updates with no new lowest value, the steps are too long to settle.
_PATIENCE = 20
_SHORTEST = 2.0**-40

Minibatches = Callable[[int], Iterable[Objective]]
"""Gives an epoch's objectives, each an estimate of the whole from a few rows."""


@dataclass
class _Walker:
    """Where the optimiser is, in the solver's coordinates and in its own."""

    objective: Objective
    scaling: Scaling
    regulariser: Regulariser
    weight: float
    theta: Array
    position: Array
    stride: float = 1.0

    def even(self, slope: Array) -> Array:
        return self.scaling.of_gradient(slope) / np.sqrt(self.weight)

    def moved(self, update: Array) -> Array:
        return self.theta + self.scaling.to_step(update) * np.sqrt(self.weight)

    def evaluate(self, position: Array) -> tuple[float, Array]:
        theta = self.moved(position - self.position)
        point = self.objective(theta, Order.GRADIENT)
        value = (point.value + self.regulariser.value(theta)) / self.weight
        return value, self.even(self.regulariser.projected_subgradient(theta, point.gradient)[0])

    def step(self, updater: Updater, value: float, gradient: Array) -> None:
        slope, low, high = self.regulariser.projected_subgradient(self.theta, gradient)
        update = self.stride * updater(self.position, value / self.weight, self.even(slope))
        self.theta, self.position = np.clip(self.moved(update), low, high), self.position + update

    def epoch(
        self, updater: Updater, value: float, point: Point, parts: Iterable[Objective]
    ) -> int:
        """Take a step for each minibatch, and return how many.

        A minibatch only estimates how the gradient has changed since the epoch began (SVRG), so its
        noise fades as the fit settles.
        """
        anchor, count = self.theta, 0
        for count, part in enumerate(parts, 1):  # noqa: B007
            now, then = (part(theta, Order.GRADIENT) for theta in (self.theta, anchor))
            if not np.isfinite(now.value):
                break
            self.step(updater, value, point.gradient + now.gradient - then.gradient)
        return count


@one_thread()
def descend(
    objective: Objective,
    theta: Array,
    scaling: Scaling,
    regulariser: Regulariser,
    optimiser: Any,
    *,
    name: str,
    weight: float,
    decrement_tolerance: float,
    max_iterations: int | None = None,
    minibatches: Minibatches | None = None,
) -> Result:
    """Stop once the value can fall by only about `decrement_tolerance`. `weight` is the rows' total.

    With `minibatches` an iteration is an epoch.
    """
    # Some optimisers take steps in proportion to their position, and would never leave 0.
    walker = _Walker(objective, scaling, regulariser, weight, theta, np.full(len(theta), 0.5))
    updater, trace, idle = Updater(optimiser, walker.evaluate), list[Iteration](), 0
    point = objective(theta, Order.GRADIENT)
    if not np.isfinite(point.value):
        return Result(Status.UNDEFINED, theta, point, np.zeros_like(theta), trace)
    value = first = point.value + regulariser.value(theta)
    best = (value, point, walker.theta, walker.position)
    while True:
        slope = regulariser.projected_subgradient(walker.theta, point.gradient)[0]
        left = -scaling.solve(slope)
        size = float(np.abs(left).max(initial=0.0))
        trace.append(Iteration(value, size, name))
        progress.report(f"{name} iteration {len(trace)}, about {size:.0e} to go")
        status = None
        if -slope @ left <= decrement_tolerance:
            status = Status.CONVERGED
        elif len(trace) > (max_iterations or (MAX_EPOCHS if minibatches else MAX_ITERATIONS)):
            status = Status.OUT_OF_ITERATIONS
        elif walker.stride < _SHORTEST:
            status = Status.STALLED
        if status:
            return Result(status, walker.theta, point, left, trace)
        with np.errstate(all="ignore"):  # too long a step may overflow, and is then taken back
            if minibatches:
                idle += walker.epoch(updater, value, point, minibatches(len(trace)))
            else:
                walker.step(updater, value, point.gradient)
                idle += 1
            point = objective(walker.theta, Order.GRADIENT)
            value = point.value + regulariser.value(walker.theta)
        lost = not value < first + weight
        if value < best[0]:
            best, idle = (value, point, walker.theta, walker.position), 0
        elif lost or idle >= _PATIENCE:
            value, point, walker.theta, walker.position = best
            walker.stride, idle = walker.stride / 2, 0
            updater.state = None if lost else updater.state
