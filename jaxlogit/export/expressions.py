"""Translates the expressions of formulas and derived columns to SQL."""

import ast
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from jaxlogit.errors import InputError
from jaxlogit.export import functions
from jaxlogit.export.columns import SourceColumn
from jaxlogit.export.query import Query
from jaxlogit.export.syntax import (
    Sql,
    all_of,
    any_of,
    as_double,
    case,
    fill,
    integer,
    is_among,
    null,
    numeral,
    string,
    total,
)
from jaxlogit.export.values import Choice, Number, Ordered, Text, Truth, Value, spellings
from jaxlogit.settings import DataSettings
from jaxlogit.tables.chains import Chain
from jaxlogit.tables.expressions import Expression, constant_of, listed_constants, listed_levels
from jaxlogit.tables.numerals import PLAIN
from jaxlogit.tables.precision import LONG
from jaxlogit.tables.table import Needs

_COMPARISONS = {
    ast.Eq: "a = b",
    ast.NotEq: "a <> b",
    ast.Lt: "a < b",
    ast.LtE: "a <= b",
    ast.Gt: "a > b",
    ast.GtE: "a >= b",
}
_GUARDED: dict[type, Callable[[Query, Sql, Sql], Sql]] = {
    ast.Div: functions.divide,
    ast.FloorDiv: functions.floor_divide,
    ast.Mod: functions.remainder,
    ast.Pow: functions.power,
}
_DATE_PARTS = {"year": "SUBSTRING(word, 1, 4)", "month": "SUBSTRING(word, 6, 2)"}


def _refusal(within: Expression, what: str, advice: str) -> InputError:
    return InputError(f"in {within.text!r}, {what} cannot be exported to SQL. {advice}", within.key)


