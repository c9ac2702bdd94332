"""The many types in which libraries hold a column, brought down to a few plain forms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.settings import label_of
from jaxlogit.tables.numerals import as_typed, has_long_numbers

_FEW_CELLS = 32
_MANY_OBJECTS = 20_000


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


@dataclass(frozen=True, eq=False)
class Booleans:
    """True and false as the codes 1 and 0, where some are missing and have the code -1."""

    codes: Array


@dataclass(frozen=True, eq=False)
class LongNumbers:
    """Numbers that a float would round and no NumPy type holds, as Arrow strings of their digits."""

    digits: Any


@dataclass(frozen=True, eq=False)
class LabelledValues:
    """A column of a Stata or SPSS file, some or all of whose values have a label."""

    values: Array
    labels: Mapping[Any, str]


def plain_form(values: Any, name: str) -> Any:
    """Return NumPy numbers, booleans or dates, Arrow strings, or one of the classes above.

    Numbers are not copied, unless they have nulls or lie in several chunks.
    """
    if isinstance(values, Coded | LabelledValues):
        return values
    if isinstance(values, pd.Series | pd.Index):
        values = values.values if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, np.ndarray):
        return _from_numpy(values, name)
    if isinstance(values, pd.Categorical):
        levels = values.categories
        is_float32 = str(levels.dtype).lower() == "float32"
        texts = as_typed(levels.to_numpy(np.float32)) if is_float32 else levels
        return Coded(
            values.codes, list(map(label_of, texts.tolist())), ordered=bool(values.ordered)
        )
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(values, name)
    if isinstance(values, pd.arrays.DatetimeArray):
        return values.tz_localize(None).to_numpy()
    if hasattr(values, "__arrow_array__") and values.dtype.kind in "biufOUMm":
        if isinstance(values, pd.arrays.PeriodArray | pd.arrays.IntervalArray):
            return _from_objects(np.asarray(values, object))
        return _from_arrow(values.__arrow_array__(), name)
    if hasattr(values, "to_arrow"):  # polars
        if str(values.dtype) in ("Int128", "UInt128"):  # which Arrow lacks
            return LongNumbers(values.cast(str).to_arrow())
        if str(values.dtype) == "Object":
            return plain_form(values.to_list(), name)
        form = _from_arrow(values.to_arrow(), name)
        return _sorted(form) if str(values.dtype).startswith("Categorical") else form
    listed = isinstance(values, list | tuple)
    return _from_numpy(np.array(values, object) if listed else np.asarray(values), name)


def _from_numpy(values: Array, name: str) -> Any:
    if values.ndim != 1:
        raise InputError(f"column {name!r} has shape {values.shape}. Give one value a row.")
    kind = values.dtype.kind
    if isinstance(values, np.ma.MaskedArray):
        if kind == "O":
            return _from_numpy(np.where(np.ma.getmaskarray(values), np.nan, values.data), name)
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
    if isinstance(kind, pa.BaseExtensionType):
        return _from_arrow(_without_extension(cells), name)
    if types.is_boolean(kind) and cells.null_count:
        return Booleans(cells.cast(pa.int8()).fill_null(-1).to_numpy())
    if types.is_decimal(kind) or (types.is_integer(kind) and cells.null_count):
        # A decimal goes through text, which rounds as a CSV file of them would.
        source = cells.cast(pa.string()) if types.is_decimal(kind) else cells
        numbers = source.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return LongNumbers(cells.cast(pa.string())) if has_long_numbers(numbers) else numbers
    if types.is_null(kind):
        cells = cells.cast(pa.float64())
    elif types.is_date(kind):
        cells = cells.cast(pa.timestamp("ms"))
    elif types.is_timestamp(kind):
        cells = pc.local_timestamp(cells) if kind.tz else cells
    elif not types.is_primitive(kind) or types.is_time(kind):
        return _as_text(cells, name)
    return _from_numpy(cells.to_numpy(zero_copy_only=False), name)


def _as_text(cells: Any, name: str) -> Any:
    try:
        return cells.cast(pa.large_string())
    except pa.ArrowException:
        if not _is_binary(cells.type):
            raise _unusable(name, cells.type) from None
    # Bytes that are no text are an identifier or a hash.
    return pa.array([cell and cell.hex() for cell in cells.to_pylist()], pa.large_string())


def _is_binary(kind: pa.DataType) -> bool:
    return "binary" in str(kind) and not pa.types.is_nested(kind)


def _without_extension(cells: Any) -> Any:
    """Return a column of an extension type, such as UUIDs, in one of Arrow's own types."""
    name = cells.type.extension_name
    if name in ("pandas.period", "pandas.interval"):
        return _from_objects(np.asarray(cells.to_pandas(), object))
    stored = cells.cast(cells.type.storage_type)
    if name == "arrow.uuid":
        texts = [cell and str(UUID(bytes=cell)) for cell in stored.to_pylist()]
        return pa.array(texts, pa.string())
    return stored.cast(pa.bool_()) if name == "arrow.bool8" else stored


