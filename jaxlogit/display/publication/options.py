"""What a user may choose about a publication table."""

from collections.abc import Collection
from typing import Annotated

from pydantic import Field

from jaxlogit.errors import InputError, suggest
from jaxlogit.settings.base import Label, Section


class TableOptions(Section):
    """The keywords of `Model.table`, whose docstring explains them."""

    labels: dict[Label, Label] = {}  # noqa: RUF012  (pydantic copies defaults)
    per: dict[Label, Annotated[float, Field(gt=0)]] = {}  # noqa: RUF012
    names: list[Label] | None = None
    caption: str = ""
    digits: int = Field(2, ge=1, le=8)
    counts: bool = True
    p_values: bool = True
    intercepts: bool = False

    def variable_label(self, variable: str) -> str:
        return self.labels.get(variable, variable)

    def level_label(self, variable: str, level: str) -> str:
        return self.labels.get(level_key(variable, level), level)

    def check(self, labelled: Collection[str], numbers: Collection[str], n_models: int) -> None:
        """Refuse a name that no model has, since its label or its unit would silently be lost."""
        if unknown := [key for key in self.labels if key not in labelled]:
            raise InputError(
                f"the table has no variable or level {unknown[0]!r}. {suggest(unknown[0], labelled)} "
                "A level is named as `variable[level]`.",
                "labels",
            )
        if unknown := [key for key in self.per if key not in numbers]:
            raise InputError(
                f"{unknown[0]!r} is not a number that enters a model as it is. "
                + (suggest(unknown[0], numbers) or "Leave it out."),
                "per",
            )
        if self.names is not None and not len(set(self.names)) == len(self.names) == n_models:
            raise InputError(f"give each of the {n_models} models a name of its own.", "names")


def level_key(variable: str, level: str) -> str:
    return f"{variable}[{level}]"
