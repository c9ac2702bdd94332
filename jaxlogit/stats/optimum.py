"""Finds a problem's optimum: on a sample, then on all rows, and in the limit if they separate."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxlogit.core.kernels import Order
from jaxlogit.core.objective import Firth, NegativeLogLikelihood, Objective, Ridged
from jaxlogit.settings import SolverSettings
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.result import Iteration, Status
from jaxlogit.solvers.steps import Factor
from jaxlogit.stats.problem import Problem
from jaxlogit.stats.separation import Attempt, Limit, resolve_separation
from jaxlogit.tables.table import Array

# A prior worth this many sampled rows keeps a level that is rare in the sample from diverging.
_SAMPLE_PRIOR = 0.05
# Under Firth's penalty steps shrink by a constant factor, so the last one bounds the error.
_FIRTH_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a fit ended. Under separation `problem` is the limit, with the closed margins gone."""

    problem: Problem
    free: Array
    theta: Array
    status: Status
    log_likelihood: float
    penalty: float
    hessian: Array | None
    """The observed information, over the free entries."""
    step: Array
    trace: list[Iteration]
    method: str
    limit: Limit | None = None
    firth: bool = False

    @property
    def objective(self) -> NegativeLogLikelihood:
        return self.problem.objective(self.free, self.theta)

    @cached_property
    def inverse_information(self) -> Array:
        assert self.hessian is not None
        return Factor(self.hessian).inverse() if len(self.free) else self.hessian

    @cached_property
    def estimates(self) -> Array:
        """On the user's columns; under separation, the finite part."""
        return self.limit.finite_part if self.limit else self.problem.basis.to_user(self.theta)

    def to_user(self, covariance: Array) -> Array:
        """Return a covariance of the free entries as that of the user's coefficients."""
        basis = self.problem.basis
        whole = covariance
        if len(self.free) < basis.size:
            whole = np.zeros((basis.size, basis.size))
            whole[np.ix_(self.free, self.free)] = covariance
        return basis.to_user(basis.to_user(whole).T)


def find_optimum(
    problem: Problem,
    solver: SolverSettings,
    *,
    firth: bool = False,
    start: Array | None = None,
    hessian: Array | None = None,
) -> Optimum:
    """Fit `problem`. `start` is a whole vector and `hessian` is over the free entries.

    The caller checks the status.
    """
    free = problem.free
    theta = problem.start.copy()
    if start is not None:
        theta[free] = start[free]
    elif problem.sample is not None:
        theta[free], hessian = _from_sample(problem, theta)

    def solve(
        problem: Problem, free: Array, theta: Array, finite: bool, hessian: Array | None = None
    ) -> Attempt:
        likelihood = problem.objective(free, theta)
        objective: Objective = Firth(likelihood) if firth else likelihood
        result = newton(
            objective,
            theta[free],
            tolerance=solver.tolerance or (_FIRTH_TOLERANCE if firth else None),
            max_iterations=solver.max_iterations,
            hessian=hessian,
            finite=finite,
        )
        return Attempt(problem, free, likelihood.whole(result.theta), result)

    attempt, limit = solve(problem, free, theta, firth, hessian), None
    if attempt.result.status == Status.UNDEFINED and (theta != problem.start).any():
        attempt = solve(problem, free, problem.start, firth)
    if problem.family.concave and not firth and attempt.result.status != Status.CONVERGED:
        attempt, limit = resolve_separation(attempt, free, solve)
    result = attempt.result
    return Optimum(
        attempt.problem,
        attempt.free,
        attempt.theta,
        result.status,
        result.point.penalty - result.point.value,
        result.point.penalty,
        result.point.hessian,
        result.step,
        result.trace,
        "newton",
        limit,
        firth,
    )


def _from_sample(problem: Problem, theta: Array) -> tuple[Array, Array | None]:
    """Return the sample's optimum, and its Hessian as an estimate of that of all rows."""
    assert problem.sample is not None
    free, rows_per_draw = problem.free, problem.rows.n_rows / problem.sample.n_rows
    likelihood = replace(problem.objective(free, theta), rows=problem.sample)
    slopes = (free % problem.basis.width > 0) & (free < problem.basis.n_coefficients)
    objective = Ridged(likelihood, slopes * _SAMPLE_PRIOR * rows_per_draw * problem.unit)
    # The sample's optimum is this far from the true one, so there is no point in getting closer.
    noise = len(free) * rows_per_draw * problem.unit
    result = newton(objective, theta[free], max_iterations=40, finite=True, enough=0.3 * noise)
    if result.status == Status.UNDEFINED:
        return theta[free], None
    order = Order.ROUGH if objective.hessian_cost else Order.EXACT
    hessian = objective(result.theta, order).hessian
    return result.theta, hessian if hessian is not None and np.isfinite(hessian).all() else None
