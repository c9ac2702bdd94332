"""Smooth functions of coefficients, written with the names of their terms."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.devices import on_host
from jaxlogit.errors import InputError, listing, suggest
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.wald import WALD, HypothesisTest, wald_columns
from jaxlogit.records import NOT_ESTIMABLE, ResultTable
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.chains import Chain
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression, parse_expression
from jaxlogit.tables.table import Table

Contrast = str | Mapping[str, float]
_KEY = "inference.contrasts"
_SMOOTH_FUNCTIONS = ("exp", "log", "log1p", "log2", "log10", "sqrt", "I")
_GRAMMAR = "Join them with + - * / and **, and use exp(), log() or sqrt(), as in 'time / price'."


class _Tangent(NamedTuple):
    """A contrast at the estimates. Arrays have an item for each reported parameter."""

    value: float
    gradient: Array
    involved: Array
    """The parameters that it depends on, even if its slope in them is zero here."""
    is_weighted_sum: bool


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Estimates and tests functions of a model's coefficients, by the delta method."""

    scorer: Scorer
    estimates: Estimates

    @cached_property
    def names(self) -> list[str]:
        """The terms, as `class[term]` where several classes have coefficients."""
        pairs = list(zip(self.estimates.classes, self.estimates.terms, strict=True))
        several = len({name for name, _ in pairs if name}) > 1
        return [f"{name}[{term}]" if several and name else term for name, term in pairs]

    def table(self, contrasts: Sequence[Contrast], level: float) -> ResultTable:
        """Return each contrast's estimate, standard error, test against 0 and interval."""
        tangents = self._tangents(contrasts)
        columns = self._columns(tangents, level)
        if (has_ratio := self.estimates.has_odds_ratio).any():
            of_odds = np.array(
                [t.is_weighted_sum and has_ratio[t.involved].all() for t in tangents]
            )
            logs = {"odds_ratio": "estimate", "or_low": "ci_low", "or_high": "ci_high"}
            with np.errstate(over="ignore"):
                columns |= {
                    n: np.where(of_odds, np.exp(columns[c]), np.nan) for n, c in logs.items()
                }
        if self.scorer.null_space:
            columns[NOT_ESTIMABLE] = np.isnan(columns["estimate"]).astype(int)
        labels = [
            c if isinstance(c, str) else " + ".join(f"{w:g} * {name}" for name, w in c.items())
            for c in contrasts
        ]
        return {"contrast": labels} | {name: column.tolist() for name, column in columns.items()}

    def weighted_sums(self, weights: Array, level: float) -> dict[str, Array]:
        """Return the figures of sums with one row of weights each, and NaN for an infinite one."""
        tangents = [self._linear(row, 0.0) for row in weights]
        infinite = weights[:, self._is_infinite].any(axis=1)
        return {n: np.where(infinite, np.nan, c) for n, c in self._columns(tangents, level).items()}

    def test(self, contrasts: Sequence[Contrast]) -> HypothesisTest:
        """Test that all the contrasts are 0."""
        tangents, covariance = self._tangents(contrasts), self.estimates.covariance
        functions, values = self._stacked(tangents)
        lengths = np.linalg.norm(functions, axis=1, keepdims=True)
        if np.linalg.matrix_rank(functions / np.where(lengths > 0, lengths, 1)) < len(functions):
            raise InputError("one of the contrasts follows from the others. Leave it out.", _KEY)
        if np.isnan(values).any():
            return HypothesisTest.impossible(WALD, len(values), "a contrast is not estimable")
        if covariance is None or self._lack_variance(tangents).any():
            return HypothesisTest.impossible(
                WALD, len(values), "a coefficient has no standard error"
            )
        return covariance.wald_test(functions, values)

    def _columns(self, tangents: list[_Tangent], level: float) -> dict[str, Array]:
        (functions, values), covariance = self._stacked(tangents), self.estimates.covariance
        std_errors = covariance.std_errors(functions) if covariance else values * np.nan
        std_errors[np.isnan(values) | self._lack_variance(tangents)] = np.nan
        df = covariance.df_of(functions) if covariance else None
        return wald_columns(values, std_errors, level, df)

    @cached_property
    def _values(self) -> Array:
        """The reported parameters, of which one that is aliased counts as 0."""
        return self.scorer.estimates[self.estimates.indices]

    @cached_property
    def _is_infinite(self) -> Array:
        status = self.estimates.status
        # With no null space, a penalty has aliased the column, or the model is of format 1.
        return (status == "separated") | ((status == "aliased") & (self.scorer.null_space is None))

    def _lack_variance(self, tangents: list[_Tangent]) -> Array:
        lacking = self.estimates.learned | (self.estimates.status == "bound")
        return np.array([lacking[tangent.involved].any() for tangent in tangents])

    def _stacked(self, tangents: list[_Tangent]) -> tuple[Array, Array]:
        """Return gradients in the whole vector, and the values: NaN where not estimable."""
        scorer, values = self.scorer, np.array([tangent.value for tangent in tangents])
        functions = np.zeros((len(tangents), scorer.layout.size))
        functions[:, self.estimates.indices] = [tangent.gradient for tangent in tangents]
        if scorer.null_space:
            values[~scorer.null_space.determines_contrasts(scorer.layout, functions)] = np.nan
            # The square of an aliased coefficient has no slope at the 0 that stands in for it.
            aliased = self.estimates.status == "aliased"
            values[[(t.involved & aliased & (t.gradient == 0)).any() for t in tangents]] = np.nan
        return functions, values

    def _tangents(self, contrasts: Sequence[Contrast]) -> list[_Tangent]:
        if not contrasts:
            raise InputError("give at least one contrast, as in 'x - z'.", _KEY)
        return [self._checked(contrast, self._tangent(contrast)) for contrast in contrasts]

    def _checked(self, contrast: Contrast, tangent: _Tangent) -> _Tangent:
        if (infinite := tangent.involved & self._is_infinite).any():
            raise InputError(
                f"there is no finite estimate of {listing(np.array(self.names)[infinite])}, which is "
                "aliased or separated. Leave it out of the contrast.",
                _KEY,
            )
        if not tangent.involved.any():
            raise _not_smooth(contrast)
        if not np.isfinite([tangent.value, *tangent.gradient]).all():
            if (tangent.involved & (self.estimates.status == "aliased")).any():
                return tangent._replace(value=np.nan, gradient=tangent.involved.astype(float))
            places = np.flatnonzero(tangent.involved)[:4]
            where = ", ".join(f"{self.names[p]} = {self._values[p]:.4g}" for p in places)
            raise InputError(
                f"{contrast!r} has no finite value or slope at the estimates, where {where}. Check "
                "what it divides by, and what it takes a root or a logarithm of.",
                _KEY,
            )
        return tangent

    def _place(self, name: Any) -> int:
        if name not in self.names:
            raise InputError(
                f"there is no coefficient {name!r}. {suggest(str(name), self.names)}", _KEY
            )
        return self.names.index(name)

    def _linear(self, weights: Array, constant: float) -> _Tangent:
        return _Tangent(weights @ self._values + constant, weights, weights != 0, constant == 0)

    def _tangent(self, contrast: Contrast) -> _Tangent:
        gradient = np.zeros(len(self.names))
        if isinstance(contrast, Mapping):
            gradient[list(map(self._place, contrast))] = list(contrast.values())
            if not np.isfinite(gradient).all():
                raise _not_smooth(contrast)
            return self._linear(gradient, 0.0)
        if not isinstance(contrast, str):
            raise _not_smooth(contrast)
        expression, places = self._parsed(contrast)
        # A linear contrast needs no autodiff, and so waits for no compiler.
        if _degree(expression.tree, contrast) <= 1:
            points = np.eye(len(places), len(places) + 1, 1)
            constant, *at_units = _evaluated(expression, points, np)
            with np.errstate(invalid="ignore"):
                np.add.at(gradient, places, np.array(at_units) - constant)
            return self._linear(gradient, float(constant))
        self._refuse_bare_numerals(contrast, places)
        with on_host():
            value, slopes = jax.value_and_grad(
                lambda values: _evaluated(expression, values[:, None], jnp)[0]
            )(self._values[places])
        np.add.at(gradient, places, np.asarray(slopes))
        return _Tangent(float(value), gradient, np.isin(range(len(gradient)), places), False)

    def _refuse_bare_numerals(self, text: str, places: list[int]) -> None:
        """With a column named 2, `2 * x` could be a multiple or a product."""
        for name in (self.names[place] for place in places):
            if name.replace(".", "", 1).isdigit() and f"`{name}`" not in text:
                raise InputError(
                    f"in {text!r}, {name} is both a number and a coefficient. Write `{name}` with "
                    f"backticks for the coefficient, or {name}e0 for the number.",
                    _KEY,
                )

    def _parsed(self, text: str) -> tuple[Expression, list[int]]:
        """Return the checked expression, and the parameter behind each of its names."""
        # Names hold brackets, colons and spaces, so each is swapped for a plain one, longest first.
        compact = "".join(text.split())
        present = [name for name in self.names if "".join(name.split()) in compact]
        present.sort(key=len, reverse=True)
        pattern = "|".join(rf"(?<![\w.])`?({_spelling(name)})`?(?![\w.\[(])" for name in present)
        plain = re.sub(pattern or "$^", lambda found: f" b_{found.lastindex}_ ", text)
        known = {f"b_{number}_": name for number, name in enumerate(present, 1)}
        left, _, right = plain.replace("==", "=").partition("=")
        try:
            expression = parse_expression(f"({left}) - ({right or 0})", _KEY, {})
        except InputError:
            raise InputError(
                f"{text!r} is not an expression of coefficients, which are "
                f"{listing(self.names, 12)}. {_GRAMMAR}",
                _KEY,
            ) from None
        return expression, [self._place(known.get(name, name)) for name in expression.names]


