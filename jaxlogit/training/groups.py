"""Groups of rows: keeping each in one batch, and finding those that tell a fit something."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.design.encodings import match_levels
from jaxlogit.design.recipe import Recipe
from jaxlogit.design.splits import group_keys
from jaxlogit.errors import InputError
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.units import has_event, varies_within
from jaxlogit.reading.joining import joined_column
from jaxlogit.records import GroupCounts
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Column, Labels, Table, as_labels
from jaxlogit.training.outcome import Outcome
from jaxlogit.training.row_values import row_weights


def codes_of(recipe: Recipe, table: Table, role: str = "group") -> Array:
    """Number the groups of a table's rows, from 0 with no gaps."""
    column = Scope(table).column(recipe.roles[role])
    return pd.factorize(column.codes if isinstance(column, Labels) else column)[0]


def joined(tables: Sequence[Table]) -> Table:
    """Return the rows of all tables as one."""
    first = tables[0]
    if len(tables) == 1:
        return first
    origins = np.concatenate([table.row_numbers() for table in tables])
    if first.origins is None and all(table.columns is first.columns for table in tables):
        if len(origins) == first.n_source_rows and (np.diff(origins) == 1).all():
            return replace(first, selection=None)
        return replace(first, selection=origins - (first.rows_before + 1))  # slices of one table
    columns = {name: joined_column([table[name] for table in tables]) for name in first.columns}
    return Table(columns, len(origins), first.source, origins=origins)


def in_whole_groups(
    batches: Batches[Table], groups_of: Callable[[Table], Column]
) -> Batches[Table]:
    """Return the same rows in batches that cut no group: one batch, unless they are streamed."""
    if not batches.streamed or len(batches) == 1:
        return batches.storing([joined(batches)])
    sizes: dict[str, int] = {}
    for batch in batches:
        labels = as_labels(groups_of(batch))
        for code, size in zip(*np.unique(labels.codes, return_counts=True), strict=True):
            sizes[labels.levels[code]] = sizes.get(labels.levels[code], 0) + size
    ends = np.cumsum(list(sizes.values()))
    homes, places = (ends - 1) * len(batches) // ends[-1], {g: p for p, g in enumerate(sizes)}
    pieces, pieces_of = batches.new_store(), [list[int]() for _ in range(len(batches))]
    for batch in batches:
        home = homes[match_levels(groups_of(batch), places, None)]
        for number in np.unique(home):
            pieces_of[number].append(len(pieces))
            pieces.append(batch.take(home == number).compact())
    return batches.storing(
        joined([pieces[number] for number in numbers]) for numbers in pieces_of if numbers
    )


def with_whole_groups(recipe: Recipe, batches: Batches[Table]) -> Batches[Table]:
    """Likewise for the groups of `model.group`."""
    return in_whole_groups(batches, lambda batch: Scope(batch).column(recipe.roles["group"]))


def learn_groups(
    recipe: Recipe, batches: Batches[Table], outcome: Outcome, family: Family
) -> tuple[Batches[Table], Family, GroupCounts]:
    """Check the groups, and return those that tell a fit something."""

    def informative(batch: Table) -> Table:
        codes = codes_of(recipe, batch)
        _require_constant(recipe, batch, codes)
        # A chooser with one alternative tells the fit nothing, but is a part of its share.
        keeps = has_event if "alternative" in recipe.roles else family.unit.informative
        return batch.take(keeps(codes, outcome.observed(recipe, batch)))

    def count_groups(batch: Table) -> int:
        return int(codes_of(recipe, batch).max()) + 1

    def most_events(batch: Table) -> int:
        return int(np.bincount(codes_of(recipe, batch), outcome.observed(recipe, batch) == 1).max())

    kept = batches.storing(filter(len, batches.each(informative)))
    if batches.distributed:
        _require_one_process_each(recipe, batches, any_kept=bool(kept))
    if not kept:
        raise InputError(
            f"no group of {recipe.roles['group'].text!r} has both outcomes, so there is nothing to "
            "compare. Name the column that identifies a matched set or a choice situation.",
            "model.group",
        )
    fitted = kept.sum(count_groups)
    counts = GroupCounts(
        fitted=fitted,
        dropped=batches.sum(count_groups) - fitted,
        dropped_rows=batches.n_rows - kept.n_rows,
    )
    if outcome.classes:
        family = family.with_most_events(kept.reduce(most_events, max))
    return kept, family, counts


def _require_one_process_each(recipe: Recipe, batches: Batches[Table], any_kept: bool) -> None:
    group = recipe.roles["group"]
    keys = np.concatenate(batches.collect(lambda batch: np.unique(group_keys(batch, group))))
    if len(np.unique(keys)) < len(keys) or not any_kept:
        raise InputError(
            f"each process needs whole groups of {group.text!r}, some of them with both outcomes. "
            "Keep the rows of a group in one file.",
            "solver.distributed",
        )


def _require_constant(recipe: Recipe, batch: Table, codes: Array) -> None:
    weights = row_weights(recipe, Scope(batch))
    clusters = codes_of(recipe, batch, "cluster") if "cluster" in recipe.roles else None
    for role, values in (("weights", weights), ("cluster", clusters)):
        if values is not None and (faulty := varies_within(codes, values)).any():
            expression = recipe.roles[role]
            raise InputError(
                f"{batch.locate(int(faulty.argmax()))}: {expression.text!r} varies within a group of "
                f"{recipe.roles['group'].text!r}. The group is the unit of this likelihood, so give "
                "all its rows one value.",
                expression.key,
            )
