"""The fitted model that users hold. Its members are the public ones, and do no work of their own."""

import pickle
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.display.equations import write_equations
from jaxlogit.display.notebook import notebook_html
from jaxlogit.display.publication.table import PublicationTable
from jaxlogit.display.summary import write_summary
from jaxlogit.errors import InputError
from jaxlogit.inference.diagnostics import row_diagnostics, variance_inflation
from jaxlogit.inference.effects.prediction_intervals import probability_intervals
from jaxlogit.inference.effects.variables import find_variables, variable_names
from jaxlogit.inference.hypotheses.contrasts import Contrast, Contrasts
from jaxlogit.inference.hypotheses.nested import nested_test
from jaxlogit.inference.hypotheses.term_tests import term_tests
from jaxlogit.inference.pooling.hypotheses import pooled_nested_test, pooled_term_tests
from jaxlogit.inference.pooling.quantities import contrasts_of
from jaxlogit.inference.result import FitResult
from jaxlogit.inference.wald import HypothesisTest
from jaxlogit.metrics.evaluation import evaluate_batches, predictor_frame
from jaxlogit.model.choice_methods import ChoiceMethods
from jaxlogit.model.effect_methods import EffectMethods
from jaxlogit.model.new_rows import rows_to_evaluate, rows_to_score
from jaxlogit.model.odds_tests import proportional_odds_tests
from jaxlogit.model.pickling import pickled
from jaxlogit.model.publishing import publication_table
from jaxlogit.model.saved.likelihood import source_of
from jaxlogit.model.saved.store import read_model, write_model
from jaxlogit.model.supplements import supplemented
from jaxlogit.records import Note, ResultTable, Statistics
from jaxlogit.scoring import wide
from jaxlogit.scoring.absorbed import fixed_effects
from jaxlogit.scoring.points import score_frame
from jaxlogit.settings.conflicts import check_tests_allowed


class Text(str):
    """A string that shows at a prompt as it prints."""

    __repr__ = str.__str__


