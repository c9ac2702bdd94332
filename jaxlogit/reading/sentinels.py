"""The entries of `data.missing` as values, so that `-999` also matches a stored `-999.0`."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.reading.dates import CLEAR_DATE, read_dates
from jaxlogit.tables.numerals import EXACT_LIMIT, read_numerals


class Sentinels:
    """Finds the numbers and dates that stand for no value."""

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
