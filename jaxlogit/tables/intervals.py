"""Numbers as a category of the intervals that edges cut out, and of special codes."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.settings import label_of
from jaxlogit.tables.precision import float32_thresholds, is_float32
from jaxlogit.tables.table import Labels

# A comparison with each of this many edges takes less time than a binary search among them.
_FEW_EDGES = 64
_ROWS_IN_CACHE = 2**16


def bin_names(edges: list[float], special: Sequence[float] = ()) -> list[str]:
    """Return the intervals, with digits enough to tell them apart, and then the special codes."""
    for digits in range(6, 18):
        ends = [np.format_float_positional(e, digits, fractional=False, trim="-") for e in edges]
        if len(set(ends)) == len(ends):
            break
    ends = [
        f"{e:.0f}" if float(e).is_integer() else end for e, end in zip(edges, ends, strict=True)
    ]
    names = [f"({low}, {high}]" for low, high in pairwise(["-inf", *ends, "inf"])]
    return [*names[:-1], names[-1].replace("]", ")"), *map(label_of, special)]


def float32_edges(edges: Sequence[float] | Array) -> Array:
    """Return the numbers that float32 values are compared with in place of `edges`."""
    cuts = np.array(edges, np.float64)
    # An edge that is itself a float32 was learned from such values, and is no decimal.
    with np.errstate(over="ignore"):
        cuts = np.where(cuts.astype(np.float32) == cuts, cuts, float32_thresholds(cuts))
    return np.maximum.accumulate(cuts)


def is_code(values: Array, code: float) -> Array:
    """Return which values are a special code. A float32 column has its own nearest to -99.9."""
    with np.errstate(over="ignore"):
        return np.equal(values, np.float32(code) if is_float32(values) else np.float64(code))


def _edges_below(cuts: Array, values: Array) -> Array:
    if len(cuts) > _FEW_EDGES:
        return np.searchsorted(cuts, values).astype(np.int16)
    counts = np.zeros(len(values), np.int8)
    for start in range(0, len(values), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        block, count = np.ascontiguousarray(values[rows], np.float64), counts[rows]
        for cut in cuts:
            count += (block > cut).view(np.int8)
    return counts


def binned(
    values: Array, edges: list[float], names: list[str], special: Sequence[float] = ()
) -> Labels:
    """Return numbers as a category of `names`. An interval holds its upper edge."""
    cuts = float32_edges(edges) if is_float32(values) else np.array(edges, np.float64)
    codes = _edges_below(cuts, values).astype(np.min_scalar_type(-len(names) - 1), copy=False)
    for place, code in enumerate(special, len(edges) + 1):
        codes[is_code(values, code)] = place
    codes[np.isnan(values)] = -1
    return Labels(codes, names, categorical=True, ordered=True)
