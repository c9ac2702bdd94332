"""A problem whose objective is the likelihood with the absorbed effects at their best."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.core.objective import NegativeLogLikelihood, Point
from jaxlogit.core.rows import Rows
from jaxlogit.errors import InputError
from jaxlogit.estimation.absorbed.aliasing import examine
from jaxlogit.estimation.absorbed.connections import Connections, connections_of
from jaxlogit.estimation.absorbed.elimination import EXACT, Elimination
from jaxlogit.estimation.absorbed.factors import sums_by_code
from jaxlogit.estimation.absorbed.newton import Newton
from jaxlogit.estimation.absorbed.panel import Panel, State
from jaxlogit.estimation.absorbed.separation import LimitSearch
from jaxlogit.estimation.aliasing import Dependence
from jaxlogit.estimation.problem import Problem
from jaxlogit.solvers.result import Status

_MOST_CELLS = 2**21
_NULL_TOLERANCE = 1e-10


class UnpackedRows(Rows):
    """The kernels' sums know nothing of absorbed effects, so none may be taken by mistake."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "this is not available with absorbed factors. Write a factor of few levels as "
            "`C(name)` before the `|`, or do without.",
            "model.formula",
        )

    sum = map = changed = compile = _refuse


class Reached(NamedTuple):
    """Parameters with their best effects, and the quadratic model there in `entries`."""

    state: State
    entries: Array
    elimination: Elimination


@dataclass(eq=False)
class Memory:
    """What a problem's last fit found. It changes no result, and spares later work its search."""

    reached: Reached | None = None
    near: Reached | None = None
    """What was reached under other weights."""
    null: tuple[State, float] | None = None
    """The fit with no slopes, and its log-likelihood."""
    opening: Elimination | None = None
    """The model at the fit with no slopes, where examining the columns has left it."""

    def take_opening(self) -> Elimination | None:
        """Return `opening` and forget it, so that its memory is free after the first step."""
        opening, self.opening = self.opening, None
        return opening


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedProblem(Problem):
    """Its `squares` are as in `LoadedPanel`, and its `panel` gives uninformative rows no weight."""

    panel: Panel
    connections: Connections
    formula_order: Sequence[int]
    """Each factor of the formula, as the panel numbers them."""
    null_changes: dict[int, State] = field(default_factory=dict)
    """By aliased column, a change that raises its coefficient and moves no row."""
    corrects_bias: bool = False
    memory: Memory = field(default_factory=Memory)

    @cached_property
    def held_cutpoint(self) -> Array:
        """The first cutpoint, if there are any. The effects take its place, so it stays at zero."""
        return np.flatnonzero(self.layout.is_cutpoint)[:1]

    @cached_property
    def free(self) -> Array:
        return np.setdiff1d(super().free, self.held_cutpoint)

    @property
    def n_absorbed(self) -> int:
        return self.connections.rank

    @cached_property
    def _first_state(self) -> State:
        """No slopes, and effects that give every row the classes' shares."""
        z, factors = self.family.start(self.totals.class_shares), self.panel.factors
        theta, effects = self.layout.join(0.0, z[1:]), np.zeros(factors.n_levels)
        shift = theta[self.held_cutpoint].sum()
        theta[self.layout.is_cutpoint] -= shift
        effects[factors.slices[0]] = z[0] - shift
        if (offset := self.panel.offset) is not None:
            effects[factors.slices[0]] -= np.add.reduceat(offset, factors.starts[:-1]) / np.diff(
                factors.starts
            )
        return State(theta, effects)

    @cached_property
    def start(self) -> Array:
        return self._first_state.theta

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        lower, upper = self.family.limits
        return self.layout.join(-np.inf, lower), self.layout.join(np.inf, upper)

    def null_fit(self) -> tuple[State, float]:
        """Return the fit of the effects and the ancillary parameters, whose value may be NaN."""
        if self.memory.null is None:
            entries = self.free[self.layout.is_ancillary[self.free]]
            tolerance = _NULL_TOLERANCE * self.totals.weight
            newton = Newton(self.panel, entries, self.unit, value_tolerance=tolerance)
            ascent = newton.run(self._first_state, patient=True)
            found = ascent.status == Status.CONVERGED
            self.memory.null = (
                (ascent.state, ascent.value) if found else (self._first_state, np.nan)
            )
        return self.memory.null

    def guess(self, theta: Array) -> State:
        """Return `theta` with effects that should be near the best for it."""
        if (reached := self.memory.reached or self.memory.near) is None:
            return State(theta, self.null_fit()[0].effects)
        change = (theta - reached.state.theta)[reached.entries]
        if not change.any():
            return State(theta, reached.state.effects)
        moved = reached.elimination.projections(change[:, None])[:, 0]
        return State(theta, reached.state.effects - moved)

    def at(self, free: Array, theta: Array) -> tuple[Reached, float] | None:
        """Return the best effects for a whole vector, and the log-likelihood, or None if not found."""
        known = self.memory.reached or self.memory.near
        search = LimitSearch(Newton(self.panel, free[:0], self.unit), self.squares)
        climb = search.run(self.guess(theta))
        if climb.ascent.status != Status.CONVERGED:
            return None
        state, panel = climb.ascent.state, climb.panel
        sums = panel.sums(panel.likelihood_terms(state), free)
        alike = known is not None and np.array_equal(known.entries, free)
        earlier = known.elimination.others if known and alike else None
        return Reached(state, free, Elimination.of(panel.factors, sums, EXACT, earlier)), sums.value

    def reached(self, free: Array, theta: Array) -> Reached:
        """As `at`, for a point that is known to be a good one, such as the optimum."""
        known = self.memory.reached
        if (
            known
            and np.array_equal(known.entries, free)
            and np.array_equal(known.state.theta, theta)
        ):
            return known
        found = self.at(free, theta)
        assert found is not None
        return found[0]

    def objective(self, free: Array, held: Array) -> NegativeLogLikelihood:
        return Concentrated(self.rows, self.basis, free, held, self.unit, problem=self)

    def row_scores(self, reached: Reached) -> Callable[[slice], Array]:
        """Return the function that gives rows' scores, less what the effects take up of them."""
        panel, (columns, places) = self.panel, self.panel.split(reached.entries)
        terms, projections = (
            panel.likelihood_terms(reached.state),
            reached.elimination.projections(),
        )

        def of_block(rows: slice) -> Array:
            scores, net = terms(rows).scores, panel.factors.times(projections, rows)
            net[:, : len(columns)] -= panel.matrix(rows, columns)
            net *= -scores[0][:, None]
            net[:, len(columns) :] += scores[places].T
            return net

        return of_block

    def cluster_scores(
        self, free: Array, theta: Array, clusters: Array | None, count: int
    ) -> Iterator[Array]:
        scores = self.row_scores(self.reached(free, theta))
        return _totals_by_cluster(self.panel, scores, len(free), clusters, count)

    def restricted(self, used: Array) -> Self:
        slopes = np.flatnonzero(self.layout.join(used, False))
        panel, scale = self.panel, self.basis.scale
        # Where rows then have about equal information, this pass serves Newton's first step too.
        opens = self.is_convex and panel.offset is None and len(slopes) > 0
        terms = panel.likelihood_terms(self.null_fit()[0]) if opens else None
        columns = examine(panel, slopes, self.squares, terms)
        aliased, changes = {}, {}
        for entry, change in columns.null.items():
            column, own = int(self.layout.column[entry]), self.layout.coefficients(change.theta)[0]
            others = np.setdiff1d(np.flatnonzero(own), [column])
            size = float(np.abs(own) @ np.sqrt(self.squares) * scale[column])
            aliased[column] = Dependence(others, -own[others] / scale[others] * scale[column], size)
            changes[column] = change
        opens = opens and not aliased and not self.family.n_ancillary
        memory = Memory(null=self.memory.null, opening=columns.elimination if opens else None)
        return replace(self, used=used, aliased=aliased, null_changes=changes, memory=memory)

    def reweighted(self, multiplicity: Array) -> Self:
        panel, connections = self.panel.weighted(self.panel.sorted(multiplicity)), self.connections
        if not multiplicity.all():
            assert panel.weights is not None
            connections = connections_of(panel.factors, panel.sides, panel.weights > 0)
            panel = panel.weighted(connections.informative)
        whole = multiplicity if self.multiplicity is None else multiplicity * self.multiplicity
        memory = Memory(near=self.memory.reached or self.memory.near)
        return replace(
            self, panel=panel, connections=connections, multiplicity=whole, memory=memory
        )


