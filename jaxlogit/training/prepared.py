"""The usable rows of a source, and why the others were dropped."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import Encoder
from jaxlogit.design.groups.factors import outermost
from jaxlogit.design.recipe import Recipe
from jaxlogit.design.usable_rows import Dropped, usable_rows
from jaxlogit.errors import InputError, counted, listing
from jaxlogit.settings.sampling_conflicts import check_imputation
from jaxlogit.tables.batches import Batches, merged
from jaxlogit.tables.table import Table
from jaxlogit.threads import parallel_map
from jaxlogit.training.groups import with_whole_groups
from jaxlogit.training.sampling.copies import KEY, kept_rows, parted
from jaxlogit.training.sampling.survey_design import with_design


@dataclass(frozen=True, eq=False)
class Prepared:
    """The usable rows of a source, in batches that are not empty, and why the others were dropped."""

    recipe: Recipe
    batches: Batches[Table]
    dropped: Dropped = field(default_factory=Dropped)
    matrix_columns: Sequence[str] | None = None
    """The names of the columns, where the predictors are one matrix."""
    borrowed: bool = True
    """The rows are the caller's own arrays, which may be changed after the fit."""
    copies: Mapping[str, "Prepared"] = field(default_factory=dict)
    """Each imputed copy by its name, where there are several. The rows here are the first one's."""
    encoder: Encoder | None = None
    """One that was learned already, as imputed copies share."""


def prepare(
    recipe: Recipe,
    tables: Iterable[Table],
    matrix_columns: Sequence[str] | None = None,
    streamed: bool = False,
    distributed: bool = False,
) -> Prepared:
    """Filter `tables` and drop their incomplete rows."""
    if column := recipe.roles.get("imputation"):
        return prepare_copies(recipe, parted(tables, column, streamed))
    return _prepare_one(recipe, tables, matrix_columns, streamed, distributed)


def prepare_copies(recipe: Recipe, copies: Mapping[str, Batches[Table]]) -> Prepared:
    """Prepare each imputed copy. All must be left with the same rows."""
    check_imputation(recipe.settings)
    recipe = recipe.for_table(next(iter(copies.values()))[0])

    def of_copy(rows: Batches[Table]) -> tuple[Prepared, Array]:
        prepared = _prepare_one(recipe, rows, None, rows.streamed, False)
        return prepared, kept_rows(rows, prepared.batches)

    each = dict(zip(copies, parallel_map(of_copy, copies.values()), strict=True))
    first, (prepared, kept) = next(iter(each.items()))
    for name, (other, other_kept) in each.items():
        if count := int(np.count_nonzero(other_kept != kept)):
            causes = ["the filter uses an imputed column"] if recipe.filter else []
            if still_missing := prepared.dropped.by_column + other.dropped.by_column:
                causes.append(f"{listing(still_missing, 3)} is still missing in other rows")
            causes.append("the copies list their rows in different orders")
            raise InputError(
                f"imputations {first} and {name} differ in {counted(count, 'row')} that one can use "
                f"and the other cannot, and Rubin's rules need the same rows in each. Check whether "
                f"{', or '.join(causes)}.",
                KEY,
            )
    return replace(prepared, copies={name: pair[0] for name, pair in each.items()})


def _prepare_one(
    recipe: Recipe,
    tables: Iterable[Table],
    matrix_columns: Sequence[str] | None,
    streamed: bool,
    distributed: bool,
) -> Prepared:
    tables = iter(tables)
    first = next(tables)
    recipe, dropped = recipe.for_table(first), Dropped()
    parts: Iterable[Table] = chain([first], tables)
    if recipe.settings.inference.survey:
        recipe, parts = with_design(recipe, parts, streamed)

    def usable(table: Table) -> tuple[Table, Dropped]:
        counts = Dropped()
        return usable_rows(recipe, table, counts), counts

    if matrix_columns is None:  # a matrix stays whole, so that the engine can read it where it lies
        parts = chain.from_iterable(table.slices() for table in parts)

    def not_empty() -> Iterator[Table]:
        for rows, counts in parallel_map(usable, parts, ahead=1 if streamed else 0):
            dropped.merge(counts)
            if len(rows):
                yield rows

    batches = Batches([], streamed, distributed).storing(not_empty())
    if not batches:
        raise no_rows_error(first.source, dropped)
    overall = batches.holding([dropped]).reduce(lambda own: own, merged)
    if "group" in recipe.roles:
        batches = with_whole_groups(recipe, batches)
    if len(recipe.groupings) > 1 and recipe.split_group is recipe.groupings[0]:
        recipe = copy(recipe)
        recipe.split_group = outermost(
            list({g.text: g for g in recipe.groupings}.values()), batches
        )
    return Prepared(recipe, batches, overall, matrix_columns, borrowed=not streamed)


def no_rows_error(source: str, dropped: Dropped) -> InputError:
    causes = [f"{count:,} miss {name!r}" for name, count in dropped.by_column.most_common(3)]
    if dropped.filtered:
        causes.append(f"{dropped.filtered:,} fail `data.filter`")
    if dropped.zero_weight:
        causes.append(f"{dropped.zero_weight:,} have no weight")
    if not causes:
        return InputError(f"{source} has no rows. Check that it is the right one.")
    return InputError(
        f"none of the {counted(dropped.n_read, 'row')} of {source} is usable: {'; '.join(causes)}. "
        "Correct the filter, or leave out the columns that are empty."
    )
