"""The path of a penalised fit from its strongest penalty to a weak one, and its held-out losses."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.estimation.constraints import ConstrainedProblem
from jaxlogit.estimation.methods import Method, diagonal_scaling
from jaxlogit.settings import SolverSettings
from jaxlogit.solvers.continuation import follow
from jaxlogit.solvers.lbfgs import lbfgs
from jaxlogit.solvers.result import Status

# No ridge makes a coefficient zero, so as in glmnet its path starts where this much lasso would.
_LEAST_L1_SHARE = 1e-3
# What is left after a last correction is a small part of it: under glmnet's 1e-7 of the deviance.
_ACCURACY = 1e-6
_ACCURACY_WHEN_CHEAP = 1e-10
_ROUNDING = 1e-14


def null_fit(problem: ConstrainedProblem) -> Array:
    """Return the whole vector that an infinite penalty gives."""
    free, penalised = problem.moving, problem.penalisable
    start = problem.start if problem.given_start is None else problem.given_start
    theta, loose = problem.feasible(np.where(penalised, 0.0, start)), free[~penalised[free]]
    has_slopes = problem.layout.is_slope[loose].any() or theta[penalised].any()
    if problem.start_fits_null_model and problem.given_start is None and not has_slopes:
        return theta
    method = Method(SolverSettings(), firth=False)
    if problem.matrix_free:
        return method.matrix_free(problem, loose, theta, None).theta
    return method.newton(problem, loose, theta, optimum_exists=True).theta


def strengths_of(
    problem: ConstrainedProblem, null: Array, steps: int, min_ratio: float | None
) -> Array:
    """Return strengths evenly spaced in their logarithm, from the least that keeps `null`."""
    penalised = problem.moving[problem.sizes[problem.moving] > 0]
    gradient = problem.objective(penalised, null)(null[penalised], Order.GRADIENT).gradient
    pulls = np.abs(gradient) * (problem.basis.units / np.maximum(problem.sizes, 1e-300))[penalised]
    # A little more than the pull, so that rounding lets nothing in at the first step.
    largest = max(pulls.max(initial=0.0) / problem.weight * (1 + 1e-9), 1e-12)
    first = largest / max(problem.l1_share, _LEAST_L1_SHARE)
    usual = 1e-4 if problem.totals.n_rows > len(penalised) else 1e-2
    # glmnet ends a ridge's path at a share of its far larger start, which is often too soon.
    last = (
        first * min_ratio if min_ratio else usual * (first if problem.l1_share >= 0.1 else largest)
    )
    return np.geomspace(first, last, steps)


def walk(
    problem: ConstrainedProblem, null: Array, strengths: Array, tolerance: float | None
) -> Iterator[Array]:
    """Yield the whole vector at each strength, for as long as the fit converges."""
    free = problem.moving
    objective, unit = problem.objective(free, null), problem.at(1.0).regulariser.take(free)
    stages = (unit._replace(l1=unit.l1 * strength, l2=unit.l2 * strength) for strength in strengths)
    if not problem.matrix_free:
        accuracy = _ACCURACY if objective.hessian_cost else _ACCURACY_WHEN_CHEAP
        accuracy = min(accuracy, max(tolerance**2, _ROUNDING)) if tolerance else accuracy
        thetas = follow(objective, null[free], stages, accuracy, problem.is_convex)
        yield from map(objective.whole, thetas)
        return
    theta, decrement_tolerance = null[free], 0.0 if tolerance else 0.01 * _ACCURACY * problem.weight
    for regulariser in stages:
        scaling = diagonal_scaling(problem, free, regulariser)
        result = lbfgs(
            objective,
            theta,
            scaling,
            regulariser,
            tolerance=tolerance,
            decrement_tolerance=decrement_tolerance,
        )
        if result.status != Status.CONVERGED:
            return
        theta = result.theta
        yield objective.whole(theta)


def held_out_losses(
    problem: ConstrainedProblem,
    sides: Array,
    weight: float,
    standardize: bool,
    strengths: Array,
    tolerance: float | None,
) -> Iterator[float]:
    """Fit the rows in `sides[0]`, of total `weight`, and yield the loss of those in `sides[1]`."""
    train, test = (problem.reweighted(side) for side in sides)
    sizes = problem.sizes
    if standardize:  # a column that is constant in this fold has no say, whatever its size
        own = np.resize(np.sqrt(train.column_moments()[1]), len(sizes))
        sizes = np.where((sizes > 0) & (own > 1e-6 * sizes), own, sizes)
    train = replace(train, weight=weight, sizes=sizes)
    for theta in walk(train, null_fit(train), strengths, tolerance):
        yield test.objective(problem.free, theta)(theta[problem.free], Order.GRADIENT).value
