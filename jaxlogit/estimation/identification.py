"""Checks that a solver ended at a single maximum, and not on a ridge of equally good estimates.

Aliased columns are found before a fit. This finds what only the likelihood shows: a parameter that
it ignores, or one whose effect others can undo, as a scale's intercept is undone by the slopes.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.estimation.methods import Method
from jaxlogit.estimation.separation.limit import Attempt
from jaxlogit.solvers.curvature import curvature_of
from jaxlogit.solvers.result import Status

# Curvature that is this small, in a Hessian with a unit diagonal, is rounding.
_FLAT = 1e-12
# Beside a curved ridge, the curvature along it is in proportion to the distance from it. This
# generous multiple of the last step covers that, and any fit with less is looked at again.
_CURVATURE_PER_STEP = 1e4
_LEAST_STEP = 1e-12
# A slope that is this small, for each unit of the rows' weight, holds nothing against a bound.
_NO_PULL = 1e-9
_NUDGE = 0.01


def unidentified_parameters(attempt: Attempt, method: Method) -> Array:
    """Return the indices of the parameters that a converged fit does not determine, if any."""
    problem, free, result = attempt.problem, attempt.free, attempt.result
    if result.point.hessian is None:
        return _not_returning(attempt, method)
    at_bound = np.logical_or(*problem.regulariser.take(free).touching(result.theta))
    places = np.flatnonzero(_rests_on_the_data(attempt, at_bound))
    # A concave likelihood's ridges are straight, so its Hessian is as singular beside one as on it.
    # The solver has factored that already, but only in the parameters that are not at a bound.
    if problem.is_convex and not result.singular and not at_bound[places].any():
        return free[:0]
    if not len(places):
        return free[:0]
    before = result.point.hessian[np.ix_(places, places)]
    curvature = curvature_of(before)
    if curvature.singular:
        return free[places[flat_parameters(before)]]
    # Information that is tiny for so many rows may be rounding, though it is not shared with others.
    information = np.maximum(before.diagonal(), 1e-6 * problem.totals.weight)
    inflation = (curvature.inverse().diagonal() * information).max()
    if inflation * _CURVATURE_PER_STEP * max(np.abs(result.step).max(), _LEAST_STEP) < 1:
        return free[:0]
    after = problem.objective(free, attempt.theta)(result.theta, Order.EXACT).hessian
    assert after is not None
    return free[places[_collapsed(before, after[np.ix_(places, places)])]]


def flat_parameters(hessian: Array) -> Array:
    """Return the places of the parameters that move along a singular Hessian's flat directions."""
    sizes = np.sqrt(np.abs(hessian.diagonal()))
    sizes[sizes == 0] = 1.0
    values, vectors = np.linalg.eigh(hessian / sizes / sizes[:, None])
    return main_parts(vectors[:, values <= max(_FLAT, values[0])])


def main_parts(directions: Array) -> Array:
    """Return the places that count in some directions, which are columns, with the largest first."""
    parts = np.linalg.norm(directions, axis=1)
    order = np.argsort(-parts, kind="stable")
    return order[parts[order] > 0.1 * parts.max(initial=0.0)]


def _rests_on_the_data(attempt: Attempt, at_bound: Array) -> Array:
    """Mark the free parameters that neither a penalty nor the pull against a bound keeps in place."""
    problem, result = attempt.problem, attempt.result
    assert result.point.hessian is not None
    regulariser = problem.regulariser.take(attempt.free)
    held = at_bound.copy()
    pull = result.point.gradient[at_bound] + result.point.hessian[at_bound] @ result.step
    held[at_bound] = np.abs(pull) > _NO_PULL * problem.totals.weight
    return ~(held | regulariser.penalised | (regulariser.lower == regulariser.upper))


def _collapsed(before: Array, after: Array) -> Array:
    """Return the places of the parameters along which the last step took the curvature away.

    At a single maximum so short a step changes no curvature much, however ill-conditioned the fit.
    """
    if not np.isfinite(after).all():
        return np.zeros(0, int)
    ratios, directions = eigh(after, before)
    changed = directions[:, (ratios < 0.5) | (ratios > 2)] * np.sqrt(before.diagonal())[:, None]
    return main_parts(changed / np.linalg.norm(changed, axis=0))


def _not_returning(attempt: Attempt, method: Method) -> Array:
    """Without a Hessian, nudge the intercepts and ancillary parameters, and see which stay moved."""
    problem, free = attempt.problem, attempt.free
    nudged = free[~problem.layout.is_slope[free]]
    if problem.is_convex or not len(nudged):
        return free[:0]
    theta = attempt.theta.copy()
    # Rising amounts keep ordered parameters in order.
    theta[nudged] += _NUDGE * np.sqrt(np.linspace(1, 3, len(nudged)))
    precise = replace(method, solver=method.solver.model_copy(update={"tolerance": None}))
    again = precise.matrix_free(problem, free, problem.feasible(theta), None)
    values = attempt.result.point.value, again.result.point.value
    if again.result.status != Status.CONVERGED or not np.isclose(*values, rtol=1e-11, atol=0):
        return free[:0]
    return nudged[np.abs(again.theta - attempt.theta)[nudged] > 0.02 * _NUDGE]
