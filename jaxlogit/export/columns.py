"""Reads the columns of the user's table, with the meanings that `predict` gives their cells."""

import math
from functools import cached_property

from jaxlogit.export.query import Query
from jaxlogit.export.syntax import Sql, any_of, case, fill, is_among, null, numeral, string
from jaxlogit.export.values import Value
from jaxlogit.reading.sentinels import Sentinels
from jaxlogit.settings import DataSettings
from jaxlogit.tables.numerals import MISSING_MARKS, PLAIN, TRUTHS
from jaxlogit.tables.table import Needs

_PADDING = " \t\r\n\xa0"


class SourceColumn(Value):
    """A column of the table, whose type in the database is not known."""

    def __init__(self, query: Query, name: str, needs: Needs, data: DataSettings) -> None:
        self._query, self._name, self._missing = query, name, data.missing
        self._cell, self._levels = query.source(name), needs.levels.get(name, ())
        self._letter_case = data.letter_case.get(name)
        self._readings: dict[Sql, None] = {}
        """Those of which a cell that is not missing must have one."""
        if name in needs.dates:
            self.kind = "date"
        elif name in needs.numbers:
            self.kind = "number"
        if self._levels:
            coded = all(
                PLAIN.fullmatch(v) or v.lower() in TRUTHS for v in self._levels if v[:1] != "("
            )
            self._holds_words = not coded or data.formats.get(name) == "text"
        else:
            self._holds_words = name in needs.labels or data.formats.get(name) == "text"

    @cached_property
    def _word(self) -> Sql:
        """The cell as text with no padding."""
        trimmed = fill(
            "TRIM(BOTH padding FROM CAST(cell AS TEXT))", cell=self._cell, padding=string(_PADDING)
        )
        return self._query.let(trimmed, self._name)

    @cached_property
    def _sentinels(self) -> list[Sql]:
        numbers = Sentinels(self._missing).short_numbers.tolist()
        return [numeral(number) for number in numbers if math.isfinite(number)]

    @cached_property
    def _stored_number(self) -> Sql:
        """The cell's number, before `data.missing` has its say."""
        query, dialect = self._query, self._query.dialect
        if self.kind == "number":
            number = query.native(dialect.stored_number, cell=self._cell)
        else:
            number = fill(
                "COALESCE(number, CASE LOWER(word) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END)",
                number=query.native(dialect.number, cell=self._cell, word=self._word),
                word=self._word,
            )
        return query.let(query.without_nan(number), self._name)

    @cached_property
    def _is_absent(self) -> Sql:
        """Whether the cell is empty, or holds a mark that stands for no value."""
        word = self._word
        tests = [
            fill("word IS NULL", word=word),
            is_among(word, list(map(string, ["", *self._missing]))),
        ]
        if not self._holds_words:
            marks = list(map(string, sorted(MISSING_MARKS)))
            tests.append(is_among(fill("LOWER(word)", word=word), marks))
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
        text = self._query.let(case([(self._is_absent, null())], self._word), self._name)
        if self._letter_case not in ("lower", "upper"):
            return text
        # SQLite, and PostgreSQL in some locales, change the case of ASCII letters alone.
        for letter in sorted({c for level in self._levels for c in level if not c.isascii()}):
            if len(other := letter.swapcase()) == 1 and other != letter:
                replaced = fill("REPLACE(word, a, b)", word=text, a=string(other), b=string(letter))
                text = self._query.let(replaced, self._name)
        return self._query.let(fill(f"{self._letter_case}(word)", word=text), self._name)

    def seconds(self, or_text: bool = False) -> Sql:
        query, word = self._query, self.text()
        read = query.native(query.dialect.seconds, word=word)
        seconds = fill(
            "CASE WHEN word LIKE '____-__-__%' THEN seconds END", word=word, seconds=read
        )
        seconds = query.let(seconds, self._name)
        if not or_text:
            self._readings[seconds] = None
        return seconds

    def is_missing(self) -> Sql:
        if self.kind == "number":
            return fill("x IS NULL", x=self.number())
        return super().is_missing()

    def require_readable(self) -> None:
        """Keep a stray cell, such as `12 000`, from being scored as a missing one."""
        if self._readings and not self._query.required_numbers.issuperset(self._readings):
            read = (fill("x IS NOT NULL", x=reading) for reading in self._readings)
            self._query.require(any_of([*read, self._is_absent]))
