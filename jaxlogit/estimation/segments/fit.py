"""Fits latent classes from several seeded starts, since their likelihood has several maxima."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.blas import one_thread
from jaxlogit.core.basis import Basis
from jaxlogit.core.job import Order
from jaxlogit.errors import InputError
from jaxlogit.estimation.optimum import Optimum, find_optimum
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.random.climb import Climb, climb
from jaxlogit.estimation.random.grouping import one_for_each_group
from jaxlogit.estimation.random.latent import LatentProblem, field_values
from jaxlogit.estimation.random.tiles import Columns, GroupedRows, Stack, stacks_of
from jaxlogit.estimation.segments.mixture import MixtureLikelihood, SegmentBasis
from jaxlogit.likelihoods.layout import layout_of
from jaxlogit.settings import SolverSettings
from jaxlogit.settings.random_effects import Segments
from jaxlogit.solvers.curvature import DenseCurvature
from jaxlogit.solvers.result import Status
from jaxlogit.tables.batches import Batches
from jaxlogit.threads import parallel_map

_SCATTER = 0.5
_MOST_ITERATIONS = 150
# Starts whose log-likelihoods are this close have reached one maximum.
_SAME = 1e-3


@dataclass(frozen=True, eq=False)
class Units:
    """What belongs to one segment: a row, a matched set, or a level of a column. None is cut."""

    name: str
    codes: Array
    """The unit of each row."""
    covariates: Array
    columns: Array
    """Each unit's values of these columns of the design predict its segment."""
    weights: Array | None
    """Those that belong to the units, and not to their rows."""
    chosen: Segments


@dataclass(frozen=True, eq=False)
class SegmentProblem(LatentProblem):
    basis: SegmentBasis
    units: Units = field(kw_only=True)
    stacks: Batches[Stack] = field(kw_only=True)
    covariates: Array = field(kw_only=True)

    @classmethod
    def of(cls, fixed: Problem, units: Units, used: Array) -> "SegmentProblem":
        family, batches = replace(fixed.family, segments=units.chosen.count), fixed.batches
        kept = used[-1, units.columns]
        layout, x = layout_of(family, used.shape[1]), units.covariates[:, kept]
        indices = layout.coefficients(np.arange(layout.size))[1 - family.segments :]
        whitening = np.linalg.inv(np.linalg.qr(x / np.sqrt(len(x)), mode="r"))
        own = field_values(replace(fixed.basis, family=family), Basis)
        membership = indices[:, units.columns[kept]]
        basis = SegmentBasis(
            **own,
            plain=fixed.basis,
            membership=membership,
            whitening=whitening,
        )

        def grouped(number: int) -> GroupedRows:
            rows, first = batches[number], batches.first_rows[number]
            rows = rows if units.weights is None else replace(rows, weights=None)
            return GroupedRows(rows, units.codes[first : first + len(rows)], None)

        none = np.zeros((fixed.family.n_predictors, 0))
        columns = Columns(fixed.basis, fixed.free, np.zeros(0, int), none)
        stacks = stacks_of(batches.numbers().map(grouped), columns, fixed.totals.n_rows)
        values = field_values(fixed, Problem)
        values |= {"basis": basis, "used": used, "starting_values": None}
        return cls(**values, fixed=fixed, units=units, stacks=stacks, covariates=x @ whitening)

    def in_whole(self, plain: Array, others: float) -> Array:
        whole = np.full(self.basis.size, others)
        whole[self.basis.of_segments] = plain
        return whole

    @cached_property
    def start(self) -> Array:
        return self.in_whole(self.fixed.start, 0.0)

    def of_units(self, values: Array, what: str) -> Array:
        return one_for_each_group(
            self.units.codes, len(self.covariates), values, what, self.units.name
        )

    def objective(self, free: Array, held: Array) -> MixtureLikelihood:  # type: ignore[override]
        weights = (
            np.ones(len(self.covariates)) if self.units.weights is None else self.units.weights
        )
        if self.multiplicity is not None:
            weights = weights * self.of_units(self.multiplicity, "weights")
        return MixtureLikelihood(
            self.stacks,
            self.basis,
            self.fixed.free,
            self.covariates,
            weights,
            free=free,
            held=held,
            regulariser=self.regulariser,
            unit=self.unit,
        )

    def restricted(self, used: Array) -> "SegmentProblem":
        return self.of(
            self.fixed.restricted(used[: self.fixed.family.n_predictors]), self.units, used
        )

    def unit_scores(self, free: Array, theta: Array) -> Array:
        objective = self.objective(free, theta)
        return objective.of_units(theta[free], 1)[2] * objective.weights[:, None]


