"""Arrays as a table, so that they take the same path as a frame's columns."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Any

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray

from jaxlogit.arrays import Array
from jaxlogit.core.devices import on_accelerator, to_host
from jaxlogit.design.encoder import MATRIX, Encoder, MatrixEncoder
from jaxlogit.errors import InputError, listing
from jaxlogit.reading.frames import NamedColumns, named_columns, table_from_frame, to_column
from jaxlogit.reading.names import choose_columns
from jaxlogit.settings import Settings
from jaxlogit.tables.table import Labels, Needs, Table

OUTCOME = "y"
_IDENTIFIERS = ("group", "cluster", "cluster2", "cluster3", "strata", "psu")
_TIMES = (date, timedelta, np.datetime64, np.timedelta64, pd.Period)
_NEEDS = Needs(
    labels=frozenset((OUTCOME, *_IDENTIFIERS)),
    outcome=OUTCOME,
    letter_case=dict.fromkeys(_IDENTIFIERS, "keep"),
)


def as_matrix(X: Any) -> Any:
    """Return X as a real matrix, without copying it unless its type demands that."""
    if hasattr(X, "tocsr"):
        X = X.tocsr()
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    elif isinstance(X, pd.DataFrame) and all(dtype.kind in "biuf" for dtype in X.dtypes):
        X = X.to_numpy(np.float64, na_value=np.nan)
    elif named := named_columns(X):
        X = _stacked(named, range(len(named.header)))
    elif not on_accelerator(X):
        X = _host_matrix(X)
    if X.dtype.kind == "c":
        raise InputError(f"X must hold real numbers, not {X.dtype}.")
    if X.ndim not in (1, 2):
        raise InputError(
            f"X has shape {X.shape}. It needs a row for each case and a column for each term."
        )
    return X.reshape(-1, 1) if X.ndim == 1 else X


def _host_matrix(X: Any) -> Array:
    try:
        values = np.asarray(X)
        _refuse_times(values, "X")
        if np.ma.is_masked(X):
            values = values.astype(object) if values.dtype.kind in "US" else values
            values = np.where(X.mask, np.nan, values)
        if values.dtype.kind == "O":
            values = np.where(pd.isna(values), np.nan, values)
        if values.dtype.kind in "OUS" or (values.dtype.itemsize > 8 and values.dtype.kind == "f"):
            values = values.astype(np.float64)
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise _not_numbers(str(error)) from None
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def _not_numbers(reason: str) -> InputError:
    return InputError(
        f"X must hold only numbers ({reason}). For categories, use `fit` with a formula."
    )


def _refuse_times(values: Any, what: str) -> None:
    """Raise for dates and durations, whose number would depend on the unit they are stored in."""
    kind = str(getattr(values, "dtype", None) or getattr(values, "type", "")).lower()
    is_time = kind.startswith(("date", "time", "duration", "period"))
    if kind == "object" and isinstance(values, np.ndarray | pd.Series):
        types = set(map(type, np.asarray(values).flat))
        is_time = any(issubclass(found, _TIMES) for found in types - {type(pd.NaT)})
    if is_time:
        raise InputError(
            f"{what} must hold real numbers, not dates or durations. Convert them, as to the days "
            "since a date of your choice."
        )


def _stacked(named: NamedColumns, places: Sequence[int]) -> Array:
    """Return some columns of a table as a matrix, each read as `fit` reads a column of numbers."""
    matrix = np.empty((named.n_rows, len(places)), order="F")
    for number, place in enumerate(places):
        name, values = str(named.header[place]), named.column_at(place)
        _refuse_times(
            np.array(values, object) if isinstance(values, list) else values,
            f"column {name!r} of X",
        )
        try:
            column = to_column(values, name, Needs(numbers=frozenset([name])))
        except InputError as error:
            raise _not_numbers(error.message.partition(", where")[0]) from None
        matrix[:, number] = (
            column.lookup(column.numbers, np.nan) if isinstance(column, Labels) else column
        )
    return matrix


def in_order_of(rows: Any, names: Sequence[str]) -> Any:
    """Return a table's columns in the order of `names`. A plain matrix is taken as it is."""
    if isinstance(rows, pd.Series) and set(names) <= set(map(str, rows.index)):
        rows = rows.to_dict()  # one row of a frame
    named = named_columns(rows)
    if named is None:
        return rows
    rows = rows if isinstance(rows, pd.DataFrame) else named  # a stream can be opened only once
    header = [str(name) for name in named.header]
    if header == list(names):
        return rows
    if set(header).isdisjoint(names) and not (_are_names(header) and _are_names(names)):
        return rows
    needs = Needs(dict.fromkeys(names, ""))
    try:
        places = list(choose_columns(header, needs, "the table")[0].values())
    except InputError as error:
        advice = "To match columns by their order, give a NumPy array."
        raise InputError(f"{error.message} {advice}") from None
    return rows.iloc[:, places] if isinstance(rows, pd.DataFrame) else _stacked(named, places)


