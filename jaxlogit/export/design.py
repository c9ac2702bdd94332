"""A model's design in SQL: its factors' columns, and their products with coefficients."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import FormulaEncoder, Product
from jaxlogit.design.encodings import Category, Encoding, Spline, Standardized, Supervised
from jaxlogit.design.missing import Guarded
from jaxlogit.export.expressions import Translator
from jaxlogit.export.levels import category_codes, has_no_level
from jaxlogit.export.query import Query
from jaxlogit.export.syntax import (
    Sql,
    any_of,
    as_double,
    by_code,
    by_interval,
    fill,
    integer,
    numeral,
    product,
    total,
)
from jaxlogit.export.values import Value
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.expressions import Expression


def constants(values: Sequence[float] | Array) -> list[Sql]:
    return [numeral(value) for value in values]


class MatrixDesign:
    """The design of a model of arrays, whose columns are the table's, by name."""

    def __init__(self, scorer: Scorer, translator: Translator) -> None:
        names = scorer.encoder.names[1:]
        self._columns = [
            translator.query.finite(translator.column(name).number()) for name in names
        ]

    def times(self, coefficients: Array) -> list[Sql]:
        """Return the terms of X b that are not zero, the constant left out."""
        pairs = zip(coefficients[1:], self._columns, strict=True)
        return [product([numeral(value), column]) for value, column in pairs if value]


class FormulaDesign:
    """The design of a formula. Making it tells the query which rows are scored."""

    def __init__(self, scorer: Scorer, encoder: FormulaEncoder, translator: Translator) -> None:
        self._encoder, self._translator, self._query = encoder, translator, translator.query
        self.codes: dict[str, Sql] = {}
        """Each category's level, and one past the last for a level that is scored as the average."""
        self._numbers: dict[str, list[Sql]] = {}
        for name, encoding in encoder.encodings.items():
            value = translator.value(encoder.recipe.factors[name].expression)
            if isinstance(encoding, Category):
                self._add_category(name, encoding, value)
            else:
                self._numbers[name] = self._columns(
                    name, encoding, self._query.finite(value.number())
                )
        for expression in scorer.recipe.scoring_expressions():
            if isinstance(expression, Guarded):
                self._require_as_guarded(expression)

    def _add_category(self, name: str, encoding: Category, value: Value) -> None:
        query, recipe = self._query, self._encoder.recipe
        self.codes[name] = code = category_codes(query, encoding, value, name)
        if recipe.encoding_of(recipe.factors[name]).missing != "level":
            query.require(fill("NOT missing", missing=has_no_level(encoding, value)))
        if encoding.edges is not None or value.kind == "number":
            query.require(_finite_or_missing(query, value))
        if encoding.unseen != "average":
            query.require(fill("code < count", code=code, count=integer(len(encoding.levels))))
        if isinstance(encoding, Supervised):
            tables = encoding.columns(np.arange(len(encoding.levels) + 1))
            self._numbers[name] = [
                query.let(query.looked_up(code, table), f"{name} {encoding.kind}")
                for table in tables
            ]

    def _columns(self, name: str, encoding: Encoding, x: Sql) -> list[Sql]:
        if isinstance(encoding, Standardized):
            standardized = fill("(x - mean) / scale", x=x, mean=encoding.mean, scale=encoding.scale)
            return [self._query.let(standardized, name)]
        if isinstance(encoding, Spline):
            return [self._query.let(column, name) for column in self._spline(name, encoding, x)]
        return [x]

    def _spline(self, name: str, spline: Spline, x: Sql) -> list[Sql]:
        starts, coefficients = spline.pieces
        by_piece = partial(by_interval, x, constants(starts[1:]))
        t = self._query.let(by_piece([fill("x - start", x=x, start=s) for s in starts]), name)
        cubic = "((d * t + c) * t + b) * t + a"
        return [
            by_piece([fill(cubic, t=t, a=a, b=b, c=c, d=d) for a, b, c, d in column.T])
            for column in coefficients
        ]

    def _require_as_guarded(self, factor: Guarded) -> None:
        """Leave out the rows at which `predict` stops, whatever the policy for missing values."""
        for required in factor.required.values():
            missing = self._translator.value(required).is_missing()
            self._query.require(fill("NOT missing", missing=missing))
        if not factor.source_column and not factor.writes_missing:
            self._require_defined(factor)

    def _require_defined(self, expression: Expression) -> None:
        """An undefined result, as of `log(-1)`, is no missing value that a policy may fill."""
        value = self._translator.value(expression)
        if value.kind != "number":
            return
        missing = value.is_missing()
        explained = (self._translator.column(name).is_missing() for name in expression.sources)
        self._query.require(any_of([fill("NOT missing", missing=missing), *explained]))

    def times(self, coefficients: Array) -> list[Sql]:
        """Return the terms of X b that are not zero, the constant left out."""
        terms = []
        for part in self._encoder.products:
            effects = self._encoder.level_effects(part, coefficients[:, None])[..., 0]
            if effects.any():
                numbers = [self._numbers[name][column] for name, column in part.numeric]
                terms.append(product([self._effect(part, effects), *numbers]))
        return terms

    def _effect(self, part: Product, effects: Array) -> Sql:
        """Return a row's entry of a table that has an axis for each of the part's last categories."""
        if not effects.ndim:
            return numeral(float(effects))
        if not effects.any():
            return numeral(0.0)
        code = self.codes[part.categories[-effects.ndim]]
        if effects.ndim == 1:
            return self._query.looked_up(code, effects)
        return by_code(code, [self._effect(part, inner) for inner in effects])


def _finite_or_missing(query: Query, value: Value) -> Sql:
    return fill("x IS NULL OR ABS(x) < infinity", x=value.number(), infinity=query.infinity)


Design = FormulaDesign | MatrixDesign


def linear_function(query: Query, design: Design, coefficients: Array, hint: str) -> Sql:
    """Return X b for one vector of coefficients, the constant's first."""
    constant = as_double(numeral(coefficients[0]))
    terms = design.times(coefficients)
    return query.let(total([constant, *terms]), hint) if terms else constant
