"""Tables from files."""

import glob
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxlogit.errors import InputError, listing, suggest
from jaxlogit.reading.columns import ColumnReader, Origin
from jaxlogit.reading.files.delimited import read_delimited
from jaxlogit.reading.files.layout import Choice, Piece, Request
from jaxlogit.reading.files.totals import Sums, totals_error
from jaxlogit.reading.files.typed import read_feather, read_parquet, read_stata, read_workbook
from jaxlogit.reading.frames import each_column
from jaxlogit.reading.names import folded
from jaxlogit.settings import DataSettings, Settings
from jaxlogit.tables.table import Labels, Needs, Table

_READERS: dict[str, Callable[[Path, Request], Iterator[Piece]]] = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), read_parquet),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), read_feather),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    ".dta": read_stata,
}
_OTHER_FORMATS = (
    ".zip",
    ".7z",
    ".tar",
    ".zst",
    ".json",
    ".jsonl",
    ".sav",
    ".sas7bdat",
    ".rds",
    ".pkl",
)
_LAYOUT_KEYS = {
    "separator": (read_delimited,),
    "encoding": (read_delimited,),
    "sheet": (read_workbook,),
    **dict.fromkeys(("names", "skip", "footer"), (read_delimited, read_workbook)),
}


def source_files(data: DataSettings) -> list[Path]:
    """Return the files that `data.path` names, in the order in which they are read."""
    path = Path(data.path or "")
    try:
        if path.is_dir():
            message = f"{path} is a folder. Name its files, as in {str(path / '*.csv')!r}."
            raise InputError(message, "data.path")
        if path.exists():
            return [path]
        # Brackets in the name of a folder that exists are no pattern.
        root = next(parent for parent in path.parents if parent.is_dir())
        names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        if files := [root / name for name in sorted(names) if (root / name).is_file()]:
            return files
        near = (
            suggest(path.name, sorted(p.name for p in root.iterdir()))
            if root == path.parent
            else ""
        )
    except OSError as error:
        raise _unreadable(path, error) from None
    advice = near if near.startswith("Did") else "Check the path."
    raise InputError(f"there is no file {str(path)!r}. {advice}", "data.path")


def read_tables(
    data: DataSettings,
    needs: Needs,
    batch_bytes: int | None = None,
    formats: dict[str, str] | None = None,
    files: list[Path] | None = None,
) -> Iterator[Table]:
    """Yield the rows of `data.path`: a table a file, or batches of about `batch_bytes` in memory.

    There is at least one table. `formats` receives what the columns showed, for `with_formats`.
    """
    for table, _ in read_batches(Request(data, needs, batch_bytes), formats, files):
        yield table


def column_names(data: DataSettings, needs: Needs) -> list[str]:
    """Return the names of all the columns that could be read, without converting any cell."""
    request = Request(data, replace(needs, everything=True), batch_bytes=2**20)
    return list(next(_pieces(source_files(data)[0], request)).choice.used)


def with_formats(settings: Settings, formats: dict[str, str]) -> Settings:
    """Return the settings that let a few new rows be read as the training rows were."""
    if not formats:
        return settings
    data = settings.data.model_copy(update={"formats": {**settings.data.formats, **formats}})
    return settings.model_copy(update={"data": data})


