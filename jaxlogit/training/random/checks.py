"""Refuses random effects that the rows cannot determine, or that cannot be integrated."""

from dataclasses import dataclass

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import FormulaEncoder
from jaxlogit.design.formula import FORMULA
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError, listing
from jaxlogit.estimation.random.grouping import Grouping
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.latent.quadrature import MOST_PRODUCT_DIMENSIONS
from jaxlogit.likelihoods.units import MatchedSet, varies_within
from jaxlogit.settings import Settings
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.training.groups import codes_of
from jaxlogit.training.outcome import Outcome
from jaxlogit.training.row_values import outcome_columns, row_weights

# The effects of all factors but the largest share a dense matrix, of which a fit holds five.
MOST_CROSSED_EFFECTS = 8_000
_MOST_POINTS = 100_000
_DEPENDENT = 1e-12
_KEY = "model.integration"


def require_whole_sets(recipe: Recipe, batch: Table, factor: str, codes: Array) -> None:
    if (faulty := varies_within(codes_of(recipe, batch), codes)).any():
        raise InputError(
            f"{batch.locate(int(faulty.argmax()))}: {factor!r} varies within a group of "
            f"{recipe.roles['group'].text!r}. A group must lie in one level of {factor!r}: if groups "
            "are numbered afresh for each, derive a column that joins the two.",
            "model.group",
        )


class _Variation:
    """Notices whether values differ within any group, whose rows may lie in several batches."""

    def __init__(self, n_groups: int) -> None:
        self.one, self.found = np.full(n_groups, np.nan), False

    def add(self, codes: Array, values: Array) -> None:
        if not self.found:
            new = np.isnan(self.one[codes])
            self.one[codes[new]] = values[new]
            self.found = bool((self.one[codes] != values).any())


@dataclass(frozen=True, eq=False)
class GroupedSample:
    """The training rows with their groups."""

    recipe: Recipe
    batches: Batches[Table]
    encoder: FormulaEncoder
    outcome: Outcome
    family: Family
    grouping: Grouping

    def group_weights(self) -> Array | None:
        """Return sampling weights as those of the outermost groups, with a mean of 1 over the rows."""
        if not self.recipe.settings.model.sampled:
            return None
        weights = np.concatenate(self.batches.collect(lambda b: row_weights(self.recipe, Scope(b))))
        return self.grouping.of_clusters(weights, "sampling weights") / weights.mean()

    def checked_moments(self) -> tuple[Array, Array]:
        """Return the mean products of the effects' columns, and the largest size of each."""
        grouping, effects, recipe = self.grouping, self.grouping.effects, self.recipe
        for name, n_levels in zip(effects.factors, grouping.counts, strict=True):
            if n_levels < 2:
                raise InputError(
                    f"{name!r} has one level in all fitted rows, so it has no variance between levels. "
                    "Remove its random term, or name another column.",
                    FORMULA,
                )
        encoder = self.encoder.only({f for term in self.encoder.random_terms for f in term.factors})
        picking = np.equal.outer(np.arange(len(encoder.names)), effects.columns) * 1.0
        slopes = [_Variation(grouping.counts[effect.factor]) for effect in effects.effects]
        outcomes = [_Variation(n_levels) for n_levels in grouping.counts]
        sizes = [np.zeros(n_levels) for n_levels in grouping.counts]
        products, largest = np.zeros((len(effects),) * 2), np.zeros(len(effects))
        for batch, first in zip(self.batches, self.batches.first_rows, strict=True):
            scope, codes = Scope(batch), [own[first : first + len(batch)] for own in grouping.codes]
            values = encoder.training_design(scope).times(picking)
            if "group" in recipe.roles:
                for name, own in zip(effects.factors, codes, strict=True):
                    require_whole_sets(recipe, batch, name, own)
                values = self.family.unit.identified_part(values, codes_of(recipe, batch))
            products += values.T @ values
            largest = np.maximum(largest, np.abs(values).max(axis=0))
            for effect, variation, column in zip(effects.effects, slopes, values.T, strict=True):
                if effect.column:
                    variation.add(codes[effect.factor], column)
            if self.outcome.classes:
                self._add_outcomes(batch, codes, outcomes, sizes)
        if self.outcome.classes and not isinstance(self.family.unit, MatchedSet):
            self._require_both_outcomes(outcomes, sizes)
        self._require_variation(slopes)
        predictors = np.array([effect.predictor for effect in effects.effects])
        moments = products / self.batches.n_rows * (predictors == predictors[:, None])
        self._require_independent(moments)
        return moments, largest

    def _add_outcomes(
        self, batch: Table, codes: list[Array], outcomes: list[_Variation], sizes: list[Array]
    ) -> None:
        scope, response = Scope(batch), self.family.response
        columns, cases = outcome_columns(self.recipe, scope), np.ones(len(batch))
        sole = response.sole_class(self.outcome.observed(self.recipe, batch), columns)
        weights = None if self.recipe.settings.model.sampled else row_weights(self.recipe, scope)
        for factor in (weights, response.trials(columns)):
            cases *= 1.0 if factor is None else factor
        for own, variation, size in zip(codes, outcomes, sizes, strict=True):
            variation.add(own, sole)
            variation.found |= bool((sole < 0).any())
            size += np.bincount(own, cases, len(size))

    def _require_both_outcomes(self, outcomes: list[_Variation], sizes: list[Array]) -> None:
        for name, variation, size in zip(
            self.grouping.effects.factors, outcomes, sizes, strict=True
        ):
            if size.max() <= 1:
                raise InputError(
                    f"each level of {name!r} has one row, and one outcome cannot show how much levels "
                    "differ. Name a column whose levels have several rows, or remove the random term.",
                    FORMULA,
                )
            if not variation.found:
                raise InputError(
                    f"the outcome never varies within a level of {name!r}, so the variance between "
                    "levels is infinite. Fit one row for each level, or remove the random term and "
                    f"set `inference: {{covariance: cluster, cluster: {name}}}`.",
                    FORMULA,
                )

    def _require_variation(self, slopes: list[_Variation]) -> None:
        effects = self.grouping.effects
        in_sets = isinstance(self.family.unit, MatchedSet)
        for effect, variation in zip(effects.effects, slopes, strict=True):
            if effect.column and not variation.found:
                within = (
                    self.recipe.roles["group"].text if in_sets else effects.factors[effect.factor]
                )
                raise InputError(
                    f"{self.encoder.names[effect.column]!r} never varies within a level of {within!r}, "
                    "so no level has a slope of its own in it. Take it out of the random term.",
                    FORMULA,
                )

    def _require_independent(self, moments: Array) -> None:
        """Refuse effects that do the same work: in one factor, or in two with the same groups."""
        grouping, effects = self.grouping, self.grouping.effects
        factors = np.array([effect.factor for effect in effects.effects])
        alike = np.array(grouping.counts)[factors] if grouping.parents else factors
        for key in np.unique(alike):
            own = np.flatnonzero(alike == key)
            scales = np.sqrt(moments.diagonal()[own])
            values, vectors = np.linalg.eigh(moments[np.ix_(own, own)] / scales / scales[:, None])
            if values[0] < _DEPENDENT:
                involved = [effects.effects[e] for e in own[np.abs(vectors[:, 0]) > 1e-4]]
                names = [
                    f"{self.encoder.names[e.column]} | {effects.factors[e.factor]}"
                    for e in involved
                ]
                raise InputError(
                    f"the random effects {listing(names)} do the same work in the same groups, so "
                    "their variances cannot be told apart. Remove one. `(0 + x | g)` has no intercept.",
                    FORMULA,
                )


