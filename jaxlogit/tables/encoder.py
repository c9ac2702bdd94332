"""Encoders turn a table into a design, the same way in training and ever after."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from operator import mul
from typing import Any, Literal

import numpy as np

from jaxlogit.errors import InputError, counted, listing
from jaxlogit.tables.design import Design, Slot
from jaxlogit.tables.encodings import Category, Encoding, Numeric, learn_category
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.formula import code_terms
from jaxlogit.tables.recipe import FORMULA, Recipe
from jaxlogit.tables.table import Array, Table, as_labels, is_text

INTERCEPT = "Intercept"
MAX_COLUMNS = 200_000
MATRIX = "(matrix)"
"""The column of a table that holds a whole matrix of predictors."""

Unseen = Literal["error", "average"]


@dataclass(frozen=True, eq=False)
class Term:
    """A term of a formula, and its columns in the design."""

    name: str
    predictor: str
    """Empty for the model's own formula."""
    factors: tuple[str, ...]
    positions: Array


@dataclass(frozen=True, eq=False)
class _Product:
    """Columns that are one product of numeric columns, times each combination of some levels."""

    numeric: tuple[tuple[str, int], ...]
    categories: tuple[str, ...]
    positions: Array
    """With an axis for each category, and on it one more entry for an unseen level. 0 is none."""

    @property
    def factors(self) -> set[str]:
        return {*self.categories, *(name for name, _ in self.numeric)}


class FormulaEncoder:
    """The design of a recipe's formulas, given what its factors learned."""

    def __init__(self, recipe: Recipe, encodings: Mapping[str, Encoding], intercept: bool) -> None:
        """Without `intercept`, categories are coded as if there were one, which something replaces."""
        self.recipe, self.encodings, self._intercept = recipe, dict(encodings), intercept
        self.names, self.terms = [INTERCEPT], list[Term]()
        self.intercepts = {name: formula.intercept for name, formula in recipe.formulas.items()}
        self.intercepts[""] &= intercept
        self._products: list[_Product] = []
        with_reference = frozenset(name for name, e in encodings.items() if e.kind == "dummy")
        for predictor, formula in recipe.formulas.items():
            spanned = formula.intercept or not (intercept or predictor)
            codings = code_terms(formula.terms, spanned, with_reference)
            for factors, parts in zip(formula.terms, codings, strict=True):
                first = len(self.names)
                for coding in parts:
                    self._add_columns(coding)
                positions = np.arange(first, len(self.names))
                self.terms.append(Term(":".join(factors), predictor, factors, positions))

    def with_encodings(self, encodings: Mapping[str, Encoding]) -> "FormulaEncoder":
        return FormulaEncoder(self.recipe, encodings, self._intercept)

    def only(self, factors: Collection[str]) -> "FormulaEncoder":
        """Return an encoder of the same columns whose design is zero but in terms of `factors`."""
        part = copy(self)
        part._products = [p for p in self._products if not p.factors.isdisjoint(factors)]
        needed = set().union(*(p.factors for p in part._products))
        part.encodings = {name: e for name, e in self.encodings.items() if name in needed}
        vars(part).pop("categories", None)
        return part

    @property
    def fixed(self) -> bool:
        """Whether any part of the training rows that has every level gives the same columns."""
        return True

    @cached_property
    def categories(self) -> dict[str, Category]:
        return {name: e for name, e in self.encodings.items() if isinstance(e, Category)}

    def _add_columns(self, coding: Sequence[tuple[str, bool]]) -> None:
        labels, kept = [], []
        for name, reduced in coding:
            encoding = self.encodings[name]
            if isinstance(encoding, Category):
                places = [
                    p for p in range(len(encoding.levels)) if not reduced or p != encoding.reference
                ]
                labels.append([f"{name}[{'T.' * reduced}{encoding.levels[p]}]" for p in places])
            else:
                places = list(range(len(encoding.suffixes)))
                labels.append([name + suffix for suffix in encoding.suffixes])
            kept.append(places)
        shape = [len(places) for places in kept]
        if len(self.names) + math.prod(shape) > MAX_COLUMNS:
            term = ":".join(name for name, _ in coding)
            raise InputError(
                f"{term!r} brings the model to over {MAX_COLUMNS:,} columns. Pool rare levels, or "
                "leave the term out.",
                FORMULA,
            )
        # The first factor varies fastest, as in R.
        positions = len(self.names) + np.arange(math.prod(shape)).reshape(shape, order="F")
        self.names += [":".join(reversed(parts)) for parts in product(*reversed(labels))]
        names = [name for name, _ in coding]
        categories = tuple(name for name in names if name in self.categories)
        axes: list[Any] = [
            [slice(None)] if n in categories else p for n, p in zip(names, kept, strict=True)
        ]
        for choice in product(*axes) if positions.size else ():
            numeric = tuple(
                (n, c) for n, c in zip(names, choice, strict=True) if n not in categories
            )
            table = np.asarray(positions[choice])
            if categories:
                levels = [p for n, p in zip(names, kept, strict=True) if n in categories]
                sizes = [len(self.categories[name].levels) + 1 for name in categories]
                table = np.zeros(sizes, np.min_scalar_type(len(self.names)))
                table[np.ix_(*levels)] = positions[choice]
            self._products.append(_Product(numeric, categories, table))

    def codes(self, scope: Scope, name: str, unseen: Unseen = "error") -> Array:
        """Return a category's codes, with its policy for unseen levels, or else `unseen`, applied."""
        encoding = self.categories[name]
        column = scope.column(self.recipe.factors[name].expression)
        codes, policy = encoding.codes(column), encoding.unseen or unseen
        if policy == "average" or not len(codes) or codes.max() < len(encoding.levels):
            return codes
        new = codes == len(encoding.levels)
        if policy == "reference":
            return np.where(new, encoding.reference, codes)
        labels = as_labels(column[new])
        source = self.recipe.factors[name].expression.column or name
        raise InputError(
            f"{scope.table.locate(int(new.argmax()))}: {source!r} has a level that training did not "
            f"see: {listing(labels.levels[code] for code in np.unique(labels.codes))}, in "
            f"{counted(new.sum(), 'row')}. It saw {listing(encoding.levels)}. Correct the data, or "
            f"fit with `encodings: {{{source}: {{unseen: average}}}}`."
        )

    def _numeric(self, scope: Scope) -> dict[str, list[Any]]:
        return {
            name: encoding.columns(scope.numbers(self.recipe.factors[name].expression), scope.xp)
            for name, encoding in self.encodings.items()
            if not isinstance(encoding, Category)
        }

    @staticmethod
    def _values(part: _Product, numeric: Mapping[str, list[Any]]) -> Any:
        columns = [numeric[name][column] for name, column in part.numeric]
        if len(columns) < 2:
            return columns[0] if columns else None
        return reduce(mul, columns[1:], columns[0].astype(np.float64))

    @property
    def supervised_columns(self) -> list[int]:
        """The columns whose values were learned from the outcome."""
        return []

    def training_design(self, scope: Scope) -> Design:
        """Return the design of training rows."""
        return self.design(scope)

    def design(self, scope: Scope, unseen: Unseen = "error") -> Design:
        """Return the design of complete rows. An averaged level is zero here: see `averaged`."""
        numeric = self._numeric(scope)
        codes = {name: self.codes(scope, name, unseen) for name in self.categories}
        dense, positions, slots = [], [], []
        for part in self._products:
            values = self._values(part, numeric)
            if len(part.categories) == 1:
                slots.append(Slot(part.positions.take(codes[part.categories[0]]), values))
            elif part.categories:
                slots.append(Slot(part.positions[tuple(codes[n] for n in part.categories)], values))
            else:
                dense.append(values)
                positions.append(part.positions)
        return Design(len(scope.table), len(self.names), dense, np.array(positions, int), slots)

    def averaged(
        self, scope: Scope, coefficients: Array, unseen: Unseen
    ) -> tuple[Array | float, Counter[str]]:
        """Return what unseen levels add to X B as the average level, and their rows by factor."""
        if not any((e.unseen or unseen) == "average" for e in self.categories.values()):
            return 0.0, Counter()
        codes = {name: self.codes(scope, name, unseen) for name in self.categories}
        new = {name: codes[name] == len(e.levels) for name, e in self.categories.items()}
        counts = +Counter({name: int(np.count_nonzero(rows)) for name, rows in new.items()})
        if not counts:
            return 0.0, counts
        added, numeric = np.zeros((len(scope.table), coefficients.shape[1])), self._numeric(scope)
        for part in self._products:
            if counts.keys().isdisjoint(part.categories):
                continue
            effects = coefficients[part.positions] * (part.positions > 0)[..., None]
            for axis, name in enumerate(part.categories):
                by_level = np.moveaxis(effects, axis, 0)
                by_level[-1] = np.average(by_level[:-1], 0, self.categories[name].weights)
            rows = np.flatnonzero(np.any([new[name] for name in part.categories], axis=0))
            effect, values = (
                effects[tuple(codes[n][rows] for n in part.categories)],
                self._values(part, numeric),
            )
            added[rows] += effect if values is None else effect * values[rows, None]
        return added, counts