def read_batches(
    request: Request, formats: dict[str, str] | None = None, files: list[Path] | None = None
) -> Iterator[tuple[Table, dict[str, Any]]]:
    """Yield each table, and its kept columns as the file holds them."""
    files = files or source_files(request.data)
    readers: dict[str, ColumnReader] = {}
    first: Choice | None = None
    n_read = 0

    def takes_numbers(name: str, origin: Origin) -> bool:
        alike = (reader for known, reader in readers.items() if folded(known) == folded(name))
        reader = readers.get(name) or next(alike, None) or _column_reader(name, request)
        return reader.takes_plain_numbers(origin)

    for path in files:
        n_before, sums = n_read, Sums()
        source = source_name(path.name, n_read)
        for piece in _pieces(path, replace(request, takes_numbers=takes_numbers)):
            if first is None:
                first, readers = piece.choice, _column_readers(piece.choice, request, files)
            _check_same_columns(first, piece.choice, files[0], path)
            origin = Origin(
                path.name, n_read - n_before, piece.separator, piece.decimal, is_file=True
            )
            kept = piece.kept or {name: piece.columns[p] for name, p in piece.choice.kept.items()}
            columns = _read_columns(piece, readers, origin)
            if not request.scoring:
                _refuse_repeated_header(columns, origin)
            if piece.typed_by_hand and request.checks_totals:
                sums.add(columns)
            yield Table(columns, piece.n_rows, source, n_read, unread=first.unread), kept
            n_read += piece.n_rows
        if name := sums.totalled():
            raise totals_error(path, n_read - n_before, f"holds the sum of column {name!r}")
    for name, reader in readers.items():
        reader.finish()
        if formats is not None and (found := reader.found_format()):
            formats[name] = found
    if request.batch_bytes:
        pa.default_memory_pool().release_unused()


def source_name(file: str, rows_before: int) -> str:
    """Row numbers run on across files, so a later file's name says where its own begin."""
    return f"{file} (which starts at row {rows_before + 1})" if rows_before else file


def _pieces(path: Path, request: Request) -> Iterator[Piece]:
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise InputError(
            f"{path.name} is in a format that is not read. Unpack it, or save it as CSV, Parquet, "
            "Feather, xlsx or dta.",
            "data.path",
        )
    read = _READERS.get(suffix, read_delimited)
    for key, formats in _LAYOUT_KEYS.items():
        is_set = getattr(request.data, key) != DataSettings.model_fields[key].default
        if is_set and read not in formats and key not in request.hints:
            raise InputError(f"this key does not apply to {path.name}. Remove it.", f"data.{key}")
    try:
        yield from read(path, request)
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: OSError) -> InputError:
    message = f"{path} cannot be read ({error.strerror or error}). Check the file and its path."
    return InputError(message, "data.path")


def _column_readers(choice: Choice, request: Request, files: list[Path]) -> dict[str, ColumnReader]:
    data = request.data
    for key in () if request.scoring else ("formats", "letter_case"):
        for name in getattr(data, key).keys() - choice.used.keys():
            message = f"no column {name!r} is in use. {suggest(name, choice.used)}"
            raise InputError(message, f"data.{key}.{name}")

    def whole(name: str) -> Iterator[Any]:
        for path in files:
            for piece in _pieces(path, request):
                yield piece.columns[piece.choice.used[name]]

    in_parts = (request.batch_bytes or len(files) > 1) and files[0].is_file()
    return {
        name: _column_reader(name, request, partial(whole, name) if in_parts else None)
        for name in choice.used
    }


def _column_reader(
    name: str, request: Request, whole: Callable[[], Iterator[Any]] | None = None
) -> ColumnReader:
    data = request.data
    return ColumnReader(
        name,
        replace(request.needs, letter_case=data.letter_case),
        data.missing,
        {"numbers": data.decimal_mark, "dates": data.dates},
        data.formats.get(name),
        whole,
    )


def _read_columns(piece: Piece, readers: dict[str, ColumnReader], origin: Origin) -> dict[str, Any]:
    # Each column's text is let go as soon as it is read.
    names = dict(zip(map(folded, piece.choice.used), piece.choice.used.values(), strict=True))
    cells = {n: piece.columns[piece.choice.used.get(n, names[folded(n)])] for n in readers}
    piece.columns.clear()
    return each_column(lambda n: readers[n].read(cells.pop(n), origin), list(readers), piece.n_rows)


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


def _check_same_columns(first: Choice, other: Choice, first_path: Path, path: Path) -> None:
    if other is first:
        return
    ours, theirs = ({folded(n): n for n in c.header if n.strip()} for c in (first, other))
    for has, lacks, a, b in ((ours, theirs, first_path, path), (theirs, ours, path, first_path)):
        if extra := [name for key, name in has.items() if key not in lacks]:
            raise InputError(
                f"the files' columns differ: {a.name} has {listing(extra)}, and {b.name} does not. "
                "Give them the same columns, or narrow the pattern.",
                "data.path",
            )
