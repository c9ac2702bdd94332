"""Makes the scorer that suits a likelihood's unit."""

import numpy as np

from jaxlogit.design.encoder import Encoder, FormulaEncoder
from jaxlogit.estimation.estimability import null_space_of
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.units import Group, MatchedSet, Row, Unit
from jaxlogit.scoring.group_scorers import GroupScorer, MatchedSetScorer
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.training.separated_levels import SeparatedRows
from jaxlogit.training.solution import Solution

_SCORERS: dict[type[Unit], type[Scorer]] = {
    Row: Scorer,
    Group: GroupScorer,
    MatchedSet: MatchedSetScorer,
}


def scorer_type(family: Family) -> type[Scorer]:
    return _SCORERS[type(family.unit)]


def scorer_of(solution: Solution, separated: SeparatedRows | None) -> Scorer:
    training, optimum = solution.training, solution.optimum
    return scorer_type(training.family)(
        training.recipe,
        _averaging_finite_levels(training.encoder, separated) if separated else training.encoder,
        training.outcome,
        training.family,
        optimum.estimates,
        optimum.limit.direction if optimum.limit else None,
        null_space=null_space_of(solution.problem),
        edges=optimum.limit.edges if optimum.limit else None,
    )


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
