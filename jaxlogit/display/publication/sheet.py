"""A publication table whose cells are text, before it is written in any format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple


class Heading(NamedTuple):
    """Of a column of figures."""

    span: str
    """What stands over it and its neighbours, such as a model's name."""
    title: str


class Row(NamedTuple):
    section: str
    variable: str
    level: str
    cells: Sequence[str]
    is_total: bool = False


class Entry(NamedTuple):
    """A row of a layout that has one column of labels, in which levels are indented."""

    kind: Literal["section", "variable", "level", "total"]
    label: str
    cells: Sequence[str]


@dataclass(frozen=True, eq=False)
class Sheet:
    caption: str
    headings: Sequence[Heading]
    rows: Sequence[Row]
    notes: Sequence[str]

    @property
    def spans(self) -> list[tuple[str, int]]:
        """The upper line of the head, as titles and their numbers of columns. It may be empty."""
        spans = [(span, len(list(own))) for span, own in groupby(h.span for h in self.headings)]
        return spans if any(span for span, _ in spans) else []

    @property
    def flat_titles(self) -> list[str]:
        """The head as one line."""
        return [f"{span}: {title}" if span else title for span, title in self.headings]

    def entries(self) -> Iterator[Entry]:
        """Yield the rows with a line of its own for each section, and each variable of levels."""
        blank = [""] * len(self.headings)
        for section, in_section in groupby(self.rows, lambda row: row.section):
            if section:
                yield Entry("section", section, blank)
            for (variable, has_levels), rows in groupby(
                in_section, lambda r: (r.variable, bool(r.level))
            ):
                if has_levels:
                    yield Entry("variable", variable, blank)
                    yield from (Entry("level", row.level, row.cells) for row in rows)
                else:
                    yield from (
                        Entry("total" if r.is_total else "variable", variable, r.cells)
                        for r in rows
                    )
