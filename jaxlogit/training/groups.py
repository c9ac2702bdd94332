"""Groups of rows: keeping each in one batch, and finding those that tell a fit something."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit import hosts
from jaxlogit.arrays import Array
from jaxlogit.design.encodings import match_levels
from jaxlogit.design.recipe import Recipe
from jaxlogit.design.splits import group_keys
from jaxlogit.errors import InputError
from jaxlogit.estimation.problem import Totals
from jaxlogit.records import GroupCounts
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Labels, Table, as_labels
from jaxlogit.training.outcome import Outcome, row_weights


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
        return replace(first, selection=origins - (first.rows_before + 1))  # slices of one table
    columns = {name: _joined_column([table[name] for table in tables]) for name in first.columns}
    return Table(columns, len(origins), first.source, origins=origins)


def _joined_column(parts: list[Any]) -> Any:
    if not any(isinstance(part, Labels) for part in parts):
        return np.concatenate(parts)
    parts = [as_labels(part) for part in parts]
    places, levels = pd.factorize(np.array([v for part in parts for v in part.levels], object))
    own = np.split(places, np.cumsum([len(part.levels) for part in parts]))
    codes = np.concatenate([part.lookup(p, -1) for part, p in zip(parts, own, strict=False)])
    numbers = None
    if all(part.numbers is not None for part in parts):
        numbers = np.empty(len(levels))
        numbers[places] = np.concatenate([part.numbers for part in parts])
    return Labels(codes, list(levels), numbers, parts[0].categorical, parts[0].ordered)


def with_whole_groups(
    recipe: Recipe, batches: Sequence[Table], store: Callable[[], Any]
) -> Sequence[Table]:
    """Return the same rows in batches that cut no group: one batch, unless they are streamed."""
    if store is list or len(batches) == 1:
        return [joined(batches)]
    sizes: dict[str, int] = {}
    for batch in batches:
        labels = as_labels(Scope(batch).column(recipe.roles["group"]))
        for code, size in zip(*np.unique(labels.codes, return_counts=True), strict=True):
            sizes[labels.levels[code]] = sizes.get(labels.levels[code], 0) + size
    ends = np.cumsum(list(sizes.values()))
    homes, places = (ends - 1) * len(batches) // ends[-1], {g: p for p, g in enumerate(sizes)}
    pieces, pieces_of = store(), [list[int]() for _ in range(len(batches))]
    for batch in batches:
        home = homes[match_levels(Scope(batch).column(recipe.roles["group"]), places, None)]
        for number in np.unique(home):
            pieces_of[number].append(len(pieces))
            pieces.append(batch.take(home == number).compact())
    whole = store()
    for numbers in filter(None, pieces_of):
        whole.append(joined([pieces[number] for number in numbers]))
    return whole


def varying(codes: Array, values: Array) -> Array:
    """Return, for each row, whether `values` differ within its group."""
    one = np.empty(codes.max(initial=-1) + 1, values.dtype)
    one[codes] = values
    return (np.bincount(codes, values != one[codes]) > 0)[codes]


@dataclass(frozen=True, eq=False)
class Grouped:
    """The training rows that a grouped likelihood is fitted to."""

    batches: Sequence[Table]
    totals: Totals
    counts: GroupCounts
    most_events: int


def learn_groups(
    recipe: Recipe,
    batches: Sequence[Table],
    outcome: Outcome,
    relative: bool,
    store: Callable[[], Any],
) -> Grouped:
    """Check the groups. With `relative`, drop those of one outcome, whose probability is 1."""
    kept, batch_rows, weight, most_events = store(), [], 0.0, 1
    n_classes, fitted, dropped, dropped_rows = len(outcome.classes), 0, 0, 0
    class_weights, class_rows = np.zeros(n_classes), np.zeros(n_classes, int)
    for batch in batches:
        codes, weights = codes_of(recipe, batch), row_weights(recipe, Scope(batch))
        _require_constant(recipe, batch, codes, weights)
        y = outcome.observed(recipe, batch)
        keep = varying(codes, y) if relative else np.ones(len(y), bool)
        weights = np.ones(len(y))[keep] if weights is None else weights[keep]
        n_kept = len(np.unique(codes[keep]))
        fitted, dropped = fitted + n_kept, dropped + int(codes.max()) + 1 - n_kept
        dropped_rows += len(y) - len(weights)
        if not n_kept:
            continue
        kept.append(batch.take(keep))
        batch_rows.append(len(weights))
        weight += weights.sum()
        if n_classes:
            class_weights += np.bincount(y[keep], weights, n_classes)
            class_rows += np.bincount(y[keep], minlength=n_classes)
            most_events = max(most_events, int(np.bincount(codes[keep], y[keep] == 1).max()))
    sums = weight, class_weights, class_rows, fitted, dropped, dropped_rows
    weight, class_weights, class_rows, fitted, dropped, dropped_rows = hosts.summed(sums)
    most_events = max(hosts.gathered(most_events))
    if hosts.count() > 1:
        _require_one_process_each(recipe, batches, bool(batch_rows))
    if not fitted:
        raise InputError(
            f"no group of {recipe.roles['group'].text!r} has both outcomes, so there is nothing to "
            "compare. Name the column that identifies a matched set or a choice situation.",
            "model.group",
        )
    totals = Totals(batch_rows, weight, class_weights, class_rows)
    counts = GroupCounts(fitted=fitted, dropped=dropped, dropped_rows=dropped_rows)
    return Grouped(
        kept, totals if n_classes else replace(totals, class_rows=None), counts, most_events
    )


def _require_one_process_each(recipe: Recipe, batches: Sequence[Table], any_kept: bool) -> None:
    group = recipe.roles["group"]
    own = np.unique(np.concatenate([group_keys(batch, group) for batch in batches]))
    keys = np.concatenate(hosts.gathered(own))
    if len(np.unique(keys)) < len(keys) or not any_kept:
        raise InputError(
            f"each process needs whole groups of {group.text!r}, some of them with both outcomes. "
            "Keep the rows of a group in one file.",
            hosts.KEY,
        )


def _require_constant(recipe: Recipe, batch: Table, codes: Array, weights: Array | None) -> None:
    clusters = codes_of(recipe, batch, "cluster") if "cluster" in recipe.roles else None
    for role, values in (("weights", weights), ("cluster", clusters)):
        if values is not None and (faulty := varying(codes, values)).any():
            expression = recipe.roles[role]
            raise InputError(
                f"{batch.locate(int(faulty.argmax()))}: {expression.text!r} varies within a group of "
                f"{recipe.roles['group'].text!r}. The group is the unit of this likelihood, so give "
                "all its rows one value.",
                expression.key,
            )
