"""The coordinates in which a model with random effects is fitted.

A group's effects are `root @ u`, for standard normal `u`. The solver moves the entries of a
triangular factor of that root, on columns that were made uncorrelated and of one size. They have no
limits, and a variance of zero is an ordinary maximum in them.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.basis import Basis
from jaxlogit.estimation.random.latent import field_values
from jaxlogit.likelihoods.latent.random_effects import RandomEffects

# Effects start by adding a variance of 1 to the predictor. A logit that ignores so much finds
# coefficients that are too small by this factor.
ATTENUATION = 1.16


@dataclass(frozen=True, eq=False)
class RandomBasis(Basis):
    """The fixed part's basis, followed by the entries of the triangular factor."""

    whitening: Array = field(kw_only=True)
    """The root is this times the factor."""
    around: Array | None = field(default=None, kw_only=True)
    """The solver's vector at which `to_user` is the derivative of `estimates`."""

    @classmethod
    def of(cls, fixed: Basis, effects: RandomEffects, moments: Array) -> "RandomBasis":
        """`moments` are the mean products of the effects' columns."""
        whitening = np.eye(len(effects))
        for block in effects.blocks:
            among = np.ix_(block, block)
            if effects.signs[block].any():  # the effect on a logarithm has no units
                scales = np.where(effects.signs[block], 1.0, moments.diagonal()[block] ** -0.5)
                whitening[among] = np.diag(scales)
            else:
                whitening[among] = np.linalg.inv(np.linalg.cholesky(moments[among])).T
        values = field_values(replace(fixed, family=replace(fixed.family, random=effects)), Basis)
        return cls(**values, whitening=whitening)

    @property
    def effects(self) -> RandomEffects:
        assert self.family.random is not None
        return self.family.random

    @cached_property
    def own(self) -> Array:
        """The parameters of the effects' distribution."""
        return np.flatnonzero(self.layout.is_variance)

    @cached_property
    def entries(self) -> tuple[Array, Array]:
        """The row and the column in the factor of each of those: the diagonal comes first."""
        diagonal = [(place, place) for place in range(len(self.effects))]
        columns, rows = np.array([*diagonal, *self.effects.pairs]).T
        return rows, columns

    @property
    def means(self) -> Array:
        return self.layout.lognormal_means

    def starting(self, fixed: Array, attenuation: float = 1.0) -> Array:
        """Return a whole vector, from that of the model with no random effects."""
        theta = np.concatenate([fixed, np.zeros(len(self.own))])
        theta[~self.layout.is_ancillary | self.layout.is_cutpoint] *= attenuation
        theta[self.own[: len(self.effects)]] = 1 / np.sqrt(len(self.effects))
        signs = self.effects.signs[self.effects.signs != 0]
        least = 0.01 / self.units[self.means]
        theta[self.means] = np.log(
            np.maximum(signs * fixed[self.means] / self.units[self.means], least)
        )
        return theta

    def factor(self, theta: Array) -> Array:
        factor = np.zeros_like(self.whitening)
        factor[self.entries] = theta[self.own]
        return factor

    def root(self, theta: Array) -> Array:
        return self.whitening @ self.factor(theta)

    def on_principal_axes(self, theta: Array) -> tuple["RandomBasis", Array]:
        """Return the same model with a diagonal factor, whose entries fall within each block.

        Where an early column of the factor is short, the later ones are nearly free to rotate, and
        Newton's method crawls. On these axes the columns that vanish are the last.
        """
        whitening, factor, turned = self.whitening.copy(), self.factor(theta), theta.copy()
        for block in self.effects.blocks:
            among = np.ix_(block, block)
            axes, lengths, _ = np.linalg.svd(factor[among])
            whitening[among], factor[among] = (
                whitening[among] @ axes,
                np.diag(np.maximum(lengths, 0.02)),
            )
        turned[self.own] = factor[self.entries]
        return replace(self, whitening=whitening), turned

    def variance_parameters(self, theta: Array) -> tuple[Array, Array]:
        """Return the standard deviations and correlations, and their Jacobian in `own`.

        A correlation with an effect that does not vary is 0.
        """
        root, (rows, columns) = self.root(theta), self.entries
        deviations = np.linalg.norm(root, axis=1)
        inverses = np.divide(1.0, deviations, np.zeros_like(deviations), where=deviations > 0)
        halves = self.whitening[:, None, rows] * root[None, :, columns]
        of_covariance = halves + halves.swapaxes(0, 1)
        of_deviations = halves.diagonal().T * inverses[:, None]
        a, b = np.array(self.effects.pairs, int).reshape(-1, 2).T
        scales = inverses[a] * inverses[b]
        correlations = (root @ root.T)[a, b] * scales
        correlations = np.where(
            np.abs(correlations) > 1 - 1e-12, np.sign(correlations), correlations
        )
        of_logs = of_deviations * inverses[:, None]
        of_correlations = of_covariance[a, b] * scales[:, None]
        of_correlations -= correlations[:, None] * (of_logs[a] + of_logs[b])
        return np.append(deviations, correlations), np.vstack([of_deviations, of_correlations])

    def _of_fixed_part(self, theta: Array) -> Array:
        linear = theta.astype(np.float64)
        linear[self.means] = 0.0
        result = super().to_user(linear)
        result[self.means] = theta[self.means]
        return result

    def estimates(self, theta: Array) -> Array:
        """Return the user's parameters for a solver's whole vector."""
        result = self._of_fixed_part(theta)
        result[self.own] = self.variance_parameters(theta)[0]
        return result

    def to_user(self, theta: Array) -> Array:
        """Return small changes in the solver's vector as changes in the user's."""
        assert self.around is not None
        result = self._of_fixed_part(theta)
        result[self.own] = self.variance_parameters(self.around)[1] @ theta[self.own]
        return result

    def from_user(self, estimates: Array) -> Array:
        linear = estimates.copy()
        linear[self.means] = 0.0
        theta = super().from_user(linear)
        theta[self.means] = estimates[self.means]
        inverse = np.linalg.inv(self.whitening)
        covariance = inverse @ self.effects.covariance(estimates[self.own]) @ inverse.T
        values, vectors = np.linalg.eigh(covariance)
        possible = (vectors * np.maximum(values, 1e-10)) @ vectors.T
        theta[self.own] = np.linalg.cholesky(possible)[self.entries]
        return theta
