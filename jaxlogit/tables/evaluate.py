"""Evaluates expressions on a table. NaN is a missing value, and passes through every operation.

Arithmetic runs in an array namespace, so that `jax.numpy` can differentiate through it.
"""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, listing
from jaxlogit.tables.chains import Chain
from jaxlogit.tables.expressions import (
    ISO_DATE,
    Expression,
    constant_of,
    listed_constants,
    listed_levels,
)
from jaxlogit.tables.functions import FUNCTIONS, Context, Function, Kind
from jaxlogit.tables.numerals import read_numerals
from jaxlogit.tables.precision import (
    LONG,
    all_as_integers,
    as_integers,
    exactly,
    float32_thresholds,
    has_long_integers,
    is_float32,
    reaches_long,
)
from jaxlogit.tables.table import Column, Labels, Table, as_labels, is_missing
from jaxlogit.tables.values import (
    Ranked,
    as_numbers,
    as_text,
    codes_among,
    is_date,
    is_empty,
    is_truth,
    is_words,
    sorted_levels,
    unless_missing,
)

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def _fault(within: Expression, message: str) -> InputError:
    return InputError(f"in {within.text!r}, {message}", within.key)


def _literal(value: Any) -> Any:
    """Return a constant as a value. A long integer stays Python's own, with all its digits."""
    if isinstance(value, str) or (isinstance(value, int) and abs(value) >= LONG):
        return value
    return np.float64(np.nan if value is None else value)


