"""Ways to go along a proposed step."""

import math
from dataclasses import dataclass

import numpy as np

from jaxlogit.core.job import Order
from jaxlogit.core.objective import Objective
from jaxlogit.solvers.loop import Evaluation, Moved, Proposal, Search
from jaxlogit.solvers.steps import Stepper

_ROUNDING = 1e-12
_LONGEST_STEP = 10.0
_MOST_TRIALS = 50


@dataclass
class LineSearch:
    """Backtracks to the first fraction of the step that lowers the value enough (Armijo's rule).

    Steps may be longer where the columns' `independence` is small, since they then partly cancel.
    """

    objective: Objective
    stepper: Stepper
    independence: float = 1.0

    def __call__(self, proposal: Proposal, order: Order) -> Search[Moved | None]:
        # A far longer step could land where the likelihood is too flat to show the way back.
        allowed = _LONGEST_STEP / math.sqrt(self.independence) + np.abs(proposal.theta).max()
        fraction = min(1.0, allowed / max(proposal.size, 1e-300))
        for _ in range(_MOST_TRIALS):
            taken, expected_fall = fraction * proposal.step, fraction * proposal.decrement
            theta = proposal.theta + taken
            point = yield theta, order
            rise = point.value + self.stepper.penalty_at(theta) - proposal.value
            if rise <= -1e-4 * expected_fall + _ROUNDING * abs(proposal.value):
                # An objective may give more than was asked, and only an exact pass has a `reach`.
                return taken, Evaluation(
                    theta, point, order if point.reach is None else Order.EXACT
                )
            if math.isfinite(rise):
                minimum_of_parabola = 0.5 * expected_fall / max(rise + expected_fall, 1e-300)
                fraction *= min(0.5, max(0.1, minimum_of_parabola))
            else:
                fraction *= 0.25
            if self.objective.hessian_cost:  # further trials may fail too, and waste theirs
                order = Order.GRADIENT
        return None


def whole_step(proposal: Proposal, order: Order) -> Search[Moved | None]:
    """Take the whole step, unless the objective is not defined at its end."""
    theta = proposal.theta + proposal.step
    point = yield theta, order
    return (proposal.step, Evaluation(theta, point, order)) if math.isfinite(point.value) else None


def whole_step_downhill(proposal: Proposal, order: Order) -> Search[Moved | None]:
    """Take the whole step, if it lowers an objective to which the stepper adds no penalty."""
    theta = proposal.theta + proposal.step
    point = yield theta, order
    return (
        (proposal.step, Evaluation(theta, point, order)) if point.value < proposal.value else None
    )
