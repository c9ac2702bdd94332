"""Newton's method in the parameters and the effects together.

Early steps need only rough solves, and each solve starts from the last. The project's general loop
is not used, because a step's size here is that of the rows' predictors: the effects themselves may
shift between factors without any change of the model.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxlogit import progress
from jaxlogit.arrays import Array
from jaxlogit.estimation.absorbed.elimination import Elimination
from jaxlogit.estimation.absorbed.panel import Panel, State, Sums
from jaxlogit.solvers.curvature import DenseCurvature
from jaxlogit.solvers.newton import MAX_ITERATIONS
from jaxlogit.solvers.result import Iteration, Status

# In the linear predictor. The information is from before the last step, and so is off by about its
# typical size. What the step leaves in any row is about the square of its size there.
_TYPICAL_LAST_STEP, _LARGEST_LAST_STEP = 4e-7, 1e-4
# Beyond these, a step of a link could land where it is too flat to show the way back.
_LONGEST_LEVEL_STEP, _LONGEST_STEP = 2.5, 10.0
_ROUGH_SOLVE, _FINE_SOLVE = 3e-2, 1e-4
_MOST_TRIALS = 40
RUNNING_OFF = 0.02
"""A row whose step towards its own outcome stays this long may be separated."""


class Ascent(NamedTuple):
    """Where Newton's method ended."""

    status: Status
    state: State
    value: float
    step: State
    """The one that was taken last, or would be taken next."""
    elimination: Elimination | None
    trace: list[Iteration]


class _Proposal(NamedTuple):
    elimination: Elimination
    step: State
    decrement: float
    singular: bool

    @property
    def typical_size(self) -> float:
        """The root mean square of the rows' steps, weighted by their information."""
        total = self.elimination.sums.diagonal[: self.elimination.system.n_first].sum()
        return float(np.sqrt(max(self.decrement, 0.0) / max(total, 1e-300)))


class RowSteps(NamedTuple):
    """The furthest that a step moves any row: towards its own outcome, and in any other way."""

    towards: float
    otherwise: float

    @property
    def size(self) -> float:
        return max(self)


def margins(panel: Panel, step: State, rows: slice) -> Array:
    """Return how far a step moves rows towards their own outcome. A peaked row can only lose."""
    moves, sides = panel.predictor(step, rows), panel.sides[rows]
    gains = np.where(sides == 0, -np.abs(moves), moves * sides)
    return gains if panel.weights is None else gains * (panel.weights[rows] > 0)


def _row_steps(panel: Panel, step: State) -> RowSteps:
    def of_block(rows: slice) -> tuple[float, float]:
        gains = margins(panel, step, rows)
        return gains.max(), -gains.min()

    towards, otherwise = np.max(list(panel.each_block(of_block)), axis=0)
    ancillary = np.abs(panel.layout.ancillary(step.theta)).max(initial=0.0)
    return RowSteps(float(towards), float(max(otherwise, ancillary)))


