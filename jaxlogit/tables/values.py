"""The kinds of value that an expression has: numbers, text and dates."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.tables.numerals import TRUTHS
from jaxlogit.tables.precision import as_float64
from jaxlogit.tables.table import Labels, as_labels


class Ranked(Labels):
    """A category that came from `ordered()`, so that `<` goes by its levels and not by spelling.

    It is no longer `ordered` once `where()` has mixed it with text that has no place in that order.
    """


def is_date(value: Any) -> bool:
    return hasattr(value, "dtype") and value.dtype.kind == "M"


def is_words(value: Any) -> bool:
    """Say whether a value is text in quotes, or a column of text that does not spell numbers."""
    return isinstance(value, str) or (isinstance(value, Labels) and value.numbers is None)


def is_truth(value: Any) -> bool:
    """Say whether a column is a file's way of writing booleans."""
    return isinstance(value, Labels) and all(level.lower() in TRUTHS for level in value.levels)


def is_empty(value: Any) -> bool:
    """Say whether a column has no value at all, so that nothing shows what kind it is."""
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and bool(np.isnan(value).all())


def as_numbers(value: Any) -> Any:
    """Return a value in float64, or None if it is text or dates."""
    if isinstance(value, int):
        return np.float64(value)
    if isinstance(value, Labels) and value.numbers is not None:
        return value.lookup(value.numbers, np.nan)
    if is_truth(value):
        return value.lookup([TRUTHS[level.lower()] for level in value.levels], np.nan)
    if is_words(value) or is_date(value):
        return None
    return as_float64(value)


def as_text(value: Any) -> Labels:
    """Return a value as a category. A literal gives one row, which broadcasts."""
    if isinstance(value, str | int):
        return Labels(np.zeros(1, np.int8), (str(value),))
    return as_labels(value if isinstance(value, Labels) else np.atleast_1d(value))


def sorted_levels(sides: Sequence[Labels]) -> list[str]:
    return sorted({level for side in sides for level in side.levels})


def codes_among(text: Labels, levels: Sequence[str]) -> Array:
    """Return each row's place in `levels`: -1 if it is missing, and -2 if it is not among them."""
    places = {level: place for place, level in enumerate(levels)}
    return text.lookup(np.array([places.get(level, -2) for level in text.levels], np.int32), -1)


def unless_missing(xp: Any, result: Any, *operands: Any) -> Any:
    """Return `result`, and NaN where any operand is missing."""
    missing = reduce(operator.or_, map(xp.isnan, operands))
    return xp.where(missing, np.nan, result)