class Scope:
    """The values of expressions on one table.

    `overrides` stand in for columns, derived or not, which is how effects vary one variable.
    """

    def __init__(
        self, table: Table, overrides: Mapping[str, Any] | None = None, xp: Any = np
    ) -> None:
        self.table = table
        self.overrides = overrides or {}
        self.xp = xp
        self._derived: dict[Expression, Any] = {}

    def column(self, expression: Expression) -> Column:
        """Return an expression's value in every row."""
        with np.errstate(all="ignore"):
            value = self._value(expression.tree, expression)
        if isinstance(value, str):
            return Labels(np.zeros(len(self.table), np.int8), (value,))
        if isinstance(value, Labels) or np.ndim(value):
            return value
        return self.xp.full(len(self.table), value if is_date(value) else as_numbers(value))

    def numbers(self, expression: Expression) -> Array:
        """Return an expression's value as numbers, in the column's own type where it is one."""
        column = self.column(expression)
        if isinstance(column, Labels) or is_date(column):
            return self._number(column, expression.tree, expression)
        return column

    def missing(self, expression: Expression) -> Array | None:
        """Return the rows where an expression is missing, or None if there are none.

        An infinite or undefined result is an error, since dropping such rows would hide a mistake.
        """
        column = self.column(expression)
        if isinstance(column, Labels) or column.dtype.kind != "f":
            missing = is_missing(column)
            return missing if missing.any() else None
        finite = np.isfinite(column)
        if finite.all():
            return None
        missing = np.isnan(column)
        faulty = ~finite & ~missing
        if not expression.writes_missing:
            explained = [is_missing(self.table[name]) for name in expression.sources]
            faulty |= missing & ~reduce(operator.or_, explained, np.False_)
        if faulty.any():
            raise self._not_finite(expression, column, int(faulty.argmax()))
        return missing

    def _not_finite(self, expression: Expression, column: Array, row: int) -> InputError:
        place, value = self.table.locate(row), column[row]
        if expression.source_column:
            message = f"{place}: column {expression.source_column!r} holds {value}. Correct it"
            return InputError(f"{message}, or leave the row out with `data.filter`.")
        key = expression.derived[expression.column].key if expression.column else expression.key
        one_row = self.table.take(np.array([row]))
        cells = {name: as_labels(one_row[name]) for name in expression.sources}
        inputs = ", ".join(
            f"{name} = {cell.lookup(np.array(cell.levels, object), 'missing')[0]}"
            for name, cell in cells.items()
        )
        return InputError(
            f"{place}: {expression.text!r} is {'undefined' if np.isnan(value) else value}"
            f"{' where ' if inputs else ''}{inputs}. Guard it with where(), or leave such rows "
            "out with `data.filter`.",
            key,
        )

    def _named(self, name: str, within: Expression) -> Any:
        if name in self.overrides:
            return self.overrides[name]
        if name in self.table.held:
            return self.table.held[name][np.zeros(len(self.table), int)]
        if (inner := within.derived.get(name)) is None:
            return self.table[name]
        if inner not in self._derived:
            self._derived[inner] = self.column(inner)
        return self._derived[inner]

    def _number(self, value: Any, node: ast.expr, within: Expression) -> Any:
        """Return the value of `node` in float64, or raise the error that says what else it is."""
        if (numbers := as_numbers(value)) is not None:
            return numbers
        if isinstance(node, ast.Call):
            subject = f"{ast.unparse(node.func)}()"
        else:
            subject = repr(node.id if isinstance(node, ast.Name) else constant_of(node))
        if is_date(value):
            advice = "dates, not numbers. Use year() or month() of it, or a difference of dates"
        else:
            advice = (
                f"text{self._example(value)}, not numbers. Compare it with text in quotes, or use "
                "a numeric column"
            )
        raise _fault(within, f"{subject} holds {advice}.")

    def _example(self, value: Labels | str) -> str:
        if isinstance(value, str):
            return ""
        rows = np.flatnonzero(value.lookup(np.isnan(read_numerals(value.levels)["."]), False))
        if not len(rows):
            return ""
        return f" ({value.levels[value.codes[rows[0]]]!r} in {self.table.locate(rows[0])})"

    def _value(self, node: ast.expr, within: Expression) -> Any:
        def number(operand: ast.expr) -> Any:
            return self._number(self._value(operand, within), operand, within)

        match node:
            case ast.Name(name):
                return self._named(name, within)
            case ast.Constant(value):
                return _literal(value)
            case Chain():
                return self._arithmetic(node.operands, node.operators, within)
            case ast.BinOp(left, op, right):
                return self._arithmetic([left, right], [op], within)
            case ast.UnaryOp(ast.Not(), operand):
                truth = number(operand)
                return unless_missing(self.xp, truth == 0, truth)
            case ast.UnaryOp(op, operand):
                value = self._value(operand, within)
                sign = operator.neg if isinstance(op, ast.USub) else operator.pos
                return self._exact(sign, [value], sign(self._number(value, operand, within)))
            case ast.BoolOp(op, values):
                return self._combine([number(value) for value in values], isinstance(op, ast.Or))
            case ast.Compare():
                return self._comparison(node, within)
            case ast.Call(ast.Name(name), arguments):
                return self._call(FUNCTIONS[name], arguments, within)
        raise AssertionError(f"the checker let {ast.dump(node)} through")

    def _exact(self, operation: Callable[..., Any], operands: list[Any], rounded: Any) -> Any:
        """Return `rounded`, or the exact result where the operands hold long integers."""
        if self.xp is np and any(map(has_long_integers, operands)):
            return exactly(operation, operands, rounded)
        return rounded

    def _arithmetic(
        self, operands: list[ast.expr], operators: list[ast.operator], within: Expression
    ) -> Any:
        result = self._value(operands[0], within)
        for op, operand in zip(operators, operands[1:], strict=True):
            sides = [result, self._value(operand, within)]
            if isinstance(op, ast.Sub) and _are_dates(sides):
                later, earlier = (self._date(side, within) for side in sides)
                result = (later - earlier) / np.timedelta64(1, "D")
                continue
            a = self._number(sides[0], operands[0], within)
            b = self._number(sides[1], operand, within)
            operation = _ARITHMETIC[type(op)]
            result = operation(a, b)
            if isinstance(op, ast.Pow):  # IEEE makes NaN ** 0 and 1 ** NaN equal 1
                result = unless_missing(self.xp, result, a, b)
            if self.xp is np and _may_lose_digits(op, sides, result):
                result = exactly(operation, sides, result)
        return result

    def _call(self, function: Function, nodes: list[ast.expr], within: Expression) -> Any:
        values, arguments = [], list[Any]()
        for node, kind in function.with_kinds(nodes):
            if kind is Kind.LEVELS:
                arguments.append(listed_levels(node))
            elif kind is Kind.DIGITS or (kind is Kind.LIMIT and constant_of(node) is None):
                arguments.append(constant_of(node))
            else:
                values.append(value := self._value(node, within))
                if kind in (Kind.NUMBER, Kind.CONDITION, Kind.LIMIT):
                    value = self._number(value, node, within)
                arguments.append(self._date(value, within) if kind is Kind.DATE else value)
        context = Context(self.xp, self.table, partial(_fault, within))
        result = function.implementation(context, *arguments)
        return self._exact(function.on_integers, values, result) if function.on_integers else result

    def _combine(self, truths: list[Any], decisive: bool) -> Any:
        """Three-valued `or` (where true is decisive) or `and` (where false is)."""
        xp = self.xp
        decided = reduce(operator.or_, (~xp.isnan(t) & ((t != 0) == decisive) for t in truths))
        undecided = unless_missing(xp, float(not decisive), *truths)
        return xp.where(decided, float(decisive), undecided)

    def _comparison(self, node: ast.Compare, within: Expression) -> Any:
        left = self._value(node.left, within)
        if isinstance(node.ops[0], ast.In | ast.NotIn):
            found = self._membership(left, listed_constants(node.comparators[0]) or [], within)
            return found if isinstance(node.ops[0], ast.In) else 1 - found
        truths = []
        for op, operand in zip(node.ops, node.comparators, strict=True):
            right = self._value(operand, within)
            truths.append(self._compare(_COMPARISONS[type(op)], left, right, within))
            left = right
        return truths[0] if len(truths) == 1 else self._combine(truths, decisive=False)

    def _membership(self, left: Any, items: list[Any], within: Expression) -> Any:
        n_texts = sum(isinstance(item, str) for item in items)
        if isinstance(left, Labels) and n_texts == len(items):
            wanted = set(items)
            return left.lookup([float(level in wanted) for level in left.levels], np.nan)
        if not n_texts and has_long_integers(left) and (integers := as_integers(left)):
            wanted = set(items)  # Python compares ints and floats without rounding either
            listed = [number in wanted for number in integers.values.ravel().tolist()]
            return np.where(integers.missing, np.nan, np.reshape(listed, integers.values.shape))
        found: Any = np.float64(0)
        for item in items:
            found = self.xp.maximum(found, self._compare(operator.eq, left, _literal(item), within))
        return found

    def _compare(self, test: Callable[[Any, Any], Any], a: Any, b: Any, within: Expression) -> Any:
        sides = [a, b]
        if any(map(is_date, sides)):
            a, b = (self._date(side, within) for side in sides)
            return np.where(np.isnat(a) | np.isnat(b), np.nan, test(a, b))
        if test not in (operator.eq, operator.ne) and _go_by_stated_order(sides):
            a, b = _stated_ranks(sides, within)
        elif all(isinstance(side, str | Labels) for side in sides) and any(map(is_words, sides)):
            a, b = _ranks(sides, sorted_levels([as_text(side) for side in sides]))
        elif any(is_words(side) and not is_truth(side) for side in sides):
            if any(map(is_empty, sides)):
                return np.full(len(self.table), np.nan)
            raise _fault(
                within,
                "text is compared with a number. Put quotes around a text value, and none around "
                "a number.",
            )
        elif any(map(has_long_integers, sides)) and (integers := all_as_integers(sides)):
            first, second = integers
            truth = test(first.values, second.values)
            return np.where(first.missing | second.missing, np.nan, truth)
        else:
            a, b = _comparable(a, b), _comparable(b, a)
        return unless_missing(self.xp, test(a, b), a, b)

    def _date(self, value: Any, within: Expression) -> Any:
        if is_date(value):
            return value
        if is_empty(value):
            return np.full(value.shape, "NaT", "datetime64[s]")
        if isinstance(value, str) and ISO_DATE.fullmatch(value):
            try:
                return np.datetime64(value)
            except ValueError:
                pass
        raise _fault(
            within, "a date is needed: a column of dates, or a day written as '2020-12-31'."
        )


