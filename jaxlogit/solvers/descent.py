"""Runs an optax optimiser, on all rows or on minibatches, until it is near the optimum of all rows.

The optimiser sees the mean loss in scaled coordinates, so that its settings suit any columns.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.blas import one_thread
from jaxlogit.core.job import Order
from jaxlogit.core.objective import Objective
from jaxlogit.solvers.lbfgs import LimitedMemoryStepper
from jaxlogit.solvers.loop import Evaluation, HessianPolicy, Moved, Proposal, Search, iterate, run
from jaxlogit.solvers.optimisers import Updater
from jaxlogit.solvers.proximal import Regulariser
from jaxlogit.solvers.result import Result, Status
from jaxlogit.solvers.scaling import Scaling

MAX_ITERATIONS = 10_000
MAX_EPOCHS = 1_000
# After this many updates with no new lowest value, the steps are too long to settle.
_PATIENCE = 20
_SHORTEST = 2.0**-40

Minibatches = Callable[[int], Iterable[Objective]]
"""Gives an epoch's objectives, each an estimate of the whole from a few rows."""


class _DistanceToOptimum(LimitedMemoryStepper):
    """The step of the starting Hessian. It is never taken, and only measures how far is left."""

    def learn(self, step: Array, gradient_change: Array) -> None:
        """Keep the starting Hessian, so that every iteration is measured alike."""

    def propose(self, theta: Array, gradient: Array) -> Array:
        return -self.scaling.solve(self.regulariser.projected_subgradient(theta, gradient)[0])


class _OptimiserMove:
    """Moves as the optimiser says, and goes back to the best point with shorter steps if that fails.

    `theta` is in the solver's coordinates, and `position` in the optimiser's.
    """

    def __init__(
        self,
        objective: Objective,
        start: Evaluation,
        scaling: Scaling,
        regulariser: Regulariser,
        optimiser: Any,
        weight: float,
        minibatches: Minibatches | None,
    ) -> None:
        self.objective, self.scaling, self.regulariser = objective, scaling, regulariser
        self.weight, self.minibatches = weight, minibatches
        self.updater = Updater(optimiser, self._mean_loss)
        self.theta = start.theta
        # Some optimisers take steps in proportion to their position, and would never leave 0.
        self.position = np.full(len(start.theta), 0.5)
        self.step_scale, self.n_epochs, self.updates_since_best = 1.0, 0, 0
        self.first_value = self.best_value = start.point.value + regulariser.value(start.theta)
        self.best, self.best_position = start, self.position

    def __call__(self, proposal: Proposal, order: Order) -> Search[Moved | None]:
        if self.step_scale < _SHORTEST:
            return None
        if self.minibatches:
            self.n_epochs += 1
            self._epoch(proposal, self.minibatches(self.n_epochs))
        else:
            self._update(proposal.value, proposal.gradient)
        point = yield self.theta, order
        reached = Evaluation(self.theta, point, order)
        value = point.value + self.regulariser.value(self.theta)
        blown_up = not value < self.first_value + self.weight
        if value < self.best_value:
            self.best, self.best_value, self.best_position = reached, value, self.position
            self.updates_since_best = 0
        elif blown_up or self.updates_since_best >= _PATIENCE:
            reached, self.theta, self.position = self.best, self.best.theta, self.best_position
            self.step_scale, self.updates_since_best = self.step_scale / 2, 0
            if blown_up:
                self.updater.state = None
        return reached.theta - proposal.theta, reached

    def _scaled(self, gradient: Array) -> Array:
        return self.scaling.of_gradient(gradient) / np.sqrt(self.weight)

    def _theta_after(self, update: Array) -> Array:
        return self.theta + self.scaling.to_step(update) * np.sqrt(self.weight)

    def _mean_loss(self, position: Array) -> tuple[float, Array]:
        """Return the value and the gradient at a position, for an optimiser's own line search."""
        theta = self._theta_after(position - self.position)
        point = self.objective(theta, Order.GRADIENT)
        value = (point.value + self.regulariser.value(theta)) / self.weight
        return value, self._scaled(self.regulariser.projected_subgradient(theta, point.gradient)[0])

    def _update(self, value: float, gradient: Array) -> None:
        slope, low, high = self.regulariser.projected_subgradient(self.theta, gradient)
        update = self.step_scale * self.updater(
            self.position, value / self.weight, self._scaled(slope)
        )
        self.theta = np.clip(self._theta_after(update), low, high)
        self.position = self.position + update
        self.updates_since_best += 1

    def _epoch(self, start: Proposal, minibatches: Iterable[Objective]) -> None:
        """Make an update for each minibatch.

        A minibatch only estimates how the gradient has changed since the epoch began (SVRG), so its
        noise fades as the fit settles.
        """
        for minibatch in minibatches:
            now = minibatch(self.theta, Order.GRADIENT)
            if not np.isfinite(now.value):
                self.updates_since_best += 1
                return
            at_start = minibatch(start.theta, Order.GRADIENT)
            self._update(start.value, start.gradient + now.gradient - at_start.gradient)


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
    start = Evaluation(theta, objective(theta, Order.GRADIENT), Order.GRADIENT)
    if not np.isfinite(start.point.value):
        return Result(Status.UNDEFINED, theta, start.point, np.zeros_like(theta), [])

    def stop(proposal: Proposal, previous: Proposal | None) -> Status | None:
        return Status.CONVERGED if proposal.decrement <= decrement_tolerance else None

    stepper = _DistanceToOptimum(scaling, regulariser)
    move = _OptimiserMove(objective, start, scaling, regulariser, optimiser, weight, minibatches)
    max_iterations = max_iterations or (MAX_EPOCHS if minibatches else MAX_ITERATIONS)
    search = iterate(start, stepper, stop, HessianPolicy(), move, max_iterations, name)
    with np.errstate(all="ignore"):  # too long a step may overflow, and is then taken back
        return run(search, objective)
