"""The levels of a factor to and from their saved form."""

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.groups.levels import ColumnLevels, FactorLevels
from jaxlogit.model.saved.parts import levels as saved


def _require(holds: object) -> None:
    if not holds:
        raise ValueError("the levels of a factor do not match each other or its formula")


def _saved_column(levels: ColumnLevels) -> saved.Column:
    numbers = levels.numbers
    whole = numbers.tolist() if numbers is not None and numbers.dtype.kind in "iu" else None
    texts = None if levels.texts is None else levels.texts.tolist()
    return saved.Column(texts=texts, whole_numbers=whole, numbers=None if whole else numbers)


def _live_column(column: saved.Column) -> ColumnLevels:
    numbers = column.numbers
    if whole := column.whole_numbers:
        numbers = np.array(whole, np.uint64 if max(whole) >= 2**63 else np.int64)
    texts = None if column.texts is None else np.array(column.texts, object)
    _require(len({part.shape for part in (texts, numbers) if part is not None}) == 1)
    return ColumnLevels(texts, numbers)


def saved_levels(levels: FactorLevels) -> saved.Levels:
    pairs = [own.tolist() for own in levels.pairs]
    return saved.Levels(columns=list(map(_saved_column, levels.columns)), pairs=pairs)


def live_levels(levels: saved.Levels, n_columns: int) -> FactorLevels:
    _require(len(levels.columns) == n_columns == len(levels.pairs) + 1)
    columns, pairs = tuple(map(_live_column, levels.columns)), list[Array]()
    count = len(columns[0])
    for column, listed in zip(columns[1:], levels.pairs, strict=True):
        pairs.append(own := np.array(listed, np.int64))
        _require(own[0] >= 0 and own[-1] < count * len(column) and (np.diff(own) > 0).all())
        count = len(own)
    return FactorLevels(columns, tuple(pairs))
