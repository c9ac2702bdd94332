"""The rows that `by` picks out, and the values at which `at` holds their variables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import MATRIX, FormulaEncoder
from jaxlogit.design.encodings import MISSING, LevelCounts, match_levels
from jaxlogit.errors import InputError, suggest
from jaxlogit.inference.effects.tables import Effects, points_of
from jaxlogit.inference.effects.variables import FormulaVariable, MatrixVariable, Variable
from jaxlogit.settings import label_of
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import column_expression
from jaxlogit.tables.table import Column, Table, is_missing

BY, AT = "inference.by", "inference.at"
_MOST_SUBGROUPS = 200


class Held(NamedTuple):
    """A variable at one value in every row."""

    variable: Variable
    label: str
    value: Column


class _Division(NamedTuple):
    """A column's subgroups, the reference first."""

    name: str
    codes: dict[str, int]
    code_of_rows: Callable[[Table], Array]


@dataclass(frozen=True, eq=False)
class Subgroup:
    label: str
    effects: Effects
    """Averaged over the subgroup's rows, with its values held."""


def holding(table: Table, values: Sequence[Held]) -> Table:
    """Return the rows with some variables set, and all that is derived from those following."""
    for variable, _, value in values:
        if isinstance(variable, FormulaVariable):
            table = replace(table, held={**table.held, variable.name: value})
        else:
            table = _with_matrix_column(table.compact(), variable, np.asarray(value).item())
    return table


def _with_matrix_column(table: Table, variable: MatrixVariable, value: float) -> Table:
    matrix = table[MATRIX]
    is_set = np.arange(matrix.shape[1]) == variable.position - 1
    if sparse.issparse(matrix):
        constant = sparse.csr_array(np.ones((len(table), 1))) @ sparse.csr_array([is_set * value])
        matrix = (matrix.multiply(~is_set) + constant).tocsr()
    else:
        matrix = np.where(is_set, value, np.asarray(matrix, np.float64))
    return replace(table, columns={**table.columns, MATRIX: matrix})


def values_to_hold(effects: Effects, name: str, wanted: Any) -> list[Held]:
    """Return the values of a variable that `wanted` names. None stands for all its levels."""
    variable, encoder = effects.variables.get(name), effects.training.encoder
    if isinstance(variable, FormulaVariable) and variable.is_factor:
        raise InputError(
            f"{name!r} is computed in the formula, and only a column can be held. Hold a column "
            "behind it, or make it one under `data.derive`.",
            AT,
        )
    if variable is None and isinstance(encoder, FormulaEncoder):
        # A number that enters only through steps has no effect of its own, but it can be held.
        users = [n for n, f in encoder.recipe.factors.items() if name in f.expression.names]
        if users:
            expression = column_expression(name, AT, encoder.recipe.derived)
            variable = FormulaVariable(name, encoder, expression, users)
    if variable is None:
        raise InputError(
            f"the model has no variable {name!r}. {suggest(name, effects.variables)}", AT
        )
    if wanted is None and not variable.levels:
        raise InputError(
            f"{name!r} is a number. Give its values, as in `at: {{{name}: [1, 2]}}`.", AT
        )
    labels, values = points_of(variable, wanted, effects.batches, f"{AT}.{name}")
    held = {label_of(label): value for label, value in zip(labels, values, strict=True)}
    order = list(held)
    if wanted is None and variable.levels:
        order.sort(key=variable.levels.reference.__ne__)
    return [Held(variable, label, held[label]) for label in order]


