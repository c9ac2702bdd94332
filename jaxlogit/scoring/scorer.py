"""From new rows to probabilities."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import xlogy

from jaxlogit.arrays import Array
from jaxlogit.core.devices import in_threads, place
from jaxlogit.design.encoder import MATRIX, Encoder, MatrixEncoder, Unseen
from jaxlogit.design.recipe import Recipe, incomplete_rows
from jaxlogit.design.trained import as_trained
from jaxlogit.errors import InputError
from jaxlogit.estimation.separation.margins import ON_THE_BOUNDARY, closing_offsets
from jaxlogit.likelihoods.family import Family
from jaxlogit.metrics.tally import predicted_classes
from jaxlogit.scoring import within_groups
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Needs, Table
from jaxlogit.training.groups import codes_of, joined, varying
from jaxlogit.training.outcome import Outcome

# Rows are padded to one of these sizes, so that few kernels are ever compiled.
_SIZES = (64, 2048, 32768)
_OUTCOME = "(outcome)"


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
        return self._needs(self.recipe.scoring_expressions())

    @cached_property
    def evaluation_needs(self) -> Needs:
        recipe = self.recipe
        expressions = [*recipe.fitting_expressions(training=False), *filter(None, [recipe.filter])]
        return self._needs(expressions)

    def _needs(self, expressions: list[Expression]) -> Needs:
        needs = self.recipe.needs(expressions, self.encoder.categories)
        return as_trained(needs, self.recipe, self.encoder)

    def inputs(
        self, scope: Scope, vector: Array, unseen: Unseen = "error"
    ) -> tuple[Array, Counter[str]]:
        """Return `z` without the offset, of shape (rows, size), and counts of unseen levels."""
        k, width = self.family.n_predictors, len(self.encoder.names)
        coefficients = vector[: k * width].reshape(k, width).T
        added, counts = self.encoder.averaged(scope, coefficients, unseen)
        z = self.encoder.design(scope, unseen).times(coefficients) + added
        if self.family.n_ancillary:
            z = np.hstack([z, np.tile(vector[k * width :], (len(z), 1))])
        return z, counts

    def scorable(self, tables: Iterable[Table]) -> Iterator[Table]:
        """Yield tables that can each be scored alone: as one, if rows compete within groups."""
        yield from [joined(list(tables))] if self.family.likelihood.relative else tables

    def groups(self, table: Table) -> Array:
        """Number the rows' groups from 0."""
        return codes_of(self.recipe, table)

    def informative(self, table: Table) -> Table:
        """Return complete rows, less the groups of one outcome if the model conditions on that."""
        if not self.family.likelihood.relative:
            return table
        return table.take(varying(self.groups(table), self.outcome.observed(self.recipe, table)))

    def probabilities(
        self, table: Table, unseen: Unseen = "error", observed: bool = False
    ) -> tuple[Array, Counter[str]]:
        """Return each class's probability, NaN where an input is missing, and the unseen levels.

        A conditional model takes each group to have one event, or as many as were `observed`.
        """
        if not self.family.n_classes:
            raise InputError(
                f"the likelihood {self.family.likelihood.name!r} takes its outcome as a number, so "
                "there are no classes to predict. Use `linear_predictors`."
            )
        slices = [table] if self.family.likelihood.relative else table.slices(2 * _SIZES[-1])
        parts = in_threads(partial(self._of_slice, unseen=unseen, observed=observed), slices)
        counts = sum((part[1] for part in parts), Counter[str]())
        return np.concatenate([part[0] for part in parts]), counts

    def predicted(self, table: Table, probabilities: Array) -> Array:
        """Return each row's predicted class, and -1 where an input is missing.

        In a conditional model the events are the likeliest members of each group.
        """
        codes = predicted_classes(probabilities, self.threshold)
        known = ~np.isnan(probabilities[:, 0])
        if self.family.likelihood.relative:
            groups, chances = self.groups(table.take(known)), probabilities[known, 1]
            n_events = np.round(np.bincount(groups, chances))
            # Ties go by lot, since files often list the event first.
            lots = np.argsort(pd.util.hash_array(table.row_numbers()[known]))
            ranks = within_groups.ranks(groups[lots], chances[lots].round(12))
            codes[np.flatnonzero(known)[lots]] = ranks < n_events[groups[lots]]
        codes[~known] = -1
        return codes

    def linear_predictors(self, table: Table, unseen: Unseen = "error") -> dict[str, Array]:
        """Return each linear predictor, with the offset; NaN where an input is missing."""
        complete, scope, z, _ = self._complete_inputs(table, unseen)
        if self.direction is not None:
            z_direction = self.inputs(scope, self.direction, unseen)[0]
            z = np.where(np.abs(z_direction) > ON_THE_BOUNDARY, np.copysign(np.inf, z_direction), z)
        likelihood, k = self.family.likelihood, self.family.n_predictors
        names = ["eta"]
        if likelihood.per_class:
            places = self.outcome.order[not likelihood.symmetric :]
            names = [f"eta_{self.outcome.classes[place]}" for place in places]
        names += [f"eta_{name}" for name in likelihood.predictors]
        result = np.full((k, len(table)), np.nan)
        result[:, complete] = z[:, :k].T
        return dict(zip(names, result, strict=True))

    def log_probabilities(self, table: Table, unseen: Unseen = "error") -> Array:
        """Return the log-probability of each complete row's outcome. A group's rows share its."""
        _, scope, z, _ = self._complete_inputs(table, unseen)
        family, y = self.family, self.outcome.observed(self.recipe, scope.table)
        columns = row_columns(self.recipe, family, scope)
        if family.likelihood.grouped:
            return self._by_group(within_groups.shared_log_probability, scope, z, y, unseen)
        if not family.n_classes:
            return _in_blocks(_log_probabilities, family, z, columns | {_OUTCOME: y}, 1)[:, 0]
        chances = self.probabilities(table, unseen)[0][:, self.outcome.order]
        if family.trials:
            others = scope.numbers(self.recipe.roles["trials"]) - y
            return xlogy(others, chances[:, 0]) + xlogy(y, chances[:, 1])
        return xlogy(1, chances[np.arange(len(y)), y])

    def _complete_inputs(
        self, table: Table, unseen: Unseen
    ) -> tuple[Any, Scope, Array, Counter[str]]:
        """Return the rows that miss no input, their scope, their `z` and their unseen levels."""
        incomplete, _ = incomplete_rows(table, self.recipe.scoring_expressions())
        scope = Scope(table if incomplete is None else table.take(~incomplete))
        with np.errstate(invalid="ignore"):
            z, counts = self.inputs(scope, self.estimates, unseen)
        complete: Any = slice(None) if incomplete is None else ~incomplete
        if isinstance(self.encoder, MatrixEncoder) and not np.isfinite(z).all():
            known = ~scope.table.missing_in_matrix(MATRIX)
            complete = np.arange(len(table))[complete][known]
            scope, z = Scope(scope.table.take(known)), z[known]
        if offset := self.recipe.roles.get("offset"):
            z[:, 0] += scope.numbers(offset)
        return complete, scope, z, counts

    def _of_slice(self, table: Table, unseen: Unseen, observed: bool) -> tuple[Array, Counter[str]]:
        result = np.full((len(table), self.family.n_classes), np.nan)
        complete, scope, z, counts = self._complete_inputs(table, unseen)
        if self.family.likelihood.relative:
            y = self.outcome.observed(self.recipe, scope.table) if observed else None
            chances = self._by_group(within_groups.event_chances, scope, z, y, unseen).clip(0, 1)
            probabilities = np.column_stack([1 - chances, chances])
        else:
            columns = row_columns(self.recipe, self.family, scope)
            probabilities = class_probabilities(self.family, z, columns)
            if self.direction is not None:
                self._take_limit(probabilities, z, self.inputs(scope, self.direction, unseen)[0])
        if not self.family.concave and (undefined := np.isnan(probabilities).any(axis=1)).any():
            row = int(undefined.argmax())
            raise InputError(
                f"{scope.table.locate(row)}: the likelihood {self.family.likelihood.name!r} is not "
                f"defined at eta = {z[row, 0]:.4g}. Correct the row, or the likelihood's tails."
            )
        if self.outcome.baseline:
            probabilities = probabilities[:, np.argsort(self.outcome.order)]
        result[complete] = probabilities
        return result, counts

    def _by_group(
        self, of: within_groups.OfGroup, scope: Scope, z: Array, y: Array | None, unseen: Unseen
    ) -> Array:
        """Return what `of` gives each row. Without `y`, each group has one event."""
        codes = self.groups(scope.table)
        if (
            y is None
        ):  # any member would do, but with the likeliest no small chance is lost to rounding
            y = within_groups.ranks(codes, z[:, 0]) == 0
        if self.direction is not None:
            z_direction = self.inputs(scope, self.direction, unseen)[0][:, 0]
            z[:, 0] += within_groups.limit_offsets(codes, z_direction, ON_THE_BOUNDARY)
        columns = row_columns(self.recipe, self.family, scope)
        return within_groups.by_group(of, self.family, z, y, columns, codes)

    def _take_limit(self, probabilities: Array, z: Array, z_direction: Array) -> None:
        """Replace probabilities by their limits as `z` goes to infinity along `z_direction`."""
        for outcome, contrast in enumerate(self.family.contrasts):
            margins = z_direction @ contrast.T
            closed, lost = margins > ON_THE_BOUNDARY, (margins < -ON_THE_BOUNDARY).any(axis=1)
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


@partial(jax.jit, static_argnums=0)
def _log_probabilities(family: Family, z: jax.Array, columns: dict[str, Any]) -> jax.Array:
    return jax.vmap(family.row, -1)(z, columns[_OUTCOME], columns)[None]


def class_probabilities(family: Family, z: Array, columns: dict[str, Array]) -> Array:
    """Return the probability of each class, in the likelihood's order, for rows of `z`."""
    return _in_blocks(_class_probabilities, family, z, columns, family.n_classes)


def _in_blocks(
    kernel: Any, family: Family, z: Array, columns: dict[str, Array], width: int
) -> Array:
    size = next((size for size in _SIZES if size >= len(z)), _SIZES[-1])
    result = np.empty((len(z), width))

    def padded(rows: Array) -> Array:
        block = np.zeros((*rows.shape[1:], size))
        block[..., : len(rows)] = rows.T
        return block

    with jax.enable_x64(), jax.default_device(place("cpu", 0).devices[0]):
        for start in range(0, len(z), size):
            rows = slice(start, start + size)
            block = kernel(
                family, padded(z[rows]), {name: padded(c[rows]) for name, c in columns.items()}
            )
            result[rows] = np.asarray(block).T[: len(z) - start]
    return result
