"""Decides whether a column is numbers, dates or text, and reads every batch of it that way."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.reading.dates import CLEAR_DATE, DATE, cast_dates, read_dates
from jaxlogit.reading.levels import Speller, merged_labels
from jaxlogit.reading.names import tidy
from jaxlogit.reading.storage import Coded, as_strings, distinct_cells, plain_form
from jaxlogit.tables.numerals import (
    FORMATS,
    MISSING_MARKS,
    TRUTHS,
    cast_numerals,
    evident_reading,
    read_numerals,
    unit_of,
)
from jaxlogit.tables.table import Column, Labels, Needs

Kind = Literal["numbers", "dates", "text"]
_SAMPLE = 200
# So many different numbers are a measurement, even where most cells say "unknown".
_MANY_NUMBERS = 30


@dataclass(frozen=True)
class Origin:
    """Where a batch of cells comes from, and what the file around them suggests."""

    source: str = "the table"
    rows_before: int = 0
    separator: str | None = None
    decimal: str | None = None
    """The decimal mark that the file's first rows show, in any column."""
    is_file: bool = False


class _Cells:
    """The distinct cells of a batch, tidied, and the ways to read them."""

    def __init__(self, coded: Coded, missing: Sequence[str]) -> None:
        self.codes, self.texts = coded.codes, [tidy(text) for text in coded.texts]
        self.absent = np.array([not text or text in missing for text in self.texts], bool)

    @cached_property
    def marked(self) -> Array:
        return np.array([text.lower() in MISSING_MARKS for text in self.texts], bool)

    @cached_property
    def filled(self) -> Array:
        return ~(self.absent | self.marked)

    @cached_property
    def counts(self) -> Array:
        """The rows that hold each filled cell."""
        return np.bincount(self.codes.astype(np.intp) + 1, minlength=len(self.texts) + 1)[1:] * (
            self.filled
        )

    @cached_property
    def numbers(self) -> dict[str, Array]:
        return read_numerals(self.texts)

    @cached_property
    def dates(self) -> dict[str, Array]:
        return read_dates(self.texts)

    @cached_property
    def numeric(self) -> Array:
        return ~(np.isnan(self.numbers["."]) & np.isnan(self.numbers[","])) & self.filled

    def mostly(self, chosen: Array) -> bool:
        if not chosen.any() or chosen[self.filled].all():
            return bool(chosen.any())
        return bool(2 * self.counts[chosen].sum() > self.counts.sum())

    def kind(self) -> Kind | None:
        if not self.filled.any():
            return None
        n_numbers = self.numeric.sum()
        if self.mostly(self.numeric) or n_numbers >= max(_MANY_NUMBERS, 0.9 * self.filled.sum()):
            return "numbers"
        dated = np.array([bool(CLEAR_DATE.fullmatch(text)) for text in self.texts])
        return "dates" if self.mostly(dated & self.filled) else "text"

    def first(self, chosen: Array) -> tuple[int, str]:
        """Return the first row that holds a chosen cell, and that cell."""
        row = int(np.append(chosen, False)[self.codes].argmax())
        return row, self.texts[self.codes[row]]

    def rows(self, values: Array) -> Array:
        """Return each row's value."""
        nothing = np.array("NaT", DATE) if values.dtype.kind == "M" else np.nan
        return Labels(self.codes, ()).lookup(np.where(self.filled, values, nothing), nothing)


