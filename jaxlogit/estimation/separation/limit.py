"""Decides separation exactly, and fits the limit of a separated model.

Newton's last step certifies most fits as finite at no cost. When it does not, the margins that it
pushes outwards are closed until the others have a certified optimum. Any direction of separation
then leaves those others unchanged, and a small programme finds which closed margins it can raise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.rank import residual_vectors, unexplained_shares
from jaxlogit.estimation.separation.cone import Cone, find_cone
from jaxlogit.estimation.separation.edges import Edges
from jaxlogit.estimation.separation.margins import Closed, Suspects, limit_problem, widen
from jaxlogit.solvers.curvature import DenseCurvature
from jaxlogit.solvers.result import Result, Status

_DEPENDENT = 1e-11
# The intercept barely counts towards a direction's length, as in a support vector machine.
_INTERCEPT_WEIGHT = 1e-3


@dataclass(frozen=True, eq=False)
class Attempt:
    """One run of a solver over the entries `free`. `theta` is the whole vector where it ended."""

    problem: Problem
    free: Array
    theta: Array
    result: Result


Solve = Callable[[Problem, Array, Array, bool], Attempt]
"""Runs a solver, given a problem, the free entries, a start, and whether an optimum must exist."""


@dataclass(frozen=True, eq=False)
class Limit:
    """How a separated fit goes to infinity. Vectors are on the user's columns."""

    closed: Closed
    infinite: Array
    signs: Array
    """1 or -1 for each infinite entry, and 0 where the data leave its sign open."""
    direction: Array
    """The maximum-margin direction, along which each closed margin is at least 1."""
    finite_part: Array
    edges: Edges | None
    """Where several levels, and no numbers, separate the data."""


def resolve_separation(
    attempt: Attempt, loose: Array, solve: Solve
) -> tuple[Attempt, Limit | None]:
    """Finish an attempt that seemed to diverge. Only the entries in `loose` can go to infinity."""
    problem, free = attempt.problem, attempt.free
    closed, span = Closed.none(problem.family), np.zeros((problem.basis.size, 0))
    trace = list(attempt.result.trace)

    def run(problem: Problem, free: Array, theta: Array, optimum_exists: bool) -> Attempt:
        ran = solve(problem, free, theta, optimum_exists)
        trace.extend(ran.result.trace[bool(trace) :])
        return replace(ran, result=replace(ran.result, trace=trace))

    def run_limit(closed: Closed, theta: Array, optimum_exists: bool) -> tuple[Attempt, Array]:
        limit = limit_problem(problem, closed)
        pinned, span = _flat_directions(limit, np.intersect1d(free, loose))
        return run(limit, np.setdiff1d(free, pinned), theta, optimum_exists), span

    while attempt.result.status in (Status.DIVERGING, Status.STALLED):
        step = np.zeros_like(attempt.theta)
        step[attempt.free] = attempt.result.step
        wider = widen(problem, closed, attempt.theta, step, attempt.result.singular)
        if wider is closed:
            attempt = run(attempt.problem, attempt.free, attempt.theta, True)
            break
        closed = wider
        attempt, span = run_limit(closed, attempt.theta, optimum_exists=False)
    if attempt.result.status != Status.CONVERGED or not closed.count(problem):
        return attempt, None

    basis, suspects = problem.basis, Suspects(problem, closed)
    cone, edges, spread = _cone_of_levels(problem, suspects, span), None, None
    if cone is None or (edges := cone.edges()) is None:
        spread = _Spread.of(problem, free)
        cone = find_cone(suspects, len(suspects), span, spread.about_the_mean)
    if cone is None:
        return run(problem, free, _feasible(problem, free, attempt.theta), True), None
    if not cone.strict.all():
        closed = suspects.confirmed(cone.strict)
        attempt, _ = run_limit(closed, attempt.theta, optimum_exists=True)

    plain = np.linalg.qr(cone.span)[0]
    plain[np.abs(plain) < 1e-9] = 0.0
    # An entry is a sum of terms, and is zero if they cancel to rounding.
    mapping = basis.to_user(
        np.equal.outer(np.arange(basis.size), np.flatnonzero(plain.any(axis=1)))
    )
    moving = plain[plain.any(axis=1)]
    infinite = np.abs(mapping @ moving).max(axis=1) > 1e-8 * (np.abs(mapping) @ np.abs(moving)).max(
        axis=1
    )
    signs = np.zeros(basis.size)
    signs[infinite] = cone.signs(basis.to_user(cone.span)[infinite])
    direction = basis.to_user(cone.span @ cone.direction) * infinite
    along = spread.nearest(plain, attempt.theta) if spread else plain.T @ attempt.theta
    finite_part = basis.to_user(attempt.theta - plain @ along)
    several = None
    if edges is not None and edges.shape[1] > 1:
        several = Edges.of(basis.to_user(edges) * infinite[:, None])
    return attempt, Limit(closed, infinite, signs, direction, finite_part, several)