def _division(effects: Effects, name: str) -> _Division:
    """Divide the rows as the model does, by its bins or pooled levels, or else by their values."""
    encoder, recipe = effects.training.encoder, effects.training.recipe
    if isinstance(encoder, FormulaEncoder):
        for factor, category in encoder.categories.items():
            if name in (factor, encoder.recipe.factors[factor].expression.column):
                places = sorted(range(len(category.levels)), key=category.reference.__ne__)
                codes = {category.levels[place]: place for place in places}
                return _Division(name, codes, lambda t, f=factor: encoder.codes(Scope(t), f))  # type: ignore[misc]
    variable = effects.variables.get(name)
    if isinstance(variable, MatrixVariable):
        return _by_values(name, variable.numbers, effects.batches)
    expression = variable.expression if variable else column_expression(name, BY, recipe.derived)
    if unread := [s for s in expression.sources if s not in effects.batches[0].columns]:
        raise InputError(
            f"the fit did not keep the column {unread[0]!r}. {suggest(name, effects.variables)} For "
            f"one that is not in the model, fit with `inference={{'by': [{name!r}]}}`.",
            BY,
        )
    return _by_values(name, lambda table: Scope(table).column(expression), effects.batches)


def _by_values(name: str, read: Callable[[Table], Column], batches: Sequence[Table]) -> _Division:
    counts = LevelCounts()
    for batch in batches:
        column = read(batch)
        counts.add(column[~is_missing(column)])
        if len(counts.rows) > _MOST_SUBGROUPS:
            raise InputError(
                f"{name!r} has over {_MOST_SUBGROUPS} values, and each would be a subgroup. Derive "
                "a few groups from it, as in `older: age >= 65`, or hold it at some values with `at`.",
                BY,
            )
    levels, numbers = counts.sorted()
    places = {level: place for place, level in enumerate(levels)}
    codes = places | {MISSING: -1} if MISSING not in places else places
    return _Division(name, codes, lambda table: match_levels(read(table), places, numbers))


def _memberships(
    effects: Effects, by: Sequence[str]
) -> dict[tuple[str, ...], list[tuple[int, Array | None]]]:
    """Return each subgroup that has rows, and in each batch that holds any, their positions."""
    if not by:
        return {(): [(number, None) for number in range(len(effects.batches))]}
    divisions = [_division(effects, name) for name in by]
    _check_count(prod(len(d.codes.keys() - {MISSING}) for d in divisions), BY)
    cells = list(product(*(division.codes.items() for division in divisions)))
    members: list[list[tuple[int, Array | None]]] = [[] for _ in cells]
    for number, batch in enumerate(effects.batches):
        found = [division.code_of_rows(batch) for division in divisions]
        for cell, own in zip(cells, members, strict=True):
            inside = np.all([of == code for of, (_, code) in zip(found, cell, strict=True)], axis=0)
            if inside.any():
                own.append((number, np.flatnonzero(inside).astype(np.int32)))
    return {
        tuple(f"{name} = {level}" for name, (level, _) in zip(by, cell, strict=True)): own
        for cell, own in zip(cells, members, strict=True)
        if own
    }


def _check_count(count: int, key: str) -> None:
    if count > _MOST_SUBGROUPS:
        raise InputError(
            f"this makes {count:,} subgroups, and the most is {_MOST_SUBGROUPS}. Ask for fewer.",
            key,
        )


def _rows(
    batches: Sequence[Table], values: Sequence[Held], part: tuple[int, Array | None]
) -> Table:
    number, positions = part
    return holding(
        batches[number] if positions is None else batches[number].take(positions), values
    )


def with_values(effects: Effects, values: Sequence[Held]) -> Effects:
    return effects.over(Batches(effects.batches).map(partial(holding, values=values)))


def find_subgroups(effects: Effects, by: Sequence[str], at: Mapping[str, Any]) -> list[Subgroup]:
    """Return each combination of the subgroups of `by` with the values of `at`, the reference first."""
    if both := [name for name in by if name in at or list(by).count(name) > 1]:
        raise InputError(f"{both[0]!r} is named twice in `by` and `at`. Keep one.", BY)
    choices = [values_to_hold(effects, name, wanted) for name, wanted in at.items()]
    memberships = _memberships(effects, by)
    _check_count(len(memberships) * prod(map(len, choices)), AT)
    subgroups = []
    for (phrases, parts), values in product(memberships.items(), product(*choices)):
        label = ", ".join([*phrases, *(f"{held.variable.name} = {held.label}" for held in values)])
        rows = Batches(parts).map(partial(_rows, effects.batches, values))
        subgroups.append(Subgroup(label, effects.over(rows)))
    return subgroups
