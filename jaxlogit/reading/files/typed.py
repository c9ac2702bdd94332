"""Files whose cells have types: Parquet, Feather, Stata, SPSS and SAS."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxlogit.errors import InputError
from jaxlogit.reading.files.layout import (
    ChosenColumns,
    RawBatch,
    Request,
)
from jaxlogit.reading.storage import LabelledValues, arrow_column

SPSS_AND_SAS = {
    ".sav": ("an SPSS file", "read_sav"),
    ".zsav": ("an SPSS file", "read_sav"),
    ".sas7bdat": ("a SAS file", "read_sas7bdat"),
    ".xpt": ("a SAS transport file", "read_xport"),
}
"""By extension, what a format is called, and pyreadstat's function for it."""
_MOST_BATCH_ROWS = 2**16


@contextmanager
def readable(path: Path, kind: str, quiet: bool = False) -> Iterator[None]:
    """Turn a library's failure to read a file into an error for the user."""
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


def _raw_batch(choice: ChosenColumns, table: pa.Table) -> RawBatch:
    columns = {place: arrow_column(table, number) for number, place in enumerate(choice.places)}
    return RawBatch(choice, columns, len(table))


def _raw_batches(
    batches: Iterable[pa.RecordBatch], empty: pa.Table, choice: ChosenColumns, limit: int | None
) -> Iterator[RawBatch]:
    """Yield the batches cut or joined to about `limit` bytes."""
    held, size, n_yielded = [], 0, 0
    for batch in batches:
        step = max(len(batch) * limit // max(batch.nbytes, 1) if limit else len(batch), 1)
        for start in range(0, len(batch), step):
            held.append(batch.slice(start, step))
            size += held[-1].nbytes
            if limit and size >= 0.75 * limit:
                yield _raw_batch(choice, pa.Table.from_batches(held))
                held, size, n_yielded = [], 0, n_yielded + 1
    if held or not n_yielded:
        yield _raw_batch(choice, pa.Table.from_batches(held) if held else empty)


def read_parquet(path: Path, request: Request) -> Iterator[RawBatch]:
    from pyarrow.parquet import ParquetFile

    limit = request.batch_bytes
    # Spark's int96 times would overflow in nanoseconds, before 1677 and after 2262.
    options = {"buffer_size": 2**16, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
    with readable(path, "Parquet"), ParquetFile(path, **options) as file:
        schema = file.schema_arrow
        choice = request.choose(_names(schema), path)
        names = [schema.names[place] for place in choice.places]
        with_order = partial(_with_stored_order, lost=_lost_orders(file, names))
        if not limit:
            yield _raw_batch(choice, with_order(file.read(names).select(names)))
            return
        rows = min(max(limit // (32 * len(names)), 1), _MOST_BATCH_ROWS)
        batches = (
            with_order(batch.select(names)) for batch in file.iter_batches(rows, columns=names)
        )
        yield from _raw_batches(batches, schema.empty_table().select(names), choice, limit)


def _lost_orders(file: Any, names: list[str]) -> set[str]:
    """Return the ordered categories that were saved without the dictionary which lists the levels.

    Arrow still calls them ordered, though their levels now come as the rows happen to show them.
    """
    schema, metadata = file.schema_arrow, file.metadata
    ordered = {name for name in names if getattr(schema.field(name).type, "ordered", False)}
    if not ordered:
        return set()
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(place) for group in groups for place in range(group.num_columns))
    return ordered & {chunk.path_in_schema for chunk in chunks if not chunk.has_dictionary_page}


def _with_stored_order(rows: Any, lost: set[str]) -> Any:
    for name in lost:
        place, kind = rows.schema.get_field_index(name), rows[name].type
        unordered = rows[name].cast(kind.value_type).dictionary_encode()
        rows = rows.set_column(place, name, unordered)
    return rows


def read_feather(path: Path, request: Request) -> Iterator[RawBatch]:
    with readable(path, "Feather"), pa.OSFile(str(path)) as file:
        choice = request.choose(_names(pa.ipc.open_file(file).schema), path)
        options = pa.ipc.IpcReadOptions(included_fields=choice.places)
        reader = pa.ipc.open_file(file, options=options)
        batches = map(reader.get_batch, range(reader.num_record_batches))
        yield from _raw_batches(batches, reader.schema.empty_table(), choice, request.batch_bytes)


def read_stata(path: Path, request: Request) -> Iterator[RawBatch]:
    import pyreadstat

    with readable(path, "a Stata file", quiet=True):
        # pandas gives the values, as it converts all of Stata's kinds of date.
        with pd.read_stata(path, iterator=True) as reader:
            header = list(reader.variable_labels())
        choice = request.choose(header, path)
        names = [header[place] for place in choice.places]
        frame = pd.read_stata(path, columns=names, convert_categoricals=False)
        labels = pyreadstat.read_dta(str(path), metadataonly=True)[1].variable_value_labels
    yield _labelled_batch(choice, frame, labels)


def read_spss_or_sas(path: Path, request: Request) -> Iterator[RawBatch]:
    import pyreadstat

    kind, reader_name = SPSS_AND_SAS[path.suffix.lower()]
    read = partial(getattr(pyreadstat, reader_name), str(path))
    if request.data.encoding != "utf-8" and "encoding" not in request.hints:
        read = partial(read, encoding=request.data.encoding)
    with readable(path, kind, quiet=True):
        header = read(metadataonly=True)[1].column_names
        choice = request.choose(header, path)
        frame, description = read(usecols=[header[place] for place in choice.places])
    yield _labelled_batch(choice, frame, description.variable_value_labels)


def _labelled_batch(
    choice: ChosenColumns, frame: pd.DataFrame, labels: dict[str, dict[Any, str]]
) -> RawBatch:
    columns: dict[int, Any] = {}
    for place in choice.places:
        values = frame[choice.header[place]]
        # Stata's labels for its missing values `.a` to `.z` have letters for keys.
        key_type = Real if values.dtype.kind in "iuf" else str
        own = {k: v for k, v in labels.get(values.name, {}).items() if isinstance(k, key_type)}
        if own and values.dtype.kind != "M":
            wide = np.int64 if values.dtype.kind in "iu" else None  # to hold every labelled code
            columns[place] = LabelledValues(values.to_numpy(wide), own)
        else:
            columns[place] = pa.array(values, from_pandas=True)
    return RawBatch(choice, columns, len(frame))
