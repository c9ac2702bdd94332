"""The rows of a table that a recipe can use, and why it cannot use the others."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from jaxlogit.design.choice import offers
from jaxlogit.design.encodings import LevelCounts
from jaxlogit.design.missing import incomplete_rows
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError
from jaxlogit.plain_data import plain_data
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import (
    Expression,
)
from jaxlogit.tables.table import Table, is_missing


@plain_data
@dataclass
class Dropped:
    """Why rows of the source were not used."""

    n_read: int = 0
    filtered: int = 0
    missing: int = 0
    zero_weight: int = 0
    by_column: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[str] = field(default_factory=Counter)
    """The classes of the rows that were dropped for a missing value."""
    not_offered: offers.NotOffered = field(default_factory=list)
    lost_outcomes: offers.LostOutcomes = field(default_factory=list)

    def merge(self, other: "Dropped") -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)


def usable_rows(recipe: Recipe, table: Table, dropped: Dropped, training: bool = True) -> Table:
    """Return the rows that pass the filter and have every value, and count the others."""
    dropped.n_read += len(table)
    given = table
    if recipe.filter:
        table = _complete(recipe, table, [recipe.filter], dropped)
        passing = Scope(table).numbers(recipe.filter) != 0
        dropped.filtered += len(table) - int(np.count_nonzero(passing))
        table = table.take(passing)
    if "available" in recipe.roles:
        offered, others = offers.offered_rows(recipe.roles, recipe.outcome, table)
        dropped.filtered += len(table) - len(offered)
        table, dropped.not_offered = offered, dropped.not_offered + others
    table = _complete(recipe, table, recipe.fitting_expressions(training), dropped)
    for role in ("weights", "trials"):
        if role in recipe.roles:
            values = Scope(table).numbers(recipe.roles[role])
            if (values < 0).any():
                raise InputError(
                    f"{table.locate(int(values.argmin()))}: {recipe.roles[role].text!r} is "
                    f"{values.min():g}, and {role} cannot be negative. Correct it.",
                    recipe.roles[role].key,
                )
            if role == "trials" and not values.all():
                _refuse_events_without_trials(recipe, table.take(values == 0))
            dropped.zero_weight += len(table) - int(np.count_nonzero(values))
            table = table.take(values != 0)
    dropped.lost_outcomes += offers.lost_outcomes(recipe.roles, recipe.outcome, given, table)
    return table


def _refuse_events_without_trials(recipe: Recipe, rows: Table) -> None:
    events = Scope(rows).numbers(recipe.outcome)
    if events.any():
        row = int((events != 0).argmax())
        raise InputError(
            f"{rows.locate(row)}: {events[row]:g} events out of 0 trials. Correct the counts.",
            "model.trials",
        )


def _complete(
    recipe: Recipe, table: Table, expressions: list[Expression], dropped: Dropped
) -> Table:
    incomplete, by_column = incomplete_rows(table, expressions)
    if incomplete is None:
        return table
    dropped.missing += int(np.count_nonzero(incomplete))
    dropped.by_column.update(by_column)
    if not recipe.settings.model.trials:
        outcomes, counts = Scope(table.take(incomplete)).column(recipe.outcome), LevelCounts()
        counts.add(outcomes[~is_missing(outcomes)])
        dropped.outcomes.update(counts.rows)
    return table.take(~incomplete)
