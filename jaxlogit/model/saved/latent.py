"""Random effects and segments to and from their saved form. A damaged part raises a ValueError."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.groups.factors import GroupingFactor
from jaxlogit.design.recipe import Recipe
from jaxlogit.estimation.random.points import Level
from jaxlogit.estimation.random.posterior import FactorPosterior, Posterior
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.latent.quadrature import adaptive_rule
from jaxlogit.likelihoods.latent.random_effects import Effect, RandomEffects
from jaxlogit.model.saved.levels import live_levels, saved_levels
from jaxlogit.model.saved.parts import random_effects as part
from jaxlogit.scoring.latent.level_effects import LevelEffects
from jaxlogit.scoring.latent.random_scorers import RandomScorer
from jaxlogit.scoring.latent.segment_scorers import SegmentScorer
from jaxlogit.scoring.scorer import Scorer


def saved_segments(scorer: Scorer) -> part.Segments | None:
    if not isinstance(scorer, SegmentScorer) or not scorer.factor or scorer.posterior is None:
        return None
    return part.Segments(
        levels=saved_levels(scorer.factor.levels), posterior=scorer.posterior.ravel()
    )


def with_latent_part(
    family: Family,
    recipe: Recipe,
    random: part.RandomEffects | None,
    segments: part.Segments | None,
) -> tuple[Family, dict[str, Any]]:
    """Return the whole family of a saved model, and what its scorer takes besides."""
    if chosen := recipe.settings.model.segments:
        family = replace(family, segments=chosen.count)
        if segments is None:
            return family, {}
        factor = GroupingFactor(
            chosen.by or "", (recipe.groupings[0],), live_levels(segments.levels, 1)
        )
        return family, {
            "factor": factor,
            "posterior": _finite(segments.posterior, len(factor), chosen.count),
        }
    names = tuple(factor.name for factor in random.factors) if random else ()
    if set(names) != {term.factor for term in recipe.random_terms}:
        raise ValueError("its random effects do not match its formula")
    if random is None:
        return family, {}
    effects = RandomEffects(names, tuple(Effect(*each) for each in random.effects), random.spread)
    return replace(family, random=effects), {"levels": _level_effects(random, recipe, effects)}


def _saved_shape(posterior: FactorPosterior) -> part.Shape | None:
    if (level := posterior.level) is None or posterior.shares is None:
        return None
    arrays = {name: getattr(level, name).ravel() for name in ("centres", "slopes", "roots")}
    return part.Shape(points=posterior.points, shares=posterior.shares.ravel(), **arrays)


def saved_random_effects(scorer: Scorer) -> part.RandomEffects | None:
    if not isinstance(scorer, RandomScorer):
        return None
    levels, factors = scorer.levels, []
    for place, factor in enumerate(levels.factors):
        posterior = levels.posterior.factors[place]
        factors.append(
            part.Factor(
                name=factor.name,
                levels=saved_levels(factor.levels),
                parents=levels.parents[place].tolist() if levels.parents else None,
                means=posterior.means.ravel(),
                covariances=posterior.covariances.ravel(),
                shape=_saved_shape(posterior),
            )
        )
    return part.RandomEffects(
        effects=list(scorer.effects.effects),
        spread=scorer.effects.spread,
        root=levels.posterior.root.ravel(),
        factors=factors,
    )


def _finite(values: Array, *shape: int) -> Array:
    if not np.isfinite(values).all():
        raise ValueError("a random effect is not a number")
    return values.reshape(shape)


def _indices(values: list[int], limits: Array | int, *shape: int) -> Array:
    indices = np.array(values, np.int32).reshape(shape)
    if ((indices < 0) | (indices >= limits)).any():
        raise ValueError("a level of its random effects does not exist")
    return indices


def _posterior(
    saved: part.Factor, own: slice, count: int, parents: Array | None
) -> FactorPosterior:
    width = own.stop - own.start
    covered = width if parents is None else own.stop
    moments = (
        _finite(saved.means, count, covered),
        _finite(saved.covariances, count, covered, covered),
    )
    if (shape := saved.shape) is None or parents is None:
        return FactorPosterior(*moments)
    level = Level(
        parents,
        _finite(shape.centres, count, width),
        _finite(shape.slopes, count, width, own.start),
        _finite(shape.roots, count, width, width),
    )
    shares = _finite(shape.shares, count, -1, adaptive_rule(width, shape.points).size)
    return FactorPosterior(*moments, level, shape.points, shares)


def _level_effects(
    saved: part.RandomEffects, recipe: Recipe, effects: RandomEffects
) -> LevelEffects:
    expressions = {term.factor: term.parts for term in recipe.random_terms}
    factors, posteriors, parents = list[GroupingFactor](), [], []
    for factor, own in zip(saved.factors, effects.of_factors, strict=True):
        parts = expressions[factor.name]
        live = GroupingFactor(factor.name, parts, live_levels(factor.levels, len(parts)))
        above = None
        if factor.parents is not None:
            above = _indices(factor.parents, len(factors[-1]) if factors else 1, len(live))
            parents.append(above)
        factors.append(live)
        posteriors.append(_posterior(factor, own, len(live), above))
    root = _finite(saved.root, len(effects), len(effects))
    return LevelEffects(factors, Posterior(root, posteriors), parents or None)
