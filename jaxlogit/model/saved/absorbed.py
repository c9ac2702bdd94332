"""Absorbed effects to and from their saved form."""

import numpy as np

from jaxlogit.model.saved.levels import live_levels, saved_levels
from jaxlogit.model.saved.parts import absorbed as saved
from jaxlogit.scoring.absorbed import AbsorbedScorer, FactorEffects
from jaxlogit.scoring.scorer import Scorer


def saved_absorbed(scorer: Scorer) -> list[saved.Factor] | None:
    if not isinstance(scorer, AbsorbedScorer):
        return None
    return [
        saved.Factor(
            levels=saved_levels(factor.levels),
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


def _live_factor(factor: saved.Factor, n_parts: int) -> FactorEffects:
    levels = live_levels(factor.levels, n_parts)
    count = len(levels)
    aliasing = None if factor.aliasing is None else factor.aliasing.reshape(count, 2)
    _require(count and factor.effects.shape == (count,) and np.isfinite(factor.average))
    for part in (factor.shift, factor.direction):
        _require(part is None or (part.shape == (count,) and np.isfinite(part).all()))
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
