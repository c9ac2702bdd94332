"""The rows of each fold, and fits of them that only have to predict."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from jaxlogit import hosts
from jaxlogit.arrays import Array
from jaxlogit.design.recipe import Dropped, Recipe
from jaxlogit.design.splits import Folds, OfRows
from jaxlogit.errors import InputError, JaxlogitError, listing
from jaxlogit.model.fit import fit_prepared
from jaxlogit.model.model import Model
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.streams import Mapped
from jaxlogit.tables.table import Table
from jaxlogit.threads import parallel_map
from jaxlogit.training.outcome import Outcome
from jaxlogit.training.prepared import Prepared


def strata_of(recipe: Recipe, outcome: Outcome) -> OfRows | None:
    """Return the function that gives rows' classes, if each row has one."""
    by_row = outcome.classes and "trials" not in recipe.roles
    return partial(outcome.codes, recipe) if by_row else None


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say in any error which fold it arose in."""
    try:
        yield
    except JaxlogitError as error:
        error.message = f"in {place}, {error.message}"
        raise


class Partition:
    """Batches together with the part that each of their rows is in."""

    def __init__(self, prepared: Prepared, folds: Folds, outcome: Outcome) -> None:
        self.prepared, self.folds, self.classes = prepared, folds, outcome.classes
        strata = strata_of(prepared.recipe, outcome)
        width = len(outcome.classes) if strata else 1
        self._parts = prepared.store()
        self._class_rows = np.zeros((folds.n_parts, width), int)
        self._batch_rows = np.zeros((folds.n_parts, len(prepared.batches)), int)

        def divided(batch: Table) -> tuple[Array, Array]:
            parts = folds.parts(batch)
            cells = parts.astype(np.intp) * width + (strata(batch) if strata else 0)
            return parts, np.bincount(cells, minlength=folds.n_parts * width).reshape(-1, width)

        for number, (parts, counts) in enumerate(parallel_map(divided, prepared.batches, 2)):
            self._parts.append(parts.astype(np.min_scalar_type(folds.n_parts)))
            self._class_rows += counts
            self._batch_rows[:, number] = counts.sum(axis=1)
        self._class_rows = hosts.summed(self._class_rows)

    def _total(self, counts: Array, fold: int, test: bool) -> Array:
        return counts[self.folds.sides(np.arange(self.folds.n_parts), fold)[test]].sum(axis=0)

    def n_rows(self, fold: int, test: bool) -> int:
        return int(self._total(self._class_rows, fold, test).sum())

    def check_training(self, fold: int) -> None:
        """Refuse a fold that could not learn every class."""
        counts = self._total(self._class_rows, fold, test=False)
        if len(counts) > 1 and not counts.all():
            lacking = listing(self.classes[place] for place in np.flatnonzero(counts == 0))
            raise InputError(
                f"no training row has the class {lacking}. Merge it with another class, filter it "
                "out, or split the rows another way.",
                "split",
            )

    def rows(self, fold: int, test: bool) -> Sequence[Table]:
        """Return the batches of a fold's training or test rows."""
        batches = self.prepared.batches

        def chosen(number: int) -> Table:
            return batches[number].take(self.folds.sides(self._parts[number], fold)[test])

        numbers = np.flatnonzero(self._total(self._batch_rows, fold, test)).tolist()
        return (
            list(map(chosen, numbers)) if self.prepared.store is list else Mapped(chosen, numbers)
        )

    def trains(self, fold: int) -> Array:
        """Return, for all rows in order, whether a fold trains on them."""
        return np.concatenate([self.folds.sides(parts, fold)[0] for parts in self._parts])


def one_optimum(model: Model) -> bool:
    """Say whether such a fit ends at one place from any start, so that a warm one leaks nothing."""
    exact = model.statistics.method == "newton"
    return exact and model.scorer.family.concave and model.scorer.direction is None


def fit_fold(partition: Partition, fold: int, whole: Model | None = None) -> Scorer:
    """Fit a fold's training rows, with no inference. `whole` is the fit of all the rows."""
    partition.check_training(fold)
    rows = replace(
        partition.prepared,
        recipe=partition.prepared.recipe.for_folds(),
        batches=partition.rows(fold, test=False),
        dropped=Dropped(),
    )
    warm = whole if whole and one_optimum(whole) else None
    scorer = fit_prepared(rows, warm).scorer
    if warm and scorer.direction is not None:
        return fit_prepared(rows).scorer  # what separated rows leave open keeps its start
    return scorer
