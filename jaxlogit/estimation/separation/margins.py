"""Margins of rows: how far a row's outcome leads each alternative. Separation sends some to infinity.

A margin is closed when it is taken to be infinite. In a group, a row's margins are against the
members with the other outcome, and they close together.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.core.packing.packer import PackedChunk
from jaxlogit.design.matrix import Observations, concatenate
from jaxlogit.estimation.problem import Problem
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.layout import ParameterLayout
from jaxlogit.plain_data import plain_data

FAR = 800.0
"""A margin at which the alternative's probability is exactly 0 in float64."""
ON_THE_BOUNDARY = 1e-6
"""Separated rows have margins of at least 1 along the direction, and the others only rounding."""


def closing_offsets(family: Family, outcome: int, closed: Array) -> Array:
    """Return offsets on `z` that send the `closed` margins of one outcome far, and no others."""
    # Rounding the inverse, whose entries are whole numbers, keeps the open margins exact.
    return FAR * closed @ np.round(np.linalg.pinv(family.contrasts[outcome]).T, 12)


def _margins(layout: ParameterLayout, batch: Observations, vector: Array, counted: Array) -> Array:
    """Return the margins of rows along `vector`: (rows, margins), and NaN where there is none."""
    family, z = layout.family, layout.row_inputs(batch.design, vector).T
    outcomes = np.where(counted, family.response.sole_class(batch.y, batch.columns), -1)
    contrasts = np.where(family.contrasts.any(axis=2, keepdims=True), family.contrasts, np.nan)
    if family.size == 1:
        values = z * np.append(contrasts, np.full_like(contrasts[:1], np.nan), 0)[outcomes, :, 0]
    else:
        values = np.full((len(batch), contrasts.shape[1]), np.nan)
        for outcome, contrast in enumerate(contrasts):
            rows = np.flatnonzero(outcomes == outcome)
            values[rows] = z[rows] @ contrast.T
    if batch.groups is not None:
        # With signs by outcome, a row's least lead is its own value plus the other side's least.
        least = np.full((batch.groups.max() + 1, 2), np.inf)
        np.minimum.at(least, (batch.groups[counted], batch.y[counted]), values[counted, 0])
        values[:, 0] += least[batch.groups, 1 - batch.y]
    return np.where(np.isfinite(values), values, np.nan)


@plain_data
@dataclass(frozen=True, eq=False)
class Closed:
    """Some margins of some rows."""

    positions: Array
    """The rows' places among the fitted rows, in order."""
    outcomes: Array
    mask: Array

    @classmethod
    def none(cls, family: Family) -> "Closed":
        return cls(
            np.zeros(0, int), np.zeros(0, int), np.zeros((0, family.contrasts.shape[1]), bool)
        )

    def where(self, mask: Array) -> "Closed":
        some = mask.any(axis=1)
        return Closed(self.positions[some], self.outcomes[some], mask[some])

    def count(self, problem: Problem) -> int:
        """Return the number of closed margins in all processes."""
        return int(problem.batches.holding([self.mask]).sum(np.count_nonzero))

    def certain(self, family: Family) -> Array:
        """Return which of the rows have no margin open, so that their outcome is certain."""
        existing: Any = family.contrasts.any(axis=2)
        return (self.mask == existing[self.outcomes]).all(axis=1)

    def within(self, first: int, count: int) -> tuple[slice, Array]:
        """Return which of the rows lie in a batch, and where in it."""
        part = slice(*np.searchsorted(self.positions, [first, first + count]))
        return part, self.positions[part] - first


def _counted(problem: Problem, first: int, count: int) -> Array:
    weights = problem.multiplicity
    return np.ones(count, bool) if weights is None else weights[first : first + count] > 0


def widen(problem: Problem, closed: Closed, theta: Array, step: Array, singular: bool) -> Closed:
    """Add the margins that a Newton step at `theta` still pushes outwards.

    If it adds none, the step proves that the open margins have a finite optimum.
    """
    family, layout, batches = problem.family, problem.layout, problem.batches
    theta, step = problem.basis.to_user(theta), problem.basis.to_user(step)
    certain = closed.certain(family)

    def of_batch(threshold: float, number: int) -> tuple[Array, Array, Array]:
        first, batch = batches.first_rows[number], batches[number]
        counted = _counted(problem, first, len(batch))
        part, rows = closed.within(first, len(batch))
        counted[rows[certain[part]]] = False
        mask = _margins(layout, batch, step, counted) > threshold
        if singular:  # margins so large that the step no longer sees them
            mask |= _margins(layout, batch, theta, counted) > 3.0
        mask[rows] |= closed.mask[part]
        rows = np.flatnonzero(mask.any(axis=1))
        return rows + first, family.response.sole_class(batch.y, batch.columns)[rows], mask[rows]

    # A logit's separated margins rise by 1 or more, and those of thinner tails by less.
    for threshold in (0.7, 0.05, 1e-3):
        parts = batches.numbers().each(partial(of_batch, threshold))
        wider = Closed(*map(np.concatenate, zip(*parts, strict=True)))
        if wider.count(problem) > closed.count(problem):
            return wider
    return closed


