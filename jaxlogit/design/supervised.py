"""Weight of evidence and target encoding, cross-fitted so that no row sees its own outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encodings import (
    Category,
    Supervised,
)
from jaxlogit.design.splits import OfRows, inner_folds_of
from jaxlogit.design.training_column import TrainingColumn
from jaxlogit.settings import EncodingSettings
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table

CROSS_FITTING_FOLDS = 5
SMOOTHING = {"woe": 1.0, "target": 20.0}


@dataclass(frozen=True, eq=False)
class CrossFitted:
    """The scores that training rows get, each from the rows outside its own part."""

    parts: OfRows
    tables: dict[str, Array]
    """For each factor, of shape (columns, parts, levels)."""


def _scores(kind: str, counts: Array, overall: Array, smoothing: float) -> Array:
    """Return the scores, (columns, levels), of class weights of shape (levels, classes)."""
    totals = counts.sum(axis=0)
    prior = totals / totals.sum() if totals.all() else overall / overall.sum()
    smoothed = counts + smoothing * prior
    if kind == "target":
        return (smoothed / smoothed.sum(axis=1, keepdims=True)).T[1:]
    evidence = np.log(smoothed / prior).T
    return evidence[1:] - evidence[0]


class Supervisor:
    """Learns what levels say of the outcome: in all training rows, and outside each inner fold."""

    def __init__(self, sample: TrainingColumn, classes: Sequence[str], class_codes: OfRows) -> None:
        if not classes:
            raise sample.fault(
                "this encoding needs an outcome with classes. Choose another.", "kind"
            )
        self.classes, self.class_codes = list(classes), class_codes
        strata = None if "trials" in sample.recipe.roles else class_codes
        self.folds = inner_folds_of(sample.recipe, sample.batches, CROSS_FITTING_FOLDS, strata)
        self.cross_fitted = CrossFitted(self.folds.parts, {})

    def _counts(self, sample: TrainingColumn, category: Category) -> Array:
        """Return the weight of each class, of shape (parts, levels, classes)."""
        recipe = sample.recipe

        def of_batch(batch: Table) -> Array:
            counts = np.zeros((self.folds.n_parts, len(category.levels), len(self.classes)))
            scope = Scope(batch)
            read = scope.column if category.edges is None else scope.numbers
            cell = (self.folds.parts(scope.table), category.codes(read(sample.expression)))
            weights = sample.weights(scope)
            weights = np.ones(len(scope.table)) if weights is None else weights
            if trials := recipe.roles.get("trials"):
                events = weights * scope.numbers(recipe.outcome)
                amounts = {1: events, 0: weights * scope.numbers(trials) - events}.items()
            else:
                amounts = [(self.class_codes(scope.table), weights)]  # type: ignore[assignment]
            for y, amount in amounts:
                places = np.ravel_multi_index((*cell, y), counts.shape)
                np.add.at(counts.reshape(-1), places, amount)
            return counts

        return sample.batches.sum(of_batch)

    def learn(
        self, factor: str, sample: TrainingColumn, category: Category, settings: EncodingSettings
    ) -> Supervised:
        kind: Any = settings.kind
        counts, smoothing = self._counts(sample, category), settings.smoothing or SMOOTHING[kind]
        if not sample.repeated:
            smoothing *= sum(category.weights) / sample.batches.n_rows
        overall, parts = counts.sum(axis=(0, 1)), np.arange(len(counts))
        sources = [parts < part if self.folds.forward else parts != part for part in parts]
        outside = [_scores(kind, counts[used].sum(axis=0), overall, smoothing) for used in sources]
        self.cross_fitted.tables[factor] = np.stack(outside, axis=1)
        scores = _scores(kind, counts.sum(axis=0), overall, smoothing).tolist()
        return Supervised(
            **dict(category) | {"kind": kind}, classes=self.classes[1:], scores=scores
        )
