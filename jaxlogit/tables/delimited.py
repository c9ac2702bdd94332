"""Delimited text. It is cut into blocks of whole rows here, and Arrow parses each block."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from jaxlogit.errors import InputError, counted
from jaxlogit.settings.data import SPACES
from jaxlogit.tables.layout import (
    HEAD_ROWS,
    Piece,
    Request,
    Row,
    find_header,
    is_blank,
    locate_table,
    refuse_totals,
)
from jaxlogit.tables.numerals import evident_reading, read_numerals

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MAX_LINE = 2**24
_SEPARATORS = (",", ";", "\t", "|", SPACES)
_BLOCK = 2**22
_LONGEST_CELL = 2**17
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_OPEN_CELL = re.compile(r'(?:^|[,;\t|])"(?:[^"]|"")*+$')
_LINE_END = re.compile(r"\r\n?|\n")


def read_delimited(path: Path, request: Request) -> Iterator[Piece]:
    opener, encoding = OPENERS.get(path.suffix.lower(), open), request.data.encoding
    try:
        # Undecodable bytes are let through here, so that the error can give their line.
        with opener(path, "rt", encoding=encoding, errors="surrogateescape", newline="") as file:
            yield from _TextFile(file, path, request).pieces()
    except UnicodeError:
        raise _undecodable(path.name, encoding) from None
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path.name} is cut short or damaged ({error}). Copy it again.") from None


def _undecodable(place: str, encoding: str) -> InputError:
    return InputError(
        f"{place} is not {encoding} text. Set `data.encoding` (Excel on Windows writes cp1252, and "
        "utf-16 for Unicode text), or save the file as UTF-8.",
        "data.encoding",
    )


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == SPACES else line.rstrip("\r\n")
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a cell too long to be a name
        return line.split(separator)


def _records(lines: list[str]) -> list[str]:
    """Join the lines that a quoted cell runs over, as a spreadsheet's wrapped heading does."""
    records: list[str] = []
    for line in lines:
        if records and records[-1].count('"') % 2 and _OPEN_CELL.search(records[-1]):
            records[-1] += line
        else:
            records.append(line)
    return records


