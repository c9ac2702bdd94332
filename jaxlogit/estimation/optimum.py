"""Finds a problem's optimum: on a sample, then on all rows, and in the limit if they separate."""

from dataclasses import dataclass, field, replace
from functools import cached_property, singledispatch
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.core.objective import NegativeLogLikelihood, Point, Ridged
from jaxlogit.estimation.identification import unidentified_parameters
from jaxlogit.estimation.methods import Method
from jaxlogit.estimation.nests import start_without_nests
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.separation.limit import Attempt, Limit, resolve_separation
from jaxlogit.likelihoods.nested import is_nested
from jaxlogit.likelihoods.shortcuts import information_with_no_slopes, is_single_link
from jaxlogit.settings import SolverSettings
from jaxlogit.solvers.curvature import Curvature, DenseCurvature, curvature_of
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.result import Iteration, Result, Status

# Precisions of the priors that keep a column which is rare in the sample from running off.
_NUMBER_PRIOR = 0.05
_LEVEL_PRIOR = 2.0
# Where a Hessian costs this many gradients and nothing else needs it, L-BFGS is usually done sooner.
_DEAR_HESSIAN = 40
# A step this long, once the value is flat, shows estimates that have not stopped.
_STILL_MOVING = 1e-3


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
    """The observed information, over the free entries. A shrunk or matrix-free fit has none."""
    step: Array
    trace: list[Iteration]
    method: str
    limit: Limit | None = None
    firth: bool = False
    at_bound: Array = field(default_factory=lambda: np.zeros(0, int))
    """The entries that a bound or a constraint holds. They are not among the free ones."""
    unidentified: Array = field(default_factory=lambda: np.zeros(0, int))
    """The parameters along a ridge of equal maxima. If there are any, the fit has not converged."""

    @property
    def objective(self) -> NegativeLogLikelihood:
        return self.problem.objective(self.free, self.theta)

    @property
    def bound_parameters(self) -> Array:
        """The user's parameters that are at the end of their range."""
        return self.at_bound

    @cached_property
    def curvature(self) -> Curvature:
        """The observed information as an operator. There has to be a free parameter."""
        assert self.hessian is not None
        return curvature_of(self.hessian)

    @cached_property
    def pivots(self) -> Array:
        """The information that each free parameter has beyond those before it."""
        assert self.hessian is not None
        return DenseCurvature(self.hessian).lower.diagonal() ** 2

    @cached_property
    def inverse_information(self) -> Array:
        return self.curvature.inverse() if len(self.free) else np.zeros((0, 0))

    @cached_property
    def estimates(self) -> Array:
        """On the user's columns; under separation, the finite part."""
        problem, limit = self.problem, self.limit
        estimates = limit.finite_part if limit else problem.basis.to_user(self.theta)
        return problem.tidied(estimates, limit.infinite if limit else None)

    def to_user(self, covariance: Array) -> Array:
        """Return a covariance of the free entries as that of the user's coefficients."""
        basis = self.problem.basis
        whole = covariance
        if len(self.free) < basis.size:
            whole = np.zeros((basis.size, basis.size))
            whole[np.ix_(self.free, self.free)] = covariance
        return basis.to_user(basis.to_user(whole).T)


@singledispatch
def find_optimum(
    problem: Problem,
    solver: SolverSettings,
    *,
    firth: bool = False,
    start: Array | None = None,
    hessian: Array | None = None,
) -> Optimum:
    """Fit `problem`. `start` is a whole vector and `hessian` is over the free entries.

    The caller checks the status. A kind of problem that needs another search registers that here.
    """
    method = Method(solver, firth)
    search = _search(problem, method, problem.given_start if start is None else start, hessian)
    optimum = _optimum(search, firth)
    if optimum.status != Status.CONVERGED:
        return optimum
    unidentified = unidentified_parameters(search.attempt, method)
    if len(unidentified):
        return replace(optimum, status=Status.DIVERGING, unidentified=unidentified)
    return optimum


class _Search(NamedTuple):
    """The last attempt at a problem, and what led up to it."""

    attempt: Attempt
    limit: Limit | None
    method: str
    earlier: list[Iteration]


