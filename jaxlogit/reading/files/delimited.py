"""Delimited text. Its table is found here, and cut into blocks of whole rows for the cores."""

import bz2
import csv
import gzip
import lzma
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa

from jaxlogit.errors import InputError
from jaxlogit.reading.cells import Origin, Writing
from jaxlogit.reading.files.layout import (
    HEAD_ROWS,
    RawBatch,
    Request,
    RowCells,
    find_header,
    is_blank,
    locate_table,
)
from jaxlogit.reading.files.parsing import LONG_NUMERAL, NUMBERS, WORDS, Parser, count_of
from jaxlogit.reading.files.totals import SEARCHED_ROWS, refuse_subtotals, refuse_totals
from jaxlogit.settings.data import SPACES
from jaxlogit.tables.numerals import PLAIN, USUAL_MARKS, evident_reading, read_numerals
from jaxlogit.threads import n_cores, parallel_map

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MAX_LINE = 2**24
_SEPARATORS = (",", ";", "\t", "|", SPACES)
_BLOCK = 2**22
_BLOCKS_IN_BATCH = 8
_LONGEST_CELL = 2**17
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_OPEN_CELL = re.compile(r'(?:^|[,;\t|])"(?:[^"]|"")*+$')
_LINE_END = re.compile(r"\r\n?|\n")


def read_delimited(path: Path, request: Request) -> Iterator[RawBatch]:
    """Yield the batches of a file, in the hope that it goes on as cleanly as it starts.

    If it does not, spellings and line numbers matter, so the rest is read again as text.
    """
    opener, encoding = OPENERS.get(path.suffix.lower(), open), request.data.encoding
    done = _Done()

    def batches(assumes_clean: bool) -> Iterator[RawBatch]:
        # Undecodable bytes are let through here, so that the error can give their line.
        with opener(path, "rt", encoding=encoding, errors="surrogateescape", newline="") as file:
            yield from _TextFile(file, path, request, assumes_clean).batches(done)

    # Once glibc has freed this much at a time, it reuses the blocks' pages in place of new ones.
    np.empty(7 * _BLOCK, np.uint8)
    try:
        if path.is_file():  # a pipe cannot be read twice
            with suppress(InputError):
                yield from batches(assumes_clean=True)
                return
        request.layouts.clear()
        yield from batches(assumes_clean=False)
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


class _TextBlock(NamedTuple):
    content: bytes
    lines_before: int
    last_text: str | None
    """The text, of the last block only."""


@dataclass
class _Done:
    """How much of a file has been yielded."""

    blocks: int = 0
    rows: int = 0


