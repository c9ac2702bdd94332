"""The fitted rows of a model with absorbed factors, sorted by the largest, and sums over them.

Parameters are in the solver's coordinates. The constant has no column here, since the effects span
it, and its entry in a whole vector stays zero.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.derivatives import IMPOSSIBLE, Derivatives, derivatives
from jaxlogit.design.matrix import Slot
from jaxlogit.estimation.absorbed.factors import MOST_BLOCK_ROWS, Factors
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.layout import ParameterLayout
from jaxlogit.threads import parallel_map

T = TypeVar("T")

_BLOCK_ROWS, _MOST_BLOCK_CELLS = 2**15, 2**22
# A few calls of the kernel of this size are quicker than one of its next size.
_SMALL_CALL = 4096
# A sum below this has an impossible row in it, however small that row's weight.
_UNDEFINED = 1e-30 * IMPOSSIBLE


class State(NamedTuple):
    """A whole vector of parameters with a vector of effects, or a change of both."""

    theta: Array
    effects: Array

    def moved(self, step: "State", fraction: float = 1.0) -> "State":
        return State(self.theta + fraction * step.theta, self.effects + fraction * step.effects)


class BlockTerms(NamedTuple):
    """Weighted terms of some rows, in `z`: the predictor and then the ancillary parameters."""

    value: float
    scores: Array
    """Of shape (size, rows)."""
    information: Array
    """The predictor's row of each row's information, of shape (size, rows)."""
    ancillary_information: Array
    """The total among the ancillary parameters."""


class PanelSums(NamedTuple):
    """The log-likelihood, its gradient and the information, in some parameters and the effects."""

    value: float
    gradient: Array
    information: Array
    by_level: Array
    """For each level, its information against each of the parameters, and last its gradient."""
    diagonal: Array
    """Each level's own information."""
    weights: Array
    """Each row's information on its predictor."""


TermsOfBlock = Callable[[slice], BlockTerms]


