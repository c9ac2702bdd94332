"""How well probabilities and predictions match the outcomes."""

from collections.abc import Sequence
from functools import cached_property, partial
from operator import call
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.metrics.calibration import calibration_line
from jaxlogit.metrics.ranking import CERTAINTY, Histogram, Ranking, log_odds
from jaxlogit.metrics.within_folds import WithinFolds
from jaxlogit.plain_data import plain_data
from jaxlogit.scoring.scorer import Scored
from jaxlogit.threads import parallel_map

SCALAR_METRICS = (
    *("accuracy", "auc", "log_loss", "brier", "precision", "recall", "f1"),
    *("average_precision", "ks", "gini", "calibration_slope", "calibration_intercept"),
)
GROUP_METRICS = ("log_likelihood", "hit_rate")
"""Those that only rows which compete within groups have."""
# A bounded tally keeps this many log-odds before it turns to histograms.
MOST_KEPT = 2**20
_BINS = 2**17
_FEWEST_BINS = 2**13


def _pairs_within(groups: Array, y: Array, scores: Array, weights: Array | None) -> Array:
    """Return the pairs of an event and another row of its group in the right order, and all pairs."""
    order = np.lexsort((scores, groups))
    groups, scores, is_event = groups[order], scores[order], y[order] == 1
    new = np.append(True, (groups[1:] != groups[:-1]) | (scores[1:] != scores[:-1]))
    tie = np.cumsum(new) - 1
    tied, others = np.bincount(tie, ~is_event), np.bincount(groups, ~is_event)
    beaten = (np.cumsum(tied) - tied / 2)[tie] - (np.cumsum(others) - others)[groups]
    counted = is_event * (1.0 if weights is None else weights[order])
    return np.array([counted @ beaten, counted @ others[groups]])


