"""Scores a model on rows whose outcome is known."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.metrics.tally import SCALAR_METRICS, Assessment, Tally
from jaxlogit.plain_data import plain_data
from jaxlogit.records import ResultTable
from jaxlogit.scoring.scorer import Scored, Scorer
from jaxlogit.tables.batches import Batches, merged
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table, as_labels
from jaxlogit.training.row_values import outcome_columns, row_weights

Write = Callable[[pd.DataFrame], None]
Curves = dict[str, dict[str, dict[str, Array]]]

NONE_ESTIMABLE = (
    "the training rows determine no prediction for the rows to evaluate, since some columns are "
    "aliased in them. Leave out those terms, or train on more rows."
)


def prediction_frame(scorer: Scorer, probabilities: Array, predicted: Array) -> pd.DataFrame:
    """Return `prediction` and `p_<class>`, which are empty in a row that could not be scored."""
    classes = scorer.outcome.classes
    columns = {f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}
    return pd.DataFrame({"prediction": pd.Categorical.from_codes(predicted, classes), **columns})


def predictor_frame(scorer: Scorer, predictors: Array) -> pd.DataFrame:
    return pd.DataFrame(predictors, columns=scorer.predictor_names)


def kept_headings(kept: Collection[str], predictions: Iterable[str]) -> dict[str, str]:
    """Return the heading of each column that is copied beside the predictions: its name, if free."""
    headings, taken = {}, set(predictions)
    for name in kept:
        heading = name
        while heading in taken or (heading != name and heading in kept):
            heading += "_input"
        headings[name] = heading
        taken.add(heading)
    return headings


def as_cases(scorer: Scorer, rows: Table, scored: Scored) -> tuple[Scored, Array | slice]:
    """Return scored rows as cases of one class each, and each case's row. Counts make two of a row."""
    columns = outcome_columns(scorer.recipe, Scope(rows))
    of_case, classes, counts = scorer.family.response.cases(scored.y, columns)
    if counts is None:
        return scored._replace(y=classes), of_case
    own = {n: v[of_case] for n, v in scored._asdict().items() if v is not None}
    weights = counts * own.get("weights", 1.0)
    return scored._replace(**own | {"y": classes, "weights": weights}), of_case


