"""Encoders turn a table into a design, the same way in training and ever after."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from operator import mul
from typing import Any, Literal

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.choice.coding import code_terms_within_groups
from jaxlogit.design.encodings import MISSING, Category, Encoding, Supervised
from jaxlogit.design.groups.random_terms import is_random
from jaxlogit.design.learning import learn_encodings
from jaxlogit.design.matrix import Design, Slot
from jaxlogit.design.recipe import FORMULA, Recipe
from jaxlogit.design.supervised import CrossFitted
from jaxlogit.errors import InputError, counted, listing
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Column, Table

INTERCEPT = "Intercept"
MAX_COLUMNS = 200_000
_WIDE = 256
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
class Product:
    """Columns that are one product of numeric columns, times each combination of some levels."""

    numeric: tuple[tuple[str, int], ...]
    categories: tuple[str, ...]
    positions: Array
    """With an axis for each category, and on it one more entry for an unseen level. 0 is none."""

    @property
    def factors(self) -> set[str]:
        return {*self.categories, *(name for name, _ in self.numeric)}


def _columns_of(positions: Array, codes: Array) -> Array:
    """Return `positions[codes]`. With the first level as the reference, arithmetic is far quicker."""
    worthwhile = len(codes) >= 2**14 and not positions[0] and positions[1]
    if not worthwhile or (np.diff(positions[1:-1]) != 1).any() or codes.max() == len(positions) - 1:
        return positions.take(codes)
    columns = codes.astype(positions.dtype)
    columns += positions[1] - 1
    columns *= codes > 0
    return columns


class FormulaEncoder:
    """The design of a recipe's formulas, given what its factors learned."""

    def __init__(
        self,
        recipe: Recipe,
        encodings: Mapping[str, Encoding],
        intercept: bool,
        cross_fitted: CrossFitted | None = None,
    ) -> None:
        """Without `intercept`, categories are coded as if there were one, which something replaces."""
        self._given, self._intercept, self._cross_fitted = recipe, intercept, cross_fitted
        self.encodings = dict(encodings)
        self.recipe = recipe = recipe.as_learned({n: e.fills for n, e in encodings.items()})
        self.names, self.terms = [INTERCEPT], list[Term]()
        # These predictors have no intercept, though their categories keep a reference level.
        intercept = intercept and not recipe.absorbed
        implied = {*recipe.settings.model.without_intercept, *([] if intercept else [""])}
        self.random_terms: list[Term] = []
        """Their columns have effects that vary between groups, and no fixed coefficient."""
        if not intercept and "group" in recipe.roles:  # in a matched set a random one cancels too
            implied.update(filter(is_random, recipe.formulas))
        self.intercepts = {
            name: formula.intercept and name not in implied
            for name, formula in recipe.formulas.items()
        }
        self.products: list[Product] = []
        with_reference = frozenset(name for name, e in encodings.items() if e.kind == "dummy")
        for predictor, formula in recipe.formulas.items():
            spanned = formula.intercept or predictor in implied
            constant = None if predictor else recipe.settings.model.characteristics
            codings = code_terms_within_groups(
                formula.terms, spanned, with_reference, constant or ()
            )
            for factors, parts in zip(formula.terms, codings, strict=True):
                first = len(self.names)
                for coding in parts:
                    self._add_columns(coding)
                positions = np.arange(first, len(self.names))
                terms = self.random_terms if is_random(predictor) else self.terms
                terms.append(Term(":".join(factors), predictor, factors, positions))

    def with_encodings(self, encodings: Mapping[str, Encoding]) -> "FormulaEncoder":
        return FormulaEncoder(self._given, encodings, self._intercept)

    def of_main_effects(self, factors: Sequence[str]) -> "FormulaEncoder":
        """Return the encoder of a model with these terms alone, encoded as they are here."""
        recipe = copy(self.recipe)  # its factors have their fills already
        recipe.factors = {name: recipe.factors[name] for name in factors}
        recipe.formulas = {name: replace(f, terms=()) for name, f in recipe.formulas.items()}
        terms = tuple((name,) for name in factors)
        recipe.formulas[""] = replace(recipe.formulas[""], terms=terms, intercept=True)
        encodings = {n: self.encodings[n].model_copy(update={"fills": {}}) for n in factors}
        return FormulaEncoder(recipe, encodings, self._intercept, self._cross_fitted)

    def column_parts(self) -> dict[int, dict[str, int]]:
        """Return the factors of each column, with the place of the level or the basis column."""
        return {
            int(p.positions[tuple(at)]): dict([*p.numeric, *zip(p.categories, at, strict=True)])
            for p in self.products
            for at in np.argwhere(p.positions).tolist()
        }

    def of_recipe(self, recipe: Recipe, encodings: Mapping[str, Encoding]) -> "FormulaEncoder":
        return FormulaEncoder(recipe, encodings, self._intercept, self._cross_fitted)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cross_fitted": None}  # it tells of single training rows

    def only(self, factors: Collection[str]) -> "FormulaEncoder":
        """Return an encoder of the same columns whose design is zero but in terms of `factors`."""
        part = copy(self)
        part._cross_fitted = self._cross_fitted
        part.products = [p for p in self.products if not p.factors.isdisjoint(factors)]
        needed = set().union(*(p.factors for p in part.products))
        part.encodings = {name: e for name, e in self.encodings.items() if name in needed}
        vars(part).pop("categories", None)
        return part

    @property
    def fixed(self) -> bool:
        """Whether any part of the training rows that has every level gives the same columns."""
        return all(chosen.fixed for chosen in self.recipe.settings.encodings.values())

    @cached_property
    def categories(self) -> dict[str, Category]:
        return {name: e for name, e in self.encodings.items() if isinstance(e, Category)}

    def _add_columns(self, coding: Sequence[tuple[str, bool]]) -> None:
        labels, kept = [], []
        for name, reduced in coding:
            encoding = self.encodings[name]
            if isinstance(encoding, Category) and not isinstance(encoding, Supervised):
                places = [
                    p for p in range(len(encoding.levels)) if not reduced or p != encoding.reference
                ]
                prefix = "T." if reduced else ""
                labels.append([f"{name}[{prefix}{encoding.levels[p]}]" for p in places])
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
        categories = tuple(n for n in names if self.encodings[n].kind in ("dummy", "onehot"))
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
            self.products.append(Product(numeric, categories, table))

    def _input(self, scope: Scope, name: str) -> Column:
        expression = self.recipe.factors[name].expression
        by_text = name in self.categories and self.categories[name].edges is None
        return scope.column(expression) if by_text else scope.numbers(expression)

    def codes(self, scope: Scope, name: str, unseen: Unseen = "error") -> Array:
        """Return a category's codes, with its policy for unseen levels, or else `unseen`, applied."""
        encoding = self.categories[name]
        column = self._input(scope, name)
        codes, policy = encoding.codes(column), encoding.unseen or unseen
        if policy == "average" or not len(codes) or codes.max() < len(encoding.levels):
            return codes
        new = codes == len(encoding.levels)
        if policy == "reference":
            return np.where(new, encoding.reference, codes)
        labels = encoding.labels(column[new])
        unknown = ([*labels.levels, MISSING][code] for code in np.unique(labels.codes))
        source = self._given.factors[name].expression.column or name
        raise InputError(
            f"{scope.table.locate(int(new.argmax()))}: {source!r} has a level that training did not "
            f"see: {listing(unknown)}, in "
            f"{counted(new.sum(), 'row')}. It saw {listing(encoding.levels)}. Correct the data, or "
            f"fit with `encodings: {{{source}: {{unseen: average}}}}`."
        )

    def _numeric(
        self, scope: Scope, codes: Mapping[str, Array], cross_fitted: CrossFitted | None = None
    ) -> dict[str, list[Any]]:
        numeric, parts = {}, cross_fitted.parts(scope.table) if cross_fitted else None
        for name, encoding in self.encodings.items():
            if not isinstance(encoding, Category):
                numeric[name] = encoding.columns(self._input(scope, name), scope.xp)
            elif isinstance(encoding, Supervised) and cross_fitted:
                numeric[name] = [t[parts, codes[name]] for t in cross_fitted.tables[name]]
            elif isinstance(encoding, Supervised):
                numeric[name] = encoding.columns(codes[name])
        return numeric

    @staticmethod
    def _values(part: Product, numeric: Mapping[str, list[Any]]) -> Any:
        columns = [numeric[name][column] for name, column in part.numeric]
        if len(columns) < 2:
            return columns[0] if columns else None
        return reduce(mul, columns[1:], columns[0].astype(np.float64))

    @property
    def supervised_columns(self) -> list[int]:
        """The columns whose values were learned from the outcome."""
        learned = {name for name, e in self.encodings.items() if isinstance(e, Supervised)}
        terms = [term for term in self.terms if not learned.isdisjoint(term.factors)]
        return [position for term in terms for position in term.positions.tolist()]

    def training_design(self, scope: Scope) -> Design:
        """Return the design of training rows, in which no row's values know its own outcome."""
        return self._design(scope, "error", self._cross_fitted)

    def design(self, scope: Scope, unseen: Unseen = "error") -> Design:
        """Return the design of complete rows. An averaged level is zero here: see `averaged`."""
        return self._design(scope, unseen, None)

    def _design(self, scope: Scope, unseen: Unseen, cross_fitted: CrossFitted | None) -> Design:
        codes = {name: self.codes(scope, name, unseen) for name in self.categories}
        numeric = self._numeric(scope, codes, cross_fitted)
        dense, positions, slots = [], [], []
        for part in self.products:
            values = self._values(part, numeric)
            if len(part.categories) == 1:
                slots.append(Slot(_columns_of(part.positions, codes[part.categories[0]]), values))
            elif part.categories:
                slots.append(Slot(part.positions[tuple(codes[n] for n in part.categories)], values))
            else:
                dense.append(values)
                positions.append(part.positions)
        places = np.array(positions, int)
        return Design(len(scope.table), len(self.names), dense, places, slots, self._diagonal_block)

    @cached_property
    def _diagonal_block(self) -> range:
        tables = (p.positions for p in self.products if p.categories and not p.numeric)
        widest = max(tables, key=np.size, default=np.zeros(0))
        columns = widest[widest > 0]
        return (
            range(int(columns.min()), int(columns.max()) + 1) if len(columns) > _WIDE else range(0)
        )

    def level_effects(self, part: Product, coefficients: Array) -> Array:
        """Return the coefficients at a part's `positions`, and their average for an unseen level."""
        effects = coefficients[part.positions] * (part.positions > 0)[..., None]
        for axis, name in enumerate(part.categories):
            by_level = np.moveaxis(effects, axis, 0)
            by_level[-1] = np.average(by_level[:-1], 0, self.categories[name].weights)
        return effects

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
        added = np.zeros((len(scope.table), coefficients.shape[1]))
        numeric = self._numeric(scope, codes)
        for part in self.products:
            if counts.keys().isdisjoint(part.categories):
                continue
            effects = self.level_effects(part, coefficients)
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
        self.random_terms: list[Term] = []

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
    batches: Batches[Table],
    intercept: bool,
    classes: Sequence[str],
    class_codes: Callable[[Table], Array],
) -> FormulaEncoder:
    """Learn every factor's encoding from the training rows. Of two classes the event is the last."""
    encodings, cross_fitted = learn_encodings(recipe, batches, classes, class_codes)
    return FormulaEncoder(recipe, encodings, intercept, cross_fitted)
