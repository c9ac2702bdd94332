"""Follows the optimum as a penalty weakens, with about one pass over the rows for each strength.

One Hessian serves many strengths. It predicts the next optimum, a gradient there corrects both the
prediction and the Hessian, and the corrected point is reported without another pass.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.kernels import Order
from jaxlogit.core.objective import Objective
from jaxlogit.solvers.newton import MAX_ITERATIONS, line_search
from jaxlogit.solvers.proximal import ProximalStepper, Regulariser

_FLOAT32_NOISE = 1e-6


def follow(
    objective: Objective, theta: Array, stages: Iterable[Regulariser], accuracy: float, convex: bool
) -> Iterator[Array]:
    """Yield each stage's optimum, and end early at a stage that has none.

    A last correction may lower the objective by at most `accuracy` of its value.
    """
    cost = objective.hessian_cost
    fresh = Order.ROUGH if cost else Order.EXACT
    point, extra_passes = objective(theta, fresh), 0
    stepper = ProximalStepper(
        Regulariser.none(len(theta)), convex, _FLOAT32_NOISE if cost else 1e-9
    )
    assert point.hessian is not None
    stepper.reset(point.hessian)
    for regulariser in stages:
        stepper.regulariser = regulariser
        for attempt in range(MAX_ITERATIONS):
            step, value = (
                stepper.propose(theta, point.gradient),
                point.value + regulariser.value(theta),
            )
            decrement = (
                value - point.value - regulariser.value(theta + step) - point.gradient @ step
            )
            if decrement <= accuracy * max(abs(value), objective.unit):
                yield theta + step
                break
            # A new Hessian is due once the old one has wasted as many passes as that would cost.
            extra_passes += attempt > 0
            order = fresh if extra_passes >= cost else Order.GRADIENT
            searched = line_search(objective, stepper, theta, value, step, decrement, order)
            if searched is None:
                return
            taken, new_point, _ = searched
            if new_point.hessian is None or not np.isfinite(new_point.hessian.diagonal()).all():
                stepper.learn(taken, new_point.gradient - point.gradient)
            else:
                stepper.reset(new_point.hessian)
                extra_passes = 0
            theta, point = theta + taken, new_point
        else:
            return
