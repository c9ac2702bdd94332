"""Eliminates the effects from a quadratic model, which leaves a small one in the parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.absorbed.factors import Factors
from jaxlogit.estimation.absorbed.level_system import LevelSystem
from jaxlogit.estimation.absorbed.panel import PanelSums

_LEVELS_AT_ONCE = 2**13
EXACT = 1e-7
"""The tolerance of the solves behind a covariance. The information's own error is its square."""


@dataclass(frozen=True, eq=False)
class Elimination:
    """The model of `sums`, with the effects at their best for any values of the parameters."""

    sums: PanelSums
    system: LevelSystem
    reduced: Array
    others: Array
    """The solutions for `sums.by_level`, in the levels that are not the largest factor's."""
    residual: Array
    tolerance: float

    @classmethod
    def of(
        cls,
        factors: Factors,
        sums: PanelSums,
        tolerance: float,
        earlier: Array | None = None,
        longest_step: float = np.inf,
    ) -> "Elimination":
        """`earlier` is `others` of a like model. No level's own step exceeds `longest_step`."""
        diagonal = np.maximum(sums.diagonal, np.abs(sums.by_level[:, -1]) / longest_step)
        system = LevelSystem(factors, sums.weights, diagonal)
        reduced, start = system.reduced(sums.by_level), None
        if earlier is not None and earlier.shape == reduced.shape:
            start = earlier.copy()
            start[:, -1] = 0.0  # the last step has been taken
        return cls._solved(sums, system, reduced, start, tolerance)

    @classmethod
    def _solved(
        cls,
        sums: PanelSums,
        system: LevelSystem,
        reduced: Array,
        start: Array | None,
        tolerance: float,
    ) -> "Elimination":
        # A step needs only a few digits, since the next one corrects it.
        tolerances = np.append(
            tolerance * np.sqrt(np.abs(sums.information.diagonal())),
            min(max(tolerance, 1e-4), 1e-2) * system.lengths(reduced[:, -1:]),
        )
        others, residual = system.solve_reduced(reduced, tolerances, start)
        return cls(sums, system, reduced, others, residual, tolerance)

    def refined(self, tolerance: float = EXACT) -> "Elimination":
        if tolerance >= self.tolerance or self.system.is_exact:
            return self
        return self._solved(self.sums, self.system, self.reduced, self.others, tolerance)

    @cached_property
    def _explained(self) -> Array:
        """B'(D'WD)^-1 B for B = `by_level`, in a form whose error is the square of the solves'."""
        first, inverse = self.sums.by_level[: self.system.n_first], self.system.inverse
        some = (
            slice(start, start + _LEVELS_AT_ONCE) for start in range(0, len(first), _LEVELS_AT_ONCE)
        )
        through_first = sum(first[own].T @ (first[own] * inverse[own, None]) for own in some)
        return through_first + self.reduced.T @ self.others + self.others.T @ self.residual

    @cached_property
    def information(self) -> Array:
        information = self.sums.information - self._explained[:-1, :-1]
        return (information + information.T) / 2

    @property
    def gradient(self) -> Array:
        return self.sums.gradient - self._explained[:-1, -1]

    @property
    def effects_decrement(self) -> float:
        """Twice what the effects alone can still add to the log-likelihood."""
        return float(self._explained[-1, -1])

    def _effects(self, combination: Array) -> Array:
        right, others = self.sums.by_level @ combination, self.others @ combination
        return self.system.completed(right, others)

    def effects_step(self, step: Array) -> Array:
        """Return the effects' Newton step that goes with a step of the parameters."""
        return self._effects(np.append(-step, 1.0)[:, None])[:, 0]

    def projections(self, directions: Array | None = None) -> Array:
        """Return the effects that best stand in for each parameter, or each column of `directions`."""
        if directions is None:
            return self.system.completed(self.sums.by_level[:, :-1], self.others[:, :-1])
        return self._effects(np.vstack([directions, np.zeros(directions.shape[1])]))

    def taken_up(self, by_level: Array) -> Array:
        """Return `projections().T @ by_level`, for a vector or a matrix, without forming the first."""
        system, right = self.system, by_level.reshape(len(by_level), -1)
        scaled = right[: system.n_first] * system.inverse[:, None]
        product = self.sums.by_level[: system.n_first].T @ scaled + self.others.T @ system.reduced(
            right
        )
        return product[:-1].reshape(-1, *by_level.shape[1:])
