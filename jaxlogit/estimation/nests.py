"""Where a nested logit starts, and what it means when one finds no maximum."""

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.problem import Problem
from jaxlogit.solvers.lbfgs import lbfgs
from jaxlogit.solvers.result import Status
from jaxlogit.solvers.scaling import Scaling

_MOST_ITERATIONS = 60
# The conditional logit is only a start, so it may stop this short, in log-likelihood per row.
_ROUGHLY = 1e-3
# From this near the maximum log-likelihood, Newton's method needs one or two Hessians.
_NEAR = 1e-6
# About what a row tells of the logarithm of a dissimilarity.
_INFORMATION = 0.02


def start_without_nests(problem: Problem, free: Array, theta: Array) -> Array:
    """Return `theta` near the optimum, by way of the conditional logit's.

    With no slopes the dissimilarities are barely identified, so the slopes move first. Both stages
    go by gradients, of which a Hessian would cost as much as one for each parameter.
    """
    is_slope, weight = problem.layout.is_slope[free], problem.totals.weight
    if not is_slope.any():
        return theta
    columns = problem.layout.column[free[is_slope]]
    products = np.diag(problem.squares) if problem.gram is None else problem.gram
    # With no slopes, the information is X'X within situations over the number of alternatives.
    of_slopes = products[np.ix_(columns, columns)] * problem.totals.class_shares[1]
    of_all = np.eye(len(free)) * _INFORMATION * weight
    of_all[np.ix_(is_slope, is_slope)] = of_slopes
    for moving, curvature, tolerance in (
        (free[is_slope], of_slopes, _ROUGHLY * weight),
        (free, of_all, _NEAR * problem.unit),
    ):
        likelihood, regulariser = problem.objective(moving, theta), problem.regulariser.take(moving)
        result = lbfgs(
            likelihood,
            theta[moving],
            Scaling(curvature, regulariser),
            regulariser,
            decrement_tolerance=tolerance,
            max_iterations=_MOST_ITERATIONS,
        )
        if result.status != Status.UNDEFINED:
            theta = likelihood.whole(result.theta)
    return theta


def failure_advice(problem: Problem, estimates: Array) -> str:
    """Return what to do about a nested logit that has no maximum, given where the search ended."""
    names = [parameter.name for parameter in problem.family.likelihood.parameters]
    values = problem.layout.ancillary(estimates)[: len(names)]
    reached = ", ".join(f"{n} = {v:.3g}" for n, v in zip(names, np.asarray(values), strict=True))
    return (
        f"The search ended at {reached}. A dissimilarity that runs to 0 or to infinity has left "
        "(0, 1], and means that the data do not support its nest: try other nests, or set "
        f'`bounds: {{"{names[0]}": {{min: 0.1, max: 1}}}}`. If the same terms are separated under '
        "`likelihood: conditional`, leave them out."
    )
