"""Rules for integrating over standard normal variables."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri, roots_genlaguerre, roots_hermitenorm

from jaxlogit.arrays import Array

MOST_PRODUCT_DIMENSIONS = 3
"""Beyond this a product of one-dimensional rules is too large, and points on spheres take over."""
# From this many points along each dimension, a grid's corners have no weight, and are left out.
_ROUNDED_FROM = 15
# Groups take turns with this many variants, so that their errors cancel in the sum over groups.
_VARIANTS, _MOST_CELLS = 128, 2**21
_FEWEST_SPHERES = 3
_SOBOL_POINTS = 2048
# A point that carries this little of the normal's weight is worth no evaluation.
_NEGLIGIBLE = -45.0


class Rule(NamedTuple):
    """One or several variants of a rule, whose weights each sum to 1."""

    points: Array
    """Of shape (variants, dimensions, points)."""
    log_weights: Array
    """Of shape (variants, points)."""

    @property
    def size(self) -> int:
        return int(self.points.shape[2])

    def for_groups(self, numbers: Array) -> "Rule":
        """Return the variant of each group, or the only one, which then broadcasts."""
        if len(self.points) == 1:
            return self
        turns, variants = np.divmod(numbers, len(self.points))
        # Each time that a variant comes round again, other dimensions are mirrored.
        signs = 1 - 2 * (turns[:, None] >> np.arange(self.points.shape[1]).clip(max=30) & 1)
        return Rule(self.points[variants] * signs[..., None], self.log_weights[variants])


def _product(points: Array, log_weights: Array, dimensions: int) -> Rule:
    picks = np.array(list(product(range(len(points)), repeat=dimensions))).T
    return Rule(points[picks][None], log_weights[picks].sum(axis=0)[None])


def spherical_size(dimensions: int, points: int) -> int:
    """Return the size of the spherical rule that is nearest to `points`."""
    return 2 * dimensions * max(_FEWEST_SPHERES, round(points / (2 * dimensions)))


def _spherical(dimensions: int, points: int) -> Rule:
    """Return the ends of randomly turned axes, on spheres whose radii are Gauss and Laguerre's.

    This is a spherical-radial rule, after Genz and Monahan. One set of axes is exact on its sphere
    for cubics, and unbiased for all else. On mixed logits it is as accurate as four to eight times
    as many of Sobol's points.
    """
    n_sets = spherical_size(dimensions, points) // (2 * dimensions)
    halves, weights = roots_genlaguerre(
        max(_FEWEST_SPHERES, n_sets.bit_length()), dimensions / 2 - 1
    )
    weights /= weights.sum()
    # Each further set goes where it removes most variance. A posterior's skew grows as radius cubed.
    errors, counts = weights * halves**1.5, np.ones(len(halves), int)
    for _ in range(n_sets - len(halves)):
        counts[np.argmax(errors**2 / (counts * (counts + 1)))] += 1
    n_variants = int(np.clip(_MOST_CELLS // (2 * n_sets * dimensions**2), 1, _VARIANTS))
    normal = np.random.default_rng(n_sets).normal(size=(n_variants, n_sets, dimensions, dimensions))
    axes = np.linalg.qr(normal).Q * np.sqrt(2 * halves).repeat(counts)[:, None, None]
    ends = axes.swapaxes(1, 2).reshape(n_variants, dimensions, -1)
    log_weights = np.log(weights / (2 * dimensions * counts)).repeat(dimensions * counts)
    return Rule(np.concatenate([ends, -ends], axis=2), np.tile(log_weights, (n_variants, 2)))


def _sobol(dimensions: int) -> Rule:
    """Return pairs of opposite points, whose weighted covariance is exactly the identity.

    They are spread a little wider than the normal, so that its tails have points too.
    """
    from scipy.stats.qmc import Sobol  # scipy.stats is slow to import

    width = 1 + 0.3 / np.sqrt(dimensions)
    points = width * ndtri(Sobol(dimensions, rng=0).random(_SOBOL_POINTS // 2).T + 2.0**-31)
    points = np.hstack([points, -points])
    log_weights = -0.5 * (1 - width**-2) * (points**2).sum(axis=0)
    log_weights -= logsumexp(log_weights)
    values, vectors = np.linalg.eigh((points * np.exp(log_weights)) @ points.T)
    return Rule((vectors / np.sqrt(values) @ vectors.T @ points)[None], log_weights[None])


@lru_cache(maxsize=32)
def adaptive_rule(dimensions: int, points: int) -> Rule:
    """Return a rule for a posterior that was brought near to the standard normal.

    `points` counts those along each dimension, or about all of them where they lie on spheres.
    """
    if points == 1:
        return Rule(np.zeros((1, dimensions, 1)), np.zeros((1, 1)))
    if dimensions > MOST_PRODUCT_DIMENSIONS:
        return _spherical(dimensions, points)
    nodes, weights = roots_hermitenorm(points)
    rule = _product(nodes, np.log(weights / weights.sum()), dimensions)
    if points < _ROUNDED_FROM:
        return rule
    kept = (rule.points[0] ** 2).sum(axis=0) <= 1.001 * nodes[0] ** 2
    return Rule(rule.points[:, :, kept], rule.log_weights[:, kept])


@lru_cache(maxsize=32)
def population_rule(dimensions: int, spread: int) -> Rule:
    """Return one rule for the mean of a probability whose predictors have a spread of up to this.

    The probability is then nearly a step, for which evenly spaced points beat Gauss's.
    """
    if dimensions > 2:
        return _sobol(dimensions)
    spacing = (1.0 if dimensions == 1 else 1.5) / np.sqrt(2 + spread**2)
    reach = int(np.ceil((6.5 if dimensions == 1 else 5.0) / spacing))
    nodes = spacing * np.arange(-reach, reach + 1)
    points, log_weights = _product(nodes, -0.5 * nodes**2, dimensions)
    kept = log_weights[0] > (_NEGLIGIBLE if dimensions == 1 else -14.0)
    return Rule(points[:, :, kept], log_weights[:, kept] - logsumexp(log_weights[:, kept]))
