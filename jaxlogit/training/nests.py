"""The nest of each row, as the nested logit reads it."""

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.recipe import Recipe
from jaxlogit.likelihoods.choice import estimated_nests
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import as_labels


def row_nests(recipe: Recipe, scope: Scope) -> Array:
    """Return the number of each row's nest, and -1 where its alternative stands alone."""
    nests = estimated_nests(recipe.settings.model).values()
    numbers = {name: number for number, members in enumerate(nests) for name in members}
    alternatives = as_labels(scope.column(recipe.roles["alternative"]))
    found = np.array([numbers.get(name, -1) for name in alternatives.levels], np.float64)
    return alternatives.lookup(found, -1)
