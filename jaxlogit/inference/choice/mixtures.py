"""Sums over a population that is a mixture of plain models, with gradients in its estimates.

A kernel gives a sum's derivatives in one plain model. The chain rule carries them to the
estimates, through finite differences of `components`, which are exact for a plain model.
"""

from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.inference.choice import kernels
from jaxlogit.inference.choice.blocks import Block
from jaxlogit.inference.covariance.matrix import Covariance

# As a part of the standard error, which is the scale on which the delta method is linear anyway.
_STEP = 1e-4


def _steps(estimates: Array, covariance: Covariance | None) -> Array:
    """Return each estimate's step for finite differences: 0 where it has no variance to carry."""
    if covariance is None:
        return np.zeros(len(estimates))
    std_errors = np.sqrt(np.maximum(covariance.matrix.diagonal(), 0.0))
    return _STEP * np.where(np.isnan(std_errors), 0.01 * (1 + np.abs(estimates)), std_errors)


def _components(block: Block, estimates: Array) -> tuple[Array, Array]:
    """Return the shares, by component and situation or for all at once, and the vectors."""
    shares, vectors = zip(*block.scorer.components(block.table, estimates), strict=True)
    if not any(map(np.ndim, shares)):
        return np.array(shares, float)[:, None], np.array(vectors)
    by_row = (np.broadcast_to(share, len(block.table)) for share in shares)
    return np.array([share[block.rows[0]] for share in by_row]), np.array(vectors)


class Mixture:
    """The plain models of a block's population, and how they move with the estimates."""

    def __init__(self, block: Block, covariance: Covariance | None) -> None:
        estimates = block.scorer.estimates
        self._shares, self._vectors = _components(block, estimates)
        self._of_shares: dict[int, Array] = {}
        """The derivatives of the shares, by each estimate that moves them."""
        self._of_vectors = np.zeros((*self._vectors.shape, len(estimates)))
        steps = _steps(estimates, covariance)
        for index in np.flatnonzero(steps).tolist():
            up, down = estimates.copy(), estimates.copy()
            up[index] += steps[index]
            down[index] -= steps[index]
            shares, vectors = map(np.subtract, _components(block, up), _components(block, down))
            self._of_vectors[:, :, index] = vectors / (up[index] - down[index])
            if shares.any():
                self._of_shares[index] = shares / (up[index] - down[index])

    @property
    def suits_any_block(self) -> bool:
        """Whether each share is one number, and so does not depend on the rows."""
        return self._shares.shape[1] == 1

    @property
    def differs_by_situation(self) -> bool:
        return bool(np.ptp(self._shares, axis=1).any())

    def sum(self, of: kernels.Sum, block: Block, inputs: Any) -> Array:
        """Return a block's sums, and along the last axis after them their gradients."""
        layout, weights = block.scorer.layout.plain, block.weights
        static = (layout.family, layout, of)
        components = (self._vectors, self._shares, self._of_vectors)
        total = np.array(kernels.mixed_with_gradients(*static, *components, weights, inputs))
        for index, moves in self._of_shares.items():  # a sum is linear in its weights
            moved = kernels.mixed(*static, self._vectors, moves, weights, inputs)
            total[..., 1 + index] += np.asarray(moved)
        return total
