"""Events and non-events ranked by their log-odds: all that ROC, lift and calibration need."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
from scipy.special import expit, logsumexp

from jaxlogit.arrays import Array
from jaxlogit.plain_data import plain_data

# What stands in for an infinite loss or log-odds: the most that scikit-learn's clipping allows.
CERTAINTY = -float(np.log(np.finfo(np.float64).eps))
DISCRIMINATION = (
    *("auc", "auc_low", "auc_high", "auc_error_bound"),
    *("gini", "ks", "average_precision"),
)
TENTHS = np.linspace(0, 1, 11)
_CURVE_POINTS = 300
_ALL_BUT_THE_SIGN = np.iinfo(np.int64).max


def log_odds(logs: Array, probabilities: Array) -> Array:
    """Return each class against the rest, as (classes, rows). Of two classes, only the last."""
    if logs.shape[1] == 2:
        return (logs[:, 1] - logs[:, 0])[None]
    with np.errstate(divide="ignore"):
        rest = np.log(np.abs(1 - probabilities))
        # Near 1 a probability has lost the digits of its complement, which the other classes keep.
        if probabilities.max() > 0.999:
            rows, classes = np.nonzero(probabilities > 0.999)
            others = logs[rows]
            others[np.arange(len(rows)), classes] = -np.inf
            rest[rows, classes] = logsumexp(others, axis=1)
    return np.subtract(logs.T, rest.T, order="C")


def _flip_negatives(bits: Array) -> None:
    """Turn the bits of floats into integers that sort as the floats do, or turn them back."""
    bits ^= (bits >> 63) & _ALL_BUT_THE_SIGN


def _running(amounts: Array) -> Array:
    totals = np.zeros(len(amounts) + 1)
    np.cumsum(amounts, out=totals[1:])
    return totals


@dataclass(frozen=True, eq=False)
class Pairs:
    """The pairs of an event and another row, as sums that add up over folds."""

    total: float
    concordant: float
    """Those in which the event ranks higher. A tie counts as a half."""
    unresolved: float
    """Those that lie in one bin of a histogram, and so are truly in either order."""
    moments: Array
    """For the events and then the other rows, with `c` a row's concordant pairs and `n` all of its
    pairs: the weighted sums of 1, `c * c`, `c * n` and `n * n`."""

    def __add__(self, other: "Pairs") -> "Pairs":
        return Pairs(*(value + vars(other)[name] for name, value in vars(self).items()))

    @property
    def auc(self) -> float:
        return self.concordant / self.total

    def standard_error(self, weight_per_count: float) -> float:
        """Return DeLong's. It is NaN unless a count weighs something, and each side has two."""
        weights = self.moments[:, 0]
        if not weight_per_count or weights.min() <= weight_per_count:
            return np.nan
        squares = np.maximum(self.moments[:, 1:] @ [1, -2 * self.auc, self.auc**2], 0)
        corrected = squares @ (weights / (weights - weight_per_count))
        return float(np.sqrt(weight_per_count * corrected) / self.total)


def discrimination(
    pairs: Pairs, standard_error: float, ks: float, average_precision: float
) -> dict[str, float]:
    """Return the entries `DISCRIMINATION` of the metrics."""
    auc, margin = pairs.auc, NormalDist().inv_cdf(0.975) * standard_error
    interval = np.clip([auc - margin, auc + margin], 0, 1)
    error_bound = pairs.unresolved / (2 * pairs.total)
    values = (auc, *interval, error_bound, 2 * auc - 1, ks, average_precision)
    return dict(zip(DISCRIMINATION, map(float, values), strict=True))


