"""Which predictions stay open when several levels are separated.

A new row may have one level whose rows were all events and another whose rows were all not. Its
prediction depends on which of the two coefficients goes to infinity faster, which no data can say.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.separation.margins import ON_THE_BOUNDARY
from jaxlogit.likelihoods.family import Family

Moves = Callable[[Array, Array], Array]
"""Given directions as columns and some of the rows, gives how `z` moves: (rows, size, directions)."""

_MOST_DIRECTIONS = 32


@dataclass(frozen=True, eq=False)
class Edges:
    """The edges of the cone of separating directions, each of which raises one margin alone."""

    directions: Array
    """Of shape (parameters, any), on the user's columns."""

    @classmethod
    def of(cls, edges: Array) -> "Edges":
        """Keep many edges as a few mixtures, in which the weights differ by orders of magnitude.

        A row meets only a few edges, so each of those outweighs the others in some mixture.
        """
        count = edges.shape[1]
        if count > _MOST_DIRECTIONS:
            edges = edges @ 10 ** np.random.default_rng(0).uniform(0, 3, (count, _MOST_DIRECTIONS))
        return cls(edges)

    @property
    def interior(self) -> Array:
        """A direction inside the cone, in which the edges do not cancel by chance."""
        return self.directions @ np.random.default_rng(0).uniform(1, 2, self.directions.shape[1])

    def determines(self, family: Family, moves: Moves, n_rows: int) -> Array:
        """Return the rows in which the same classes stay possible along every direction."""
        inside = moves(self.interior[:, None], np.arange(n_rows))[..., 0]
        determined = np.abs(inside).max(axis=1) <= ON_THE_BOUNDARY
        moved = np.flatnonzero(~determined)
        if len(moved):
            along_edges, determined[moved] = moves(self.directions, moved), True
            for contrast in family.contrasts:
                possible = (inside[moved] @ contrast.T >= -ON_THE_BOUNDARY).all(axis=1)
                lost = (contrast @ along_edges[possible] < -ON_THE_BOUNDARY).any(axis=(1, 2))
                determined[moved[possible][lost]] = False
        return determined
