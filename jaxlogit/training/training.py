"""The training rows, with what was learned from them, as the engine's observations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from jaxlogit import hosts
from jaxlogit.arrays import Array
from jaxlogit.core.packing import power_of_two
from jaxlogit.design.encoder import Encoder, MatrixEncoder, learn_encoder
from jaxlogit.design.encodings import LevelCounts, match_levels
from jaxlogit.design.matrix import Observations
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError
from jaxlogit.estimation.problem import Problem, Totals, build_problem
from jaxlogit.likelihoods import check_likelihood
from jaxlogit.likelihoods.builtin import is_built_in
from jaxlogit.likelihoods.family import TRIALS, Family
from jaxlogit.records import GroupCounts
from jaxlogit.scoring.scorer import row_columns
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.streams import Mapped
from jaxlogit.tables.table import Table
from jaxlogit.training.constraints import constrain, goes_matrix_free
from jaxlogit.training.groups import learn_groups
from jaxlogit.training.outcome import Outcome, learn_outcome, row_weights

_conforming: set[Family] = set()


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
    group_counts: GroupCounts | None = None

    def _levels(self, role: str) -> tuple[dict[str, int], list[float] | None]:
        counts = LevelCounts()
        for batch in self.batches:
            counts.add(Scope(batch).column(self.recipe.roles[role]))
        levels, numbers = hosts.merged(counts).sorted()
        return {level: place for place, level in enumerate(levels)}, numbers

    @cached_property
    def groups(self) -> tuple[dict[str, int], list[float] | None]:
        return self._levels("group")

    @cached_property
    def clusters(self) -> tuple[dict[str, int], list[float] | None]:
        """Each cluster's number, and their values if they are numbers. Groups are the default."""
        return self._levels("cluster") if "cluster" in self.recipe.roles else self.groups

    def observe(self, table: Table) -> Observations:
        recipe, scope = self.recipe, Scope(table)
        roles, columns = recipe.roles, row_columns(recipe, self.family, scope)
        if self.family.trials:
            columns[TRIALS] = scope.numbers(roles["trials"]).astype(np.float64)
        clusters: Array | None = None
        groups: Array | None = None
        if "group" in roles:
            clusters = groups = match_levels(scope.column(roles["group"]), *self.groups)
        if "cluster" in roles:
            clusters = match_levels(scope.column(roles["cluster"]), *self.clusters)
        return Observations(
            self.encoder.training_design(scope),
            self.outcome.observed(recipe, table),
            row_weights(recipe, scope),
            scope.numbers(roles["offset"]) if "offset" in roles else None,
            columns,
            clusters,
            None if groups is None else groups.astype(np.int64),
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

    @cached_property
    def entries(self) -> Array:
        """The entries of the whole vector that are reported."""
        ancillary = np.ones(self.family.n_ancillary, bool)
        return np.flatnonzero(np.append(self.used, ancillary))

    @cached_property
    def labels(self) -> tuple[list[str], list[str]]:
        """The class and the term of each entry of the whole vector."""
        family, outcome, names = self.family, self.outcome, self.encoder.names
        likelihood = family.likelihood
        own = [outcome.classes[place] for place in outcome.order[not likelihood.symmetric :]]
        if not likelihood.per_class:
            own = own[:1] if likelihood.outcomes == "binary" and not likelihood.grouped else [""]
        ancillary = []
        for parameter, part in family.parameter_slices.items():
            if part == family.cutpoints:
                ancillary += ["|".join(pair) for pair in pairwise(outcome.classes)]
            elif parameter.is_vector:
                ancillary += [f"{parameter.name}[{i}]" for i in range(part.stop - part.start)]
            else:
                ancillary.append(parameter.name)
        classes = [name for name in (*own, *likelihood.predictors) for _ in names]
        return classes + [""] * len(ancillary), names * family.n_predictors + ancillary

    def problem(self) -> Problem:
        """Pack the rows on their device."""
        settings = self.recipe.settings
        matrix_free = goes_matrix_free(settings, self.encoder, int(self.used.sum()))
        problem = build_problem(
            Mapped(self.observe, self.batches),
            self.totals,
            self.family,
            self.used,
            device=settings.solver.device,
            store=self.store,
            shrunk=bool(settings.model.bounds),
            examine=not (matrix_free or settings.model.shrunk),
        )
        return constrain(problem, settings, self.encoder, matrix_free)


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
    if not is_built_in(likelihood) and family not in _conforming:
        _check_conformance(recipe, batches[0], outcome, family)
    encoder: Encoder
    if matrix_columns is None:
        encoder = learn_encoder(
            recipe, batches, likelihood.intercept, outcome.classes, partial(outcome.codes, recipe)
        )
    else:
        encoder = MatrixEncoder(
            matrix_columns, recipe.formulas[""].intercept and likelihood.intercept
        )
    if not likelihood.grouped:
        return Training(recipe, batches, encoder, outcome, family, totals, store)
    # The encodings know the levels of dropped groups too, so that those rows can be scored.
    grouped = learn_groups(recipe, batches, outcome, likelihood.relative, store)
    if likelihood.relative and grouped.most_events > 1 and not family.counts_events:
        raise InputError(
            f"a group has {grouped.most_events} events, and the likelihood {likelihood.name!r} takes "
            "one in each. Correct the groups, or give it the keyword `most_events`.",
            "model.group",
        )
    family = replace(family, most_events=power_of_two(grouped.most_events))
    return Training(
        recipe, grouped.batches, encoder, outcome, family, grouped.totals, store, grouped.counts
    )


def _check_conformance(recipe: Recipe, batch: Table, outcome: Outcome, family: Family) -> None:
    """Try a user's likelihood on the first row, which is all that is known of its domain."""
    row = next(batch.slices(1))
    columns = {name: cell[0] for name, cell in row_columns(recipe, family, Scope(row)).items()}
    outcomes = outcome.observed(recipe, row).tolist()
    check_likelihood(
        family.likelihood, n_classes=family.n_classes, outcomes=outcomes, columns=columns
    )
    _conforming.add(family)
