"""Arithmetic in SQL with NumPy's results, where a database would round otherwise or stop.

Every argument is a name or a constant. An infinite result stays infinite, since a later step such
as `minimum(a / b, 5)` may bound it, and an undefined one is NULL.
"""

from collections.abc import Callable
from functools import partial

from jaxlogit.export.query import Query
from jaxlogit.export.syntax import Sql, fill
from jaxlogit.tables.precision import LONG


def divide(query: Query, a: Sql, b: Sql) -> Sql:
    return fill(
        "CASE WHEN b <> 0 THEN a / b WHEN b = 0 AND a <> 0 THEN a * infinity END",
        a=a,
        b=b,
        infinity=query.infinity,
    )


def _halves(query: Query, x: Sql) -> tuple[Sql, Sql]:
    """Split a number in two whose products with other such halves are exact (Dekker's method)."""
    high = query.let(fill("x * 134217729 - (x * 134217729 - x)", x=x), "high")
    return high, query.let(fill("x - high", x=x, high=high), "low")


def _quotient_and_remainder(query: Query, a: Sql, b: Sql) -> tuple[Sql, Sql]:
    """Divide as Python does, for which `1 // 0.1` is 9 although `1 / 0.1` rounds to 10."""
    # `predict` keeps all the digits of a long integer, and a double does not.
    query.require(fill("a IS NULL OR ABS(a) < most", a=a, most=LONG))
    guess = query.let(fill("FLOOR(x)", x=divide(query, a, b)), "quotient")
    (q1, q2), (b1, b2) = _halves(query, guess), _halves(query, b)
    left = "(a - q * b) - ((((q1 * b1 - q * b) + q1 * b2) + q2 * b1) + q2 * b2)"
    rest = query.let(
        query.without_nan(fill(left, a=a, b=b, q=guess, q1=q1, q2=q2, b1=b1, b2=b2)), "rest"
    )
    too_many = fill("SIGN(rest) * SIGN(b) < 0", rest=rest, b=b)
    return (
        fill("CASE WHEN too_many THEN q - 1 ELSE q END", too_many=too_many, q=guess),
        fill("CASE WHEN too_many THEN rest + b ELSE rest END", too_many=too_many, rest=rest, b=b),
    )


def floor_divide(query: Query, a: Sql, b: Sql) -> Sql:
    return _quotient_and_remainder(query, a, b)[0]


def remainder(query: Query, a: Sql, b: Sql) -> Sql:
    return _quotient_and_remainder(query, a, b)[1]


def power(query: Query, a: Sql, b: Sql) -> Sql:
    return fill(
        """CASE WHEN a IS NULL OR b IS NULL THEN NULL
        WHEN a = 0 AND b < 0 THEN infinity
        WHEN a = 0 OR b = 0 THEN POWER(a, b)
        WHEN a < 0 AND b <> FLOOR(b) THEN NULL
        WHEN b * LN(NULLIF(ABS(a), 0)) < -708 THEN 0
        WHEN b * LN(NULLIF(ABS(a), 0)) > 709.78 THEN infinity * POWER(SIGN(a), b)
        ELSE POWER(a, b) END""",
        a=a,
        b=b,
        infinity=query.infinity,
    )


def exp(query: Query, x: Sql) -> Sql:
    # PostgreSQL stops at an underflow as it does at an overflow.
    return fill(
        "CASE WHEN x < -700 THEN 0 WHEN x > 709.78 THEN infinity ELSE EXP(x) END",
        x=x,
        infinity=query.infinity,
    )


def _log(query: Query, x: Sql) -> Sql:
    return fill(
        "CASE WHEN x > 0 THEN LN(x) WHEN x = 0 THEN -infinity END", x=x, infinity=query.infinity
    )


def _log1p(query: Query, x: Sql) -> Sql:
    general = _log(query, fill("1 + x", x=x))
    return fill(
        "CASE WHEN ABS(x) < 1e-6 THEN x * (1 - x / 2) ELSE general END", x=x, general=general
    )


def _log_to_base(base: int, query: Query, x: Sql) -> Sql:
    """Return a logarithm that is exact at the powers of its base, as `floor(log10(x))` needs."""
    base_sql = fill("CAST(base AS DOUBLE)", base=base)
    rough = query.let(fill("ln / LN(base)", ln=_log(query, x), base=base_sql), "log")
    return fill(
        """CASE WHEN ABS(rough) > 300 THEN rough
        WHEN POWER(base, FLOOR(rough + 0.5)) = x THEN FLOOR(rough + 0.5) ELSE rough END""",
        rough=rough,
        base=base_sql,
        x=x,
    )


def nearest_whole(x: Sql) -> Sql:
    """Round a half to the even number, which the ROUND of most databases does not."""
    return fill(
        """CASE WHEN x - FLOOR(x) < 0.5 THEN FLOOR(x) WHEN x - FLOOR(x) > 0.5 THEN FLOOR(x) + 1
        ELSE 2 * FLOOR((FLOOR(x) + 1) / 2) END""",
        x=x,
    )


def rounded(query: Query, x: Sql, digits: int = 0) -> Sql:
    if not digits:
        return nearest_whole(x)
    there, back = ("x * scale", "x / scale") if digits > 0 else ("x / scale", "x * scale")
    scale = 10.0 ** abs(digits)
    scaled = query.let(fill(there, x=x, scale=scale), "scaled")
    return fill(back, x=nearest_whole(scaled), scale=scale)


def _of_one(template: str) -> Callable[..., Sql]:
    return lambda _, x: fill(template, x=x)


def _of_two(template: str) -> Callable[..., Sql]:
    return lambda _, a, b: fill(template, a=a, b=b)


OF_NUMBERS: dict[str, Callable[..., Sql]] = {
    "log": _log,
    "log1p": _log1p,
    "log2": partial(_log_to_base, 2),
    "log10": partial(_log_to_base, 10),
    "exp": exp,
    "sqrt": _of_one("CASE WHEN x >= 0 THEN SQRT(x) END"),
    "abs": _of_one("ABS(x)"),
    "floor": _of_one("FLOOR(x)"),
    "ceil": _of_one("CEIL(x)"),
    # LEAST and GREATEST pass over a NULL in some databases.
    "minimum": _of_two("CASE WHEN a <= b THEN a WHEN a > b THEN b END"),
    "maximum": _of_two("CASE WHEN a >= b THEN a WHEN a < b THEN b END"),
}
"""The functions of expressions that take numbers alone. Each takes the query first."""
