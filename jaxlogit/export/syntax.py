"""Small pieces of SQL as sqlglot's trees. Users' text enters only as a literal or a quoted name."""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cache, reduce
from itertools import groupby

import sqlglot
from sqlglot import exp

Sql = exp.Expr

# Databases limit the depth of an expression, and the arguments of a function.
_BLOCK = 50
_FEW_BRANCHES = 12
# What a backslash means depends on a server's settings, and the others would steer a terminal.
_WRITTEN_AS_CODE = re.compile("([\\\\\x00-\x1f\x7f-\xa0\u202a-\u202e\u2066-\u2069])")


def null() -> Sql:
    return exp.Null()


def integer(value: int) -> Sql:
    return exp.Literal.number(int(value))


def numeral(value: float) -> Sql:
    """Return a finite number with all its digits. Its exponent marks it as floating-point."""
    size = abs(float(value))
    digits = repr(size)
    # SQLite rounds twice as it parses, so it misreads a decimal that is almost between two doubles.
    if abs(Decimal(digits) - Decimal(size)) > Decimal(math.ulp(size)) * Decimal("0.48"):
        digits = f"{size:.17g}"
    literal = exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)
    return exp.Neg(this=literal) if value < 0 else literal


def as_double(value: Sql) -> Sql:
    return exp.Cast(this=value, to=exp.DataType.build("DOUBLE"))


def string(text: str) -> Sql:
    """Return text as a constant that every database reads alike."""
    pieces: list[Sql] = [
        exp.Chr(expressions=[integer(ord(piece))])
        if _WRITTEN_AS_CODE.fullmatch(piece)
        else exp.Literal.string(piece)
        for piece in _WRITTEN_AS_CODE.split(text)
        if piece
    ]
    return _joined(exp.DPipe, pieces or [exp.Literal.string("")])


def quoted(name: str) -> exp.Identifier:
    return exp.Identifier(this=name, quoted=True)


def _enclosed(value: Sql) -> Sql:
    is_operation = isinstance(value, exp.Binary | exp.Predicate | exp.Not | exp.Neg)
    return exp.Paren(this=value) if is_operation else value


@cache
def _parsed(template: str, dialect: str) -> Sql:
    return sqlglot.parse_one(template, dialect)


def fill(template: str, dialect: str = "postgres", /, **parts: Sql | float) -> Sql:
    """Return a template that is written in `dialect`, with each of its names replaced by a part."""

    def replaced(node: Sql) -> Sql:
        if not isinstance(node, exp.Column):
            return node
        part = parts[node.name]
        tree = part.copy() if isinstance(part, Sql) else numeral(part)
        within_operation = isinstance(node.parent, exp.Binary | exp.Predicate | exp.Unary)
        return _enclosed(tree) if within_operation else tree

    return _parsed(template, dialect).transform(replaced)


def _blocks(items: Sequence[Sql]) -> Iterable[Sequence[Sql]]:
    return (items[start : start + _BLOCK] for start in range(0, len(items), _BLOCK))


def _joined(operator: type[exp.Binary], items: Sequence[Sql]) -> Sql:
    if len(items) > _BLOCK:
        return _joined(operator, [exp.Paren(this=_joined(operator, b)) for b in _blocks(items)])
    return reduce(lambda left, right: operator(this=left, expression=right), items)


def total(terms: Sequence[Sql]) -> Sql:
    return _joined(exp.Add, terms) if terms else as_double(integer(0))


def product(factors: Sequence[Sql]) -> Sql:
    """Return the product of names, constants and CASE expressions, which need no brackets."""
    return _joined(exp.Mul, factors)


def _connected(operator: type[exp.Binary], conditions: Iterable[Sql], of_none: bool) -> Sql:
    parts = [exp.Paren(this=c) if isinstance(c, exp.Connector) else c for c in conditions]
    return _joined(operator, parts) if parts else exp.Boolean(this=of_none)


def all_of(conditions: Iterable[Sql]) -> Sql:
    return _connected(exp.And, conditions, of_none=True)


def any_of(conditions: Iterable[Sql]) -> Sql:
    return _connected(exp.Or, conditions, of_none=False)


def greatest(values: Sequence[Sql]) -> Sql:
    """Return the greatest of some values. Databases disagree on it if only some are NULL."""
    if len(values) > _BLOCK:
        return greatest([greatest(block) for block in _blocks(values)])
    first, *others = values
    return exp.Greatest(this=first, expressions=others, ignore_nulls=False) if others else first


def is_among(value: Sql, constants: Sequence[Sql]) -> Sql:
    if len(constants) == 1:
        return exp.EQ(this=value, expression=_enclosed(constants[0]))
    return exp.In(this=value, expressions=list(constants))


def case(
    branches: Iterable[tuple[Sql, Sql]], otherwise: Sql | None = None, of: Sql | None = None
) -> Sql:
    """Return the result of the first branch whose condition holds, or whose value equals `of`."""
    whens = [exp.If(this=condition, true=result) for condition, result in branches]
    return exp.Case(this=of, ifs=whens, default=otherwise) if whens else otherwise or null()


def by_interval(value: Sql, edges: Sequence[Sql], results: Sequence[Sql]) -> Sql:
    """Return the result of the interval that holds `value`. Each interval holds its upper edge."""
    if len(edges) > _FEW_BRANCHES:  # a database tries branches in turn, so many make a tree
        size = max(_FEW_BRANCHES, math.ceil(len(results) / _FEW_BRANCHES))
        results = [
            by_interval(value, edges[start : start + size - 1], results[start : start + size])
            for start in range(0, len(results), size)
        ]
        edges = edges[size - 1 :: size]
    below = (exp.LTE(this=value, expression=edge) for edge in edges)
    return case(zip(below, results[:-1], strict=True), results[-1])


def by_code(code: Sql, results: Sequence[Sql]) -> Sql:
    """Return `results[code]`. The last result also stands for a code that is NULL."""
    runs = [(result, len(list(same))) for result, same in groupby(results)]
    last_codes, count = [], 0
    for _, length in runs[:-1]:
        count += length
        last_codes.append(integer(count - 1))
    distinct = [result for result, _ in runs]
    if len(runs) == len(results) <= _FEW_BRANCHES:
        return case(zip(last_codes, distinct[:-1], strict=True), distinct[-1], of=code)
    return by_interval(code, last_codes, distinct)
