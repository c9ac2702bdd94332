"""Maximises an integrated likelihood, with ever more points until the estimates stand still."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.random.climb import Climb, EveryHessian, FirstHessian, climb
from jaxlogit.estimation.random.problem import IntegratedLikelihood, RandomProblem
from jaxlogit.estimation.random.quadrature import CHEAP_HESSIAN, Quadrature
from jaxlogit.likelihoods.latent.quadrature import (
    MOST_PRODUCT_DIMENSIONS,
    adaptive_rule,
    spherical_size,
)
from jaxlogit.solvers.result import Iteration, Status

# The points along each dimension, by the number of dimensions.
_LADDERS = {
    1: (5, 7, 11, 17, 25, 41, 65, 101, 151, 231),
    2: (3, 5, 7, 11, 15, 21, 31, 45, 65, 91, 127, 171),
    3: (3, 5, 7, 9, 13, 17, 23, 29),
}
_OUTER_LADDER = (3, 5, 7, 9, 13, 17, 23, 31, 41, 55)
_FEWEST_ON_SPHERES, _DOUBLINGS = 64, 8
# If so many spherical rules have not settled a fit, its posteriors are too skewed for their modes.
_PLAIN_RUNGS = 3
# The errors of groups' Hessians cancel, so many groups need fewer points each for theirs.
_POINTS_FOR_A_HESSIAN, _IN_ALL_GROUPS = 400, 80_000
# A Hessian serves for up to so many times its points. It holds within so many standard errors of its
# place, and where those are tiny, within so much on the scale of the predictor.
_HESSIAN_SERVES, _REACH_IN_STD_ERRORS, _LEAST_REACH = 8, 0.3, 0.01
_MOST_STEPS_TO_APPROACH = 15
# With so many groups for each parameter, the covariance of their scores can stand in for a Hessian.
_GROUPS_FOR_SCORES = 2
_MOST_POINTS = 25_000
# How far a finer rule may move the estimates, in standard errors, and the log-likelihood.
_STILL, _STILL_IN_MANY, _STILL_VALUE = 0.02, 0.1, 0.05
# Up to this many rows, a pass costs so little that Newton goes on until nothing is left.
_FEW_ROWS = 5_000


class Refinement(NamedTuple):
    """How the likelihood was integrated."""

    points: tuple[int, ...]
    """For each factor, in all its dimensions together. Empty for Laplace's approximation."""
    change: float | None = None
    """The most that the last refinement moved an estimate or a standard error, in standard errors."""
    settled: bool = True


def accuracy(problem: RandomProblem) -> float:
    """Return how far a finer rule may move an estimate, in standard errors."""
    return _STILL_IN_MANY if len(problem.basis.effects) > MOST_PRODUCT_DIMENSIONS else _STILL


def _rungs(dimensions: int) -> tuple[int, ...]:
    if dimensions in _LADDERS:
        return _LADDERS[dimensions]
    fewest = spherical_size(dimensions, _FEWEST_ON_SPHERES)
    return tuple(fewest << doublings for doublings in range(_DOUBLINGS + 1))


def _ladder(problem: RandomProblem) -> Iterator[tuple[int, ...]]:
    """Yield the points of each factor, from the coarsest rule to the finest that is affordable."""
    sizes = [own.stop - own.start for own in problem.basis.effects.of_factors]
    ladders = list(map(_rungs, sizes))
    ladders[:-1] = [_OUTER_LADDER if own is _LADDERS[1] else own for own in ladders[:-1]]
    for rung, points in enumerate(zip(*ladders, strict=False)):
        if rung > 1 and math.prod(_totals(sizes, points)) > _MOST_POINTS:
            return
        yield points