@dataclass
class _TextFile:
    file: TextIO
    path: Path
    request: Request
    assumes_clean: bool
    """Numbers are parsed as such, and lines are not counted, so its errors are not for users."""
    line: int = 0
    """The lines before the block in hand."""
    spare: range = range(0)

    def batches(self, done: _Done) -> Iterator[RawBatch]:
        request, limit = self.request, self.request.batch_bytes
        head, parser = self._open_table()
        tables: list[pa.Table] = []
        n_rows, size = done.rows, 0
        for table, last_text in parallel_map(
            lambda block: (parser.parse(block.content, block.lines_before), block.last_text),
            islice(self._encoded_blocks(head), done.blocks, None),
            ahead=min(n_cores() + 2, _BLOCKS_IN_BATCH) if limit else 0,
        ):
            tables.append(table)
            n_rows += len(table)
            if last_text and request.checks_totals:
                last = next(filter(self._is_filled, _lines_backwards(last_text)), "")
                refuse_totals(_split(last, self.separator), last_text.count, n_rows, self.path)
            # Numbers take 8 bytes in the end, however short their text is.
            size += max(table.get_total_buffer_size(), 8 * len(table) * table.num_columns)
            if last_text is not None or (limit and size >= 0.75 * limit):
                is_new = n_rows > done.rows or not done.rows
                done.blocks, done.rows, size = done.blocks + len(tables), n_rows, 0
                if is_new:
                    yield self._raw_batch(tables)
                tables.clear()

    def _open_table(self) -> tuple[str, Parser]:
        """Return the rows that were read to find the table, and a parser for its blocks.

        A file that starts with the same header as the last one is taken to be laid out alike,
        since finding the layout takes far longer than reading a small file.
        """
        request = self.request
        self.line = sum(1 for _ in islice(self._lines(), request.stated("skip") or 0))
        first_line = self._read_line()
        if first_line in request.layouts:
            parser, self.decimal = request.layouts[first_line]
            self.separator, self.choice = parser.separator, parser.choice
            same_folders = parser.request.folder_values.keys() == request.folder_values.keys()
            if same_folders and self._parses_numbers_alike(parser):
                # A second reading must find the same blocks, so this one starts with as many lines.
                head = "".join(islice(self._lines(), HEAD_ROWS - 1))
                return head, replace(parser, path=self.path)
        lines_before = self.line
        head, rows = self._find_table(first_line)
        types = self._types(rows) if self.assumes_clean else {}
        parser = Parser(self.path, request, self.choice, self.separator, self.spare, types)
        request.layouts.clear()
        starts_with_header = self.line == lines_before + 1 and not is_blank(first_line)
        if self.assumes_clean and starts_with_header and rows and len(self.choice.header) > 1:
            request.layouts[first_line] = parser, self.decimal
        return head, parser

    def _parses_numbers_alike(self, parser: Parser) -> bool:
        if self.separator != "," and self.decimal is None:
            return False  # this file's own first rows may show a decimal mark
        origin = Origin(writing=self._writing)
        return all(
            self.request.takes_numbers(name, origin)
            for name, place in parser.choice.used.items()
            if parser.types.get(place) is NUMBERS
        )

    @property
    def _writing(self) -> Writing:
        return Writing(self.separator, self.decimal)

    def _types(self, rows: list[list[str]]) -> dict[int, pa.DataType]:
        """Return the columns whose first rows are plain numbers, or are words that recur."""
        request, choice = self.request, self.choice
        origin, types = Origin(writing=self._writing), {}
        for name, place in choice.used.items():
            cells = {row[place].strip() for row in rows if place < len(row)}
            cells -= {*USUAL_MARKS, *request.data.missing}
            if not cells or place in choice.kept.values() or place not in choice.places:
                continue
            plain = all(map(PLAIN.fullmatch, cells))
            if (
                plain
                and not any(LONG_NUMERAL.search(cell.encode()) for cell in cells)
                and request.takes_numbers(name, origin)
            ):
                types[place] = NUMBERS
            elif len(cells) < len(rows) and (
                name in request.needs.labels or all(cell[0].isalpha() for cell in cells)
            ):
                types[place] = WORDS
        return types

    def _encoded_blocks(self, head: str) -> Iterator[_TextBlock]:
        for number, (text, is_last) in enumerate(self._blocks(head)):
            content = self._encoded(text)
            if not number and self.request.checks_totals:
                self._refuse_subtotals(text)
            yield _TextBlock(content, self.line, text if is_last else None)
            if not self.assumes_clean:
                self.line += count_of(content, "\n") or count_of(content, "\r")

    def _refuse_subtotals(self, text: str) -> None:
        if "total" in (text := text[: 2**19]).lower():
            lines = filter(self._is_filled, _records(_LINE_END.split(text)))
            refuse_subtotals(
                [_split(line, self.separator) for line in islice(lines, SEARCHED_ROWS)], self.path
            )

    def _raw_batch(self, tables: list[pa.Table]) -> RawBatch:
        """Return the tables as one batch, and let go of them."""
        table = pa.concat_tables(tables)
        tables.clear()
        columns = {place: table[str(place)] for place in self.choice.places}
        return RawBatch(self.choice, columns, len(table), self._writing)

    def _lines(self) -> Iterator[str]:
        return iter(self._read_line, "")

    def _read_line(self) -> str:
        line = self.file.readline(MAX_LINE)
        if len(line) == MAX_LINE:
            raise InputError(
                f"{self.path.name} has a line of over {MAX_LINE:,} characters. Check that it is a "
                "table with one row a line.",
                "data.path",
            )
        return line

    def _find_table(self, first_line: str) -> tuple[str, list[list[str]]]:
        """Settle the separator and the columns, and return the rows that were read to do so."""
        data = self.request.data
        head = _records([first_line.removeprefix("\ufeff"), *islice(self._lines(), HEAD_ROWS - 1)])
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
        return text, rows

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

    def _fitted(self, header: list[str], rows: list[list[str]], text: str) -> RowCells:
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
        size = min(_BLOCK, max((self.request.batch_bytes or sys.maxsize) // _BLOCKS_IN_BATCH, 256))
        footer = self.request.data.footer or 0
        text = self._to_row_end(text + self.file.read(size))
        while more := self._to_row_end(self.file.read(size)):
            last_rows = list(islice(filter(self._is_filled, _lines_backwards(more)), footer + 1))
            if len(last_rows) > footer:  # so none of the footer is in `text`
                yield text, False
                text = more
            else:
                text += more
        while footer and text:
            line = next(_lines_backwards(text))
            text = text[: -len(line)]
            if self._is_filled(line):
                footer -= 1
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


def _lines_backwards(text: str) -> Iterator[str]:
    end = len(text)
    while end:
        start = text.rfind("\n", 0, end - 1) + 1
        start = max(start, text.rfind("\r", start, max(end - 2, 0)) + 1)
        yield text[start:end]
        end = start
