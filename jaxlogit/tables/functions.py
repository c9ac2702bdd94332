"""The functions of expressions. Parsing, evaluation, effects and the manual follow this one table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, listing
from jaxlogit.tables.precision import all_as_integers, from_integers, has_long_integers
from jaxlogit.tables.table import Labels, Table, is_missing
from jaxlogit.tables.values import (
    Ranked,
    as_numbers,
    as_text,
    codes_among,
    is_date,
    is_words,
    sorted_levels,
    unless_missing,
)

T = TypeVar("T")


class Kind(Enum):
    """What an argument must be, and so how it reaches the implementation."""

    NUMBER = auto()
    CONDITION = auto()
    """A number of which all that counts is whether it is 0."""
    LIMIT = auto()
    """A number, or None where that is written."""
    DATE = auto()
    ANY = auto()
    RESULT = auto()
    """Any value, which the function hands on as its result."""
    CATEGORY = auto()
    """Any value, of which the spelling counts."""
    DIGITS = auto()
    """A whole number that is written out."""
    LEVELS = auto()
    """A list that is written out."""


@dataclass(frozen=True)
class Context:
    """What an implementation may use besides its arguments."""

    xp: Any
    """The array namespace: NumPy, or `jax.numpy` while a slope is taken."""
    table: Table
    fault: Callable[[str], InputError]


@dataclass(frozen=True)
class Function:
    """A function that an expression may call."""

    name: str
    parameters: dict[str, Kind]
    meaning: str
    """Its entry in the manual."""
    implementation: Callable[..., Any]
    """Takes a `Context`, and then the arguments."""
    n_optional: int = 0
    is_step: bool = False
    """It is flat between jumps, so it has no slope."""
    on_integers: Callable[..., Any] | None = None
    """The same function on exact whole numbers, for those that float64 would round."""

    @property
    def usage(self) -> str:
        return f"{self.name}({', '.join(self.parameters)})"

    def takes(self, n_arguments: int) -> bool:
        return len(self.parameters) - self.n_optional <= n_arguments <= len(self.parameters)

    def with_kinds(self, arguments: Sequence[T]) -> list[tuple[T, Kind]]:
        return list(zip(arguments, self.parameters.values(), strict=False))

    def of_kind(self, arguments: Sequence[T], *kinds: Kind) -> list[T]:
        return [argument for argument, kind in self.with_kinds(arguments) if kind in kinds]

    def sloped_arguments(self, arguments: Sequence[T]) -> list[T]:
        """Return the arguments in which the result has a slope."""
        return [] if self.is_step else self.of_kind(arguments, Kind.NUMBER, Kind.LIMIT, Kind.RESULT)


def _elementwise(name: str, meaning: str, parameters: str = "x", **traits: Any) -> Function:
    """Return a function of numbers that NumPy and JAX have under the same name."""

    def implementation(context: Context, *numbers: Any) -> Any:
        return getattr(context.xp, name)(*numbers)

    kinds = dict.fromkeys(parameters.split(), Kind.NUMBER)
    return Function(name, kinds, meaning, implementation, **traits)


def _round(context: Context, x: Any, digits: int = 0) -> Any:
    return context.xp.round(x, digits)


def _clip(context: Context, x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else context.xp.maximum(x, low)
    return x if high is None else context.xp.minimum(x, high)


def _isnull(context: Context, value: Any) -> Any:
    if isinstance(value, str):
        raise context.fault("isnull() takes a column, whose name has no quotes.")
    if isinstance(value, Labels | np.ndarray):
        return is_missing(value).astype(np.float64)
    return context.xp.isnan(as_numbers(value)).astype(np.float64)


def _months_since_1970(dates: Array) -> Array:
    return np.where(np.isnat(dates), np.nan, dates.astype("datetime64[M]").astype(np.int64))


def _where(context: Context, condition: Any, *branches: Any) -> Any:
    if any(map(is_words, branches)):
        return _text_where(context, condition, branches)
    if any(map(is_date, branches)):
        raise context.fault("where() gives numbers or text, and one of its choices holds dates.")
    has_long = context.xp is np and any(map(has_long_integers, branches))
    if has_long and (integers := all_as_integers(branches)):
        yes, no = integers
        missing = np.isnan(condition) | np.where(condition != 0, yes.missing, no.missing)
        return from_integers(np.where(condition != 0, yes.values, no.values), missing)
    chosen = context.xp.where(condition != 0, *map(as_numbers, branches))
    return unless_missing(context.xp, chosen, condition)


def _text_where(context: Context, condition: Any, branches: Sequence[Any]) -> Labels:
    sides = [as_text(branch) for branch in branches]
    levels: Sequence[str] = sorted_levels(sides)
    ranked = [side for side in sides if isinstance(side, Ranked)]
    keeps_order = bool(ranked) and all(
        side.ordered and side.levels == ranked[0].levels and len(side.levels) == len(levels)
        for side in ranked
    )
    if keeps_order:
        levels = ranked[0].levels
    yes, no = (codes_among(side, levels) for side in sides)
    codes = np.where(np.isnan(condition), -1, np.where(condition != 0, yes, no))
    codes = np.broadcast_to(codes, len(context.table))
    if ranked:
        return Ranked(codes, levels, categorical=keeps_order, ordered=keeps_order)
    return Labels(codes, levels)


def _ordered(context: Context, value: Any, levels: list[str]) -> Ranked:
    text = as_text(value)
    codes = np.broadcast_to(codes_among(text, levels), len(context.table))
    if (unlisted := codes == -2).any():
        row = int(unlisted.argmax())
        raise context.fault(
            f"{text.levels[text.codes[row]]!r} ({context.table.locate(row)}) has no place in the "
            f"order {listing(levels, 20)}. Correct the row, or fit with an order that lists it."
        )
    try:
        numbers = np.array(levels, np.float64)
    except ValueError:
        numbers = None
    return Ranked(codes, levels, numbers, categorical=True, ordered=True)


_ALL = (
    _elementwise("log", "The natural logarithm."),
    _elementwise("log1p", "`log(1 + x)`, accurate for a small `x`."),
    _elementwise("log2", "The logarithm to base 2."),
    _elementwise("log10", "The logarithm to base 10."),
    _elementwise("exp", "The exponential."),
    _elementwise("sqrt", "The square root."),
    _elementwise("abs", "The absolute value.", on_integers=np.abs),
    _elementwise("floor", "Rounds down.", is_step=True, on_integers=np.positive),
    _elementwise("ceil", "Rounds up.", is_step=True, on_integers=np.positive),
    Function(
        "round",
        {"x": Kind.NUMBER, "digits": Kind.DIGITS},
        "Rounds to `digits` decimals, or to none if that is left out. A half goes to the even digit.",
        _round,
        n_optional=1,
        is_step=True,
    ),
    _elementwise("minimum", "The lesser of the two in each row.", "a b", on_integers=np.minimum),
    _elementwise("maximum", "The greater of the two in each row.", "a b", on_integers=np.maximum),
    Function(
        "clip",
        {"x": Kind.NUMBER, "low": Kind.LIMIT, "high": Kind.LIMIT},
        "`x`, held between two limits. Either limit may be `None`.",
        _clip,
    ),
    Function(
        "where",
        {"condition": Kind.CONDITION, "a": Kind.RESULT, "b": Kind.RESULT},
        "`a` where the condition holds and `b` elsewhere, as numbers or text. `None` is missing.",
        _where,
    ),
    Function("isnull", {"x": Kind.ANY}, "1 where `x` is missing, else 0.", _isnull, is_step=True),
    Function(
        "ordered",
        {"x": Kind.CATEGORY, "levels": Kind.LEVELS},
        "`x` as a category whose levels rise as they are listed.",
        _ordered,
        is_step=True,
    ),
    Function(
        "year",
        {"date": Kind.DATE},
        "The year of a date.",
        lambda _, dates: _months_since_1970(dates) // 12 + 1970,
        is_step=True,
    ),
    Function(
        "month",
        {"date": Kind.DATE},
        "The month of a date, from 1 to 12.",
        lambda _, dates: _months_since_1970(dates) % 12 + 1,
        is_step=True,
    ),
    Function(
        "row_number",
        {},
        "The row's place among the file's rows of data, from 1, before any filter.",
        lambda context: context.table.row_numbers(),
        is_step=True,
    ),
    Function(
        "I",
        {"x": Kind.RESULT},
        "`x` itself. In a formula it marks signs as arithmetic.",
        lambda _, value: value,
    ),
)
FUNCTIONS = {function.name: function for function in _ALL}

_SPLINE = "use the natural spline `ns(x, df=4)` as a term of the formula."
_BINS = "cut a column under `encodings`, as in `x: {kind: bins, edges: [30, 50]}` or `bins: 5`."
_CATEGORY = (
    "write `C(g)` as a term of the formula. Choose its reference level under `encodings`, as in "
    "`g: {reference: b}`, or state an order with `ordered(g, ['low', 'high'])`."
)
_ADVICE = {
    "bs cr cc rcs s te lo pspline mkspline": _SPLINE,
    "ns": "write `ns(x, df=4)` as a term of its own, or set `x: {kind: spline}` under `encodings`.",
    "poly pol": "write the powers, as in `x + I(x**2)` or `poly(x, 2, raw=TRUE)`. They give the "
    "same fit as orthogonal polynomials, with other coefficients.",
    "cut cut2 qcut ntile digitize": _BINS,
    "C factor as.factor as.character as.ordered relevel Treatment Categorical": _CATEGORY,
    "scale standardize zscore": "write `scale(x)` as a term of its own, or set "
    "`x: {kind: standardize}` under `encodings`.",
    "center mean median sd std": "an expression sees one row at a time. Write the number itself, "
    "as in `I(x - 40)`, or use the term `scale(x)`.",
    "offset": "add `+ offset(x)` to the model's own formula, or set `model.offset`.",
    "strata": "add `+ strata(id)` to the model's own formula, or set `model.group` with "
    "`likelihood: conditional`.",
    "cluster": "name the column in `inference.cluster`.",
    "weights": "name the column in `model.weights`.",
    "cbind": "write `cbind(events, non_events)` as the whole outcome. For counts of more classes, "
    "give each class a row, with its count as a frequency weight.",
    "interaction": "write `a:b` in the formula.",
    "Q": "put backticks around the column's name.",
    "ifelse if_else cond": "write `where(condition, a, b)`.",
    "is.na isna isnan missing": "write `isnull(x)`.",
    "pmin min": "write `minimum(a, b)`.",
    "pmax max": "write `maximum(a, b)`.",
    "ceiling": "write `ceil(x)`.",
    "ln": "write `log(x)`.",
    "pow power square": "write `x**2`, which in a formula is `I(x**2)`.",
    "as.numeric as.integer float": "leave it out: numbers and conditions are numeric already.",
    "inlist isin c": "test against a list, as in `g in ['a', 'b']`.",
}
EQUIVALENTS = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
"""What to write for a function of R, patsy or Stata that is not in `FUNCTIONS`."""
