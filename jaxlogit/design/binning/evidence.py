"""Weights of evidence and information values of bins. Counts end in (non-events, events)."""

import numpy as np

from jaxlogit.arrays import Array


def bin_evidence(counts: Array, totals: Array, one_row: float) -> Array:
    """Return the textbook weights of evidence, and 0 for an empty bin.

    A bin of one class would have an infinite one. It gets rows of the overall event rate added, as
    many as hold half a row of the rarer class. Half a row of each class would turn the sign around
    in a small bin of the commoner class.
    """
    of_one_class = (counts == 0).any(axis=-1, keepdims=True)
    shares = (counts + of_one_class * totals * (one_row / 2 / totals.min())) / totals
    evidence = np.log(shares[..., 1] / shares[..., 0])
    return np.where(counts.any(axis=-1), evidence, 0.0)


def information(counts: Array, totals: Array, evidence: Array) -> Array:
    """Return each bin's part of the information value."""
    return (counts[..., 1] / totals[1] - counts[..., 0] / totals[0]) * evidence
