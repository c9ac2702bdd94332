"""Scoring with random effects: a probability is averaged over what is known of a row's levels."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.special import logsumexp

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import Unseen
from jaxlogit.design.groups.factors import with_optional
from jaxlogit.estimation.separation.margins import ON_THE_BOUNDARY
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.latent.quadrature import adaptive_rule, population_rule
from jaxlogit.likelihoods.latent.random_effects import RandomEffects
from jaxlogit.scoring import within_groups
from jaxlogit.scoring.group_scorers import GroupScorer, MatchedSetScorer
from jaxlogit.scoring.latent.level_effects import LevelEffects, normal_roots
from jaxlogit.scoring.probabilities import class_log_probabilities, outcome_log_probabilities
from jaxlogit.scoring.scorer import Prediction, RowInputs, Scorer, ScoringDesign
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Needs, Table
from jaxlogit.training.row_values import row_columns

_MOST_CELLS = 2**20
_POINTS_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class RandomScorer(Scorer):
    """A level that training saw has its posterior, and any other row has the population."""

    levels: LevelEffects = field(kw_only=True)

    @property
    def effects(self) -> RandomEffects:
        assert self.family.random is not None
        return self.family.random

    def for_population(self) -> Scorer:
        return replace(self, levels=replace(self.levels, ignored=True))

    def _needs(self, expressions: list[Expression]) -> Needs:
        whole = super()._needs([*expressions, *self.recipe.groupings])
        return with_optional(super()._needs(expressions), whole)

    def _effect_columns(self, inputs: RowInputs) -> Array:
        picking = np.equal.outer(np.arange(self.layout.width), self.effects.columns) * 1.0
        return ScoringDesign(self.encoder, inputs.scope, "average").times(picking)

    def _averaged(
        self, inputs: RowInputs, of: Callable[[Array, Array], Array], width: int
    ) -> Array:
        """Return the log of the mean of exp(`of`), which takes `z` and the row of each, in `width`."""
        family, effects = self.family.plain, self.effects
        moved = effects.predictors
        placed, columns = (
            effects.on_predictors(family.n_predictors)[moved],
            self._effect_columns(inputs),
        )
        codes, result = (
            self.levels.known_levels(inputs.scope.table),
            np.empty((width, len(columns))),
        )
        step = max(1, _MOST_CELLS // (self.levels.most_points * len(effects) ** 2))
        for start in range(0, len(columns), step):
            for rows, mixture in self.levels.mixtures(effects, codes[:, start : start + step]):
                rows = rows + start
                loadings = (columns[rows, None] * placed) @ self.levels.posterior.root
                shifts, roots = (
                    loadings @ mixture.points,
                    loadings @ mixture.covariances @ loadings.mT,
                )
                spread = min(math.ceil(np.sqrt(max(roots.max(), 0.0))), 40)
                rule = (
                    population_rule(len(moved), spread) if spread else adaptive_rule(len(moved), 1)
                )
                roots, count = normal_roots(roots), shifts.shape[2] * rule.size
                for part in np.array_split(
                    np.arange(len(rows)), -(-len(rows) * count // _MOST_CELLS)
                ):
                    each = shifts[part, :, :, None] + (roots[part] @ rule.points[0])[:, :, None]
                    z = inputs.z[: family.size, rows[part]].repeat(count, axis=1)
                    z[moved] += each.swapaxes(0, 1).reshape(len(moved), -1)
                    values = of(z, rows[part].repeat(count)).reshape(width, len(part), count)
                    weights = mixture.log_weights[part, :, None] + rule.log_weights[0]
                    result[:, rows[part]] = logsumexp(values + weights.reshape(-1, count), axis=2)
        return result

    def _class_log_probabilities(self, inputs: RowInputs, y: Array | None) -> Array:
        family, along = self.family.plain, inputs.z_direction
        columns = row_columns(self.recipe, family, inputs.scope)

        def of(z: Array, rows: Array) -> Array:
            own = {name: column[rows] for name, column in columns.items()}
            direction = None if along is None else along[: family.size, rows]
            return class_log_probabilities(family, z, own, direction)

        return np.minimum(self._averaged(inputs, of, family.n_classes), 0.0)

    def _outcome_log_probabilities(self, inputs: RowInputs, y: Array) -> Array:
        family = self.family.plain
        columns = row_columns(self.recipe, family, inputs.scope)

        def of(z: Array, rows: Array) -> Array:
            return outcome_log_probabilities(
                family, z, y[rows], {n: c[rows] for n, c in columns.items()}
            )

        return self._averaged(inputs, of, 1)[0]

    def linear_predictors(self, table: Table, unseen: Unseen = "error") -> Prediction:
        """Add the mean of each row's effects."""
        fixed, inputs = super().linear_predictors(table, unseen), self.row_inputs(table, unseen)
        effects, root = self.effects, self.levels.posterior.root
        means, _, covariances = self.levels.normal(
            effects, self.levels.known_levels(inputs.scope.table)
        )
        variances = ((root @ covariances) * root).sum(axis=2)
        coefficients = self._coefficients(means[..., 0] @ root.T + effects.signs**2 * variances / 2)
        added = self._effect_columns(inputs) * coefficients
        fixed.values[inputs.rows] += added @ effects.on_predictors(self.family.n_predictors).T
        return fixed

    def _coefficients(self, normal: Array, estimates: Array | None = None) -> Array:
        """Return what normal effects, along the last axis, add to the fixed coefficients."""
        signs, result = self.effects.signs, normal.copy()
        means = (self.estimates if estimates is None else estimates)[self.layout.lognormal_means]
        result[..., signs != 0] = (
            signs[signs != 0] * np.exp(means + normal[..., signs != 0]) - means
        )
        return result


