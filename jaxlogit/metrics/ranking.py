"""Events and non-events ranked by their probability: all that ROC, lift and calibration need."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.plain_data import plain_data

# scikit-learn's clipping, which keeps the log of a certain and wrong prediction finite.
LEAST_PROBABILITY = float(np.finfo(np.float64).eps)
_CURVE_POINTS = 300
_TENTHS = np.linspace(0, 1, 11)


def log_odds(probabilities: Array) -> Array:
    clipped = np.clip(probabilities, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    return np.log(clipped / (1 - clipped))


def _running(amounts: Array) -> Array:
    totals = np.zeros(len(amounts) + 1)
    np.cumsum(amounts, out=totals[1:])
    return totals


@dataclass(frozen=True, eq=False)
class Ranking:
    """The distinct scores, falling, and the weight of events and of other rows at each."""

    scores: Array
    events: Array
    others: Array
    binned: bool = False
    """Each score stands for a narrow range, inside which the order is lost."""

    @classmethod
    def of(cls, is_event: Array, scores: Array, weights: Array | None = None) -> "Ranking":
        """Rank rows by scores that are not negative."""
        if weights is None:
            # Such floats sort as their bits do, and sorting values is far quicker than argsort.
            keys = (np.ascontiguousarray(scores).view(np.uint64) << np.uint64(1)) | is_event
            keys.sort()
            scores = (keys[::-1] >> np.uint64(1)).view(np.float64)
            events = (keys[::-1] & np.uint64(1)).astype(np.float64)
            others = 1 - events
        else:
            order = np.argsort(scores)[::-1]
            scores, weights = scores[order], weights[order]
            events = weights * is_event[order]
            others = weights - events
        distinct = scores[1:] != scores[:-1]
        if distinct.all():
            return cls(scores, events, others)
        first = np.flatnonzero(np.append(True, distinct))
        return cls(scores[first], np.add.reduceat(events, first), np.add.reduceat(others, first))

    @cached_property
    def hits(self) -> Array:
        """The events before each score, and then all of them."""
        return _running(self.events)

    @cached_property
    def alarms(self) -> Array:
        return _running(self.others)

    @cached_property
    def called(self) -> Array:
        return self.hits + self.alarms

    @property
    def has_both(self) -> bool:
        return bool(self.hits[-1] > 0 and self.alarms[-1] > 0)

    def metrics(self, weight_per_count: float) -> dict[str, float]:
        """Return the measures of discrimination, and DeLong's interval unless a count weighs 0."""
        names = ("auc", "auc_low", "auc_high", "auc_error_bound", "gini", "ks", "average_precision")
        if not self.has_both:
            return dict.fromkeys(names, np.nan)
        n_events, n_others = self.hits[-1], self.alarms[-1]
        true, false = self.hits / n_events, self.alarms / n_others
        events_above = true[:-1] + true[1:]
        events_above /= 2
        auc = np.einsum("i,i", self.others, events_above) / n_others
        margin = np.nan
        if weight_per_count and min(n_events, n_others) > weight_per_count:
            others_below = 1 - (false[:-1] + false[1:]) / 2
            variance = sum(
                np.einsum("i,i", weights, (places - auc) ** 2) / n / (n / weight_per_count - 1)
                for weights, places, n in (
                    (self.events, others_below, n_events),
                    (self.others, events_above, n_others),
                )
            )
            margin = NormalDist().inv_cdf(0.975) * np.sqrt(variance)
        # A pair that shares a bin counts as a half, and is truly anything from 0 to 1.
        bound = self.events @ self.others / (2 * n_events * n_others) if self.binned else 0.0
        precision = np.einsum("i,i", self.events, self.hits[1:] / self.called[1:]) / n_events
        interval = np.clip([auc - margin, auc + margin], 0, 1)
        values = (auc, *interval, bound, 2 * auc - 1, np.abs(true - false).max(), precision)
        return dict(zip(names, map(float, values), strict=True))

    def curve(self) -> dict[str, Array]:
        """Return points of the ROC and precision-recall curves, evenly spread along the former."""
        points = np.arange(len(self.hits))
        if len(points) > _CURVE_POINTS:
            path = self.hits / self.hits[-1] + self.alarms / self.alarms[-1]
            reached = np.searchsorted(path[:-1], np.linspace(0, 2, _CURVE_POINTS // 2))
            # With the point before each, a long straight stretch keeps both its ends.
            points = np.unique(np.r_[reached, np.maximum(reached - 1, 0), len(path) - 1])
        called = self.called[points]
        return {
            "threshold": np.where(points > 0, self.scores[points - 1], np.inf),
            "false_positive_rate": self.alarms[points] / self.alarms[-1],
            "true_positive_rate": self.hits[points] / self.hits[-1],
            "precision": np.divide(
                self.hits[points], called, out=np.ones(len(points)), where=called > 0
            ),
        }

    def _by_tenth(self, running: Array) -> Array:
        """Return an amount in each tenth of the weight. Tied rows are shared between tenths."""
        return np.diff(np.interp(_TENTHS * self.called[-1], self.called, running))

    def calibration(self) -> dict[str, Array]:
        """Return the mean probability and the event rate, by rising probability.

        A row of it is a tenth of the weight, or one probability where there are at most ten.
        """
        weight = self.events + self.others
        expected, events = weight * self.scores, self.events
        if len(weight) > 10:
            expected, events = self._by_tenth(_running(expected)), self._by_tenth(self.hits)
            weight = np.full(10, self.called[-1] / 10)
        table = {"predicted": expected / weight, "observed": events / weight, "weight": weight}
        return {name: column[::-1] for name, column in table.items()}

    def lift(self) -> dict[str, Array]:
        """Return each tenth's events, from the likeliest rows down."""
        events, weight = self._by_tenth(self.hits), self.called[-1] / 10
        captured = np.cumsum(events) / self.hits[-1]
        return {
            "decile": np.arange(1, 11),
            "weight": np.full(10, weight),
            "events": events,
            "rate": events / weight,
            "lift": 10 * events / self.hits[-1],
            "cumulative_lift": captured / _TENTHS[1:],
            "captured": captured,
        }

    def best_threshold(self, merit: Array) -> float:
        """Return a threshold halfway between the scores at which `merit`, like `hits`, peaks."""
        best = int(np.argmax(merit))
        above = self.scores[best - 1] if best else 1.0
        return float(above + (self.scores[best] if best < len(self.scores) else 0.0)) / 2


@plain_data
class Histogram:
    """A ranking in bounded memory: the rows are counted in narrow bins of their log-odds."""

    # The bins are even in arsinh of the log-odds, which spends them where probabilities usually lie.
    _REACH = float(np.arcsinh(log_odds(np.ones(1)))[0]) + 1e-6

    def __init__(self, n_bins: int) -> None:
        self.weights, self.score_sums = np.zeros((n_bins, 2)), np.zeros(n_bins)

    def add(self, is_event: Array, scores: Array, weights: Array | None) -> None:
        n_bins = len(self.score_sums)
        bins = ((1 - np.arcsinh(log_odds(scores)) / self._REACH) * (n_bins / 2)).astype(np.intp)
        self.weights += np.bincount(2 * bins + is_event, weights, 2 * n_bins).reshape(-1, 2)
        self.score_sums += np.bincount(
            bins, scores if weights is None else scores * weights, n_bins
        )

    def ranking(self) -> Ranking:
        filled = self.weights.any(axis=1)
        others, events = self.weights[filled].T
        return Ranking(self.score_sums[filled] / (others + events), events, others, binned=True)
