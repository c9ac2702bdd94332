"""Makes the scorer that suits a likelihood's unit."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit.design.encoder import Encoder, FormulaEncoder
from jaxlogit.estimation.estimability import null_space_of
from jaxlogit.estimation.random.fit import RandomOptimum
from jaxlogit.estimation.random.posterior import posterior_of
from jaxlogit.estimation.segments.fit import SegmentOptimum
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.units import Group, MatchedSet, Row, Unit
from jaxlogit.scoring.absorbed_fit import with_absorbed_effects
from jaxlogit.scoring.group_scorers import GroupScorer, MatchedSetScorer
from jaxlogit.scoring.latent.level_effects import LevelEffects
from jaxlogit.scoring.latent.random_scorers import RandomGroupScorer, RandomScorer, RandomSetScorer
from jaxlogit.scoring.latent.segment_scorers import (
    SegmentGroupScorer,
    SegmentScorer,
    SegmentSetScorer,
)
from jaxlogit.scoring.partial_odds import PartialOddsScorer
from jaxlogit.scoring.points import with_card
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.training.separated_levels import SeparatedRows
from jaxlogit.training.solution import Solution

# For each unit: the plain scorer, that with random effects, and that with segments.
_SCORERS: dict[type[Unit], tuple[type[Scorer], ...]] = {
    Row: (Scorer, RandomScorer, SegmentScorer),
    Group: (GroupScorer, RandomGroupScorer, SegmentGroupScorer),
    MatchedSet: (MatchedSetScorer, RandomSetScorer, SegmentSetScorer),
}
_WIDEST_SPREAD = 40


def scorer_type(family: Family) -> type[Scorer]:
    if family.partial_odds:
        return PartialOddsScorer
    plain, random, segmented = _SCORERS[type(family.unit)]
    if family.random:
        return random
    return segmented if family.segments else plain


def scorer_of(solution: Solution, separated: SeparatedRows | None) -> Scorer:
    training, optimum = solution.training, solution.optimum
    family, further = _with_level_effects(solution)
    scorer = scorer_type(family)(
        training.recipe,
        _averaging_finite_levels(training.encoder, separated) if separated else training.encoder,
        training.outcome,
        family,
        optimum.estimates,
        optimum.limit.direction if optimum.limit else None,
        null_space=None if training.absorbed else null_space_of(solution.problem),
        edges=optimum.limit.edges if optimum.limit else None,
        sampling_offset=training.sampling_offset,
        **further,
    )
    return with_card(
        with_absorbed_effects(scorer, solution) if training.absorbed else scorer, solution
    )


def _with_level_effects(solution: Solution) -> tuple[Family, dict[str, Any]]:
    """Return the family to score with, and what its scorer takes besides."""
    family, groups, optimum = solution.training.family, solution.training.random, solution.optimum
    if isinstance(optimum, SegmentOptimum) and (factor := solution.training.latent_groups):
        return family, {"factor": factor, "posterior": optimum.posterior}
    if not (family.random and groups and isinstance(optimum, RandomOptimum)):
        return family, {}
    posterior = posterior_of(optimum)
    sizes = family.random.on_predictors(family.n_predictors) * groups.largest
    spread = np.linalg.norm(sizes @ np.abs(posterior.root), axis=1).max()
    effects = replace(family.random, spread=min(max(math.ceil(spread), 1), _WIDEST_SPREAD))
    parents = None if groups.points == 1 else groups.grouping.parents
    return replace(family, random=effects), {
        "levels": LevelEffects(groups.factors, posterior, parents)
    }


def _averaging_finite_levels(encoder: Encoder, separated: SeparatedRows) -> Encoder:
    """Return `encoder` with separated levels left out of the average for an unseen level."""
    if not isinstance(encoder, FormulaEncoder):
        return encoder
    encodings = dict(encoder.encodings)
    for name, table in separated.by_level.items():
        if not table.wholly_separated.all():
            weights = np.where(table.wholly_separated, 0.0, encoder.categories[name].weights)
            encodings[name] = encodings[name].model_copy(update={"weights": weights.tolist()})
    return encoder.with_encodings(encodings)
