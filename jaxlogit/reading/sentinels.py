"""Codes that stand for no value: those that `data.missing` lists, and those that a column suggests."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.reading.dates import CLEAR_DATE, read_dates
from jaxlogit.tables.numerals import EXACT_LIMIT, read_numerals
from jaxlogit.tables.precision import as_float64

# 99, 999 and so on, the 997 and 998 of questionnaires, and 999.9.
_NINES = [
    round(10**digits - short, 2) for digits in range(2, 13) for short in (0.01, 0.1, 1, 2, 3, 4)
]
_MANY_AMOUNTS = 20


class Sentinels:
    """Finds the entries of `data.missing` as values, so that `-999` matches a stored `-999.0`."""

    def __init__(self, missing: Sequence[str]) -> None:
        self.missing = missing

    @cached_property
    def numbers(self) -> Array:
        readings = read_numerals([text for text in self.missing if "%" not in text])
        values = np.where(np.isnan(readings["."]), readings[","], readings["."])
        infinite = [float(text) for text in self.missing if text.lower() in ("inf", "-inf")]
        return np.append(values[~np.isnan(values)], infinite)

    @cached_property
    def short_numbers(self) -> Array:
        """Those that a float tells from their neighbours. Longer ones match by their digits."""
        return self.numbers[np.abs(self.numbers) < EXACT_LIMIT]

    @cached_property
    def _dates(self) -> Array:
        texts = [text for text in self.missing if CLEAR_DATE.fullmatch(text)]
        day_first, month_first = read_dates(texts).values()
        either = np.where(np.isnat(day_first), month_first, day_first)
        return either[(either == month_first) | np.isnat(month_first)]

    def among(self, values: Array) -> Array:
        """Return which of the values stand for none."""
        if values.dtype.kind == "M":
            return np.isin(values.astype(self._dates.dtype), self._dates)
        if values.dtype.kind == "f":
            with np.errstate(over="ignore"):  # in the column's own type, a float32 has its -99.9
                stored = self.numbers.astype(values.dtype)
            return np.isin(values, stored[np.isinf(stored) == np.isinf(self.numbers)])
        if values.dtype.kind == "b":
            return np.zeros(len(values), bool)
        found = np.isin(values, self.short_numbers)
        for text in self.missing:
            if text.removeprefix("-").isdecimal() and abs(int(text)) >= EXACT_LIMIT:
                found |= values == int(text)
        return found


def likely_codes(values: Array) -> list[float]:
    """Return those of a column's known values that look like codes, and not like amounts.

    Those are runs of nines that lie far beyond the other values, and a few small negative numbers
    that stand out in a column of positive amounts.
    """
    distinct, counts = np.unique(as_float64(values), return_counts=True)
    nines = np.isin(np.abs(distinct), _NINES)
    ordinary = distinct[~nines]
    if len(ordinary) < 2:
        return []
    low, high = ordinary[0], ordinary[-1]
    gaps = np.maximum(low - distinct, distinct - high)
    codes = nines & ((gaps > (high - low) / 2) | ((distinct < 0) & (low >= 0)))
    negative, positive = (distinct < 0) & ~codes, (distinct >= 0) & ~codes
    if 0 < negative.sum() <= 3 and positive.sum() >= _MANY_AMOUNTS:
        small = np.isin(distinct[negative], np.arange(-9, 0)).all()
        # The tail of a number that can be negative thins out, with no gap before zero.
        piled = counts[negative].max() > 3 * counts[positive][0] + 5
        if small and (piled or distinct[negative][-1] < -5):
            codes |= negative
    return distinct[codes].tolist()
