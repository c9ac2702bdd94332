"""The distribution of the random effects of new rows, given the levels that they name."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.groups.factors import MISSING, GroupingFactor
from jaxlogit.estimation.random.points import Points
from jaxlogit.estimation.random.posterior import Posterior
from jaxlogit.likelihoods.latent.quadrature import adaptive_rule
from jaxlogit.likelihoods.latent.random_effects import RandomEffects
from jaxlogit.tables.table import Table


class Mixture(NamedTuple):
    """Each row's standardised effects are one of some points, plus a normal deviation."""

    points: Array
    """Of shape (rows, effects, points)."""
    log_weights: Array
    covariances: Array
    """Of shape (rows, effects, effects)."""


@dataclass(frozen=True, eq=False)
class LevelEffects:
    factors: list[GroupingFactor]
    posterior: Posterior
    parents: list[Array] | None
    """As in `Grouping`, where nested factors were integrated together."""
    ignored: bool = False
    """Every row has the population's effects, whatever its levels."""

    def known_levels(self, table: Table) -> Array:
        """Return each row's level in each factor, (factors, rows), and a negative number for none."""
        if self.ignored:
            return np.full((len(self.factors), len(table)), MISSING)
        codes = np.array([factor.codes(table) for factor in self.factors])
        for inner in reversed(range(1, len(self.parents or ()))):
            assert self.parents is not None
            implied, known = self.parents[inner][codes[inner].clip(0)], codes[inner] >= 0
            codes[inner - 1] = np.where(
                known & (codes[inner - 1] == MISSING), implied, codes[inner - 1]
            )
        for inner, parents in list(enumerate(self.parents or ()))[1:]:
            # Under another outer level, an inner one is new, whatever it is called.
            codes[inner, parents[codes[inner].clip(0)] != codes[inner - 1]] = MISSING
        return codes

    def normal(self, effects: RandomEffects, codes: Array) -> Mixture:
        """Return the mean and the covariance of the rows' effects."""
        n_rows, size = codes.shape[1], len(effects)
        means, covariances = np.zeros((n_rows, size)), np.tile(np.eye(size), (n_rows, 1, 1))
        for own, levels, factor in zip(
            effects.of_factors, codes, self.posterior.factors, strict=True
        ):
            known, covered = levels >= 0, slice(own.stop - factor.means.shape[1], own.stop)
            means[known, covered] = factor.means[levels[known]]
            covariances[known, covered, covered] = factor.covariances[levels[known]]
        return Mixture(means[..., None], np.zeros((n_rows, 1)), covariances)

    def mixtures(self, effects: RandomEffects, codes: Array) -> Iterator[tuple[Array, Mixture]]:
        """Yield sets of rows with their effects' distribution, in its whole shape if that is kept."""
        depths = (codes >= 0).sum(axis=0)
        if self.posterior.factors[0].shares is None:
            depths = np.minimum(depths, 1)  # seen levels need far fewer points than the population
        for depth in np.unique(depths).tolist():
            rows = np.flatnonzero(depths == depth)
            if depth and self.posterior.factors[0].shares is not None:
                yield rows, self._whole(len(effects), codes[:depth, rows])
            else:
                yield rows, self.normal(effects, codes[:, rows])

    def _whole(self, size: int, codes: Array) -> Mixture:
        n_rows, points = codes.shape[1], Points.above_all()
        weights = np.ones((n_rows, 1))
        for levels, factor in zip(codes, self.posterior.factors, strict=False):
            assert factor.level is not None and factor.shares is not None
            rule = adaptive_rule(factor.level.centres.shape[1], factor.points)
            points = points.below(factor.level.of_rows(levels), rule, np.arange(n_rows))
            weights = (weights[..., None] * factor.shares[levels]).reshape(n_rows, -1)
        known = points.u.shape[1]
        covariance = np.diag(np.arange(size) >= known).astype(float)
        with np.errstate(divide="ignore"):
            return Mixture(
                np.pad(points.u, [(0, 0), (0, size - known), (0, 0)]),
                np.log(weights),
                np.broadcast_to(covariance, (n_rows, size, size)),
            )

    @property
    def most_points(self) -> int:
        shares = self.posterior.factors[-1].shares
        return 1 if shares is None else int(shares[0].size)


def normal_roots(covariances: Array) -> Array:
    """Return square roots of covariance matrices that may be singular."""
    if covariances.shape[1] == 1:
        return np.sqrt(np.maximum(covariances, 0.0))
    values, vectors = np.linalg.eigh(covariances)
    return (vectors * np.sqrt(np.maximum(values, 0.0))[:, None]) @ vectors.mT
