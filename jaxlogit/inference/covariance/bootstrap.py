"""The bootstrap. A draw only changes the rows' weights, so the data and the kernels stay in place."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.refit import fit_as_new_data, refit, refit_each

_MOST_COPIES = 2**22


@dataclass(frozen=True, eq=False)
class Units:
    """What a draw samples with replacement: rows, groups or clusters."""

    count: int
    of_row: Array | None = None
    """Each row's unit, where the units are not the rows."""
    frequencies: Array | None = None
    """How many equal units each one stands for, as whole numbers."""

    @cached_property
    def _owners(self) -> Array | None:
        """The unit behind each copy, where there are few enough copies to list."""
        assert self.frequencies is not None
        if self.frequencies.sum() > max(_MOST_COPIES, 2 * self.count):
            return None
        return np.repeat(np.arange(self.count), self.frequencies.astype(np.int64))

    def multiplicity(self, random: np.random.Generator) -> Array:
        """Return the factor by which one draw multiplies each row's weight."""
        factors: Array
        if self.frequencies is None:
            factors = np.bincount(random.integers(self.count, size=self.count), None, self.count)
        elif (owners := self._owners) is not None:  # the very draw that repeated rows would get
            chosen = owners[random.integers(len(owners), size=len(owners))]
            factors = np.bincount(chosen, None, self.count) / self.frequencies
        else:
            total = self.frequencies.sum()
            factors = random.multinomial(int(total), self.frequencies / total) / self.frequencies
        return factors if self.of_row is None else factors[self.of_row]


def bootstrap_estimates(
    problem: Problem, optimum: Optimum, units: Units, draws: int, seed: int, fragile: bool
) -> Array:
    """Return each draw's estimates on the user's columns, and NaN where a draw has none.

    `fragile` says that a draw may miss all the rows behind some direction.
    """
    hessian = None if fragile else optimum.hessian  # only its own shows what a draw has lost

    def fitted(number: int) -> Array:
        weights = units.multiplicity(np.random.default_rng([seed, number]))
        estimates = refit(optimum, weights, hessian=hessian, rough=True)
        return fit_as_new_data(problem, optimum, weights) if estimates is None else estimates

    if fragile:
        return np.array([fitted(number) for number in range(draws)])
    return refit_each(problem, fitted, range(draws))


def draws_root(estimates: Array) -> Array:
    """Return a square root of the draws' covariance. A variance is of the draws that have the entry."""
    present = np.isfinite(estimates)
    counts, filled = present.sum(axis=0), np.where(present, estimates, 0.0)
    deviations = (filled - filled.sum(axis=0) / np.maximum(counts, 1)) * present
    deviations /= np.sqrt(np.maximum(counts - 1, 1))
    return deviations.T
