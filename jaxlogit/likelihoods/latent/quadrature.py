"""Rules for integrating over standard normal variables."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri, roots_hermitenorm

from jaxlogit.arrays import Array

MOST_PRODUCT_DIMENSIONS = 3
"""Beyond this a product of one-dimensional rules has too many points, and Sobol's take over."""
# From this many points along each dimension, a grid's corners have no weight, and are left out.
_ROUNDED_FROM = 15
# Groups take turns with this many scrambles, so that their errors cancel in the sum over groups.
_SCRAMBLES, _MOST_SOBOL_CELLS = 64, 2**21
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


def _sobol(dimensions: int, size: int) -> Rule:
    """Return pairs of opposite points, whose weighted covariance is exactly the identity.

    They are spread a little wider than the normal, since a posterior's tails are heavier than its
    curvature suggests.
    """
    from scipy.stats.qmc import Sobol  # scipy.stats is slow to import

    width, half = 1 + 0.3 / np.sqrt(dimensions), max(size // 2, 2 * dimensions)
    count = int(np.clip(_MOST_SOBOL_CELLS // (size * dimensions), 1, _SCRAMBLES))
    nets = [
        Sobol(dimensions, rng=seed).random_base2((half - 1).bit_length()) for seed in range(count)
    ]
    points = width * ndtri(np.array(nets).mT + 2.0**-31)

    points = np.concatenate([points, -points], axis=2)
    log_weights = -0.5 * (1 - width**-2) * (points**2).sum(axis=1)
    log_weights -= logsumexp(log_weights, axis=1, keepdims=True)
    values, vectors = np.linalg.eigh((points * np.exp(log_weights)[:, None]) @ points.mT)
    return Rule((vectors / np.sqrt(values)[:, None]) @ vectors.mT @ points, log_weights)


@lru_cache(maxsize=32)
def adaptive_rule(dimensions: int, points: int) -> Rule:
    """Return a rule for a posterior that was brought near to the standard normal.

    `points` counts those along each dimension, or all of them where the rule is Sobol's.
    """
    if points == 1:
        return Rule(np.zeros((1, dimensions, 1)), np.zeros((1, 1)))
    if dimensions > MOST_PRODUCT_DIMENSIONS:
        return _sobol(dimensions, points)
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
        return Rule(*(part[:1] for part in _sobol(dimensions, 2048)))
    spacing = (1.0 if dimensions == 1 else 1.5) / np.sqrt(2 + spread**2)
    reach = int(np.ceil((6.5 if dimensions == 1 else 5.0) / spacing))
    nodes = spacing * np.arange(-reach, reach + 1)
    points, log_weights = _product(nodes, -0.5 * nodes**2, dimensions)
    kept = log_weights[0] > (_NEGLIGIBLE if dimensions == 1 else -14.0)
    return Rule(points[:, :, kept], log_weights[:, kept] - logsumexp(log_weights[:, kept]))
