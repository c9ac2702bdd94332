"""Random effects to and from their saved form. A damaged part raises a ValueError."""

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.grouping_factors import ColumnLevels, GroupingFactor
from jaxlogit.design.recipe import Recipe
from jaxlogit.estimation.random.points import Level
from jaxlogit.estimation.random.posterior import FactorPosterior, Posterior
from jaxlogit.likelihoods.random_effects import Effect, RandomEffects
from jaxlogit.model.saved.parts import random_effects as part
from jaxlogit.scoring.level_effects import LevelEffects
from jaxlogit.scoring.random_scorers import RandomScorer
from jaxlogit.scoring.scorer import Scorer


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
        posterior, combinations = levels.posterior.factors[place], factor.combinations
        factors.append(
            part.Factor(
                name=factor.name,
                columns=[part.Column(levels=c.levels, values=c.values) for c in factor.columns],
                combinations=None if combinations is None else combinations.ravel().tolist(),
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


def live_effects(saved: part.RandomEffects | None, recipe: Recipe) -> RandomEffects | None:
    names = tuple(factor.name for factor in saved.factors) if saved else ()
    if set(names) != {term.factor for term in recipe.random_terms}:
        raise ValueError("its random effects do not match its formula")
    return saved and RandomEffects(
        names, tuple(Effect(*each) for each in saved.effects), saved.spread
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
    shares = _finite(shape.shares, count, -1, shape.points**width)
    return FactorPosterior(*moments, level, shape.points, shares)


def live_levels(saved: part.RandomEffects, recipe: Recipe, effects: RandomEffects) -> LevelEffects:
    expressions = {term.factor: term.parts for term in recipe.random_terms}
    factors, posteriors, parents = list[GroupingFactor](), [], []
    for factor, own in zip(saved.factors, effects.of_factors, strict=True):
        columns = tuple(ColumnLevels(column.levels, column.values) for column in factor.columns)
        combinations, above = None, None
        if factor.combinations is not None:
            sizes = np.array([len(column.levels) for column in columns])
            combinations = _indices(factor.combinations, sizes, -1, len(columns))
        live = GroupingFactor(factor.name, expressions[factor.name], columns, combinations)
        if factor.parents is not None:
            above = _indices(factor.parents, len(factors[-1]) if factors else 1, len(live))
            parents.append(above)
        factors.append(live)
        posteriors.append(_posterior(factor, own, len(live), above))
    root = _finite(saved.root, len(effects), len(effects))
    return LevelEffects(factors, Posterior(root, posteriors), parents or None)
