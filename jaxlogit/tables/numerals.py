"""Numbers as people write them: `1,234.5`, `1.234,5`, `$1 200`, `12%`."""

import re
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxlogit.arrays import Array

FORMATS = {".": "1,234.5", ",": "1.234,5"}
"""Each decimal mark's name in `data.formats`."""
MISSING_MARKS = frozenset(("na", "nan", "n/a", "null"))
"""What is missing among numbers and dates, in lower case."""
TRUTHS = {"false": 0.0, "true": 1.0}
USUAL_MARKS = ("", "NA", "NaN", "N/A", "n/a", "null", "NULL")
PLAIN = re.compile(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
"""A number as programs write it."""
EXACT_LIMIT = 2**53
"""From here on, a float64 stands for more than one whole number."""

_UNITS = "$€£¥₹%"
_GAPS = " \u00a0\u202f\u2009'\u2019"
_MINUS = "\u2212"
_TRIAL_CELLS = 64


def _digits(decimal: str, group: str) -> str:
    grouped = (
        f"[1-9][0-9]{{0,2}}(?:[{group}{_GAPS}][0-9]{{3}})+"
        f"|[1-9][0-9]?(?:[{group}][0-9]{{2}})+[{group}][0-9]{{3}}"  # as in India: 12,34,567
    )
    return f"(?:(?:{grouped}|[0-9]+)(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_SIGN, _UNIT = f"[-+{_MINUS}]?", f"[{_UNITS}]"
_DIGITS = {".": _digits(".", ","), ",": _digits(",", ".")}
_NUMERALS = {
    mark: re.compile(
        rf"(?:{_SIGN}(?:{_UNIT}\s?)?|{_UNIT}\s?{_SIGN}){digits}(?:\s?{_UNIT})?"
        rf"|\({_UNIT}{digits}\)|{_UNIT}\({digits}\)"  # an accountant's negative amount
    )
    for mark, digits in _DIGITS.items()
}
_RESPELLINGS = {
    mark: str.maketrans(
        {**dict.fromkeys(f"{_UNITS}{_GAPS}),."), mark: ".", _MINUS: "-", "(": "-"}  # type: ignore[arg-type]
    )
    for mark in FORMATS
}
_ANY_UNIT = re.compile(_UNIT)


def read_numerals(texts: Sequence[str]) -> dict[str, Array]:
    """Return the value of each text under either decimal mark; NaN where it is no number."""
    points, commas = [], []
    for text in texts:
        point = _value(text, ".")
        points.append(point)
        commas.append(_value(text, ",") if "," in text or "." in text else point)
    return {".": np.array(points, float), ",": np.array(commas, float)}


def _value(text: str, decimal: str) -> float:
    return float(plain_numeral(text, decimal) or "nan")


def plain_numeral(text: str, decimal: str) -> str | None:
    """Return a numeral as programs write it, with all its digits, or None if it is no number."""
    if not _NUMERALS[decimal].fullmatch(text):
        return None
    return "".join(text.translate(_RESPELLINGS[decimal]).split())


def hundredth(value: float) -> float:
    """Move the decimal point by two places. Dividing 12.3 by 100 would not give 0.123."""
    return float(Decimal(repr(float(value))).scaleb(-2))


def as_typed(values: Array) -> Array:
    """Return numbers as float64, where a float32 is the decimal that it prints as, such as 0.1."""
    if values.dtype != np.float32:
        return values.astype(np.float64)
    printed = pa.array(values).cast(pa.string()).cast(pa.float64()).to_numpy()
    return np.where(values == np.floor(values), values, printed)


def has_long_numbers(values: Array) -> bool:
    """Say whether any value is so large that a float64 might have rounded its last digits."""
    if not len(values) or values.dtype.kind not in "iuf" or values.itemsize < 8:
        return False
    return bool(np.fmax.reduce(values) >= EXACT_LIMIT or np.fmin.reduce(values) <= -EXACT_LIMIT)


def unit_of(text: str) -> str:
    """Return the currency or percent sign of a numeral, if it has one."""
    return "".join(_ANY_UNIT.findall(text))


def evident_reading(readings: dict[str, Array], counts: Any = 1) -> str | None:
    """Return the one of two readings that alone makes sense of more cells, if any cell tells."""
    (first, a), (second, b) = ((key, ~np.isnan(values)) for key, values in readings.items())
    for_first, for_second = (counts * (a & ~b)).sum(), (counts * (b & ~a)).sum()
    if not for_first and not for_second:
        return None
    return first if for_first >= for_second else second


def cast_numerals(cells: Any, decimal: str | None, missing: Collection[str]) -> Array | None:
    """Return Arrow strings as numbers at Arrow's speed, or None if they need a closer look.

    Without `decimal`, only numbers as programs write them pass.
    """
    tidied = partial(_tidied, absent=[*USUAL_MARKS, *missing])
    ways: list[Callable[[Any], Any]] = [] if decimal == "," else [lambda same: same, tidied]
    if decimal:
        ways.append(lambda some: _respelt(tidied(some), decimal))
    for way in ways:
        try:
            # Arrow words an error for every cell that fails, so a few cells go first.
            if len(cells) > _TRIAL_CELLS:
                way(cells[:_TRIAL_CELLS]).cast(pa.float64())
            numbers = way(cells).cast(pa.float64())
        except pa.ArrowInvalid:
            continue
        return numbers.to_numpy(zero_copy_only=False)
    return None


def _tidied(cells: Any, absent: list[str]) -> Any:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(absent, cells.type)), None, cells)


def _respelt(cells: Any, decimal: str) -> Any:
    if not pc.all(pc.match_substring_regex(cells, f"^[-+]?{_DIGITS[decimal]}$")).as_py():
        raise pa.ArrowInvalid
    cells = pc.replace_substring(cells, "," if decimal == "." else ".", "")
    return pc.replace_substring(cells, ",", ".")
