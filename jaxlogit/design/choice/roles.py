"""The columns that have a role in a model of choices, from a long table or a wide one."""

import ast
from dataclasses import replace

from jaxlogit.design.formula import FORMULA, Factor
from jaxlogit.errors import InputError
from jaxlogit.settings import Settings
from jaxlogit.settings.choice import CHOSEN, OFFERED, SITUATION
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import WideNeeds


def with_wide_roles(settings: Settings) -> Settings:
    """Return `settings` with the keys under `model` that alternatives and `data.wide` imply."""
    wide, model = settings.data.wide, settings.model
    if model.likelihood is None and (wide or model.alternative):
        model = model.model_copy(update={"likelihood": "nested" if model.nests else "conditional"})
        settings = settings.model_copy(update={"model": model})
    if wide is None:
        return settings
    if settings.solver.distributed:
        raise InputError(
            "a wide file's situations are numbered by its rows, which processes do not share. Use "
            "one machine, or save the data with one row for each alternative.",
            "data.wide",
        )
    for key in ("alternative", "available"):
        stated, implied = getattr(model, key), getattr(wide, key)
        if stated and implied and stated != implied:
            raise InputError(f"`data.wide.{key}` is {implied!r}. Remove this key.", f"model.{key}")
    roles = {
        "alternative": wide.alternative,
        "available": model.available or wide.available,
        "group": model.group or "situation",
    }
    return settings.model_copy(update={"model": model.model_copy(update=roles)})


def choice_columns(settings: Settings) -> dict[str, tuple[str | None, str]]:
    """Return, by role, the column and its key: what names the alternatives, and what was on offer."""
    model = settings.model
    if settings.choice and not model.alternative:
        raise InputError(
            "shares, elasticities and consumer surplus need the column that names each row's "
            "alternative. Add `model.alternative`.",
            "choice",
        )
    names = {"alternative": model.alternative, "available": model.available}
    if settings.data.wide:  # whatever a column of the group's name holds, each row is a situation
        names |= {"group": SITUATION, "available": model.available or OFFERED}
    return {role: (name, f"model.{role}") for role, name in names.items()}


def as_chosen(outcome: Expression, settings: Settings) -> Expression:
    """Return the outcome of a long table. That of a wide one names the chosen alternative."""
    if settings.data.wide and outcome.source_column:
        return replace(outcome, tree=ast.Name(CHOSEN))
    return outcome


def wide_needs(settings: Settings, outcome: Expression, has_dot: bool) -> WideNeeds | None:
    if settings.data.wide is None:
        return None
    if has_dot:
        raise InputError(
            "in a wide table `.` could stand for columns or for variables. Name the terms.", FORMULA
        )
    column = next(iter(outcome.sources)) if outcome.column == CHOSEN else None
    return WideNeeds(settings.data.wide, column, str(settings.model.group))


def alternatives_as_levels(factors: dict[str, Factor], settings: Settings) -> dict[str, Factor]:
    """Return `factors` with the alternatives as a category, even where they are numbered."""
    name = settings.model.alternative
    if name not in factors:
        return factors
    return factors | {name: replace(factors[name], categorical=True)}
