"""How many fitted cases of each class every level has: the counts in a publication table."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import MATRIX, FormulaEncoder, MatrixEncoder
from jaxlogit.inference.effects.variables import find_variables
from jaxlogit.inference.result import FitResult
from jaxlogit.records import ResultTable
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.training.row_values import outcome_columns, row_weights
from jaxlogit.training.training import Training

COUNTS = "counts"
ZERO_ONE = ["0", "1"]
_PROBED_ROWS = 256


class _Counted(NamedTuple):
    """Something that divides the rows."""

    variable: str
    levels: list[str]
    codes: Callable[[Scope], Array]


def variable_of(encoder: FormulaEncoder | MatrixEncoder, factor: str) -> str:
    """Return what a table calls a factor: `g` for `C(g)`, and `x > 5` for `I(x > 5)`."""
    if isinstance(encoder, MatrixEncoder):
        return factor
    name = encoder.recipe.factors[factor].expression.column or factor
    if name.startswith("I(") and name.endswith(")"):
        name = name[2:-1]
    return name.replace("`", "")


def _holds_zeros_and_ones(training: Training, numbers: Callable[[Scope], Array]) -> bool:
    def others(table: Table) -> int:
        values = numbers(Scope(table))
        return int(np.count_nonzero((values != 0) & (values != 1)))

    batches = training.batches
    head = batches.holding([next(batches[0].slices(_PROBED_ROWS))])
    return not (head.sum(others) or batches.sum(others))


def _of_formula(training: Training, encoder: FormulaEncoder) -> Iterator[_Counted]:
    for name, encoding in encoder.encodings.items():
        variable, expression = variable_of(encoder, name), encoder.recipe.factors[name].expression
        if name in encoder.categories:
            levels = encoder.categories[name].levels
            yield _Counted(variable, levels, lambda s, n=name: encoder.codes(s, n))  # type: ignore[misc]
        elif encoding.kind == "numeric":
            column = _Counted(variable, ZERO_ONE, lambda s, e=expression: s.numbers(e))  # type: ignore[misc]
            if _holds_zeros_and_ones(training, column.codes):
                yield column


def _of_matrix(training: Training, encoder: MatrixEncoder) -> Iterator[_Counted]:
    if hasattr(training.batches[0][MATRIX], "tocsr") and len(encoder.names) > _PROBED_ROWS:
        return  # each column of a sparse matrix would cost a pass over all of it
    for variable in find_variables(encoder, training.batches):
        if variable.levels:
            yield _Counted(variable.name, ZERO_ONE, lambda s, v=variable: v.numbers(s.table))  # type: ignore[misc]


def level_counts(training: Training) -> ResultTable:
    """Return the columns of `counts.csv`. The lines with no variable are those of all rows.

    `count` is of cases: trials and frequency weights multiply it, and sampling weights do not.
    `weight` takes every kind of weight.
    """
    encoder, recipe, outcome = training.encoder, training.recipe, training.outcome
    counted = [_Counted("", [""], lambda scope: np.zeros(len(scope.table), int))]
    if isinstance(encoder, MatrixEncoder):
        counted += _of_matrix(training, encoder)
    else:
        counted += _of_formula(training, encoder)
    classes, sampled = outcome.baseline_first or [""], training.settings.model.sampled

    def of_batch(batch: Table) -> tuple[Array, ...]:
        scope = Scope(batch)
        y = outcome.observed(recipe, batch) if outcome.classes else np.zeros(len(batch), int)
        rows, of_case, cases = training.family.response.cases(y, outcome_columns(recipe, scope))
        weights = cases
        if (given := row_weights(recipe, scope)) is not None:
            weights = given[rows] if cases is None else given[rows] * cases
        tallies = []
        for _, levels, codes in counted:
            cells = codes(scope)[rows].astype(np.intp) * len(classes) + of_case
            weight = np.bincount(cells, weights, len(levels) * len(classes))
            count = np.bincount(cells, cases, len(weight)) if sampled else weight
            tallies.append(np.array([count, weight], float))
        return tuple(tallies)

    counts, weights = np.hstack(training.batches.sum(of_batch)).tolist()
    keys = [(c.variable, level, name) for c in counted for level in c.levels for name in classes]
    labels = dict(
        zip(("variable", "level", "class"), map(list, zip(*keys, strict=True)), strict=True)
    )
    return labels | {"count": counts, "weight": weights}


def fitted_counts(result: FitResult) -> ResultTable:
    """Return the counts of a fit's rows. Those of imputed copies are averaged."""
    first, *others = (level_counts(fit.training_rows()) for fit in result.copies or [result])
    if not others:
        return first
    # A number may be 0 or 1 in one copy and not in another, and is then not counted.
    labels = ["variable", "level", "class"]
    frames = [pd.DataFrame(table).set_index(labels) for table in (first, *others)]
    frames = [frame[~frame.index.duplicated()] for frame in frames]
    total = sum((frame.reindex(frames[0].index) for frame in frames[1:]), frames[0])
    return (total.dropna() / len(frames)).reset_index().to_dict("list")