def _not_smooth(contrast: Any) -> InputError:
    return InputError(
        f"{contrast!r} is not a linear combination of coefficients, or any other smooth function of "
        f"them. {_GRAMMAR}",
        _KEY,
    )


def _spelling(name: str) -> str:
    """Return the pattern of a name. In `cor(x, z | id)` the spaces may be left out."""
    parts = re.split(r"(, | \| )", name)
    return "".join(
        rf"\s*{re.escape(part.strip())}\s*" if place % 2 else re.escape(part)
        for place, part in enumerate(parts)
    )


def _degree(node: ast.expr, text: str) -> int:
    """Return 0 for a constant, 1 for a linear function, and more for any other smooth one."""
    match node:
        case ast.Name():
            return 1
        case ast.Constant(int() | float()):
            return 0
        case ast.UnaryOp(ast.UAdd() | ast.USub(), operand):
            return _degree(operand, text)
        case Chain():
            first, *others = (_degree(operand, text) for operand in node.operands)
            if isinstance(node.operators[0], ast.Add | ast.Sub):
                return max(first, *others)
            pairs = zip(node.operators, others, strict=True)
            return first + sum(2 * d if isinstance(op, ast.Div) else d for op, d in pairs)
        case ast.BinOp(base, ast.Pow(), exponent):
            return 2 * (_degree(base, text) + _degree(exponent, text))
        case ast.Call(ast.Name(name), [argument]) if name in _SMOOTH_FUNCTIONS:
            return 2 * _degree(argument, text)
    raise _not_smooth(text)


def _evaluated(expression: Expression, points: Any, xp: Any) -> Any:
    """Return the expression at each column of `points`, which has a row for each of its names."""
    values = dict(zip(expression.names, points, strict=True))
    return Scope(Table({}, points.shape[1]), values, xp).numbers(expression)
