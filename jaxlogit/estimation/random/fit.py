"""Maximises an integrated likelihood, with ever more points until the estimates stand still."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.blas import one_thread
from jaxlogit.estimation.optimum import Optimum, find_optimum
from jaxlogit.estimation.random.climb import Climb, EveryHessian, FirstHessian, climb
from jaxlogit.estimation.random.problem import IntegratedLikelihood, RandomProblem
from jaxlogit.estimation.random.quadrature import Quadrature
from jaxlogit.estimation.separation.edges import Edges
from jaxlogit.estimation.separation.limit import Limit
from jaxlogit.likelihoods.quadrature import MOST_PRODUCT_DIMENSIONS, adaptive_rule
from jaxlogit.settings import SolverSettings
from jaxlogit.solvers.result import Iteration, Status

# The points along each dimension, by the number of dimensions. Then all the points of Sobol's rule.
_LADDERS = {
    1: (5, 7, 11, 17, 25, 41, 65, 101, 151, 231),
    2: (3, 5, 7, 11, 15, 21, 31, 45, 65, 91),
    3: (3, 5, 7, 9, 13, 17, 23, 29),
}
_SOBOL_LADDER = (32, 256, 512, 1024, 2048, 4096, 8192, 16384)
_OUTER_LADDER = (3, 5, 7, 9, 13, 17, 23, 31, 41, 55)
_MOST_POINTS = 25_000
# How far a finer rule may move the estimates, in standard errors, and the log-likelihood.
_STILL, _STILL_BY_SOBOL, _STILL_VALUE = 0.02, 0.1, 0.05
# Up to this many rows, a pass costs so little that Newton goes on until nothing is left.
_FEW_ROWS = 5_000
# A column of the triangular factor that is shorter than this is taken for zero.
_ZERO = 2e-3


class Refinement(NamedTuple):
    """How the likelihood was integrated."""

    points: tuple[int, ...]
    """For each factor, in all its dimensions together. Empty for Laplace's approximation."""
    change: float | None = None
    """The most that the last refinement moved an estimate, in standard errors."""
    settled: bool = True


@dataclass(frozen=True, eq=False)
class RandomOptimum(Optimum):
    problem: RandomProblem
    refinement: Refinement = field(kw_only=True)
    without_effects: Optimum = field(kw_only=True)
    zero_entries: Array = field(kw_only=True)
    """The entries of the triangular factor that vanish. They are not among the free ones."""

    @property
    def bound_parameters(self) -> Array:
        basis, values = self.problem.basis, self.estimates[self.problem.basis.own]
        zero = values[: len(basis.effects)] == 0
        of_pairs = [zero[a] or zero[b] for a, b in basis.effects.pairs]
        extreme = np.append(zero, np.array(of_pairs, bool) | (np.abs(values[len(zero) :]) == 1))
        return np.append(self.at_bound, basis.own[extreme])

    @cached_property
    def estimates(self) -> Array:
        estimates = self.problem.basis.estimates(self.theta).clip(*self.problem.limits)
        if limit := self.without_effects.limit:  # the same part along the separation is left out
            plain = self.without_effects
            along = plain.problem.basis.to_user(plain.theta) - limit.finite_part
            estimates[: len(along)] -= along
        return estimates


def _ladder(problem: RandomProblem) -> Iterator[tuple[int, ...]]:
    """Yield the points of each factor, from the coarsest rule to the finest that is affordable."""
    sizes = [own.stop - own.start for own in problem.basis.effects.of_factors]
    ladders = [_LADDERS.get(size, _SOBOL_LADDER) for size in sizes]
    ladders[:-1] = [_OUTER_LADDER if own is _LADDERS[1] else own for own in ladders[:-1]]
    for rung, points in enumerate(zip(*ladders, strict=False)):
        if rung > 1 and math.prod(_totals(sizes, points)) > _MOST_POINTS:
            return
        yield points