@dataclass(frozen=True, eq=False)
class Ranking:
    """The distinct log-odds, falling, and the weight of events and of other rows at each."""

    scores: Array
    events: Array
    others: Array
    binned: bool = False
    """Each score stands for a narrow range, inside which the order is lost."""

    @classmethod
    def of(cls, is_event: Array, scores: Array, weights: Array | None = None) -> "Ranking":
        """Rank rows by their log-odds, which may be infinite."""
        # Sorting values is far quicker than argsort, so a score's last bit carries the outcome.
        bits = np.ascontiguousarray(scores, np.float64).view(np.int64) & ~1
        if weights is None:
            bits |= is_event
            _flip_negatives(bits)
            bits.sort()
            _flip_negatives(bits)
            scores = (bits[::-1] & ~1).view(np.float64)
            events = (bits[::-1] & 1).astype(np.float64)
            others = 1 - events
        else:
            scores = bits.view(np.float64)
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
    def expected_hits(self) -> Array:
        """What `hits` would be if the probabilities were true."""
        return _running((self.events + self.others) * expit(self.scores))

    @property
    def has_both(self) -> bool:
        return bool(self.hits[-1] > 0 and self.alarms[-1] > 0)

    @cached_property
    def pairs(self) -> Pairs:
        n_events, n_others = self.hits[-1], self.alarms[-1]
        others_below = (n_others - self.alarms[1:]) + self.others / 2
        events_above = self.hits[:-1] + self.events / 2
        concordant = np.einsum("i,i", self.others, events_above)

        def moments(weights: Array, own: Array, weight: float, n_rivals: float) -> list[float]:
            squares = np.einsum("i,i,i", weights, own, own)
            return [weight, squares, concordant * n_rivals, weight * n_rivals**2]

        sides = [
            moments(self.events, others_below, n_events, n_others),
            moments(self.others, events_above, n_others, n_events),
        ]
        unresolved = float(self.events @ self.others) if self.binned else 0.0
        return Pairs(float(n_events * n_others), float(concordant), unresolved, np.array(sides))

    def metrics(self, weight_per_count: float) -> dict[str, float]:
        """Return the measures of discrimination, and DeLong's interval unless a count weighs 0."""
        if not self.has_both:
            return dict.fromkeys(DISCRIMINATION, np.nan)
        n_events, n_others = self.hits[-1], self.alarms[-1]
        ks = np.abs(self.hits / n_events - self.alarms / n_others).max()
        precision = np.einsum("i,i", self.events, self.hits[1:] / self.called[1:]) / n_events
        return discrimination(
            self.pairs, self.pairs.standard_error(weight_per_count), ks, precision
        )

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
            "threshold": np.where(points > 0, expit(self.scores[points - 1]), np.inf),
            "false_positive_rate": self.alarms[points] / self.alarms[-1],
            "true_positive_rate": self.hits[points] / self.hits[-1],
            "precision": np.divide(
                self.hits[points], called, out=np.ones(len(points)), where=called > 0
            ),
        }

    def _by_tenth(self, running: Array) -> Array:
        """Return an amount in each tenth of the weight. Tied rows are shared between tenths."""
        return np.diff(np.interp(TENTHS * self.called[-1], self.called, running))

    def calibration(self) -> dict[str, Array]:
        """Return the mean probability and the event rate, by rising probability.

        A row of it is a tenth of the weight, or one probability where there are at most ten.
        """
        weight = self.events + self.others
        if len(weight) > 10:
            expected, events = self._by_tenth(self.expected_hits), self._by_tenth(self.hits)
            weight = np.full(10, self.called[-1] / 10)
        else:
            expected, events = weight * expit(self.scores), self.events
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
            "cumulative_lift": captured / TENTHS[1:],
            "captured": captured,
        }

    def best_threshold(self, merit: Array) -> float:
        """Return a probability halfway between those at which `merit`, like `hits`, peaks."""
        best = int(np.argmax(merit))
        above = self.scores[best - 1] if best else np.inf
        below = self.scores[best] if best < len(self.scores) else -np.inf
        return float(expit(above) + expit(below)) / 2


def _bin_scale(scores: Array) -> Array:
    """Return the scale on which a histogram's bins are even. It rises with the log-odds.

    Arsinh spends the bins where probabilities usually lie. Where they round to 0 or 1, the bins are
    16 times as wide again.
    """
    scale, usual = np.arcsinh(np.clip(scores, -1e6, 1e6)), np.arcsinh(CERTAINTY)
    return (scale + 15 * np.clip(scale, -usual, usual)) / 16


@plain_data
class Histogram:
    """A ranking in bounded memory: the rows are counted in narrow bins of their log-odds."""

    _REACH = float(_bin_scale(np.array(np.inf))) + 1e-6

    def __init__(self, n_bins: int) -> None:
        self.weights, self.score_sums = np.zeros((n_bins, 2)), np.zeros(n_bins)

    def add(self, is_event: Array, scores: Array, weights: Array | None) -> None:
        n_bins = len(self.score_sums)
        bins = 1 + ((1 - _bin_scale(scores) / self._REACH) * (n_bins / 2 - 1)).astype(np.intp)
        bins[scores == np.inf] = 0
        bins[scores == -np.inf] = n_bins - 1
        self.weights += np.bincount(2 * bins + is_event, weights, 2 * n_bins).reshape(-1, 2)
        self.score_sums += np.bincount(
            bins, scores if weights is None else scores * weights, n_bins
        )

    def ranking(self) -> Ranking:
        filled = self.weights.any(axis=1)
        others, events = self.weights[filled].T
        return Ranking(self.score_sums[filled] / (others + events), events, others, binned=True)
