"""Excel and OpenDocument workbooks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from jaxlogit.errors import InputError, listing, suggest
from jaxlogit.reading.cells import Writing
from jaxlogit.reading.files.layout import (
    HEAD_ROWS,
    RawBatch,
    Request,
    find_header,
    is_blank,
    locate_table,
)
from jaxlogit.reading.files.totals import SEARCHED_ROWS, refuse_subtotals, refuse_totals
from jaxlogit.reading.files.typed import readable
from jaxlogit.settings import label_of


class _Sheet(NamedTuple):
    rows: list[list[Any]]
    merged: list[tuple[range, range]]
    """The rows and the columns of each merged cell, whose value is in the first of both."""


def read_workbook(path: Path, request: Request) -> Iterator[RawBatch]:
    data = request.data
    with readable(path, "a workbook", quiet=True):
        sheet = _sheet(path, request)
    header, start = _locate_table(sheet, request, path)
    choice = request.choose(header, path)
    rows = [row for row in sheet.rows[start:] if request.scoring or not is_blank(map(str, row))]
    if request.checks_totals and rows:
        refuse_subtotals(_texts(rows[:SEARCHED_ROWS]), path)
        cells = (str(cell).strip() for row in rows for cell in row)
        last = _texts(rows[-1:])[0]
        refuse_totals(last, lambda label: sum(cell == label for cell in cells), len(rows), path)
    elif data.footer:
        rows = rows[: -data.footer]
    _fill_merged_cells(sheet, start)
    labels = {choice.used.get(name) for name in request.needs.labels}
    spell = partial(_unmistakable, decimal=data.decimal_mark or ".")

    def column(place: int, as_text: Callable[[Any], str]) -> pa.Array:
        return pa.array([as_text(row[place]) for row in rows], pa.string())

    columns = {p: column(p, _text if p in labels else spell) for p in choice.places}
    kept = {place: column(place, _text) for place in choice.kept.values() if place in columns}
    # A text cell "1.234" could be from any country, as in a file with semicolons.
    yield RawBatch(choice, columns, len(rows), Writing(separator=";"), as_written=kept)


def _locate_table(sheet: _Sheet, request: Request, path: Path) -> tuple[list[str], int]:
    """Return the header and the first row of data, where a heading may span several rows."""
    head = _texts(sheet.rows[:HEAD_ROWS])
    tall = [(rows, columns[0]) for rows, columns in sheet.merged if rows[-1] < len(head)]
    for rows, column in tall:
        for row in rows[1:]:
            head[row][column] = head[rows[0]][column]
    header, start = locate_table(head, request, path)
    return header, max([start, *(rows.stop for rows, _ in tall if start - 1 in rows)])


def _fill_merged_cells(sheet: _Sheet, start: int) -> None:
    """Give a merged cell's value to all the cells of data that it covers."""
    n_filled = cache(lambda row: sum(bool(str(cell).strip()) for cell in sheet.rows[row]))
    for rows, columns in sheet.merged:
        # A cell that is alone in its row and runs across the table is a heading or a note.
        if rows[0] < start or (len(columns) > 1 and n_filled(rows[0]) == 1):
            continue
        value = sheet.rows[rows[0]][columns[0]]
        for row in filter(n_filled, rows):
            sheet.rows[row][columns.start : columns.stop] = [value] * len(columns)


def _text(cell: Any) -> str:
    return cell if isinstance(cell, str) else label_of(cell)


def _unmistakable(cell: Any, decimal: str) -> str:
    """Return a cell as text, in which a number's three decimals cannot pass for thousands."""
    if not isinstance(cell, float):
        return _text(cell)
    text = label_of(cell)
    if text[-4:-3] == "." and "e" not in text:
        text += "0"
    return text.replace(".", decimal)


def _texts(rows: list[list[Any]]) -> list[list[str]]:
    return [[_text(cell) for cell in row] for row in rows]


def _read_sheet(book: Any, name: str, skip: int, has_merged_cells: bool) -> _Sheet:
    sheet = book.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
    rows = sheet.to_python(skip_empty_area=not skip)[skip:]
    if not rows or not has_merged_cells:
        return _Sheet(rows, [])
    top, left = (skip, 0) if skip else sheet.start
    merged = []
    for (first_row, first_column), (last_row, last_column) in sheet.merged_cell_ranges:
        down = range(first_row - top, min(last_row - top + 1, len(rows)))
        across = range(first_column - left, min(last_column - left + 1, len(rows[0])))
        if down and across and down.start >= 0 and across.start >= 0:
            merged.append((down, across))
    return _Sheet(rows, merged)


def _sheet(path: Path, request: Request) -> _Sheet:
    """Return the sheet that the settings name, or the one with the needed columns."""
    from python_calamine import CalamineWorkbook

    wanted, skip = request.data.sheet, request.stated("skip") or 0
    with CalamineWorkbook.from_path(path) as book:
        names = book.sheet_names
        if wanted is not None and wanted not in names and "sheet" not in request.hints:
            message = f"{path.name} has no sheet {wanted!r}. {suggest(wanted, names)}"
            raise InputError(message, "data.sheet")
        sheets = {
            name: _read_sheet(book, name, skip, has_merged_cells=path.suffix.lower() != ".ods")
            for name in ([wanted] if wanted in names else names)
        }
    anywhere = replace(request, hints=frozenset({"skip"}))
    found = {
        name: find_header(_texts(sheet.rows[:HEAD_ROWS]), anywhere)[0]
        for name, sheet in sheets.items()
        if sheet.rows
    }
    best = [name for name in found if found[name] == max(found.values())]
    if len(best) > 1:
        message = f"{path.name} has the sheets {listing(best)}. Say which one holds the rows."
        raise InputError(message, "data.sheet")
    return sheets[best[0]] if best else _Sheet([], [])