class Starts(NamedTuple):
    tried: int
    at_best: int
    higher: int
    """Those that passed the best maximum, on their way to estimates that are infinite."""


@dataclass(frozen=True, eq=False)
class SegmentOptimum(Optimum):
    problem: SegmentProblem
    starts: Starts = field(kw_only=True)

    @cached_property
    def posterior(self) -> Array:
        """Each unit's probability of each segment, given its outcomes."""
        return self.problem.objective(self.free, self.theta).of_units(self.theta[self.free], 1)[1]


def _scattered(problem: SegmentProblem, plain: Array, number: int) -> Array:
    """Return a start in which each segment is the plain fit, moved at random."""
    random, layout = (
        np.random.default_rng([problem.units.chosen.seed, number]),
        problem.fixed.layout,
    )
    theta, moving = np.zeros(problem.basis.size), np.zeros(layout.size, bool)
    moving[problem.fixed.free] = ~layout.is_ancillary[problem.fixed.free]
    for own in problem.basis.of_segments:
        moves = random.normal(size=layout.size) * moving * (_SCATTER + 0.3 * np.abs(plain))
        theta[own] = plain + moves + layout.is_cutpoint * random.normal(0, _SCATTER)
    return theta


def _largest_first(problem: SegmentProblem, objective: MixtureLikelihood, theta: Array) -> Array:
    basis, result = problem.basis, theta.copy()
    order = np.argsort(-objective.weights @ np.exp(objective.log_priors(theta)), kind="stable")
    scores = np.pad(theta[basis.membership], [(1, 0), (0, 0)])[order]
    result[basis.of_segments], result[basis.membership] = (
        theta[basis.of_segments[order]],
        scores[1:] - scores[0],
    )
    return result


@find_optimum.register
def _find_segments(
    problem: SegmentProblem,
    solver: SolverSettings,
    *,
    firth: bool = False,
    start: Array | None = None,
    hessian: Array | None = None,
) -> Optimum:
    """From a given `start` the segments keep their order, so that they can be compared with its."""
    free, most = problem.free, solver.max_iterations or _MOST_ITERATIONS
    if start is None:
        plain = find_optimum(problem.fixed, SolverSettings())
        if plain.limit:
            raise InputError(
                "the data are separated even without segments, so some coefficients are infinite in "
                "all of them. Fit without `segments` to see which, and remove or pool those terms.",
                "model.segments",
            )
        centre = plain.theta if plain.status == Status.CONVERGED else problem.fixed.start
        starts = [
            _scattered(problem, centre, number) for number in range(problem.units.chosen.starts)
        ]
    else:
        starts = [start]
    objective = problem.objective(free, np.zeros(problem.basis.size))

    def from_start(theta: Array) -> Climb:
        found = climb(objective, theta[free], 1e-4, most)
        inside = problem.inside_limits(free, objective.whole(found.theta))
        hessian = found.hessian[np.ix_(inside, inside)]
        is_isolated = found.status != Status.CONVERGED or _is_isolated(hessian)
        return found if is_isolated else found._replace(status=Status.DIVERGING)

    with one_thread():
        climbs = list(parallel_map(from_start, starts))
        best = min(climbs, key=lambda found: (found.status != Status.CONVERGED, found.value))
        theta = objective.whole(best.theta)
        theta = _largest_first(problem, objective, theta) if start is None else theta
        inside = problem.inside_limits(free, theta)
        point = problem.objective(free[inside], theta)(theta[free[inside]], Order.EXACT)
    gaps = np.array([found.value - best.value for found in climbs]) / problem.unit
    tally = Starts(len(climbs), int((np.abs(gaps) < _SAME).sum()), int((gaps < -_SAME).sum()))
    return SegmentOptimum(
        problem,
        free[inside],
        theta,
        best.status,
        -point.value,
        0.0,
        point.hessian,
        best.step[inside],
        best.trace,
        "newton",
        at_bound=free[~inside],
        starts=tally,
    )


def _is_isolated(hessian: Array) -> bool:
    """Say whether a maximum is a point. Two segments that are alike make a ridge of maxima."""
    return bool(
        (DenseCurvature(hessian).lower.diagonal() ** 2 > 1e-9 * hessian.diagonal().max()).all()
    )
