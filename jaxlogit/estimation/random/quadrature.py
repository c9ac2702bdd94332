"""The likelihood of one factor or of nested ones, by adaptive quadrature.

The points are held fixed while differentiating. The gradient is then the posterior mean of the
score, and the Hessian is Louis's: the posterior mean of the Hessian, plus the score's covariance.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.random.adapt import Parameters, adapt
from jaxlogit.estimation.random.chain import Chain
from jaxlogit.estimation.random.control_variates import balanced, hessian_correction
from jaxlogit.estimation.random.points import Level, Points, summed_by
from jaxlogit.estimation.random.sums import GroupSums, in_pieces
from jaxlogit.estimation.random.tiles import Stack
from jaxlogit.likelihoods.latent.quadrature import MOST_PRODUCT_DIMENSIONS, Rule, adaptive_rule
from jaxlogit.tables.batches import Batches

CHEAP_HESSIAN = 300_000
"""Up to so many points on spheres, over all groups, each rule gets a Hessian of its own."""
# Beyond that the groups' errors cancel, and a Hessian takes at most so many points of each.
_MOST_FOR_A_HESSIAN = 1024
# In units of the variance that the curvature suggests. It guards against one point with all the weight.
_LEAST_VARIANCE = 0.02


class Integral(NamedTuple):
    """The log-likelihood, with derivatives in the linear parameters and then all the others."""

    value: float
    gradient: Array
    hessian: Array | None
    scores: Array | None = None
    """Of each outermost group, unweighted."""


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

    def follow_skews(self, at: Parameters) -> None:
        """From now on, put a single factor's points around its posteriors' means and covariances.

        Where a group never has some outcome, its posterior is as wide as the prior on one side. The
        curvature at the mode then puts too few points there.
        """
        (level,), size = self.levels, len(at.root)
        adapt(at, self.stacks, self.levels, self.rules[-1])
        means, stretches = np.empty((len(level.roots), size, 1)), np.empty_like(level.roots)

        def measure(some: Iterator[Stack]) -> None:
            for groups, points, _, shares in self.leaves(at, Points.above_all(), some):
                z = np.linalg.inv(level.roots[groups]) @ (points.u - points.centres[..., None])
                means[groups] = z @ shares.mT
                z -= means[groups]
                covariances = (z * shares) @ z.mT + _LEAST_VARIANCE * np.eye(size)
                stretches[groups] = np.linalg.cholesky(covariances)

        in_pieces(self.stacks, self.n_points, size).collect(measure)
        level.skews = means, stretches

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
        most = max(_MOST_FOR_A_HESSIAN, CHEAP_HESSIAN // len(self.weights))
        fewer = tuple(min(points, most) for points in self.points)
        if order < 2 or fewer == self.points or len(at.root) <= MOST_PRODUCT_DIMENSIONS:
            return self._integral(at, order)
        hessian = replace(self, points=fewer)._integral(at, 2).hessian
        return self._integral(at, 1)._replace(hessian=hessian)

    def _integral(self, at: Parameters, order: int) -> Integral:
        outer, chain, nested = self.outer_points(), Chain(at), len(self.levels) > 1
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
        noisy = not nested and len(at.root) > MOST_PRODUCT_DIMENSIONS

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
            if noisy:
                slopes = at.root.T @ sums.score[:, len(at.linear) :] - points.u
                shares = balanced(shares, points.u, slopes) if leaves.skews else shares
            multipliers = chain.multipliers(points.u)
            scores = chain.scores(sums.score, multipliers)
            mean, hessian = _mean_and_covariance(scores, shares, above if order == 2 else None)
            if order == 2:
                joint = (shares * above[..., None]).reshape(len(shares), -1)
                fixed = conditional.expected_hessian(effects, joint)
                hessian = hessian + chain.hessian(fixed, sums.cross, multipliers, joint)
            if order == 2 and noisy:
                means = chain.mean_slopes(sums, multipliers, shares)
                hessian += hessian_correction(scores, slopes, shares, means, above[:, 0])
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
