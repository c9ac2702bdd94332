"""Sums over a population that is a mixture of plain models, with gradients in its estimates.

A kernel gives a sum's derivatives in one plain model. The chain rule carries them to the
estimates, through finite differences of `components`, which are exact for a plain model.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.inference.choice import kernels
from jaxlogit.inference.choice.blocks import Block
from jaxlogit.inference.covariance.matrix import Covariance

# As a part of the standard error, which is the scale on which the delta method is linear anyway.
_STEP = 1e-4
# Gradients cost many times what values do, and serve only standard errors. Where there are more
# pairs of a situation and a component than this, each situation takes a part of the components.
_ENOUGH_PAIRS, _FEWEST_IN_TURN = 2**18, 16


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

    def sum(self, of: kernels.Sum, block: Block, inputs: Any, n_situations: int) -> Array:
        """Return a block's sums, and along the last axis after them their gradients.

        `n_situations` is about how many all the blocks have.
        """
        layout, weights = block.scorer.layout.plain, block.weights
        static = (layout.family, layout, of)
        components = (self._vectors, self._shares, self._of_vectors)
        turns = (
            _turns(len(self._vectors), n_situations, len(weights)) if self.suits_any_block else 1
        )

        def values(shares: Array) -> Array:
            return np.asarray(kernels.mixed(*static, self._vectors, shares, weights, inputs))

        if turns == 1:
            total = np.array(kernels.mixed_with_gradients(*static, *components, weights, inputs))
        else:
            total = turns * np.sum(
                [
                    kernels.mixed_with_gradients(*static, *some, *situations)
                    for some, situations in _in_turns(components, (weights, inputs), turns)
                ],
                axis=0,
            )
            total[..., 0] = values(self._shares)
        for index, moves in self._of_shares.items():  # a sum is linear in its weights
            total[..., 1 + index] += values(moves)
        return total


def _turns(n_components: int, n_situations: int, block_size: int) -> int:
    """Return into how many parts to deal the components: a power of two, as a block's size is."""
    most = min(
        n_components * n_situations // _ENOUGH_PAIRS,
        n_components // _FEWEST_IN_TURN,
        block_size // _FEWEST_IN_TURN,
    )
    return 1 << (max(most, 1).bit_length() - 1)


def _in_turns(
    components: tuple[Array, ...], of_situations: tuple[Array, Any], turns: int
) -> Iterator[tuple[list[Array], Any]]:
    """Pair each run of the components, whose shares are single numbers, with its own situations."""
    filling = -len(components[0]) % turns
    vectors, shares, of_vectors = (np.concatenate([part, part[:filling]]) for part in components)
    shares[len(shares) - filling :] = 0.0
    # By lot, since the situations of a choice experiment repeat in a cycle.
    lots = np.random.default_rng(0).permutation(len(of_situations[0])).reshape(turns, -1)
    for turn, own in enumerate(lots):
        some = [np.split(part, turns)[turn] for part in (vectors, shares, of_vectors)]
        yield some, jax.tree.map(partial(np.take, indices=own, axis=-1), of_situations)