class MatrixEncoder:
    """The design of a matrix whose columns enter as they are."""

    fixed = True

    def __init__(self, columns: Sequence[str], intercept: bool) -> None:
        self.names = [INTERCEPT, *columns]
        self.intercepts = {"": intercept}
        self.categories: dict[str, Category] = {}
        self.supervised_columns: list[int] = []

    @cached_property
    def terms(self) -> list[Term]:
        return [Term(name, "", (name,), np.array([p])) for p, name in enumerate(self.names) if p]

    def design(self, scope: Scope, unseen: Unseen = "error") -> Design:
        width = len(self.names)
        return Design(len(scope.table), width, scope.table[MATRIX], np.arange(1, width))

    training_design = design

    def averaged(
        self, scope: Scope, coefficients: Array, unseen: Unseen
    ) -> tuple[Array | float, Counter[str]]:
        return 0.0, Counter()


Encoder = FormulaEncoder | MatrixEncoder


def learn_encoder(
    recipe: Recipe,
    batches: Sequence[Table],
    intercept: bool,
    classes: Sequence[str],
    class_codes: Callable[[Table], Array],
) -> FormulaEncoder:
    """Learn every factor's encoding from the training rows. Of two classes the event is the last."""
    weights = recipe.roles.get("weights")
    head = Scope(next(batches[0].slices(1)))
    encodings: dict[str, Encoding] = {}
    for name, factor in recipe.factors.items():
        settings = recipe.encoding_of(factor)
        if factor.categorical or settings.categorical or is_text(head.column(factor.expression)):
            columns = (
                (scope.column(factor.expression), scope.numbers(weights) if weights else None)
                for scope in map(Scope, batches)
            )
            encodings[name] = learn_category(factor.expression.column or name, columns, settings)
        else:
            encodings[name] = Numeric()
    return FormulaEncoder(recipe, encodings, intercept)
