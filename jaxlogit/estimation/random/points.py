"""Where each group's points lie: around the mode of its posterior, and as wide as that is."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.likelihoods.latent.quadrature import Rule


def transposed_product(left: Array, right: Array) -> Array:
    """Return left' right for each group. A matrix product of single numbers is slow."""
    return left.mT * right if left.shape[-2] == 1 else left.mT @ right


def inverse_roots(curvatures: Array) -> Array:
    """Return R with R R' the inverse of each posterior's curvature, which is the prior's or more."""
    if curvatures.shape[1] == 1:
        return np.maximum(curvatures, 0.5) ** -0.5
    try:
        return np.linalg.inv(np.linalg.cholesky(curvatures)).mT
    except np.linalg.LinAlgError:  # a likelihood that is not concave, away from the mode
        values, vectors = np.linalg.eigh(curvatures)
        repaired = (vectors * np.maximum(values, 0.5)[:, None]) @ vectors.mT
        return np.linalg.inv(np.linalg.cholesky(repaired)).mT


def _log_volumes(roots: Array) -> Array:
    return np.log(np.abs(roots.diagonal(axis1=1, axis2=2))).sum(axis=1, keepdims=True)


@dataclass(eq=False)
class Level:
    """A normal approximation to the posterior of one factor's effects, given those above it."""

    parents: Array
    """Each group's group in the factor above. All are 0 in the outermost factor."""
    centres: Array
    """Of shape (groups, effects), with the effects above at their own centres."""
    slopes: Array
    """How the centre moves with the effects above: (groups, effects, effects above)."""
    roots: Array
    """Triangular roots of the covariance."""
    skews: tuple[Array, Array] | None = None
    """Each posterior's measured mean and a root of its covariance, in the units that those give."""

    @classmethod
    def at_prior(cls, parents: Array, n_effects: int, n_above: int) -> "Level":
        count = len(parents)
        roots = np.tile(np.eye(n_effects), (count, 1, 1))
        return cls(
            parents, np.zeros((count, n_effects)), np.zeros((count, n_effects, n_above)), roots
        )

    def of_rows(self, groups: Array) -> "Level":
        """Return a level with a group for each row, under the same row of the level above."""
        return Level(
            np.arange(len(groups)), self.centres[groups], self.slopes[groups], self.roots[groups]
        )

    def copy(self) -> "Level":
        return replace(
            self, centres=self.centres.copy(), slopes=self.slopes.copy(), roots=self.roots.copy()
        )


class Points(NamedTuple):
    """The points of some groups: each of their own, at each point of the groups above."""

    u: Array
    """The standardised effects of all levels down to this one: (groups, effects, points)."""
    centres: Array
    log_weights: Array
    """Of shape (groups, points above, own points). They include the prior's density."""

    @classmethod
    def above_all(cls) -> "Points":
        return cls(np.zeros((1, 0, 1)), np.zeros((1, 0)), np.zeros((1, 1, 1)))

    def below(self, level: Level, rule: Rule, groups: Array) -> "Points":
        """Return the points of some groups of the next level."""
        (points, log_weights), roots = rule.for_groups(groups), level.roots[groups]
        log_weights = log_weights + 0.5 * (points**2).sum(axis=1) + _log_volumes(roots)
        if level.skews:
            means, stretches = (part[groups] for part in level.skews)
            points, log_weights = means + stretches @ points, log_weights + _log_volumes(stretches)
        own = transposed_product(roots.mT, points) + level.centres[groups][..., None]
        log_weights = log_weights[:, None]
        if not self.u.shape[1]:
            return Points(own, level.centres[groups], log_weights - 0.5 * (own**2).sum(1)[:, None])
        above, centres = (part[level.parents[groups]] for part in (self.u, self.centres))
        shifts = transposed_product(level.slopes[groups].mT, above - centres[..., None])
        own = own[:, :, None] + shifts[..., None]
        u = np.concatenate([above[..., None].repeat(rule.size, axis=3), own], axis=1)
        return Points(
            u.reshape(*u.shape[:2], -1),
            np.hstack([centres, level.centres[groups]]),
            log_weights - 0.5 * (own**2).sum(axis=1),
        )

    def posterior(self, values: Array) -> tuple[Array, Array]:
        """Return the log of the integral over own points, and each one's share in that.

        `values` are the log-likelihoods at all points.
        """
        shares = values.reshape(self.log_weights.shape) + self.log_weights
        top = shares.max(axis=2, keepdims=True)
        np.exp(shares - top, out=shares)
        totals = shares @ np.ones((shares.shape[2], 1))
        return (top + np.log(totals))[..., 0], shares / totals


def summed_by(parents: Array, values: Array, count: int) -> Array:
    """Return the total of `values`, along their first axis, for each of `count` parents."""
    from scipy.sparse import csc_array

    adding = csc_array(
        (np.ones(len(parents)), parents, np.arange(len(parents) + 1)), (count, len(parents))
    )
    return (adding @ values.reshape(len(parents), -1)).reshape(count, *values.shape[1:])
