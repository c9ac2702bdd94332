"""Evaluates expressions on a table. NaN is a missing value, and passes through every operation.

Arithmetic runs in an array namespace, so that `jax.numpy` can differentiate through it.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.tables.expressions import ISO_DATE, Expression, constant_of
from jaxlogit.tables.numerals import TRUTHS, read_numerals
from jaxlogit.tables.table import Column, Labels, Table, as_labels, is_missing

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


def _is_date(value: Any) -> bool:
    return getattr(getattr(value, "dtype", None), "kind", None) == "M"


def _is_truth(value: Any) -> bool:
    """Say whether a column is a file's way of writing booleans."""
    return isinstance(value, Labels) and all(level.lower() in TRUTHS for level in value.levels)


def _is_empty(value: Any) -> bool:
    """Say whether a column has no value at all, so that nothing shows what kind it is."""
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and bool(np.isnan(value).all())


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
        return self.xp.full(len(self.table), value)

    def numbers(self, expression: Expression) -> Array:
        """Return an expression's value as numbers, in the column's own type where it is one."""
        column = self.column(expression)
        if isinstance(column, Labels) or _is_date(column):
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
        if (inner := within.derived.get(name)) is None:
            return self.table[name]
        if inner not in self._derived:
            self._derived[inner] = self.column(inner)
        return self._derived[inner]

    def _number(self, value: Any, node: ast.expr, within: Expression) -> Any:
        if isinstance(value, Labels) and value.numbers is not None:
            return value.lookup(value.numbers, np.nan)
        if _is_truth(value):
            return value.lookup([TRUTHS[level.lower()] for level in value.levels], np.nan)
        if isinstance(value, Labels | str) or _is_date(value):
            advice = (
                "dates, not numbers. Use year() or month() of it, or a difference of dates"
                if _is_date(value)
                else f"text{self._example(value)}, not numbers. Compare it with text in quotes, or "
                "use a numeric column"
            )
            raise InputError(
                f"in {within.text!r}, {ast.unparse(node)!r} holds {advice}.", within.key
            )
        return value.astype(np.float64, copy=False)

    def _example(self, value: Labels | str) -> str:
        if isinstance(value, str):
            return ""
        rows = np.flatnonzero(value.lookup(np.isnan(read_numerals(value.levels)["."]), False))
        if not len(rows):
            return ""
        return f" ({value.levels[value.codes[rows[0]]]!r} in {self.table.locate(rows[0])})"

    def _value(self, node: ast.expr, within: Expression) -> Any:
        xp = self.xp

        def number(operand: ast.expr) -> Any:
            return self._number(self._value(operand, within), operand, within)

        match node:
            case ast.Name(name):
                return self._named(name, within)
            case ast.Constant(str(text)):
                return text
            case ast.Constant(value):
                return np.float64(np.nan if value is None else value)  # type: ignore[arg-type]
            case ast.BinOp(left, op, right):
                a, b = self._value(left, within), self._value(right, within)
                dated = [_is_date(side) or isinstance(side, str) for side in (a, b)]
                if (
                    isinstance(op, ast.Sub)
                    and any(dated)
                    and (all(dated) or any(map(_is_empty, (a, b))))
                ):
                    return (self._date(a, within) - self._date(b, within)) / np.timedelta64(1, "D")
                a, b = self._number(a, left, within), self._number(b, right, within)
                result = _ARITHMETIC[type(op)](a, b)
                # IEEE makes NaN ** 0 and 1 ** NaN equal 1.
                return self._unless_missing(result, a, b) if isinstance(op, ast.Pow) else result
            case ast.UnaryOp(ast.Not(), operand):
                truth = number(operand)
                return self._unless_missing(truth == 0, truth)
            case ast.UnaryOp(op, operand):
                return -number(operand) if isinstance(op, ast.USub) else number(operand)
            case ast.BoolOp(op, values):
                return self._combine([number(value) for value in values], isinstance(op, ast.Or))
            case ast.Compare():
                return self._comparison(node, within)
            case ast.Call(ast.Name("I"), [operand]):
                return self._value(operand, within)
            case ast.Call(ast.Name("row_number")):
                return self.table.row_numbers()
            case ast.Call(ast.Name("isnull"), [operand]):
                value = self._value(operand, within)
                if isinstance(value, Labels) or _is_date(value):
                    return is_missing(value).astype(np.float64)
                return xp.isnan(self._number(value, operand, within)).astype(np.float64)
            case ast.Call(ast.Name("year" | "month" as part), [operand]):
                return self._date_part(part, self._value(operand, within), within)
            case ast.Call(ast.Name("where"), [condition, *branches]):
                return self._where(number(condition), branches, within)
            case ast.Call(ast.Name("clip"), [operand, low, high]):
                value = number(operand)
                for limit, keep in ((low, xp.maximum), (high, xp.minimum)):
                    value = value if constant_of(limit) is None else keep(value, number(limit))
                return value
            case ast.Call(ast.Name(name), arguments):
                return getattr(xp, name)(*map(number, arguments))
        raise AssertionError(f"the checker let {ast.dump(node)} through")

    def _unless_missing(self, result: Any, *operands: Any) -> Any:
        missing = reduce(operator.or_, map(self.xp.isnan, operands))
        return self.xp.where(missing, np.nan, result)

    def _combine(self, truths: list[Any], decisive: bool) -> Any:
        """Three-valued `or` (where true is decisive) or `and` (where false is)."""
        xp = self.xp
        decided = reduce(operator.or_, (~xp.isnan(t) & ((t != 0) == decisive) for t in truths))
        undecided = self._unless_missing(float(not decisive), *truths)
        return xp.where(decided, float(decisive), undecided)

    def _comparison(self, node: ast.Compare, within: Expression) -> Any:
        left = self._value(node.left, within)
        if isinstance(node.ops[0], ast.In | ast.NotIn):
            items = node.comparators[0].elts  # type: ignore[attr-defined]
            found = self._membership(left, [constant_of(item) for item in items], node, within)
            return found if isinstance(node.ops[0], ast.In) else 1 - found
        truths = []
        for op, operand in zip(node.ops, node.comparators, strict=True):
            right = self._value(operand, within)
            truths.append(self._compare(_COMPARISONS[type(op)], left, right, node, within))
            left = right
        return truths[0] if len(truths) == 1 else self._combine(truths, decisive=False)

    def _membership(self, left: Any, items: list[Any], node: ast.expr, within: Expression) -> Any:
        if isinstance(left, Labels) and all(isinstance(item, str) for item in items):
            wanted = set(items)
            return left.lookup([float(level in wanted) for level in left.levels], np.nan)
        found: Any = np.float64(0)
        for item in items:
            value = item if isinstance(item, str) else np.float64(item)
            found = self.xp.maximum(found, self._compare(operator.eq, left, value, node, within))
        return found

    def _compare(
        self, test: Callable[[Any, Any], Any], a: Any, b: Any, node: ast.expr, within: Expression
    ) -> Any:
        texts = [isinstance(side, str | Labels) for side in (a, b)]
        if _is_date(a) or _is_date(b):
            a, b = (self._date(side, within) for side in (a, b))
            return np.where(np.isnat(a) | np.isnat(b), np.nan, test(a, b))
        numeric = all(getattr(side, "numbers", None) is not None for side in (a, b))
        if all(texts) and not numeric:
            a, b = _ranks(a, b)
        elif any(
            isinstance(s, str) or (getattr(s, "numbers", 0) is None and not _is_truth(s))
            for s in (a, b)
        ):
            if _is_empty(a) or _is_empty(b):
                return np.full(len(self.table), np.nan)
            raise InputError(
                f"in {within.text!r}, text is compared with a number. Put quotes around a text "
                "value, and none around a number.",
                within.key,
            )
        a, b = (self._number(side, node, within) for side in (a, b))
        return self._unless_missing(test(a, b), a, b)

    def _date(self, value: Any, within: Expression) -> Any:
        if _is_date(value):
            return value
        if _is_empty(value):
            return np.full(value.shape, "NaT", "datetime64[s]")
        if isinstance(value, str) and ISO_DATE.fullmatch(value):
            try:
                return np.datetime64(value)
            except ValueError:
                pass
        raise InputError(
            f"in {within.text!r}, a date is needed: a column of dates, or a day written as "
            "'2020-12-31'.",
            within.key,
        )

    def _date_part(self, part: str, value: Any, within: Expression) -> Array:
        dates = self._date(value, within)
        months = dates.astype("datetime64[M]").astype(np.int64)
        result = months // 12 + 1970 if part == "year" else months % 12 + 1
        return np.where(np.isnat(dates), np.nan, result)

    def _where(self, condition: Any, branches: list[ast.expr], within: Expression) -> Any:
        values = [self._value(branch, within) for branch in branches]
        if not any(isinstance(v, str) or getattr(v, "numbers", 0) is None for v in values):
            yes, no = (self._number(v, b, within) for v, b in zip(values, branches, strict=True))
            return self._unless_missing(self.xp.where(condition != 0, yes, no), condition)
        sides = [_text_side(value) for value in values]
        levels = sorted({level for side in sides for level in side.levels})
        yes, no = (side.lookup(_places(side, levels), -1) for side in sides)
        codes = np.where(np.isnan(condition), -1, np.where(condition != 0, yes, no))
        return Labels(np.broadcast_to(codes, len(self.table)), levels)


def _text_side(value: Any) -> Labels:
    if isinstance(value, str):
        return Labels(np.zeros(1, np.int8), (value,))
    return as_labels(value if isinstance(value, Labels) else np.atleast_1d(value))


def _places(side: Labels, levels: list[str]) -> Array:
    place = {level: index for index, level in enumerate(levels)}
    return np.array([place[level] for level in side.levels], np.int32)


def _ranks(a: str | Labels, b: str | Labels) -> list[Any]:
    """Return numbers that compare as two texts do."""
    sides = [_text_side(a), _text_side(b)]
    levels = sorted({level for side in sides for level in side.levels})
    ranks = [side.lookup(_places(side, levels).astype(np.float64), np.nan) for side in sides]
    return [r[0] if isinstance(v, str) else r for r, v in zip(ranks, (a, b), strict=True)]
