"""From new rows to probabilities."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.devices import in_threads, place
from jaxlogit.likelihoods.family import Family
from jaxlogit.model.outcome import Outcome
from jaxlogit.stats.margins import closing_offsets
from jaxlogit.tables.encoder import MATRIX, Encoder, MatrixEncoder, Unseen
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.recipe import Recipe, incomplete_rows
from jaxlogit.tables.table import Array, Needs, Table

# Rows are padded to one of these sizes, so that few kernels are ever compiled.
_SIZES = (64, 2048, 32768)
# Separated rows have margins of at least 1 along the direction, and the others only rounding.
_ON_THE_BOUNDARY = 1e-6


@dataclass(frozen=True, eq=False)
class Scorer:
    """All that scoring needs. Vectors list coefficients by predictor and column, then extras."""

    recipe: Recipe
    encoder: Encoder
    outcome: Outcome
    family: Family
    estimates: Array
    """Zero where aliased. Under separation, the finite part."""
    direction: Array | None = None
    """The direction in which a separated model's estimates are infinite."""
    threshold: float = 0.5
    """Of two classes, the event is predicted above this probability."""

    @cached_property
    def needs(self) -> Needs:
        """The columns that a prediction reads."""
        return self.recipe.needs(self.recipe.scoring_expressions(), self.encoder.categories)

    @cached_property
    def evaluation_needs(self) -> Needs:
        recipe = self.recipe
        expressions = [*recipe.fitting_expressions(training=False), *filter(None, [recipe.filter])]
        return recipe.needs(expressions, self.encoder.categories)

    def inputs(
        self, scope: Scope, vector: Array, unseen: Unseen = "error"
    ) -> tuple[Array, Counter[str]]:
        """Return `z` without the offset, of shape (rows, size), and counts of unseen levels."""
        k, width = self.family.n_predictors, len(self.encoder.names)
        coefficients = vector[: k * width].reshape(k, width).T
        added, counts = self.encoder.averaged(scope, coefficients, unseen)
        z = self.encoder.design(scope, unseen).times(coefficients) + added
        if self.family.n_extras:
            z = np.hstack([z, np.tile(vector[k * width :], (len(z), 1))])
        return z, counts

    def probabilities(self, table: Table, unseen: Unseen = "error") -> tuple[Array, Counter[str]]:
        """Return each class's probability, NaN where an input is missing, and the unseen levels."""
        parts = in_threads(partial(self._of_slice, unseen=unseen), table.slices(2 * _SIZES[-1]))
        counts = sum((part[1] for part in parts), Counter[str]())
        return np.concatenate([part[0] for part in parts]), counts

    def _of_slice(self, table: Table, unseen: Unseen) -> tuple[Array, Counter[str]]:
        result = np.full((len(table), self.family.n_classes), np.nan)
        incomplete, _ = incomplete_rows(table, self.recipe.scoring_expressions())
        scope = Scope(table if incomplete is None else table.take(~incomplete))
        with np.errstate(invalid="ignore"):
            z, counts = self.inputs(scope, self.estimates, unseen)
        if isinstance(self.encoder, MatrixEncoder) and not np.isfinite(z).all():
            z[scope.table.missing_in_matrix(MATRIX)] = np.nan
        if offset := self.recipe.roles.get("offset"):
            z[:, 0] += scope.numbers(offset)
        columns = row_columns(self.recipe, self.family, scope)
        probabilities = class_probabilities(self.family, z, columns)
        if self.direction is not None:
            self._take_limit(probabilities, z, self.inputs(scope, self.direction, unseen)[0])
        if self.outcome.baseline:
            probabilities = probabilities[:, np.argsort(self.outcome.order)]
        result[slice(None) if incomplete is None else ~incomplete] = probabilities
        return result, counts

    def _take_limit(self, probabilities: Array, z: Array, push: Array) -> None:
        """Replace probabilities by their limits as `z` goes to infinity along `push`."""
        for outcome, contrast in enumerate(self.family.contrasts):
            margins = push @ contrast.T
            closed, lost = margins > _ON_THE_BOUNDARY, (margins < -_ON_THE_BOUNDARY).any(axis=1)
            certain = (closed == contrast.any(axis=1)).all(axis=1)
            partly = closed.any(axis=1) & ~lost & ~certain
            if partly.any():
                far = z[partly] + closing_offsets(self.family, outcome, closed[partly])
                probabilities[partly, outcome] = class_probabilities(self.family, far, {})[
                    :, outcome
                ]
            probabilities[lost, outcome], probabilities[certain, outcome] = 0.0, 1.0


def row_columns(recipe: Recipe, family: Family, scope: Scope) -> dict[str, Array]:
    """Return the further row data that the likelihood takes, by its own keywords."""
    pairs = zip(family.likelihood.columns, recipe.settings.model.columns, strict=True)
    return {keyword: scope.numbers(recipe.roles[f"column {name}"]) for keyword, name in pairs}


@partial(jax.jit, static_argnums=0)
def _class_probabilities(family: Family, z: jax.Array, columns: dict[str, Any]) -> jax.Array:
    of_classes = jax.vmap(Family(family.likelihood, family.n_classes).row, (None, 0, None))
    classes = jnp.arange(family.n_classes, dtype=jnp.int32)
    return jnp.exp(jax.vmap(of_classes, (-1, None, -1), -1)(z, classes, columns))


def class_probabilities(family: Family, z: Array, columns: dict[str, Array]) -> Array:
    """Return the probability of each class, in the likelihood's order, for rows of `z`."""
    size = next((size for size in _SIZES if size >= len(z)), _SIZES[-1])
    result = np.empty((len(z), family.n_classes))

    def padded(rows: Array) -> Array:
        block = np.zeros((*rows.shape[1:], size))
        block[..., : len(rows)] = rows.T
        return block

    with jax.enable_x64(), jax.default_device(place("cpu", 0).devices[0]):
        for start in range(0, len(z), size):
            rows = slice(start, start + size)
            block = _class_probabilities(
                family, padded(z[rows]), {name: padded(c[rows]) for name, c in columns.items()}
            )
            result[rows] = np.asarray(block).T[: len(z) - start]
    return result
