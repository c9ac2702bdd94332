"""The likelihood of units that each follow one of several plain models."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from scipy.special import log_softmax, logsumexp

from jaxlogit.arrays import Array
from jaxlogit.core.basis import Basis
from jaxlogit.core.job import Order
from jaxlogit.core.objective import Point
from jaxlogit.estimation.random.latent import LatentLikelihood
from jaxlogit.estimation.random.sums import Conditional, in_pieces
from jaxlogit.estimation.random.tiles import Stack
from jaxlogit.likelihoods.layout import SegmentLayout
from jaxlogit.tables.batches import Batches, added

_UNDEFINED = -1e90


@dataclass(frozen=True, eq=False)
class SegmentBasis(Basis):
    """The plain model's basis for each segment, and uncorrelated columns for membership."""

    plain: Basis = field(kw_only=True)
    membership: Array = field(kw_only=True)
    """The parameters of membership: (segments after the first, columns)."""
    whitening: Array = field(kw_only=True)

    @property
    def of_segments(self) -> Array:
        assert isinstance(self.layout, SegmentLayout)
        return self.layout.of_segments

    def to_user(self, theta: Array) -> Array:
        result = np.zeros(theta.shape)
        for own in self.of_segments:
            result[own] = self.plain.to_user(theta[own])
        for own in self.membership:
            result[own] = self.whitening @ theta[own]
        return result

    def from_user(self, estimates: Array) -> Array:
        theta = np.zeros(self.size)
        for own in self.of_segments:
            theta[own] = self.plain.from_user(estimates[own])
        theta[self.membership] = np.linalg.solve(self.whitening, estimates[self.membership].T).T
        return theta


@dataclass(frozen=True, eq=False)
class MixtureLikelihood(LatentLikelihood):
    stacks: Batches[Stack]
    basis: SegmentBasis
    linear: Array
    """The parameters of the plain model that the tiles have columns for."""
    covariates: Array
    """Each unit's columns for membership, in the basis."""
    weights: Array
    hessian_cost = 0.0

    def differentiated(self) -> Array:
        return np.append(self.basis.of_segments[:, self.linear], self.basis.membership)

    def log_priors(self, whole: Array, units: Array | slice = slice(None)) -> Array:
        scores = self.covariates[units] @ whole[self.basis.membership].T
        return np.asarray(log_softmax(np.pad(scores, [(0, 0), (1, 0)]), axis=1))

    def _of_stack(self, whole: Array, stack: Stack, order: int) -> tuple[Array, ...]:
        """Return each unit's log-likelihood, posterior and score, and the sum of their Hessians."""
        family, units = self.basis.plain.family, stack.groups
        nothing, weights = np.zeros((len(units), 0, 1)), self.weights[units]
        models = [
            Conditional(family, stack, whole[own]) for own in self.basis.of_segments[:, self.linear]
        ]
        sums, log_priors = (
            [model.sums(nothing, order) for model in models],
            self.log_priors(whole, units),
        )
        joint = np.hstack([own.value for own in sums]) + log_priors
        values = logsumexp(joint, axis=1)
        posterior, priors, x = (
            np.exp(joint - values[:, None]),
            np.exp(log_priors),
            self.covariates[units],
        )
        count, width = len(models), len(self.linear)
        mean, size = 0.0, count * width + self.basis.membership.size
        hessian = np.zeros((size, size))
        for segment, (model, own, share) in enumerate(zip(models, sums, posterior.T, strict=True)):
            block, surprise = (
                slice(segment * width, (segment + 1) * width),
                np.eye(count)[segment] - priors,
            )
            score = np.zeros((len(units), size))
            score[:, block] = own.score[..., 0]
            score[:, count * width :] = (surprise[:, 1:, None] * x[:, None]).reshape(len(units), -1)
            mean = mean + share[:, None] * score
            if order == 2:
                hessian += (score.T * (weights * share)) @ score
                hessian[block, block] += model.expected_hessian(nothing, (weights * share)[:, None])
                of_prior = score[
                    :, count * width :
                ]  # a prior's information is its score's variance
                own_part = hessian[count * width :, count * width :]
                own_part -= (of_prior.T * (weights * priors[:, segment])) @ of_prior
        scores = np.asarray(mean)
        return values, posterior, scores, hessian - (scores.T * weights) @ scores

    def of_units(self, theta: Array, order: int) -> tuple[Array, Array, Array, Array]:
        """Return what `_of_stack` does, for all units and in the free entries."""
        whole, count = self.whole(theta), len(self.weights)
        values, scores = np.empty(count), np.empty((count, len(self.free)))
        posterior = np.empty((count, len(self.basis.of_segments)))

        def of_stack(stack: Stack) -> Array:
            with np.errstate(all="ignore"):  # a trial may land where the likelihood overflows
                value, shares, score, hessian = self._of_stack(whole, stack, order)
            units = stack.groups
            values[units], posterior[units], scores[units] = value, shares, score[:, self.index]
            return hessian

        def of_bundle(some: Iterator[Stack]) -> Array:
            return reduce(added, map(of_stack, some))

        hessian = in_pieces(self.stacks, 1, len(self.free) + 1).sum(of_bundle)
        return values, posterior, scores, hessian[np.ix_(self.index, self.index)]

    def __call__(self, theta: Array, order: Order) -> Point:
        values, _, scores, hessian = self.of_units(theta, 1 if order == Order.GRADIENT else 2)
        value, gradient = float(self.weights @ values), self.weights @ scores
        value = -value if value > _UNDEFINED and np.isfinite(gradient).all() else np.inf
        if order == Order.GRADIENT:
            return Point(value, -gradient, None)
        return Point(value, -gradient, -hessian, np.ones(len(theta)))
