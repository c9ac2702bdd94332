"""The training rows, with what was learned from them, as the engine's observations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxlogit.errors import InputError
from jaxlogit.likelihoods.family import TRIALS, Family
from jaxlogit.model.outcome import Outcome, learn_outcome, row_weights
from jaxlogit.model.scoring import row_columns
from jaxlogit.stats.problem import Problem, Totals, build_problem
from jaxlogit.tables.design import Observations
from jaxlogit.tables.encoder import Encoder, MatrixEncoder, learn_encoder
from jaxlogit.tables.encodings import LevelCounts, match_levels
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.recipe import FORMULA, Recipe
from jaxlogit.tables.streams import Mapped
from jaxlogit.tables.table import Table

# Its Hessian then takes 1.2 GB, and a fit holds a few of those.
MAX_COEFFICIENTS = 12_000


@dataclass(frozen=True, eq=False)
class Training:
    """Batches of complete rows, none of them empty. They may be read from disk on each pass."""

    recipe: Recipe
    batches: Sequence[Table]
    encoder: Encoder
    outcome: Outcome
    family: Family
    totals: Totals
    store: Callable[[], Any] = list
    """Makes a sequence that keeps packed rows, in memory or on disk."""

    @cached_property
    def clusters(self) -> tuple[dict[str, int], list[float] | None]:
        """Each cluster's number, and their values if they are numbers."""
        counts = LevelCounts()
        for batch in self.batches:
            counts.add(Scope(batch).column(self.recipe.roles["cluster"]))
        levels, numbers = counts.sorted()
        return {level: place for place, level in enumerate(levels)}, numbers

    def observe(self, table: Table) -> Observations:
        recipe, scope = self.recipe, Scope(table)
        roles, columns = recipe.roles, row_columns(recipe, self.family, scope)
        if self.family.trials:
            y = scope.numbers(recipe.outcome).astype(np.float64)
            columns[TRIALS] = scope.numbers(roles["trials"]).astype(np.float64)
        else:
            y = self.outcome.codes(recipe, table, self.outcome.order)
        return Observations(
            self.encoder.training_design(scope),
            y,
            row_weights(recipe, scope),
            scope.numbers(roles["offset"]) if "offset" in roles else None,
            columns,
            match_levels(scope.column(roles["cluster"]), *self.clusters)
            if "cluster" in roles
            else None,
        )

    @cached_property
    def predictors(self) -> list[str]:
        """The formula behind each linear predictor."""
        further = self.family.likelihood.predictors
        return [*[""] * (self.family.n_predictors - len(further)), *further]

    @cached_property
    def used(self) -> np.ndarray:
        """Whether each predictor has each column."""
        used = np.ones((len(self.predictors), len(self.encoder.names)), bool)
        for mask, predictor in zip(used, self.predictors, strict=True):
            mask[0] = self.encoder.intercepts[predictor]
            for term in self.encoder.terms if len(self.encoder.intercepts) > 1 else ():
                mask[term.positions] = term.predictor == predictor
        return used

    def problem(self) -> Problem:
        """Pack the rows on their device."""
        if self.used.sum() > MAX_COEFFICIENTS:
            widest = max(self.encoder.terms, key=lambda term: len(term.positions))
            raise InputError(
                f"the model has {self.used.sum():,} coefficients, and at most {MAX_COEFFICIENTS:,} "
                f"fit in a Hessian. The widest term is {widest.name!r}, with "
                f"{len(widest.positions):,} columns. Pool rare levels, or leave terms out.",
                FORMULA,
            )
        return build_problem(
            Mapped(self.observe, self.batches),
            self.totals,
            self.family,
            self.used,
            device=self.recipe.settings.solver.device,
            store=self.store,
        )


def learn_training(
    recipe: Recipe,
    batches: Sequence[Table],
    matrix_columns: Sequence[str] | None = None,
    store: Callable[[], Any] = list,
) -> Training:
    """Learn the outcome and the encodings. `matrix_columns` names those of a matrix of predictors."""
    model = recipe.settings.model
    outcome, likelihood, totals = learn_outcome(recipe, batches)
    family = Family(likelihood, len(outcome.classes), trials=model.trials is not None)
    encoder: Encoder
    if matrix_columns is None:
        encoder = learn_encoder(
            recipe, batches, likelihood.intercept, outcome.classes, partial(outcome.codes, recipe)
        )
    else:
        encoder = MatrixEncoder(
            matrix_columns, recipe.formulas[""].intercept and likelihood.intercept
        )
    return Training(recipe, batches, encoder, outcome, family, totals, store)
