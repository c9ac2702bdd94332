"""A study: a fit and its evaluation, as the `split` settings lay them out."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlogit import progress
from jaxlogit.blas import FASTER_ON_ONE_THREAD, one_thread
from jaxlogit.design.splits import outer_folds
from jaxlogit.errors import InputError, counted
from jaxlogit.inference.result import FitResult
from jaxlogit.metrics.evaluation import Curves, Evaluation, Write, curve_tables, threshold_entry
from jaxlogit.metrics.ranking import DISCRIMINATION
from jaxlogit.metrics.tally import GROUP_METRICS, SCALAR_METRICS
from jaxlogit.model.fit import fit_rows
from jaxlogit.records import Note, ResultTable
from jaxlogit.scorecard.backtest import ScoreCounts, adding_scores, card_curves, count_scores
from jaxlogit.scoring.portfolio import as_portfolio
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.table import Table
from jaxlogit.threads import n_cores, parallel_map
from jaxlogit.training.groups import joined
from jaxlogit.training.outcome import Outcome, learn_outcome
from jaxlogit.training.prepared import Prepared
from jaxlogit.validation.folds import FoldAssignment, fit_fold, naming
from jaxlogit.validation.threshold import threshold_for, with_threshold
from jaxlogit.validation.warm_folds import WarmFolds

Results = tuple[dict[str, Any], Curves]
_MOST_FOLDS_NAMED = 8
_NO_RANKING = Note(
    kind="no_ranking",
    message="No fold tests rows of two classes, and rows of different folds cannot be compared "
    "without bias. So the cross-validated AUC, Gini, KS, average precision, calibration slope and "
    "curves are empty. Use fewer folds to get them.",
)


@dataclass(frozen=True, eq=False)
class Study:
    result: FitResult
    metrics: dict[str, Any]
    """The contents of `metrics.json`."""
    tables: dict[str, ResultTable] = field(default_factory=dict)
    """Further results, each written as a CSV file of that name."""


def run_study(prepared: Prepared, write: Write | None) -> Study:
    """Fit and evaluate. `write` receives the rows of `predictions.parquet`, a batch at a time."""
    split = prepared.recipe.settings.split
    if split and split.folds:
        result, pooled = cross_validated(prepared, write)
        results = {"train": _assess(result.scorer, prepared.batches, None), "cv": pooled}
    else:
        parts = held_out(prepared) if split else {"train": prepared.batches}
        training_rows = replace(prepared, batches=parts["train"])
        result = with_threshold(fit_rows(training_rows)[0], training_rows)
        results = {
            name: _assess(result.scorer, batches, _labelling(write, split=name))
            for name, batches in parts.items()
        }
        if split:
            notes = _notes({"the test rows": results["test"][0]}, result.scorer.outcome.classes)
            result = replace(result, notes=(*result.notes, *notes))
    metrics = {name: part | {"in_sample": name == "train"} for name, (part, _) in results.items()}
    tables = curve_tables({name: curves for name, (_, curves) in results.items()})
    if "cv" in metrics:
        tables["folds"] = fold_table(results["cv"][0]["folds"])
    return Study(result, metrics, tables)


def _assess(scorer: Scorer, batches: Batches[Table], write: Write | None) -> Results:
    write = adding_scores(write, scorer, batches)
    metrics, curves = Evaluation.of(as_portfolio(scorer), batches, write).results()
    curves |= card_curves(scorer, [count_scores(scorer, batches)])
    return metrics | threshold_entry(scorer), curves


def _labelling(write: Write | None, **labels: Any) -> Write | None:
    """Return `write` with columns added after the row number."""
    if write is None:
        return None

    def labelled(frame: pd.DataFrame) -> None:
        for place, (name, value) in enumerate(labels.items(), 1):
            frame.insert(place, name, value)
        write(frame)

    return labelled


def _assignments(prepared: Prepared, outcome: Outcome) -> Iterator[FoldAssignment]:
    recipe = prepared.recipe
    for folds in outer_folds(recipe, prepared.batches, outcome.strata(recipe)):
        yield FoldAssignment(prepared, folds, outcome)


def held_out(prepared: Prepared) -> dict[str, Batches[Table]]:
    assignment = next(_assignments(prepared, learn_outcome(prepared.recipe, prepared.batches)[0]))
    n_train, n_test = assignment.n_rows(0, test=False), assignment.n_rows(0, test=True)
    if not (n_train and n_test):
        side, n_rows = "test" if n_train else "training", counted(n_train + n_test, "row")
        raise InputError(
            f"this leaves no {side} rows among the {n_rows} in use. Change it.", "split.test"
        )
    assignment.check_training(0)
    return {"train": assignment.rows(0, test=False), "test": assignment.rows(0, test=True)}


def cross_validated(prepared: Prepared, write: Write | None) -> tuple[FitResult, Results]:
    """Return the fit of all rows, and the results of the folds' test rows."""
    recipe, (result, solution) = prepared.recipe, fit_rows(prepared)
    result, training = with_threshold(result, prepared), solution.training
    warm_folds = WarmFolds.of(result, solution)
    pooled = Evaluation(
        as_portfolio(result.scorer), bounded=not prepared.batches.is_local_in_memory
    )
    del solution  # unless the folds start warm, its packed rows need not be held
    repeats = (recipe.settings.split and recipe.settings.split.repeats) or 1
    folds: dict[str, dict[str, Any]] = {}
    score_counts = []
    for repeat, assignment in enumerate(_assignments(prepared, training.outcome), 1):
        run = _Repeat(assignment, repeat, repeats, result, write)
        with one_thread(training.used.size < FASTER_ON_ONE_THREAD.stop):
            for name, metrics, evaluation, counts in run.results(warm_folds):
                folds[name] = metrics
                pooled.merge(evaluation)
                score_counts.append(counts)
    # In time order no two folds train on each other's rows, so their AUCs do not err together.
    in_time_order = recipe.settings.split and recipe.settings.split.kind == "time"
    n_slopes = 0 if in_time_order else len(training.encoder.names) - 1
    metrics, curves = pooled.results(repeats, n_slopes=n_slopes)
    curves |= card_curves(result.scorer, score_counts, repeats)
    notes = _notes(folds, metrics["classes"])
    if pooled.tally.folds and not any(of_class.has_both for of_class in pooled.tally.folds):
        notes.insert(0, _NO_RANKING)
        metrics |= dict.fromkeys((*DISCRIMINATION, "calibration_slope"))
    result = replace(result, notes=(*result.notes, *notes))
    over_folds = _over_folds(list(folds.values()))
    return result, (metrics | threshold_entry(result.scorer) | over_folds, curves)


