"""Tables from data in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.errors import InputError, suggest
from jaxlogit.settings import label_of
from jaxlogit.tables.table import Column, Labels, Needs, Table


def to_column(values: Any, name: str, needs: Needs, missing: Sequence[str] = ()) -> Column:
    """Return a Series or an array as a column."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels = [label_of(level) for level in values.cat.categories]
        return Labels(values.cat.codes.to_numpy(), levels, ordered=True)
    if isinstance(dtype, np.dtype) and dtype.kind in "biufM":
        return np.asarray(values)
    if dtype.kind in "biuf":
        return values.to_numpy(np.float64, na_value=np.nan)
    codes, distinct = pd.factorize(values)
    texts = np.array([label_of(value) for value in distinct], object)
    numbers = pd.to_numeric(texts, errors="coerce").astype(float)
    absent = np.isin(texts, ["", *missing])
    spelt_missing = absent | np.isin(texts, ["NA", "NaN", "n/a", "null"])
    if not (np.isnan(numbers) & ~spelt_missing).any():
        if name not in needs.labels:
            return Labels(codes, list(texts)).lookup(np.where(absent, np.nan, numbers), np.nan)
        absent = spelt_missing
    else:
        numbers = None
    merged, levels = pd.factorize(np.where(absent, None, texts))
    if numbers is not None:
        numbers = numbers[np.unique(merged, return_index=True)[1][-len(levels) :]]
    return Labels(Labels(codes, list(texts)).lookup(merged, -1), list(levels), numbers)


def table_from_frame(
    frame: Any, needs: Needs, missing: Sequence[str] = (), source: str = "the table"
) -> Table:
    """Return the columns of a DataFrame that `needs` names."""
    frame = frame if isinstance(frame, pd.DataFrame) else pd.DataFrame(frame)
    present = {str(name): name for name in frame.columns}
    for name, key in needs.names.items():
        if name not in present:
            raise InputError(f"{source} has no column {name!r}. {suggest(name, present)}", key)
    wanted = [
        n for n in present if n in needs.names or (needs.everything and n not in needs.ignored)
    ]
    columns = {name: to_column(frame[present[name]], name, needs, missing) for name in wanted}
    return Table(columns, len(frame), source, unread=[n for n in present if n in needs.ignored])
