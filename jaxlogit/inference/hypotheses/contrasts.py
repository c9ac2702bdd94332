"""Linear combinations of coefficients, written with the names of their terms."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, listing, suggest
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.hypotheses.wald import WALD, HypothesisTest, wald_columns
from jaxlogit.records import ResultTable
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import parse_expression
from jaxlogit.tables.table import Table

Contrast = str | Mapping[str, float]
_KEY = "inference.contrasts"


def coefficient_names(classes: Sequence[str], terms: Sequence[str]) -> list[str]:
    """Return the terms, as `class[term]` where several classes have coefficients."""
    several = len(set(filter(None, classes))) > 1
    return [f"{c}[{t}]" if several and c else t for c, t in zip(classes, terms, strict=True)]


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Named estimates. One that is aliased or separated is not finite."""

    names: list[str]
    values: Array
    covariance: Covariance | None
    untested: Array

    def table(self, contrasts: Sequence[Contrast], level: float) -> ResultTable:
        """Return each combination's estimate, error, test against 0 and interval."""
        weights, estimates = self._combined(contrasts)
        errors = self.covariance.errors(weights) if self.covariance else estimates * np.nan
        columns = wald_columns(estimates, errors, level)
        columns["p_value"][weights[:, self.untested].any(axis=1)] = np.nan
        labels = [
            c if isinstance(c, str) else " + ".join(f"{w:g} * {name}" for name, w in c.items())
            for c in contrasts
        ]
        return {"contrast": labels} | {name: column.tolist() for name, column in columns.items()}

    def test(self, contrasts: Sequence[Contrast]) -> HypothesisTest:
        """Test that all the combinations are 0."""
        weights, estimates = self._combined(contrasts)
        if np.linalg.matrix_rank(weights) < len(weights):
            raise InputError("one of the contrasts follows from the others. Leave it out.", _KEY)
        used, statistic = weights.any(axis=0), np.nan
        if self.covariance is not None and not self.untested[used].any():
            statistic = self.covariance.wald(weights, estimates)
        return HypothesisTest.of(WALD, len(weights), statistic)

    def _combined(self, contrasts: Sequence[Contrast]) -> tuple[Array, Array]:
        if not contrasts:
            raise InputError("give at least one contrast, as in 'x - z'.", _KEY)
        weights, constants = map(np.array, zip(*map(self._parsed, contrasts), strict=True))
        finite = np.isfinite(self.values)
        if (lacking := weights.any(axis=0) & ~finite).any():
            raise InputError(
                f"there is no finite estimate of {listing(np.array(self.names)[lacking])}, which is "
                "aliased or separated. Leave it out of the contrast.",
                _KEY,
            )
        return weights, weights[:, finite] @ self.values[finite] + constants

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