@dataclass(frozen=True, eq=False)
class Panel:
    layout: ParameterLayout
    factors: Factors
    order: Array | None
    """Each row's place among the fitted rows, unless that is its place here."""
    dense: Array
    """The numeric columns, scaled, and less their means in each level of the largest factor. So a
    column that varies mostly between those levels loses no digits."""
    dense_positions: Array
    means: Array
    """What was subtracted, of shape (levels, numeric columns)."""
    slots: Sequence[Slot]
    y: Array
    sides: Array
    """As in `connections`."""
    weights: Array | None
    offset: Array | None
    columns: Mapping[str, Array]
    clusters: Array | None

    @property
    def family(self) -> Family:
        return self.layout.family

    def sorted(self, values: Array) -> Array:
        """Return values for the fitted rows in the order that the rows have here."""
        return values if self.order is None else values.take(self.order, axis=0)

    def unsorted(self, values: Array) -> Array:
        if self.order is None:
            return values
        result = np.empty_like(values)
        result[self.order] = values
        return result

    def weighted(self, multiplicity: Array) -> "Panel":
        """Return these rows, each counted `multiplicity` times."""
        own = 1.0 if self.weights is None else self.weights
        return replace(self, weights=multiplicity * own)

    def weights_of(self, rows: slice) -> Array:
        return np.ones(len(self.y[rows])) if self.weights is None else self.weights[rows]

    @cached_property
    def blocks(self) -> list[slice]:
        """A block's sums have an entry for each level of the smaller factors, so it is no shorter."""
        n_others, size = self.factors.n_levels - self.factors.sizes[0], _BLOCK_ROWS
        while size < min(n_others, MOST_BLOCK_ROWS):
            size *= 2
        while size > 512 and size * self.layout.size > _MOST_BLOCK_CELLS:
            size //= 2
        return [slice(start, start + size) for start in range(0, self.factors.n_rows, size)]

    def each_block(self, function: Callable[[slice], T]) -> Iterator[T]:
        return parallel_map(function, self.blocks)

    def matrix(self, rows: slice, columns: Array) -> Array:
        """Return some of the design's columns, which are in rising order."""
        if np.array_equal(columns, self.dense_positions):
            return self.dense[rows]
        n_rows, places = len(self.y[rows]), np.full(self.layout.width, len(columns))
        places[columns] = np.arange(len(columns))
        matrix = np.zeros((n_rows, len(columns) + 1))  # the last takes what is not wanted
        if len(columns):
            matrix[:, places[self.dense_positions]] = self.dense[rows]
            for slot in (slot[rows] for slot in self.slots):
                values = 1.0 if slot.values is None else slot.values
                matrix[np.arange(n_rows), places[slot.index]] += values
        return matrix[:, :-1]

    def predictor(self, state: State, rows: slice) -> Array:
        """Return the rows' linear predictor, without any offset."""
        slopes = self.layout.coefficients(state.theta)[0]
        eta = self.factors.times(state.effects, rows)
        if slopes.any():
            eta += self.dense[rows] @ slopes[self.dense_positions]
            for slot in (slot[rows] for slot in self.slots):
                picked = slopes.take(slot.index)
                eta += picked if slot.values is None else picked * slot.values
        return eta

    def inputs(self, state: State, rows: slice) -> Array:
        """Return `z`, of shape (size, rows)."""
        eta = self.predictor(state, rows)
        if self.offset is not None:
            eta += self.offset[rows]
        if not self.family.n_ancillary:
            return eta[None]
        return np.vstack([eta, np.repeat(self.layout.ancillary(state.theta)[:, None], len(eta), 1)])

    def user_effects(self, state: State) -> Array:
        """Return the effects that go with the user's columns, from which no means are taken."""
        slopes, effects = self.layout.coefficients(state.theta)[0], state.effects.copy()
        effects[self.factors.slices[0]] -= self.means @ slopes[self.dense_positions]
        return effects

    def split(self, entries: Array) -> tuple[Array, Array]:
        """Return the columns of the slopes among `entries`, and the others' places in `z`."""
        layout = self.layout
        place_in_z = np.cumsum(layout.is_ancillary)
        is_slope = layout.is_slope[entries]
        return layout.column[entries[is_slope]], place_in_z[entries[~is_slope]]

    def likelihood_terms(self, state: State, safeguarded: bool = False) -> TermsOfBlock:
        """`safeguarded` makes each row's information positive, so that a step leads uphill."""
        size = self.family.size

        def of_block(rows: slice) -> BlockTerms:
            columns = {name: column[rows] for name, column in self.columns.items()}
            value, scores, hessian = block_derivatives(
                self.family, self.inputs(state, rows), self.y[rows], columns
            )
            if self.weights is not None:
                weights = self.weights[rows]
                value, scores, hessian = value * weights, scores * weights, hessian * weights
            total = float(value.sum())
            information, among = -hessian[:size], np.zeros((size - 1, size - 1))
            if size > 1:
                totals = (np.abs(hessian[size:]) if safeguarded else -hessian[size:]).sum(axis=1)
                among[np.triu_indices(size - 1)] = totals
                among += np.triu(among, 1).T
            if safeguarded:
                information[0], information[1:] = np.abs(information[0]), 0.0
                among = np.diag(among.sum(axis=1))
            return BlockTerms(total if total > _UNDEFINED else -np.inf, scores, information, among)

        return of_block

    def unit_terms(self, rows: slice) -> BlockTerms:
        """Return terms whose information is X'X and the like, with the rows' weights."""
        weights, count = self.weights_of(rows)[None], self.family.n_ancillary
        return BlockTerms(0.0, np.zeros_like(weights), weights, np.zeros((count, count)))

    def sums(self, terms: TermsOfBlock, entries: Array) -> PanelSums:
        """Carry the rows' terms over to the parameters `entries` and to the effects."""
        columns, places = self.split(entries)
        n_slopes, count, factors = len(columns), len(entries), self.factors
        weights = np.empty(factors.n_rows)

        def of_block(rows: slice) -> tuple[float, Array, list[tuple[slice, Array, Array, Array]]]:
            value, scores, information, among = terms(rows)
            weights[rows], own = information[0], np.zeros((count, count + 1))
            against = np.empty((len(information[0]), 0))
            if n_slopes:
                matrix = self.matrix(rows, columns)
                against = matrix * information[0][:, None]
                own[:n_slopes, count] = scores[0] @ matrix
            if len(places):
                against = np.hstack([against, information[places].T])
                own[n_slopes:, n_slopes:count] = among[np.ix_(places - 1, places - 1)]
                own[n_slopes:, count] = scores[places].sum(axis=1)
            if n_slopes:
                own[:n_slopes, :count] = matrix.T @ against
                own[n_slopes:, :n_slopes] = own[:n_slopes, n_slopes:count].T
            parts = [
                (
                    levels,
                    dummies @ against if count else against[:1],
                    dummies @ scores[0],
                    dummies @ information[0],
                )
                for levels, dummies in factors.block_dummies(rows)
            ]
            return value, own, parts

        value, total = 0.0, np.zeros((count, count + 1))
        by_level, diagonal = np.zeros((factors.n_levels, count + 1)), np.zeros(factors.n_levels)
        cross, gradient = by_level[:, :-1], by_level[:, -1]
        for more, own, parts in self.each_block(of_block):
            value, total = value + more, total + own
            for levels, *sums in parts:
                for whole, part in zip((cross, gradient, diagonal), sums, strict=True):
                    whole[levels] += part
        if not np.isfinite(total.sum() + gradient.sum() + diagonal.sum()):
            value = -np.inf
        return PanelSums(value, total[:, -1], total[:, :-1], by_level, diagonal, weights)


def block_derivatives(
    family: Family, z: Array, y: Array, columns: Mapping[str, Array]
) -> Derivatives:
    """Return each row's log-likelihood with its first two derivatives."""
    if not _SMALL_CALL < len(y) <= 4 * _SMALL_CALL:
        return derivatives(family, z, y, columns, 2)
    cuts = (slice(start, start + _SMALL_CALL) for start in range(0, len(y), _SMALL_CALL))
    parts = [
        derivatives(family, z[:, cut], y[cut], {n: c[cut] for n, c in columns.items()}, 2)
        for cut in cuts
    ]
    return Derivatives(*(np.concatenate(same, axis=-1) for same in zip(*parts, strict=True)))
