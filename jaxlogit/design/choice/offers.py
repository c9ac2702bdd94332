"""Which alternatives were on offer, and what the rows that are left out say of the choices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Labels, Table, as_labels, is_missing

_ANSWERS = {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0}

NotOffered = list[tuple[str, str, str]]
"""Each outcome among the rows that were not on offer, with the place and alternative of its first."""
LostOutcomes = list[tuple[str | None, Any]]
"""Each outcome among the rows that were left out, None if missing, with those rows' situations."""


def is_offered(available: Expression, table: Table) -> Array:
    """Return 1 for a row whose alternative was on offer, 0 for another, and NaN if it is unknown."""
    labels = as_labels(Scope(table).column(available))
    numbers = labels.numbers
    if numbers is None:
        numbers = np.array([_ANSWERS.get(level.lower(), np.inf) for level in labels.levels])
    values = labels.lookup(np.asarray(numbers, float), np.nan)
    if (faulty := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        row = int(faulty.argmax())
        raise InputError(
            f"{table.locate(row)}: {available.text!r} is {labels.levels[labels.codes[row]]!r}. Say "
            "whether an alternative was on offer with 1 and 0, true and false, or yes and no.",
            available.key,
        )
    return values


def offered_rows(
    roles: Mapping[str, Expression], outcome: Expression, table: Table
) -> tuple[Table, NotOffered]:
    """Return the rows that may have been on offer, and the outcomes of the others."""
    offered = is_offered(roles["available"], table) != 0
    others, firsts = table.take(~offered), []
    outcomes = as_labels(Scope(others).column(outcome))
    for code, row in zip(*np.unique(outcomes.codes, return_index=True), strict=True):
        if code >= 0:
            alternative = (
                label_at(roles["alternative"], others, row) if "alternative" in roles else ""
            )
            firsts.append((outcomes.levels[code], others.locate(row), alternative))
    return table.take(offered), firsts


def lost_outcomes(
    roles: Mapping[str, Expression], outcome: Expression, given: Table, kept: Table
) -> LostOutcomes:
    """Return the outcomes of the rows of `given` that are not in `kept`, a selection from it."""
    if len(kept) == len(given) or not {"alternative", "group"} <= roles.keys():
        return []
    group = roles["group"]
    positions = given.take(np.arange(len(given))).selection
    lost = given.take(~np.isin(np.asarray(positions), np.asarray(kept.selection)))
    lost = lost.take(~is_missing(Scope(lost).column(group)))
    situations, outcomes = Scope(lost).column(group), as_labels(Scope(lost).column(outcome))
    found: LostOutcomes = []
    for code in np.unique(outcomes.codes):
        own: Any = situations[outcomes.codes == code]
        if isinstance(own, Labels) or own.dtype.kind == "M":
            own = as_labels(own)
            names = [own.levels[place] for place in pd.unique(own.codes)]
        else:
            names = pd.unique(own)
        found.append((outcomes.levels[code] if code >= 0 else None, names))
    return found


def label_at(expression: Expression, table: Table, row: int) -> str:
    """Return an expression's value in one row, for a message."""
    cell = as_labels(Scope(table.take(np.array([row]))).column(expression))
    return cell.levels[cell.codes[0]] if cell.codes[0] >= 0 else ""
