"""The likelihood of one factor or of nested ones, by adaptive quadrature.

The points are held fixed while differentiating. The gradient is then the posterior mean of the
score, and the Hessian is Louis's: the posterior mean of the Hessian, plus the score's covariance.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.random.adapt import Parameters, adapt
from jaxlogit.estimation.random.points import Level, Points, summed_by
from jaxlogit.estimation.random.sums import GroupSums, in_pieces
from jaxlogit.estimation.random.tiles import Stack
from jaxlogit.likelihoods.latent.quadrature import MOST_PRODUCT_DIMENSIONS, Rule, adaptive_rule
from jaxlogit.tables.batches import Batches

# So many points on spheres give standard errors to a percent or two, at several gradients' cost.
_MOST_FOR_A_HESSIAN = 1024


class Integral(NamedTuple):
    """The log-likelihood, with derivatives in the linear parameters and then all the others."""

    value: float
    gradient: Array
    hessian: Array | None
    scores: Array | None = None
    """Of each outermost group, unweighted."""


@dataclass(frozen=True, eq=False)
class _Chain:
    """Carries derivatives from the effects to the factor's entries and the lognormal means.

    Each of those moves the effects along a direction, times one standardised effect or times 1.
    """

    at: Parameters

    @cached_property
    def directions(self) -> Array:
        basis = self.at.basis
        means = np.eye(len(basis.effects))[:, self.at.lognormal]
        return np.hstack([basis.whitening[:, basis.entries[0]], means])

    @cached_property
    def sources(self) -> Array:
        ones = np.full(len(self.at.lognormal), len(self.at.root))
        return np.concatenate([self.at.basis.entries[1], ones])

    def multipliers(self, u: Array) -> Array:
        return np.concatenate([u, np.ones_like(u[:, :1])], axis=1) if len(self.at.lognormal) else u

    def scores(self, score: Array, multipliers: Array) -> Array:
        """Return the score in all parameters, of shape (groups, parameters, points)."""
        n_linear = len(self.at.linear)
        of_effects = score[:, n_linear:]
        along = (
            of_effects * self.directions.T
            if len(self.directions) == 1
            else self.directions.T @ of_effects
        )
        return np.concatenate([score[:, :n_linear], along * multipliers[:, self.sources]], axis=1)

    def hessian(self, fixed: Array, cross: Array, multipliers: Array, weights: Array) -> Array:
        """Return the Hessian given the effects, summed over groups and points with `weights`."""
        n_linear, (n_groups, _, n_effects, n_points) = len(fixed), cross.shape
        count, weighted = multipliers.shape[1], multipliers * weights[:, None]
        border = np.tensordot(cross[:, :n_linear], weighted, ([0, 3], [0, 2]))[:, :, self.sources]
        border = (border * self.directions).sum(axis=1)
        products = (weighted[:, :, None] * multipliers[:, None]).reshape(n_groups, -1, n_points)
        own = np.tensordot(cross[:, n_linear:], products, ([0, 3], [0, 2]))
        own = own.reshape(n_effects, n_effects, count, count)[
            :, :, self.sources[:, None], self.sources
        ]
        own = np.einsum("ea,efab,fb->ab", self.directions, own, self.directions)
        return np.block([[fixed, border], [border.T, own]])


def _mean_and_covariance(scores: Array, shares: Array, above: Array | None) -> tuple[Array, Array]:
    """Average scores over own points. Sum their covariance with the weights of the points above."""
    scores = scores.reshape(*scores.shape[:2], *shares.shape[1:])
    mean = np.einsum("gpaq,gaq->gpa", scores, shares)
    if above is None:
        return mean, np.zeros(())
    deviations = np.subtract(scores.swapaxes(0, 1), mean.swapaxes(0, 1)[..., None], order="C")
    deviations *= np.sqrt(shares * above[..., None])
    flat = deviations.reshape(len(deviations), -1)
    return mean, flat @ flat.T


@dataclass(eq=False)
class Quadrature:
    """Remembers where the posteriors lay last, and starts from there."""

    stacks: Batches[Stack]
    levels: list[Level]
    weights: Array
    """Of each outermost group."""
    points: tuple[int, ...]
    """For each factor, as `adaptive_rule` counts them."""

    def for_own_use(self, weights: Array) -> "Quadrature":
        """Return a copy whose points can move without moving these."""
        return replace(self, levels=[level.copy() for level in self.levels], weights=weights)

    @property
    def rules(self) -> list[Rule]:
        sizes = (level.centres.shape[1] for level in self.levels)
        return list(map(adaptive_rule, sizes, self.points))

    @property
    def n_points(self) -> int:
        return math.prod(rule.size for rule in self.rules)

    def outer_points(self) -> list[Points]:
        """Return the points above each level."""
        points = [Points.above_all()]
        for level, rule in zip(self.levels[:-1], self.rules, strict=False):
            points.append(points[-1].below(level, rule, np.arange(len(level.parents))))
        return points

    def leaves(
        self, at: Parameters, above: Points, some: Iterator[Stack]
    ) -> Iterator[tuple[Array, Points, Array, Array]]:
        """Yield innermost groups with their points, their integrals and their posteriors."""
        for stack in some:
            points = above.below(self.levels[-1], self.rules[-1], stack.groups)
            value = at.conditional(stack).sums(at.effects(points.u), 0).value
            yield stack.groups, points, *points.posterior(value)

    def outer_posteriors(self, at: Parameters, outer: list[Points]) -> tuple[Array, list[Array]]:
        """Return the outermost groups' log-likelihoods, and the posterior of each outer level."""
        leaves = self.levels[-1]

        def of_bundle(some: Iterator[Stack]) -> list[tuple[Array, Array]]:
            return [(groups, value) for groups, _, value, _ in self.leaves(at, outer[-1], some)]

        values = np.zeros((len(outer[-1].u), outer[-1].u.shape[2]))
        for parts in in_pieces(self.stacks, self.n_points, len(at.root)).each(of_bundle):
            for groups, value in parts:
                _add_to_parents(values, leaves.parents[groups], value)
        posteriors = []
        for place in reversed(range(len(self.levels) - 1)):
            values, shares = outer[place + 1].posterior(values)
            posteriors.append(shares)
            if place:
                values = summed_by(self.levels[place].parents, values, len(outer[place].u))
        return values[:, 0], posteriors[::-1]

    def __call__(self, at: Parameters, order: int) -> Integral:
        """Integrate, with the Hessian if `order` is 2."""
        adapt(at, self.stacks, self.levels, self.rules[-1])
        fewer = tuple(min(points, _MOST_FOR_A_HESSIAN) for points in self.points)
        if order < 2 or fewer == self.points or len(at.root) <= MOST_PRODUCT_DIMENSIONS:
            return self._integral(at, order)
        hessian = replace(self, points=fewer)._integral(at, 2).hessian
        return self._integral(at, 1)._replace(hessian=hessian)

    def _integral(self, at: Parameters, order: int) -> Integral:
        outer, chain, nested = self.outer_points(), _Chain(at), len(self.levels) > 1
        values, posteriors = (
            self.outer_posteriors(at, outer) if nested else (np.empty(len(self.weights)), [])
        )
        # For each level, the weight of each point above each of its groups.
        weights = [self.weights[:, None]]
        for level, shares in zip(self.levels[1:], posteriors, strict=True):
            weights.append(
                (weights[-1][..., None] * shares).reshape(len(shares), -1)[level.parents]
            )
        leaves, size = self.levels[-1], len(at.linear) + len(chain.sources)

        def of_stack(stack: Stack) -> tuple[Array, Array, Array]:
            points, above = (
                outer[-1].below(leaves, self.rules[-1], stack.groups),
                weights[-1][stack.groups],
            )
            conditional, effects = at.conditional(stack), at.effects(points.u)
            sums: GroupSums = at.in_normal_effects(conditional.sums(effects, order), effects)
            value, shares = points.posterior(sums.value)
            if not nested:
                values[stack.groups] = value[:, 0]
            multipliers = chain.multipliers(points.u)
            scores = chain.scores(sums.score, multipliers)
            mean, hessian = _mean_and_covariance(scores, shares, above if order == 2 else None)
            if order == 2:
                joint = (shares * above[..., None]).reshape(len(shares), -1)
                fixed = conditional.expected_hessian(effects, joint)
                hessian = hessian + chain.hessian(fixed, sums.cross, multipliers, joint)
            return stack.groups, mean, hessian

        width = size + (order - 1) * (len(at.linear) + len(at.root)) * len(at.root)
        scores = np.zeros((len(outer[-1].u) if nested else len(values), size, outer[-1].u.shape[2]))
        hessian = np.zeros((size, size))

        def of_bundle(some: Iterator[Stack]) -> tuple[Array, Array, Array]:
            groups, means, total = [], [], np.zeros((size, size))
            for own, mean, part in map(of_stack, some):
                groups.append(own)
                means.append(mean)
                total += part
            return np.concatenate(groups), np.concatenate(means), total

        for groups, means, part in in_pieces(self.stacks, self.n_points, width).each(of_bundle):
            hessian += part
            if nested:
                _add_to_parents(scores, leaves.parents[groups], means)
            else:
                scores[groups] = means
        for place in reversed(range(len(posteriors))):
            above = weights[place] if order == 2 else None
            scores, covariance = _mean_and_covariance(scores, posteriors[place], above)
            hessian += covariance
            if place:
                scores = summed_by(self.levels[place].parents, scores, len(outer[place].u))
        scores = scores[..., 0]
        return Integral(
            float(self.weights @ values),
            self.weights @ scores,
            hessian if order == 2 else None,
            scores,
        )


def _add_to_parents(totals: Array, parents: Array, values: Array) -> None:
    distinct, places = np.unique(parents, return_inverse=True)
    totals[distinct] += summed_by(places, values, len(distinct))
