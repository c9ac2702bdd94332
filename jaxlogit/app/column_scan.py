"""Looks over a file's columns for `init`: which can be terms, and what each one needs."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, counted
from jaxlogit.reading.read import column_names, read_tables
from jaxlogit.reading.sentinels import likely_codes
from jaxlogit.settings import DataSettings, label_of
from jaxlogit.tables.table import (
    Column,
    Labels,
    Needs,
    Table,
    as_labels,
    count_codes,
    is_boolean,
    is_missing,
    is_text,
)
from jaxlogit.tables.values import is_date

BATCH_BYTES = 2**26
_BYTES_FOR_SPELLING = 2**18
_LEAST_LEVEL_ROWS = 10
_MOST_LEVELS = 60
_TOO_FEW_TO_TELL = 20
# Over a name's words. `heat index` and `number of posts` are measurements.
_IDENTIFYING = re.compile(
    r"\b(id|uid|uuid|guid|identifier)\b|\bkey$|^(index|idx|rownames|unnamed)$"
)
_NUMBERING = re.compile(r"\b(no|nr|number|row|code|serial|account)$")
_PADDED = re.compile(r"0\d{2,}")
_NO_VALUE = re.compile(r"[?.*_-]+|unknown|missing|none|#n/a", re.IGNORECASE)


@dataclass
class Survey:
    """The first rows' columns, as terms or as left out."""

    n_rows: int = 0
    terms: list[str] = field(default_factory=list)
    encodings: dict[str, tuple[dict[str, Any], str]] = field(default_factory=dict)
    """The settings that a term needs, and why."""
    left_out: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    """Marks that stand for no value among numbers."""
    codes: dict[str, list[str]] = field(default_factory=dict)
    """By column, the numbers such as -9999 that seem to stand for no amount."""
    padded: list[str] = field(default_factory=list)
    """Columns of numerals with leading zeros, such as postcodes. They are levels, and not amounts."""

    @property
    def codes_read_as_missing(self) -> bool:
        return any(code in self.missing for codes in self.codes.values() for code in codes)


