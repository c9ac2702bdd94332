"""Dates as people write them. A time is taken as its clock shows it, whatever its zone."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxlogit.arrays import Array

DATE = np.dtype("datetime64[us]")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[-/. ]*{_MONTH}[-/., ]*(?:\d\d)?\d\d|{_MONTH}[-. ]+\d\d?[-, ]+\d{{4}}"
)
# These could be codes or numbers, so they are dates only where a date is asked for.
_VAGUE_DAY = rf"\d{{8}}|\d{{4}}[-/]\d\d?|\d\d?[-.]\d\d?[-.]\d\d|{_MONTH}[- ]\d{{4}}"
_TIME = (
    r"(?:(?:T|,? +)([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?"
    r" ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?"
)
CLEAR_DATE = re.compile(f"(?:{_DAY}){_TIME}", re.IGNORECASE | re.ASCII)
_ANY_DATE = re.compile(f"({_DAY}|{_VAGUE_DAY}){_TIME}", re.IGNORECASE | re.ASCII)
_PARTS = re.compile(r"\d+|(?<![a-z])[a-z]{3}", re.IGNORECASE)
_SURE = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%Y%m%d", "%Y %m", "%b %Y")
_ORDERS = {"day_first": ("%d %m %Y", "%d %m %y"), "month_first": ("%m %d %Y", "%m %d %y")}
# The usual rule puts the years 40 to 68 in this century, where a birth date is from the last.
_OPEN_CENTURY = np.datetime64("2040-01-01")


def read_dates(texts: Sequence[str]) -> dict[str, Array]:
    """Return each text as a date, day first and month first; NaT where it is none."""
    found = [_ANY_DATE.fullmatch(text) for text in texts]
    codes, days = pd.factorize(np.array([match[1] if match else "" for match in found], object))
    spaced = np.array([" ".join(_PARTS.findall(day)) for day in days], object)
    times = np.array([_microseconds(*m.groups()[1:]) if m else 0 for m in found], "timedelta64[us]")
    sure = _parsed(spaced, _SURE, np.full(len(days), "NaT", DATE))
    return {
        order: _parsed(spaced, formats, sure.copy())[codes] + times
        for order, formats in _ORDERS.items()
    }


def _parsed(days: Array, formats: Sequence[str], dates: Array) -> Array:
    """Fill the gaps in `dates` from the first format that fits."""
    for form in formats:
        if (gaps := np.isnat(dates)).any():
            found = pd.to_datetime(days[gaps], format=form, errors="coerce").to_numpy(DATE)
            if "%y" in form:
                found = np.where(found >= _OPEN_CENTURY, np.datetime64("NaT", "us"), found)
            dates[gaps] = found
    return dates


def _microseconds(hour: str | None, minute: str, second: str | None, half: str | None) -> int:
    if hour is None:
        return 0
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    return round((hours * 3600 + int(minute) * 60 + float(second or 0)) * 1e6)


def cast_dates(cells: Any) -> Array | None:
    """Return Arrow strings as dates at Arrow's speed, or None unless all are in ISO form."""
    try:
        cells[:64].cast(pa.timestamp("us"))  # Arrow words an error for every cell that fails
        dates = cells.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        return None
    return dates.to_numpy(zero_copy_only=False)
