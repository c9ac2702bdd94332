"""Numbers and tables as text. The terminal, the notebook and the report all show these."""

import math
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxlogit.errors import printable

WIDTH = 100


def number(value: float | None, digits: int = 5) -> str:
    """Return a number to `digits` significant digits, and nothing for none."""
    if value is None or math.isnan(value):
        return ""
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e12 else f"{value:.{digits}g}"


def fixed(value: float | None, decimals: int = 3) -> str:
    """Return a number to `decimals` places, and nothing for none."""
    return "" if value is None or math.isnan(value) else f"{value:z.{decimals}f}"


def count(value: float) -> str:
    """Return a number of rows, or their weight."""
    return f"{value:,.0f}" if value % 1 == 0 or value >= 1000 else number(value, 4)


def p_value(value: float | None) -> str:
    return "<1e-300" if value == 0 else number(value, 3)


def ratio(value: float | None) -> str:
    """Return an odds ratio, with enough digits to show how far it is from 1."""
    if value is None or not 0 < abs(value - 1) < 0.01:
        return number(value, 4)
    return fixed(value, min(1 - math.floor(math.log10(abs(value - 1))), 9))


def columns_taken(text: str) -> int:
    """Return how wide a terminal shows `text`: accents take no column, and ideographs two."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


@dataclass(frozen=True)
class Grid:
    """A table whose cells are already text."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_labels: int = 1
    """The first columns hold labels, and the others figures."""

    @classmethod
    def of_columns(cls, columns: Iterable[Sequence[str]], n_labels: int = 1) -> "Grid":
        """Return the grid of columns that each start with their title."""
        header, *rows = zip(*columns, strict=True)
        return cls(header, rows, n_labels)

    @classmethod
    def of_results(cls, table: Mapping[str, Sequence[Any]]) -> "Grid":
        """Return a small table of results with its columns of text first, and none that is empty."""
        texts = [name for name, cells in table.items() if any(isinstance(c, str) for c in cells)]
        labels = [[name, *(c if isinstance(c, str) else "" for c in table[name])] for name in texts]
        figures = [
            [name.replace("_", " "), *map(p_value if name == "p_value" else number, cells)]
            for name, cells in table.items()
            if name not in texts
        ]
        labels, figures = ([c for c in part if any(c[1:])] for part in (labels, figures))
        return cls.of_columns(labels + figures or [[""]], len(labels))

    def lines(self) -> list[str]:
        cells = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(columns_taken, column)) for column in zip(*cells, strict=True)]

        def padded(place: int, cell: str) -> str:
            gap = " " * (widths[place] - columns_taken(cell))
            return cell + gap if place < self.n_labels else gap + cell

        return ["  ".join(padded(*item) for item in enumerate(row)).rstrip() for row in cells]


def labelled(phrases: Mapping[str, str]) -> list[str]:
    """Return each phrase after its label, wrapped."""
    indent = max(map(len, phrases), default=0) + 2
    return [
        textwrap.fill(
            printable(text),
            WIDTH,
            initial_indent=printable(label).ljust(indent),
            subsequent_indent=" " * indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in phrases.items()
    ]


def note_lines(messages: Iterable[str]) -> list[str]:
    return [line for message in messages for line in labelled({"Note": message})]


def paragraphs(parts: Iterable[Sequence[str]]) -> str:
    """Return groups of lines with an empty line between them."""
    return "\n\n".join("\n".join(lines) for lines in parts if lines)
