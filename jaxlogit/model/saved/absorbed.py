"""Absorbed effects to and from their saved form."""

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.absorbed_levels import ColumnLevels, FactorLevels
from jaxlogit.model.saved.parts import absorbed as saved
from jaxlogit.scoring.absorbed import AbsorbedScorer, FactorEffects
from jaxlogit.scoring.scorer import Scorer


def _saved_column(levels: ColumnLevels) -> saved.Column:
    numbers = levels.numbers
    whole = numbers.tolist() if numbers is not None and numbers.dtype.kind in "iu" else None
    texts = None if levels.texts is None else levels.texts.tolist()
    return saved.Column(texts=texts, whole_numbers=whole, numbers=None if whole else numbers)


def saved_absorbed(scorer: Scorer) -> list[saved.Factor] | None:
    if not isinstance(scorer, AbsorbedScorer):
        return None
    return [
        saved.Factor(
            columns=list(map(_saved_column, factor.levels.columns)),
            pairs=[pairs.tolist() for pairs in factor.levels.pairs],
            effects=factor.effects,
            average=factor.average,
            shift=factor.shift,
            aliasing=None if factor.aliasing is None else factor.aliasing.ravel(),
            direction=factor.direction,
        )
        for factor in scorer.absorbed
    ]


def _require(holds: object) -> None:
    if not holds:
        raise ValueError("its absorbed effects do not match their levels or its formula")


def _live_column(column: saved.Column) -> ColumnLevels:
    numbers = column.numbers
    if whole := column.whole_numbers:
        numbers = np.array(whole, np.uint64 if max(whole) >= 2**63 else np.int64)
    texts = None if column.texts is None else np.array(column.texts, object)
    _require(len({part.shape for part in (texts, numbers) if part is not None}) == 1)
    return ColumnLevels(texts, numbers)


def _live_factor(factor: saved.Factor, n_parts: int) -> FactorEffects:
    _require(len(factor.columns) == n_parts == len(factor.pairs) + 1)
    columns, pairs = tuple(map(_live_column, factor.columns)), list[Array]()
    count = len(columns[0])
    for column, listed in zip(columns[1:], factor.pairs, strict=True):
        pairs.append(own := np.array(listed, np.int64))
        _require(own[0] >= 0 and own[-1] < count * len(column) and (np.diff(own) > 0).all())
        count = len(own)
    aliasing = None if factor.aliasing is None else factor.aliasing.reshape(count, 2)
    _require(count and factor.effects.shape == (count,) and np.isfinite(factor.average))
    for part in (factor.shift, factor.direction):
        _require(part is None or (part.shape == (count,) and np.isfinite(part).all()))
    levels = FactorLevels(columns, tuple(pairs))
    return FactorEffects(
        levels, factor.effects, factor.average, factor.shift, aliasing, factor.direction
    )


def with_saved_effects(plain: Scorer, factors: list[saved.Factor] | None) -> Scorer:
    """Return a restored scorer with its absorbed effects, if its formula has any."""
    named = plain.recipe.absorbed
    _require(len(factors or ()) == len(named))
    if not factors:
        return plain
    pairs = zip(factors, named, strict=True)
    return AbsorbedScorer.of(plain, [_live_factor(own, len(factor.parts)) for own, factor in pairs])
