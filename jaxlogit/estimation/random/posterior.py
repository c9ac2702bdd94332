"""What the fitted rows tell of each level's effects."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.random.adapt import Parameters
from jaxlogit.estimation.random.fit import RandomOptimum
from jaxlogit.estimation.random.laplace import Laplace
from jaxlogit.estimation.random.points import Level, Points
from jaxlogit.estimation.random.quadrature import Quadrature
from jaxlogit.estimation.random.sums import in_pieces
from jaxlogit.estimation.random.tiles import Stack
from jaxlogit.likelihoods.latent.quadrature import MOST_PRODUCT_DIMENSIONS

# A model keeps up to this many weights of points. Beyond that, it takes posteriors to be normal.
_MOST_WEIGHTS = 2**22


@dataclass(frozen=True, eq=False)
class FactorPosterior:
    """The posterior of the standardised effects of one factor's levels."""

    means: Array
    covariances: Array
    """With the effects of the factors above first, if it is nested in them and integrated with them."""
    level: Level | None = None
    points: int = 0
    shares: Array | None = None
    """These three give its whole shape: where its points lie, and their weights given those above."""


@dataclass(frozen=True, eq=False)
class Posterior:
    root: Array
    """The effects are this times the standardised ones."""
    factors: list[FactorPosterior]


def _moments(points: Points, shares: Array, above: Array) -> tuple[Array, Array]:
    weights = (shares * above[..., None]).reshape(len(shares), -1, 1)
    means = points.u @ weights
    deviations = points.u - means
    return means[..., 0], (deviations * weights.mT) @ deviations.mT


def _by_quadrature(quadrature: Quadrature, at: Parameters) -> list[FactorPosterior]:
    if len(quadrature.levels) == 1 and len(at.root) > MOST_PRODUCT_DIMENSIONS:
        # A level's own moments need fewer points than a sum over all levels does.
        quadrature.points = (min(quadrature.points[0], max(256, 32 * len(at.root))),)
    levels, rules = quadrature.levels, quadrature.rules
    outer, count, size = quadrature.outer_points(), len(levels[-1].parents), len(at.root)
    posteriors = quadrature.outer_posteriors(at, outer)[1] if len(levels) > 1 else []
    above, moments = np.ones((len(levels[0].parents), 1)), []
    for points, shares, below in zip(outer[1:], posteriors, levels[1:], strict=True):
        moments.append(_moments(points, shares, above))
        above = (shares * above[..., None]).reshape(len(shares), -1)[below.parents]
    keep = count * quadrature.n_points <= _MOST_WEIGHTS and size <= MOST_PRODUCT_DIMENSIONS
    means, covariances = np.empty((count, size)), np.empty((count, size, size))
    kept = np.empty((count if keep else 0, above.shape[1], rules[-1].size))

    def fill(some: Iterator[Stack]) -> None:
        for groups, points, _, shares in quadrature.leaves(at, outer[-1], some):
            means[groups], covariances[groups] = _moments(points, shares, above[groups])
            if keep:
                kept[groups] = shares

    in_pieces(quadrature.stacks, quadrature.n_points, size).collect(fill)
    factors = [FactorPosterior(*both) for both in (*moments, (means, covariances))]
    if not keep:
        return factors
    wholes = zip(factors, levels, quadrature.points, [*posteriors, kept], strict=True)
    return [replace(f, level=level, points=n, shares=shares) for f, level, n, shares in wholes]


def _by_laplace(laplace: Laplace, at: Parameters) -> list[FactorPosterior]:
    pattern, factors = laplace.pattern, []
    of_units = laplace.find_mode(at, rough=True)[2].unit_covariances()
    for own, places in zip(at.basis.effects.of_factors, pattern.of_factors, strict=True):
        covariances = np.tile(np.eye(places.shape[1]), (len(places), 1, 1))
        levels = (pattern.places[own.start] - places[0, 0]) // places.shape[1]
        covariances[levels] = of_units[own, own].transpose(2, 0, 1)
        factors.append(FactorPosterior(laplace.u[places], covariances))
    return factors


def posterior_of(optimum: RandomOptimum) -> Posterior:
    problem = optimum.problem
    objective = problem.objective(optimum.free, optimum.theta)
    at, integrator = objective.parameters(optimum.theta[optimum.free]), objective.integrator
    with np.errstate(all="ignore"):
        if isinstance(integrator, Laplace):
            return Posterior(at.root, _by_laplace(integrator, at))
        return Posterior(at.root, _by_quadrature(integrator, at))
