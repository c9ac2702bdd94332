"""Arrays as a table, so that they take the same path as a frame's columns."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxlogit.core.devices import on_accelerator, to_host
from jaxlogit.design.encoder import MATRIX, Encoder, MatrixEncoder
from jaxlogit.errors import InputError, listing
from jaxlogit.reading.frames import table_from_frame, to_column
from jaxlogit.settings import Settings
from jaxlogit.tables.table import Needs, Table

OUTCOME = "y"
_IDENTIFIERS = ("group", "cluster")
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
    elif not on_accelerator(X):
        try:
            X = np.ma.filled(X.astype(np.float64), np.nan) if np.ma.isMaskedArray(X) else X
            X = (
                X.to_numpy(np.float64, na_value=np.nan)
                if isinstance(X, pd.DataFrame)
                else np.asarray(X)
            )
            if X.dtype.kind in "OUS" or (X.dtype.itemsize > 8 and X.dtype.kind == "f"):
                X = X.astype(np.float64)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"X must hold only numbers ({error}). For categories, use `fit` with a formula."
            ) from None
        X = X if X.dtype.isnative else X.astype(X.dtype.newbyteorder("="))
    if X.dtype.kind in "cMm":
        raise InputError(f"X must hold real numbers, not {X.dtype}.")
    if X.ndim not in (1, 2):
        raise InputError(
            f"X has shape {X.shape}. It needs a row for each case and a column for each term."
        )
    return X.reshape(-1, 1) if X.ndim == 1 else X


@jax.jit
def _as_small_integers(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    small = values.astype(np.int8)
    return small, (small == values).all()


def _as_vector(values: Any, name: str, n_rows: int) -> Any:
    if on_accelerator(values) and values.dtype != bool:  # a byte a row will usually do
        with jax.enable_x64():
            small, same = _as_small_integers(values)
        values = to_host(small if same else values)
    if not isinstance(values, pd.Series):
        values = pd.Series(values) if isinstance(values, pd.Categorical) else np.asarray(values)
        values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (n_rows,):
        raise InputError(
            f"{name} has shape {values.shape}, and X has {n_rows:,} rows. Give one value a row."
        )
    return to_column(values, name, _NEEDS)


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
    names = encoder.names[1:]
    if isinstance(rows, pd.DataFrame) and set(names) <= set(map(str, rows.columns)):
        rows = rows.rename(columns=str)[names]
    return table_from_arrays(rows, vectors, len(names))
