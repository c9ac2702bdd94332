"""Scores a model on rows whose outcome is known."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit import hosts
from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.metrics.tally import Assessment, Scored, Tally, predicted_classes
from jaxlogit.records import ResultTable
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.training.outcome import row_weights

Write = Callable[[pd.DataFrame], None]
Curves = dict[str, dict[str, dict[str, Array]]]


def prediction_frame(
    scorer: Scorer, probabilities: Array, predicted: Array | None = None
) -> pd.DataFrame:
    """Return `prediction` and `p_<class>`, which are empty in a row that misses an input."""
    classes = scorer.outcome.classes
    if predicted is None:
        predicted = predicted_classes(probabilities, scorer.threshold)
    codes = np.where(np.isnan(probabilities[:, 0]), -1, predicted)
    columns = {f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}
    return pd.DataFrame({"prediction": pd.Categorical.from_codes(codes, classes), **columns})


class Evaluation:
    """Gathers the scores of complete rows. A `bounded` one takes memory that does not grow."""

    def __init__(self, scorer: Scorer, bounded: bool = False) -> None:
        self.classes = scorer.outcome.classes
        self.tally = Tally(self.classes, bounded or hosts.count() > 1)
        self.n_rows, self.unseen = 0, Counter[str]()
        self._counted = scorer.recipe.settings.model.weight_kind != "sampling"
        self._losses = np.zeros(2)
        """Of an outcome that is a number: the loss, and the weight."""

    def add(
        self, scorer: Scorer, batches: Iterable[Table], write: Write | None = None
    ) -> "Evaluation":
        """Score `batches`, and pass the predictions of each to `write`."""
        add_batch = self._add_classes if self.classes else self._add_numbers
        for batch in batches:
            rows = scorer.informative(batch)
            if not len(rows):
                continue
            self.n_rows += len(rows)
            predictions = add_batch(scorer, Scope(rows))
            if write:
                frame = predictions()
                frame.insert(0, "row", rows.row_numbers())
                write(frame)
        return self

    def _add_classes(self, scorer: Scorer, scope: Scope) -> Callable[[], pd.DataFrame]:
        recipe, rows, groups, shares = scorer.recipe, scope.table, None, None
        if scorer.family.likelihood.relative:
            probabilities, unseen = scorer.probabilities(rows, "average", observed=True)
            predicted = scorer.predicted(rows, probabilities)
            groups, shares = scorer.groups(rows), scorer.log_probabilities(rows, "average")
        else:
            probabilities, unseen = scorer.probabilities(rows, "average")
            predicted = predicted_classes(probabilities, scorer.threshold)
        self.unseen += unseen
        weights, trials = row_weights(recipe, scope), scorer.family.trials
        if trials:  # each row is its non-events and its events
            y = scope.numbers(recipe.outcome).astype(np.float64)
            counts = np.r_[scope.numbers(recipe.roles["trials"]) - y, y]
            counts *= 1 if weights is None else np.tile(weights, 2)
            side, row = np.divmod(np.flatnonzero(counts), len(rows))
            self.tally.add(Scored(side, probabilities[row], predicted[row], counts[counts > 0]))
        else:
            y = scorer.outcome.codes(recipe, rows)
            self.tally.add(Scored(y, probabilities, predicted, weights, groups, shares))

        def predictions() -> pd.DataFrame:
            frame = prediction_frame(scorer, probabilities, predicted)
            frame.insert(0, "outcome", y if trials else pd.Categorical.from_codes(y, self.classes))
            return frame

        return predictions

    def _add_numbers(self, scorer: Scorer, scope: Scope) -> Callable[[], pd.DataFrame]:
        losses = -scorer.log_probabilities(scope.table, "average")
        weights = row_weights(scorer.recipe, scope)
        weights = np.ones(len(losses)) if weights is None else weights
        self._losses += weights @ losses, weights.sum()
        outcome = {"outcome": scope.numbers(scorer.recipe.outcome)}
        return lambda: pd.DataFrame(outcome | scorer.linear_predictors(scope.table, "average"))

    def merge(self, other: "Evaluation") -> None:
        self.tally.merge(other.tally)
        self.n_rows += other.n_rows
        self.unseen += other.unseen
        self._losses += other._losses

    def results(self, repeats: int = 1, curves: bool = True) -> tuple[dict[str, Any], Curves]:
        """Return the metrics and the curves of rows that were each scored `repeats` times."""
        whole: Evaluation = hosts.merged(self)
        return whole._results(repeats, curves)

    def _results(self, repeats: int, curves: bool) -> tuple[dict[str, Any], Curves]:
        unseen = {name: -(-count // repeats) for name, count in self.unseen.items()}
        head = {"n_rows": self.n_rows // repeats, "classes": self.classes, "unseen_levels": unseen}
        if not self.n_rows:
            raise InputError(
                "every group among the rows to evaluate has a single outcome. Evaluate on more rows."
            )
        if not self.classes:
            return head | {"log_loss": float(self._losses[0] / self._losses[1])}, {}
        assessment = Assessment(self.tally, repeats, self._counted, curves)
        return head | assessment.metrics, assessment.curves


def threshold_entry(scorer: Scorer) -> dict[str, float]:
    """Return the threshold as an entry of the metrics, where the model predicts by one."""
    return {"threshold": scorer.threshold} if uses_threshold(scorer) else {}


def uses_threshold(scorer: Scorer) -> bool:
    return len(scorer.outcome.classes) == 2 and not scorer.family.likelihood.relative


def evaluate_batches(
    scorer: Scorer, batches: Iterable[Table], write: Write | None = None
) -> dict[str, Any]:
    """Return the metrics of complete rows, and pass each batch's predictions to `write`."""
    metrics, _ = (
        Evaluation(scorer).add(scorer, scorer.scorable(batches), write).results(curves=False)
    )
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
    return curve_tables(
        {part: Evaluation(scorer).add(scorer, scorer.scorable(batches)).results()[1]}
    )
