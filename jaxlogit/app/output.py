"""Tables as CSV, in which no cell runs as a spreadsheet's formula or steers a terminal."""

from os import PathLike
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxlogit.errors import printable

_FORMULA = r"^(?:[\t\r]|\s*[=+\-@＝＋－＠])"  # noqa: RUF001 (some spreadsheets take the wide signs)
_NUMBER = r"[+-]?(?:[.,]?\d[\d.,]*(?:e[+-]?\d+)?%?|inf|infinity)"
# These start like formulas and compute nothing: numbers, the cutpoint `-1|0`, the class `+`.
_HARMLESS = rf"(?i)^ *(?:{_NUMBER}(?:\|{_NUMBER})?|\++|-+) *$"
# Semicolons and tabs are quoted too, since some spreadsheets start a new cell at them.
_NEEDS_QUOTES = r'[",;\t\r\n]'
_ROWS_AT_ONCE = 2**16


def _guarded(texts: pa.Array, terminal: bool) -> pa.Array:
    """Return text as CSV cells, with an apostrophe before any that would be a formula."""
    if terminal:
        texts = pa.array([text and printable(text) for text in texts.to_pylist()], pa.string())
    risky = pc.match_substring_regex(texts, _FORMULA)
    if pc.any(risky).as_py():
        risky = pc.and_not(risky, pc.match_substring_regex(texts, _HARMLESS))
        texts = pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts)
    special = pc.match_substring_regex(texts, _NEEDS_QUOTES)
    if pc.any(special).as_py():
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
        texts = pc.if_else(special, quoted, texts)
    return texts


def _arrow_strings(values: Any) -> pa.Array:
    array = pa.array(values).cast(pa.string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _texts(values: Any) -> pa.Array:
    return _arrow_strings(pd.array(values, dtype="string"))


def _cells(column: pd.Series, terminal: bool) -> pa.Array:
    if column.dtype.kind in "iuf":
        return _arrow_strings(column)
    if isinstance(column.dtype, pd.CategoricalDtype) and len(column.cat.categories) < len(column):
        codes = column.cat.codes.to_numpy()
        levels = _guarded(_texts(column.cat.categories), terminal)
        return levels.take(pa.array(codes, mask=codes < 0))
    return _guarded(_texts(column), terminal)


def write_csv(
    frame: pd.DataFrame, target: str | PathLike[str] | TextIO, header: bool = True
) -> None:
    """Write `frame` to a path or an open text file, at full precision."""
    # Not `to_csv`, which formats each number in Python, nor Arrow's writer, which quotes all text.
    if isinstance(target, str | PathLike):
        with Path(target).open("w", encoding="utf-8", newline="") as file:
            write_csv(frame, file, header)
        return
    terminal = target.isatty()
    if header:
        target.write(",".join(_guarded(_texts(frame.columns), terminal).to_pylist()) + "\n")
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        part = frame.iloc[start : start + _ROWS_AT_ONCE]
        cells = [_cells(column, terminal) for _, column in part.items()]
        lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        target.write(whole[0].as_py() + "\n")