@dataclass(frozen=True, eq=False, repr=False)
class Model(EffectMethods, ChoiceMethods):
    """A fitted model, from `fit`, `fit_arrays`, `run` or `load`. It never changes.

    Where a method takes `rows`, they are a table with the columns that the model uses. A model of
    arrays takes a matrix, and any other values for the rows, such as `offset`, as keywords. Results
    that need the training rows are closed to a loaded model, unless they were computed with the fit.

    >>> model = jl.fit("y ~ x + g", frame)
    >>> model.coefficients
    """

    _result: FitResult
    _likelihood_source: str | None = None

    @property
    def coefficients(self) -> pd.DataFrame:
        """The table of estimates, as in `coefficients.csv`."""
        return self._result.estimates.table(self._result.settings.inference.level)

    @property
    def covariance(self) -> pd.DataFrame | None:
        """The covariance of the estimates, by term, or by class and term where there are several."""
        estimates = self._result.estimates
        if (matrix := estimates.covariance_matrix()) is None:
            return None
        labels = pd.Index(estimates.terms, name="term")
        if self._result.scorer.family.n_predictors > 1:
            labels = pd.MultiIndex.from_arrays([estimates.classes, labels], names=["class", "term"])
        return pd.DataFrame(matrix, labels, labels, copy=False)

    @property
    def statistics(self) -> Statistics:
        """The figures of the fit as a whole, such as `aic`: the fields of `summary.json`."""
        return self._result.statistics.model_copy(deep=True)

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood at the estimates."""
        return self._result.statistics.log_likelihood

    @property
    def notes(self) -> list[Note]:
        """What the reader has to know: dropped rows, separation, aliased columns and the like."""
        return [note.model_copy(deep=True) for note in self._result.notes]

    @property
    def tables(self) -> dict[str, ResultTable]:
        """The further results that were computed with the fit, each as a dict of columns."""
        return deepcopy(self._result.tables)

    @property
    def classes(self) -> Array:
        """The classes, in the order of the columns of `predict_proba`. An event is the last.

        For a wide table of choices, they are the alternatives.
        """
        return wide.predicted_values(self._result.scorer)

    @property
    def trace(self) -> pd.DataFrame:
        """The solver's objective and step at each iteration on all rows."""
        return pd.DataFrame(self._result.tables["trace"])

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each level's posterior mean and standard deviation, as in `random_effects.csv`."""
        if "random_effects" not in self._result.tables:
            raise InputError("this model has no random effects. Add a term such as `(1 | g)`.")
        return pd.DataFrame(self._result.tables["random_effects"])

    @property
    def variables(self) -> list[str]:
        """The variables that have effects, in the formula's order."""
        result = self._result
        if "effects" in result.tables:
            return list(dict.fromkeys(result.tables["effects"]["variable"]))
        if result.training is None:
            return variable_names(result.scorer.encoder)
        training = result.training_rows()
        return [variable.name for variable in find_variables(training.encoder, training.batches)]

    def summary(self) -> str:
        """Return the notes, the table of estimates and the statistics of the fit, as text.

        >>> print(model.summary())
        """
        return Text(write_summary(supplemented(self._result, "proportional_odds")))

    def equations(self, digits: int = 4) -> str:
        """Return the model as probability, odds and log-odds, to `digits` significant digits.

        >>> print(model.equations(digits=3))
        """
        return Text(write_equations(self._result, digits))

    def table(self, *others: "Model", crude: bool = False, **options: Any) -> PublicationTable:
        """Return the table for a paper: levels, counts, and odds ratios with their intervals.

        Parameters
        ----------
        *others : further models, to set beside this one
        crude : also fit each variable alone, to the same rows
        labels : what to print for variables and levels, as {"sex": "Sex", "sex[f]": "Female"}
        per : the step that a number's odds ratio is for, as {"age": 10}
        names, caption : a heading for each model, and one for the table
        digits : the decimals of an estimate; 2 by default
        counts, p_values, intercepts : whether to show these; all but the intercepts by default

        >>> model.table(crude=True, labels={"x": "Dose"}).save("table.docx")
        """
        if not all(isinstance(other, Model) for other in others):
            raise InputError("give fitted models to set side by side, and options by name.")
        return publication_table([model._result for model in (self, *others)], crude, options)

    def predict_proba(self, rows: Any, **vectors: Any) -> Array:
        """Return the probability of each of `classes` for each of `rows`.

        A row is NaN if it misses an input, or if the training rows do not determine its prediction.

        >>> risk = model.predict_proba(frame)[:, 1]
        """
        scorer = self._result.scorer
        return wide.source_probabilities(scorer, rows_to_score(scorer, rows, vectors))

    def predict(self, rows: Any, **vectors: Any) -> Array:
        """Return the predicted class of each of `rows`, and None where `predict_proba` has NaN.

        >>> model.predict(frame)
        """
        scorer = self._result.scorer
        table = rows_to_score(scorer, rows, vectors)
        codes = wide.source_predictions(scorer, table)
        predicted, empty = self.classes[codes], codes < 0
        if empty.any():
            predicted = predicted.astype(object)
            predicted[empty] = None
        return predicted

    def score(self, rows: Any) -> pd.DataFrame:
        """Return the `score`, the `grade` and the reasons that the model's card gives `rows`.

        >>> jl.fit("y ~ g", frame, scorecard={"pdo": 20}).score(frame)
        """
        scorer = self._result.scorer
        table = rows_to_score(scorer, rows, {})
        return score_frame(scorer, table, scorer.probabilities(table).values)

    def linear_predictors(self, rows: Any, **vectors: Any) -> pd.DataFrame:
        """Return the linear predictors of `rows`, with any offset: for a logit, their log-odds.

        >>> log_odds = model.linear_predictors(frame)["eta"]
        """
        scorer = self._result.scorer
        table = rows_to_score(scorer, rows, vectors)
        predictors = predictor_frame(scorer, scorer.linear_predictors(table).values)
        return wide.source_predictors(scorer, predictors)

    def predict_interval(self, rows: Any, **vectors: Any) -> pd.DataFrame:
        """Return the probabilities of `rows`, with standard errors and confidence intervals.

        The index is the row's position. With more than two classes, a row has a line for each.

        >>> model.predict_interval(frame)[["estimate", "ci_low", "ci_high"]]
        """
        result, scorer = self._result, self._result.scorer
        table, level = rows_to_score(scorer, rows, vectors), result.settings.inference.level
        columns = probability_intervals(scorer, result.estimates, table, level)
        shown = scorer.family.response.reported_classes(scorer.family.n_classes)
        classes = [scorer.outcome.classes[place] for place in shown]
        return pd.DataFrame(
            {"class": classes * len(table)} | {n: c[:, shown].ravel() for n, c in columns.items()},
            np.repeat(np.arange(len(table)), len(classes)),
        )

    def evaluate(self, rows: Any, y: Any = None, **vectors: Any) -> dict[str, Any]:
        """Return the metrics of the `rows` that pass the filter and miss no value.

        `y` is the outcome for a model of arrays. Otherwise the outcome is among the columns.

        >>> model.evaluate(frame)["auc"]
        """
        usable, n_dropped = rows_to_evaluate(self._result.scorer, rows, y, **vectors)
        return evaluate_batches(self._result.scorer, usable.slices()) | {"n_dropped": n_dropped}

    def fixed_effects(self) -> pd.DataFrame:
        """Return the effect of each level of each absorbed factor, as in `fixed_effects.csv`.

        >>> jl.fit("y ~ x | g", frame).fixed_effects()
        """
        return fixed_effects(self._result.scorer)

    def proportional_odds(self) -> pd.DataFrame:
        """Test, for each term of an ordinal model, that it has the same odds ratio at every cutpoint.

        >>> jl.fit("grade ~ x + g", frame, likelihood="ordinal").proportional_odds()
        """
        return pd.DataFrame(proportional_odds_tests(self._result))

    def term_tests(self) -> pd.DataFrame:
        """Return a type II test of each term, as in `term_tests.csv`.

        >>> model.term_tests()
        """
        result = self._result
        if "term_tests" in result.tables:
            return pd.DataFrame(result.tables["term_tests"])
        check_tests_allowed(result.settings)
        if result.copies:
            return pd.DataFrame(pooled_term_tests(result))
        return pd.DataFrame(term_tests(result.solution(), result.estimates.covariance))

    def contrast(self, *contrasts: Contrast) -> pd.DataFrame:
        """Estimate smooth functions of coefficients, each as text or as weights by name.

        Where several classes have coefficients, they are named `class[term]`.

        >>> model.contrast("g[T.b] - g[T.c]", {"x": 10}, "time / price")
        """
        level = self._result.settings.inference.level
        return pd.DataFrame(self._contrasts().table(contrasts, level))

    def wald_test(self, *contrasts: Contrast) -> HypothesisTest:
        """Test that all `contrasts` hold: each is 0, or is an equation.

        >>> model.wald_test("g[T.b] = g[T.c]", "x").p_value
        """
        return self._contrasts().test(contrasts)

    def nested_test(self, other: "Model") -> HypothesisTest:
        """Test the smaller of this model and `other` against the larger, which must contain it.

        >>> model.nested_test(jl.fit("y ~ x", frame)).p_value
        """
        if not isinstance(other, Model):
            raise InputError(f"give a fitted model to test against, not {type(other).__name__}.")
        both = [self._result, other._result]
        smaller, larger = sorted(both, key=lambda result: result.statistics.n_coefficients)
        for result in both:
            check_tests_allowed(result.settings)
        if larger.copies or smaller.copies:
            return pooled_nested_test(larger, smaller)
        return nested_test(larger.solution(), smaller.solution(), larger.estimates.covariance)

    def diagnostics(self) -> pd.DataFrame:
        """Return each fitted row's residuals, leverage and Cook's distance.

        >>> model.diagnostics().nlargest(5, "cooks_distance")
        """
        return pd.DataFrame(row_diagnostics(self._result.solution()))

    def variance_inflation(self) -> pd.DataFrame:
        """Return each term's generalised variance inflation factor.

        >>> model.variance_inflation()
        """
        saved = self._result.tables.get("variance_inflation")
        return pd.DataFrame(saved or variance_inflation(self._result.solution()))

    def save(self, path: str | PathLike[str]) -> None:
        """Write all that scoring and the summary need to `path`, as JSON with no training rows.

        >>> model.save("model.json")
        """
        write_model(supplemented(self._result), self._source(), Path(path))

    def to_sql(self, table: str, dialect: str, keep: str | Sequence[str] = ()) -> str:
        """Return one SELECT that gives the columns of `jaxlogit predict` for each row of `table`.

        `dialect` names the database, such as "sqlite", "duckdb" or "postgres". `keep` lists columns
        to copy, such as a key.

        >>> query = model.to_sql("applications", "postgres", keep="id")
        """
        from jaxlogit.export.sql import select_statement  # sqlglot is slow to import

        kept = [keep] if isinstance(keep, str) else keep
        return Text(select_statement(self._result.scorer, table, dialect, kept))

    def _source(self) -> str | None:
        choice, likelihood = (
            self._result.settings.model.likelihood,
            self._result.scorer.family.likelihood,
        )
        return source_of(choice, likelihood) or self._likelihood_source

    def _contrasts(self) -> Contrasts:
        return contrasts_of(self._result)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Model":
        return self

    def __copy__(self) -> "Model":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (pickled(supplemented(self._result)), self._source())

    def _repr_html_(self) -> str:
        return notebook_html(self._result)

    def __repr__(self) -> str:
        statistics, outcome = self._result.statistics, self._result.scorer.outcome
        flag = ", separated" if statistics.separated else ""
        return (
            f"<jaxlogit.Model: {statistics.likelihood} of {outcome.name!r}, "
            f"{statistics.n_coefficients:,} coefficients, {statistics.n_rows:,} rows{flag}>"
        )


def _unpickled(result: bytes, likelihood_source: str | None) -> Model:
    return Model(pickle.loads(result), likelihood_source)


def result_of(model: Model) -> FitResult:
    """Return what is behind a model, for the rest of this package."""
    return model._result


def load(path: str | PathLike[str], *, trust_code: bool = False, likelihood: Any = None) -> Model:
    """Open a saved model.

    Parameters
    ----------
    path : a file that `Model.save` wrote, or a run folder
    trust_code : run the Python file or module that the model names as its likelihood
    likelihood : the likelihood of your own that the model was fitted with, in place of `trust_code`

    >>> jl.load("model.json").predict(frame)
    """
    return Model(*read_model(Path(path), trust_code, likelihood))
