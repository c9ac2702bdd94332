"""The scorer of a pooled model: the mean coefficients, and the pooled effects of any levels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.estimation.random.posterior import FactorPosterior, Posterior
from jaxlogit.scoring.absorbed import AbsorbedScorer, FactorEffects
from jaxlogit.scoring.latent.level_effects import LevelEffects, normal_roots
from jaxlogit.scoring.latent.random_scorers import RandomScorer
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.training.sampling.copies import KEY


def pooled_scorer(scorers: Sequence[Scorer]) -> Scorer:
    first, vector = scorers[0], np.mean([scorer.estimates for scorer in scorers], axis=0)
    offset = float(np.mean([scorer.sampling_offset for scorer in scorers]))
    pooled = replace(first, estimates=vector, sampling_offset=offset)
    if isinstance(pooled, RandomScorer):
        covariance = pooled.effects.covariance(vector[pooled.layout.is_variance])
        each = [scorer.levels for scorer in scorers if isinstance(scorer, RandomScorer)]
        ends = [own.stop for own in pooled.effects.of_factors]
        return replace(pooled, levels=_pooled_levels(each, normal_roots(covariance[None])[0], ends))
    if isinstance(pooled, AbsorbedScorer):
        absorbed = (scorer.absorbed for scorer in scorers if isinstance(scorer, AbsorbedScorer))
        return replace(pooled, absorbed=list(map(_pooled_factor, zip(*absorbed, strict=True))))
    return pooled


def _pooled_levels(each: Sequence[LevelEffects], root: Array, ends: list[int]) -> LevelEffects:
    """Give each level a normal posterior, whose mean and variance follow from Rubin's rules.

    `root` is a square root of the pooled covariance of the effects. Each factor's effects stop at
    its entry in `ends`.
    """
    first, posteriors = each[0], []
    for number, (factor, end) in enumerate(zip(first.factors, ends, strict=True)):
        labels = (other.factors[number].levels.labels for other in each)
        if not all(map(partial(np.array_equal, factor.levels.labels), labels)):
            raise InputError(
                f"{factor.name!r} has other levels in some imputations than in others. Name groups "
                "that were not imputed.",
                KEY,
            )
        covered = slice(end - first.posterior.factors[number].means.shape[1], end)
        standardising, means, covariances = np.linalg.pinv(root[covered, covered]), [], []
        for levels in each:  # each copy's posterior is in units of its own standard deviations
            own = levels.posterior.factors[number]
            rescaling = standardising @ levels.posterior.root[covered, covered]
            means.append(own.means @ rescaling.T)
            covariances.append(rescaling @ own.covariances @ rescaling.T)
        mean, count = np.mean(means, axis=0), len(each)
        between = np.einsum("cla,clb->lab", means - mean, means - mean) / (count - 1)
        total = np.mean(covariances, axis=0) + (1 + 1 / count) * between
        posteriors.append(FactorPosterior(mean, total))
    return replace(first, posterior=Posterior(root, posteriors))


def _pooled_factor(each: Sequence[FactorEffects]) -> FactorEffects:
    first = each[0]
    for other in each:
        same_levels = np.array_equal(other.levels.labels, first.levels.labels)
        if not (same_levels and np.array_equal(_dropped(other), _dropped(first), equal_nan=True)):
            raise InputError(
                "an absorbed factor has other levels, or drops other levels of one outcome, in some "
                "imputations than in others. Rubin's rules need the same rows in each. Leave out the "
                "rows whose outcome or level was imputed.",
                KEY,
            )
    effects, average = (
        np.mean([own.effects for own in each], axis=0),
        np.mean([own.average for own in each]),
    )
    return replace(first, effects=effects, average=float(average))


def _dropped(factor: FactorEffects) -> Array:
    """Return the effects of the levels that were dropped, and 0 for the others."""
    return np.where(np.isfinite(factor.effects), 0.0, factor.effects)
