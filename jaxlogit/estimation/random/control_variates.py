"""Takes noise out of the derivatives that a spherical rule gives for a single factor.

The slope of a log-posterior in the effects has a mean of zero, and its covariance with a score is
minus that score's mean slope. What the points leave of these identities measures their error.
"""

import numpy as np

from jaxlogit.arrays import Array


def balanced(shares: Array, u: Array, slopes: Array) -> Array:
    """Return the points' shares, tilted so that the mean of the `slopes` nearly vanishes."""
    tilted = shares * np.maximum(1 + (slopes @ shares.mT).mT @ (u - u @ shares.mT), 0.0)
    return tilted / tilted.sum(axis=2, keepdims=True)


def hessian_correction(
    scores: Array, slopes: Array, shares: Array, means: tuple[Array, Array], weights: Array
) -> Array:
    """Return what Louis's Hessian gains if each group's points follow its posterior as that moves.

    With exact integrals that is nothing. But where a group's rows pin its effects down, Louis's two
    terms nearly cancel, and a slight error in one swamps their sum. Points that follow leave little
    to cancel. `means` are the posterior means of the derivatives of `scores` and `slopes` in `u`.
    """
    weighted = ((slopes - slopes @ shares.mT) * shares).mT
    with_scores, own = scores @ weighted, slopes @ weighted
    # The prior alone gives the slopes a covariance of the identity, so this ridge is slight.
    follow = -np.linalg.solve(own + 0.01 * np.eye(own.shape[1]), with_scores.mT)
    left = with_scores + means[0] + 0.5 * follow.mT @ (own + means[1])
    half = np.tensordot(left * weights[:, None, None], follow, ([0, 2], [0, 1]))
    return half + half.T