class _Fold(NamedTuple):
    name: str
    metrics: dict[str, Any]
    evaluation: Evaluation
    score_counts: ScoreCounts | None


@dataclass(frozen=True, eq=False)
class _Repeat:
    """The folds of one division of the rows."""

    assignment: FoldAssignment
    number: int
    n_repeats: int
    whole: FitResult
    write: Write | None

    def results(self, warm_folds: WarmFolds | None) -> Iterator[_Fold]:
        assignment, folds = self.assignment, range(self.assignment.folds.n_folds)
        # Warm fits hold little memory and keep a core busy each, so several run at once.
        fixed = isinstance(self.whole.settings.evaluation.threshold, float)
        several = warm_folds and warm_folds.side_by_side and len(folds) >= n_cores()
        side_by_side = warm_folds if several and fixed else None
        early = parallel_map(partial(self._ahead, side_by_side), folds, n_cores())
        for fold, (done, frames) in enumerate(early):
            progress.report(self._name(fold))
            if self.write:
                for frame in frames:
                    self.write(frame)
            if not done and warm_folds and not side_by_side:
                done = self._warm(warm_folds, fold, self.write)
            if not done:
                with naming(self._name(fold)):
                    scorer = fit_fold(assignment, fold, self.whole)
                done = self._tested(scorer, fold, assignment.rows(fold, test=True), self.write)
            yield done

    def _name(self, fold: int) -> str:
        return f"fold {fold + 1}" + (f" of repeat {self.number}" if self.n_repeats > 1 else "")

    def _ahead(
        self, warm_folds: WarmFolds | None, fold: int
    ) -> tuple[_Fold | None, list[pd.DataFrame]]:
        frames: list[pd.DataFrame] = []
        write = frames.append if self.write else None
        return self._warm(warm_folds, fold, write) if warm_folds else None, frames

    def _warm(self, warm_folds: WarmFolds, fold: int, write: Write | None) -> _Fold | None:
        test = self.assignment.rows(fold, test=True)
        if test and test.is_local_in_memory:  # they are read several times
            test = Batches([joined(test).compact()])
        scorer = warm_folds.scorer(self.assignment, fold, test)
        return self._tested(scorer, fold, test, write) if scorer else None

    def _tested(
        self, scorer: Scorer, fold: int, test: Batches[Table], write: Write | None
    ) -> _Fold:
        assignment, prepared = self.assignment, self.assignment.prepared
        labels = {"repeat": self.number, "fold": fold + 1}
        with naming(self._name(fold)):
            threshold = prepared.recipe.settings.evaluation.threshold
            if not isinstance(threshold, float):
                training = replace(prepared, batches=assignment.rows(fold, test=False))
                threshold = threshold_for(scorer, training)
            scorer = replace(scorer, threshold=threshold)
            write = adding_scores(_labelling(write, split="cv", **labels), scorer, test)
            evaluation = Evaluation.of(as_portfolio(scorer), test, write)
            metrics = {
                **labels,
                "n_train": assignment.n_rows(fold, test=False),
                **evaluation.results(curves=False, as_fold=True)[0],
                **threshold_entry(scorer),
                "separated": scorer.direction is not None,
            }
        return _Fold(self._name(fold), metrics, evaluation, count_scores(scorer, test))


def _over_folds(folds: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the folds, and each metric's mean and standard deviation over those that define it."""
    names = [name for name in (*SCALAR_METRICS, *GROUP_METRICS) if all(name in f for f in folds)]
    table = pd.DataFrame(np.array([[fold[name] for name in names] for fold in folds]), None, names)
    with np.errstate(invalid="ignore"):
        return {"mean": table.mean().to_dict(), "std": table.std().to_dict(), "folds": folds}


def fold_table(folds: list[dict[str, Any]]) -> ResultTable:
    names = ("repeat", "fold", "n_train", "n_rows", *SCALAR_METRICS, *GROUP_METRICS, "threshold")
    return {name: [fold[name] for fold in folds] for name in names if all(name in f for f in folds)}


def _notes(parts: dict[str, dict[str, Any]], classes: list[str]) -> list[Note]:
    """Name the classes that test rows lack."""
    notes = []
    for label in classes:
        if lacking := [name for name, part in parts.items() if label in part["missing_classes"]]:
            where = ", ".join(lacking[:_MOST_FOLDS_NAMED])
            if len(lacking) > _MOST_FOLDS_NAMED:
                where += f" and {len(lacking) - _MOST_FOLDS_NAMED} more"
            message = f"The class {label!r} is missing from {where}, so it has no AUC there."
            notes.append(Note(kind="missing_class", message=message))
    return notes
