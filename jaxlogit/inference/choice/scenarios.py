"""Situations as a scenario would have them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.choice.scenarios import scenario_changes
from jaxlogit.design.missing import incomplete_rows
from jaxlogit.errors import InputError, listing
from jaxlogit.inference.choice.blocks import Block, alternative_codes
from jaxlogit.reading.joining import joined_column
from jaxlogit.settings.choice import Scenario
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Column, Labels, Table


def changed_block(block: Block, scenario: Scenario, key: str, alternatives: Sequence[str]) -> Block:
    """Return the block under a scenario. Every expression sees the values from before it."""
    scorer, table = block.scorer, block.table
    codes = alternative_codes(scorer, table, alternatives)
    columns = dict(table.columns)
    for name, by_alternative in scenario_changes(scenario, key, scorer.recipe.derived).items():
        columns[name] = _changed_column(table, name, by_alternative, codes, alternatives)
    table = replace(table, columns=columns)
    incomplete, by_column = incomplete_rows(table, scorer.recipe.scoring_expressions())
    if incomplete is not None:
        raise InputError(
            f"{table.locate(int(incomplete.argmax()))}: the scenario leaves {listing(by_column)} "
            "without a value. Give it one.",
            key,
        )
    stays = ~np.isin(codes, [alternatives.index(name) for name in scenario.without])
    present = block.present & stays[block.rows]
    if (is_empty := ~present.any(axis=0)).any():
        raise InputError(
            f"{table.locate(block.rows[0, is_empty.argmax()])}: the scenario leaves nothing to "
            "choose in this situation. Withdraw fewer alternatives, or leave such situations out.",
            f"{key}.without",
        )
    return replace(block, table=table, present=present)


def _changed_column(
    table: Table,
    name: str,
    by_alternative: Mapping[str | None, Expression],
    codes: Array,
    alternatives: Sequence[str],
) -> Column:
    if None in by_alternative:
        return Scope(table).column(by_alternative[None])
    old, new = table[name], [Scope(table).column(e) for e in by_alternative.values()]
    are_numbers = not any(isinstance(values, Labels) for values in new)
    if are_numbers and isinstance(old, Labels) and old.numbers is not None:
        old = old.lookup(old.numbers, np.nan)
    version = np.zeros(len(alternatives), np.intp)
    version[[alternatives.index(str(a)) for a in by_alternative]] = np.arange(1, len(new) + 1)
    return joined_column([old, *new])[version[codes] * len(table) + np.arange(len(table))]
