"""Choice situations side by side, so that an alternative has the same slot in each of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encodings import match_levels
from jaxlogit.inference.effects.variables import FormulaVariable
from jaxlogit.scoring.group_scorers import MatchedSetScorer
from jaxlogit.scoring.scorer import ScoringDesign
from jaxlogit.scoring.within_groups import ranks
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.training.row_values import row_columns, row_offsets, row_weights

# A kernel holds about this many derivatives at once, which keeps them near the cache.
_CELLS = 2**20
_FEWEST_SITUATIONS, _MOST_SITUATIONS = 256, 1024


class Inputs(NamedTuple):
    """What a kernel takes of a block. The last two axes of each are slots and situations."""

    design: Any
    offset: Any
    present: Any
    columns: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Block:
    """Some whole situations. Copies of the first, with no weight, fill it up to a usual size."""

    scorer: MatchedSetScorer
    table: Table
    rows: Array
    """By slot and situation, a row of `table`. An empty slot has another row of its situation."""
    present: Array
    n_situations: int
    slot_alternatives: Array
    """By alternative and slot, 1 where the slot is that alternative's."""

    @cached_property
    def weights(self) -> Array:
        weights = row_weights(self.scorer.recipe, Scope(self.table))
        is_real = np.arange(self.rows.shape[1]) < self.n_situations
        return is_real * (1.0 if weights is None else weights[self.rows[0]])

    @cached_property
    def _slot_rows(self) -> Table:
        return self.table.take(self.rows.ravel()).compact()

    @cached_property
    def inputs(self) -> Inputs:
        scorer, scope, shape = self.scorer, Scope(self._slot_rows), self.rows.shape
        offset = row_offsets(scorer.recipe, scope)
        columns = row_columns(scorer.recipe, scorer.family, scope)
        return Inputs(
            self._dense(ScoringDesign(scorer.encoder, scope, "error")),
            np.zeros(shape) if offset is None else offset.reshape(shape),
            self.present,
            {name: values.astype(np.float64).reshape(shape) for name, values in columns.items()},
        )

    def slope(self, variable: FormulaVariable) -> Array:
        """Return the derivative of the design in a variable."""
        slope = self._dense(variable.slope(self._slot_rows))
        slope[0] = 0.0  # every design has the constant
        return slope

    def relative_slope(self, variable: FormulaVariable) -> Array:
        """Return the derivative of the design in the logarithm of a variable."""
        values = np.nan_to_num(variable.numbers(self._slot_rows))  # what fills a gap stays put
        return self.slope(variable) * values.reshape(self.rows.shape)

    def _dense(self, design: Any) -> Array:
        matrix = design.times(np.eye(self.scorer.layout.width))
        return np.ascontiguousarray(matrix.T).reshape(-1, *self.rows.shape)


def alternative_codes(scorer: MatchedSetScorer, table: Table, alternatives: Sequence[str]) -> Array:
    """Return the place of each row's alternative among `alternatives`."""
    places = {name: place for place, name in enumerate(alternatives)}
    column = Scope(table).column(scorer.recipe.roles["alternative"])
    return match_levels(column, places, None).astype(np.intp)


def blocks_of(
    scorer: MatchedSetScorer, table: Table, alternatives: Sequence[str]
) -> Iterator[Block]:
    """Yield the situations of `table`. An alternative that some list twice has two slots."""
    situations, codes = scorer.groups(table), alternative_codes(scorer, table, alternatives)
    repeats = ranks(situations * len(alternatives) + codes, np.zeros(len(table)))
    kinds, slots = np.unique(repeats * len(alternatives) + codes, return_inverse=True)
    slot_alternatives = kinds % len(alternatives) == np.arange(len(alternatives))[:, None]
    n_situations = int(situations.max()) + 1
    size = _block_size(n_situations, len(kinds), scorer.layout.plain.size)
    order = np.argsort(situations, kind="stable")
    starts = np.searchsorted(situations[order], np.arange(0, n_situations + size, size))
    for number, first in enumerate(range(0, n_situations, size)):
        own = order[starts[number] : starts[number + 1]]
        places, positions = situations[own] - first, np.arange(len(own))
        count = int(places[-1]) + 1
        rows, present = np.zeros((len(kinds), size), np.intp), np.zeros((len(kinds), size), bool)
        rows[:, :count] = np.searchsorted(places, np.arange(count))
        rows[slots[own], places], present[slots[own], places] = positions, True
        rows[:, count:], present[:, count:] = rows[:, :1], present[:, :1]
        yield Block(
            scorer, table.take(own).compact(), rows, present, count, slot_alternatives.astype(float)
        )


def _block_size(n_situations: int, n_slots: int, n_parameters: int) -> int:
    """Return a power of two, so that few shapes are ever compiled."""
    needed = 1 << (max(n_situations, _FEWEST_SITUATIONS) - 1).bit_length()
    room = max(_CELLS // (n_parameters * n_slots**2), 8)
    return min(needed, _MOST_SITUATIONS, 1 << (room.bit_length() - 1))
