"""Judges a model with a stated event rate on rows that were sampled as its training rows were."""

from collections import Counter
from copy import copy
from dataclasses import dataclass, fields, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.scoring.scorer import Scored, Scorer
from jaxlogit.settings.model import Weights
from jaxlogit.tables.table import Table


def portfolio_weights(scorer: Scorer) -> Array:
    """Return the weights of a non-event and an event that undo the sampling."""
    return np.array([1.0, np.exp(-scorer.sampling_offset)])


@dataclass(frozen=True, eq=False)
class _PortfolioScorer(Scorer):
    def scored(self, table: Table) -> tuple[Scored, Counter[str]]:
        scored, unseen = super().scored(table)
        weights = portfolio_weights(self)[scored.y]
        if scored.weights is not None:
            weights *= scored.weights
        return scored._replace(weights=weights), unseen


def as_portfolio(scorer: Scorer) -> Scorer:
    """Return a scorer whose metrics are those of the portfolio, and not those of the sample."""
    if not scorer.sampling_offset:
        return scorer
    # The metrics must not take these weights for counts of rows.
    recipe, settings = copy(scorer.recipe), scorer.recipe.settings
    weights = Weights(column="(event rate)", kind="sampling")
    model = settings.model.model_copy(update={"weights": weights})
    recipe.settings = settings.model_copy(update={"model": model})
    own = {field.name: getattr(scorer, field.name) for field in fields(Scorer)}
    return replace(_PortfolioScorer(**own), recipe=recipe)