def _search(
    problem: Problem, method: Method, start: Array | None, hessian: Array | None
) -> _Search:
    solver, free, theta = method.solver, problem.moving, problem.feasible(problem.start)
    name, earlier = "lbfgs" if problem.matrix_free else "newton", list[Iteration]()
    if start is not None:
        theta[problem.free] = problem.feasible(start)[problem.free]
    if len(free) and solver.name not in ("auto", name):
        attempt, name = method.approach(problem, free, theta), solver.name
        if attempt.result.status != Status.CONVERGED:
            return _Search(attempt, None, name, [])
        theta, earlier, hessian = attempt.theta, attempt.result.trace, None
    elif start is None and is_nested(problem.family.likelihood) and not problem.family.is_latent:
        theta = theta if problem.matrix_free else start_without_nests(problem, free, theta)
    elif start is None and problem.sample is not None:
        theta[free], hessian = _from_sample(problem, free, theta)
    elif start is None and hessian is None and problem.objective(free, theta).hessian_cost > 2:
        hessian = _hessian_at_start(problem, free, np.zeros(len(free)))

    if problem.matrix_free:
        most = None if earlier else solver.max_iterations
        return _Search(method.matrix_free(problem, free, theta, most), None, name, earlier)
    if problem.penalty_ensures_optimum and solver.name == "auto" and not solver.max_iterations:
        cost = problem.objective(free, theta).hessian_cost
        if cost > _DEAR_HESSIAN:
            attempt = method.matrix_free(problem, free, theta, int(5 * cost))
            if attempt.result.status == Status.CONVERGED:
                return _Search(attempt, None, "lbfgs", [])
            theta, earlier, name = attempt.theta, attempt.result.trace, "lbfgs"
    if not method.firth and (evident := _evidently_diverging(problem, theta)):
        attempt, limit = resolve_separation(evident, free, method.newton)
        if attempt.result.status == Status.CONVERGED:
            return _Search(attempt, limit, name, earlier)
    optimum_exists = method.firth or problem.penalty_ensures_optimum
    attempt = method.newton(problem, free, theta, optimum_exists, hessian)
    # A warm start may fail where the usual one would not. The user's own is reported instead.
    can_start_again = start is not problem.given_start or start is None
    undefined = attempt.result.status == Status.UNDEFINED
    if undefined and can_start_again and (theta != problem.start).any():
        attempt = method.newton(problem, free, problem.feasible(problem.start), optimum_exists)
    if attempt.result.status == Status.CONVERGED or optimum_exists:
        return _Search(attempt, None, name, earlier)
    return _Search(*_settled(attempt, method), name, earlier)


def _evidently_diverging(problem: Problem, theta: Array) -> Attempt | None:
    """Return the step along which levels of one outcome run off, as Newton would find it at length."""
    free, binary = problem.free, problem.is_convex and is_single_link(problem.family)
    if not binary or problem.one_sided is None or not problem.one_sided[free].any():
        return None
    if problem.multiplicity is not None or problem.stepper(free) is not None:
        return None
    step, unknown = problem.one_sided[free], Point(np.inf, np.zeros(len(free)), None)
    return Attempt(problem, free, theta, Result(Status.DIVERGING, theta[free], unknown, step, []))


def _continued(attempt: Attempt, method: Method, theta: Array, optimum_exists: bool) -> Attempt:
    more = method.newton(attempt.problem, attempt.free, theta, optimum_exists)
    trace = attempt.result.trace + more.result.trace[1:]
    return replace(more, result=replace(more.result, trace=trace))


