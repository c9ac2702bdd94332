"""The rows of each fold, and fits of them that only have to predict."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.blas import FASTER_ON_ONE_THREAD, one_thread
from jaxlogit.design.splits import Folds
from jaxlogit.errors import InputError, JaxlogitError, listing
from jaxlogit.inference.result import FitResult
from jaxlogit.scoring.fitted import scorer_of
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.table import Table
from jaxlogit.training.fallback import with_room
from jaxlogit.training.outcome import Outcome
from jaxlogit.training.prepared import Prepared
from jaxlogit.training.selection import selected
from jaxlogit.training.separated_levels import separated_rows
from jaxlogit.training.solution import solve
from jaxlogit.training.training import learn_training


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say in any error which fold it arose in."""
    try:
        yield
    except JaxlogitError as error:
        error.message = f"in {place}, {error.message}"
        raise


class FoldAssignment:
    """Batches together with the part that each of their rows is in."""

    def __init__(self, prepared: Prepared, folds: Folds, outcome: Outcome) -> None:
        self.prepared, self.folds, self.classes = prepared, folds, outcome.classes
        strata = outcome.strata(prepared.recipe)
        width = len(outcome.classes) if strata else 1

        def divided(batch: Table) -> tuple[Array, Array]:
            parts = folds.parts(batch)
            cells = parts.astype(np.intp) * width + (strata(batch) if strata else 0)
            return parts, np.bincount(cells, minlength=folds.n_parts * width).reshape(-1, width)

        batches, counts = prepared.batches, []
        self._parts = batches.new_store()
        for parts, class_rows in batches.each(divided):
            self._parts.append(parts.astype(np.min_scalar_type(folds.n_parts)))
            counts.append(class_rows)
        self._batch_rows = np.array(counts).sum(axis=2).T
        self._class_rows = batches.holding(counts).sum(np.asarray)

    def _side(self, parts: Array, fold: int, test: bool) -> Array:
        trains, tests = self.folds.sides(parts, fold)
        return tests if test else trains

    def _total(self, counts: Array, fold: int, test: bool) -> Array:
        return counts[self._side(np.arange(self.folds.n_parts), fold, test)].sum(axis=0)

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

    def rows(self, fold: int, test: bool) -> Batches[Table]:
        """Return the batches of a fold's training or test rows."""
        batches = self.prepared.batches

        def chosen(number: int) -> Table:
            return batches[number].take(self._side(self._parts[number], fold, test))

        sizes = self._total(self._batch_rows, fold, test)
        not_empty = batches.numbers().filter(sizes.__getitem__)
        return not_empty.map(chosen, sizes[sizes > 0].tolist()).kept()

    def trains(self, fold: int) -> Array:
        """Return, for all rows in order, whether a fold trains on them."""
        return np.concatenate([self._side(parts, fold, test=False) for parts in self._parts])


def has_one_optimum(whole: FitResult) -> bool:
    """Say whether such a fit ends at one place from any start, so that a warm one leaks nothing."""
    exact = whole.statistics.method == "newton" and not whole.scorer.family.is_latent
    return exact and whole.scorer.family.concave and whole.scorer.direction is None


def fit_fold(assignment: FoldAssignment, fold: int, whole: FitResult | None = None) -> Scorer:
    """Fit a fold's training rows, with no inference. `whole` is the fit of all the rows."""
    assignment.check_training(fold)
    prepared, rows = assignment.prepared, assignment.rows(fold, test=False)
    training = learn_training(replace(prepared, recipe=prepared.recipe.for_folds(), batches=rows))
    training, start = selected(training), None
    if whole and has_one_optimum(whole):
        alike = whole.scorer.encoder.names == training.encoder.names
        if alike and whole.scorer.outcome == training.outcome:
            start = whole.scorer.estimates
    with one_thread(training.used.size in FASTER_ON_ONE_THREAD):
        solution = with_room(partial(solve, start=start, in_fold=True), training)
        if start is not None and solution.optimum.limit:
            # What separated rows leave open would keep its start, which knows the test rows.
            solution = with_room(partial(solve, in_fold=True), training)
    return scorer_of(solution, separated_rows(solution))
