"""Weight of evidence and target encoding: numbers for levels, learned from the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.binning.histogram import ClassRows, SortedValues, histogram, sorted_values
from jaxlogit.design.binning.optimal import Fields, optimal_groups, optimal_intervals
from jaxlogit.design.encodings import (
    Category,
    Supervised,
)
from jaxlogit.design.splits import Folds, OfRows, inner_folds_of
from jaxlogit.design.training_column import TrainingColumn
from jaxlogit.settings import EncodingSettings
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table

CROSS_FITTING_FOLDS = 5
_TARGET_SMOOTHING = 20.0


@dataclass(frozen=True, eq=False)
class CrossFitted:
    """The scores that training rows get, by the inner fold that each row is in."""

    parts: OfRows
    tables: dict[str, Array]
    """For each factor, of shape (columns, parts, levels)."""


def _weights_of_evidence(counts: Array, prior: Array, one_row: float) -> Array:
    """Return the textbook values, of each class against the first."""
    events, others = counts.T[1:], counts.T[:1]
    half = np.where((events == 0) | (others == 0), one_row / 2, 0.0)
    evidence = np.log((events + half) / (others + half)) - np.log(prior[1:, None] / prior[0])
    return np.where(events + others > 0, evidence, 0.0)


def _scores(settings: EncodingSettings, counts: Array, overall: Array, one_row: float) -> Array:
    """Return the scores, (columns, levels), of class weights of shape (levels, classes).

    `overall` has the classes' weights in all training rows, and `one_row` is what a row weighs.
    """
    totals = counts.sum(axis=0)
    prior = totals / totals.sum() if totals.all() else overall / overall.sum()
    if settings.kind == "woe" and settings.smoothing is None:
        return _weights_of_evidence(counts, prior, one_row)
    smoothed = counts + (settings.smoothing or _TARGET_SMOOTHING) * one_row * prior
    if settings.kind == "target":
        return (smoothed / smoothed.sum(axis=1, keepdims=True)).T[1:]
    evidence = np.log(smoothed / prior).T
    return evidence[1:] - evidence[0]


def _amounts(column: TrainingColumn, scope: Scope, class_codes: OfRows) -> list[tuple[Any, Array]]:
    """Return the rows' classes with their weights. Under trials a row has some of both classes."""
    recipe, weights = column.recipe, column.weights(scope)
    weights = np.ones(len(scope.table)) if weights is None else weights
    if trials := recipe.roles.get("trials"):
        events = scope.numbers(recipe.outcome)
        return [(0, weights * (scope.numbers(trials) - events)), (1, weights * events)]
    return [(class_codes(scope.table), weights)]


def class_weights(
    column: TrainingColumn,
    category: Category,
    n_classes: int,
    class_codes: OfRows,
    folds: Folds | None = None,
) -> Array:
    """Return the weight of each class in the training rows, of shape (parts, levels, classes)."""

    def of_batch(batch: Table) -> Array:
        counts = np.zeros((folds.n_parts if folds else 1, len(category.levels), n_classes))
        scope = Scope(batch)
        read = scope.column if category.edges is None else scope.numbers
        parts = folds.parts(batch) if folds else np.zeros(len(batch), np.intp)
        cell = (parts, category.codes(read(column.expression)))
        for y, amount in _amounts(column, scope, class_codes):
            places = np.ravel_multi_index((*cell, y), counts.shape)
            np.add.at(counts.reshape(-1), places, amount)
        return counts

    return column.batches.sum(of_batch)