def _cone_of_levels(problem: Problem, suspects: Suspects, span: Array) -> Cone | None:
    """Return the cone if only levels can separate, and each margin belongs to a single row."""
    numbers = np.isin(problem.layout.column, suspects.design.dense_positions)
    if not span.size or suspects.other is not None:
        return None
    if np.abs(np.linalg.qr(span)[0][numbers]).max(initial=0.0) > 1e-9:
        return None
    return find_cone(suspects, len(suspects), span, lambda directions: directions)


@dataclass(frozen=True, eq=False)
class _Spread:
    """Measures a direction by how far it moves the rows' predictors, whatever their coding."""

    entries: Array
    """The free ones, with the intercepts first."""
    n_intercepts: int
    root: Array
    """An upper triangle whose square is the information of a model with no slopes."""

    @classmethod
    def of(cls, problem: Problem, free: Array) -> "_Spread":
        start, slopes = problem.start, problem.layout.is_slope[free]
        hessian = problem.objective(free, start)(start[free], Order.EXACT).hessian
        assert hessian is not None
        order = np.argsort(slopes, kind="stable")
        mean = hessian[np.ix_(order, order)] / problem.totals.weight
        return cls(free[order], int((~slopes).sum()), np.triu(DenseCurvature(mean).lower.T))

    def about_the_mean(self, directions: Array) -> Array:
        measured = self.root @ directions[self.entries]
        measured[: self.n_intercepts] *= _INTERCEPT_WEIGHT
        return measured

    def nearest(self, span: Array, theta: Array) -> Array:
        """Return the combination of the columns of `span` that is nearest to `theta`."""
        return np.linalg.lstsq(self.root @ span[self.entries], self.root @ theta[self.entries])[0]


def _feasible(problem: Problem, free: Array, theta: Array) -> Array:
    """Return `theta`, or the start if the margins that were closed make `theta` the worse."""
    values = [
        problem.objective(free, t)(t[free], Order.GRADIENT).value for t in (theta, problem.start)
    ]
    return theta if values[0] <= values[1] else problem.start


def _flat_directions(problem: Problem, entries: Array) -> tuple[Array, Array]:
    """Return the directions that change no open margin, and one entry to hold still for each."""
    hessian = problem.objective(entries, problem.start)(problem.start[entries], Order.EXACT).hessian
    assert hessian is not None
    informed = problem.family.unit.has_information(hessian.diagonal(), problem.totals.weight)
    hessian[np.diag_indices_from(hessian)] *= informed
    kept = unexplained_shares(hessian, _DEPENDENT) >= _DEPENDENT
    span = np.zeros((problem.basis.size, np.count_nonzero(~kept)))
    span[entries] = residual_vectors(hessian, np.flatnonzero(kept), np.flatnonzero(~kept))
    return entries[~kept], span
