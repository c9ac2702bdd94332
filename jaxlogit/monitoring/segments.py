"""Gathers later rows, batch by batch, for all of them and for each segment."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encodings import MISSING, LevelCounts
from jaxlogit.errors import InputError, listing
from jaxlogit.metrics.evaluation import Evaluation
from jaxlogit.monitoring.later_rows import BY, LaterRows
from jaxlogit.monitoring.measures import Measures, bins_of, case_weights, scores_of
from jaxlogit.scorecard.backtest import ScoreCounts, count_scores
from jaxlogit.scoring.group_scorers import GroupScorer
from jaxlogit.scoring.reference import Distribution
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table, as_labels, is_missing
from jaxlogit.threads import parallel_map

MOST_SEGMENTS = 200
_ROWS_IN_CACHE = 2**16


class Segment:
    """Sums over some rows, from which their stability and metrics follow."""

    def __init__(self, later: LaterRows, distributions: list[Distribution], bounded: bool) -> None:
        self._later, self._distributions = later, distributions
        self.n_rows, self.n_complete, self.n_scored = 0, 0, 0
        self.missing = Counter[str]()
        """The rows that could not be scored, by the column that they miss."""
        self.unseen = Counter[str]()
        """By category, the rows with a level that training did not see."""
        self.counts = [np.zeros(len(each.bins)) for each in distributions]
        self.score_sums: dict[str, Array] = {}
        """For each score, its weighted sum and the weight behind that."""
        self.evaluation = Evaluation(later.scorer, bounded)
        self.card_counts: list[ScoreCounts | None] = []

    def add(self, table: Table) -> None:
        later, (rows, missing) = self._later, self._later.complete(table)
        self.n_rows += len(table)
        self.n_complete += len(rows)
        self.missing.update(missing)
        if len(rows):
            rows = later.scorer.estimable(rows, "average").compact()
        if not len(rows):
            return
        self.n_scored += len(rows)
        self._count(rows)
        if not later.absent_outcome and len(judged := later.judged(rows)):
            self.evaluation.add(later.scorer, judged)
            self.card_counts.append(count_scores(later.scorer, Batches([judged])))

    def _count(self, rows: Table) -> None:
        scorer = self._later.scorer
        scores, measures = scores_of(scorer, rows), Measures(scorer, rows)
        weights = case_weights(scorer, rows)
        if weights is not None and weights.min() < 0:
            row = int(weights.argmin())
            raise InputError(
                f"{rows.locate(row)}: weights and trials cannot be negative. Correct it."
            )
        for distribution, counts in zip(self._distributions, self.counts, strict=True):
            kind, key = distribution.kind, distribution.key
            values = scores[key] if kind == "score" else measures.values(kind, key)
            if kind == "category":
                unseen = values == len(scorer.encoder.categories[key].levels)
                self.unseen += Counter({distribution.name: int(np.count_nonzero(unseen))})
            counts += np.bincount(bins_of(distribution, values), weights, len(counts))
        for name, values in scores.items():
            counted = np.isfinite(values) * (1.0 if weights is None else weights)
            sums = np.array([counted @ np.where(counted > 0, values, 0.0), counted.sum()])
            self.score_sums[name] = self.score_sums.get(name, 0.0) + sums

    def merge(self, other: "Segment") -> None:
        self.n_rows += other.n_rows
        self.n_complete += other.n_complete
        self.n_scored += other.n_scored
        self.missing.update(other.missing)
        self.counts = [a + b for a, b in zip(self.counts, other.counts, strict=True)]
        for name, sums in other.score_sums.items():
            self.score_sums[name] = self.score_sums.get(name, 0.0) + sums
        self.evaluation.merge(other.evaluation)
        self.card_counts += other.card_counts
        self.unseen += other.unseen


class Segments:
    """Divides rows by the value of `by`. Without that they are all one segment."""

    def __init__(self, later: LaterRows, distributions: list[Distribution], bounded: bool) -> None:
        self._later, self._distributions, self._bounded = later, distributions, bounded
        self._levels, self._segments = LevelCounts(), dict[str | None, Segment]()
        self.n_read, self.source = 0, "the table"

    def _empty(self) -> Segment:
        return Segment(self._later, self._distributions, self._bounded)

    def add(self, table: Table) -> None:
        if not self.n_read:
            self.source = table.source
        self.n_read += len(table)

        def summed(piece: tuple[str | None, Table]) -> tuple[str | None, Segment]:
            segment = self._empty()
            segment.add(piece[1].compact())
            return piece[0], segment

        if len(population := self._later.population(table)):
            for level, segment in parallel_map(summed, self._divided(population)):
                self._segments.setdefault(level, self._empty()).merge(segment)

    def _divided(self, table: Table) -> Iterator[tuple[str | None, Table]]:
        by = self._later.by
        if by is None:
            is_grouped = isinstance(self._later.scorer, GroupScorer)
            yield from (
                (None, rows) for rows in table.slices(len(table) if is_grouped else _ROWS_IN_CACHE)
            )
            return
        column = Scope(table).column(by)
        self._levels.add(column[~is_missing(column)])
        if len(self._levels.rows) > MOST_SEGMENTS:
            raise InputError(
                f"{by.text!r} has over {MOST_SEGMENTS} values ({listing(self._levels.rows, 3)}). "
                "Give a coarser column, or an expression such as `year(issued)` or `amount > 5000`.",
                BY,
            )
        labels = as_labels(column)
        self._require_whole_groups(table, labels.codes)
        order = np.argsort(labels.codes, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(labels.codes[order])) + 1):
            code = labels.codes[rows[0]]
            yield (None if code < 0 else labels.levels[code]), table.take(rows)

    def _require_whole_groups(self, table: Table, segments: Array) -> None:
        group = self._later.scorer.recipe.roles.get("group")
        if group is None or not isinstance(self._later.scorer, GroupScorer):
            return
        groups = as_labels(Scope(table).column(group)).codes
        pairs = np.unique(np.column_stack([groups, segments])[groups >= 0], axis=0)
        if len(pairs) > len(np.unique(pairs[:, 0])):
            raise InputError(
                f"this differs within a group of {group.text!r}, whose rows are judged together. "
                "Give a column that is the same in all of a group's rows.",
                BY,
            )

    def whole(self) -> Segment:
        whole = self._empty()
        for segment in self._segments.values():
            whole.merge(segment)
        return whole

    def by_name(self) -> dict[str, Segment]:
        """Return the segments in their order, with the rows that have none last."""
        if self._later.by is None:
            return {}
        named = {level: self._segments[level] for level in self._levels.sorted()[0]}
        return named | ({MISSING: self._segments[None]} if None in self._segments else {})
