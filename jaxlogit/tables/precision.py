"""Numbers that a plain cast to float64 would change: float32 decimals, and long integers.

A float32 stands for its shortest decimal, which is what a CSV of the same table holds. An integer
is long from 2**53, where float64 begins to skip whole numbers.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxlogit.arrays import Array
from jaxlogit.tables.table import Column, Labels

LONG = 2**53
LONGEST = 10**38
"""As in Parquet's decimals. A greater number is a magnitude, whose last digits do not count."""


def _decimal_scales() -> Array:
    """For each sign and exponent of a float32, 10**d for the most decimals d that it tells apart."""
    spacing = 2.0 ** (np.arange(512) % 256 - 150)
    decimals = np.ceil(-np.log10(spacing)).astype(int) - 1
    # Past 10**22 a power of ten is not exact in float64.
    return np.array([float(10**d) if 0 <= d < 22 else np.nan for d in decimals.tolist()])


_DECIMAL_SCALES = _decimal_scales()


def is_float32(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype == np.float32


def as_float64(values: Any) -> Any:
    """Return numbers as float64, in which a float32 0.1 is 0.1 and not 0.10000000149."""
    if not is_float32(values):
        return values.astype(np.float64, copy=False)
    # The shortest decimal has the decimals that a float32 tells apart, or one more. Trying both
    # is many times quicker than printing, which is left for very large and very small values.
    scale = _DECIMAL_SCALES.take(values.view(np.uint32) >> 23)
    scale[values == 0] = 1.0
    with np.errstate(invalid="ignore"):
        shorter = np.rint(values * scale) / scale
        scale *= 10
        longer = np.rint(values * scale) / scale
    result = np.where(shorter.astype(np.float32) == values, shorter, longer)
    others = (result.astype(np.float32) != values) & ~np.isnan(values)
    if others.any():
        result[others] = pa.array(values[others]).cast(pa.string()).cast(pa.float64()).to_numpy()
    return result


def float32_thresholds(decimals: Any) -> Array:
    """Return numbers that compare with any float32 as `decimals` do with its shortest decimal.

    Moving a few thresholds spares converting a whole column.
    """
    decimals = np.array(decimals, np.float64, ndmin=1)
    with np.errstate(over="ignore"):
        nearest = decimals.astype(np.float32)
    stored, meant = nearest.astype(np.float64), as_float64(nearest)
    beside = np.nextafter(stored, np.where(decimals > meant, np.inf, -np.inf))
    return np.where(decimals == meant, stored, beside)


def reaches_long(values: Any) -> bool:
    """Say whether any of some numbers is 2**53 or more in size. NaN is not."""
    values = np.ravel(values)
    if not values.size:
        return False
    return float(np.fmax.reduce(values)) >= LONG or float(np.fmin.reduce(values)) <= -LONG


def has_long_integers(value: Any) -> bool:
    """Say whether a literal or a column holds integers that float64 would round."""
    if isinstance(value, int):
        return abs(value) >= LONG
    if isinstance(value, Labels):
        return value.numbers is not None and reaches_long(value.numbers)
    if isinstance(value, np.ndarray) and value.dtype in (np.int64, np.uint64):
        return reaches_long(value)
    return False


def exact_number(text: str, number: float) -> float:
    """Return the value of a level: as an int, with every digit, where `number` had to round it."""
    if abs(number) >= LONG and text.lstrip("+-").isdecimal() and abs(number) < LONGEST:
        return int(text)
    return number


class Integers(NamedTuple):
    """Exact whole numbers: int64 where they fit, and otherwise Python's own."""

    values: Array
    missing: Any


def _packed(integers: Any) -> Array:
    try:
        return np.array(integers, np.int64)
    except OverflowError:
        return np.array(integers, object)


def as_integers(value: Any) -> Integers | None:
    """Return a literal or a column as whole numbers, or None unless it is certain to hold them."""
    if isinstance(value, Labels):
        if value.numbers is None:
            return None
        numbers = list(map(exact_number, value.levels, value.numbers.tolist()))
        if not all(number % 1 == 0 and abs(number) < LONGEST for number in numbers):
            return None
        return Integers(value.lookup(_packed(list(map(int, numbers))), 0), value.codes < 0)
    if isinstance(value, int | float) and value % 1 == 0 and abs(value) < LONGEST:
        return Integers(_packed(int(value)), np.False_)
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biuf":
        return None
    if value.dtype.kind != "f":
        too_large = value.dtype == np.uint64 and value.max(initial=0) >= 2**63
        return Integers(np.asarray(value, object if too_large else np.int64), np.False_)
    missing = np.isnan(value)
    known = np.where(missing, 0.0, as_float64(value))
    if reaches_long(known) or (known != np.floor(known)).any():
        return None
    return Integers(known.astype(np.int64), missing)


def all_as_integers(values: Sequence[Any]) -> list[Integers] | None:
    """Return all of `values` as whole numbers, or None if any of them is something else."""
    found = []
    for value in values:
        if (integers := as_integers(value)) is None:
            return None
        found.append(integers)
    return found


def from_integers(values: Any, missing: Any) -> Column | float:
    """Return whole numbers in the plainest form that loses none of their digits."""
    if np.ndim(values) == 0 and np.ndim(missing) == 0:
        if missing:
            return np.float64(np.nan)
        return int(values) if abs(int(values)) >= LONG else np.float64(values)
    values, missing = np.broadcast_arrays(values, missing)
    values = _packed(np.where(missing, 0, values))
    if not reaches_long(values):
        return np.where(missing, np.nan, values)
    if values.dtype != object and not missing.any():
        return values
    codes, distinct = pd.factorize(values)
    return Labels(np.where(missing, -1, codes), list(map(str, distinct)), distinct.astype(float))


def exactly(operation: Callable[..., Any], operands: Sequence[Any], rounded: Any) -> Any:
    """Repeat an operation without rounding, if its operands are whole numbers.

    `rounded` is its result in float64. That stands otherwise, and where it is not finite.
    """
    integers = all_as_integers(operands)
    if integers is None:
        return rounded
    missing = reduce(np.logical_or, (operand.missing for operand in integers))
    sizes = np.where(missing, 0.0, np.abs(rounded))
    if not (sizes < float(LONGEST)).all():
        return rounded
    # 1 stands in for missing values, since it is safe to divide by.
    arrays = [np.where(missing, 1, operand.values) for operand in integers]
    if (sizes >= 2.0**62).any():  # int64 might overflow
        arrays = [array.astype(object) for array in arrays]
    return from_integers(operation(*arrays), missing)
