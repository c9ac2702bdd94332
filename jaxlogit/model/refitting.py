"""Fits another model to the rows of a fit, with the same kind of standard errors."""

from copy import copy
from dataclasses import replace
from typing import Any

from jaxlogit.design.usable_rows import Dropped
from jaxlogit.inference.infer import infer
from jaxlogit.inference.result import FitResult
from jaxlogit.settings import Settings
from jaxlogit.training.fallback import with_room
from jaxlogit.training.non_proportional import with_partial_odds
from jaxlogit.training.solution import solve
from jaxlogit.training.training import Training


def plain_settings(settings: Settings, **model_keys: Any) -> Settings:
    """Return settings with the same covariance, that ask for no further results."""
    inference = settings.inference.model_copy(
        update={"effects": False, "term_tests": False, "diagnostics": False}
        | {"contrasts": [], "by": [], "at": {}}
    )
    model = settings.model.model_copy(update=model_keys)
    return settings.model_copy(update={"inference": inference, "model": model})


def with_keys(training: Training, **model_keys: Any) -> Training:
    """Return the training of a model with other coefficients, and these keys under `model`."""
    recipe = copy(training.recipe)
    recipe.settings = plain_settings(recipe.settings, start={}, **model_keys)
    return replace(training, recipe=recipe, family=with_partial_odds(training.family, recipe))


def refitted(training: Training) -> FitResult:
    return with_room(lambda rows: infer(solve(rows), Dropped()), training)
