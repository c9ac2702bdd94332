"""The rows of each fold, and fits of them that only have to predict."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from jaxlogit.errors import InputError, JaxlogitError, listing
from jaxlogit.model.fit import Prepared, fit_prepared
from jaxlogit.model.fitted import Model
from jaxlogit.model.outcome import Outcome
from jaxlogit.model.scoring import Scorer
from jaxlogit.model.solution import Solution
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.result import Status
from jaxlogit.solvers.steps import Factor
from jaxlogit.tables.recipe import Dropped, Recipe
from jaxlogit.tables.splits import Folds, OfRows
from jaxlogit.tables.streams import Mapped
from jaxlogit.tables.table import Array, Table

# A column that keeps less of its information than this in a fold's training rows is in doubt there.
_LEAST_INFORMATION = 1e-4
_MOST_WARM_STEPS = 25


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


class Division:
    """Batches together with the part that each of their rows is in."""

    def __init__(self, prepared: Prepared, folds: Folds, outcome: Outcome) -> None:
        self.prepared, self.folds, self.classes = prepared, folds, outcome.classes
        strata = strata_of(prepared.recipe, outcome)
        width = len(outcome.classes) if strata else 1
        self._parts: list[Array] = []
        self._class_rows = np.zeros((folds.n_parts, width), int)
        self._batch_rows = np.zeros((folds.n_parts, len(prepared.batches)), int)
        for number, batch in enumerate(prepared.batches):
            parts = folds.parts(batch)
            self._parts.append(parts.astype(np.min_scalar_type(folds.n_parts)))
            cells = parts.astype(np.intp) * width + (strata(batch) if strata else 0)
            counts = np.bincount(cells, minlength=self._class_rows.size).reshape(-1, width)
            self._class_rows += counts
            self._batch_rows[:, number] = counts.sum(axis=1)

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


@dataclass(frozen=True, eq=False)
class FoldFitter:
    """Fits the training rows of folds, with what a fit of all the rows can safely lend."""

    whole: Model | None = None
    solution: Solution | None = None

    def scorer(self, division: Division, fold: int) -> Scorer:
        division.check_training(fold)
        if self._pivots is not None and (scorer := self._reweighted(division, fold)):
            return scorer
        prepared = division.prepared
        rows = replace(
            prepared,
            recipe=prepared.recipe.for_folds(),
            batches=division.rows(fold, test=False),
            dropped=Dropped(),
        )
        warm = self.whole if self._one_optimum else None
        scorer = fit_prepared(rows, warm).scorer
        if warm and warm.scorer.direction is None and scorer.direction is not None:
            return fit_prepared(rows).scorer  # what separated rows leave open keeps its start
        return scorer

    @cached_property
    def _one_optimum(self) -> bool:
        """Whether a fit ends at the same place from any start, so that a warm one leaks nothing."""
        whole = self.whole
        return bool(whole and whole.scorer.family.concave and whole.statistics.method == "newton")

    @cached_property
    def _pivots(self) -> Array | None:
        """Each column's own information in all rows, if folds can use those rows as packed."""
        if self.solution is None or not self._one_optimum:
            return None
        training, optimum = self.solution.training, self.solution.optimum
        model = training.recipe.settings.model
        plain = not (model.penalty or model.bounds or model.group or optimum.limit)
        if plain and training.encoder.fixed and optimum.hessian is not None and len(optimum.free):
            return Factor(optimum.hessian).lower.diagonal() ** 2
        return None

    def _reweighted(self, division: Division, fold: int) -> Scorer | None:
        """Fit with the test rows' weights at zero, unless that leaves any estimate in doubt."""
        assert self.whole and self.solution and self._pivots is not None
        optimum, trains = self.solution.optimum, division.trains(fold)
        assert optimum.hessian is not None
        share = division.n_rows(fold, test=False) / len(trains)
        objective = optimum.problem.reweighted(trains).objective(optimum.free, optimum.theta)
        result = newton(
            objective,
            optimum.theta[optimum.free],
            tolerance=self.whole.settings.solver.tolerance,
            max_iterations=_MOST_WARM_STEPS,
            hessian=share * optimum.hessian,
        )
        if result.status != Status.CONVERGED or result.point.hessian is None:
            return None
        # A column that only test rows inform would keep the estimate that they gave it.
        factor = Factor(result.point.hessian)
        least = _LEAST_INFORMATION * share * self._pivots
        if factor.singular or (factor.lower.diagonal() ** 2 < least).any():
            return None
        estimates = optimum.problem.basis.to_user(objective.whole(result.theta))
        return replace(self.whole.scorer, estimates=estimates)
