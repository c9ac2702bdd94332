"""Counts a survey's PSUs before any row is dropped, and writes the counts beside the rows.

So whatever rows are fitted later, by a filter, a missing value or a holdout, are a subpopulation of
the whole design.
"""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace

import numpy as np

from jaxlogit.design.recipe import Recipe
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.expressions import column_expression
from jaxlogit.tables.table import Table
from jaxlogit.training.sampling.numbering import Partition, intersection, partition_by

STRATUM, PSU, N_SAMPLED = "(survey stratum)", "(survey PSU)", "(PSUs in the stratum)"
"""The columns that the rows gain. Strata and PSUs are numbered through the whole design."""


def psu_role(recipe: Recipe) -> str | None:
    """Return the role of the PSUs. Where none is named, they are a likelihood's own units."""
    return next((role for role in ("psu", "group") if role in recipe.roles), None)


def with_design(
    recipe: Recipe, tables: Iterable[Table], streamed: bool
) -> tuple[Recipe, Iterable[Table]]:
    """Return all rows with the design's columns, and a recipe whose splits keep each PSU whole."""
    batches = Batches([], streamed).storing(table.compact() for table in tables)
    n_rows = batches.n_rows
    if not n_rows:
        return recipe, batches
    strata = Partition(np.zeros(n_rows, np.int32), 1)
    if "strata" in recipe.roles:
        strata = partition_by(batches, recipe.roles["strata"])
    if role := psu_role(recipe):
        psus = intersection(batches, strata, partition_by(batches, recipe.roles[role]))
    else:
        psus = Partition(np.arange(n_rows), n_rows)
    # A row with no stratum or PSU is outside the design, and is dropped for that missing value.
    inside = (strata.of_row >= 0) & (psus.of_row >= 0)
    stratum_of_psu = np.full(psus.n_parts, strata.n_parts)
    stratum_of_psu[psus.of_row[inside]] = strata.of_row[inside]
    n_sampled = np.bincount(stratum_of_psu, minlength=strata.n_parts + 1)
    added = {STRATUM: strata.of_row, PSU: psus.of_row, N_SAMPLED: n_sampled[strata.of_row]}

    def with_columns(number: int) -> Table:
        table, first = batches[number], batches.first_rows[number]
        own = {name: column[first : first + len(table)] for name, column in added.items()}
        return replace(table, columns={**table.columns, **own})

    split = recipe.settings.split
    if role == "psu" and not (split and split.group):
        recipe = copy(recipe)
        recipe.split_group = column_expression(PSU, "inference.survey.psu", {})
    return recipe, batches.numbers().map(with_columns)
