"""Weight of evidence and target encoding: numbers for levels, learned from the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encodings import (
    Category,
    Supervised,
)
from jaxlogit.design.splits import Folds, OfRows, inner_folds_of
from jaxlogit.design.training_column import TrainingColumn
from jaxlogit.settings import EncodingSettings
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


class Supervisor:
    """Learns what levels say of the outcome: in all training rows, and outside each inner fold."""

    def __init__(self, column: TrainingColumn, classes: Sequence[str], class_codes: OfRows) -> None:
        if not classes:
            raise column.fault(
                "this encoding needs an outcome with classes. Choose another.", "kind"
            )
        self.classes, self.class_codes = list(classes), class_codes
        self._recipe, self._batches = column.recipe, column.batches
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

    def _counts(self, column: TrainingColumn, category: Category, folds: Folds | None) -> Array:
        """Return the weight of each class, of shape (parts, levels, classes)."""
        recipe, n_parts = column.recipe, folds.n_parts if folds else 1

        def of_batch(batch: Table) -> Array:
            counts = np.zeros((n_parts, len(category.levels), len(self.classes)))
            scope = Scope(batch)
            read = scope.column if category.edges is None else scope.numbers
            parts = folds.parts(batch) if folds else np.zeros(len(batch), np.intp)
            cell = (parts, category.codes(read(column.expression)))
            weights = column.weights(scope)
            weights = np.ones(len(scope.table)) if weights is None else weights
            amounts: list[tuple[Any, Array]]
            if trials := recipe.roles.get("trials"):
                events = scope.numbers(recipe.outcome)
                amounts = [(1, weights * events), (0, weights * (scope.numbers(trials) - events))]
            else:
                amounts = [(self.class_codes(scope.table), weights)]
            for y, amount in amounts:
                places = np.ravel_multi_index((*cell, y), counts.shape)
                np.add.at(counts.reshape(-1), places, amount)
            return counts

        return column.batches.sum(of_batch)

    def learn(
        self, factor: str, column: TrainingColumn, category: Category, settings: EncodingSettings
    ) -> Supervised:
        folds = self._folds if settings.cross_fitted else None
        counts = self._counts(column, category, folds)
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
        return Supervised(**fields, classes=self.classes[1:], scores=scores.tolist())
