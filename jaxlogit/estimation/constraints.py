"""A problem with what holds its estimates back: a shrinkage penalty, bounds and constraints."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.problem import Problem
from jaxlogit.solvers.proximal import Regulariser


@dataclass(frozen=True, eq=False, kw_only=True)
class ConstrainedProblem(Problem):
    """Arrays are over the whole vector, on the user's columns."""

    lower: Array
    upper: Array
    sizes: Array
    """What the penalty multiplies each entry by; 0 for one that is not penalised."""
    weight: float
    """The rows' total, since the penalty is added to their mean loss."""
    strength: float = 0.0
    l1_share: float = 0.0

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        return self.lower, self.upper

    @property
    def penalisable(self) -> Array:
        return self.sizes > 0

    @cached_property
    def regulariser(self) -> Regulariser:
        units, total = self.basis.units, self.weight * self.strength
        sizes = self.sizes / units
        l1, l2 = total * self.l1_share * sizes, total * (1 - self.l1_share) * sizes**2
        return Regulariser(l1, l2, self.lower * units, self.upper * units)

    @property
    def moving(self) -> Array:
        """The free entries, less a first class's wherever all classes could shift alike at no cost."""
        free = self.free
        return free[~self.layout.is_shift[free] | (self.sizes[free] > 0)]

    def at(self, strength: float) -> "ConstrainedProblem":
        return replace(self, strength=strength)

    def tidied(self, estimates: Array, infinite: Array | None = None) -> Array:
        """Return estimates exactly at their bounds, and those of all classes in a standard form."""
        at_lower, at_upper = Regulariser(self.sizes, self.sizes, self.lower, self.upper).touching(
            estimates
        )
        estimates = np.select([at_lower, at_upper], [self.lower, self.upper], estimates)
        if self.layout.is_shift.any():
            by_class = self.layout.coefficients(estimates)
            shift, ordered = by_class.mean(axis=0), np.sort(by_class, axis=0)
            # The lasso is indifferent between the two middle classes. A vanishing ridge would not be.
            middles = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
            lasso = np.clip(shift, *middles) if self.l1_share == 1 else 0.0
            fixed = np.isfinite(self.lower) | np.isfinite(self.upper)
            fixed = fixed if infinite is None else fixed | infinite
            movable = ~self.layout.coefficients(fixed).any(axis=0)
            by_class -= np.where(self.sizes[self.layout.is_shift] > 0, lasso, shift) * movable
        return estimates + 0.0  # no -0