@dataclass
class _TextFile:
    file: TextIO
    path: Path
    request: Request
    line: int = 0
    """The lines before the block in hand."""
    n_rows: int = 0
    spare: range = range(0)
    """The empty cells that separators at the end of each row make."""

    def pieces(self) -> Iterator[Piece]:
        head = self._find_table()
        limit, n_yielded = self.request.batch_bytes, 0
        tables: list[pa.Table] = []
        for block, is_last in self._blocks(head):
            content = self._encoded(block)
            tables.append(self._parse(content))
            self.n_rows += len(tables[-1])
            if is_last and self.request.data.footer is None and not self.request.scoring:
                last = next(filter(self._is_filled, _lines_backwards(block)), "")
                refuse_totals(_split(last, self.separator), block.count, self.n_rows, self.path)
            self.line += _count(content, "\n") or _count(content, "\r")
            # Numbers take 8 bytes in the end, however short their text is.
            size = sum(max(t.nbytes, 8 * t.num_rows * t.num_columns) for t in tables)
            if is_last or (limit and size >= 0.75 * limit):
                if self.n_rows > n_yielded or not n_yielded:
                    yield self._piece(tables)
                n_yielded = self.n_rows

    def _piece(self, tables: list[pa.Table]) -> Piece:
        """Return the tables as one piece, and let go of them."""
        table = pa.concat_tables(tables)
        tables.clear()
        columns = {place: table[str(place)] for place in self.choice.places}
        return Piece(
            self.choice, columns, len(table), self.separator, self.decimal, typed_by_hand=True
        )

    def _read_line(self) -> str:
        line = self.file.readline(MAX_LINE)
        if len(line) == MAX_LINE:
            raise InputError(
                f"{self.path.name} has a line of over {MAX_LINE:,} characters. Check that it is a "
                "table with one row a line.",
                "data.path",
            )
        return line

    def _find_table(self) -> str:
        """Settle the separator and the columns, and return the rows that were read to do so."""
        data, lines = self.request.data, iter(self._read_line, "")
        self.line = sum(1 for _ in islice(lines, self.request.stated("skip") or 0))
        head = list(islice(lines, HEAD_ROWS)) or [""]
        head = _records([head[0].removeprefix("\ufeff"), *head[1:]])
        self._encoded("".join(head))
        if "\0" in head[0]:
            raise _undecodable(self.path.name, data.encoding)
        separators = tuple(dict.fromkeys(filter(None, (data.separator, *_SEPARATORS))))
        if hint := _EXCEL_HINT.fullmatch(head[0]):
            head[0], separators = "\n", (hint[1],) if hint[1].isascii() else separators
        if data.separator and "separator" not in self.request.hints:
            separators = (data.separator,)
        text = "".join(head)
        separators = separators[:1] + tuple(mark for mark in separators[1:] if mark in text)
        splits = {mark: [_split(line, mark) for line in head] for mark in separators}
        self.separator = max(splits, key=lambda mark: self._merit(splits[mark]))
        header, start = locate_table(splits[self.separator], self.request, self.path)
        rows = [row for row in splits[self.separator][start:] if not is_blank(row)]
        if len(header) == 1 and self.request.stated("separator") is None:
            # With one column, a comma or a space belongs to the cell.
            self.separator = "\t"
            rows = [row for line in head[start:] if not is_blank(row := _split(line, "\t"))]
        self.line += sum(len(_LINE_END.findall(record)) for record in head[:start])
        text = "".join(head[start:])
        self.choice = self.request.choose(self._fitted(header, rows, text), self.path)
        cells = {
            cell.strip() for row in rows[:30] for cell in row[:100] if "." in cell or "," in cell
        }
        self.decimal = evident_reading(read_numerals(list(cells)))
        return text

    def _merit(self, rows: list[list[str]]) -> tuple[Any, ...]:
        """Rank a separator: by the needed names that it reveals, then by the rows that it fits."""
        found, place = find_header(rows, self.request)
        widths = Counter(len(row) for row in rows[place:] if not is_blank(row))
        if names := self.request.data.names:
            found = found if found == len(self.request.names) else 0
            return (
                found,
                *(widths[len(names) + more] for more in (0, 1, -1)),
                max(widths, default=0),
            )
        width = len(rows[place])
        return found, width > 1 and 2 * widths[width] > widths.total(), width > 1 and not found

    def _fitted(self, header: list[str], rows: list[list[str]], text: str) -> Row:
        """Return the header at the width of the rows, where the difference is harmless."""
        width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(header)
        if width < len(header):
            return header[:width] if is_blank(header[width:]) else header
        if all(is_blank(row[len(header) :]) for row in rows):
            self.spare = range(len(header), width)
            return header + [""] * (width - len(header))
        by_r = text.startswith('"') or self.separator in ("\t", SPACES)
        if by_r and width == len(header) + 1 and len({row[0] for row in rows}) == len(rows):
            return ["", *header]  # R's write.table gives its row names no heading
        return header

    def _blocks(self, text: str) -> Iterator[tuple[str, bool]]:
        """Yield blocks of whole rows, each with whether it is the last. There is at least one."""
        size = min(_BLOCK, max((self.request.batch_bytes or _BLOCK * 8) // 8, 256))
        footer = self.request.data.footer or 0
        text = self._to_row_end(text + self.file.read(size))
        while more := self._to_row_end(self.file.read(size)):
            if (
                len(list(islice(filter(self._is_filled, _lines_backwards(more)), footer + 1)))
                > footer
            ):
                yield text, False
                text = more
            else:
                text += more
        while footer and text:
            line = next(_lines_backwards(text))
            text, footer = text[: -len(line)], footer - self._is_filled(line)
        yield text, True

    def _to_row_end(self, text: str) -> str:
        """Read on to the end of the row, which a quoted cell may put off by some lines."""
        parts = [text, self._read_line()]
        if '"' in text or '"' in parts[1]:
            quotes, length = text.count('"') + parts[1].count('"'), 0
            while quotes % 2 and length < _LONGEST_CELL and (line := self._read_line()):
                quotes, length = quotes + line.count('"'), length + len(line)
                parts.append(line)
        return "".join(parts)

    def _is_filled(self, line: str) -> bool:
        return bool(line.strip(f' \t\r\n"\x1a{self.separator}'))

    def _encoded(self, text: str) -> bytes:
        try:
            return text.encode()
        except UnicodeEncodeError as error:
            line = self.line + len(_LINE_END.findall(text, 0, error.start)) + 1
            byte = ord(text[error.start]) & 0xFF
            place = f"{self.path.name}, line {line} (the byte {byte:#x})"
            raise _undecodable(place, self.request.data.encoding) from None

    def _parse(self, content: bytes) -> pa.Table:
        mark, every_row = re.escape(self.separator), self.request.scoring
        if self.separator == SPACES:
            content = b"\n".join(map(b" ".join, map(bytes.split, content.splitlines())))
        elif b'"' in content and f'{self.separator} "'.encode() in content:
            # Arrow would not see the quotes of a cell that starts with a space.
            content = re.sub(f'("[^"]*")|({mark}) +(?=")'.encode(), rb"\1\2", content)
        table = self._table(content, careful=False)
        if table is None or not (every_row or _all_filled(table)):
            blank = r"[ \x1a]" if every_row else rf'[ \t\x1a{mark}]|""'
            content = re.sub(rf"(?<![^\r\n])(?:{blank})++(?![^\r\n])".encode(), b"", content)
            table = self._table(content, careful=True)
        if table is None:
            raise self._find_fault(content) or InputError(f"{self.path.name} is not a table.")
        # Arrow lets an open quote swallow the lines after it, and a surplus cell fill a spare column.
        suspect = b'"' in content and (
            _count(content, '"') % 2 or _count(content[:-1], "\n") >= len(table)
        )
        surplus = any(table[str(place)].null_count < len(table) for place in self.spare)
        if (suspect or surplus) and (fault := self._find_fault(content)):
            raise fault
        return table

    def _table(self, content: bytes, careful: bool) -> pa.Table | None:
        choice, width = self.choice, len(self.choice.header)
        read = [str(p) for p in dict.fromkeys(chain(choice.places, self.spare))]
        one_column = width == 1 and self.request.scoring  # where an empty line is an empty cell
        if not content or (content.isspace() and not one_column):
            return pa.table({name: pa.array([], pa.string()) for name in read})
        try:
            return arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(
                    column_names=[str(place) for place in range(width)],
                    block_size=len(content) + 1 if careful else 2**20,
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=b'"' in content,
                    ignore_empty_lines=not one_column,
                ),
                arrow_csv.ConvertOptions(
                    include_columns=read,
                    column_types=dict.fromkeys(read, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _find_fault(self, content: bytes) -> InputError | None:
        """Go over a block row by row, to say which one is wrong."""
        text, width = io.StringIO(content.decode(), newline=""), len(self.choice.header)
        reader, line = csv.reader(text, delimiter=self.separator, strict=True), self.line + 1
        try:
            for row in reader:
                if row and (len(row) != width or not is_blank(row[place] for place in self.spare)):
                    return self._ragged(row, line)
                line = self.line + reader.line_num + 1
        except csv.Error:
            return InputError(
                f"{self.path.name}, line {line}: a quote opens a cell and does not close it. "
                "Correct the quotes, or copy the file again if it is cut short."
            )
        return None

    def _ragged(self, row: Row, line: int) -> InputError:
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


def _count(content: bytes, character: str) -> int:
    """As `bytes.count`, which is several times slower."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(character)))


def _lines_backwards(text: str) -> Iterator[str]:
    end = len(text)
    while end:
        start = text.rfind("\n", 0, end - 1) + 1
        start = max(start, text.rfind("\r", start, max(end - 2, 0)) + 1)
        yield text[start:end]
        end = start


def _all_filled(table: pa.Table) -> bool:
    """Say whether every row has something in the columns that were read."""
    blank = None
    for column in table.columns:
        empty = pc.or_kleene(column.is_null(), pc.ascii_is_space(column))
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return True
    return False