def _are_dates(sides: list[Any]) -> bool:
    """Say whether a subtraction is one of dates. An empty column may stand for either side."""
    dated = [is_date(side) or isinstance(side, str) for side in sides]
    return all(dated) or (any(dated) and any(map(is_empty, sides)))


def _may_lose_digits(op: ast.operator, sides: list[Any], result: Any) -> bool:
    """Say whether float64 may have rounded an operation that keeps whole numbers whole."""
    if isinstance(op, ast.Div):
        return False
    if isinstance(op, ast.Pow):  # a constant such as 10**17; the power of a column is a magnitude
        return np.ndim(result) == 0 and as_numbers(sides[1]) > 0 and reaches_long(result)
    return any(map(has_long_integers, sides)) or reaches_long(result)


def _comparable(side: Any, other: Any) -> Any:
    """Return one side of a comparison of numbers. A float32 column meets a literal as it is."""
    if is_float32(side) and (isinstance(other, np.float64) or is_float32(other)):
        return side
    if isinstance(side, np.float64) and is_float32(other):
        return float32_thresholds(side)
    return as_numbers(side)


def _go_by_stated_order(sides: list[Any]) -> bool:
    """Say whether `<` goes by a stated order. Levels that are rising numbers can go by value."""
    ranked = [side for side in sides if isinstance(side, Ranked)]
    if not ranked:
        return False
    return any(map(is_words, sides)) or any(
        side.numbers is not None and (np.diff(side.numbers) <= 0).any() for side in ranked
    )


def _stated_ranks(sides: list[Any], within: Expression) -> list[Array]:
    ranked = [side for side in sides if isinstance(side, Ranked)]
    levels = ranked[0].levels
    if not all(side.ordered and side.levels == levels for side in ranked):
        raise _fault(
            within, "the levels that are compared have no one order. State it with ordered()."
        )
    for text in map(as_text, sides):
        if (unlisted := codes_among(text, levels) == -2).any():
            level = text.levels[text.codes[unlisted.argmax()]]
            raise _fault(
                within,
                f"{level!r} has no place in the order {listing(levels, 20)}. Use one of those.",
            )
    return _ranks(sides, levels)


def _ranks(sides: list[Any], levels: Sequence[str]) -> list[Array]:
    """Return each side's place among `levels`, as numbers that can be compared."""
    ranks = []
    for side in sides:
        codes = codes_among(as_text(side), levels)
        places = np.where(codes < 0, np.nan, codes)
        ranks.append(places if isinstance(side, Labels) or np.ndim(side) else places[0])
    return ranks
