"""Newton's method in the parameters and the effects together.

Early steps need only rough solves, and each solve starts from the last. The project's general loop
is not used, because a step's size here is that of the rows' predictors: the effects themselves may
shift between factors without any change of the model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxlogit import progress
from jaxlogit.arrays import Array
from jaxlogit.estimation.absorbed.elimination import Elimination
from jaxlogit.estimation.absorbed.panel import Panel, PanelSums, State
from jaxlogit.solvers.curvature import DenseCurvature
from jaxlogit.solvers.newton import MAX_ITERATIONS, TOLERANCE
from jaxlogit.solvers.result import Iteration, Status

# Of a typical row's last step. The information is from before that step, and so is off by about its
# size. What the step leaves in any row is about the square of its size there.
_TOLERANCE_WHEN_CHEAP = 4e-7
# Beyond these, a step of a link could land where it is too flat to show the way back.
_LONGEST_LEVEL_STEP, _LONGEST_STEP = 2.5, 10.0
_ROUGH_SOLVE, _FINE_SOLVE = 3e-2, 2e-3
_MOST_TRIALS = 40
_STEPS_BEFORE_A_CHECK = 20
RUNNING_OFF = 0.02
"""A row whose step towards its own outcome stays this long may be separated."""


Opening = Callable[[], Elimination | None]
"""Gives the quadratic model at the start, if that is known."""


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

    @property
    def look_separating(self) -> bool:
        return self.towards >= RUNNING_OFF and self.otherwise < 0.01 * self.towards


def margins(panel: Panel, step: State, rows: slice) -> Array:
    """Return how far a step moves rows towards their own outcome. A peaked row can only lose."""
    moves, sides = panel.predictor(step, rows), panel.sides[rows]
    gains = np.where(sides == 0, -np.abs(moves), moves * sides)
    return gains if panel.weights is None else gains * (panel.weights[rows] > 0)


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

    def _sums(self, state: State) -> tuple[PanelSums | None, bool]:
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

    def _safeguarded(self, state: State) -> PanelSums:
        return self.panel.sums(self.panel.likelihood_terms(state, safeguarded=True), self.entries)

    def _eliminated(self, sums: PanelSums, tolerance: float, earlier: Array | None) -> Elimination:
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

    def run(self, state: State, opening: Opening | None = None, patient: bool = False) -> Ascent:
        """Climb from `state`.

        The status is `DIVERGING` when a step looks like a separating direction, which the caller
        has to check. A `patient` run says so only once the likelihood has stopped rising.
        """
        panel, trace, elimination = self.panel, list[Iteration](), opening() if opening else None
        sums, is_own = (elimination.sums, True) if elimination else self._sums(state)
        if sums is None:
            return Ascent(Status.UNDEFINED, state, -np.inf, state, None, trace)
        tolerance, last_decrement, earlier = _ROUGH_SOLVE, np.inf, None
        while True:
            proposal = self._proposal(elimination or self._eliminated(sums, tolerance, earlier))
            if proposal.singular and is_own and not panel.family.concave:
                sums, is_own = self._safeguarded(state), False
                continue
            if proposal.typical_size <= self._last_step:
                proposal = self._proposal(proposal.elimination.refined())
            (elimination, step, decrement, _), value = proposal, sums.value
            stalls = len(trace) > 2 and decrement > 0.2 * last_decrement
            rows = self._row_steps(proposal, matters=stalls)
            trace.append(Iteration(-value, rows.size))
            progress.report(f"Newton iteration {len(trace)}, step {rows.size:.0e}")
            status = self._verdict(proposal, rows, is_own)
            is_suspect = (stalls and rows.look_separating) or len(trace) == _STEPS_BEFORE_A_CHECK
            if status is None and is_suspect and not patient:
                status = Status.DIVERGING
            if status is None and len(trace) > (self.max_iterations or MAX_ITERATIONS):
                status = Status.OUT_OF_ITERATIONS
            if status == Status.CONVERGED:
                state, value = state.moved(step), value + decrement / 2
            if status is not None:
                return Ascent(status, state, value, step, elimination, trace)

            earlier, last_decrement = elimination.others, decrement
            tolerance = float(np.clip(proposal.typical_size, _FINE_SOLVE, _ROUGH_SOLVE))
            elimination = None
            # A link's information falls away from the middle, so a long first step falls short.
            stretches = len(trace) == 1 and panel.family.concave and rows.size < _LONGEST_STEP
            first = 1 + min(0.3, 0.3 * proposal.typical_size**2) if stretches else 1.0
            del sums, proposal  # two sets of sums would be a fit's peak of memory
            moved = self._line_search(state, value, step, decrement, rows.otherwise, first)
            if moved is None:
                return Ascent(Status.STALLED, state, value, step, None, trace)
            state, sums, is_own = moved
            del moved

    @property
    def _last_step(self) -> float:
        return self.tolerance or (
            TOLERANCE if len(self.panel.blocks) > 1 else _TOLERANCE_WHEN_CHEAP
        )

    def _row_steps(self, proposal: _Proposal, matters: bool) -> RowSteps:
        """Measure a step in the rows, or only guess its size where nothing hangs on that."""
        panel, step = self.panel, proposal.step
        if not matters and proposal.typical_size > self._last_step:
            sizes = (np.abs(step.effects[levels]).max() for levels in panel.factors.slices)
            guess = float(sum(sizes) + 4 * np.abs(step.theta).max())
            if guess < _LONGEST_STEP:
                return RowSteps(guess, guess)

        def of_block(rows: slice) -> tuple[float, float]:
            gains = margins(panel, step, rows)
            return gains.max(), -gains.min()

        towards, otherwise = np.max(list(panel.each_block(of_block)), axis=0)
        ancillary = np.abs(panel.layout.ancillary(step.theta)).max(initial=0.0)
        return RowSteps(float(towards), float(max(otherwise, ancillary)))

    def _verdict(self, proposal: _Proposal, rows: RowSteps, is_own: bool) -> Status | None:
        """Judge a step that may be the last."""
        typical, decrement = proposal.typical_size, proposal.decrement
        # The quadratic model misses a step's gain by a share of about the step's size.
        missed = decrement * min(1.0, 3 * typical + proposal.elimination.tolerance**2)
        if abs(missed) < self.value_tolerance:
            return Status.CONVERGED
        is_flat = decrement <= 1e-18 * max(self.unit, abs(proposal.elimination.sums.value))
        is_short = typical <= self._last_step and rows.size <= 100 * self._last_step
        if is_short or (is_flat and rows.towards < RUNNING_OFF):
            return Status.CONVERGED if is_own and not proposal.singular else Status.DIVERGING
        return Status.DIVERGING if is_flat else None

    def _line_search(
        self,
        state: State,
        value: float,
        step: State,
        decrement: float,
        loss: float,
        fraction: float,
    ) -> tuple[State, PanelSums, bool] | None:
        """`loss` is the furthest that the whole step moves a row away from its outcome."""
        # Large slopes give rows large margins, which they can afford to lose.
        allowed = _LONGEST_STEP * (1 + np.abs(state.theta).max())
        if self.panel.family.n_classes and fraction * loss > allowed:
            fraction = allowed / loss
        for _ in range(_MOST_TRIALS):
            trial = state.moved(step, fraction)
            sums, is_own = self._sums(trial)
            least = value + 1e-4 * fraction * decrement - 1e-12 * abs(value)
            if sums is not None and sums.value >= least:
                return trial, sums, is_own
            fraction *= 0.25 if sums is None else 0.5
        return None
