"""Builds a problem with absorbed factors, and finds its optimum on behalf of `find_optimum`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.blas import one_thread
from jaxlogit.core.basis import Basis
from jaxlogit.core.devices import place
from jaxlogit.design.matrix import Observations
from jaxlogit.errors import InputError
from jaxlogit.estimation.absorbed.bias import leading_bias
from jaxlogit.estimation.absorbed.connections import connections_of
from jaxlogit.estimation.absorbed.loading import load_panel
from jaxlogit.estimation.absorbed.newton import Newton
from jaxlogit.estimation.absorbed.panel import State
from jaxlogit.estimation.absorbed.problem import AbsorbedProblem, Memory, Reached, UnpackedRows
from jaxlogit.estimation.absorbed.separation import Climb, LimitSearch, Separation
from jaxlogit.estimation.null import null_log_likelihood
from jaxlogit.estimation.optimum import Optimum, find_optimum
from jaxlogit.estimation.problem import Totals
from jaxlogit.estimation.separation.limit import Limit
from jaxlogit.estimation.separation.margins import Closed
from jaxlogit.likelihoods.family import Family
from jaxlogit.settings import SolverSettings
from jaxlogit.solvers.result import Status
from jaxlogit.tables.batches import Batches

# Each sign takes a fit of its own. With more infinite parameters, those of levels are the usual ones.
_MOST_SIGNS_TESTED = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedOptimum(Optimum):
    """Under a bias correction, `log_likelihood` is still the maximum, and all else is corrected."""

    problem: AbsorbedProblem
    separation: Separation | None = None
    uncorrected: Array | None = None
    """The whole vector before a bias correction."""

    @property
    def reached(self) -> Reached:
        return self.problem.reached(self.free, self.theta)


def build_absorbed_problem(
    batches: Batches[Observations],
    totals: Totals,
    family: Family,
    used: Array,
    codes: Sequence[Array],
    sides: Array,
    corrects_bias: bool = False,
) -> AbsorbedProblem:
    """Copy the rows and examine their columns. Each factor's `codes` count from 0 with no gaps."""
    sizes = [int(own.max()) + 1 for own in codes]
    by_size = np.argsort([-size for size in sizes], kind="stable").tolist()
    panel, scale, squares = load_panel(
        batches, family, [codes[k] for k in by_size], [sizes[k] for k in by_size], sides
    )
    connections = connections_of(panel.factors, panel.sides)
    if not connections.informative.any():
        raise InputError(
            "the absorbed effects alone give every row's outcome, so nothing is left to estimate. "
            "Absorb fewer factors.",
            "model.formula",
        )
    if not connections.informative.all():
        panel = panel.weighted(connections.informative.astype(float))
    basis = Basis.centred(family, used.shape[1], panel.dense_positions, np.zeros(1))
    rows = UnpackedRows(
        Batches([]), place("cpu", 0), totals.n_rows, 0, panel.offset is not None, range(0)
    )
    problem = AbsorbedProblem(
        batches,
        totals,
        rows,
        None,
        replace(basis, scale=scale),
        used,
        {},
        squares,
        panel=panel,
        connections=connections,
        formula_order=np.argsort(by_size).tolist(),
        corrects_bias=corrects_bias,
    )
    with one_thread(len(panel.blocks) > 1):
        return problem.restricted(used)


@null_log_likelihood.register
def _of_effects_alone(problem: AbsorbedProblem) -> float | None:
    value = problem.null_fit()[1]
    return None if np.isnan(value) else value


@find_optimum.register
def _find_absorbed_optimum(
    problem: AbsorbedProblem,
    solver: SolverSettings,
    *,
    firth: bool = False,
    start: Array | None = None,
    hessian: Array | None = None,
) -> Optimum:
    with one_thread(len(problem.panel.blocks) > 1):  # each core has its own blocks of rows
        newton = Newton(
            problem.panel, problem.free, problem.unit, solver.tolerance, solver.max_iterations
        )
        search, theta = LimitSearch(newton, problem.squares), problem.null_fit()[0].theta.copy()
        given = problem.given_start if start is None else start
        if given is None:
            climb = search.run(problem.null_fit()[0], problem.memory.take_opening)
        else:
            theta[problem.free] = given[problem.free]
            climb = search.run(problem.guess(theta))
        if climb.ascent.status != Status.CONVERGED and start is not None:
            climb = search.run(problem.null_fit()[0])  # a warm start may fail where this would not
        optimum = _optimum(problem, search, climb)
        corrects = problem.corrects_bias and optimum.status == Status.CONVERGED
        return _corrected(optimum) if corrects else optimum


def _optimum(problem: AbsorbedProblem, search: LimitSearch, climb: Climb) -> AbsorbedOptimum:
    ascent, panel, entries, separation = climb
    status, limit, hessian = ascent.status, None, None
    unidentified = np.zeros(0, int)
    if separation and status == Status.CONVERGED:
        infinite = np.zeros(problem.layout.size, bool)
        for null in separation.columns.null.values():
            infinite |= null.theta != 0
        if infinite.any() and not problem.is_convex:  # only a concave likelihood has such a limit
            status, unidentified = Status.DIVERGING, np.flatnonzero(infinite)
        elif infinite.any():
            limit = _limit(problem, search, climb, infinite)
        problem = replace(problem, panel=panel, memory=Memory())
    if ascent.elimination is not None:
        elimination = ascent.elimination.refined()
        hessian = elimination.information
        problem.memory.reached = Reached(ascent.state, entries, elimination)
    return AbsorbedOptimum(
        free=entries,
        theta=ascent.state.theta,
        status=status,
        log_likelihood=ascent.value,
        penalty=0.0,
        hessian=hessian,
        step=ascent.step.theta[entries],
        trace=ascent.trace,
        method="newton",
        limit=limit,
        unidentified=unidentified,
        problem=problem,
        separation=separation,
    )


def _limit(problem: AbsorbedProblem, search: LimitSearch, climb: Climb, infinite: Array) -> Limit:
    separation, panel, family = climb.separation, climb.panel, problem.family
    assert separation is not None
    direction = problem.basis.to_user(separation.direction.theta) * infinite
    signs = np.sign(direction)
    if np.count_nonzero(infinite) <= _MOST_SIGNS_TESTED:
        for entry in np.flatnonzero(infinite).tolist():
            if search.sign_is_open(entry, separation, problem.null_fit()[0]):
                signs[entry] = 0.0
    positions = np.flatnonzero(panel.unsorted(separation.closed))
    outcomes = panel.unsorted(family.response.sole_class(panel.y, panel.columns))[positions]
    closed = Closed(positions, outcomes, np.asarray(family.contrasts[outcomes].any(axis=2)))
    finite_part = problem.basis.to_user(climb.ascent.state.theta)
    return Limit(closed, infinite, signs, direction, finite_part, None)


def _corrected(optimum: AbsorbedOptimum) -> AbsorbedOptimum:
    """Subtract the leading bias, and fit the effects again for the parameters that are left."""
    problem, free, theta = optimum.problem, optimum.free, optimum.theta.copy()
    state: State = optimum.reached.state
    theta[free] -= leading_bias(problem.panel, state, free).parameters
    found = problem.at(free, theta)
    if found is None:
        return replace(optimum, status=Status.UNDEFINED, uncorrected=optimum.theta)
    problem.memory.reached = found[0]
    limit = optimum.limit and replace(optimum.limit, finite_part=problem.basis.to_user(theta))
    hessian = found[0].elimination.information
    return replace(optimum, theta=theta, hessian=hessian, limit=limit, uncorrected=optimum.theta)
