"""Fits the limit where columns, with or without the effects' help, make some outcomes certain.

Newton's step suggests which rows those are. It is then stripped of all that moves the other rows.
If it still moves each suspect towards its own outcome, that proves them separated.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.absorbed.aliasing import FreeColumns, examine
from jaxlogit.estimation.absorbed.connections import connections_of
from jaxlogit.estimation.absorbed.elimination import Elimination
from jaxlogit.estimation.absorbed.newton import RUNNING_OFF, Ascent, Newton, Opening, margins
from jaxlogit.estimation.absorbed.panel import BlockTerms, Panel, State
from jaxlogit.solvers.curvature import DenseCurvature
from jaxlogit.solvers.result import Status

# Margins along a direction, as shares of the largest: a suspect's, and one that is surely not zero.
_SUSPECT, _CERTAIN = 1e-2, 1e-6
# By the time a fit is checked, a separated row leads by more than this.
_FAR_OUT = 2.0
_MOST_SHRINKINGS = 8
# With a flat likelihood, a parameter whose step is longer than this has not stopped.
_STILL_MOVING = 1e-3


class Separation(NamedTuple):
    closed: Array
    """The rows whose outcome is certain in the limit."""
    direction: State
    """It moves each of those by at least 1 towards its outcome, and no other row."""
    columns: FreeColumns
    """Of the other rows."""


class Climb(NamedTuple):
    ascent: Ascent
    panel: Panel
    """With no weight on separated rows."""
    entries: Array
    separation: Separation | None


def all_margins(panel: Panel, step: State) -> Array:
    return np.concatenate(list(panel.each_block(lambda rows: margins(panel, step, rows))))


@dataclass(frozen=True, eq=False)
class LimitSearch:
    """Runs `newton`, closing the rows that prove to be separated until the rest have an optimum."""

    newton: Newton
    squares: Array
    """As in `LoadedPanel`."""

    def run(self, start: State, opening: Opening | None = None) -> Climb:
        newton, separation, patient = self.newton, None, False
        ascent = newton.run(start, opening)
        trace = list(ascent.trace)
        while ascent.status not in (Status.CONVERGED, Status.UNDEFINED):
            found, state = self._suggested(newton.panel, ascent, separation), ascent.state
            if found:
                separation, patient = found, False
                ancillary = newton.entries[newton.panel.layout.is_ancillary[newton.entries]]
                entries = np.concatenate([found.columns.kept, ancillary])
                newton = replace(newton, panel=self._without(found.closed), entries=entries)
                for entry, null in found.columns.null.items():
                    state = state.moved(null, -state.theta[entry])
            elif ascent.status != Status.DIVERGING:
                break
            elif patient:
                ascent = _if_only_effects_move(ascent, newton.entries)
                break
            else:
                patient = True
            ascent = newton.run(state, patient=patient)
            trace += ascent.trace
        return Climb(ascent._replace(trace=trace), newton.panel, newton.entries, separation)

    def _without(self, closed: Array) -> Panel:
        return self.newton.panel.weighted((~closed).astype(float))

    def _suggested(
        self, panel: Panel, ascent: Ascent, known: Separation | None
    ) -> Separation | None:
        """Return what the last step proves, or else the whole way that the estimates have come."""
        gains = all_margins(panel, ascent.step)
        if gains.max() >= RUNNING_OFF:
            found = self._proven(panel, ascent.step, gains > _SUSPECT * gains.max(), known)
            if found:
                return found
        return self._proven(panel, ascent.state, all_margins(panel, ascent.state) > _FAR_OUT, known)

    def _proven(
        self, panel: Panel, step: State, suspects: Array, known: Separation | None
    ) -> Separation | None:
        """Return the suspects that `step` shows to be separated, joined with the `known` rows."""
        if not suspects.any():
            return None
        entries = self.newton.entries
        slopes, largest = entries[panel.layout.is_slope[entries]], all_margins(panel, step).max()
        for _ in range(_MOST_SHRINKINGS):
            others = panel.weighted((~suspects).astype(float))
            columns = examine(others, slopes, self.squares)
            direction = _unseen_part(others, columns, step)
            along = all_margins(panel, direction)
            proven = suspects & (along > _CERTAIN * largest)
            if not proven.any():
                return None
            if (proven == suspects).all():
                return self._joined(Separation(proven, direction, columns), along, known)
            suspects = proven
        return None

    def _joined(self, found: Separation, along: Array, known: Separation | None) -> Separation:
        length = 1 / along[found.closed].min()
        direction = State(length * found.direction.theta, length * found.direction.effects)
        if known is None:
            return found._replace(direction=direction)
        # Enough of the earlier direction makes up for what the new one costs the rows closed then.
        cost = -all_margins(self.newton.panel, direction)[known.closed].min()
        direction = direction.moved(known.direction, 1 + max(cost, 0.0))
        return Separation(found.closed | known.closed, direction, found.columns)

    def sign_is_open(self, entry: int, separation: Separation, start: State) -> bool:
        """Say whether the same rows can be separated without one of the infinite parameters."""
        panel, entries = self.newton.panel, self.newton.entries
        held = replace(self, newton=replace(self.newton, entries=entries[entries != entry]))
        without = held.run(start).separation
        return without is not None and bool(
            (without.closed | ~separation.closed | (panel.weights_of(slice(None)) == 0)).all()
        )


def _unseen_part(panel: Panel, columns: FreeColumns, step: State) -> State:
    """Return `step` less its regression on the rows that have weight, which it then does not move."""

    step = State(step.theta * panel.layout.is_slope, step.effects)

    def terms(rows: slice) -> BlockTerms:
        unit = panel.unit_terms(rows)
        return unit._replace(scores=unit.information * panel.predictor(step, rows))

    for _ in range(3):  # each solve leaves a small share of what it was given
        elimination = Elimination.of(panel.factors, panel.sums(terms, columns.kept), 1e-8)
        theta = np.zeros(panel.layout.size)
        if len(columns.kept):
            theta[columns.kept] = DenseCurvature(elimination.information).solve(
                elimination.gradient
            )
        step = step.moved(State(theta, elimination.effects_step(theta[columns.kept])), -1.0)
    return step


def _if_only_effects_move(ascent: Ascent, entries: Array) -> Ascent:
    """Accept a flat likelihood whose parameters have stopped.

    A level whose rows the slopes tell apart all but perfectly has an effect that hardly matters.
    """
    elimination = ascent.elimination
    assert elimination is not None
    if np.abs(ascent.step.theta).max() > _STILL_MOVING or (elimination.sums.diagonal < 0).any():
        return ascent
    if len(entries) and DenseCurvature(elimination.information).singular:
        return ascent
    return ascent._replace(status=Status.CONVERGED)


def shift_in_limit(panel: Panel) -> Array | None:
    """Return `Connections.shift` of the rows that have weight."""
    assert panel.weights is not None
    return connections_of(panel.factors, np.zeros_like(panel.sides), panel.weights > 0).shift
