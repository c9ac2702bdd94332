"""Fits a model again with its rows reweighted, as a fold, a bootstrap draw or a replicate does.

The rows stay packed and the kernels stay compiled, and the search starts at the optimum of all rows.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.blas import one_thread
from jaxlogit.core.job import Order
from jaxlogit.core.objective import Objective, Point
from jaxlogit.estimation.optimum import Optimum, find_optimum
from jaxlogit.estimation.problem import Problem
from jaxlogit.settings import SolverSettings
from jaxlogit.solvers.curvature import DenseCurvature
from jaxlogit.solvers.loop import Evaluation, HessianPolicy, Proposal, iterate, run
from jaxlogit.solvers.moves import whole_step
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.result import Status
from jaxlogit.solvers.steps import SmoothStepper
from jaxlogit.threads import parallel_map

T = TypeVar("T")

LEAST_INFORMATION = 1e-4
"""A parameter that keeps a smaller proportion of its information under new weights is in doubt."""
_MOST_STEPS = 25
_MOST_ROUGH_STEPS = 6
_MOST_CHORD_STEPS = 4
# In log-odds for a typical value of a column, as the solver's tolerance is.
_CHORD_TOLERANCE = 1e-7
# A last step of 3% of a standard error leaves the estimates far closer to their optimum than that.
_ROUGH_DECREMENT = 1e-3
# Along a direction of separation steps stay near 1, however little the value still falls.
_SETTLED_STEP = 0.02


def can_refit_side_by_side(problem: Problem) -> bool:
    """Say whether each core can take a refit of its own, so that none waits for another's pass."""
    return problem.rows.chunks.is_local_in_memory and problem.rows.placement.on_cpu


def refit_each(problem: Problem, fitted: Callable[[T], Array], items: Iterable[T]) -> Array:
    """Return the estimates that `fitted` gives each item, working side by side where that can be."""
    if not can_refit_side_by_side(problem):
        return np.array([fitted(item) for item in items])
    with one_thread(True):
        return np.array(list(parallel_map(fitted, items)))


def can_refit_from(optimum: Optimum) -> bool:
    """Say whether Newton's method alone can go on from an optimum when the rows change.

    Separation, bounds, Firth's penalty, random effects and segments need searches of their own.
    """
    family = optimum.problem.family
    if optimum.limit or optimum.firth or len(optimum.at_bound) or family.random or family.segments:
        return False
    return len(optimum.free) > 0


def refit(
    optimum: Optimum,
    weights: Array,
    *,
    hessian: Array | None = None,
    gradient: Array | None = None,
    tolerance: float | None = None,
    rough: bool = False,
) -> Array | None:
    """Return the estimates, on the user's columns, with each row counted `weights` times.

    Return None if any is in doubt, as when the new weights alias a column or separate the outcome.
    The rows must then be fitted as if they were new data.

    `hessian` approximates the reweighted Hessian at the optimum, and saves computing the first one.
    A caller that knows the `gradient` there too must give both exactly. A `rough` refit stops within
    a small part of a standard error, and any other at the solver's `tolerance`.
    """
    if not can_refit_from(optimum):
        return None
    problem = optimum.problem.reweighted(weights)
    objective, theta = problem.objective(optimum.free, optimum.theta), optimum.theta[optimum.free]
    settled = False
    if gradient is not None:
        curvature = informed_curvature(hessian, optimum, weights.mean())
        if curvature is None:
            return None
        theta, settled = _chord_steps(objective, theta, gradient, curvature, tolerance)
    if not settled:
        result = newton(
            objective,
            theta,
            tolerance=tolerance,
            max_iterations=_MOST_ROUGH_STEPS if rough else _MOST_STEPS,
            hessian=hessian,
            stepper=problem.stepper(optimum.free),
            optimum_exists=rough,
            decrement_tolerance=_ROUGH_DECREMENT * objective.unit if rough else 0.0,
        )
        if result.status != Status.CONVERGED or result.singular:
            return None
        if rough:
            settled = np.abs(result.step).max() <= _SETTLED_STEP
        else:
            settled = informed_curvature(result.point.hessian, optimum, weights.mean()) is not None
        theta = result.theta
    return problem.basis.to_user(objective.whole(theta)) if settled else None


def fit_as_new_data(problem: Problem, optimum: Optimum, weights: Array) -> Array:
    """Return estimates as `refit` does, with NaN for those that the weights alias or separate."""
    examined = problem.reweighted(weights).restricted(problem.used)
    newly_aliased = examined.aliased.keys() - problem.aliased.keys()
    start = None if optimum.limit or newly_aliased else examined.basis.from_user(optimum.estimates)
    fit = find_optimum(examined, SolverSettings(), firth=optimum.firth, start=start)
    if fit.status != Status.CONVERGED:
        return np.full(problem.basis.size, np.nan)
    columns = [c for column in newly_aliased for c in (column, *examined.aliased[column].columns)]
    layout = problem.layout
    has_column = layout.join(problem.used, layout.ancillary(layout.is_cutpoint))
    lost = np.isin(layout.column, columns) & has_column
    if fit.limit:
        lost |= fit.limit.infinite
    return np.where(lost, np.nan, fit.estimates)


def informed_curvature(
    hessian: Array | None, optimum: Optimum, mean_weight: float
) -> DenseCurvature | None:
    """Factor a reweighted Hessian, or return None if some parameter has lost its information.

    A parameter that only rows without weight inform would keep the estimate that they gave it.
    """
    if hessian is None:
        return None
    curvature, least = DenseCurvature(hessian), LEAST_INFORMATION * mean_weight * optimum.pivots
    if curvature.singular or not (curvature.lower.diagonal() ** 2 >= least).all():
        return None
    return curvature


def _chord_steps(
    objective: Objective,
    theta: Array,
    gradient: Array,
    curvature: DenseCurvature,
    tolerance: float | None,
) -> tuple[Array, bool]:
    """Step with one Hessian. Return the last point to trust, and whether it is the optimum."""
    stepper = SmoothStepper()
    stepper.reset(curvature)
    stop = _WhileStepsShrink(min(_CHORD_TOLERANCE, tolerance or _CHORD_TOLERANCE), theta)
    # Whole steps compare no values, so the one at the start is not needed.
    start = Evaluation(theta, Point(np.nan, gradient, None), Order.GRADIENT)
    search = iterate(start, stepper, stop, _FixedHessian(), whole_step, _MOST_CHORD_STEPS)
    result = run(search, objective)
    if result.status == Status.CONVERGED:
        return result.theta + result.step, True
    return stop.trusted, False


class _FixedHessian(HessianPolicy):
    """Leaves the Hessian uncorrected, so that steps shrink at a rate that foretells the next."""

    def wants_secant(self, point: Point) -> bool:
        return False


@dataclass
class _WhileStepsShrink:
    """Gives up unless each step is a tenth of the last, which under separation it is not."""

    tolerance: float
    trusted: Array
    """The last point from which the step was that much shorter."""

    def __call__(self, proposal: Proposal, previous: Proposal | None) -> Status | None:
        if previous is None:
            return None
        if not proposal.size <= 0.1 * previous.size:
            return Status.STALLED
        self.trusted = proposal.theta
        # The step after this one would be about size^2 / previous.size.
        is_last = 2 * proposal.size**2 <= self.tolerance * previous.size
        return Status.CONVERGED if is_last else None
