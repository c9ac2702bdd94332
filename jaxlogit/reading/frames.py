"""Tables from data in memory."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from jaxlogit.errors import InputError
from jaxlogit.reading.cells import Origin
from jaxlogit.reading.columns import ColumnReader
from jaxlogit.reading.names import choose_columns
from jaxlogit.reading.storage import arrow_column
from jaxlogit.reading.wide.header import match_header
from jaxlogit.reading.wide.reshape import long_table, refusing_doubtful_alternatives
from jaxlogit.tables.table import Column, Needs, Table
from jaxlogit.threads import parallel_map

_ROWS_WORTH_THREADS = 50_000


class NamedColumns(NamedTuple):
    """Any table in memory whose columns have names."""

    header: Sequence[Any]
    column_at: Callable[[int], Any]
    n_rows: int


def to_column(values: Any, name: str, needs: Needs, missing: Sequence[str] = ()) -> Column:
    """Return a Series or an array as a column."""
    return ColumnReader(name, needs, missing).read(values, Origin())


def each_column(read: Callable[[str], Any], names: Sequence[str], n_rows: int) -> dict[str, Any]:
    """Return `read` of each name, in threads if the columns are long: Arrow frees the interpreter."""
    if n_rows < _ROWS_WORTH_THREADS or len(names) < 2:
        return {name: read(name) for name in names}
    return dict(zip(names, parallel_map(read, names), strict=True))


def table_from_frame(
    frame: Any, needs: Needs, missing: Sequence[str] = (), source: str = "the table"
) -> Table:
    """Return the columns that `needs` names, from a pandas, polars or Arrow table or a dict."""
    named = named_columns(frame.to_dict() if isinstance(frame, pd.Series) else frame)
    if named is None:
        raise InputError(
            f"the rows are a {type(frame).__name__}, which has no named columns. Give a DataFrame, "
            "an Arrow table or a dict of columns; for a matrix, use `fit_arrays`."
        )
    header, column_at, n_rows = named
    if needs.wide:
        wide = match_header([str(name) for name in header], needs, source)
        table = table_from_frame(named, wide.source_needs(needs), missing, source)
        (table,) = refusing_doubtful_alternatives([long_table(table, wide, needs)], needs)
        return table
    chosen, unread = choose_columns([str(name) for name in header], needs, source)
    values, origin = {name: column_at(place) for name, place in chosen.items()}, Origin(source)
    columns = each_column(
        lambda name: ColumnReader(name, needs, missing).read(values[name], origin),
        list(chosen),
        n_rows,
    )
    return Table(columns, n_rows, source, unread=unread)


def named_columns(frame: Any) -> NamedColumns | None:
    """Return a table's columns, or None for anything else, such as a matrix or one column."""
    if isinstance(frame, NamedColumns):
        return frame
    if isinstance(frame, pd.DataFrame):
        header = frame.columns.tolist()
        return NamedColumns(header, lambda place: frame[header[place]], len(frame))
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return NamedColumns(frame.column_names, partial(arrow_column, frame), frame.num_rows)
    if hasattr(frame, "to_series") and hasattr(frame, "columns"):  # polars
        return NamedColumns(frame.columns, frame.to_series, len(frame))
    if hasattr(frame, "tocsr"):  # one of scipy's sparse matrices is also a dict
        return None
    if isinstance(frame, Mapping):
        return _from_mapping(frame)
    if getattr(getattr(frame, "dtype", None), "names", None):
        return _from_mapping({name: frame[name] for name in frame.dtype.names})
    is_one_column = hasattr(frame, "dtype") or isinstance(frame, pa.ChunkedArray)
    if hasattr(frame, "__arrow_c_stream__") and not is_one_column:
        return named_columns(pa.table(frame))
    if isinstance(frame, list) and frame and all(isinstance(row, Mapping) for row in frame):
        return named_columns(pd.DataFrame(frame))
    return None


def _from_mapping(frame: Mapping[Any, Any]) -> NamedColumns:
    columns = [[values] if pd.api.types.is_scalar(values) else values for values in frame.values()]
    series = [values for values in columns if isinstance(values, pd.Series)]
    if not all(values.index.equals(series[0].index) for values in series):
        raise InputError("the columns have different indexes. Join them in a DataFrame first.")
    lengths = {len(values): name for name, values in zip(frame, columns, strict=True)}
    if len(lengths) > 1:
        described = ", ".join(f"{name!r} has {length:,}" for length, name in lengths.items())
        raise InputError(f"the columns differ in length: {described}. Give one value a row.")
    return NamedColumns(list(frame), columns.__getitem__, next(iter(lengths), 0))