def _totals_by_cluster(
    panel: Panel, of_block: Callable[[slice], Array], width: int, clusters: Array | None, count: int
) -> Iterator[Array]:
    """Yield the totals of the rows' values by cluster, as `Problem.cluster_scores` does."""
    numbers = panel.clusters if clusters is None else panel.sorted(clusters)
    assert numbers is not None
    at_once = max(1, _MOST_CELLS // max(width, 1))
    for first in range(0, count, at_once):
        totals = np.zeros((min(at_once, count - first), width))

        def block_totals(rows: slice, first: int = first, size: int = len(totals)) -> Any:
            own = numbers[rows].astype(np.int32) - first
            inside = (own >= 0) & (own < size)
            if not inside.any():
                return slice(0), 0.0
            values, own = of_block(rows) if inside.all() else of_block(rows)[inside], own[inside]
            low, high = int(own.min()), int(own.max()) + 1
            if high - low <= len(own):
                return slice(low, high), sums_by_code(own - low, high - low, values)
            present, codes = np.unique(own, return_inverse=True)
            return present, sums_by_code(codes, len(present), values)

        for places, sums in panel.each_block(block_totals):
            totals[places] += sums
        yield totals


@dataclass(frozen=True, eq=False)
class Concentrated(NegativeLogLikelihood):
    """The negative log-likelihood, with the effects at their best for each value of the parameters."""

    problem: AbsorbedProblem = field(kw_only=True)
    hessian_cost = 0.0  # finding the effects costs far more

    def __call__(self, theta: Array, order: Order) -> Point:
        found = self.problem.at(self.free, self.whole(theta))
        if found is None:
            return Point(np.inf, np.zeros(len(theta)), None)
        elimination = found[0].elimination
        # The columns are scaled to a mean square of 1, which bounds each of their values.
        reach = np.full(len(theta), np.sqrt(self.rows.n_rows))
        return Point(-found[1], -elimination.gradient, elimination.information.copy(), reach)
