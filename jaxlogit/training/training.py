"""The training rows, with what was learned from them, as the engine's observations."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import Encoder, FormulaEncoder, MatrixEncoder, learn_encoder
from jaxlogit.design.groups.factors import GroupingFactor
from jaxlogit.design.matrix import Observations
from jaxlogit.design.recipe import Recipe
from jaxlogit.estimation.problem import Problem, Totals, build_problem
from jaxlogit.likelihoods import check_likelihood
from jaxlogit.likelihoods.builtin import is_built_in
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.freezing import frozen
from jaxlogit.likelihoods.layout import ParameterLayout, layout_of
from jaxlogit.records import GroupCounts, ResultTable
from jaxlogit.runtime import claim_jax
from jaxlogit.settings import Settings
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.training.absorbed import Absorbed, learn_absorbed
from jaxlogit.training.constraints import constrain, goes_matrix_free
from jaxlogit.training.event_rate import sampling_offset
from jaxlogit.training.groups import learn_groups
from jaxlogit.training.non_proportional import columns_by_predictor, with_partial_odds
from jaxlogit.training.outcome import Outcome, count_totals, learn_outcome
from jaxlogit.training.prepared import Prepared
from jaxlogit.training.random.groups import RandomGroups, learn_random_groups
from jaxlogit.training.random.segments import SegmentUnits, learn_segment_units
from jaxlogit.training.row_values import outcome_columns, row_columns, row_offsets, row_weights

_conforming: deque[Family] = deque(maxlen=100)


@dataclass(frozen=True, eq=False)
class Training:
    """Batches of complete rows, none of them empty, and all that a fit learns before it starts."""

    recipe: Recipe
    batches: Batches[Table]
    encoder: Encoder
    outcome: Outcome
    family: Family
    totals: Totals
    weight_scale: float = 1.0
    """What brings sampling weights to a mean of 1, so that no result depends on their scale."""
    group_counts: GroupCounts | None = None
    numberings: dict[str, GroupingFactor] = field(default_factory=dict)
    """For the roles `group` and `cluster`, the same in all batches and processes."""
    random: RandomGroups | None = None
    absorbed: Absorbed | None = None
    segments: SegmentUnits | None = None

    selection: ResultTable | None = None
    """The steps of `model.select`."""

    @cached_property
    def sampling_offset(self) -> float:
        return sampling_offset(self.recipe, self.family, self.totals)

    def offsets(self, scope: Scope) -> Array | None:
        offsets = row_offsets(self.recipe, scope)
        if not self.sampling_offset:
            return offsets
        return np.full(len(scope.table), self.sampling_offset) + (0 if offsets is None else offsets)

    copies: Mapping[str, "Training"] = field(default_factory=dict, kw_only=True)
    """Each imputed copy's training by its name, where there are several. This is the first one's."""

    @property
    def settings(self) -> Settings:
        return self.recipe.settings

    @property
    def layout(self) -> ParameterLayout:
        return layout_of(self.family, len(self.encoder.names))

    @property
    def n_clusters(self) -> int | None:
        """The number of clusters, or else of groups. None where each row stands alone."""
        if self._clusters_are_latent_groups:
            return len(self.latent_groups or ())
        numbering = self.numberings.get("cluster") or self.numberings.get("group")
        return len(numbering) if numbering else None

    @property
    def latent_groups(self) -> GroupingFactor | None:
        """The outermost groups whose rows share random effects or a segment."""
        if self.random:
            return self.random.factors[0]
        return self.segments.factor if self.segments and self.recipe.groupings else None

    @property
    def _clusters_are_latent_groups(self) -> bool:
        """Whether the independent units are the `latent_groups`, and a covariance wants them."""
        settings = self.settings
        wanted = settings.inference.covariance not in ("model", "none") or settings.model.sampled
        return self.latent_groups is not None and wanted and "cluster" not in self.numberings

    def weights(self, scope: Scope) -> Array | None:
        weights = row_weights(self.recipe, scope)
        return weights if weights is None or self.weight_scale == 1 else weights * self.weight_scale

    def observe(self, table: Table) -> Observations:
        recipe, scope = self.recipe, Scope(table)
        numbered = {role: numbering.codes(table) for role, numbering in self.numberings.items()}
        groups = numbered.get("group")
        if self.latent_groups and self._clusters_are_latent_groups:
            numbered["cluster"] = self.latent_groups.codes(table)
        return Observations(
            self.encoder.training_design(scope),
            self.outcome.observed(recipe, table),
            self.weights(scope),
            self.offsets(scope),
            row_columns(recipe, self.family, scope) | outcome_columns(recipe, scope),
            numbered.get("cluster", groups),
            None if groups is None else groups.astype(np.int64),
        )

    @cached_property
    def used(self) -> Array:
        """Whether each predictor has each column."""
        encoder, formulas = self.encoder, self.layout.formulas
        if self.family.partial_odds:
            return columns_by_predictor(
                encoder, self.settings.model.non_proportional, len(formulas)
            )
        used = np.ones((len(formulas), len(encoder.names)), bool)
        for mask, formula in zip(used, formulas, strict=True):
            mask[0] = encoder.intercepts[formula]
            if len(encoder.intercepts) > 1:
                for term in encoder.terms:
                    mask[term.positions] = term.predictor == formula
                for term in encoder.random_terms:
                    mask[term.positions] = False
        return used

    @cached_property
    def reported(self) -> Array:
        """The indices of the parameters that the model has, aliased or not."""
        return np.flatnonzero(self.layout.join(self.used, True))

    @cached_property
    def labels(self) -> tuple[list[str], list[str]]:
        """The class and the term of each parameter."""
        return self.layout.labels(self.outcome.baseline_first, self.encoder.names)

    @cached_property
    def learned(self) -> Array:
        """Whether each parameter's column was learned from the outcome, or chosen by it."""
        mask = np.full(self.layout.size, self.selection is not None)
        mask[self.layout.indices_of(self.encoder.supervised_columns)] = True
        return mask

    def describe(self, indices: Array) -> list[str]:
        """Return parameters as a message names them."""
        (classes, terms), several = self.labels, self.family.n_predictors > 1
        return [
            f"{terms[i]} ({classes[i]})" if several and classes[i] else terms[i] for i in indices
        ]

    def problem(self) -> Problem:
        """Pack the rows on their device."""
        settings = self.settings
        if self.absorbed:
            observed = self.batches.map(self.observe, self.batches.sizes)
            return self.absorbed.problem(settings, observed, self.totals, self.family, self.used)
        matrix_free = goes_matrix_free(settings, self.encoder, int(self.used.sum()))
        problem = build_problem(
            self.batches.map(self.observe, self.batches.sizes),
            self.totals,
            self.family.plain,
            self.used[: self.family.plain.n_predictors],
            device="cpu" if self.family.is_latent else settings.solver.device,
            shrunk=bool(settings.model.bounds),
            examine=not (matrix_free or settings.model.shrunk),
        )
        return constrain(problem, settings, self.encoder, matrix_free)


