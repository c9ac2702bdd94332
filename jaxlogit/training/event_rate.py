"""Corrects a logit for training rows that have more events, or fewer, than the portfolio.

The training rows get an offset that new rows do not. That moves the intercept alone, and so every
result that follows from the fit is already that of the portfolio.
"""

import numpy as np

from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError
from jaxlogit.estimation.problem import Totals
from jaxlogit.likelihoods import logit
from jaxlogit.likelihoods.family import Family


def sampling_offset(recipe: Recipe, family: Family, totals: Totals) -> float:
    """Return the log of the training rows' odds of the event over the portfolio's."""
    rate = recipe.settings.model.event_rate
    if rate is None:
        return 0.0
    if family.likelihood is not logit or not recipe.formulas[""].intercept:
        raise InputError(
            "only in a logit with an intercept does the event rate leave the slopes as they are. "
            "Fit one, or give the rows sampling weights.",
            "model.event_rate",
        )
    if "trials" in recipe.roles:
        raise InputError(
            "this reweights rows by their class, and a row of trials has both. Give events and "
            "non-events rows of their own, with frequency weights.",
            "model.event_rate",
        )
    non_events, events = totals.class_weights
    return float(np.log(events / non_events) - np.log(rate / (1 - rate)))
