"""Where a nested logit starts, and what it means when one finds no maximum."""

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.problem import Problem
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.result import Status

_MOST_ITERATIONS = 8
# The conditional logit is only a start, so it may stop this short, in log-likelihood per row.
_NEAR_ENOUGH = 1e-2


def start_without_nests(problem: Problem, free: Array, theta: Array) -> Array:
    """Return `theta` near the conditional logit's optimum, with the dissimilarities left alone.

    With no slopes the dissimilarities are barely identified, and Newton's method creeps from there.
    """
    slopes = free[problem.layout.is_slope[free]]
    if not len(slopes):
        return theta
    likelihood = problem.objective(slopes, theta)
    result = newton(
        likelihood,
        theta[slopes],
        max_iterations=_MOST_ITERATIONS,
        stepper=problem.stepper(slopes),
        optimum_exists=True,
        decrement_tolerance=_NEAR_ENOUGH * problem.totals.weight,
    )
    return theta if result.status == Status.UNDEFINED else likelihood.whole(result.theta)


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