def limit_problem(problem: Problem, closed: Closed) -> Problem:
    """Return the problem that is left when the `closed` margins are infinite."""
    family, certain = problem.family, closed.certain(problem.family)

    def change(packed: PackedChunk) -> dict[str, Any]:
        if not len(certain):  # they are all another process's
            return {}
        positions = packed.positions
        places = np.minimum(np.searchsorted(closed.positions, positions), len(certain) - 1)
        rows = np.flatnonzero(closed.positions[places] == positions)
        places = places[rows]
        if not len(rows):
            return {}
        weights = np.array(packed.chunk.weights)
        weights[rows[certain[places]]] = 0.0
        if certain.all():
            return {"weights": weights}
        offset = np.zeros((family.size, packed.chunk.capacity))
        if packed.chunk.offset is not None:
            offset[: len(packed.chunk.offset)] = packed.chunk.offset
        for outcome in np.unique(closed.outcomes[places]):
            alike = closed.outcomes[places] == outcome
            offset[:, rows[alike]] += closing_offsets(family, outcome, closed.mask[places[alike]]).T
        return {"weights": weights, "offset": offset}

    return replace(problem, rows=problem.rows.changed(change), sample=None)


class Suspects:
    """The closed margins as linear functions of the solver's vector, numbered from 0."""

    def __init__(self, problem: Problem, closed: Closed) -> None:
        self.problem, self.closed = problem, closed
        self.other: Array | None = None
        batches = problem.batches

        def of_batch(number: int) -> tuple[Observations, Closed]:
            first, batch = batches.first_rows[number], batches[number]
            part, own = closed.within(first, len(batch))
            rows = own
            if batch.groups is not None:  # a batch holds whole groups
                fellows = np.isin(batch.groups, batch.groups[own])
                rows = np.flatnonzero(fellows & _counted(problem, first, len(batch)))
            among = Closed(np.searchsorted(rows, own), closed.outcomes[part], closed.mask[part])
            return batch if len(rows) == len(batch) else batch.take(rows), among

        # Every process takes all the suspects, and so solves the same programmes.
        shares, alike = zip(*batches.numbers().collect(of_batch), strict=True)
        involved, starts = concatenate(shares), np.cumsum([0, *map(len, shares)])
        self.design, self._mask = involved.design, np.concatenate([part.mask for part in alike])
        self._first = sum(len(part.mask) for part in alike[: batches.first_number])
        self.closed_row, self.margin = np.nonzero(self._mask)
        rows = np.concatenate(
            [part.positions + start for part, start in zip(alike, starts, strict=False)]
        )
        self.row = rows[self.closed_row]
        if involved.groups is not None:
            members = pd.DataFrame({"group": involved.groups, "y": involved.y}).reset_index()
            own = members.iloc[self.row].assign(closed_row=self.closed_row)
            pairs = own.merge(members, on="group").query("y_x != y_y")
            self.row, self.other, self.closed_row = (
                pairs[["index_x", "index_y", "closed_row"]].to_numpy().T
            )
            self.margin = np.zeros(len(pairs), int)
        self.outcome = np.concatenate([part.outcomes for part in alike])[self.closed_row]

    def __len__(self) -> int:
        return len(self.row)

    def __call__(self, directions: Array, numbers: Array) -> Array:
        family, vectors = self.problem.family, self.problem.basis.to_user(directions)

        def inputs(rows: Array) -> Array:
            distinct, place = np.unique(rows, return_inverse=True)
            return self.problem.layout.row_inputs_of_each(self.design.take(distinct), vectors)[
                place
            ]

        values = np.empty((len(numbers), directions.shape[1]))
        step = max(
            1, 2**22 // (family.size * directions.shape[1] + len(self.design.dense_positions))
        )
        for start in range(0, len(numbers), step):
            some = numbers[start : start + step]
            z = inputs(self.row[some]) - (0 if self.other is None else inputs(self.other[some]))
            contrasts = family.contrasts[self.outcome[some], self.margin[some]]
            values[start : start + step] = np.einsum("nz,nzq->nq", contrasts, z)
        return values

    def confirmed(self, strict: Array) -> Closed:
        """Return the closed margins, less those that are not `strict`."""
        mask = self._mask.copy()
        mask[self.closed_row[~strict], self.margin[~strict]] = False
        return self.closed.where(mask[self._first :][: len(self.closed.mask)])
