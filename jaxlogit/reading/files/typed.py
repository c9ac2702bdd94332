"""Files whose cells have types: Parquet, Feather, Stata and workbooks."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jaxlogit.errors import InputError, listing, suggest
from jaxlogit.reading.files.layout import (
    HEAD_ROWS,
    Choice,
    Piece,
    Request,
    find_header,
    is_blank,
    locate_table,
)
from jaxlogit.reading.files.totals import SEARCHED_ROWS, refuse_subtotals, refuse_totals
from jaxlogit.settings import label_of

_MOST_BATCH_ROWS = 2**16


@contextmanager
def _readable(path: Path, kind: str, quiet: bool = False) -> Iterator[None]:
    try:
        # Their warnings are about options and cells that are dealt with here.
        with warnings.catch_warnings(action="ignore") if quiet else nullcontext():
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # these readers raise errors of every type on damaged bytes
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"{path.name} cannot be read as {kind} ({reason}). Check that it is complete, and that "
            "its extension is right.",
            "data.path",
        ) from None


def _names(schema: pa.Schema) -> list[str]:
    """Return the column names, with none for the unnamed index that pandas stores."""
    return ["" if name.startswith("__index_level_") else name for name in schema.names]


def _piece(choice: Choice, table: pa.Table) -> Piece:
    return Piece(choice, dict(zip(choice.places, table.columns, strict=True)), len(table))


def _pieces(
    batches: Iterable[pa.RecordBatch], empty: pa.Table, choice: Choice, limit: int | None
) -> Iterator[Piece]:
    """Yield the batches cut or joined to about `limit` bytes."""
    held, size, n_yielded = [], 0, 0
    for batch in batches:
        step = max(len(batch) * limit // max(batch.nbytes, 1) if limit else len(batch), 1)
        for start in range(0, len(batch), step):
            held.append(batch.slice(start, step))
            size += held[-1].nbytes
            if limit and size >= 0.75 * limit:
                yield _piece(choice, pa.Table.from_batches(held))
                held, size, n_yielded = [], 0, n_yielded + 1
    if held or not n_yielded:
        yield _piece(choice, pa.Table.from_batches(held) if held else empty)


def read_parquet(path: Path, request: Request) -> Iterator[Piece]:
    from pyarrow.parquet import ParquetFile

    limit = request.batch_bytes
    with _readable(path, "Parquet"), ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        schema = file.schema_arrow
        choice = request.choose(_names(schema), path)
        names = [schema.names[place] for place in choice.places]
        if not limit:
            yield _piece(choice, file.read(names).select(names))
            return
        rows = min(max(limit // (32 * len(names)), 1), _MOST_BATCH_ROWS)
        batches = (batch.select(names) for batch in file.iter_batches(rows, columns=names))
        yield from _pieces(batches, schema.empty_table().select(names), choice, limit)


def read_feather(path: Path, request: Request) -> Iterator[Piece]:
    with _readable(path, "Feather"), pa.OSFile(str(path)) as file:
        choice = request.choose(_names(pa.ipc.open_file(file).schema), path)
        options = pa.ipc.IpcReadOptions(included_fields=choice.places)
        reader = pa.ipc.open_file(file, options=options)
        batches = map(reader.get_batch, range(reader.num_record_batches))
        yield from _pieces(batches, reader.schema.empty_table(), choice, request.batch_bytes)


def read_stata(path: Path, request: Request) -> Iterator[Piece]:
    with _readable(path, "a Stata file", quiet=True):
        with pd.read_stata(path, iterator=True) as reader:
            header = list(reader.variable_labels())
        choice = request.choose(header, path)
        frame = pd.read_stata(path, columns=[header[place] for place in choice.places])
    columns = {place: _labelled(frame[header[place]]) for place in choice.places}
    yield Piece(choice, columns, len(frame))


def _labelled(values: pd.Series) -> pd.Series:
    """Return a category only where every value has a label: an age with 99 "refused" is none."""
    levels = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else ()
    return values if all(isinstance(level, str) for level in levels) else values.astype(object)


def read_workbook(path: Path, request: Request) -> Iterator[Piece]:
    data = request.data
    with _readable(path, "a workbook", quiet=True):
        rows = _sheet(path, request)
    header, start = locate_table(_texts(rows[:HEAD_ROWS]), request, path)
    choice = request.choose(header, path)
    rows = [row for row in rows[start:] if request.scoring or not is_blank(map(str, row))]
    if request.checks_totals and rows:
        refuse_subtotals(_texts(rows[:SEARCHED_ROWS]), path)
        cells = (str(cell).strip() for row in rows for cell in row)
        refuse_totals(_texts(rows[-1:])[0], lambda c: sum(map(c.__eq__, cells)), len(rows), path)
    elif data.footer:
        rows = rows[: -data.footer]
    labels = {choice.used.get(name) for name in request.needs.labels}
    spell = partial(_unmistakable, decimal=data.decimal_mark or ".")

    def column(place: int, as_text: Callable[[Any], str]) -> pa.Array:
        return pa.array([as_text(row[place]) for row in rows], pa.string())

    columns = {p: column(p, _text if p in labels else spell) for p in choice.used.values()}
    kept = {name: column(place, _text) for name, place in choice.kept.items()}
    # A text cell "1.234" could be from any country, as in a file with semicolons.
    yield Piece(choice, columns, len(rows), separator=";", kept=kept, typed_by_hand=True)


def _text(cell: Any) -> str:
    return cell if isinstance(cell, str) else label_of(cell)


def _unmistakable(cell: Any, decimal: str) -> str:
    """Return a cell as text, in which a number's three decimals cannot pass for thousands."""
    if not isinstance(cell, float):
        return _text(cell)
    text = label_of(cell)
    return text.replace(".", decimal) + "0" * (text[-4:-3] == "." and "e" not in text)


def _texts(rows: list[list[Any]]) -> list[list[str]]:
    return [[_text(cell) for cell in row] for row in rows]


def _sheet(path: Path, request: Request) -> list[list[Any]]:
    """Return the rows of the sheet that the settings name, or of the one with the needed columns."""
    from python_calamine import CalamineWorkbook

    wanted, skip = request.data.sheet, request.stated("skip") or 0
    with CalamineWorkbook.from_path(path) as book:
        names = book.sheet_names
        if wanted is not None and wanted not in names and "sheet" not in request.hints:
            message = f"{path.name} has no sheet {wanted!r}. {suggest(wanted, names)}"
            raise InputError(message, "data.sheet")
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=not skip)[skip:]
            for name in ([wanted] if wanted in names else names)
        }
    anywhere = replace(request, hints=frozenset({"skip"}))
    found = {
        name: find_header(_texts(rows[:HEAD_ROWS]), anywhere)[0]
        for name, rows in sheets.items()
        if rows
    }
    best = [name for name in found if found[name] == max(found.values())]
    if len(best) > 1:
        message = f"{path.name} has the sheets {listing(best)}. Say which one holds the rows."
        raise InputError(message, "data.sheet")
    return sheets[best[0]] if best else []
