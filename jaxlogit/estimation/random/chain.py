"""The chain rule, from a group's effects to the parameters of their distribution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.random.adapt import Parameters
from jaxlogit.estimation.random.sums import GroupSums


@dataclass(frozen=True, eq=False)
class Chain:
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

    def mean_slopes(
        self, sums: GroupSums, multipliers: Array, shares: Array
    ) -> tuple[Array, Array]:
        """Return the posterior means of the log-posterior's second derivatives in `u`.

        The first is with all parameters, and the second with `u` itself.
        """
        root, n_linear, columns = self.at.root, len(self.at.linear), shares.mT[:, None]
        mean = (sums.cross @ columns)[..., 0] @ root
        weighted = sums.cross[:, n_linear:] @ (multipliers * shares).mT[:, None]
        own = np.einsum("ea,gefa->gaf", self.directions, weighted[..., self.sources]) @ root
        # An entry of the factor also multiplies one standardised effect directly.
        along = (sums.score[:, n_linear:] @ shares.mT)[..., 0] @ self.directions
        own += along[..., None] * np.equal.outer(self.sources, np.arange(len(root)))
        with_parameters = np.concatenate([mean[:, :n_linear], own], axis=1)
        return with_parameters, root.T @ mean[:, n_linear:] - np.eye(len(root))
