"""L-BFGS, which needs no Hessian. Under a lasso or bounds, each step stays within one orthant."""

from dataclasses import dataclass, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.blas import one_thread
from jaxlogit.core.job import Order
from jaxlogit.core.objective import Objective
from jaxlogit.solvers.curvature import Hessian
from jaxlogit.solvers.loop import HessianPolicy, Proposal, iterate, run
from jaxlogit.solvers.moves import LineSearch
from jaxlogit.solvers.proximal import Regulariser
from jaxlogit.solvers.result import Result, Status
from jaxlogit.solvers.scaling import Preconditioner, Scaling
from jaxlogit.solvers.steps import Pair, Stepper, corrected_solve

NAME = "lbfgs"
MAX_ITERATIONS = 10_000
# Its steps understate the distance that is left, unlike Newton's.
TOLERANCE = 1e-7
_MOST_PAIRS = 20
# Once the decrement is this small, no estimate with a finite optimum has far to go.
_NEARLY_FLAT = 1e-4


class LimitedMemoryStepper(Stepper):
    """Steps from a preconditioner, corrected by the last few changes in the gradient."""

    def __init__(self, scaling: Preconditioner, regulariser: Regulariser) -> None:
        self.scaling, self.regulariser = scaling, regulariser
        self.nonsmooth = bool(regulariser.nonsmooth.any())
        self.pairs: list[Pair] = []

    def reset(self, hessian: Hessian, keep_pairs: bool = False) -> None:
        if isinstance(hessian, np.ndarray):
            self.scaling = Scaling(hessian, self.regulariser)
        elif self.nonsmooth:
            self.scaling = Scaling(hessian.diagonal(), self.regulariser)
        else:
            self.scaling = hessian
        self.pairs = []

    def learn(self, step: Array, gradient_change: Array) -> None:
        change = gradient_change + self.regulariser.l2 * step
        if (curvature := float(step @ change)) > 0:
            self.pairs = [*self.pairs[1 - _MOST_PAIRS :], (step, change, curvature)]

    def penalty_at(self, theta: Array) -> float:
        return self.regulariser.value(theta)

    def decrement(self, theta: Array, gradient: Array, step: Array) -> float:
        return -float(self.regulariser.projected_subgradient(theta, gradient)[0] @ step)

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
        projected = np.clip(theta + step, low, high) - theta
        if slope @ projected <= 0.1 * slope @ step:
            return projected
        # Projection spoilt the direction. That cannot happen to one without the corrections.
        return np.clip(theta - length * self.scaling.solve(slope), low, high) - theta


@dataclass
class _GradientsOnly(HessianPolicy):
    """After a failed line search, tries once more without the corrections."""

    stepper: LimitedMemoryStepper

    def fall_back(self, order: Order) -> Order | None:
        if not self.stepper.pairs:
            return None
        self.stepper.pairs = []
        return order


@dataclass
class _SmallStepsOrDrift:
    """Stops after two small steps running, or when estimates drift on a flat objective."""

    regulariser: Regulariser
    unit: float
    tolerance: float
    decrement_tolerance: float
    first_flat: Proposal | None = None
    drift: Array | None = None
    """If that is why it stopped, how far the drifting estimates have moved since `first_flat`."""

    def __call__(self, proposal: Proposal, previous: Proposal | None) -> Status | None:
        if self.first_flat is None and proposal.decrement < _NEARLY_FLAT * self.unit:
            self.first_flat = proposal
        if self.first_flat is not None and (drift := self._drift(self.first_flat, proposal)).any():
            self.drift = drift
            return Status.CONVERGED if self.decrement_tolerance else Status.DIVERGING
        settled = previous is not None and self._small(previous) and self._small(proposal)
        if settled or proposal.decrement <= 1e-24 * max(self.unit, abs(proposal.value)):
            return Status.CONVERGED
        return None

    def _small(self, proposal: Proposal) -> bool:
        return proposal.size <= self.tolerance or proposal.decrement <= self.decrement_tolerance

    def _drift(self, since: Proposal, proposal: Proposal) -> Array:
        """Return the moves of the parameters that nothing holds and that go far for little gain."""
        regulariser, moved = self.regulariser, proposal.theta - since.theta
        bound_ahead = np.where(moved > 0, regulariser.upper, regulariser.lower)
        unrestrained = np.isinf(bound_ahead) & ~regulariser.penalised
        gain = (since.value - proposal.value) / self.unit
        return np.where(unrestrained & (np.abs(moved) > 3) & (gain < 1e-2 * moved**2), moved, 0.0)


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
    stepper = LimitedMemoryStepper(scaling, regulariser)
    stop = _SmallStepsOrDrift(
        regulariser, objective.unit, tolerance or TOLERANCE, decrement_tolerance
    )
    hessians, move = _GradientsOnly(stepper), LineSearch(objective, stepper)
    search = iterate(theta, stepper, stop, hessians, move, max_iterations or MAX_ITERATIONS, NAME)
    result = run(search, objective)
    return result if stop.drift is None else replace(result, step=stop.drift)
