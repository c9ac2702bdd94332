"""The variables behind a model's terms, and the part of the design that each of them moves."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.devices import on_host
from jaxlogit.design.encoder import MATRIX, Encoder, FormulaEncoder, MatrixEncoder
from jaxlogit.design.encodings import LevelCounts, Numeric, find_level, match_levels
from jaxlogit.design.matrix import Design, Slot
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression, column_expression
from jaxlogit.tables.functions import FUNCTIONS
from jaxlogit.tables.precision import as_float64
from jaxlogit.tables.table import Column, Table, is_missing, is_text

_MOST_UNCODED_LEVELS = 200
_PROBED_ROWS = 256


@dataclass(frozen=True, eq=False)
class Levels:
    """The levels of a variable, each with a one-row column that holds a value of it."""

    values: dict[str, Column]
    reference: str
    numbers: list[float] | None = None


class _Varied(Scope):
    """A scope in which whole expressions may be given too, and not only columns."""

    def __init__(
        self, table: Table, overrides: Mapping[str, Any], given: Mapping[Expression, Any], xp: Any
    ) -> None:
        super().__init__(table, overrides, xp)
        self.given = given

    def column(self, expression: Expression) -> Column:
        return self.given[expression] if expression in self.given else super().column(expression)


@dataclass(frozen=True, eq=False)
class FormulaVariable:
    """A column in a formula, or a factor such as `I(x > 5)` whose own column has no slope."""

    name: str
    encoder: FormulaEncoder
    expression: Expression
    factors: Sequence[str]
    """The factors that use it."""
    smooth: Sequence[str] = ()
    """Those of them that have a slope in it."""
    levels: Levels | None = None
    is_factor: bool = field(default=False, kw_only=True)

    @cached_property
    def positions(self) -> Array:
        """The columns of the design that it moves."""
        own = set(self.factors)
        every = [*self.encoder.terms, *self.encoder.random_terms]
        terms = [term for term in every if not own.isdisjoint(term.factors)]
        return np.concatenate([term.positions for term in terms])

    @cached_property
    def plain(self) -> bool:
        """It is a number, and it is one column of the design as it stands."""
        if self.levels or len(self.positions) != 1 or list(self.factors) != [self.name]:
            return False
        alone = any(term.factors == (self.name,) for term in self.encoder.terms)
        return alone and self.encoder.encodings[self.name] == Numeric()

    @cached_property
    def _own_terms(self) -> FormulaEncoder:
        return self.encoder.only(self.factors)

    def column(self, table: Table) -> Column:
        return Scope(table).column(self.expression)

    def numbers(self, table: Table) -> Array:
        return as_float64(Scope(table).numbers(self.expression))

    def _scope(self, table: Table, values: Any, held: Mapping[Expression, Any], xp: Any) -> Scope:
        if self.is_factor:
            return _Varied(table, {}, {**held, self.expression: values}, xp)
        return _Varied(table, {self.name: values}, held, xp)

    def design(self, table: Table, value: Column | None = None) -> Design:
        """Return the columns of its terms, with `value` in every row if that is given."""
        if value is None:
            return self._own_terms.design(Scope(table))
        return self._own_terms.design(self._scope(table, value[np.zeros(len(table), int)], {}, np))

    def slope(self, table: Table) -> Design:
        """Return the derivative of the columns of its terms, but for the constant."""
        encoder, scope, design = self._own_terms, Scope(table), self.design(table)
        expressions = {name: encoder.recipe.factors[name].expression for name in encoder.encodings}
        held = {e: scope.column(e) for name, e in expressions.items() if name not in self.smooth}

        def entries(values: jax.Array) -> Any:
            varied = encoder.design(self._scope(table, values, held, jnp))
            parts = (list(varied.dense), [slot.values for slot in varied.slots])
            return jax.tree.map(lambda part: jnp.asarray(part, jnp.float64), parts)

        with on_host():
            values = self.numbers(table)
            tangents = jax.jvp(entries, (values,), (np.where(np.isnan(values), 0.0, 1.0),))[1]
            dense, in_slots = jax.tree.map(np.asarray, tangents)
        slots = zip(design.slots, in_slots, strict=True)
        return replace(
            design, dense=dense, slots=[Slot(s.index, v) for s, v in slots if v is not None]
        )


@dataclass(frozen=True, eq=False)
class MatrixVariable:
    """A column of a matrix of predictors."""

    name: str
    position: int
    width: int
    levels: Levels | None

    @property
    def positions(self) -> Array:
        return np.array([self.position])

    @property
    def plain(self) -> bool:
        return self.levels is None

    def numbers(self, table: Table) -> Array:
        column = table[MATRIX][:, [self.position - 1]]
        column = column.toarray() if hasattr(column, "toarray") else column
        return np.asarray(column, np.float64)[:, 0]

    def design(self, table: Table, value: Column | None = None) -> Design:
        column = self.numbers(table) if value is None else value[np.zeros(len(table), int)]
        return Design(len(table), self.width, [column], self.positions)


Variable = FormulaVariable | MatrixVariable


def _origin(within: Expression, name: str) -> str | None:
    """Return the key that derives a column, or None for one of the table's own."""
    return within.derived[name].key if name in within.derived else None


