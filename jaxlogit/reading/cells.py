"""Cells of text: where they come from, and what each distinct one could mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Literal

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.reading.dates import CLEAR_DATE, DATE, read_dates
from jaxlogit.reading.names import tidy
from jaxlogit.reading.storage import Coded
from jaxlogit.tables.numerals import MISSING_MARKS, read_numerals
from jaxlogit.tables.table import Labels

Kind = Literal["numbers", "dates", "text"]
# So many different numbers are a measurement, even where most cells say "unknown".
_MANY_NUMBERS = 30
# A higher top class, as in an age of 90+, is more likely the end of a number than a category.
_HIGHEST_TOP = 12


@dataclass(frozen=True)
class Writing:
    """What a text file or a workbook shows about the way in which its numbers are written."""

    separator: str
    decimal: str | None = None
    """The decimal mark that the file's first rows show, in any column."""


@dataclass(frozen=True)
class Origin:
    """Where a batch of cells comes from."""

    source: str = "the table"
    rows_before: int = 0
    is_file: bool = False
    writing: Writing | None = None

    @property
    def is_written_as_text(self) -> bool:
        """Whether the source has no types of its own, so that any which a batch has are ours."""
        return self.writing is not None

    def fault(self, name: str, row: int, text: str, message: str) -> InputError:
        """Return the error for the cell of column `name` in a row of this batch."""
        shown = text if len(text) <= 60 else f"{text[:57]}..."
        return InputError(
            f"{self.source}, row {self.rows_before + row + 1}: column {name!r} holds {shown!r}, "
            f"{message}"
        )


class Cells:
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
        rows = np.bincount(self.codes.astype(np.intp) + 1, minlength=len(self.texts) + 1)[1:]
        return np.where(self.filled, rows, 0)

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
        """Say whether most of the filled rows hold one of the chosen cells."""
        if not chosen.any() or chosen[self.filled].all():
            return bool(chosen.any())
        return bool(2 * self.counts[chosen].sum() > self.counts.sum())

    @cached_property
    def is_top_coded(self) -> bool:
        """Whether the cells are a few counts and a last class for the rest, as 0, 1, 2 and 3+ are."""
        texts = list(compress(self.texts, self.filled))
        tops = [text for text in texts if not text.isdecimal()]
        if len(tops) != 1 or not re.fullmatch(r"[0-9]{1,2}\+", tops[0]):
            return False
        top = int(tops[0][:-1])
        return top <= _HIGHEST_TOP and all(
            len(t) < 3 and int(t) < top for t in texts if t != tops[0]
        )

    def kind(self) -> Kind | None:
        """Return what the column is by these cells, or None if all are missing."""
        if not self.filled.any():
            return None
        if self.is_top_coded:
            return "text"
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