class Supervisor:
    """Learns what levels say of the outcome: in all training rows, and outside each inner fold."""

    def __init__(self, column: TrainingColumn, classes: Sequence[str], class_codes: OfRows) -> None:
        if not classes:
            raise column.fault(
                "this encoding needs an outcome with classes. Choose another.", "kind"
            )
        self.classes, self.class_codes = list(classes), class_codes
        self._column, self._recipe, self._batches = column, column.recipe, column.batches
        self._tables: dict[str, Array] = {}
        """As in `CrossFitted`, but with a single part for a factor that is not cross-fitted."""

    @cached_property
    def _folds(self) -> Folds:
        strata = None if "trials" in self._recipe.roles else self.class_codes
        return inner_folds_of(self._recipe, self._batches, CROSS_FITTING_FOLDS, strata)

    def cross_fitted(self) -> CrossFitted | None:
        """Return the training rows' scores, unless they are simply those that new rows get."""
        if all(table.shape[1] == 1 for table in self._tables.values()):
            return None
        tables = {
            factor: np.broadcast_to(table, (len(table), self._folds.n_parts, table.shape[2]))
            for factor, table in self._tables.items()
        }
        return CrossFitted(self._folds.parts, tables)

    @cached_property
    def _class_rows(self) -> Batches[list[ClassRows]]:
        """Each batch's non-events and events, found once for all columns."""

        def of_batch(batch: Table) -> list[ClassRows]:
            scope = Scope(batch)
            weights = self._column.weights(scope)
            if "trials" in self._recipe.roles:
                amounts = [amount for _, amount in _amounts(self._column, scope, self.class_codes)]
                return [(np.flatnonzero(amount), amount[amount != 0]) for amount in amounts]
            codes = self.class_codes(batch)
            both = [np.flatnonzero(codes == y) for y in (0, 1)]
            return [(rows, None if weights is None else weights[rows]) for rows in both]

        return self._batches.storing(self._batches.each(of_batch))

    @cached_property
    def _totals(self) -> Array:
        """The weight of the non-events, and that of the events."""
        return self._class_rows.sum(
            lambda both: np.array([len(rows) if w is None else w.sum() for rows, w in both], float)
        )

    @cached_property
    def _one_row(self) -> float:
        return 1.0 if self._column.repeated else self._totals.sum() / self._batches.n_rows

    def prepare_optimal_bins(self, column: TrainingColumn) -> None:
        """Refuse an outcome that has none, and find what all columns share before threads need it."""
        if len(self.classes) != 2:
            raise column.fault(
                f"optimal bins need an outcome of two classes, and this has {len(self.classes)}. Give "
                "a number of bins.",
                "bins",
            )
        _ = self._totals, self._one_row

    def rows_for_events(self, n_events: float) -> float:
        """Return how many rows of average weight it takes to expect so many of the rarer class."""
        rows = self._totals.sum() / self._one_row
        if "trials" in self._recipe.roles:
            rows = self._batches.n_rows
        return float(n_events * rows * self._one_row / self._totals.min())

    def learn_intervals(
        self,
        factor: str,
        column: TrainingColumn,
        settings: EncodingSettings,
        fills: dict[str, float],
    ) -> Supervised:
        """Learn the optimal bins of a number."""
        batches, class_rows = self._batches, self._class_rows

        def in_order(number: int) -> list[SortedValues]:
            values = Scope(batches[number]).numbers(column.expression)
            return [sorted_values(values, rows, column.special) for rows in class_rows[number]]

        cells = histogram(batches.storing(batches.numbers().each(in_order)))
        fields = optimal_intervals(cells, settings, self._one_row)
        return self._encoding(factor, fields | {"fills": fills})

    def learn_groups(
        self,
        factor: str,
        column: TrainingColumn,
        category: Category,
        settings: EncodingSettings,
        in_order: bool,
    ) -> Supervised:
        """Learn the optimal groups of a category's levels."""
        counts = class_weights(column, category, 2, self.class_codes)[0]
        fields = optimal_groups(category, counts, settings, self._one_row, in_order)
        return self._encoding(factor, fields)

    def _encoding(self, factor: str, fields: Fields) -> Supervised:
        self._tables[factor] = np.array(fields["scores"])[:, None]
        return Supervised(**fields, classes=self.classes[1:])

    def learn(
        self, factor: str, column: TrainingColumn, category: Category, settings: EncodingSettings
    ) -> Supervised:
        folds = self._folds if settings.cross_fitted else None
        counts = class_weights(column, category, len(self.classes), self.class_codes, folds)
        # Sampling weights have no scale, so what is added to a level is in rows of mean weight.
        one_row = 1.0 if column.repeated else sum(category.weights) / column.batches.n_rows
        overall, parts = counts.sum(axis=(0, 1)), np.arange(len(counts))
        scores = _scores(settings, counts.sum(axis=0), overall, one_row)
        by_part = [scores]
        if folds:
            sources = [parts < part if folds.forward else parts != part for part in parts]
            by_part = [
                _scores(settings, counts[used].sum(axis=0), overall, one_row) for used in sources
            ]
        self._tables[factor] = np.stack(by_part, axis=1)
        fields = dict(category) | {"kind": settings.kind}
        if len(self.classes) == 2 and settings.kind == "woe":
            fields["counts"] = counts.sum(axis=0).tolist()
        return Supervised(**fields, classes=self.classes[1:], scores=scores.tolist())
