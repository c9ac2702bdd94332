"""The fitted model that users hold."""

from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import MATRIX
from jaxlogit.design.recipe import Dropped
from jaxlogit.display.equations import write_equations
from jaxlogit.display.notebook import notebook_html
from jaxlogit.display.summary import write_summary
from jaxlogit.errors import InputError
from jaxlogit.metrics.evaluation import evaluate_batches
from jaxlogit.model.arrays import OUTCOME
from jaxlogit.model.inference_methods import InferenceMethods
from jaxlogit.model.saved.store import read_model, write_model
from jaxlogit.tables.table import Table


class Text(str):
    """A string that shows at a prompt as it prints."""

    __repr__ = str.__str__


class Model(InferenceMethods):
    """A fitted model.

    Where it was fitted to arrays, its methods take a matrix in place of a frame, and any other
    values for the rows, such as `offset`, as keywords.
    """

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """The table of estimates, as in `coefficients.csv`."""
        return self.estimates.table(self.settings.inference.level)

    @cached_property
    def covariance(self) -> pd.DataFrame | None:
        """The covariance of the estimates, by term, or by class and term where there are several."""
        estimates = self.estimates
        if estimates.covariance is None:
            return None
        labels = pd.Index(estimates.terms, name="term")
        if self.scorer.family.n_predictors > 1:
            labels = pd.MultiIndex.from_arrays([estimates.classes, labels], names=["class", "term"])
        return pd.DataFrame(estimates.covariance, labels, labels)

    @property
    def log_likelihood(self) -> float:
        return self.statistics.log_likelihood

    @property
    def classes(self) -> Array:
        """The classes, in the order of the columns of `predict_proba`. An event is the last."""
        return self.scorer.outcome.values

    @property
    def trace(self) -> pd.DataFrame:
        """The solver's objective and step at each iteration on all rows."""
        return pd.DataFrame(self.tables["trace"])

    def summary(self) -> str:
        """Return the notes, the table of estimates and the statistics of the fit, as text."""
        return Text(write_summary(self))

    def equations(self, digits: int = 4) -> str:
        """Return the fitted model written three ways: as probability, odds and log-odds."""
        return Text(write_equations(self, digits))

    def predict_proba(self, rows: Any, **vectors: Any) -> Array:
        """Return each row's probability of each of `classes`; NaN where an input is missing."""
        return self.scorer.probabilities(self.table_of(rows, self.scorer.needs, vectors))[0]

    def predict(self, rows: Any, **vectors: Any) -> Array:
        """Return each row's predicted class; None where an input is missing."""
        table = self.table_of(rows, self.scorer.needs, vectors)
        codes = self.scorer.predicted(table, self.scorer.probabilities(table)[0])
        predicted, missing = self.classes[codes], codes < 0
        if missing.any():
            predicted = predicted.astype(object)
            predicted[missing] = None
        return predicted

    def linear_predictors(self, rows: Any, **vectors: Any) -> pd.DataFrame:
        """Return each row's linear predictors, with any offset: for a logit, its log-odds."""
        table = self.table_of(rows, self.scorer.needs, vectors)
        return pd.DataFrame(self.scorer.linear_predictors(table))

    def rows_to_evaluate(self, rows: Any, y: Any = None, **vectors: Any) -> tuple[Table, int]:
        """Return the rows that pass the filter and miss no value, and how many others there are."""
        vectors |= {} if y is None else {OUTCOME: y}
        table, dropped = self.table_of(rows, self.scorer.evaluation_needs, vectors), Dropped()
        usable = self.scorer.recipe.usable_rows(table, dropped, training=False)
        if MATRIX in usable.columns:
            usable = usable.take(~usable.missing_in_matrix(MATRIX))
        if not len(usable):
            raise InputError("no row passes the filter and has every value. Check the rows.")
        return usable, len(table) - len(usable)

    def evaluate(self, rows: Any, y: Any = None, **vectors: Any) -> dict[str, Any]:
        """Return the metrics of the rows that pass the filter and miss no value."""
        usable, n_dropped = self.rows_to_evaluate(rows, y, **vectors)
        return evaluate_batches(self.scorer, usable.slices()) | {"n_dropped": n_dropped}

    def save(self, path: str | PathLike[str]) -> None:
        """Write all that scoring and the summary need, as JSON. No training rows are in it."""
        write_model(self, Path(path))

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self, training=None))

    def _repr_html_(self) -> str:
        return notebook_html(self)

    def __repr__(self) -> str:
        statistics = self.statistics
        flag = ", separated" if statistics.separated else ""
        return (
            f"<jaxlogit.Model: {statistics.likelihood} of {self.scorer.outcome.name!r}, "
            f"{statistics.n_coefficients:,} coefficients, {statistics.n_rows:,} rows{flag}>"
        )


def load(path: str | PathLike[str], *, trust_code: bool = False, likelihood: Any = None) -> Model:
    """Open a saved model, or the model in a run folder.

    One with a likelihood of the user's own needs that `likelihood`, or `trust_code` to import it.
    """
    return Model(**vars(read_model(Path(path), trust_code, likelihood)))