def _identifies(name: str, column: Column, values: Array) -> bool:
    """Say whether a column names rows or their owners. `values` are those that are not missing."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
    named, n, distinct = bool(_IDENTIFYING.search(words)), len(values), len(pd.unique(values))
    if is_text(column):
        return distinct == n or distinct > max(_TOO_FEW_TO_TELL, n / (20 if named else 2))
    if (values % 1).any():
        return False
    if distinct < n:
        return named and distinct > _TOO_FEW_TO_TELL
    low, high = float(values.min()), float(values.max())
    # So many measurements in so narrow a range would have met in ten or more ties.
    packed = n**2 > _TOO_FEW_TO_TELL * (high - low + 1) or (low in (0, 1) and high - low == n - 1)
    # An amount seldom has as many digits in every row as an account's number does.
    coded = low >= 1e7 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return named or packed or coded or bool(_NUMBERING.search(words))


def _why_left_out(name: str, column: Column) -> str | None:
    cells = column.codes if isinstance(column, Labels) else column
    values = cells[~is_missing(column)]
    if not len(values):
        return "it is empty"
    if (values == values[0]).all():
        return "it has one value"
    if values.dtype.kind == "M":
        return "it holds dates. Use year() or month() of it, or `split: {kind: time}`"
    if isinstance(column, Labels) and not is_text(column):
        return "it looks like an identifier, with more digits than a measurement has"
    if not is_boolean(column) and _identifies(name, column, values):
        if len(pd.unique(values)) == len(values):
            return "it looks like an identifier, with a different value in each row"
        return (
            "it looks like an identifier. If rows that share one belong together, see `split.group`"
        )
    return None


def _encoding(column: Column) -> tuple[dict[str, Any], str]:
    settings: dict[str, Any] = {}
    reasons, absent = [], is_missing(column)
    if text := is_text(column):
        assert isinstance(column, Labels)
        counts = np.sort(count_codes(column.codes[~absent], len(column.levels)))[::-1]
        counts = counts[counts > 0]
        least = max(
            _LEAST_LEVEL_ROWS, int(counts[_MOST_LEVELS]) + 1 if len(counts) > _MOST_LEVELS else 0
        )
        if (rare := int((counts < least).sum())) > 1 and (
            rare < len(counts) or rare > _MOST_LEVELS
        ):
            settings |= {"kind": "dummy", "min_count": least}
            reasons.append(f"pools {rare:,} of {counted(len(counts), 'level')}")
    if absent.any():
        settings["missing"] = "level" if text else "indicator"
        reasons.append(f"keeps {counted(absent.sum(), 'row')} with no value")
    return settings, "; ".join(reasons)


def _numbers(column: Column) -> Array:
    """Return the values of a column that are numbers."""
    if isinstance(column, Labels):
        return (
            pd.to_numeric(pd.Series(column.levels, dtype=object), "coerce").dropna().to_numpy(float)
        )
    return column[~is_missing(column)] if column.dtype.kind in "iuf" else np.zeros(0)


def _codes(column: Column) -> list[str]:
    if is_text(column):
        return []
    if isinstance(column, Labels):
        column = column.lookup(column.numbers, np.nan)
    return list(map(label_of, likely_codes(_numbers(column))))


def _codes_of_no_amount(
    codes: dict[str, list[str]], columns: dict[str, Column], classes: Collection[str]
) -> list[str]:
    """Return the codes that can be read as missing, since no column could hold them as amounts."""
    candidates = {code for own in codes.values() for code in own if abs(float(code)) >= 99}
    candidates -= set(classes)
    for name, column in columns.items():
        if candidates and len(values := _numbers(column)):
            low, high = float(values.min()), float(values.max())
            if name in codes:
                amounts = values[
                    ~np.isin(values, np.array(codes[name], float).astype(values.dtype))
                ]
                low, high = float(amounts.min()), float(amounts.max())
            margin = (high - low) / 2
            low = low - margin if low < 0 else 0
            candidates = {code for code in candidates if not low <= float(code) <= high + margin}
    return sorted(candidates, key=float)


class _Surveyor:
    def __init__(self, data: DataSettings, target: str) -> None:
        self.data, self.target, self.survey = data, target, Survey()

    def _first_batch(self, names: list[str], as_text: Collection[str], n_bytes: int) -> Table:
        data = self.data.model_copy(update={"missing": [*self.data.missing, *self.survey.missing]})
        labels = frozenset([self.target, *as_text])
        needs = Needs(dict.fromkeys([self.target, *names], ""), labels=labels)
        return next(read_tables(data, needs, n_bytes))

    def read(self, names: list[str], as_text: bool = False) -> dict[str, Column]:
        """Return the first batch of some columns."""
        padded = [name for name in names if name in self.survey.padded]
        table = self._first_batch(names, names if as_text else padded, BATCH_BYTES)
        self.survey.n_rows = len(table)
        levels = {name: replace(as_labels(table[name]), categorical=True) for name in padded}
        return {name: table[name] for name in names} | levels

    def zero_padded(self, columns: dict[str, Column]) -> list[str]:
        """Return the columns of numbers whose first rows have a numeral such as 01234."""
        names = [n for n, column in columns.items() if not is_text(column) and not is_date(column)]
        if not names:
            return []
        table = self._first_batch(names, names, _BYTES_FOR_SPELLING)
        return [n for n in names if any(map(_PADDED.fullmatch, as_labels(table[n]).levels))]

    def readable(self, names: list[str]) -> dict[str, Column]:
        """Return those of the columns that can be read, halving the list to find any that cannot."""
        try:
            return self.read(names)
        except InputError as error:
            if len(names) > 1:
                return self.readable(names[: len(names) // 2]) | self.readable(
                    names[len(names) // 2 :]
                )
            with suppress(InputError):
                if marks := self.marks_in(names):
                    self.survey.missing += marks
                    return self.readable(names)
            self.survey.left_out[names[0]] = error.message.rstrip(".")
            return {}

    def marks_in(self, names: list[str]) -> list[str]:
        (column,) = self.read(names, as_text=True).values()
        levels = column.levels if isinstance(column, Labels) else ()
        return [v for v in levels if _NO_VALUE.fullmatch(v) and v not in self.survey.missing]


def survey_columns(data: DataSettings, target: str, classes: Collection[str]) -> Survey:
    surveyor = _Surveyor(data, target)
    survey = surveyor.survey
    names = [name for name in column_names(data, Needs({target: "--target"})) if name != target]
    columns = surveyor.readable(names) if names else {}
    survey.padded = surveyor.zero_padded(columns)
    if survey.padded:
        columns |= surveyor.read(survey.padded)
    survey.codes = {name: codes for name, column in columns.items() if (codes := _codes(column))}
    survey.missing += _codes_of_no_amount(survey.codes, columns, classes)
    if survey.missing and columns:  # the marks now hold for the columns that were read before, too
        columns = surveyor.read(list(columns))
    for name, column in columns.items():
        if reason := _why_left_out(name, column):
            survey.left_out[name] = reason
            continue
        survey.terms.append(name)
        if (encoding := _encoding(column))[0]:
            survey.encodings[name] = encoding
        if own := [code for code in survey.codes.get(name, []) if code not in survey.missing]:
            settings = {"kind": "bins", "special": list(map(json.loads, own)), "missing": "level"}
            survey.encodings[name] = settings, f"keeps {', '.join(own)} apart from the amounts"
    survey.codes = {name: codes for name, codes in survey.codes.items() if name in survey.terms}
    return survey
