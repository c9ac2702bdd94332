"""Tables from files."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxlogit.errors import InputError, listing, suggest
from jaxlogit.reading.cells import Origin
from jaxlogit.reading.columns import ColumnReader
from jaxlogit.reading.files.delimited import read_delimited
from jaxlogit.reading.files.layout import ChosenColumns, RawBatch, Request
from jaxlogit.reading.files.totals import ColumnSums, totals_error
from jaxlogit.reading.files.typed import (
    SPSS_AND_SAS,
    read_feather,
    read_parquet,
    read_spss_or_sas,
    read_stata,
)
from jaxlogit.reading.files.workbooks import read_workbook
from jaxlogit.reading.frames import each_column
from jaxlogit.reading.joining import FileRows, in_larger_batches
from jaxlogit.reading.names import folded
from jaxlogit.reading.sources import (
    PARQUET_SUFFIXES,
    folder_values,
    root_folder,
    source_files,
    unreadable,
)
from jaxlogit.reading.storage import series_to_copy
from jaxlogit.reading.wide.header import with_long_names
from jaxlogit.reading.wide.request import WideRequest
from jaxlogit.reading.wide.reshape import long_table, refusing_doubtful_alternatives
from jaxlogit.settings import DataSettings, Settings
from jaxlogit.tables.table import Labels, Needs, Table, source_name

__all__ = [
    "column_names",
    "read_batches",
    "read_tables",
    "source_files",
    "source_name",
    "with_formats",
]

_READERS: dict[str, Callable[[Path, Request], Iterator[RawBatch]]] = {
    **dict.fromkeys(PARQUET_SUFFIXES, read_parquet),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), read_feather),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    **dict.fromkeys(SPSS_AND_SAS, read_spss_or_sas),
    ".dta": read_stata,
}
_OTHER_FORMATS = (".zip", ".7z", ".tar", ".zst", ".json", ".jsonl", ".por", ".rds", ".pkl")
_LAYOUT_KEYS = {
    "separator": (read_delimited,),
    "encoding": (read_delimited, read_spss_or_sas),
    "sheet": (read_workbook,),
    **dict.fromkeys(("names", "skip", "footer"), (read_delimited, read_workbook)),
}
_LAYOUT_DEFAULTS = {key: DataSettings.model_fields[key].default for key in _LAYOUT_KEYS}


def read_tables(
    data: DataSettings,
    needs: Needs,
    batch_bytes: int | None = None,
    formats: dict[str, str] | None = None,
    files: list[Path] | None = None,
) -> Iterator[Table]:
    """Yield the rows of `data.path`: whole files, or batches of about `batch_bytes` in memory.

    Small files are joined. There is at least one table. `formats` receives what the columns
    showed, for `with_formats`.
    """
    batches = read_batches(Request(data, needs, batch_bytes), formats, files)
    yield from refusing_doubtful_alternatives((table for table, _ in batches), needs)


def column_names(
    data: DataSettings, needs: Needs, hints: frozenset[str] = frozenset()
) -> list[str]:
    """Return the names of all the columns that could be read, without converting any cell."""
    read = Needs(everything=True) if needs.wide else replace(needs, everything=True)
    request = Request(data, read, batch_bytes=2**20, hints=hints)
    first = next(_raw_batches(source_files(data)[0], root_folder(data), request))
    return with_long_names(list(first.choice.used), needs)


def with_formats(settings: Settings, formats: dict[str, str]) -> Settings:
    """Return the settings that let a few new rows be read as the training rows were."""
    if not formats:
        return settings
    data = settings.data.model_copy(update={"formats": {**settings.data.formats, **formats}})
    return settings.model_copy(update={"data": data})


def read_batches(
    request: Request, formats: dict[str, str] | None = None, files: list[Path] | None = None
) -> Iterator[tuple[Table, dict[str, pd.Series]]]:
    """Yield each table, and its kept columns as the file holds them.

    The table of a wide file has a row for each alternative, and its kept columns do not.
    """
    if request.needs.wide:
        request = WideRequest.of(request)
    rows = _rows_of_files(request, formats, files or source_files(request.data))
    batches = in_larger_batches(rows, request.batch_bytes)
    if isinstance(request, WideRequest):
        headers, needs = request.headers, request.needs
        batches = ((long_table(table, headers[0], needs), kept) for table, kept in batches)
    yield from batches
    if request.batch_bytes:
        pa.default_memory_pool().release_unused()


def _rows_of_files(
    request: Request, formats: dict[str, str] | None, files: list[Path]
) -> Iterator[FileRows]:
    root = root_folder(request.data)
    first_file = str(_below(root, files[0]))
    readers: dict[str, ColumnReader] = {}
    first: ChosenColumns | None = None
    n_read = 0

    def takes_numbers(name: str, origin: Origin) -> bool:
        alike = (reader for known, reader in readers.items() if folded(known) == folded(name))
        reader = readers.get(name) or next(alike, None) or _column_reader(name, request)
        return reader.text.takes_plain_numbers(origin)

    reading = replace(request, takes_numbers=takes_numbers, layouts={})
    for path in files:
        n_before, sums, file = n_read, ColumnSums(), str(_below(root, path))
        source = source_name(file, n_read)
        for batch in _raw_batches(path, root, reading):
            choice = batch.choice
            if first is None:
                first, readers = choice, _column_readers(choice, request, files)
            _check_same_columns(first, choice, first_file, file)
            origin = Origin(file, n_read - n_before, is_file=True, writing=batch.writing)
            kept = {
                name: series_to_copy(batch.as_written.get(place, batch.columns[place]), name)
                for name, place in choice.kept.items()
            }
            columns = _read_columns(batch, readers, origin)
            if not request.scoring:
                _refuse_repeated_header(columns, origin)
            if origin.is_written_as_text and request.checks_totals:
                sums.add({n: c for n, c in columns.items() if n not in choice.of_folders})
            table = Table(columns, batch.n_rows, source, n_read, unread=first.unread)
            yield FileRows(file, table, kept)
            n_read += batch.n_rows
        if name := sums.totalled():
            raise totals_error(path, n_read - n_before, f"holds the sum of column {name!r}")
    for name, reader in readers.items():
        reader.text.finish()
        if formats is not None and (found := reader.text.found_format()):
            formats[name] = found


def _below(root: Path, path: Path) -> Path:
    """Return a path from the folder of all the files, since parts may have one name in many."""
    return Path(*path.parts[len(root.parts) :]) if path.parent != root else Path(path.name)


def _raw_batches(path: Path, root: Path, request: Request) -> Iterator[RawBatch]:
    """Yield a file's rows as its format holds them, with the columns of its folders."""
    read = _reader_of(path, request)
    if values := folder_values(path):
        # A folder above all the files is the same for every row, so it counts only if it is named.
        named = set(map(folded, (*request.needs.names, *request.kept)))
        varying = folder_values(_below(root, path))
        values = {k: value for k, value in values.items() if k in varying or folded(k) in named}
        request = replace(request, folder_values=values)
    try:
        for batch in read(path, request):
            for place, name in enumerate(batch.choice.of_folders, len(batch.choice.header)):
                batch.columns[place] = pa.repeat(pa.scalar(values[name], pa.string()), batch.n_rows)
            yield batch
    except OSError as error:
        raise unreadable(path, error) from None


