"""The methods of a model that compute further inference."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.errors import InputError
from jaxlogit.inference.covariance.estimators import estimate_covariance
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.diagnostics import row_diagnostics, variance_inflation
from jaxlogit.inference.effects.prediction_intervals import probability_intervals
from jaxlogit.inference.effects.tables import Effects, require_row_probabilities, whole_covariance
from jaxlogit.inference.effects.variables import find_variables, variable_names
from jaxlogit.inference.hypotheses.contrasts import Coefficients, Contrast, coefficient_names
from jaxlogit.inference.hypotheses.nested import nested_test
from jaxlogit.inference.hypotheses.term_tests import term_tests
from jaxlogit.inference.hypotheses.wald import HypothesisTest
from jaxlogit.inference.infer import check_tests
from jaxlogit.model.state import ModelState
from jaxlogit.tables.table import Table
from jaxlogit.training.solution import Solution


class InferenceMethods(ModelState):
    """Effects, tests and diagnostics.

    Those that average over the training rows or refit them are closed to a loaded model, unless
    the `inference` settings had them computed with the fit.
    """

    @cached_property
    def variables(self) -> list[str]:
        """The variables that have effects, in the formula's order."""
        if self.training is not None:
            found = find_variables(self.training.encoder, self.training.batches)
            return [variable.name for variable in found]
        if "effects" in self.tables:
            return list(dict.fromkeys(self.tables["effects"]["variable"]))
        return variable_names(self.scorer.encoder)

    def effects(self) -> pd.DataFrame:
        """Return the average marginal effects, as in `effects.csv`."""
        return pd.DataFrame(self._effect_tables["effects"])

    def effect_curve(self, variable: str, values: Any = None) -> pd.DataFrame:
        """Return the average probability with `variable` set to each of `values` in every row.

        The usual values are a category's levels, or a grid over the bulk of a number.
        """
        return pd.DataFrame(self._effects.curve(variable, values))

    def risks(self, variable: str | None = None, values: Any = None) -> pd.DataFrame:
        """Return adjusted risks with their differences and ratios, as in `risks.csv`.

        They are against the reference level, or the first of `values`. With no `variable`, all
        categories and 0/1 columns are listed.
        """
        if variable is not None:
            return pd.DataFrame(self._effects.risks(variable, values))
        if values is not None:
            raise InputError("name the variable that these values are of.", "values")
        return pd.DataFrame(self._effect_tables["risks"])

    def effects_over(self, batches: Sequence[Table]) -> Effects:
        """Return effects that average over some of the training rows, with no new fit."""
        assert self.training is not None
        return Effects.of_model(self.training, batches, self.scorer, self.estimates)

    def term_tests(self) -> pd.DataFrame:
        """Return a type II test of each term, as in `term_tests.csv`."""
        if "term_tests" in self.tables:
            return pd.DataFrame(self.tables["term_tests"])
        check_tests(self.settings)
        solution = self.solution()
        return pd.DataFrame(term_tests(solution, self._whole_covariance(solution)))

    def contrast(self, *contrasts: Contrast) -> pd.DataFrame:
        """Estimate linear combinations of coefficients: "g[T.b] - g[T.c]", or {"x": 10}.

        Where several classes have coefficients, they are named `class[term]`.
        """
        return pd.DataFrame(self._named.table(contrasts, self.settings.inference.level))

    def wald_test(self, *contrasts: Contrast) -> HypothesisTest:
        """Test that all `contrasts` hold: each is 0, or is an equation such as "x = 2 * z"."""
        return self._named.test(contrasts)

    def nested_test(self, other: "InferenceMethods") -> HypothesisTest:
        """Test the smaller of two models of the same rows against the larger, which contains it."""
        if not isinstance(other, InferenceMethods):
            raise InputError(f"give a fitted model to test against, not {type(other).__name__}.")
        smaller, larger = sorted([self, other], key=lambda model: model.statistics.n_coefficients)
        for model in (smaller, larger):
            check_tests(model.settings)
        solution = larger.solution()
        return nested_test(solution, smaller.solution(), lambda: larger._whole_covariance(solution))

    def predict_interval(self, rows: Any, **vectors: Any) -> pd.DataFrame:
        """Return each row's probability with its error and its confidence interval.

        The index is the row's position. With more than two classes, a row has a line for each.
        """
        table = self.table_of(rows, self.scorer.needs, vectors)
        columns = probability_intervals(self, table, self.settings.inference.level, self._spread)
        shown = slice(self.scorer.family.likelihood.outcomes == "binary", None)
        classes = self.scorer.outcome.classes[shown]
        return pd.DataFrame(
            {"class": classes * len(table)} | {n: c[:, shown].ravel() for n, c in columns.items()},
            np.repeat(np.arange(len(table)), len(classes)),
        )

    def diagnostics(self) -> pd.DataFrame:
        """Return each fitted row's residuals, leverage and Cook's distance."""
        return pd.DataFrame(row_diagnostics(self.solution()))

    def variance_inflation(self) -> pd.DataFrame:
        """Return each term's generalised variance inflation factor."""
        saved = self.tables.get("variance_inflation")
        return pd.DataFrame(saved or variance_inflation(self.solution()))

    @cached_property
    def _effect_tables(self) -> dict[str, Any]:
        return self.tables if "effects" in self.tables else self._effects.tables()

    @cached_property
    def _effects(self) -> Effects:
        require_row_probabilities(self.scorer.family.likelihood, "effects")
        if self.training and self.settings.model.shrunk:  # a new fit might tune the strength again
            return self.effects_over(self.training.batches)
        solution = self.solution()
        return Effects.of(solution, self._whole_covariance(solution))

    @cached_property
    def _named(self) -> Coefficients:
        estimates = self.estimates
        return Coefficients(
            coefficient_names(estimates.classes, estimates.terms),
            estimates.values,
            self._spread and self._spread.take(estimates.entries, estimates.status != "ok"),
            np.zeros(len(estimates.terms), bool)
            if estimates.untested is None
            else estimates.untested,
        )

    @cached_property
    def _spread(self) -> Covariance | None:
        return whole_covariance(self.estimates, len(self.scorer.estimates))

    def _whole_covariance(self, solution: Solution) -> Covariance | None:
        """Return the covariance with its separated entries, which a model does not keep."""
        return estimate_covariance(solution).covariance if solution.optimum.limit else self._spread
