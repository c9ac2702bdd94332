"""The values of expressions in SQL.

A model does not record the type of every column, and neither can a query ask for it. So a value
can be read as a number, as text or as a date, and each operation takes the reading that it needs.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from jaxlogit.export.query import Query
from jaxlogit.export.syntax import Sql, as_double, case, fill, null, string
from jaxlogit.tables.expressions import ISO_DATE
from jaxlogit.tables.numerals import TRUTHS

Kind = Literal["number", "text", "date", "unknown"]


class Value:
    """Each reading is NULL where the value is missing, or is not of that kind."""

    kind: Kind = "unknown"
    order: Sequence[str] | None = None
    """The levels from low to high, where `ordered()` states them."""

    def number(self, or_text: bool = False) -> Sql:
        """Unless `or_text`, a row is not scored if its cell holds something else."""
        return as_double(null())

    def text(self) -> Sql:
        raise NotImplementedError

    def seconds(self, or_text: bool = False) -> Sql:
        """Return a date's seconds since 1970."""
        return as_double(null())

    def is_missing(self) -> Sql:
        return fill("word IS NULL", word=self.text())

    def condition(self) -> Sql:
        return fill("x <> 0", x=self.number())


@dataclass
class Number(Value):
    sql: Sql
    constant: float | None = None

    def __post_init__(self) -> None:
        self.kind = "number"

    def number(self, or_text: bool = False) -> Sql:
        return self.sql

    def text(self) -> Sql:
        return fill(
            "CASE WHEN x = FLOOR(x) AND ABS(x) < 9e18 THEN CAST(CAST(x AS BIGINT) AS TEXT) "
            "ELSE CAST(x AS TEXT) END",
            x=self.sql,
        )

    def is_missing(self) -> Sql:
        return fill("x IS NULL", x=self.sql)


class Truth(Number):
    """A condition, which as a number is 1 or 0."""

    def __init__(self, query: Query, holds: Sql) -> None:
        number = fill("CAST(CASE WHEN c THEN 1 WHEN NOT c THEN 0 END AS DOUBLE)", c=holds)
        super().__init__(query.let(number, "holds"))
        self._holds = holds

    def condition(self) -> Sql:
        # A long condition is read back from its number, since SQLite cannot parse deep nesting.
        return self._holds if sum(1 for _ in self._holds.walk()) < 12 else super().condition()


class Text(Value):
    """Text in quotes, which may spell a date."""

    kind = "text"

    def __init__(self, query: Query, constant: str) -> None:
        self._query, self.constant = query, constant

    def text(self) -> Sql:
        return string(self.constant)

    def seconds(self, or_text: bool = False) -> Sql:
        return self._query.native(self._query.dialect.seconds, word=self.text())


class Choice(Value):
    """One of two values, by a condition."""

    def __init__(self, query: Query, condition: Sql, yes: Value, no: Value) -> None:
        self._query, self._condition, self._yes, self._no = query, condition, yes, no
        self.order = yes.order or no.order
        if "text" in (yes.kind, no.kind):
            self.kind = "text"
        elif yes.kind == no.kind == "number":
            self.kind = "number"

    def _chosen(self, yes: Sql, no: Sql) -> Sql:
        choice = fill("CASE WHEN c THEN a WHEN NOT c THEN b END", c=self._condition, a=yes, b=no)
        return self._query.let(choice, "chosen")

    def number(self, or_text: bool = False) -> Sql:
        return self._chosen(self._yes.number(or_text), self._no.number(or_text))

    def text(self) -> Sql:
        return self._chosen(self._yes.text(), self._no.text())

    def is_missing(self) -> Sql:
        missing = self._chosen(self._yes.is_missing(), self._no.is_missing())
        return fill("COALESCE(missing, TRUE)", missing=missing)


class Ordered(Value):
    """A category whose levels rise as `order` lists them."""

    kind = "text"

    def __init__(self, query: Query, inner: Value, levels: Sequence[str]) -> None:
        self._inner, self.order = inner, levels
        known = spellings(levels).items()
        level = case(((string(s), string(level)) for s, level in known), of=inner.text())
        self._level = query.let(level, "level")
        query.require(
            fill("level IS NOT NULL OR missing", level=self._level, missing=inner.is_missing())
        )

    def number(self, or_text: bool = False) -> Sql:
        return self._inner.number(or_text)

    def text(self) -> Sql:
        return self._level


def spellings(levels: Iterable[str]) -> dict[str, str]:
    """Return the level that each text stands for, of those that a database may make of a cell."""
    found = {level: level for level in levels if "\0" not in level}  # PostgreSQL's text has no NUL
    only_truths = all(level.lower() in (*TRUTHS, "0", "1") for level in found)
    for level in list(found):
        others = [unicodedata.normalize("NFD", level)]
        if level.lower() in TRUTHS:
            others += [level.lower(), level.upper(), level.title()]
            others += [f"{TRUTHS[level.lower()]:.0f}"] if only_truths else []
        elif level.removeprefix("-").isdecimal():
            others.append(f"{level}.0")
        elif ISO_DATE.fullmatch(level):
            midnight = "0000-00-00 00:00:00"
            others.append(level.replace("T", " ") + midnight[len(level) :])
        for other in others:
            found.setdefault(other, level)
    return found