def _summed_over_points(of: Any, family: Family, z: Any, y: Any, present: Any, columns: Any) -> Any:
    """`z` is of shape (members, size + 1, points), and ends with each point's weight."""
    each = jax.vmap(lambda z: of(family, z, y, present, columns), 2, 1)(z[:, :-1])
    return (each * z[:, -1]).sum(axis=1)


def _mean_chances(family: Family, *arguments: Any) -> Any:
    return _summed_over_points(within_groups.event_chances, family, *arguments)


def _probability(family: Family, z: Any, y: Any, present: Any, columns: Any) -> Any:
    return jax.numpy.full(len(y), jax.numpy.exp(family.group(z, y, present, columns)))


def _mean_probability(family: Family, *arguments: Any) -> Any:
    return _summed_over_points(_probability, family, *arguments)


def mixed_by_group(
    of: within_groups.OfGroup,
    scorer: GroupScorer,
    inputs: RowInputs,
    y: Array,
    blocks: Iterable[Array],
    family: Family,
) -> Array:
    """Average a group's chances or its probability over points, which come in `blocks` of `z`."""
    codes, columns = (
        scorer.groups(inputs.scope.table),
        row_columns(scorer.recipe, family, inputs.scope),
    )
    is_chance = of is within_groups.event_chances
    mean = partial(
        within_groups.by_group, _mean_chances if is_chance else _mean_probability, family
    )
    total = sum(mean(z, y, columns, codes) for z in blocks)
    with np.errstate(divide="ignore"):
        return np.asarray(total if is_chance else np.log(total) / np.bincount(codes)[codes])


@dataclass(frozen=True, eq=False)
class RandomGroupScorer(GroupScorer, RandomScorer):
    """The members of a group share their effects, whose posterior is taken to be normal."""

    def _by_group(self, of: within_groups.OfGroup, inputs: RowInputs, y: Array) -> Array:
        return mixed_by_group(of, self, inputs, y, self._blocks(inputs), self.family.plain)

    def _rule(self, all_known: bool) -> tuple[Array, Array]:
        size = len(self.effects)
        if size <= 2 and not all_known:
            rule = population_rule(size, min(self.effects.spread, 8))
        else:
            rule = adaptive_rule(
                size, {1: 15, 2: 8, 3: 5 if all_known else 10}.get(size, 128 if all_known else 1024)
            )
        return rule.points[0], np.exp(rule.log_weights[0])

    def _blocks(self, inputs: RowInputs) -> Iterator[Array]:
        family, effects, root = self.family.plain, self.effects, self.levels.posterior.root
        codes, z = self.levels.known_levels(inputs.scope.table), inputs.z[: family.size].T.copy()
        if inputs.z_direction is not None:
            groups = self.groups(inputs.scope.table)
            z[:, 0] += within_groups.limit_offsets(groups, inputs.z_direction[0], ON_THE_BOUNDARY)
        distinct, places = np.unique(codes, axis=1, return_inverse=True)
        means, _, covariances = self.levels.normal(effects, distinct)
        roots, columns = root @ normal_roots(covariances), self._effect_columns(inputs)
        loadings = columns[:, None] * effects.on_predictors(family.n_predictors)
        points, weights = self._rule(bool((codes >= 0).all()))
        for start in range(0, len(weights), _POINTS_AT_ONCE):
            own = np.arange(start, start + _POINTS_AT_ONCE)
            normal = root @ means + roots @ points.take(own, axis=1, mode="clip")
            block = np.pad(z, [(0, 0), (0, 1)])[..., None].repeat(_POINTS_AT_ONCE, axis=2)
            block[:, : family.n_predictors] += (
                loadings @ self._coefficients(normal.mT).mT[places.ravel()]
            )
            block[:, -1] = weights.take(own, mode="clip") * (own < len(weights))
            yield block


@dataclass(frozen=True, eq=False)
class RandomSetScorer(MatchedSetScorer, RandomGroupScorer):
    """A mixed logit, and any other model of matched sets with random coefficients."""

    def components(self, table: Table, estimates: Array) -> Iterator[tuple[Any, Array]]:
        layout, effects = self.layout, self.effects
        root = normal_roots(effects.covariance(estimates[layout.is_variance])[None])[0]
        points, weights = self._rule(all_known=False)
        positions = layout.plain.coefficients(np.arange(layout.plain.size))
        places = positions[[effect.predictor for effect in effects.effects], effects.columns]
        added = self._coefficients((root @ points).T, estimates) @ np.eye(layout.plain.size)[places]
        yield from zip(weights, estimates[~layout.is_variance] + added, strict=True)
