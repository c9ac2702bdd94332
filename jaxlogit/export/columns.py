"""Reads the columns of the user's table, with the meanings that `predict` gives their cells."""

import math
from functools import cached_property

from jaxlogit.design.encodings import MISSING, OTHER
from jaxlogit.export.query import Query
from jaxlogit.export.syntax import Sql, any_of, case, fill, is_among, null, numeral, string
from jaxlogit.export.values import Value
from jaxlogit.reading.sentinels import Sentinels
from jaxlogit.settings import DataSettings
from jaxlogit.tables.numerals import MISSING_MARKS, PLAIN, TRUTHS
from jaxlogit.tables.table import Needs

_PADDING = " \t\r\n\xa0"


def _holds_words(name: str, needs: Needs, data: DataSettings) -> bool:
    """Say whether a column is known to be text, in which `NA` is a level like any other."""
    if data.formats.get(name) == "text":
        return True
    levels = set(needs.levels.get(name, ())) - {OTHER, MISSING}
    if not levels:
        return name in needs.labels
    return not all(PLAIN.fullmatch(level) or level.lower() in TRUTHS for level in levels)


class SourceColumn(Value):
    """A column of the table, whose type in the database is not known.

    Turning a number into text is slow, so a cell's text is looked at only where it has no number.
    """

    def __init__(self, query: Query, name: str, needs: Needs, data: DataSettings) -> None:
        self._query, self._name, self._missing = query, name, data.missing
        self._cell, self._levels = query.source(name), needs.levels.get(name, ())
        self._letter_case = data.letter_case.get(name)
        self._holds_words = _holds_words(name, needs, data)
        self._readings: dict[Sql, None] = {}
        """Those of which a cell that is not missing must have one."""
        if name in needs.dates:
            self.kind = "date"
        elif name in needs.numbers:
            self.kind = "number"
        self._strict = (
            query.dialect.stored_number if self.kind == "number" and not data.missing else None
        )

    @property
    def _trimmed(self) -> Sql:
        template = "TRIM(BOTH padding FROM CAST(cell AS TEXT))"
        return fill(template, cell=self._cell, padding=string(_PADDING))

    @cached_property
    def _sentinels(self) -> list[Sql]:
        numbers = Sentinels(self._missing).short_numbers.tolist()
        return [numeral(number) for number in numbers if math.isfinite(number)]

    @cached_property
    def _stored_number(self) -> Sql:
        """The cell's number, before `data.missing` has its say."""
        query, word = self._query, self._trimmed
        number = query.native(self._strict or query.dialect.number, cell=self._cell, word=word)
        if self.kind != "number":
            truth = "COALESCE(number, CASE LOWER(word) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END)"
            number = fill(truth, number=number, word=word)
        return query.let(query.without_nan(number), self._name)

    def is_widened(self) -> Sql | None:
        """Return whether `number` is a float32 made double, and so not the decimal that was meant."""
        template = self._query.dialect.is_float32
        if template is None or not self._strict:
            return None
        return self._query.let(
            self._query.native(template, cell=self._cell), f"{self._name} single"
        )

    def _is_absent(self, word: Sql, among_words: bool = False) -> Sql:
        """Return whether the cell is empty, or holds a mark that stands for no value."""
        blank = fill("COALESCE(word, '')", word=word)
        if among_words or self._holds_words:
            tests = [is_among(blank, list(map(string, ["", *self._missing])))]
        else:
            marks = {
                "",
                *MISSING_MARKS,
                *(mark.lower() for mark in self._missing if mark.isascii()),
            }
            marks.update(mark for mark in self._missing if not mark.isascii())
            tests = [is_among(fill("LOWER(word)", word=blank), list(map(string, sorted(marks))))]
        if self._sentinels:
            listed = is_among(self._stored_number, self._sentinels)
            tests.append(fill("COALESCE(listed, FALSE)", listed=listed))
        return any_of(tests)

    def number(self, or_text: bool = False) -> Sql:
        number = self._stored_number
        if self._sentinels:
            listed = is_among(number, self._sentinels)
            number = self._query.let(case([(listed, null())], number), self._name)
        if not or_text:
            self._readings[number] = None
        return number

    def text(self) -> Sql:
        word = self._query.let(self._trimmed, self._name)
        # A column of which nothing else is known, and that is read as text, is taken to be text.
        absent = self._is_absent(word, among_words=self.kind == "unknown" and not self._levels)
        text = self._query.let(case([(absent, null())], word), self._name)
        if self._letter_case not in ("lower", "upper"):
            return text
        # SQLite, and PostgreSQL in some locales, change the case of ASCII letters alone.
        for letter in sorted({c for level in self._levels for c in level if not c.isascii()}):
            if len(other := letter.swapcase()) == 1 and other != letter:
                replaced = fill("REPLACE(word, a, b)", word=text, a=string(other), b=string(letter))
                text = self._query.let(replaced, self._name)
        return self._query.let(fill(f"{self._letter_case}(word)", word=text), self._name)

    def seconds(self, or_text: bool = False) -> Sql:
        query = self._query
        if self.kind == "date":
            word = self.text()
        else:
            unread = fill("x IS NULL", x=self._stored_number)
            word = query.let(case([(unread, self._trimmed)]), self._name)
            word = query.let(case([(self._is_absent(word), null())], word), self._name)
        read = query.native(query.dialect.seconds, word=word)
        template = "CASE WHEN word LIKE '____-__-__%' THEN seconds END"
        seconds = query.let(fill(template, word=word, seconds=read), self._name)
        if not or_text:
            self._readings[seconds] = None
        return seconds

    def is_missing(self) -> Sql:
        if self.kind == "number":
            return fill("x IS NULL", x=self.number())
        if self.kind == "date" or self._holds_words:
            return super().is_missing()
        template = "CASE WHEN x IS NULL THEN absent ELSE FALSE END"
        missing = fill(template, x=self.number(or_text=True), absent=self._is_absent(self._trimmed))
        return self._query.let(missing, f"no {self._name}")

    def require_readable(self) -> None:
        """Keep a stray cell, such as `12 kg`, from being scored as a missing one."""
        if self._strict or self._query.required_numbers.issuperset(self._readings):
            return
        read = any_of(fill("x IS NOT NULL", x=reading) for reading in self._readings)
        readable = case([(read, fill("TRUE"))], self._is_absent(self._trimmed))
        self._query.require(self._query.let(readable, f"{self._name} readable"))