def check_integration(settings: Settings, grouping: Grouping, streamed: bool) -> int | None:
    """Return the points that the settings ask for: 1 for Laplace's method, and None to choose."""
    effects, points = grouping.effects, settings.model.points
    sizes = [own.stop - own.start for own in effects.of_factors]
    if grouping.parents is None and points not in (None, 1):
        raise InputError(
            f"the factors {listing(effects.factors)} are crossed, so the likelihood is one integral "
            "over all their levels, which points cannot cover. Use `laplace`, or nest the factors as "
            "in `(1 | region/clinic)`.",
            _KEY,
        )
    if grouping.parents is not None and points != 1:
        along = [1 if size > MOST_PRODUCT_DIMENSIONS else size for size in sizes]
        if points and points ** sum(along) > _MOST_POINTS:
            raise InputError(
                f"{points} points in each of {sum(along)} dimensions are too many. Use `auto`.",
                _KEY,
            )
        return points
    why = "Laplace's approximation, which crossed factors need," if points is None else "`laplace`"
    if effects.signs.any():
        raise InputError(f"{why} takes no lognormal coefficient. Make it normal.", _KEY)
    if streamed:
        raise InputError(
            f"{why} needs all the rows in memory. Raise the limit, or fit fewer rows.",
            "solver.memory_limit",
        )
    n_effects = np.multiply(sizes, grouping.counts)
    if (dense := int(n_effects.sum() - n_effects.max())) > MOST_CROSSED_EFFECTS:
        largest = effects.factors[int(n_effects.argmax())]
        raise InputError(
            f"the factors other than {largest!r} have {dense:,} effects, and {why} would need about "
            f"{40 * dense**2 / 1e9:.0f} GB of memory. The limit is {MOST_CROSSED_EFFECTS:,}. "
            "Pool their levels, drop a random slope, or absorb the factors with `y ~ x | a + b`.",
            FORMULA,
        )
    return 1
