"""Decides whether cells of text are numbers, dates or labels, and reads every batch that way."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.reading.cells import Cells, Kind, Origin
from jaxlogit.reading.dates import cast_dates
from jaxlogit.reading.exact import exact_numbers
from jaxlogit.reading.levels import Speller, merged_labels
from jaxlogit.reading.sentinels import Sentinels
from jaxlogit.reading.storage import (
    Coded,
    as_strings,
    distinct_cells,
    plain_form,
)
from jaxlogit.tables.numerals import (
    FORMATS,
    MISSING_MARKS,
    TRUTHS,
    cast_numerals,
    evident_reading,
    has_long_numbers,
    hundredth,
    plain_numeral,
    unit_of,
)
from jaxlogit.tables.table import Column, Labels, Needs, is_boolean, is_missing

_SAMPLE = 200


class TextReader:
    """Reads the text in one column's batches. What the first batches settle holds for the rest.

    `stated` holds the formats that settings impose, by kind, and `usual` is the format for cells
    that the column leaves open. `whole` yields the column's batches afresh, for looking ahead.
    """

    def __init__(
        self,
        name: str,
        needs: Needs,
        missing: Sequence[str] = (),
        stated: dict[Kind, str | None] | None = None,
        usual: str | None = None,
        whole: Callable[[], Iterable[Any]] | None = None,
    ) -> None:
        self.name, self.needs, self.missing = name, needs, missing
        self.formats: dict[Kind, str | None] = {"numbers": None, "dates": None, **(stated or {})}
        self.usual, self.whole = usual, whole
        self.as_labels = name in needs.labels and name not in needs.dates
        self.kind: Kind | None = None
        if name in needs.dates or name in needs.numbers:
            self.kind = "dates" if name in needs.dates else "numbers"
        elif usual == "text":
            self.kind = "text"
        elif levels := needs.levels.get(name):
            self.kind = _kind_of_levels(tuple(levels[:_SAMPLE]))
        self.speller = Speller(name, needs)
        self.sentinels = Sentinels(missing)
        self.origin = Origin()
        self._units: set[str] = set()
        self._lead_of_numbers = 0
        """In a column that is read as text, how many more rows hold numbers than words."""
        self._first_word: InputError | None = None

    def takes_plain_numbers(self, origin: Origin) -> bool:
        """Say whether cells such as `1.234` are certain to be read as a program would read them."""
        self.origin = origin
        decimal = self.formats["numbers"] or self._default_format("numbers", "1.234")
        as_numbers = not self.as_labels and self.kind in (None, "numbers")
        return as_numbers and "%" not in self._units and decimal == "."

    def finish(self) -> None:
        """Raise if a column that began as text has turned out to be mostly numbers."""
        if self._lead_of_numbers > 0 and self._first_word:
            raise self._first_word

    def found_format(self) -> str | None:
        """Return the column's entry for `data.formats`, if a few of its rows might not show it."""
        if self.kind in ("dates", "text"):
            return self.formats.get(self.kind, "text")
        decimal = self.formats["numbers"]
        return FORMATS[decimal] if self.kind == "numbers" and decimal else None

    def without_sentinels(self, values: Array) -> Column:
        """Return numbers or dates, less those that `data.missing` lists."""
        if not self.missing or not (absent := self.sentinels.among(values)).any():
            return values
        if values.dtype.kind == "M":
            return np.where(absent, np.array("NaT", values.dtype), values)
        floats = np.where(absent, np.nan, values)
        if values.dtype.kind == "f":
            return floats
        return self.exactly(floats, lambda: pa.array(values, mask=absent).cast(pa.string()))

    def exactly(self, floats: Array, numerals: Callable[[], Any]) -> Column:
        """Return `floats` less the sentinels, or the `numerals` behind them if those are too long."""
        if not has_long_numbers(floats):
            return self.without_sentinels(floats)
        cells = pc.utf8_trim_whitespace(numerals())
        listed = pc.is_in(cells, pa.array(self.missing, cells.type)).to_numpy(zero_copy_only=False)
        absent = listed | np.isnan(floats) | np.isin(floats, self.sentinels.short_numbers)
        exact = None
        if has_long_numbers(floats[~absent]):
            exact = exact_numbers(pc.if_else(pa.array(absent), None, cells))
        return self.without_sentinels(np.where(absent, np.nan, floats)) if exact is None else exact

    def from_strings(self, strings: Any) -> Column:
        """Read Arrow strings, at Arrow's speed if they are clean numbers or dates."""
        values = None if self.as_labels else self._cast(strings)
        if values is None:
            return self.from_cells(Cells(distinct_cells(strings), self.missing))
        if not has_long_numbers(values):
            return self.without_sentinels(values)
        has_groups = pc.any(pc.match_substring_regex(strings, ",")).as_py()
        if has_groups or self.formats["numbers"] == ",":
            return self.from_cells(Cells(distinct_cells(strings), self.missing))
        return self.exactly(values, lambda: strings)

    def from_cells(self, cells: Cells) -> Column:
        """Read text by a look at each distinct cell."""
        self.kind = self.kind or cells.kind() or self._ahead(Cells.kind)
        if self.as_labels or self.kind == "text":
            return self.labels(cells)
        if self.kind == "dates":
            return self.without_sentinels(cells.rows(self._values(cells, "dates")))
        values = self._values(cells, "numbers")
        if "%" in self._units:
            values = np.where(np.isin(values, self.sentinels.numbers), np.nan, values)
            return cells.rows(self._scaled(cells, values))

        def numerals() -> Any:
            decimal = self.formats["numbers"] or "."
            texts = [plain_numeral(text, decimal) or "" for text in cells.texts]
            return as_strings(Coded(cells.codes, texts))

        return self.exactly(cells.rows(values), numerals)

    def _scaled(self, cells: Cells, values: Array) -> Array:
        """Return the value of each distinct cell, with percentages as the settings want them."""
        if self.needs.percentages == "points":
            return values
        pairs = zip(cells.texts, values, strict=True)
        return np.array(
            [hundredth(value) if "%" in text else value for text, value in pairs], float
        )

    def _cast(self, strings: Any) -> Array | None:
        """Return a clean column's values without a look at each distinct cell."""
        if self.kind == "text" or "%" in self._units:
            return None
        if not self.kind and len(strings) and (strings[0].as_py() or "")[:1].isalpha():
            first = strings[0].as_py().strip()
            if first not in self.missing and first.lower() not in MISSING_MARKS:
                return None
        if self.kind != "dates":
            decimal = self.formats["numbers"]
            values = None
            if decimal or self._default_format("numbers", "1.234") == ".":
                values = cast_numerals(strings, decimal, self.missing)
            if values is None and not decimal and len(strings) > _SAMPLE:
                sample = Cells(distinct_cells(strings[:_SAMPLE]), self.missing)
                if decimal := evident_reading(sample.numbers, sample.filled):
                    values = cast_numerals(strings, decimal, self.missing)
            if values is not None and (self.kind or not is_empty(values)):
                self.settle_numbers(values, decimal)
                return values
        if self.missing or strings.null_count == len(strings):
            return None
        if self.kind != "numbers" and (values := cast_dates(strings)) is not None:
            self.kind = "dates"
            return values
        return None

    def settle_numbers(self, values: Array, decimal: str | None) -> None:
        self.kind = "numbers"
        self.formats["numbers"] = decimal or ("." if _has_fraction(values) else None)
        self._units.add("")

    def _ahead(self, question: Callable[[Cells], Any]) -> Any:
        """Return the first answer that any batch of the column gives."""
        if self.whole is None:
            return None
        for values in self.whole():
            strings = as_strings(plain_form(values, self.name))
            if answer := question(Cells(distinct_cells(strings), self.missing)):
                return answer
        self.whole = None
        return None

    def _values(self, cells: Cells, kind: Kind) -> Array:
        """Return the number or the date in each distinct cell, or raise for one that has none."""
        values, unsettled = self._reading(cells, kind)
        if kind == "numbers" and self.name in self.needs.numbers:  # a model that took 0 and 1
            values = np.array(
                [TRUTHS.get(t.lower(), v) for t, v in zip(cells.texts, values, strict=True)]
            )
        if (stray := np.isnan(values) & cells.filled & ~unsettled).any():
            raise self._stray(cells, stray, kind)
        if unsettled.any():
            advice = (
                'Set `data.decimal` to "." or ",", whichever is the decimal mark.'
                if kind == "numbers"
                else "Set `data.dates` to day_first or month_first."
            )
            advice = advice if self.origin.is_file else f"Convert the column to {kind} first."
            raise self._fault(cells, unsettled, f"which can be read in two ways. {advice}")
        if kind == "numbers":
            self._check_units(cells, values)
        return values

    def _reading(self, cells: Cells, kind: Kind) -> tuple[Array, Array]:
        """Return the values in the column's format, and the cells for which that is still open."""

        def evident(some: Cells) -> str | None:
            return evident_reading(getattr(some, kind), some.counts)

        readings = getattr(cells, kind)
        a, b = readings.values()
        chosen = self.formats[kind] or (None if np.array_equal(a, b, True) else evident(cells))
        unsettled = (a != b) & ~np.isnan(a) & cells.filled
        if not chosen and unsettled.any():
            chosen = self._ahead(evident) or self._default_format(kind, cells.first(unsettled)[1])
        self.formats[kind] = chosen
        return (readings[chosen], np.zeros_like(unsettled)) if chosen else (a, unsettled)

    def _default_format(self, kind: Kind, cell: str) -> str | None:
        """Return the format in which to read `cell`, where its column does not tell."""
        if kind == "dates":
            return self.usual if self.usual in ("day_first", "month_first") else None
        writing = self.origin.writing
        shown, separator = (writing.decimal, writing.separator) if writing else (None, None)
        if usual := next((mark for mark in FORMATS if FORMATS[mark] == self.usual), None):
            return shown or (None if usual == separator else usual)
        # Semicolons are the separator where the comma is taken, as the decimal mark.
        has_points = shown == "." if shown else separator != ";"
        return "." if "." in cell and has_points else None

    def _check_units(self, cells: Cells, values: Array) -> None:
        """Raise if amounts are in two currencies, or only some are percentages."""
        units = np.array([unit_of(text) for text in cells.texts], object)
        counted = cells.filled & (values != 0) & ~np.isin(values, self.sentinels.numbers)
        self._units.update(units[counted])
        if len(self._units - {""}) > 1 or {"%", ""} <= self._units:
            rarest = min(set(units[counted]), key=lambda unit: cells.counts[units == unit].sum())
            message = "while other cells are in another unit. Write them all in one."
            raise self._fault(cells, counted & (units == rarest), message)

    def labels(
        self, cells: Cells, categorical: bool = False, numbers: Array | None = None
    ) -> Labels:
        """Return each distinct cell as a level. `numbers` are the codes behind value labels."""
        absent = cells.absent
        if self.missing and len(self.sentinels.short_numbers):
            absent = absent | np.isin(cells.numbers["."], self.sentinels.short_numbers)
        if categorical:
            if numbers is None or cells.numeric[~absent].all():
                numbers = cells.numbers["."]
        elif self.kind != "text":
            absent = absent | cells.marked
            if self.kind != "dates":
                values, unsettled = self._reading(cells, "numbers")
                numbers = self._scaled(cells, np.where(unsettled, np.nan, values))
                stray = cells.filled & ~cells.numeric
                if self.name == self.needs.outcome and stray.any():
                    raise self._stray(cells, stray, "numbers")
        else:
            self.speller.note_words(compress(cells.texts, cells.filled & ~absent))
            if self.speller.is_binary:
                absent = absent | cells.marked
            if self.whole and not self.as_labels and self.usual != "text":
                self._count_numbers(cells)
        try:
            spelt = self.speller.spell(cells.texts, absent, cells.codes if categorical else None)
        except Speller.ClashError as clash:
            chosen = np.array([text == clash.text for text in cells.texts])
            raise self._fault(cells, chosen, clash.message) from None
        column = merged_labels(cells.codes, spelt, numbers, categorical)
        if is_boolean(column):
            return replace(column, numbers=np.array([TRUTHS[v.lower()] for v in column.levels]))
        return column

    def _count_numbers(self, cells: Cells) -> None:
        if cells.is_top_coded:
            return
        words = cells.filled & ~cells.numeric
        if self._first_word is None and words.any():
            self._first_word = self._stray(cells, words, "numbers")
        self._lead_of_numbers += 2 * cells.counts[cells.numeric].sum() - cells.counts.sum()

    def _stray(self, cells: Cells, stray: Array, kind: Kind) -> InputError:
        row, _text = cells.first(stray)
        advice = "Correct it, or list it under `data.missing` if it means no value."
        if kind == "dates":
            advice = f"Write dates as 2020-12-31. {advice}"
        elif cells.numeric[cells.codes[row]]:
            advice = f"The others are written as {FORMATS[self.formats[kind] or '.']}. {advice}"
        if self.origin.is_file and self.origin.rows_before + row == 0:
            advice += " If this row holds units or names, remove it or pass it with `data.skip`."
        if self.name == self.needs.outcome:
            advice += f" If it is a class, {self._as_text_advice}."
        elif self.name not in self.needs.numbers and self.name not in self.needs.dates:
            advice += f" For a category, set `encodings: {{{self.name}: {{kind: dummy}}}}`."
        return self._fault(cells, stray, f"where {kind} are expected. {advice}")

    @property
    def _as_text_advice(self) -> str:
        key = f"set `data.formats: {{{self.name}: text}}`"
        return key if self.origin.is_file else "make the column a Categorical"

    def _fault(self, cells: Cells, chosen: Array, message: str) -> InputError:
        return self.origin.fault(self.name, *cells.first(chosen), message)


def is_empty(values: Array) -> bool:
    """Say whether all values are missing. The first one usually tells."""
    return bool(is_missing(values[:1]).all() and is_missing(values).all())


def _has_fraction(values: Array) -> bool:
    return any((np.floor(part) < part).any() for part in (values[:_SAMPLE], values))


@lru_cache(maxsize=256)
def _kind_of_levels(levels: tuple[str, ...]) -> Kind:
    cells = Cells(Coded(np.arange(len(levels)), list(levels)), ())
    return "numbers" if cells.kind() == "numbers" and not cells.marked.any() else "text"
