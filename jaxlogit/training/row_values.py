"""The values of rows that a likelihood reads besides the outcome and the terms."""

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.recipe import Recipe
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.nested import is_nested
from jaxlogit.likelihoods.responses import TRIALS
from jaxlogit.tables.evaluate import Scope
from jaxlogit.training.nests import row_nests


def _numbers(recipe: Recipe, scope: Scope, role: str) -> Array | None:
    expression = recipe.roles.get(role)
    return scope.numbers(expression).astype(np.float64, copy=False) if expression else None


def row_weights(recipe: Recipe, scope: Scope) -> Array | None:
    return _numbers(recipe, scope, "weights")


def row_offsets(recipe: Recipe, scope: Scope) -> Array | None:
    return _numbers(recipe, scope, "offset")


def row_columns(recipe: Recipe, family: Family, scope: Scope) -> dict[str, Array]:
    """Return the further row data that a probability needs, by the likelihood's own keywords."""
    if is_nested(family.likelihood):
        return {"nest": row_nests(recipe, scope)}
    pairs = zip(family.likelihood.columns, recipe.settings.model.columns, strict=True)
    return {keyword: scope.numbers(recipe.roles[f"column {name}"]) for keyword, name in pairs}


def outcome_columns(recipe: Recipe, scope: Scope) -> dict[str, Array]:
    """Return the row data that go with an observed outcome: the trials of a count."""
    trials = _numbers(recipe, scope, "trials")
    return {} if trials is None else {TRIALS: trials}