def _reader_of(path: Path, request: Request) -> Callable[[Path, Request], Iterator[RawBatch]]:
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise InputError(
            f"{path.name} is in a format that is not read. Unpack it, or save it as CSV, Parquet, "
            "Feather, xlsx, dta, sav or xpt.",
            "data.path",
        )
    read = _READERS.get(suffix, read_delimited)
    for key, readers in _LAYOUT_KEYS.items():
        is_set = getattr(request.data, key) != _LAYOUT_DEFAULTS[key]
        if is_set and read not in readers and key not in request.hints:
            raise InputError(f"this key does not apply to {path.name}. Remove it.", f"data.{key}")
    return read


def _column_readers(
    choice: ChosenColumns, request: Request, files: list[Path]
) -> dict[str, ColumnReader]:
    data, root = _of_source(request).data, root_folder(request.data)
    if not request.scoring:
        for key in ("formats", "letter_case"):
            if unused := [name for name in getattr(data, key) if name not in choice.used]:
                message = f"no column {unused[0]!r} is in use. {suggest(unused[0], choice.used)}"
                raise InputError(message, f"data.{key}.{unused[0]}")

    def whole(name: str) -> Iterator[Any]:
        looking_ahead = replace(request, layouts={})
        for path in files:
            for batch in _raw_batches(path, root, looking_ahead):
                if (place := _place_of(name, batch.choice)) is not None:
                    yield batch.columns[place]

    in_parts = (request.batch_bytes or len(files) > 1) and files[0].is_file()
    return {
        name: _column_reader(name, request, partial(whole, name) if in_parts else None)
        for name in choice.used
    }