def learn_training(prepared: Prepared) -> Training:
    """Learn the outcome, the encodings and the groups."""
    recipe, batches = prepared.recipe, prepared.batches
    outcome, family, totals = learn_outcome(recipe, batches)
    if not is_built_in(family.likelihood):
        family = _checked_and_frozen(recipe, batches[0], outcome, family)
    family = with_partial_odds(family, recipe)
    encoder, group_counts = _learn_encoder(prepared, outcome, family.likelihood.intercept), None
    absorbed = None
    if recipe.absorbed:
        batches, totals, absorbed = learn_absorbed(recipe, batches, outcome, family, totals)
    if "group" in recipe.roles:
        # The encodings know the levels of dropped groups too, so that those rows can be scored.
        batches, family, group_counts = learn_groups(recipe, batches, outcome, family)
        class_rows = _class_rows(recipe, batches, outcome) if outcome.classes else None
        totals = replace(count_totals(recipe, batches, outcome, family), class_rows=class_rows)
    random = segments = None
    if recipe.random_terms:
        assert isinstance(encoder, FormulaEncoder)
        batches, random = learn_random_groups(recipe, batches, encoder, outcome, family)
        family = replace(family, random=random.grouping.effects)
    if chosen := recipe.settings.model.segments:
        batches, segments = learn_segment_units(recipe, batches, encoder)
        family = replace(family, segments=chosen.count)
    scale = totals.n_rows / totals.weight if recipe.settings.model.sampled else 1.0
    totals = replace(
        totals, weight=totals.weight * scale, class_weights=totals.class_weights * scale
    )
    numberings: dict[str, GroupingFactor] = {
        role: GroupingFactor.of(role, [recipe.roles[role]], batches)
        for role in ("group", "cluster")
        if role in recipe.roles
    }
    return Training(
        recipe,
        batches,
        encoder,
        outcome,
        family,
        totals,
        scale,
        group_counts,
        numberings,
        random,
        absorbed,
        segments,
    )


def _learn_encoder(prepared: Prepared, outcome: Outcome, intercept: bool) -> Encoder:
    recipe = prepared.recipe
    if prepared.encoder:
        return prepared.encoder
    if prepared.matrix_columns is not None:
        return MatrixEncoder(prepared.matrix_columns, recipe.formulas[""].intercept and intercept)
    class_codes = partial(outcome.codes, recipe)
    return learn_encoder(recipe, prepared.batches, intercept, outcome.classes, class_codes)


def _class_rows(recipe: Recipe, batches: Batches[Table], outcome: Outcome) -> Array:
    count = len(outcome.classes)
    return batches.sum(lambda batch: np.bincount(outcome.observed(recipe, batch), minlength=count))


def _checked_and_frozen(recipe: Recipe, batch: Table, outcome: Outcome, family: Family) -> Family:
    """Try a user's likelihood on the first row, which is all that is known of its domain."""
    claim_jax()
    with suppress(Exception):  # whatever is wrong with it, the check says it better
        if (now := frozen(family)) in _conforming:
            return now
    row = next(batch.slices(1))
    columns = {name: cell[0] for name, cell in row_columns(recipe, family, Scope(row)).items()}
    outcomes = outcome.observed(recipe, row).tolist()
    check_likelihood(
        family.likelihood, n_classes=family.n_classes, outcomes=outcomes, columns=columns
    )
    _conforming.append(family := frozen(family))
    return family
