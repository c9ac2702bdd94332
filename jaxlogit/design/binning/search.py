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
        """Return the greatest value and its bins' starts: within the first phase, the first two..."""
        n_cells, rates = len(self.cells), self._rates
        counted = self.max_bins is not None
        # By phase and number of bins, the best value of all cells up to the end of a last bin.
        best = np.full((len(phases), self.max_bins or 1, n_cells + 1, n_cells), -np.inf)
        previous = np.zeros(best.shape, np.intp)
        best[:, 0, :, 0] = values[0]
        fewer, more = (slice(-1), slice(1, None)) if counted else (slice(None), slice(None))
        for start in range(1, n_cells):
            ends = start + 1 + np.flatnonzero(values[start, start + 1 :] > -np.inf)
            change = rates[start, ends, None] - rates[:start, start]
            for phase, direction in enumerate(phases):
                options = best[phase, fewer, start, None, :start]
                if direction:
                    options = np.where(
                        change > 0 if direction > 0 else change < 0, options, -np.inf
                    )
                previous[phase, more, :, start][:, ends] = options.argmax(axis=2)
                best[phase, more, :, start][:, ends] = options.max(axis=2) + values[start, ends]
            if len(phases) > 1:  # a later phase may begin after any bin of an earlier one
                np.maximum(best[1, :, :, start], best[0, :, :, start], out=best[1, :, :, start])
        return [self._traced(best, previous, phase) for phase in range(len(phases))]

    def _traced(self, best: Array, previous: Array, phase: int) -> tuple[float, Array]:
        end, last = len(self.cells), best[phase, :, -1]
        count, start = map(int, np.unravel_index(last.argmax(), last.shape))
        starts = [start]
        while start:
            if phase and best[phase, count, end, start] == best[0, count, end, start]:
                phase = 0
            start, end = int(previous[phase, count, end, start]), start
            count = max(count - 1, 0)
            starts.append(start)
        return float(last.max()), np.array(starts[::-1])
