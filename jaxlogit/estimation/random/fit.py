"""The optimum of a model with random effects: its start, and variances that end at zero."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.blas import one_thread
from jaxlogit.estimation.optimum import Optimum, find_optimum
from jaxlogit.estimation.random.climb import Climb
from jaxlogit.estimation.random.coordinates import ATTENUATION
from jaxlogit.estimation.random.problem import RandomProblem
from jaxlogit.estimation.random.refinement import Refinement, accuracy, approach, maximum
from jaxlogit.estimation.separation.edges import Edges
from jaxlogit.estimation.separation.limit import Limit
from jaxlogit.settings import SolverSettings
from jaxlogit.solvers.result import Status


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


def _vanishing(problem: RandomProblem, found: Climb, free: Array) -> Array:
    """Return the entries of the factor's columns that are zero, as far as the integral can tell."""
    basis, ratios = problem.basis, np.zeros(problem.basis.size)
    ratios[free] = np.abs(found.theta) / np.minimum(found.std_errors(), 1.0)
    vanishing = basis.factor(ratios).max(axis=0) < accuracy(problem)
    return np.intersect1d(basis.own[vanishing[basis.entries[1]]], free)


def _padded(limit: Limit | None, count: int) -> Limit | None:
    if limit is None:
        return None
    vectors = ("infinite", "signs", "direction", "finite_part")
    changes: dict[str, Any] = {name: np.pad(getattr(limit, name), (0, count)) for name in vectors}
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
    theta = basis.starting(plain.theta, ATTENUATION if plain.problem.is_convex else 1.0)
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
        earlier = []
        if basis.effects.pairs and not len(problem.held):
            near = approach(objective, problem, theta[free])
            if near.status != Status.DIVERGING:
                basis, theta = basis.on_principal_axes(objective.whole(near.theta))
                problem, earlier = replace(problem, basis=basis), near.trace
                objective = problem.objective(free, theta)
        found, refinement = maximum(objective, problem, theta[free], solver.max_iterations)
        zeros = _vanishing(problem, found, free) if found.status == Status.CONVERGED else free[:0]
        theta[free] = found.theta
        # The likelihood is even in these, so the other estimates stay as they are.
        theta[zeros] = 0.0
    inside = problem.inside_limits(free, theta)
    at_bound, inside = free[~inside], inside & ~np.isin(free, zeros)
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
        earlier + found.trace,
        "newton",
        _padded(plain.limit, len(basis.own)),
        at_bound=at_bound,
        zero_entries=zeros,
        refinement=refinement,
        without_effects=plain,
    )