class Translator:
    """The values of expressions in one query, as `Scope` has them for one table."""

    def __init__(self, query: Query, needs: Needs, data: DataSettings) -> None:
        self.query, self._needs, self._data = query, needs, data
        self.columns: dict[str, SourceColumn] = {}
        self._values: dict[Expression, Value] = {}

    def column(self, name: str) -> SourceColumn:
        if name not in self.columns:
            self.columns[name] = SourceColumn(self.query, name, self._needs, self._data)
        return self.columns[name]

    def value(self, expression: Expression) -> Value:
        if expression not in self._values:
            self._values[expression] = self._value(expression.tree, expression)
        return self._values[expression]

    def _computed(self, number: Sql, hint: str) -> Number:
        return Number(self.query.let(number, hint))

    def _value(self, node: ast.expr, within: Expression) -> Value:
        if (constant := constant_of(node)) is not ...:
            return self._constant(constant, within)
        match node:
            case ast.Name(name):
                inner = within.derived.get(name)
                return self.column(name) if inner is None else self.value(inner)
            case Chain():
                return self._arithmetic(node.operands, node.operators, within)
            case ast.BinOp(left, op, right):
                return self._arithmetic([left, right], [op], within)
            case ast.UnaryOp(ast.Not(), operand):
                return Truth(self.query, fill("NOT c", c=self._value(operand, within).condition()))
            case ast.UnaryOp(op, operand):
                number = self._value(operand, within).number()
                signed = fill("-x", x=number) if isinstance(op, ast.USub) else number
                return self._computed(signed, "signed")
            case ast.BoolOp(op, operands):
                join = any_of if isinstance(op, ast.Or) else all_of
                return Truth(self.query, join(self._value(o, within).condition() for o in operands))
            case ast.Compare():
                return Truth(self.query, self._comparison(node, within))
            case ast.Call(ast.Name(name), arguments):
                return self._call(name, arguments, within)
        raise _refusal(within, repr(ast.unparse(node)), "Make it a column of the table.")

    def _constant(self, value: Any, within: Expression) -> Value:
        if isinstance(value, str):
            return Text(self.query, value)
        if value is None:
            return Number(as_double(null()))
        if isinstance(value, int) and abs(value) > LONG:
            advice = "A double would round it. Put it in quotes, or make the result a column."
            raise _refusal(within, f"the long integer {value}", advice)
        if abs(value) == float("inf"):
            return Number(fill("sign * x", sign=1 if value > 0 else -1, x=self.query.infinity))
        return Number(as_double(numeral(value)), float(value))

    def _arithmetic(
        self, operands: list[ast.expr], operators: list[ast.operator], within: Expression
    ) -> Value:
        first, *others = (self._value(operand, within) for operand in operands)
        if isinstance(operators[0], ast.Sub) and "number" not in (first.kind, others[0].kind):
            first, others, operators = self._difference(first, others[0]), others[1:], operators[1:]
        if not operators:
            return first
        if isinstance(operators[0], ast.Add | ast.Sub):
            terms = [
                other.number() if isinstance(op, ast.Add) else fill("-x", x=other.number())
                for op, other in zip(operators, others, strict=True)
            ]
            return self._computed(self.query.without_nan(total([first.number(), *terms])), "sum")
        for op, other in zip(operators, others, strict=True):
            first = self._computed(self._operation(op, first.number(), other), type(op).__name__)
        return first

    def _operation(self, op: ast.operator, a: Sql, other: Value) -> Sql:
        b, constant = other.number(), other.constant if isinstance(other, Number) else None
        if isinstance(op, ast.Div) and constant:
            return fill("a / b", a=a, b=b)
        if isinstance(op, ast.Pow) and constant == 2:
            return fill("a * a", a=a)
        if isinstance(op, ast.Mult):
            return self.query.without_nan(fill("a * b", a=a, b=b))
        return self.query.without_nan(_GUARDED[type(op)](self.query, a, b))

    def _difference(self, later: Value, earlier: Value) -> Number:
        """Subtract two values that may be dates, which gives days."""
        result = fill("(a - b) / 86400", a=later.seconds(), b=earlier.seconds())
        if later.kind == earlier.kind == "unknown":
            of_numbers = self.query.without_nan(fill("a - b", a=later.number(), b=earlier.number()))
            result = fill("COALESCE(of_numbers, days)", of_numbers=of_numbers, days=result)
        return self._computed(result, "difference")

    def _call(self, name: str, nodes: list[ast.expr], within: Expression) -> Value:
        query = self.query
        if name == "row_number":
            advice = "The rows of a database have no order: make the number a column."
            raise _refusal(within, "row_number()", advice)
        if name in functions.OF_NUMBERS:
            numbers = [self._value(node, within).number() for node in nodes]
            return self._computed(functions.OF_NUMBERS[name](query, *numbers), name)
        first = self._value(nodes[0], within)
        match name:
            case "I":
                return first
            case "isnull":
                return Truth(query, first.is_missing())
            case "where":
                yes, no = (self._value(node, within) for node in nodes[1:])
                return Choice(query, first.condition(), yes, no)
            case "ordered":
                return Ordered(query, first, listed_levels(nodes[1]))
            case "round":
                digits: list[Any] = [constant_of(node) for node in nodes[1:]]
                return self._computed(functions.rounded(query, first.number(), *digits), name)
            case "clip":
                for bound, node in zip(("maximum", "minimum"), nodes[1:], strict=True):
                    if constant_of(node) is not None:
                        numbers = [first.number(), self._value(node, within).number()]
                        first = self._computed(functions.OF_NUMBERS[bound](query, *numbers), name)
                return Number(first.number())
            case "year" | "month":
                part = as_double(fill(_DATE_PARTS[name], word=first.text()))
                dated = fill("seconds IS NOT NULL", seconds=first.seconds())
                return self._computed(case([(dated, part)]), name)
        raise _refusal(within, f"{name}()", "Make its result a column of the table.")

    def _comparison(self, node: ast.Compare, within: Expression) -> Sql:
        left = self._value(node.left, within)
        if not isinstance(node.ops[0], ast.In | ast.NotIn):
            sides = pairwise([left, *(self._value(side, within) for side in node.comparators)])
            return all_of(
                self._compare(op, *pair) for op, pair in zip(node.ops, sides, strict=True)
            )
        items = listed_constants(node.comparators[0]) or []
        if items and left.kind != "date" and all(isinstance(item, str) for item in items):
            found = _is_spelt(left, items)
        else:
            found = any_of(self._compare(ast.Eq(), left, self._constant(i, within)) for i in items)
        return found if isinstance(node.ops[0], ast.In) else fill("NOT found", found=found)

    def _compare(self, op: ast.cmpop, a: Value, b: Value) -> Sql:
        test, kinds = _COMPARISONS[type(op)], {a.kind, b.kind}
        is_equality, order = isinstance(op, ast.Eq | ast.NotEq), a.order or b.order
        if "date" in kinds:
            return fill(test, a=a.seconds(), b=b.seconds())
        if order and not is_equality and not ("number" in kinds and _are_rising_numbers(order)):
            return fill(test, a=self._rank(a, order), b=self._rank(b, order))
        if "number" in kinds:
            return fill(test, a=a.number(), b=b.number())
        for value, other in ((a, b), (b, a)):
            if is_equality and isinstance(other, Text):
                same = _is_spelt(value, [other.constant])
                return same if isinstance(op, ast.Eq) else fill("NOT same", same=same)
        ordered = self.query.native(self.query.dialect.in_code_point_order, word=a.text())
        as_text = fill(test, a=ordered, b=b.text())
        if isinstance(a, Text) or isinstance(b, Text):
            return as_text
        as_numbers = fill(test, a=a.number(or_text=True), b=b.number(or_text=True))
        as_dates = fill(test, a=a.seconds(or_text=True), b=b.seconds(or_text=True))
        return fill("COALESCE(a, b, c)", a=as_numbers, b=as_dates, c=as_text)

    def _rank(self, value: Value, order: Sequence[str]) -> Sql:
        known = spellings(order).items()
        ranks = ((string(text), integer(order.index(level))) for text, level in known)
        return self.query.let(case(ranks, of=value.text()), "rank")


def _is_spelt(value: Value, levels: list[str]) -> Sql:
    return is_among(value.text(), list(map(string, spellings(levels))) or [string("")])


def _are_rising_numbers(levels: Sequence[str]) -> bool:
    numeric = all(PLAIN.fullmatch(level) for level in levels)
    return numeric and all(float(low) < float(high) for low, high in pairwise(levels))