class ColumnReader:
    """Reads the batches of one column. What the first batches settle holds for the rest.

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
        self.origin = Origin()
        self._units: set[str] = set()
        self._lead_of_numbers, self._first_text = 0, InputError("")

    def read(self, values: Any, origin: Origin) -> Column:
        self.origin, form = origin, plain_form(values, self.name)
        if isinstance(form, Coded):
            if origin.separator or not form.categorical:  # a text file has no categoricals
                return self._from_cells(_Cells(form, self.missing))
            if self.kind != "dates" and self.name not in self.needs.numbers:
                labels = self._labels(_Cells(form, self.missing), categorical=True)
                return replace(labels, ordered=form.ordered)
        elif isinstance(form, np.ndarray):
            kind: Kind = "dates" if form.dtype.kind == "M" else "numbers"
            if self.kind in (None, kind) or self.name in self.needs.levels:
                self.kind = kind
                if origin.separator:  # Arrow parsed these from a text file
                    self._settle_numbers(form, self.formats["numbers"])
                return self._without_sentinels(form)
        return self._from_text(as_strings(form))

    def takes_plain_numbers(self, origin: Origin) -> bool:
        """Say whether cells such as `1.234` are certain to be read as a program would read them."""
        self.origin = origin
        decimal = self.formats["numbers"] or self._default_format("numbers", "1.234")
        as_numbers = not self.as_labels and self.kind in (None, "numbers")
        return as_numbers and "%" not in self._units and decimal == "."

    def finish(self) -> None:
        """Raise if a column that began as text has turned out to be mostly numbers."""
        if self._lead_of_numbers > 0:
            raise self._first_text

    def found_format(self) -> str | None:
        """Return the column's entry for `data.formats`, if a few of its rows might not show it."""
        if self.kind in ("dates", "text"):
            return self.formats.get(self.kind, "text")
        decimal = self.formats["numbers"]
        return FORMATS[decimal] if self.kind == "numbers" and decimal else None

    @cached_property
    def _sentinels(self) -> Array:
        readings = read_numerals(self.missing)
        values = np.where(np.isnan(readings["."]), readings[","], readings["."])
        infinite = [float(t) for t in self.missing if t.lower() in ("inf", "-inf")]
        return np.append(values[~np.isnan(values)], infinite)

    def _without_sentinels(self, values: Array) -> Array:
        if not self.missing or values.dtype.kind not in "iuf":
            return values
        stored = self._sentinels.astype(values.dtype if values.dtype.kind == "f" else float)
        absent = np.isin(values, stored)
        return np.where(absent, np.nan, values) if absent.any() else values

    def _from_text(self, strings: Any) -> Column:
        if not self.as_labels and (values := self._cast(strings)) is not None:
            return self._without_sentinels(values)
        return self._from_cells(_Cells(distinct_cells(strings), self.missing))

    def _from_cells(self, cells: _Cells) -> Column:
        self.kind = self.kind or cells.kind() or self._ahead(_Cells.kind)
        if self.as_labels or self.kind == "text":
            return self._labels(cells)
        if self.kind == "dates":
            return cells.rows(self._values(cells, "dates"))
        return self._without_sentinels(cells.rows(self._values(cells, "numbers")))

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
            plain = decimal or self._default_format("numbers", "1.234") == "."
            values = cast_numerals(strings, decimal, self.missing) if plain else None
            if values is None and not decimal and len(strings) > _SAMPLE:
                sample = _Cells(distinct_cells(strings[:_SAMPLE]), self.missing)
                if decimal := evident_reading(sample.numbers, sample.filled):
                    values = cast_numerals(strings, decimal, self.missing)
            if values is not None and (self.kind or self._has_number(values)):
                self._settle_numbers(values, decimal)
                return values
        if self.missing or strings.null_count == len(strings):
            return None
        if self.kind != "numbers" and (values := cast_dates(strings)) is not None:
            self.kind = "dates"
            return values
        return None

    def _settle_numbers(self, values: Array, decimal: str | None) -> None:
        self.kind = "numbers"
        self.formats["numbers"] = decimal or ("." if _has_fraction(values) else None)
        self._units.add("")

    def _has_number(self, values: Array) -> bool:
        return not (np.isnan(values[:1]).all() and np.isnan(values).all())

    def _ahead(self, question: Callable[[_Cells], Any]) -> Any:
        """Return the first answer that any batch of the column gives."""
        for values in self.whole() if self.whole else ():
            strings = as_strings(plain_form(values, self.name))
            if answer := question(_Cells(distinct_cells(strings), self.missing)):
                return answer
        self.whole = None
        return None

    def _values(self, cells: _Cells, kind: Kind) -> Array:
        """Return the number or the date in each distinct cell, or raise for one that has none."""
        values, unsettled = self._reading(cells, kind)
        if kind == "numbers" and self.name in self.needs.numbers:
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

    def _reading(self, cells: _Cells, kind: Kind) -> tuple[Array, Array]:
        """Return the values in the column's format, and the cells for which that is still open."""

        def evident(some: _Cells) -> str | None:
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
        shown, separator = self.origin.decimal, self.origin.separator
        if usual := next((mark for mark in FORMATS if FORMATS[mark] == self.usual), None):
            return shown or (None if usual == separator else usual)
        return "." if "." in cell and (shown == "." if shown else separator != ";") else None

    def _check_units(self, cells: _Cells, values: Array) -> None:
        """Raise if amounts are in two currencies, or only some are percentages."""
        units = np.array([unit_of(text) for text in cells.texts], object)
        counted = cells.filled & (values != 0) & ~np.isin(values, self._sentinels)
        self._units.update(units[counted])
        if len(self._units - {""}) > 1 or {"%", ""} <= self._units:
            rarest = min(set(units[counted]), key=lambda unit: cells.counts[units == unit].sum())
            message = "while other cells are in another unit. Write them all in one."
            raise self._fault(cells, counted & (units == rarest), message)

    def _labels(self, cells: _Cells, categorical: bool = False) -> Labels:
        absent, numbers = cells.absent, None
        if self.missing and len(self._sentinels):
            absent = absent | np.isin(cells.numbers["."], self._sentinels)
        if categorical:
            numbers = cells.numbers["."]
        elif self.kind != "text":
            absent = absent | cells.marked
            if self.kind != "dates":
                values, unsettled = self._reading(cells, "numbers")
                numbers = np.where(unsettled, np.nan, values)
                stray = cells.filled & ~cells.numeric
                if self.name == self.needs.outcome and stray.any():
                    raise self._stray(cells, stray, "numbers")
        else:
            if cells.marked.any() and self.speller.is_binary(cells.texts, cells.filled):
                absent = absent | cells.marked
            if self.whole and not self.as_labels and self.usual != "text":
                self._count_numbers(cells)
        try:
            spelt = self.speller.spell(cells.texts, absent, cells.codes if categorical else None)
        except Speller.ClashError as clash:
            chosen = np.array([text == clash.text for text in cells.texts])
            raise self._fault(cells, chosen, clash.message) from None
        return merged_labels(cells.codes, spelt, numbers, categorical)

    def _count_numbers(self, cells: _Cells) -> None:
        words = cells.filled & ~cells.numeric
        if not self._first_text.message and words.any():
            self._first_text = self._stray(cells, words, "numbers")
        self._lead_of_numbers += 2 * cells.counts[cells.numeric].sum() - cells.counts.sum()

    def _stray(self, cells: _Cells, stray: Array, kind: Kind) -> InputError:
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

    def _fault(self, cells: _Cells, chosen: Array, message: str) -> InputError:
        row, text = cells.first(chosen)
        shown = text if len(text) <= 60 else f"{text[:57]}..."
        return InputError(
            f"{self.origin.source}, row {self.origin.rows_before + row + 1}: column "
            f"{self.name!r} holds {shown!r}, {message}"
        )


def _has_fraction(values: Array) -> bool:
    return any((np.floor(part) < part).any() for part in (values[:_SAMPLE], values))


@lru_cache(maxsize=256)
def _kind_of_levels(levels: tuple[str, ...]) -> Kind:
    cells = _Cells(Coded(np.arange(len(levels)), list(levels)), ())
    return "numbers" if cells.kind() == "numbers" and not cells.marked.any() else "text"
