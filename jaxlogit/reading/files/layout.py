"""Where a table lies among the lines of a text file or the rows of a sheet."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxlogit.errors import InputError
from jaxlogit.reading.cells import Origin, Writing
from jaxlogit.reading.names import choose_columns, count_found, folded
from jaxlogit.settings import DataSettings
from jaxlogit.tables.numerals import read_numerals
from jaxlogit.tables.table import Needs

HEAD_ROWS = 100
"""The header is looked for among this many rows."""
RowCells = Sequence[str]
"""The text of each cell in one row."""


@dataclass(frozen=True)
class Request:
    """What to read from a file."""

    data: DataSettings
    needs: Needs
    batch_bytes: int | None = None
    scoring: bool = False
    """The file holds new rows, each of which counts, even an empty one or one of totals."""
    kept: Sequence[str] = ()
    """Further columns, to be passed on as they are."""
    hints: frozenset[str] = frozenset()
    """The keys of `data` that describe training's file, and need not hold for this one."""
    takes_numbers: Callable[[str, Origin], bool] = lambda name, origin: False
    """Says whether a column's plain numerals may be parsed at once, their spelling dropped."""
    folder_values: Mapping[str, str | None] = field(default_factory=dict)
    """The columns that the file's folders stand for, as `year=2020/` does."""
    layouts: dict[str, Any] = field(default_factory=dict)
    """The layout of the last text file, by its first line, for the next part to reuse."""

    @property
    def checks_totals(self) -> bool:
        return self.data.footer is None and not self.scoring

    def stated(self, key: str) -> Any:
        """Return a setting, if it is about this very file."""
        return None if key in self.hints else getattr(self.data, key)

    def choose(self, header: RowCells, path: Path) -> "ChosenColumns":
        """Find the columns to read. A folder's column counts where the file lacks one of its name."""
        own = set(map(folded, header))
        of_folders = [name for name in self.folder_values if folded(name) not in own]
        names = [*header, *of_folders]
        used, unread = choose_columns(names, self.needs, path.name)
        kept = choose_columns(names, Needs(dict.fromkeys(self.kept, "--keep")), path.name)[0]
        return ChosenColumns(header, used, kept, unread, of_folders)

    @property
    def names(self) -> list[str]:
        """The names that a header is known by."""
        of_folders = set(map(folded, self.folder_values))
        return [name for name in (*self.needs.names, *self.kept) if folded(name) not in of_folders]


@dataclass(frozen=True)
class ChosenColumns:
    """A file's column names, and the places of those that are read."""

    header: RowCells
    used: dict[str, int]
    kept: dict[str, int]
    unread: list[str]
    of_folders: list[str]
    """The columns that folders stand for. Their places follow those of the header."""

    @cached_property
    def places(self) -> list[int]:
        """The places to read in the file itself. Never empty, so that rows can be counted."""
        wanted = {*self.used.values(), *self.kept.values()}
        return sorted(place for place in wanted if place < len(self.header)) or [0]


@dataclass(eq=False)
class RawBatch:
    """Consecutive rows of a file, as its format holds them, by the place of their column."""

    choice: ChosenColumns
    columns: dict[int, Any]
    n_rows: int
    writing: Writing | None = None
    """Of a text file or a workbook, which are also the formats where people add a row of totals."""
    as_written: dict[int, Any] = field(default_factory=dict)
    """The kept columns, where `columns` does not hold them as they were written."""


def is_blank(row: Iterable[str]) -> bool:
    return not any(cell.strip() for cell in row)


def _has_number(row: RowCells) -> bool:
    return any(
        not np.isnan(values).all() for values in read_numerals([c.strip() for c in row]).values()
    )


def find_header(rows: Sequence[RowCells], request: Request) -> tuple[int, int]:
    """Return how many of the needed names the best row has, and that row's place."""
    names, filled = request.names, [p for p, row in enumerate(rows) if not is_blank(row)]
    if request.stated("skip") is not None:
        filled = filled[:1]
    widths = [len(rows[place]) for place in filled]

    def merit(number: int) -> tuple[int, bool, bool]:
        # A title or a note may hold a needed name too, but has fewer cells than the rows below.
        row, below = rows[filled[number]], widths[number + 1 : number + 2]
        full = 2 * sum(bool(cell.strip()) for cell in row) > max([len(row), *below])
        return count_found(row, names), full, below in ([], [len(row)])

    if filled and merit(0) == (len(names), True, True):
        return len(names), filled[0]
    best = max(range(len(filled)), key=merit, default=None)
    return (0, 0) if best is None else (merit(best)[0], filled[best])


def locate_table(rows: Sequence[RowCells], request: Request, path: Path) -> tuple[list[str], int]:
    """Return the names of the columns, and the place of the first row of data."""
    if all(map(is_blank, rows)):
        raise InputError(f"{path.name} has no rows. Check that it was saved in full.", "data.path")
    found, place = find_header(rows, request)
    names = request.data.names
    if names is None:
        if request.names and not found and _has_number(rows[place]):
            raise InputError(
                f"{path.name} has no header with a column {request.names[0]!r}: it starts with "
                f"{list(rows[place][:4])}. If it has no header, list its columns in `data.names`.",
                "data.names",
            )
        return list(rows[place]), place + 1
    # New rows may have a header of only the needed names, or of the names in another order.
    has_names = 2 * count_found(rows[place], names) > min(len(names), len(rows[place]))
    if found == len(request.names) and (has_names or (request.scoring and found)):
        return list(rows[place]), place + 1
    start = 0
    if "skip" in request.hints:  # new rows need not have the lines that training's file began with
        skip = min(request.data.skip or 0, len(rows) - 1)
        start = next((place for place in range(skip) if _has_number(rows[place])), skip)
        start = start if _has_number(rows[start]) else 0
    return _given_names(next(r for r in rows[start:] if not is_blank(r)), request, path), start


def _given_names(row: RowCells, request: Request, path: Path) -> list[str]:
    names = list(request.data.names or ())
    if request.scoring and len(row) == len(names) - 1 and request.needs.outcome in names:
        names.remove(request.needs.outcome)
    if len(row) < len(names) or not is_blank(row[len(names) :]):
        raise InputError(
            f"{path.name} starts with a row of {len(row)} cells, and there are {len(names)} names. "
            "Give one name a column, or pass the lines above the data with `data.skip`.",
            "data.names",
        )
    return names
