"""Joins neighbouring cells into the bins with the greatest information value, by dynamic programming.

The search is exact. A state is the last bin, the phase of the trend and, under a limit on their
number, how many bins there are.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.binning.evidence import bin_evidence, information

# In each phase of a trend the event rate rises (1), falls (-1) or is free (0) from bin to bin.
_PHASES = {
    "increasing": (1,),
    "decreasing": (-1,),
    "peak": (1, -1),
    "valley": (-1, 1),
    "none": (0,),
}
# What a turn must add to the chi-squared statistic. Noise seldom gives as much.
_CHI_SQUARED_OF_A_TURN = 12.0
# Of two partitions that differ only by rounding, the one with fewer bins wins.
_COST_OF_A_BIN = 1e-11


@dataclass(frozen=True, eq=False)
class Search:
    cells: Array
    """The non-events and the events of each cell, in order. None is empty."""
    totals: Array
    """Those of all training rows, which include the ones with special or missing values."""
    one_row: float
    min_share: float
    max_bins: int | None = None
    end_share: float | None = None
    """Takes the place of `min_share` for the first bin and the last."""

    def starts(self, trend: str | None) -> Array:
        """Return the first cell of each bin. `trend` is a value of the key `monotone`."""
        starts = self._of_trend(self._values(self._spans.min(axis=2) > 0), trend)
        if len(starts) == 1 and not self._spans[0, 1:].all():
            # Bins of one class are a last resort: without them a decisive column would look useless.
            return self._of_trend(self._values(self._spans.max(axis=2) > 0), trend)
        return starts

    @cached_property
    def _spans(self) -> Array:
        """The counts of a bin from each cell up to each other, which it does not hold."""
        from_start = np.triu(np.broadcast_to(self.cells.T[:, None], (2, *[len(self.cells)] * 2)))
        return np.pad(from_start.cumsum(axis=2).transpose(1, 2, 0), ((0, 0), (1, 0), (0, 0)))

    @cached_property
    def _rates(self) -> Array:
        with np.errstate(invalid="ignore"):
            return np.round(self._spans[..., 1] / self._spans.sum(axis=2), 12)

    def _values(self, allowed: Array) -> Array:
        """Return what each span adds to the information value, or -inf if it cannot be a bin."""
        spans, totals = self._spans, self.totals
        least = np.full(allowed.shape, self.min_share, float)
        if self.end_share is not None:
            least[0] = least[:, -1] = self.end_share
        allowed = allowed & (spans.sum(axis=2) >= least * totals.sum() * (1 - 1e-12))
        allowed[0, -1] = True
        values, counts = np.full(allowed.shape, -np.inf), spans[allowed]
        evidence = bin_evidence(counts, totals, self.one_row)
        values[allowed] = information(counts, totals, evidence) - _COST_OF_A_BIN
        return values

    def _of_trend(self, values: Array, trend: str | None) -> Array:
        if trend in _PHASES:
            return self._best(values, _PHASES[trend])[-1][1]
        phases = [(1,), (-1,)] if trend == "auto" else [(1, -1), (-1, 1)]
        rising, falling = (self._best(values, each) for each in phases)
        monotone = max(rising[0], falling[0], key=lambda found: found[0])[1]
        turning = max(rising[-1], falling[-1], key=lambda found: found[0])[1]
        gain = 2 * (self._log_likelihood(turning) - self._log_likelihood(monotone)) / self.one_row
        return turning if gain > _CHI_SQUARED_OF_A_TURN else monotone

    def _log_likelihood(self, starts: Array) -> float:
        counts = np.add.reduceat(self.cells, starts)
        shares = counts / counts.sum(axis=1, keepdims=True)
        return float(counts[counts > 0] @ np.log(shares[counts > 0]))

    def _best(self, values: Array, phases: tuple[int, ...]) -> list[tuple[float, Array]]:
        """Return the greatest value and its bins' starts: within the first phase, and within both."""
        n_cells, rates = len(self.cells), self._rates
        # By phase, number of bins, and the last bin's end and start: the best value up to that end.
        best = np.full((len(phases), self.max_bins or 1, n_cells + 1, n_cells), -np.inf)
        best[:, 0, :, 0] = values[0]
        fewer, more = (slice(-1), slice(1, None)) if self.max_bins else (slice(None), slice(None))
        first_ends = (values > -np.inf).argmax(axis=1)
        for start, first_end in enumerate(first_ends.tolist()):
            if not (start and first_end):
                continue
            change = rates[start, first_end:, None] - rates[:start, start]
            for phase, direction in enumerate(phases):
                before = _allowed(best[phase, fewer, start, None, :start], change, direction)
                best[phase, more, first_end:, start] = (
                    before.max(axis=2) + values[start, first_end:]
                )
            if len(phases) > 1:  # the second phase may begin after any bin of the first
                np.maximum(best[1, :, :, start], best[0, :, :, start], out=best[1, :, :, start])
        return [self._traced(best, phases, phase) for phase in range(len(phases))]

    def _traced(self, best: Array, phases: tuple[int, ...], phase: int) -> tuple[float, Array]:
        """Go back from the best last bin, by the choices that gave it its value."""
        end, last = len(self.cells), best[phase, :, -1]
        count, start = map(int, np.unravel_index(last.argmax(), last.shape))
        starts = [start]
        while start:
            if best[phase, count, end, start] == best[0, count, end, start]:
                phase = 0
            count = max(count - 1, 0)
            change = self._rates[start, end] - self._rates[:start, start]
            before = _allowed(best[phase, count, start, :start], change, phases[phase])
            start, end = int(before.argmax()), start
            starts.append(start)
        return float(last.max()), np.array(starts[::-1])


def _allowed(values: Array, change: Array, direction: int) -> Array:
    """Return the values of the bins that may come before another, by the change in the event rate."""
    if not direction:
        return values
    return np.where(change > 0 if direction > 0 else change < 0, values, -np.inf)