def _totals(sizes: list[int], points: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(rule.size for rule in map(adaptive_rule, sizes, points))


def _is_spherical(quadrature: Quadrature) -> bool:
    return max(level.centres.shape[1] for level in quadrature.levels) > MOST_PRODUCT_DIMENSIONS


def _cheapest_hessians(objective: IntegratedLikelihood) -> EveryHessian:
    integrator = objective.integrator
    if not isinstance(integrator, Quadrature):
        return EveryHessian(exact=False)
    few_groups = len(integrator.weights) < _GROUPS_FOR_SCORES * len(objective.free)
    return EveryHessian(exact=few_groups or not _is_spherical(integrator))


@dataclass(eq=False)
class _ManyEffectClimbs:
    """Climbs with one spherical rule after another, and with as few costly Hessians as it can."""

    objective: IntegratedLikelihood
    problem: RandomProblem
    most: int | None
    measured_with: int = 0
    """The points of the last exact Hessian, or 0 if none still holds."""
    measured_at: Array = field(init=False)

    def __call__(self, theta: Array, points: int, last: Climb | None) -> Climb:
        objective, most = self.objective, self.most
        needed = min(_POINTS_FOR_A_HESSIAN, _IN_ALL_GROUPS / len(objective.integrator.weights))
        can_measure = last is not None and points >= needed
        if not can_measure:
            found = climb(objective, theta, 0.5, most, _cheapest_hessians(objective))
            if found.status == Status.CONVERGED or last is None:
                return found
        elif last is not None and last.status == Status.CONVERGED:
            found = self._with_one_hessian(last, points)
            if found.status == Status.CONVERGED and not self._is_near_zero(found):
                return found
        found = climb(objective, theta, 0.25, most)
        self.measured_with, self.measured_at = points if can_measure else 0, found.theta
        return found

    def _with_one_hessian(self, last: Climb, points: int) -> Climb:
        is_cheap = points * len(self.objective.integrator.weights) <= CHEAP_HESSIAN
        holds = points <= _HESSIAN_SERVES * self.measured_with and not is_cheap
        if not holds:
            self.measured_with, self.measured_at = points, last.theta
        hessians = FirstHessian(last.hessian if holds else None)
        found = climb(self.objective, last.theta, 0.6, self.most, hessians)
        if found.status == Status.CONVERGED:
            reach = np.maximum(_REACH_IN_STD_ERRORS * found.std_errors(), _LEAST_REACH)
            if (np.abs(found.theta - self.measured_at) > reach).any():
                self.measured_with = 0
        return found

    def _is_near_zero(self, found: Climb) -> bool:
        """Say whether a variance is so near zero that the Hessian changes fast."""
        basis = self.problem.basis
        on_diagonal = np.isin(self.objective.free, basis.own[: len(basis.effects)])
        sizes = np.abs(found.theta[on_diagonal])
        moves = np.abs(found.step[on_diagonal]) > 0.1 * sizes
        return bool((moves & (sizes > 2 * _STILL_IN_MANY * found.std_errors()[on_diagonal])).any())


def _refined(
    objective: IntegratedLikelihood, problem: RandomProblem, theta: Array, most: int | None
) -> tuple[Climb, Refinement]:
    quadrature = objective.integrator
    assert isinstance(quadrature, Quadrature)
    sizes = [level.centres.shape[1] for level in quadrature.levels]
    many = _ManyEffectClimbs(objective, problem, most) if _is_spherical(quadrature) else None
    still = accuracy(problem)
    tolerance = 2.5 * still  # of the last step, which is taken and leaves far less
    last, change, trace = None, math.inf, list[Iteration]()
    n_diverged = 0
    for rung, points in enumerate(_ladder(problem)):
        is_skewed = many and len(sizes) == 1 and rung >= _PLAIN_RUNGS
        if is_skewed and last and last.status == Status.CONVERGED:
            quadrature.follow_skews(objective.parameters(theta))
        quadrature.points = points
        found = many(theta, max(points), last) if many else climb(objective, theta, tolerance, most)
        trace += found.trace
        if found.status == Status.UNDEFINED:
            break
        if last and last.status == found.status == Status.CONVERGED:
            change = found.change_from(last)
            allowed = _STILL_VALUE * problem.unit + 3e-6 * abs(found.value)
            steady = many.measured_with > 0 if many else abs(found.value - last.value) < allowed
            if change < still and steady:
                break
        # Too few points can make estimates run off that would not.
        n_diverged = n_diverged + 1 if found.status == Status.DIVERGING else 0
        if n_diverged == 4:
            break
        last, theta = found, theta if found.status == Status.DIVERGING else found.theta
    refinement = Refinement(_totals(sizes, quadrature.points), change, change < still)
    return found._replace(trace=trace), refinement


def approach(objective: IntegratedLikelihood, problem: RandomProblem, theta: Array) -> Climb:
    """Come near the maximum by the cheapest means, in a few steps."""
    if isinstance(objective.integrator, Quadrature):
        objective.integrator.points = next(_ladder(problem))
    return climb(objective, theta, 1.0, _MOST_STEPS_TO_APPROACH, _cheapest_hessians(objective))


def maximum(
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
    if found.status == Status.CONVERGED and precise:
        tolerance = 1e-3 if len(problem.basis.effects) <= 2 else accuracy(problem)
        polished = climb(objective, found.theta, tolerance, most)
        if polished.status == Status.CONVERGED:
            found = polished._replace(trace=found.trace + polished.trace)
    return found, refinement