def _settled(attempt: Attempt, method: Method) -> tuple[Attempt, Limit | None]:
    """Finish an attempt that did not converge: at a bound, in a limit, or not at all."""
    problem, free = attempt.problem, attempt.free
    if not problem.is_convex:
        return _past_a_flat_stretch(attempt, method), None
    regulariser = problem.regulariser.take(free)
    for _ in np.flatnonzero(np.isfinite(regulariser.lower) | np.isfinite(regulariser.upper)):
        # Estimates that run off towards a bound end at it.
        step, theta = attempt.result.step, attempt.theta.copy()
        step = step * (np.abs(step) > 0.01 * np.abs(step).max()) * ~regulariser.penalised
        room = np.where(step > 0, regulariser.upper, regulariser.lower) - theta[free]
        reach = np.min(room[step != 0] / step[step != 0], initial=np.inf)
        if attempt.result.status != Status.DIVERGING or np.isinf(reach):
            break
        theta[free] += reach * step
        attempt = _continued(attempt, method, problem.feasible(theta), optimum_exists=False)
    if attempt.result.status == Status.CONVERGED:
        return attempt, None
    stopped = np.logical_or(*regulariser.touching(attempt.theta[free]))
    return resolve_separation(attempt, free[~(regulariser.penalised | stopped)], method.newton)


def _past_a_flat_stretch(attempt: Attempt, method: Method) -> Attempt:
    """Go on, since slow progress need not be divergence where a likelihood is not concave."""
    if attempt.result.status != Status.DIVERGING:
        return attempt
    more = _continued(attempt, method, attempt.theta, optimum_exists=True)
    result = more.result
    arrived = not result.singular and np.abs(result.step).max() <= _STILL_MOVING
    return more if arrived and result.status == Status.CONVERGED else attempt


def _optimum(search: _Search, firth: bool) -> Optimum:
    attempt, limit, name, earlier = search
    problem, free, result = attempt.problem, attempt.free, attempt.result
    inside = ~np.logical_or(*problem.regulariser.take(free).touching(attempt.theta[free]))
    free, at_bound, step = free[inside], free[~inside], result.step[inside]
    hessian = result.point.hessian
    if problem.regulariser.penalised.any() and result.status == Status.CONVERGED:
        hessian = None
    elif hessian is not None and len(at_bound):
        hessian = hessian[np.ix_(inside, inside)]
    return Optimum(
        problem,
        free,
        attempt.theta,
        result.status,
        result.point.penalty - result.point.value,
        result.point.penalty,
        hessian,
        step,
        earlier + result.trace,
        name,
        limit,
        firth,
        at_bound,
    )


def _hessian_at_start(problem: Problem, free: Array, ridge: Array) -> Array | None:
    """Return the Hessian with no slopes, where all rows have the same information."""
    information = information_with_no_slopes(problem.family, problem.totals.class_shares)
    alike = information is not None and not problem.rows.has_offset and problem.used.all()
    if problem.gram is None or information is None or not alike:
        return None
    hessian = np.kron(information, problem.gram)
    return hessian[np.ix_(free, free)] + np.diag(ridge)


def _from_sample(problem: Problem, free: Array, theta: Array) -> tuple[Array, Array | None]:
    """Return the sample's optimum, and its Hessian as an estimate of that of all rows."""
    assert problem.sample is not None
    rows_per_draw = problem.rows.n_rows / problem.sample.n_rows
    likelihood = replace(problem.objective(free, theta), rows=problem.sample)
    slopes = problem.layout.is_slope[free]
    dense = np.isin(problem.layout.column[free], problem.basis.transform.positions)
    prior = slopes * np.where(dense, _NUMBER_PRIOR * problem.independence, _LEVEL_PRIOR)
    objective = Ridged(likelihood, prior * rows_per_draw * problem.unit)
    # The sample's optimum is this far from the true one, so there is no point in getting closer.
    noise = len(free) * rows_per_draw * problem.unit
    result = newton(
        objective,
        theta[free],
        max_iterations=40,
        hessian=_hessian_at_start(problem, free, objective.strengths),
        independence=problem.independence,
        stepper=problem.stepper(free),
        optimum_exists=True,
        decrement_tolerance=0.3 * noise,
    )
    if result.status == Status.UNDEFINED:
        return theta[free], None
    order = Order.ROUGH if objective.hessian_cost else Order.EXACT
    hessian = objective(result.theta, order).hessian
    return result.theta, hessian if hessian is not None and np.isfinite(hessian).all() else None
