"""The many types in which libraries hold a column, brought down to three."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.settings import label_of

_FEW_CELLS = 32
_MANY_OBJECTS = 20_000
_EXACT_INTEGERS = 2**53


@dataclass(frozen=True, eq=False)
class Coded:
    """Text as it was written, as codes into its distinct cells. The code -1 is no value."""

    codes: Array
    texts: list[str]
    categorical: bool = True
    """The user made it a category. Otherwise the codes only stand for text that recurs."""
    ordered: bool = False
    """The user stated that the texts rise."""

    def __len__(self) -> int:
        return len(self.codes)


def plain_form(values: Any, name: str) -> Any:
    """Return NumPy numbers or dates, Arrow strings, or `Coded` for a categorical.

    Numbers are not copied, unless they have nulls or lie in several pieces.
    """
    if isinstance(values, pd.Series | pd.Index):
        values = values.values if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, np.ndarray):
        return _from_numpy(values, name)
    if isinstance(values, pd.Categorical):
        return Coded(
            values.codes,
            [label_of(level) for level in values.categories.tolist()],
            ordered=bool(values.ordered),
        )
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(values, name)
    if isinstance(values, pd.arrays.DatetimeArray):
        return values.tz_localize(None).to_numpy()
    if hasattr(values, "__arrow_array__") and values.dtype.kind in "biufOUMm":
        if isinstance(values, pd.arrays.PeriodArray | pd.arrays.IntervalArray):
            return _from_objects(np.asarray(values, object))
        return _from_arrow(values.__arrow_array__(), name)
    if hasattr(
        values, "to_arrow"
    ):  # polars, whose Categorical is in sorted order and Enum in its own
        form = _from_arrow(values.to_arrow(), name)
        return _sorted(form) if str(values.dtype).startswith("Categorical") else form
    listed = isinstance(values, list | tuple)
    return _from_numpy(np.array(values, object) if listed else np.asarray(values), name)


def _from_numpy(values: Array, name: str) -> Any:
    if values.ndim != 1:
        raise InputError(f"column {name!r} has shape {values.shape}. Give one value a row.")
    kind = values.dtype.kind
    if isinstance(values, np.ma.MaskedArray):
        return _from_arrow(pa.array(values.data, mask=np.ma.getmaskarray(values)), name)
    if kind == "f" and values.itemsize not in (4, 8):
        return values.astype(np.float64)
    if kind in "biufM":
        return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
    if kind == "m":
        return values / np.timedelta64(1, "D")
    if kind not in "OUST":
        raise _unusable(name, values.dtype)
    if kind == "O" and len(values) > _MANY_OBJECTS and (coded := _by_identity(values, name)):
        return coded
    try:
        cells = pa.array(values.astype(object) if kind == "T" else values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):  # cells of mixed types
        return _from_objects(values)
    return _from_arrow(cells, name)


def _by_identity(values: Array, name: str) -> Coded | None:
    """Code a column in which a few string objects recur, as readers leave it, by their addresses."""
    if len(set(map(id, values[:1000]))) > 500:
        return None
    codes, addresses = pd.factorize(np.frombuffer(values.tobytes(), np.intp))
    if len(addresses) > _MANY_OBJECTS:
        return None
    examples = np.empty(len(addresses), np.intp)
    examples[codes] = np.arange(len(codes))
    if not isinstance(strings := _from_numpy(values[examples], name), pa.Array):
        return None
    distinct = distinct_cells(strings)
    return Coded(distinct.codes.take(codes), distinct.texts, categorical=False)


def _from_objects(values: Array) -> Any:
    texts = [
        None if absent else label_of(value).encode(errors="replace")
        for value, absent in zip(values, pd.isna(values), strict=True)
    ]
    return pa.array(texts, pa.large_string())


def _from_arrow(cells: Any, name: str) -> Any:
    kind, types = cells.type, pa.types
    if types.is_string(kind) or types.is_large_string(kind):
        return cells
    if types.is_dictionary(kind):
        return _from_dictionary(cells)
    if types.is_integer(kind) and cells.null_count:
        ends = [abs(end or 0) for end in pc.min_max(cells).as_py().values()]
        if max(ends) > _EXACT_INTEGERS:  # identifiers, which floats would merge
            return cells.cast(pa.string())
    elif types.is_null(kind) or (types.is_boolean(kind) and cells.null_count):
        cells = cells.cast(pa.float64())
    elif types.is_decimal(kind):  # through text, which rounds as a CSV file of them would
        cells = cells.cast(pa.string()).cast(pa.float64())
    elif types.is_date(kind):
        cells = cells.cast(pa.timestamp("ms"))
    elif types.is_timestamp(kind):
        cells = pc.local_timestamp(cells) if kind.tz else cells
    elif not types.is_primitive(kind) or types.is_time(kind):
        try:
            return cells.cast(pa.large_string())
        except pa.ArrowException:
            raise _unusable(name, kind) from None
    return _from_numpy(cells.to_numpy(zero_copy_only=False), name)


def _from_dictionary(cells: Any) -> Coded:
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    codes = cells.indices
    if cells.null_count or not pa.types.is_signed_integer(codes.type):
        codes = codes.cast(pa.int32()).fill_null(-1)
    texts = cells.dictionary.to_pylist()
    return Coded(codes.to_numpy(), ["" if text is None else label_of(text) for text in texts])


def _sorted(coded: Coded) -> Coded:
    order = np.argsort(np.array(coded.texts, object))
    return Coded(np.append(np.argsort(order), -1)[coded.codes], sorted(coded.texts))


def _unusable(name: str, kind: Any) -> InputError:
    return InputError(
        f"column {name!r} holds values of type {kind}. Make it numbers, text or dates, or leave "
        "it out."
    )


def as_strings(form: Any) -> Any:
    """Return any plain form as Arrow strings."""
    if isinstance(form, Coded):
        return pa.array(form.texts, pa.string()).take(pa.array(form.codes, mask=form.codes < 0))
    if isinstance(form, np.ndarray):
        return pa.array(form, from_pandas=True).cast(pa.string())
    return form


def distinct_cells(strings: Any) -> Coded:
    if len(strings) > _FEW_CELLS:
        return _from_dictionary(strings.dictionary_encode())
    places: dict[str, int] = {}
    codes = [-1 if c is None else places.setdefault(c, len(places)) for c in strings.to_pylist()]
    return Coded(np.array(codes, np.int8), list(places))