def default_names(n_columns: int) -> list[str]:
    return [f"x{number}" for number in range(1, n_columns + 1)]


def _are_names(labels: Sequence[str]) -> bool:
    """Say whether someone chose these labels, as no one did `x1, x2` or pandas' `0, 1`."""
    numbered = list(labels) in (default_names(len(labels)), list(map(str, range(len(labels)))))
    # Format 1 saved an Arrow table's printed columns, of many lines each, in place of their names.
    return not numbered and not all("\n" in label for label in labels)


@jax.jit
def _as_small_integers(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    small = values.astype(np.int8)
    return small, (small == values).all()


def _as_vector(values: Any, name: str, n_rows: int) -> Any:
    if on_accelerator(values) and values.dtype != bool:  # a byte a row will usually do
        with jax.enable_x64():
            small, same = _as_small_integers(values)
        values = to_host(small if same else values)
    if (named := named_columns(values)) and len(named.header) == 1:
        values = named.column_at(0)
    is_column = isinstance(
        values, pd.Series | pd.Index | ExtensionArray | pa.Array | pa.ChunkedArray
    )
    if is_column or (hasattr(values, "to_arrow") and hasattr(values, "dtype")):  # or polars
        shape: tuple[int, ...] = (len(values),)
    else:
        array = values if np.ma.isMaskedArray(values) else np.asarray(values)
        # NumPy would turn a NaN among a list's words into the word "nan".
        is_words = isinstance(values, list | tuple) and array.dtype.kind == "U"
        values = np.array(values, object) if is_words else array
        values = values[:, 0] if values.shape[1:] == (1,) else values
        shape = values.shape
    if shape != (n_rows,):
        raise InputError(
            f"{name} has shape {shape}, and X has {n_rows:,} rows. Give one value a row."
        )
    column = to_column(values, name, _NEEDS)
    if name not in _IDENTIFIERS:
        _refuse_times(column, name)
    return column


def table_from_arrays(X: Any, vectors: Mapping[str, Any], n_columns: int | None = None) -> Table:
    """Return a table of the matrix X and of further values for its rows."""
    matrix = as_matrix(X)
    n_rows, width = matrix.shape
    if n_columns not in (None, width):
        raise InputError(
            f"X has shape {matrix.shape}, and the model has {n_columns} columns. Give them in the "
            "order of training, with one row for each case."
        )
    columns = {name: _as_vector(values, name, n_rows) for name, values in vectors.items()}
    return Table({MATRIX: matrix, **columns}, n_rows, "the arrays")


def table_to_score(
    encoder: Encoder, settings: Settings, rows: Any, needs: Needs, vectors: dict[str, Any]
) -> Table:
    """Return a frame, or a matrix and further values for its rows, as a model reads it."""
    if not isinstance(encoder, MatrixEncoder):
        if vectors:
            raise InputError(f"give {listing(vectors)} as columns of the frame, not apart.")
        return table_from_frame(rows, needs, settings.data.missing)
    if absent := needs.names.keys() - vectors.keys():
        raise InputError(f"this model needs {listing(sorted(absent))} for each row, as keywords.")
    if unknown := vectors.keys() - _vector_names(settings):
        raise InputError(f"this model was fitted without {listing(sorted(unknown))}. Leave it out.")
    names = encoder.names[1:]
    return table_from_arrays(in_order_of(rows, names), vectors, len(names))


def _vector_names(settings: Settings) -> set[str]:
    """Return the keywords under which a model of arrays takes further values for its rows."""
    model = settings.model
    roles = {
        "trials": model.trials,
        "offset": model.offset,
        "group": model.group,
        "weights": model.weights,
        "cluster": settings.inference.cluster,
    }
    return {OUTCOME, *model.columns, *(role for role, given in roles.items() if given)}