def _columns_in_formula(encoder: FormulaEncoder) -> dict[str, Expression]:
    """Return the columns that factors name, less derived ones that the others wholly determine."""
    named = {
        name: column_expression(name, factor.expression.key, factor.expression.derived)
        for factor in encoder.recipe.factors.values()
        for name in factor.expression.names
    }

    def determined(expression: Expression) -> bool:
        return bool(expression.names) and all(
            # A derived column may have taken the name of its own source.
            (name in named and _origin(named[name], name) == _origin(expression, name))
            or (name in expression.derived and determined(expression.derived[name]))
            for name in expression.names
        )

    return {n: e for n, e in named.items() if not (n in e.derived and determined(e.derived[n]))}


def variable_names(encoder: Encoder) -> list[str]:
    """Return what can be told of the variables without the training rows."""
    if isinstance(encoder, MatrixEncoder):
        return encoder.names[1:]
    return list(_columns_in_formula(encoder))


def _has_slope(node: ast.AST, within: Expression, name: str) -> bool:
    """Say whether the column `name` reaches a value by other ways than steps."""
    match node:
        case ast.Name(found) if found != name and found in within.derived:
            return _has_slope(within.derived[found].tree, within.derived[found], name)
        case ast.Name(found):
            return found == name
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()) | ast.BinOp(op=ast.FloorDiv()):
            return False
        case ast.Call(ast.Name(function), arguments):
            inputs = FUNCTIONS[function].sloped_arguments(arguments)
            return any(_has_slope(argument, within, name) for argument in inputs)
    return any(_has_slope(child, within, name) for child in ast.iter_child_nodes(node))


def find_variables(encoder: Encoder, batches: Sequence[Table]) -> list[Variable]:
    """Return the variables that have effects, in the formula's order."""
    if isinstance(encoder, MatrixEncoder):
        return list(_matrix_variables(encoder, batches))
    factors, users = encoder.recipe.factors, dict[str, list[str]]()
    for factor_name, factor in factors.items():
        for name in {*factor.expression.sources, *factor.expression.all_derived()}:
            users.setdefault(name, []).append(factor_name)
    found: dict[str, Variable] = {}
    for name, expression in _columns_in_formula(encoder).items():
        if variable := _of_column(FormulaVariable(name, encoder, expression, users[name]), batches):
            found[name] = variable
            continue
        for user in users[name]:
            whole = factors[user].expression
            own = FormulaVariable(user, encoder, whole, [user], [user], is_factor=True)
            found.setdefault(user, _with_levels(own, batches))
    return list(found.values())


def _of_column(variable: FormulaVariable, batches: Sequence[Table]) -> FormulaVariable | None:
    """Give a column its levels or its slopes. Return None if only its factors can have effects."""
    encoder, name = variable.encoder, variable.name
    if name in encoder.categories and encoder.categories[name].edges and len(variable.factors) > 1:
        return None  # a bin does not say what value the other factors should get
    expressions = {user: encoder.recipe.factors[user].expression for user in variable.factors}
    smooth = [
        user
        for user, expression in expressions.items()
        if user not in encoder.categories and _has_slope(expression.tree, expression, name)
    ]
    variable = _with_levels(replace(variable, smooth=smooth), batches)
    return variable if variable.levels or (smooth and _holds_numbers(variable, batches)) else None