def _of_source(request: Request) -> Request:
    return request.of_source() if isinstance(request, WideRequest) else request


def _column_reader(
    name: str, request: Request, whole: Callable[[], Iterator[Any]] | None = None
) -> ColumnReader:
    request = _of_source(request)
    data, needs = request.data, request.needs
    if "percentages" in data.model_fields_set:  # otherwise a trained model's setting holds
        needs = replace(needs, percentages=data.percentages)
    return ColumnReader(
        name,
        replace(needs, letter_case=data.letter_case),
        data.missing,
        {"numbers": data.decimal_mark, "dates": data.dates},
        data.formats.get(name),
        whole,
    )


def _place_of(name: str, choice: ChosenColumns) -> int | None:
    """Return a column's place in a file, which may spell its name otherwise than the first did."""
    if name in choice.used:
        return choice.used[name]
    return next((p for other, p in choice.used.items() if folded(other) == folded(name)), None)


def _read_columns(
    batch: RawBatch, readers: dict[str, ColumnReader], origin: Origin
) -> dict[str, Any]:
    # Each column's text is let go as soon as it is read.
    cells = {
        name: batch.columns[place]
        for name in readers
        if (place := _place_of(name, batch.choice)) is not None
    }
    batch.columns.clear()
    return each_column(lambda n: readers[n].read(cells.pop(n), origin), list(readers), batch.n_rows)


def _refuse_repeated_header(columns: dict[str, Any], origin: Origin) -> None:
    """Raise for the header of a file that was pasted below another. Among numbers it is a stray."""
    if len(columns) < 2 or not all(isinstance(column, Labels) for column in columns.values()):
        return
    echoes = np.True_
    for name, column in columns.items():
        same = [folded(level) == folded(name) for level in column.levels]
        echoes = echoes & column.lookup(np.array(same, bool), False)
        if not echoes.any():
            return
    row = origin.rows_before + int(echoes.argmax()) + 1
    raise InputError(f"{origin.source}, row {row}: this row repeats the header. Remove it.")


def _check_same_columns(
    first: ChosenColumns, other: ChosenColumns, first_file: str, file: str
) -> None:
    if other is first:
        return
    ours, theirs = (
        {folded(name): name for name in (*choice.header, *choice.of_folders) if name.strip()}
        for choice in (first, other)
    )
    for has, lacks, a, b in ((ours, theirs, first_file, file), (theirs, ours, file, first_file)):
        if extra := [name for key, name in has.items() if key not in lacks]:
            raise InputError(
                f"the files' columns differ: {a} has {listing(extra)}, and {b} does not. "
                "Give them the same columns, or narrow the pattern.",
                "data.path",
            )
