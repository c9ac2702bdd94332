"""Averages of predictions over the training rows, with their gradients in the coefficients.

A gradient is X'V for each row's derivative V, so nothing of size rows x coefficients is formed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, singledispatch
from itertools import islice
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.devices import in_threads, n_cores
from jaxlogit.design.matrix import Design
from jaxlogit.inference.effects.variables import FormulaVariable, Variable
from jaxlogit.scoring.probabilities import Differentiated, differentiate, largest_block, padded_size
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Column, Table
from jaxlogit.training.row_values import outcome_columns, row_columns, row_offsets
from jaxlogit.training.training import Training


class Averages(NamedTuple):
    """Several quantities, each for several classes."""

    values: Array
    """Of shape (quantities, classes)."""
    gradients: Array
    """Of shape (quantities, classes, entries of the whole vector)."""
    columns: Array
    """The mean of each column that the variable moves, or of its slope: (quantities, width)."""
    not_estimable: Array
    """For each quantity, the rows that the data do not determine it in. It is empty if any are."""

    def against(self, reference: int) -> "Averages":
        """Return each quantity less one of them."""
        changes = (part - part[reference] for part in (self.values, self.gradients, self.columns))
        values, gradients, columns = changes
        undetermined = np.maximum(self.not_estimable, self.not_estimable[reference])
        return Averages(values, gradients, columns, undetermined)


@dataclass(frozen=True, eq=False)
class FittedRows:
    """A fitted vector on its training rows, or on some of them."""

    training: Training
    batches: Sequence[Table]
    scorer: Scorer
    classes: Array
    """The classes to report, as the likelihood numbers them."""

    def average(self, jobs: Sequence[Callable[["Slice"], Averages]]) -> list[Averages]:
        """Return the weighted mean of what each job sums, in one pass over the rows."""
        return averages_of(self.scorer, self, jobs)

    def slice_of(self, table: Table) -> "Slice":
        return Slice(self, table)

    def summed(self, jobs: Sequence[Callable[["Slice"], Averages]]) -> list[Averages]:
        """Do the work of `average`, once the rows and the jobs suit the kind of model."""

        def run(table: Table) -> tuple[float, list[Averages]]:
            rows = self.slice_of(table)
            with np.errstate(invalid="ignore"):  # an undefined term shows as NaN in the sums
                return rows.weights.sum(), [job(rows) for job in jobs]

        slices, weight, totals = self._slices(), 0.0, list[Averages]()
        while some := list(islice(slices, n_cores())):
            for more, sums in in_threads(run, some):
                weight += more
                totals = list(map(_added, totals, sums)) if totals else sums
        return [
            Averages(values / weight, gradients / weight, columns / weight, not_estimable)
            for values, gradients, columns, not_estimable in totals
        ]

    def _slices(self) -> Iterator[Table]:
        size = largest_block(self.training.family, len(self.classes))
        for batch in self.batches:
            yield from batch.slices(size)


class Slice:
    """Some training rows, and the weighted sums over them that effects are made of."""

    def __init__(self, fitted: FittedRows, table: Table) -> None:
        training, n_rows = fitted.training, len(table)
        self.classes, self.scorer = fitted.classes, fitted.scorer
        self.family, self.layout = fitted.scorer.family, fitted.scorer.layout
        # JAX compiles each operation for each length, so copies of a row fill up to one of a few.
        size = padded_size(n_rows)
        self.table = (
            table if size == n_rows else table.take(np.minimum(np.arange(size), n_rows - 1))
        )
        recipe, scope = training.recipe, Scope(self.table)
        self.is_real = np.arange(size) < n_rows
        self.weights = self.is_real.astype(np.float64)
        trials = self.family.response.trials(outcome_columns(recipe, scope))
        for factor in (training.weights(scope), trials):  # an average is over cases, not rows
            self.weights *= 1.0 if factor is None else factor
        self.columns = row_columns(recipe, self.family, scope)
        self.design = _stacked(training.encoder.design(scope))
        self.z, self.z_direction = self._inputs(self.design)
        if (offset := row_offsets(recipe, scope)) is not None:
            self.z[self.family.offset_entries] += offset

    def _inputs(self, design: Design, constant: bool = True) -> tuple[Array, Array | None]:
        """Return `z`, and where the fit is separated how it moves along the direction."""
        scorer = self.scorer
        z = self.layout.row_inputs(design, scorer.estimates, constant)
        if scorer.direction is None:
            return z, None
        return z, self.layout.row_inputs(design, scorer.direction, constant)

    def _gradient(self, design: Design, derivatives: Array, constant: bool = True) -> Array:
        """Carry derivatives in `z`, of shape (classes, size, rows), over to the whole vector."""
        gradient = self.layout.gradients(design, derivatives * self.weights)
        return gradient if constant else gradient * (self.layout.row_column > 0)

    def _column_sums(self, design: Design) -> Array:
        sums = design.transposed_times(self.weights[:, None])[:, 0]
        sums[0] = 0.0
        return sums

    def _at(
        self, z: Array, z_direction: Array | None, tangent: Array | None = None
    ) -> Differentiated:
        return differentiate(self.family, self.classes, z, self.columns, z_direction, tangent)

    @cached_property
    def _fitted(self) -> Differentiated:
        return self._at(self.z, self.z_direction)

    def risks(self, variable: Variable, values: Sequence[Column]) -> Averages:
        """Sum the probabilities with the variable at each of `values` in every row."""
        own, null_space = variable.design(self.table), self.scorer.null_space
        z_own, direction_own = self._inputs(own, constant=False)
        rest, sums = _without(self.design, own), []
        moved = np.flatnonzero(np.isin(self.layout.row_column, own.dense_positions))
        moves_of_rest = null_space.moves(self.design) - null_space.moves(own) if null_space else 0.0
        for value in values:
            new = variable.design(self.table, value)
            z_new, z_direction = self._inputs(new, constant=False)
            if z_direction is not None:
                z_direction = z_direction + self.z_direction - direction_own
            risk = self._at(self.z - z_own + z_new, z_direction)
            gradient = self._gradient(rest, risk.gradient)
            gradient[:, moved] = 0.0
            gradient += self._gradient(new, risk.gradient, constant=False)
            determined = np.ones(len(self.table), bool)
            if null_space:
                determined &= null_space.determines(moves_of_rest + null_space.moves(new))
            if edges := self.scorer.edges:
                moves = partial(self._moves, own, new)
                determined &= edges.determines(self.family, moves, len(self.table))
            undetermined = self._count(~determined)
            sums.append((risk.value @ self.weights, gradient, self._column_sums(new), undetermined))
        return Averages(*map(np.array, zip(*sums, strict=True)))

    def _moves(self, own: Design, new: Design, directions: Array, rows: Array) -> Array:
        """Return how `z` moves along `directions` once the columns `own` are replaced by `new`."""
        whole, before, after = (
            self.layout.row_inputs_of_each(design.take(rows), directions)
            for design in (self.design, own, new)
        )
        return whole - before + after

    def _count(self, rows: Array) -> int:
        return int((rows & self.is_real).sum())

    def slope(self, variable: FormulaVariable) -> Averages:
        """Sum the slopes of the probabilities in a number, through all the terms that use it."""
        moving = variable.slope(self.table)
        tangent = self.layout.row_inputs(moving, self.scorer.estimates, constant=False)
        slope, null_space = self._at(self.z, self.z_direction, tangent), self.scorer.null_space
        gradient = self._gradient(self.design, slope.gradient)
        gradient += self._gradient(moving, self._fitted.gradient, constant=False)
        undetermined = self._count(~null_space.determines_slopes(moving)) if null_space else 0
        sums = (slope.value @ self.weights, gradient, self._column_sums(moving), undetermined)
        return Averages(*(np.array([part]) for part in sums))

    def predictor_slopes(self) -> Averages:
        """Sum the slopes in each linear predictor, from which those in any plain column follow."""
        sums = []
        for unit in np.eye(self.family.size)[: self.family.n_predictors]:
            slope = self._at(self.z, self.z_direction, np.broadcast_to(unit[:, None], self.z.shape))
            gradient = self._gradient(self.design, slope.gradient)
            sums.append((slope.value @ self.weights, gradient, 0, 0))
        return Averages(*map(np.array, zip(*sums, strict=True)))


@singledispatch
def averages_of(
    scorer: Scorer, rows: FittedRows, jobs: Sequence[Callable[[Slice], Averages]]
) -> list[Averages]:
    """Return `rows.average(jobs)`. A kind of scorer may register a way of its own."""
    return rows.summed(jobs)


def plain_slope(of_predictors: Averages, scorer: Scorer, column: int, n_rows: int) -> Averages:
    """Return the average slope in a column that enters as it is, by the chain rule."""
    layout, null_space = scorer.layout, scorer.null_space
    indices = layout.indices_of([column])
    gradient = np.tensordot(scorer.estimates[indices], of_predictors.gradients, 1)
    gradient[:, indices] += of_predictors.values.T
    values = scorer.estimates[indices] @ of_predictors.values
    undetermined = n_rows if null_space and null_space.directions[column].any() else 0
    moved = np.eye(1, layout.width, column)
    return Averages(values[None], gradient[None], moved, np.array([undetermined]))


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