def arrow_column(table: Any, place: int) -> Any:
    """Return a column of an Arrow table. A Categorical from polars has no order, so it is sorted."""
    cells, notes = table.column(place), table.schema.field(place).metadata or {}
    if pa.types.is_dictionary(cells.type) and any(b"_PL_CATEGORICAL" in key for key in notes):
        return _sorted(_from_dictionary(cells))
    return cells


def _from_dictionary(cells: Any) -> Coded:
    if isinstance(cells, pa.ChunkedArray):
        cells = _without_views(cells)
        cells = cells.chunk(0) if cells.num_chunks == 1 else _one_dictionary(cells)
    codes = cells.indices
    if cells.null_count or not pa.types.is_signed_integer(codes.type):
        codes = codes.cast(pa.int32()).fill_null(-1)
    levels = cells.dictionary
    if levels.type == pa.float32():
        levels = pa.array(as_typed(levels.to_numpy(zero_copy_only=False)), from_pandas=True)
    texts = ["" if level is None else label_of(level) for level in levels.to_pylist()]
    return Coded(codes.to_numpy(), texts, ordered=cells.type.ordered)


def _without_views(cells: Any) -> Any:
    """Arrow can neither join nor decode a dictionary of string views, which polars writes."""
    kind = cells.type
    if not pa.types.is_string_view(kind.value_type):
        return cells
    return cells.cast(pa.dictionary(kind.index_type, pa.large_string(), kind.ordered))


def _one_dictionary(cells: pa.ChunkedArray) -> Any:
    """Join chunks. Their levels are in a stated order only if one chunk lists all of them."""
    kind = cells.type
    if not kind.ordered:
        return cells.combine_chunks()
    wide = pa.dictionary(pa.int32(), kind.value_type)
    chunks = [chunk.cast(wide) for chunk in cells.chunks]
    fullest = max(chunks, key=lambda chunk: len(chunk.dictionary), default=pa.array([], wide))
    levels = fullest.dictionary
    codes = [pc.index_in(chunk.dictionary, levels).take(chunk.indices) for chunk in chunks]
    if sum(part.null_count for part in codes) > cells.null_count:
        return pa.chunked_array(chunks).combine_chunks()
    joined = pa.chunked_array(codes, pa.int32()).combine_chunks()
    return pa.DictionaryArray.from_arrays(joined, levels, ordered=True)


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
    if isinstance(form, Booleans):
        return as_strings(Coded(form.codes, ["False", "True"]))
    if isinstance(form, LongNumbers):
        return form.digits
    if isinstance(form, LabelledValues):
        return as_strings(_from_numpy(form.values, ""))
    if isinstance(form, np.ndarray):
        return pa.array(form, from_pandas=True).cast(pa.string())
    return form


def series_to_copy(cells: Any, name: str) -> pd.Series:
    """Return a file's column as a Series that CSV and Parquet output can hold.

    It keeps its own type, so that whole numbers with a gap stay whole. Categories, UUIDs and bytes
    become text, and so do the values of a Stata or SPSS column in which all have a label.
    """
    if isinstance(cells, pd.Series):
        return cells
    if isinstance(cells, LabelledValues):
        values = pd.Series(cells.values)
        labels = values.map(cells.labels)
        cells = pa.array(labels if labels.count() == values.count() else values, from_pandas=True)
    elif isinstance(cells, Coded):
        cells = as_strings(cells)
    if pa.types.is_dictionary(cells.type):
        cells = _without_views(cells)
        cells = cells.cast(cells.type.value_type)
    if isinstance(cells.type, pa.BaseExtensionType):
        cells = _without_extension(cells)
    if pa.types.is_nested(cells.type):
        message = f"column {name!r} is of type {cells.type}, and cannot be copied. Leave it out."
        raise InputError(message, "--keep")
    if _is_binary(cells.type) or pa.types.is_string_view(cells.type):
        cells = _as_text(cells, name)
    return pd.Series(pd.arrays.ArrowExtensionArray(cells))


def distinct_cells(strings: Any) -> Coded:
    if len(strings) > _FEW_CELLS:
        return _from_dictionary(strings.dictionary_encode())
    places: dict[str, int] = {}
    codes = [-1 if c is None else places.setdefault(c, len(places)) for c in strings.to_pylist()]
    return Coded(np.array(codes, np.int8), list(places))
