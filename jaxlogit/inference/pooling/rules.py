"""Rubin's rules for one quantity at a time, and the degrees of freedom of a joint test."""

from dataclasses import dataclass

import numpy as np

from jaxlogit.arrays import Array


@dataclass(frozen=True, eq=False)
class Variances:
    """The two parts of the variance of pooled quantities."""

    within: Array
    """The mean of the copies' own variances."""
    between: Array
    """The variance of the copies' estimates, times 1 + 1 / m for there being only m of them."""
    n_copies: int
    complete_df: float
    """The degrees of freedom that there would be with no missing values."""

    @classmethod
    def of(cls, estimates: Array, std_errors: Array, complete_df: float) -> "Variances":
        """Take the copies along the first axis."""
        count = len(estimates)
        with np.errstate(invalid="ignore"):
            between = (1 + 1 / count) * np.var(estimates, axis=0, ddof=1)
        return cls(np.mean(std_errors**2, axis=0), between, count, complete_df)

    @property
    def std_errors(self) -> Array:
        return np.sqrt(self.within + self.between)

    @property
    def _share_between(self) -> Array:
        total = self.within + self.between
        return self.between / np.where(total == 0, 1.0, total)

    @property
    def df(self) -> Array:
        """Barnard and Rubin's (1999), which never exceed those of the complete data."""
        share = self._share_between
        with np.errstate(divide="ignore"):
            observed = _observed_df(self.complete_df) * (1 - share)
            return 1 / (share**2 / (self.n_copies - 1) + 1 / observed)

    @property
    def missing_information(self) -> Array:
        """The fraction of the information on each quantity that the missing values cost."""
        share = self._share_between
        return share + (1 - share) * 2 / (self.df + 3)


def _observed_df(complete_df: float) -> float:
    return complete_df * (complete_df + 1) / (complete_df + 3)


def joint_df(increase: float, count: int, n_copies: int, complete_df: float) -> float:
    """Return the denominator degrees of freedom of the D1 test of `count` quantities.

    `increase` is the average variance between the copies, as a multiple of that within them.
    """
    t, observed = count * (n_copies - 1), _observed_df(complete_df)
    a = increase * t / (t - 2) if t > 4 else np.inf
    c1, c2 = observed - 2 * (1 + a), observed - 4 * (1 + a)
    if c2 > 0:  # Reiter (2007), as in mice and Stata
        of_copies = (
            c1 / ((1 + a) ** 2 * c2)
            + 8 * c1 / ((1 + a) * c2**2)
            + 4 / ((1 + a) * c2)
            + 4 / (c2 * c1)
            + 16 * c1 / c2**3
            + 8 / c2**2
        )
        return float(4 + 1 / (1 / c2 + a**2 * of_copies / (t - 4)))
    # Reiter's formula has no meaning with so few copies or degrees of freedom. This is the rule of
    # Li, Raghunathan and Rubin for few copies, applied to Barnard and Rubin's figure.
    single = Variances(np.ones(1), np.full(1, increase), n_copies, complete_df).df[0]
    return float(min(observed, (count + 1) * single / 2))