def _totals(sizes: list[int], points: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(rule.size for rule in map(adaptive_rule, sizes, points))


def _is_near_zero(problem: RandomProblem, objective: IntegratedLikelihood, found: Climb) -> bool:
    """Say whether a variance is within reach of zero, where the Hessian changes fast."""
    on_diagonal = np.isin(objective.free, problem.basis.own[: len(problem.basis.effects)])
    sizes = np.abs(found.theta[on_diagonal])
    return bool(((sizes < 2 * found.std_errors()[on_diagonal]) & (sizes > _ZERO)).any())


def _refined(
    objective: IntegratedLikelihood, problem: RandomProblem, theta: Array, most: int | None
) -> tuple[Climb, Refinement]:
    quadrature = objective.integrator
    assert isinstance(quadrature, Quadrature)
    sizes = [level.centres.shape[1] for level in quadrature.levels]
    by_sobol = max(sizes) > MOST_PRODUCT_DIMENSIONS
    still = _STILL_BY_SOBOL if len(problem.basis.effects) > MOST_PRODUCT_DIMENSIONS else _STILL
    last, change, trace = None, math.inf, list[Iteration]()
    measured_at = 0
    for quadrature.points in _ladder(problem):
        if not by_sobol:
            found = climb(objective, theta, 2.5 * still, most)
        elif last is None:
            found = climb(objective, theta, 0.5, most)
        else:
            # A Hessian costs four gradients, and needs fewer points: each fourfold rise gets one.
            reused = last.status == Status.CONVERGED and quadrature.n_points < 4 * measured_at
            measured_at = measured_at if reused else quadrature.n_points
            found = climb(
                objective, theta, 0.6, most, FirstHessian(last.hessian if reused else None)
            )
            if found.status != Status.CONVERGED or _is_near_zero(problem, objective, found):
                found = climb(objective, theta, 0.25, most)
        trace += found.trace
        if found.status == Status.UNDEFINED:
            break
        if last and last.status == found.status == Status.CONVERGED:
            change = found.distance_from(last)
            allowed = _STILL_VALUE * problem.unit + 3e-6 * abs(found.value)
            steady = by_sobol or abs(found.value - last.value) < allowed
            if change < still and steady:
                break
        if found.status == Status.DIVERGING and last and last.status == Status.DIVERGING:
            break
        last, theta = found, theta if found.status == Status.DIVERGING else found.theta
    refinement = Refinement(_totals(sizes, quadrature.points), change, change < still)
    return found._replace(trace=trace), refinement


def _maximum(
    objective: IntegratedLikelihood, problem: RandomProblem, theta: Array, most: int | None
) -> tuple[Climb, Refinement]:
    integrator, precise = objective.integrator, problem.totals.n_rows <= _FEW_ROWS
    if not isinstance(integrator, Quadrature):
        near = climb(objective, theta, 0.03, most, hessians=EveryHessian(exact=False))
        if near.status not in (Status.CONVERGED, Status.STALLED):
            return near, Refinement(())
        found = climb(objective, near.theta, 1e-3 if precise else 0.1, most)
        return found._replace(trace=near.trace + found.trace), Refinement(())
    if problem.points:
        sizes = [level.centres.shape[1] for level in integrator.levels]
        integrator.points = (problem.points,) * len(sizes)
        return climb(objective, theta, 1e-3, most), Refinement(_totals(sizes, integrator.points))
    found, refinement = _refined(objective, problem, theta, most)
    if found.status == Status.CONVERGED and precise and len(problem.basis.effects) <= 2:
        polished = climb(objective, found.theta, 1e-3, most)
        if polished.status == Status.CONVERGED:
            found = polished._replace(trace=found.trace + polished.trace)
    return found, refinement


def _vanishing(problem: RandomProblem, found: Climb, free: Array) -> Array:
    """Return the entries of the triangular factor's columns that are on their way to zero."""
    basis, theta, ahead = problem.basis, np.zeros(problem.basis.size), np.zeros(problem.basis.size)
    theta[free], ahead[free] = found.theta, found.theta - found.step
    now, before = (np.linalg.norm(basis.factor(vector), axis=0) for vector in (theta, ahead))
    # Near zero the likelihood is a parabola, and a Newton step goes nearly all the way.
    vanishing = (now < _ZERO) | (now < 0.2 * before)
    return np.intersect1d(basis.own[vanishing[basis.entries[1]]], free)


def _padded(limit: Limit | None, count: int) -> Limit | None:
    if limit is None:
        return None
    vectors = ("infinite", "signs", "direction", "finite_part")
    changes = {name: np.pad(getattr(limit, name), (0, count)) for name in vectors}
    edges = limit.edges and Edges(np.pad(limit.edges.directions, [(0, count), (0, 0)]))
    return replace(limit, **changes, edges=edges)


@find_optimum.register
def _find_random_optimum(
    problem: RandomProblem,
    solver: SolverSettings,
    *,
    firth: bool = False,
    start: Array | None = None,
    hessian: Array | None = None,
) -> Optimum:
    """Start from the fit with no random effects, whose aliasing and separation carry over."""
    plain, basis, grouping = (
        find_optimum(problem.fixed, SolverSettings()),
        problem.basis,
        problem.grouping,
    )
    if plain.status != Status.CONVERGED:
        return plain
    theta = basis.starting(plain.theta)
    free = np.concatenate([np.union1d(plain.free, plain.at_bound), basis.own])
    if start is None and problem.fixed.given_start is not None:
        given = np.flatnonzero(~np.isnan(np.asarray(problem.starting_values)))
        theta[given] = basis.starting(problem.fixed.given_start)[given]
    elif start is not None:
        theta[free] = start[free]
        diagonal = basis.own[: len(basis.effects)]  # zero is stationary, and could not be left
        theta[diagonal] = np.where(np.abs(theta[diagonal]) < 0.05, 0.05, theta[diagonal])
    theta[problem.held], free = 0.0, np.setdiff1d(free, problem.held)
    # A parameter that is pinned under separation still adds its value to the rows that are left.
    linear = np.setdiff1d(problem.fixed.free, basis.means)
    stacks = grouping.stacks(problem.fixed, linear, plain.limit.closed if plain.limit else None)
    integrator = (
        grouping.laplace(stacks) if problem.points == 1 else grouping.quadrature(stacks, ())
    )
    problem = replace(problem, integrator=integrator, linear=linear)
    objective = problem.objective(free, theta)
    with one_thread(problem.points != 1):
        found, refinement = _maximum(objective, problem, theta[free], solver.max_iterations)
        zeros = _vanishing(problem, found, free) if found.status == Status.CONVERGED else free[:0]
        theta[free] = found.theta
        if len(zeros):
            theta[zeros], free = 0.0, np.setdiff1d(free, zeros)
            objective = replace(objective, free=free, held=theta)
            rest = climb(objective, theta[free], 1e-3, solver.max_iterations)
            theta[free], found = rest.theta, rest._replace(trace=found.trace + rest.trace)
    inside = problem.inside_limits(free, theta)
    fitted = replace(problem, basis=replace(basis, around=theta), integrator=objective.integrator)
    return RandomOptimum(
        fitted,
        free[inside],
        theta,
        found.status,
        -found.value,
        0.0,
        found.hessian[np.ix_(inside, inside)],
        found.step[inside],
        found.trace,
        "newton",
        _padded(plain.limit, len(basis.own)),
        at_bound=free[~inside],
        zero_entries=zeros,
        refinement=refinement,
        without_effects=plain,
    )
