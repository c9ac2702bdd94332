"""Finds the optimum of a problem much like one that is solved: a replicate, or another imputed copy.

One step with the known Hessian comes so close that one exact pass usually finishes the fit.
"""

from dataclasses import replace

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.core.objective import NegativeLogLikelihood
from jaxlogit.design.matrix import Observations
from jaxlogit.estimation.loading import load_rows
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.estimation.problem import Problem, Totals
from jaxlogit.estimation.refit import can_refit_from, informed_curvature
from jaxlogit.solvers.newton import TOLERANCE, newton
from jaxlogit.solvers.result import Result, Status
from jaxlogit.tables.batches import Batches

_MOST_STEPS = 25
# Up to this cost in gradients, a second Hessian is no dearer than the passes that would avoid it.
_CHEAP_HESSIAN = 3
# These limit the last step, which is still taken. Estimates are then off by about its square, and
# standard errors by a proportion of less than half of it.
_FOR_ESTIMATES, _FOR_STD_ERRORS = 1e-3, 4e-4


class _WithEveryHessian(NegativeLogLikelihood):
    """An objective that Newton's method asks for the exact Hessian at each step."""

    hessian_cost = 0.0


def _from_optimum(
    optimum: Optimum, problem: Problem, mean_weight: float, tolerance: float
) -> Result | None:
    """Return the fit of `problem`, or None if it may have an aliased or separated parameter."""
    if not can_refit_from(optimum):
        return None
    objective = problem.objective(optimum.free, optimum.theta)
    theta, hessian, cost = optimum.theta[optimum.free], optimum.hessian, objective.hessian_cost
    if 0 < cost <= _CHEAP_HESSIAN and problem.is_convex:
        gradient = objective(theta, Order.GRADIENT).gradient
        theta = theta - optimum.curvature.solve(gradient) / mean_weight
        objective = _WithEveryHessian(
            problem.rows, problem.basis, optimum.free, optimum.theta, problem.unit
        )
        hessian = None
    result = newton(
        objective,
        theta,
        tolerance=tolerance if cost else TOLERANCE,
        max_iterations=_MOST_STEPS,
        hessian=hessian,
        stepper=problem.stepper(optimum.free),
    )
    if result.status != Status.CONVERGED or result.singular:
        return None
    return result if informed_curvature(result.point.hessian, optimum, mean_weight) else None


def replicate_estimates(optimum: Optimum, weights: Array) -> Array | None:
    """Return the estimates with each row counted `weights` times, or None if any is in doubt."""
    problem, theta = optimum.problem.reweighted(weights), optimum.theta.copy()
    result = _from_optimum(optimum, problem, float(weights.mean()), _FOR_ESTIMATES)
    if result is None:
        return None
    theta[optimum.free] = result.theta
    return problem.basis.to_user(theta)


def optimum_of_other_rows(
    optimum: Optimum, batches: Batches[Observations], totals: Totals
) -> Optimum | None:
    """Fit the same columns on other rows, without examining them again.

    Return None if the columns would have to be examined, or if any estimate is in doubt.
    """
    problem = optimum.problem
    if type(problem) is not Problem or not problem.is_convex or optimum.hessian is None:
        return None
    if problem.aliased or not can_refit_from(optimum):
        return None
    rows = load_rows(batches, batches[0], problem.rows.placement, problem.family.n_predictors).rows
    other = replace(
        problem, batches=batches, totals=totals, rows=rows, sample=None, gram=None, one_sided=None
    )
    result, theta = _from_optimum(optimum, other, 1.0, _FOR_STD_ERRORS), optimum.theta.copy()
    if result is None:
        return None
    theta[optimum.free] = result.theta
    return replace(
        optimum,
        problem=other,
        theta=theta,
        log_likelihood=-result.point.value,
        hessian=result.point.hessian,
        step=result.step,
        trace=result.trace,
    )