@plain_data
class Tally:
    """Gathers scored rows, batch by batch. Of two classes, the event is the last."""

    def __init__(self, classes: Sequence[str], bounded: bool = False) -> None:
        self.classes, self.bounded = list(classes), bounded
        self.ranked = [1] if len(classes) == 2 else list(range(len(classes)))
        self.confusion: Array = np.zeros((len(classes), len(classes)), int)
        self.sums = np.zeros(5)
        """Of the finite log losses, the squared errors, the weight and the number of the certain
        and wrong, and the log loss's weight."""
        self.pairs = np.zeros(2)
        self.within_groups = False
        self._kept: list[tuple[Array, Array, Array | None]] = []
        self._histograms: list[Histogram] = []
        self.folds: list[WithinFolds] = []
        """For each ranked class, where the rows are those of folds. It replaces their scores."""

    def add(self, rows: Scored) -> None:
        y, probabilities, predicted, weights, groups, group_logs, logs = rows
        if logs is None:
            with np.errstate(divide="ignore"):
                logs = np.log(probabilities)
        n_classes = len(self.classes)
        cells = np.bincount(y.astype(np.intp) * n_classes + predicted, weights, n_classes**2)
        self.confusion = self.confusion + cells.reshape(n_classes, n_classes)

        def total(values: Array) -> float:
            return values.sum() if weights is None else np.einsum("i,i", values, weights)

        own = np.take_along_axis(probabilities, y[:, None], axis=1)[:, 0]
        if n_classes == 2:
            errors = (1 - own) ** 2
        else:
            errors = np.einsum("ij,ij->i", probabilities, probabilities) - 2 * own + 1
        scores = log_odds(logs, probabilities)
        if groups is not None and group_logs is not None:  # the unit of the loss is the group
            self.within_groups = True
            self.pairs += _pairs_within(groups, y, scores[0], weights)
            fraction = 1 / np.bincount(groups)[groups]
            losses, weight = -group_logs, total(fraction)
            wrong = np.isinf(losses) * fraction
        else:
            losses, weight = -np.take_along_axis(logs, y[:, None], axis=1)[:, 0], cells.sum()
            wrong = np.isinf(losses)
        losses[np.isinf(losses)] = 0.0
        self.sums += total(losses), total(errors), total(wrong), wrong.sum(), weight
        self._keep(y, scores, weights)

    def close_fold(self, summaries: list[WithinFolds]) -> None:
        """Let go of the scores, so that a merge never ranks them among those of another fold."""
        self.folds, self._kept, self._histograms = summaries, [], []

    def merge(self, other: "Tally") -> None:
        """Add the rows of another tally."""
        self.confusion = self.confusion + other.confusion
        self.sums += other.sums
        self.pairs += other.pairs
        self.within_groups |= other.within_groups
        if not self.folds:
            self.folds = other.folds
        elif other.folds:
            for pooled, fold in zip(self.folds, other.folds, strict=True):
                pooled.merge(fold)
        if other._histograms:
            self._to_histograms()
            for mine, theirs in zip(self._histograms, other._histograms, strict=True):
                mine.weights += theirs.weights
                mine.score_sums += theirs.score_sums
        for part in other._kept:
            self._keep(*part)

    def _keep(self, y: Array, scores: Array, weights: Array | None) -> None:
        self._kept.append((y, scores, weights))
        if self._histograms or (self.bounded and sum(p[1].size for p in self._kept) > MOST_KEPT):
            self._to_histograms()

    def _to_histograms(self) -> None:
        n_bins = max(_FEWEST_BINS, _BINS // len(self.ranked))
        self._histograms = self._histograms or [Histogram(n_bins) for _ in self.ranked]
        for y, scores, weights in self._kept:
            for place, histogram, column in zip(self.ranked, self._histograms, scores, strict=True):
                histogram.add(y == place, column, weights)
        self._kept = []

    def ranking(self, number: int = 0) -> Ranking:
        """Return the rows ranked by the log-odds of the class `ranked[number]`."""
        if self._histograms:
            return self._histograms[number].ranking()
        ys, scores, weights = zip(*self._kept, strict=True)
        return Ranking.of(
            np.concatenate(ys) == self.ranked[number],
            np.concatenate([columns[number] for columns in scores]),
            None if weights[0] is None else np.concatenate(weights),
        )


class Assessment:
    """The metrics and curves of a finished tally.

    `repeats` is how often it holds each row. `counted` says that its weights count rows. Where they
    do not, they are reported times `scale`. With `as_fold`, it also fills `fold_summaries`.
    `n_slopes` is for the AUC's interval over folds, as in `WithinFolds.metrics`.
    """

    def __init__(
        self,
        tally: Tally,
        repeats: int = 1,
        counted: bool = True,
        curves: bool = True,
        scale: float = 1.0,
        as_fold: bool = False,
        n_slopes: int = 0,
    ) -> None:
        self.classes, self._repeats, self._counted = tally.classes, repeats, counted
        self._confusion, self._sums = tally.confusion, tally.sums
        self._within_groups, self._scale = tally.within_groups, scale / repeats
        self.curves: dict[str, dict[str, dict[str, Array]]] = {}
        """For each kind of curve and each class, the columns."""
        self.fold_summaries: list[WithinFolds] = []
        self._by_rank = []
        weight_per_count = repeats if counted else 0
        for number, place in enumerate(tally.ranked):
            if tally.folds:
                folds = tally.folds[number]
                line, measures = folds.calibration_line(), folds.metrics(weight_per_count, n_slopes)
                ranking, has_both = folds.ranking(), folds.has_both
            else:
                ranking = tally.ranking(number)
                jobs = [
                    partial(calibration_line, ranking),
                    partial(ranking.metrics, weight_per_count),
                ]
                line, measures = parallel_map(call, jobs)
                has_both = ranking.has_both
            if as_fold:
                self.fold_summaries.append(WithinFolds(ranking))
            if tally.within_groups:  # rows of different groups are not rivals
                auc = float(tally.pairs[0] / tally.pairs[1]) if tally.pairs[1] else np.nan
                measures = dict.fromkeys(measures, np.nan)
                measures |= {"auc": auc, "gini": 2 * auc - 1, "auc_error_bound": 0.0}
            self._by_rank.append(measures | line)
            if curves and has_both:
                self._add_curves(self.classes[place], ranking)

    def _add_curves(self, name: str, ranking: Ranking) -> None:
        tables = {} if self._within_groups else {"roc": ranking.curve()}
        tables |= {"calibration": ranking.calibration(), "lift": ranking.lift()}
        for kind, table in tables.items():
            for column in table.keys() & {"weight", "events"}:
                table[column] = table[column] * self._scale
            self.curves.setdefault(kind, {})[name] = table

    def _as_reported(self, weights: Array) -> Array:
        # Rounded, so that a whole number of rows is still whole after scaling.
        return weights if self._scale == 1 else np.round(weights * self._scale, 9)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The entries of one part of `metrics.json`."""
        confusion, binary = self._confusion, len(self.classes) == 2
        hits, support, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)

        def ratio(part: Array, whole: Array) -> Array:
            return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)

        by_class = {
            "precision": ratio(hits, called),
            "recall": ratio(hits, support),
            "f1": ratio(2 * hits, called + support),
        }
        averaged = np.array([False, True]) if binary else support + called > 0
        ranks = self._by_rank
        overall = {key: _mean_of_defined([each[key] for each in ranks]) for key in ranks[0]}
        if not binary:  # a mean of intervals is no interval for the mean
            overall |= {"auc_low": np.nan, "auc_high": np.nan}
        shown = [{"auc": ranks[0]["auc"]}, *ranks] if binary else ranks
        finite_loss, squared_error, wrong, rows_wrong, weight = self._sums.tolist()
        n_wrong = round((wrong if self._counted else rows_wrong) / self._repeats, 9)
        reported_support = self._as_reported(support).tolist()
        of_groups = {
            "log_likelihood": -(finite_loss + wrong * CERTAINTY) * self._scale,
            "hit_rate": float(by_class["recall"][-1]),
        }
        return {
            **(of_groups if self._within_groups else {}),
            "accuracy": float(hits.sum() / support.sum()),
            **{name: float(values[averaged].mean()) for name, values in by_class.items()},
            "log_loss": (finite_loss + wrong * CERTAINTY) / weight if weight else np.nan,
            "brier": squared_error / float(self._confusion.sum()),
            **overall,
            "n_certain_and_wrong": int(n_wrong) if n_wrong.is_integer() else n_wrong,
            "log_loss_without_certain": finite_loss / (weight - wrong)
            if weight > wrong
            else np.nan,
            "within_groups": self._within_groups,
            "missing_classes": [self.classes[place] for place in np.flatnonzero(support == 0)],
            "confusion": self._as_reported(confusion).tolist(),
            "per_class": {
                name: {key: float(values[place]) for key, values in by_class.items()}
                | shown[place]
                | {"support": reported_support[place]}
                for place, name in enumerate(self.classes)
            },
        }


def _mean_of_defined(values: Sequence[float]) -> float:
    defined = [value for value in values if not np.isnan(value)]
    return sum(defined) / len(defined) if defined else np.nan
