"""Parses one block of whole rows of delimited text with Arrow, and says which row is at fault."""

import csv
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from jaxlogit.errors import InputError, counted
from jaxlogit.reading.files.layout import ChosenColumns, Request, RowCells, is_blank
from jaxlogit.settings.data import SPACES
from jaxlogit.tables.numerals import USUAL_MARKS, has_long_numbers

NUMBERS = pa.float64()
WORDS = pa.dictionary(pa.int32(), pa.string())
LONG_NUMERAL = re.compile(rb"(?<![0-9.])[0-9]{16}")
"""The start of a number whose last digits a float may lose."""


@dataclass(frozen=True)
class Parser:
    """Gives a table whose columns are named by their places."""

    path: Path
    request: Request
    choice: ChosenColumns
    separator: str
    spare: range
    """The empty cells that separators at the end of each row make."""
    types: Mapping[int, pa.DataType]
    """By place, the columns to parse as `NUMBERS` or `WORDS`. The others are plain strings."""

    def parse(self, content: bytes, lines_before: int) -> pa.Table:
        mark, every_row = re.escape(self.separator), self.request.scoring
        if self.separator == SPACES:
            content = b"\n".join(map(b" ".join, map(bytes.split, content.splitlines())))
        elif b'"' in content and f'{self.separator} "'.encode() in content:
            # Arrow would not see the quotes of a cell that starts with a space.
            content = re.sub(f'("[^"]*")|({mark}) +(?=")'.encode(), rb"\1\2", content)
        table = self._table(content)
        if table is None or not (every_row or _all_filled(table)):
            blank = r"[ \x1a]" if every_row else rf'[ \t\x1a{mark}]|""'
            content = re.sub(rf"(?<![^\r\n])(?:{blank})++(?![^\r\n])".encode(), b"", content)
            table = self._table(content)
        if table is None:
            raise self._find_fault(content, lines_before) or InputError(
                f"{self.path.name} is not a table."
            )
        if any(map(_reaches_exact_limit, table.columns)) and LONG_NUMERAL.search(content):
            raise InputError(f"{self.path.name} has long numbers, which must be read as text.")
        # Arrow lets an open quote swallow the lines after it, and a surplus cell fill a spare column.
        suspect = b'"' in content and (
            count_of(content, '"') % 2 or count_of(content[:-1], "\n") >= len(table)
        )
        surplus = any(table[str(place)].null_count < len(table) for place in self.spare)
        if (suspect or surplus) and (fault := self._find_fault(content, lines_before)):
            raise fault
        return table

    def _table(self, content: bytes) -> pa.Table | None:
        choice, width = self.choice, len(self.choice.header)
        types = {
            str(place): self.types.get(place, pa.string())
            for place in chain(choice.places, self.spare)
        }
        one_column = width == 1 and self.request.scoring  # where an empty line is an empty cell
        if not content or (content.isspace() and not one_column):
            return pa.table({name: pa.array([], kind) for name, kind in types.items()})
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(
                    column_names=[str(place) for place in range(width)],
                    block_size=len(content) + 1,
                    use_threads=False,
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=b'"' in content,
                    ignore_empty_lines=not one_column,
                ),
                arrow_csv.ConvertOptions(
                    include_columns=list(types),
                    column_types=types,
                    null_values=[*USUAL_MARKS, *self.request.data.missing],
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        return pa.table([_empty_as_null(cells) for cells in table.columns], list(types))

    def _find_fault(self, content: bytes, lines_before: int) -> InputError | None:
        """Go over a block row by row, to say which one is wrong."""
        text, width = io.StringIO(content.decode(), newline=""), len(self.choice.header)
        reader, line = csv.reader(text, delimiter=self.separator, strict=True), lines_before + 1
        try:
            for row in reader:
                if row and (len(row) != width or not is_blank(row[place] for place in self.spare)):
                    return self._ragged(row, line)
                line = lines_before + reader.line_num + 1
        except csv.Error:
            return InputError(
                f"{self.path.name}, line {line}: a quote opens a cell and does not close it. "
                "Correct the quotes, or copy the file again if it is cut short."
            )
        return None

    def _ragged(self, row: RowCells, line: int) -> InputError:
        width = len(self.choice.header) - len(self.spare)
        advice = (
            "Put quotes around a cell that contains the separator, or set `data.separator`."
            if len(row) > width
            else "Complete the row, or copy the file again if it is cut short. Leave out notes "
            "below the data with `data.footer`."
        )
        return InputError(
            f"{self.path.name}, line {line}: the row {self.separator.join(row)[:60]!r} has "
            f"{counted(len(row), 'cell')}, and the header has {width}. {advice}"
        )


def count_of(content: bytes, character: str) -> int:
    """As `bytes.count`, which is several times slower."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(character)))


def _reaches_exact_limit(cells: pa.ChunkedArray) -> bool:
    if cells.type != NUMBERS:
        return False
    for chunk in filter(len, cells.chunks):  # Arrow's own `min_max` is several times slower
        values = np.frombuffer(chunk.buffers()[1], np.float64, len(chunk), 8 * chunk.offset)
        if has_long_numbers(values):
            return True
    return False


def _empty_as_null(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow has one list of nulls for all columns, and `NA` is not missing among text."""
    if cells.type != pa.string() or pc.min(pc.binary_length(cells)).as_py():
        return cells
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _all_filled(table: pa.Table) -> bool:
    """Say whether every row has something in the columns that were read."""
    blank = None
    for column in sorted(table.columns, key=lambda cells: cells.type != NUMBERS):
        if column.type == NUMBERS:
            empty = column.is_null()
        else:
            empty = pc.equal(pc.ascii_trim_whitespace(column.cast(pa.string())), "").fill_null(True)
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return True
    return False