@plain_data
class Evaluation:
    """Gathers the scores of complete rows. A `bounded` one takes memory that does not grow."""

    def __init__(self, scorer: Scorer, bounded: bool = False) -> None:
        self.classes = scorer.outcome.classes
        self.tally = Tally(self.classes, bounded)
        self.n_rows, self.n_not_estimable, self.unseen = 0, 0, Counter[str]()
        self._counted = not scorer.recipe.settings.model.sampled
        self._weight = 0.0
        self._loss = 0.0
        """Of an outcome that is a number."""

    @classmethod
    def of(
        cls, scorer: Scorer, batches: Batches[Table], write: Write | None = None
    ) -> "Evaluation":
        """Score the rows of all processes. `write` gets the predictions of this one's, in order."""

        def of_process(own: Batches[Table]) -> Evaluation:
            evaluation = cls(scorer, bounded=not batches.is_local_in_memory)
            for batch in own:
                evaluation.add(scorer, batch, write)
            return evaluation

        return batches.reduce_by_process(of_process, merged)

    def add(self, scorer: Scorer, batch: Table, write: Write | None = None) -> None:
        informative = scorer.informative(batch)
        rows = scorer.estimable(informative, "average") if len(informative) else informative
        self.n_rows += len(rows)
        self.n_not_estimable += len(informative) - len(rows)
        add = self._add_classes if self.classes else self._add_numbers
        predictions = add(scorer, rows) if len(rows) else None
        if write and len(informative):
            frame = predictions() if predictions else None
            write(_with_empty_rows(scorer, informative, rows, frame))

    def _add_classes(self, scorer: Scorer, rows: Table) -> Callable[[], pd.DataFrame]:
        scored, unseen = scorer.scored(rows)
        self.unseen += unseen
        self._weight += len(rows) if scored.weights is None else float(scored.weights.sum())
        self.tally.add(as_cases(scorer, rows, scored)[0])

        return lambda: prediction_frame(scorer, scored.probabilities, scored.predicted)

    def _add_numbers(self, scorer: Scorer, rows: Table) -> Callable[[], pd.DataFrame]:
        losses = -scorer.log_probabilities(rows, "average")
        weights = row_weights(scorer.recipe, Scope(rows))
        weights = np.ones(len(losses)) if weights is None else weights
        self._loss += float(weights @ losses)
        self._weight += float(weights.sum())

        return lambda: predictor_frame(scorer, scorer.linear_predictors(rows, "average").values)

    def merge(self, other: "Evaluation") -> None:
        self.tally.merge(other.tally)
        self.n_rows += other.n_rows
        self.n_not_estimable += other.n_not_estimable
        self.unseen += other.unseen
        self._loss += other._loss
        self._weight += other._weight

    def results(
        self, repeats: int = 1, curves: bool = True, as_fold: bool = False, n_slopes: int = 0
    ) -> tuple[dict[str, Any], Curves]:
        """Return the metrics and the curves of rows that were each scored `repeats` times.

        `as_fold` readies these rows for a merge with other folds, in which they stay apart.
        `n_slopes` is how many each of those folds learned from the rows that the others test.
        """
        unseen = {name: -(-count // repeats) for name, count in self.unseen.items()}
        head = {"n_rows": self.n_rows // repeats, "classes": self.classes, "unseen_levels": unseen}
        head["n_not_estimable"] = -(-self.n_not_estimable // repeats)
        if not self.n_rows and self.n_not_estimable and not curves:
            names = SCALAR_METRICS if self.classes else ("log_loss",)
            return head | dict.fromkeys(names, np.nan) | {"missing_classes": []}, {}
        if not self.n_rows and self.n_not_estimable:
            raise InputError(NONE_ESTIMABLE)
        if not self.n_rows:
            raise InputError(
                "every group among the rows to evaluate has a single outcome. Evaluate on more rows."
            )
        if not self.classes:
            return head | {"log_loss": self._loss / self._weight}, {}
        scale = 1.0 if self._counted else self.n_rows / self._weight
        assessment = Assessment(
            self.tally, repeats, self._counted, curves, scale, as_fold, n_slopes
        )
        if as_fold:
            self.tally.close_fold(assessment.fold_summaries)
        return head | assessment.metrics, assessment.curves


def _with_empty_rows(
    scorer: Scorer, rows: Table, scored: Table, predictions: pd.DataFrame | None
) -> pd.DataFrame:
    """Return each row's number, outcome and predictions, which are empty unless it was `scored`."""
    recipe, outcome, numbers = scorer.recipe, scorer.outcome, rows.row_numbers()
    if predictions is None and outcome.classes:
        predictions = prediction_frame(
            scorer, np.zeros((0, len(outcome.classes))), np.zeros(0, int)
        )
    elif predictions is None:
        predictions = predictor_frame(scorer, np.zeros((0, scorer.family.n_predictors)))
    if len(scored) < len(rows):
        # By their places, since the alternatives in one row of a wide file share its number.
        places = np.asarray(rows.take(np.arange(len(rows))).selection)
        predictions = predictions.set_axis(np.asarray(scored.selection)).reindex(places)
        predictions = predictions.reset_index(drop=True)
    if strata := outcome.strata(recipe):
        observed = pd.Categorical.from_codes(strata(rows), outcome.classes)
    else:
        observed = outcome.observed(recipe, rows)
    predictions.insert(0, "outcome", observed)
    if alternative := recipe.roles.get("alternative"):
        names = as_labels(Scope(rows).column(alternative))
        predictions.insert(0, "alternative", names.lookup(np.array(names.levels, object), None))
    predictions.insert(0, "row", numbers)
    return predictions


def threshold_entry(scorer: Scorer) -> dict[str, float]:
    """Return the threshold as an entry of the metrics, where the model predicts by one."""
    return {"threshold": scorer.threshold} if scorer.uses_threshold else {}


def _of_tables(scorer: Scorer, tables: Iterable[Table]) -> Evaluation:
    return Evaluation.of(scorer, Batches(list(scorer.evaluable(tables))))


def evaluate_batches(scorer: Scorer, batches: Iterable[Table]) -> dict[str, Any]:
    """Return the metrics of complete rows."""
    metrics, _ = _of_tables(scorer, batches).results(curves=False)
    return metrics | threshold_entry(scorer)


def curve_tables(by_part: Mapping[str, Curves]) -> dict[str, ResultTable]:
    """Return each kind of curve as one table, which lists it by part and class."""
    tables: dict[str, dict[str, list[Any]]] = {}
    for part, kinds in by_part.items():
        for kind, by_class in kinds.items():
            table = tables.setdefault(kind, {})
            for name, columns in by_class.items():
                size = len(next(iter(columns.values())))
                cells = {key: values.tolist() for key, values in columns.items()}
                for key, values in {"part": [part] * size, "class": [name] * size, **cells}.items():
                    table.setdefault(key, []).extend(values)
    return tables


def curves(scorer: Scorer, batches: Iterable[Table], part: str = "rows") -> dict[str, ResultTable]:
    """Return the tables `roc`, `calibration` and `lift` of complete rows.

    A class that all or none of the rows have gets no curves, and a conditional model no `roc`.
    """
    return curve_tables({part: _of_tables(scorer, batches).results()[1]})
