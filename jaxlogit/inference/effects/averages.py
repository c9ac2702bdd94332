"""Averages of predictions over the training rows, with their gradients in the coefficients.

A gradient is X'V for each row's derivative V, so nothing of size rows x coefficients is formed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.devices import in_threads, n_cores
from jaxlogit.design.matrix import Design
from jaxlogit.inference.effects.variables import FormulaVariable, Variable
from jaxlogit.scoring.probabilities import BLOCK_SIZES, Differentiated, differentiate
from jaxlogit.scoring.scorer import row_columns
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Column, Table
from jaxlogit.training.outcome import row_weights
from jaxlogit.training.training import Training

_MOST_CELLS = 2**21


class Averages(NamedTuple):
    """Several quantities, each for several classes."""

    values: Array
    """Of shape (quantities, classes)."""
    gradients: Array
    """Of shape (quantities, classes, entries of the whole vector)."""
    columns: Array
    """The mean of each column that the variable moves, or of its slope: (quantities, width)."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted vector on its training rows, or on some of them."""

    training: Training
    batches: Sequence[Table]
    vector: Array
    direction: Array | None
    classes: Array
    """The classes to report, as the likelihood numbers them."""

    def average(self, jobs: Sequence[Callable[["Slice"], Averages]]) -> list[Averages]:
        """Return the weighted mean of what each job sums, in one pass over the rows."""

        def run(table: Table) -> tuple[float, list[Averages]]:
            rows = Slice(self, table)
            with np.errstate(invalid="ignore"):  # an undefined term shows as NaN in the sums
                return rows.weights.sum(), [job(rows) for job in jobs]

        slices, weight, totals = self._slices(), 0.0, list[Averages]()
        while some := list(islice(slices, n_cores())):
            for more, sums in in_threads(run, some):
                weight += more
                totals = list(map(_added, totals, sums)) if totals else sums
        return [Averages(*(part / weight for part in total)) for total in totals]

    def _slices(self) -> Iterator[Table]:
        cells = len(self.classes) * self.training.family.size
        size = BLOCK_SIZES[-1] if cells * BLOCK_SIZES[-1] <= _MOST_CELLS else BLOCK_SIZES[-2]
        for batch in self.batches:
            yield from batch.slices(size)


