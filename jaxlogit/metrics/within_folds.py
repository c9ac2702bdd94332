"""Pools the rankings of folds without comparing a row of one fold with a row of another.

Each fold has its own model, and a fold that holds more of the events left fewer to train on, so all
its predictions are lower. Ranked across folds, a useless model would look worse than chance.
"""

import numpy as np
from scipy.special import logit

from jaxlogit.arrays import Array
from jaxlogit.metrics.calibration import Points, calibration_points, fitted_line, merged_points
from jaxlogit.metrics.ranking import DISCRIMINATION, TENTHS, Ranking, discrimination

# Fractions of a fold, from its likeliest row down. They lie closest where precision changes fastest.
_DEPTHS = np.union1d(np.linspace(0, 1, 4096) ** 2, TENTHS)


class WithinFolds:
    """What the folds' rankings of one class add up to. It starts as that of one fold."""

    def __init__(self, ranking: Ranking) -> None:
        self._pairs = ranking.pairs
        weight = ranking.called[-1]
        running = (ranking.hits, ranking.alarms, ranking.expected_hits)
        self._running = np.array([np.interp(_DEPTHS * weight, ranking.called, r) for r in running])
        """Events, other rows and expected events among the top rows of each fold, by depth."""
        ends = np.searchsorted(_DEPTHS, ranking.called[1:] / weight - 1e-12).clip(1)
        self._reached = np.bincount(ends, ranking.events, len(_DEPTHS))[1:]
        """The events that are called at each depth. Tied rows are all called with their last."""
        others, events = calibration_points(ranking)
        self._points = [(others, events)]
        self._centred = [_centred(others, events)]

    def merge(self, other: "WithinFolds") -> None:
        self._pairs += other._pairs
        self._running += other._running
        self._reached += other._reached
        self._points += other._points
        self._centred += other._centred

    @property
    def has_both(self) -> bool:
        """Whether any one fold has an event and another row."""
        return self._pairs.total > 0

    def ranking(self) -> Ranking:
        """Return the rows ranked by their depth in their own fold, with the mean score there."""
        events, others, expected = np.diff(self._running).clip(0)
        weight = np.maximum(events + others, np.finfo(np.float64).tiny)
        return Ranking(logit(np.minimum(expected / weight, 1)), events, others)

    def metrics(self, weight_per_count: float, n_slopes: int) -> dict[str, float]:
        """Return what `Ranking.metrics` does, from comparisons inside folds.

        `n_slopes` is how many each fold learned from the rows that the others test.
        """
        if not self.has_both:
            return dict.fromkeys(DISCRIMINATION, np.nan)
        hits, alarms, _ = self._running
        precision = self._reached @ (hits[1:] / (hits + alarms)[1:]) / hits[-1]
        ks = np.abs(hits / hits[-1] - alarms / alarms[-1]).max()
        standard_error = self._pairs.standard_error(weight_per_count)
        if n_slopes and standard_error > 0:
            z = (self._pairs.auc - 0.5) / standard_error
            standard_error *= np.sqrt(variance_factor(z, n_slopes))
        return discrimination(self._pairs, standard_error, ks, precision)

    def calibration_line(self) -> dict[str, float]:
        """Return the slope on log-odds that are centred in each fold, and the plain intercept."""
        line = fitted_line(*_pooled(self._points), slope=False)
        if self.has_both:
            line["calibration_slope"] = fitted_line(*_pooled(self._centred))["calibration_slope"]
        return line


def variance_factor(z: float, n_slopes: int) -> float:
    """Return what the dependence between folds multiplies the AUC's variance by: from 1 to 2.

    Each fold trains on the rows that the others test, so their AUCs err together. To first order
    that adds the proportion of the fitted slopes' squared length that is noise. In standard errors,
    the noise has the squared length `n_slopes`, and slopes of length `r` put the AUC
    `z = r - n_slopes / r` standard errors above a half.
    """
    z = max(z, 0.0)
    length = (z + np.sqrt(z**2 + 4 * n_slopes)) / 2
    return float(1 + n_slopes / length**2)


def _centred(others: Points, events: Points) -> tuple[Points, Points]:
    x: Array = np.r_[others.log_odds, events.log_odds]
    # A mean would follow the few rows that a separated model is certain of.
    weights = np.r_[others.weights, events.weights]
    median = np.quantile(x, 0.5 - 1e-9, weights=weights, method="inverted_cdf")  # clear of a tie
    return (
        Points(others.log_odds - median, others.weights),
        Points(events.log_odds - median, events.weights),
    )


def _pooled(folds: list[tuple[Points, Points]]) -> tuple[Points, Points]:
    others, events = zip(*folds, strict=True)
    return merged_points(others), merged_points(events)
