"""The usable rows of a source, and why the others were dropped."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from jaxlogit import hosts
from jaxlogit.design.recipe import Dropped, Recipe
from jaxlogit.errors import InputError, counted
from jaxlogit.inference.infer import check_inference
from jaxlogit.tables.table import Table
from jaxlogit.threads import parallel_map
from jaxlogit.training.groups import with_whole_groups
from jaxlogit.training.solution import check_solver


@dataclass(frozen=True, eq=False)
class Prepared:
    """The usable rows of a source, in batches that are not empty, and why the others were dropped."""

    recipe: Recipe
    batches: Sequence[Table]
    dropped: Dropped = field(default_factory=Dropped)
    matrix_columns: Sequence[str] | None = None
    """The names of the columns, where the predictors are one matrix."""
    store: Callable[[], Any] = list
    """Makes a sequence for batches: a list, or one that keeps them on disk."""


def prepare(
    recipe: Recipe,
    tables: Iterable[Table],
    matrix_columns: Sequence[str] | None = None,
    store: Callable[[], Any] = list,
) -> Prepared:
    """Filter `tables` and drop their incomplete rows."""
    check_inference(recipe.settings)
    check_solver(recipe.settings)
    tables = iter(tables)
    first = next(tables)
    recipe, dropped, batches = recipe.for_table(first), Dropped(), store()

    def usable(table: Table) -> tuple[Table, Dropped]:
        counts = Dropped()
        return recipe.usable_rows(table, counts), counts

    parts: Iterable[Table] = chain([first], tables)
    if matrix_columns is None:  # a matrix stays whole, so that the engine can read it where it lies
        parts = chain.from_iterable(table.slices() for table in parts)
    for rows, counts in parallel_map(usable, parts, ahead=0 if store is list else 1):
        dropped.merge(counts)
        if len(rows):
            batches.append(rows)
    if not batches:
        raise no_rows_error(first.source, dropped)
    dropped = hosts.merged(dropped)
    if "group" in recipe.roles:
        batches = with_whole_groups(recipe, batches, store)
    return Prepared(recipe, batches, dropped, matrix_columns, store)


def no_rows_error(source: str, dropped: Dropped) -> InputError:
    causes = [f"{count:,} miss {name!r}" for name, count in dropped.by_column.most_common(3)]
    causes += [f"{dropped.filtered:,} fail `data.filter`"] if dropped.filtered else []
    causes += [f"{dropped.zero_weight:,} have no weight"] if dropped.zero_weight else []
    if not causes:
        return InputError(f"{source} has no rows. Check that it is the right one.")
    return InputError(
        f"none of the {counted(dropped.n_read, 'row')} of {source} is usable: {'; '.join(causes)}. "
        "Correct the filter, or leave out the columns that are empty."
    )