def _head(variable: FormulaVariable, batches: Sequence[Table]) -> Column:
    return variable.column(next(batches[0].slices(_PROBED_ROWS)))


def _holds_numbers(variable: FormulaVariable, batches: Sequence[Table]) -> bool:
    head = _head(variable, batches)
    return not is_text(head) and getattr(head, "dtype", np.dtype(float)).kind != "M"


def _with_levels(variable: FormulaVariable, batches: Sequence[Table]) -> FormulaVariable:
    """Give the variable its levels, if it is a category or a 0/1 column."""
    encoder = variable.encoder
    for name in variable.factors:
        whole = (
            variable.is_factor or encoder.recipe.factors[name].expression.column == variable.name
        )
        if whole and (category := encoder.categories.get(name)):
            values = _examples(
                variable,
                batches,
                category.levels,
                lambda t, n=name: encoder.codes(Scope(t), n),  # type: ignore[misc]
            )
            numbers = category.numbers if len(values) == len(category.levels) else None
            reference = category.levels[category.reference]
            reference = reference if reference in values else next(iter(values))
            return replace(variable, levels=Levels(values, reference, numbers))
    return replace(variable, levels=_own_levels(variable, batches))


def _own_levels(variable: FormulaVariable, batches: Sequence[Table]) -> Levels | None:
    """Return the distinct values of a text or 0/1 column that no encoding lists."""
    counts, text = LevelCounts(), is_text(_head(variable, batches))
    if not text and not _holds_numbers(variable, batches):
        return None
    for table in _probe_first(batches):
        column = variable.column(table)
        counts.add(column[~is_missing(column)])
        if len(counts.rows) > (_MOST_UNCODED_LEVELS if text else 2):
            return None
    levels, numbers = counts.sorted()
    if not text and numbers != [0, 1]:
        return None
    places = {level: place for place, level in enumerate(levels)}
    values = _examples(
        variable, batches, levels, lambda t: match_levels(variable.column(t), places, numbers)
    )
    chosen = variable.encoder.recipe.settings.encodings.get(variable.name)
    key, wanted = f"encodings.{variable.name}.reference", chosen and chosen.reference
    return Levels(
        values, levels[find_level(wanted, levels, numbers, key) if wanted else 0], numbers
    )


def _probe_first(batches: Sequence[Table]) -> Iterator[Table]:
    """Yield a few rows, which settle most questions about a column, and then all of them."""
    yield next(batches[0].slices(_PROBED_ROWS))
    yield from batches


def _examples(
    variable: FormulaVariable,
    batches: Sequence[Table],
    levels: Sequence[str],
    codes: Callable[[Table], Array],
) -> dict[str, Column]:
    """Return a training row's value for each level, which serves for bins and pooled levels too."""
    found: dict[int, Column] = {}
    for table in _probe_first(batches):
        column = variable.column(table)
        for code, row in zip(*np.unique(codes(table), return_index=True), strict=True):
            if 0 <= code < len(levels):
                found.setdefault(int(code), column[np.array([row])])
        if len(found) == len(levels):
            break
    return {levels[code]: found[code] for code in sorted(found)}


def _matrix_variables(encoder: MatrixEncoder, batches: Sequence[Table]) -> Iterator[Variable]:
    width = len(encoder.names)
    zero_one, ones, n_rows = np.arange(width - 1), np.zeros(width - 1), 0
    for table in (part for batch in batches for part in batch.slices(2**12)):
        if not len(zero_one):
            break
        matrix = table[MATRIX][:, zero_one]
        nonzero, one = (np.asarray(m.sum(axis=0)).ravel() for m in (matrix != 0, matrix == 1))
        ones[zero_one] += one
        zero_one, n_rows = zero_one[nonzero == one], n_rows + len(table)
    both = set(zero_one[(ones[zero_one] > 0) & (ones[zero_one] < n_rows)].tolist())
    levels = Levels({"0": np.zeros(1), "1": np.ones(1)}, "0", [0.0, 1.0])
    for column, name in enumerate(encoder.names[1:]):
        yield MatrixVariable(name, column + 1, width, levels if column in both else None)
