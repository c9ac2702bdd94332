"""Numbers with more digits than a float holds. Most are identifiers, which rounding would merge."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from jaxlogit.reading.storage import distinct_cells
from jaxlogit.tables.table import Column, Labels


def exact_numbers(numerals: Any) -> Column | None:
    """Return Arrow strings as 64-bit integers if they fit, and otherwise as labels of their digits.

    Numerals such as `1e20` are floats that never had further digits, so they give None.
    """
    numerals = pc.utf8_trim_whitespace(numerals)
    if not pc.all(pc.match_substring_regex(numerals, r"^[-+]?\d+(\.\d*)?$")).as_py():
        return None
    if not pc.all(pc.match_substring_regex(numerals, r"^-?[1-9]\d*$")).as_py():
        numerals = pc.replace_substring_regex(numerals, r"^(?:\+|(-))?0*(\d)", r"\1\2")
        numerals = pc.replace_substring_regex(numerals, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
    if not numerals.null_count:
        for integers in (pa.int64(), pa.uint64()):
            try:
                return numerals.cast(integers).to_numpy(zero_copy_only=False)
            except pa.ArrowInvalid:
                continue
    distinct = distinct_cells(numerals)
    nearest = pa.array(distinct.texts, pa.string()).cast(pa.float64()).to_numpy()
    return Labels(distinct.codes, distinct.texts, nearest)
