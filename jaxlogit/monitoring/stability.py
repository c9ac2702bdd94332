"""The population stability index: how far rows have moved between the bins of a variable."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from jaxlogit.arrays import Array

MODERATE, LARGE = 0.1, 0.25
"""The indices from which credit modellers usually speak of a moderate shift, and of a large one."""
NO_EVIDENCE = "too few rows"


class Stability(NamedTuple):
    reference_shares: Array
    shares: Array
    contributions: Array
    """Each bin's part of the index."""
    chance: float
    """The index that one sample in twenty of this size exceeds where nothing has changed."""

    @property
    def psi(self) -> float:
        return float(self.contributions.sum())

    @property
    def shift(self) -> str:
        if self.psi < MODERATE:
            return "stable"
        if self.psi <= self.chance:
            return NO_EVIDENCE
        return "moderate" if self.psi < LARGE else "large"


def stability(reference: Array, n_reference: int, counts: Array, n_rows: int) -> Stability:
    """Compare two sets of weights by bin, which come from `n_reference` and `n_rows` rows.

    The index sums (share - reference share) x log(share / reference share). That is infinite where
    only one side has rows in a bin, so the other counts as having half a row there, or as having
    the same share if that is less.
    """
    before, now = reference / reference.sum(), counts / counts.sum()
    filled = (before > 0) | (now > 0)
    old = np.where(before > 0, before, np.minimum(0.5 / n_reference, now))[filled]
    new = np.where(now > 0, now, np.minimum(0.5 / n_rows, before))[filled]
    contributions = np.zeros(len(before))
    contributions[filled] = (new - old) * np.log(new / old)
    # With no change, the index is this multiple of a chi-squared variable.
    chance = (1 / n_reference + 1 / n_rows) * chdtri(max(filled.sum() - 1, 1), 0.05)
    return Stability(before, now, contributions, float(chance))
