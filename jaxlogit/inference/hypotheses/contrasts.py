"""Linear combinations of coefficients, written with the names of their terms."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, listing, suggest
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.wald import WALD, HypothesisTest, wald_columns
from jaxlogit.records import NOT_ESTIMABLE, ResultTable
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import parse_expression
from jaxlogit.tables.table import Table

Contrast = str | Mapping[str, float]
_KEY = "inference.contrasts"


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Estimates and tests combinations of a model's coefficients."""

    scorer: Scorer
    estimates: Estimates

    @cached_property
    def names(self) -> list[str]:
        """The terms, as `class[term]` where several classes have coefficients."""
        pairs = list(zip(self.estimates.classes, self.estimates.terms, strict=True))
        several = len({name for name, _ in pairs if name}) > 1
        return [f"{name}[{term}]" if several and name else term for name, term in pairs]

    def table(self, contrasts: Sequence[Contrast], level: float) -> ResultTable:
        """Return each combination's estimate, standard error, test against 0 and interval."""
        (functions, values), covariance = self._combined(contrasts), self.estimates.covariance
        std_errors = covariance.std_errors(functions) if covariance else values * np.nan
        std_errors[np.isnan(values) | self._lack_variance(functions)] = np.nan
        columns = wald_columns(values, std_errors, level, self.estimates.df)
        if self.scorer.null_space:
            columns[NOT_ESTIMABLE] = np.isnan(values).astype(int)
        labels = [
            c if isinstance(c, str) else " + ".join(f"{w:g} * {name}" for name, w in c.items())
            for c in contrasts
        ]
        return {"contrast": labels} | {name: column.tolist() for name, column in columns.items()}

    def test(self, contrasts: Sequence[Contrast]) -> HypothesisTest:
        """Test that all the combinations are 0."""
        (functions, values), covariance = self._combined(contrasts), self.estimates.covariance
        if np.linalg.matrix_rank(functions) < len(functions):
            raise InputError("one of the contrasts follows from the others. Leave it out.", _KEY)
        if np.isnan(values).any():
            return HypothesisTest.impossible(WALD, len(values), "a contrast is not estimable")
        if covariance is None or self._lack_variance(functions).any():
            return HypothesisTest.impossible(
                WALD, len(values), "a coefficient has no standard error"
            )
        return covariance.wald_test(functions, values)

    def _lack_variance(self, functions: Array) -> Array:
        estimates = self.estimates
        return estimates.uses(functions, estimates.learned | (estimates.status == "bound"))

    def _combined(self, contrasts: Sequence[Contrast]) -> tuple[Array, Array]:
        """Return functions of the whole vector, and their values: NaN where not estimable."""
        if not contrasts:
            raise InputError("give at least one contrast, as in 'x - z'.", _KEY)
        weights, constants = map(np.array, zip(*map(self._parsed, contrasts), strict=True))
        scorer, status = self.scorer, self.estimates.status
        # With no null space, a penalty has aliased the column, or the model is of format 1.
        infinite = (status == "separated") | ((status == "aliased") & (scorer.null_space is None))
        if (lacking := weights.any(axis=0) & infinite).any():
            raise InputError(
                f"there is no finite estimate of {listing(np.array(self.names)[lacking])}, which is "
                "aliased or separated. Leave it out of the contrast.",
                _KEY,
            )
        functions = np.zeros((len(weights), scorer.layout.size))
        functions[:, self.estimates.indices] = weights
        values = functions @ scorer.estimates + constants
        if scorer.null_space:
            values[~scorer.null_space.determines_contrasts(scorer.layout, functions)] = np.nan
        return functions, values

    def _place(self, name: Any) -> int:
        if name not in self.names:
            raise InputError(
                f"there is no coefficient {name!r}. {suggest(str(name), self.names)}", _KEY
            )
        return self.names.index(name)

    def _parsed(self, contrast: Contrast) -> tuple[Array, float]:
        """Return the weight on each coefficient, and the constant."""
        weights, constant = np.zeros(len(self.names)), 0.0
        if isinstance(contrast, Mapping):
            weights[list(map(self._place, contrast))] = list(contrast.values())
        elif isinstance(contrast, str):
            places, slopes, constant = self._from_text(contrast)
            weights[places] = slopes
        if not (weights.any() and np.isfinite(weights.sum() + constant)):
            raise InputError(
                f"{contrast!r} is not a linear combination of coefficients. Write one as 'x - 2 * z'.",
                _KEY,
            )
        return weights, constant

    def _from_text(self, text: str) -> tuple[list[int], Array, float]:
        # Names hold brackets, colons and spaces, so each is swapped for a plain one, longest first.
        present = sorted((name for name in self.names if name in text), key=len, reverse=True)
        pattern = "|".join(rf"(?<![\w.])`?({re.escape(name)})`?(?![\w.\[(])" for name in present)
        plain = re.sub(pattern or "$^", lambda found: f" b_{found.lastindex}_ ", text)
        known = {f"b_{number}_": name for number, name in enumerate(present, 1)}
        left, _, right = plain.replace("==", "=").partition("=")
        try:
            expression = parse_expression(f"({left}) - ({right or 0})", _KEY, {})
        except InputError:
            raise InputError(
                f"{text!r} is not a sum of multiples of coefficients, which are "
                f"{listing(self.names, 12)}.",
                _KEY,
            ) from None
        places = [self._place(known.get(name, name)) for name in expression.names]
        # At 0, at each unit vector, and at two more points that only a linear function would match.
        checks = np.sqrt(np.arange(2.0, len(places) + 2))[:, None] * [1.0, -3.0]
        points = np.hstack([np.zeros((len(places), 1)), np.eye(len(places)), checks])
        table = Table(dict(zip(expression.names, points, strict=True)), points.shape[1])
        values = Scope(table).numbers(expression)
        with np.errstate(invalid="ignore"):
            slopes = values[1:-2] - values[0]
            linear = np.allclose(values[-2:], values[0] + slopes @ checks, rtol=1e-9, atol=1e-12)
        return places, slopes * linear, float(values[0])