class Slice:
    """Some training rows, and the weighted sums over them that effects are made of."""

    def __init__(self, predictor: Predictor, table: Table) -> None:
        training, n_rows = predictor.training, len(table)
        self.predictor, self.family = predictor, training.family
        # JAX compiles each operation for each length, so copies of a row fill up to one of a few.
        size = next(size for size in BLOCK_SIZES if size >= n_rows)
        self.table = (
            table if size == n_rows else table.take(np.minimum(np.arange(size), n_rows - 1))
        )
        scope = Scope(self.table)
        weights = row_weights(training.recipe, scope)
        self.weights = (np.arange(size) < n_rows) * (1.0 if weights is None else weights)
        self.columns = row_columns(training.recipe, self.family, scope)
        self.design = _stacked(training.encoder.design(scope))
        self.z = self._inputs(self.design, predictor.vector)
        self.z_direction = None
        if predictor.direction is not None:
            self.z_direction = self._inputs(self.design, predictor.direction)
        if offset := training.recipe.roles.get("offset"):
            self.z[0] += scope.numbers(offset)

    def _inputs(self, design: Design, vector: Array, constant: bool = True) -> Array:
        """Return `z`, of shape (size, rows), with or without the intercepts and the extras."""
        k, split = self.family.n_predictors, self.family.n_predictors * design.width
        coefficients, z = vector[:split].reshape(k, -1).T.copy(), np.zeros(self._shape)
        coefficients[0] *= constant
        z[:k], z[k:] = design.times(coefficients).T, vector[split:, None] * constant
        return z

    @cached_property
    def _shape(self) -> tuple[int, int]:
        return self.family.size, len(self.table)

    def _gradient(self, design: Design, derivatives: Array, constant: bool = True) -> Array:
        """Carry derivatives in `z`, of shape (classes, size, rows), over to the whole vector."""
        k, weighted = self.family.n_predictors, derivatives * self.weights
        product = design.transposed_times(weighted[:, :k].reshape(-1, len(self.table)).T)
        product[0] *= constant
        ancillary = weighted[:, k:].sum(axis=2) * constant
        return np.hstack([product.T.reshape(len(weighted), -1), ancillary])

    def _column_sums(self, design: Design) -> Array:
        sums = design.transposed_times(self.weights[:, None])[:, 0]
        sums[0] = 0.0
        return sums

    def _at(
        self, z: Array, z_direction: Array | None, tangent: Array | None = None
    ) -> Differentiated:
        return differentiate(
            self.family, self.predictor.classes, z, self.columns, z_direction, tangent
        )

    @cached_property
    def _fitted(self) -> Differentiated:
        return self._at(self.z, self.z_direction)

    def risks(self, variable: Variable, values: Sequence[Column]) -> Averages:
        """Sum the probabilities with the variable at each of `values` in every row."""
        vector, direction = self.predictor.vector, self.predictor.direction
        own = variable.design(self.table)
        z_rest = self.z - self._inputs(own, vector, constant=False)
        if direction is not None:
            direction_rest = self.z_direction - self._inputs(own, direction, constant=False)
        rest, sums = _without(self.design, own), []
        moved = np.zeros((self.family.n_predictors, own.width), bool)
        moved[:, own.dense_positions] = True
        for value in values:
            own, z_direction = variable.design(self.table, value), None
            if direction is not None:
                z_direction = direction_rest + self._inputs(own, direction, constant=False)
            risk = self._at(z_rest + self._inputs(own, vector, constant=False), z_direction)
            gradient = self._gradient(rest, risk.gradient)
            gradient[:, np.flatnonzero(moved)] = 0.0
            gradient += self._gradient(own, risk.gradient, constant=False)
            sums.append((risk.value @ self.weights, gradient, self._column_sums(own)))
        return Averages(*map(np.array, zip(*sums, strict=True)))

    def slope(self, variable: FormulaVariable) -> Averages:
        """Sum the slopes of the probabilities in a number, through all the terms that use it."""
        moving = variable.slope(self.table)
        slope = self._at(
            self.z, self.z_direction, self._inputs(moving, self.predictor.vector, False)
        )
        gradient = self._gradient(self.design, slope.gradient)
        gradient += self._gradient(moving, self._fitted.gradient, constant=False)
        sums = (slope.value @ self.weights, gradient, self._column_sums(moving))
        return Averages(*(part[None] for part in sums))

    def predictor_slopes(self) -> Averages:
        """Sum the slopes in each linear predictor, from which those in any plain column follow."""
        sums = []
        for unit in np.eye(self.family.size)[: self.family.n_predictors]:
            slope = self._at(self.z, self.z_direction, np.broadcast_to(unit[:, None], self._shape))
            sums.append(
                (slope.value @ self.weights, self._gradient(self.design, slope.gradient), 0)
            )
        return Averages(*map(np.array, zip(*sums, strict=True)))


def plain_slope(of_predictors: Averages, vector: Array, position: int, width: int) -> Averages:
    """Return the average slope in a column that enters as it is, by the chain rule."""
    entries = np.arange(len(of_predictors.values)) * width + position
    gradient = np.tensordot(vector[entries], of_predictors.gradients, 1)
    gradient[:, entries] += of_predictors.values.T
    values = vector[entries] @ of_predictors.values
    return Averages(values[None], gradient[None], np.eye(1, width, position))


def _added(first: Averages, second: Averages) -> Averages:
    return Averages(*map(np.add, first, second))


def _stacked(design: Design) -> Design:
    """Return the design with its dense columns as one matrix, since many products will read it."""
    dense = design.dense
    if isinstance(dense, list):
        dense = np.array(dense, np.float64).reshape(len(dense), design.n_rows).T
    elif not hasattr(dense, "tocsr"):
        dense = np.asarray(dense, np.float64)
    slots = [replace(slot, index=slot.index.astype(np.intp)) for slot in design.slots]
    return replace(design, dense=dense, slots=slots)


def _without(design: Design, own: Design) -> Design:
    """Return `design` less the slots that are also in `own`."""
    slots = [
        s for s in design.slots if not any(np.array_equal(s.index, o.index) for o in own.slots)
    ]
    return replace(design, slots=slots)