@dataclass(frozen=True, eq=False)
class Newton:
    """Maximises the likelihood in the parameters `entries` and in all effects."""

    panel: Panel
    entries: Array
    unit: float
    """The weight of an ordinary row."""
    tolerance: float | None = None
    max_iterations: int | None = None
    value_tolerance: float = 0.0
    """With this, it stops once the value is known that well, and certifies nothing."""

    def _sums(self, state: State) -> tuple[Sums | None, bool]:
        """Return the sums, or None outside the likelihood's domain, and whether they are its own."""
        panel, family = self.panel, self.panel.family
        ancillary = panel.layout.ancillary(state.theta)
        if ((ancillary < family.limits[0]) | (ancillary > family.limits[1])).any():
            return None, True
        sums = panel.sums(panel.likelihood_terms(state), self.entries)
        if not np.isfinite(sums.value):
            return None, True
        if family.concave or (sums.diagonal >= 0).all():
            return sums, True
        return self._safeguarded(state), False

    def _safeguarded(self, state: State) -> Sums:
        return self.panel.sums(self.panel.likelihood_terms(state, safeguarded=True), self.entries)

    def _eliminated(self, sums: Sums, tolerance: float, earlier: Array | None) -> Elimination:
        longest = _LONGEST_LEVEL_STEP if self.panel.family.n_classes else np.inf
        return Elimination.of(self.panel.factors, sums, tolerance, earlier, longest)

    def _proposal(self, elimination: Elimination) -> _Proposal:
        theta, singular, gradient = np.zeros(self.panel.layout.size), False, elimination.gradient
        if len(self.entries):
            curvature = DenseCurvature(elimination.information)
            theta[self.entries], singular = curvature.solve(gradient), curvature.singular
        step = theta[self.entries]
        decrement = elimination.effects_decrement + float(gradient @ step)
        singular |= elimination.effects_decrement < -1e-12 * self.unit
        return _Proposal(
            elimination, State(theta, elimination.effects_step(step)), decrement, singular
        )

    def run(self, state: State, earlier: Array | None = None, patient: bool = False) -> Ascent:
        """Climb from `state`. `earlier` is as in `Elimination.of`.

        The status is `DIVERGING` when a step looks like a separating direction, which the caller
        has to check. A `patient` run says so only once the likelihood has stopped rising.
        """
        panel, trace = self.panel, list[Iteration]()
        sums, is_own = self._sums(state)
        if sums is None:
            return Ascent(Status.UNDEFINED, state, -np.inf, state, None, trace)
        tolerance, last_decrement = _ROUGH_SOLVE, np.inf
        typical_last_step = self.tolerance or _TYPICAL_LAST_STEP
        while True:
            value, proposal = sums.value, self._proposal(self._eliminated(sums, tolerance, earlier))
            if proposal.singular and is_own and not panel.family.concave:
                sums, is_own = self._safeguarded(state), False
                continue
            if proposal.typical_size <= typical_last_step:
                proposal = self._proposal(proposal.elimination.refined())
            elimination, step, decrement, singular = proposal
            typical, rows = proposal.typical_size, _row_steps(panel, step)
            trace.append(Iteration(-value, rows.size))
            progress.report(f"Newton iteration {len(trace)}, step {rows.size:.0e}")

            is_flat = decrement <= 1e-18 * max(self.unit, abs(value))
            is_short = typical <= typical_last_step and rows.size <= max(
                _LARGEST_LAST_STEP, typical_last_step
            )
            stalls = len(trace) > 3 and decrement > 0.2 * last_decrement
            # What a step leaves of the value is about its gain times the size of the next step.
            value_is_known = decrement * min(1.0, max(rows.size, tolerance)) < self.value_tolerance
            status = None
            if is_short or value_is_known or (is_flat and rows.towards < RUNNING_OFF):
                exists = self.value_tolerance or (is_own and not singular)
                status = Status.CONVERGED if exists else Status.DIVERGING
            elif is_flat or (stalls and not patient and _looks_separating(rows)):
                status = Status.DIVERGING
            elif len(trace) > (self.max_iterations or MAX_ITERATIONS):
                status = Status.OUT_OF_ITERATIONS
            if status == Status.CONVERGED:
                state, value = state.moved(step), value + decrement / 2
            if status is not None:
                return Ascent(status, state, value, step, elimination, trace)

            earlier, last_decrement = elimination.others, decrement
            tolerance = float(np.clip(typical, _FINE_SOLVE, _ROUGH_SOLVE))
            del sums, proposal, elimination  # two sets of sums are a fit's peak of memory
            moved = self._line_search(state, value, step, decrement, rows.size)
            if moved is None:
                return Ascent(Status.STALLED, state, value, step, None, trace)
            state, sums, is_own = moved

    def _line_search(
        self, state: State, value: float, step: State, decrement: float, size: float
    ) -> tuple[State, Sums, bool] | None:
        fraction = min(1.0, _LONGEST_STEP / size) if self.panel.family.n_classes else 1.0
        for _ in range(_MOST_TRIALS):
            trial = state.moved(step, fraction)
            sums, is_own = self._sums(trial)
            least = value + 1e-4 * fraction * decrement - 1e-12 * abs(value)
            if sums is not None and sums.value >= least:
                return trial, sums, is_own
            fraction *= 0.25 if sums is None else 0.5
        return None


def _looks_separating(rows: RowSteps) -> bool:
    return rows.towards >= RUNNING_OFF and rows.otherwise < 0.01 * rows.towards
