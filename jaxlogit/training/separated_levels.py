"""Which rows of a separated fit are separated, and at which levels of its categories."""

from dataclasses import dataclass

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import FormulaEncoder
from jaxlogit.tables.batches import added
from jaxlogit.tables.evaluate import Scope
from jaxlogit.training.row_values import outcome_columns
from jaxlogit.training.solution import Solution


@dataclass(frozen=True, eq=False)
class LevelTable:
    """The fitted rows at each level of a category, by class, and how many of them are separated."""

    levels: list[str]
    rows: Array
    separated: Array

    @property
    def wholly_separated(self) -> Array:
        return self.separated == self.rows.sum(axis=1)


@dataclass(frozen=True, eq=False)
class SeparatedRows:
    row_numbers: Array
    all_certain: bool
    """Each has a certain outcome, and not only a class that is ruled out."""
    by_level: dict[str, LevelTable]


def separated_rows(solution: Solution) -> SeparatedRows | None:
    training, limit = solution.training, solution.optimum.limit
    if limit is None:
        return None
    encoder, family, batches = training.encoder, training.family, training.batches
    certain, n_classes = limit.closed.certain(family), family.n_classes

    def of_batch(number: int) -> tuple[list[Array], int, dict[str, tuple[Array, Array]]]:
        scope = Scope(batch := batches[number])
        part, rows = limit.closed.within(batches.first_rows[number], len(batch))
        y = training.outcome.observed(training.recipe, batch)
        # A row with both outcomes is never separated, so it may count under either.
        y = family.response.sole_class(y, outcome_columns(training.recipe, scope)).clip(0)
        counts = {}
        for name, category in encoder.categories.items():
            assert isinstance(encoder, FormulaEncoder)
            codes, n_levels = encoder.codes(scope, name).astype(int), len(category.levels)
            cells = np.bincount(codes * n_classes + y, minlength=n_levels * n_classes)
            counts[name] = cells.reshape(n_levels, -1), np.bincount(codes[rows], None, n_levels)
        return [batch.take(rows).row_numbers()], int((~certain[part]).sum()), counts

    row_numbers, n_uncertain, counts = batches.numbers().reduce(of_batch, added)
    tables = {name: LevelTable(c.levels, *counts[name]) for name, c in encoder.categories.items()}
    return SeparatedRows(np.concatenate(row_numbers), not n_uncertain, tables)
