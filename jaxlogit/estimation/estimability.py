"""Which functions of the coefficients the data determine, where some columns are aliased.

Adding a combination of columns that is zero in all fitted rows changes no fitted value. So a
prediction or a contrast is estimable only if no such combination changes it either. Two random
ones stand for them all: what some change, a random one changes with probability 1.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.matrix import Design, Observations, Slot
from jaxlogit.estimation.problem import Problem
from jaxlogit.likelihoods.layout import ParameterLayout

_DIRECTIONS = 2
# A sum that is under this share of its parts is rounding.
_CANCELLED = 1e-7
# Stands in for the size of a column of zeros, in which any other value counts.
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class NullSpace:
    directions: Array
    """Of shape (width, formulas, 2), and so scaled that they move a fitted row by well under 1."""

    def moves(self, design: Any) -> Array:
        """Return how far the directions move each row, of shape (rows, any)."""
        return design.times(self.directions.reshape(len(self.directions), -1))

    def determines(self, moves: Array) -> Array:
        """Return the rows that the directions leave where they are."""
        return np.abs(moves).max(axis=1, initial=0.0) <= 1

    def determines_slopes(self, slopes: Design) -> Array:
        """Return the same for the derivatives of a design's columns, which have other units."""
        directions = self.directions.reshape(slopes.width, -1).copy()
        directions[0] = 0.0
        sizes = replace(
            slopes,
            dense=list(map(np.abs, slopes.dense)),
            slots=[Slot(s.index, np.abs(np.asarray(s.values))) for s in slopes.slots],
        )
        return _cancels(slopes.times(directions), sizes.times(np.abs(directions)))

    def determines_contrasts(self, layout: ParameterLayout, contrasts: Array) -> Array:
        """Return which linear functions of the parameters, one a row, are estimable."""
        formulas, estimable = list(dict.fromkeys(layout.formulas)), np.ones(len(contrasts), bool)
        for predictor, formula in enumerate(layout.formulas):
            vectors = np.zeros((layout.size, _DIRECTIONS))
            layout.coefficients(vectors)[predictor] = self.directions[:, formulas.index(formula)]
            layout.absorb_intercept(vectors)
            estimable &= _cancels(contrasts @ vectors, np.abs(contrasts) @ np.abs(vectors))
        return estimable


def _cancels(sums: Array, sizes: Array) -> Array:
    return np.count_nonzero(np.abs(sums) > _CANCELLED * sizes, axis=1) == 0


def null_space_of(problem: Problem) -> NullSpace | None:
    """Return None if all is estimable. A penalty determines the coefficients that it acts on."""
    layout = problem.layout
    penalised = set(layout.column[problem.penalisable].tolist())
    aliased = {column: of for column, of in problem.aliased.items() if column not in penalised}
    if not aliased:
        return None
    column_sets, random = layout.column_sets(problem.used), np.random.default_rng(0)
    directions = np.zeros((layout.width, len(column_sets), _DIRECTIONS))
    formula_of = np.zeros(layout.width, int)
    for formula in reversed(
        range(len(column_sets))
    ):  # the constant goes with the first that has it
        formula_of[column_sets[formula]] = formula
    for column, dependence in sorted(aliased.items()):
        formula = formula_of[column]
        amounts = random.uniform(1, 2, _DIRECTIONS) / (_CANCELLED * max(dependence.size, _TINY))
        directions[column, formula] += amounts
        directions[dependence.columns, formula] -= np.outer(dependence.coefficients, amounts)
    found = NullSpace(directions)
    if not any(dependence.size for dependence in aliased.values()):
        return found

    def furthest_move(batch: Observations) -> float:
        moves = problem.family.unit.identified_part(found.moves(batch.design), batch.groups)
        return float(np.abs(moves).max())

    # A column may be aliased only to within rounding, and a fitted row is estimable whatever is left.
    return NullSpace(directions / max(1.0, 10 * problem.batches.reduce(furthest_move, max)))
