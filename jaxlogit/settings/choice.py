"""The keys of choice models: `data.wide`, and what is published under `inference`."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from jaxlogit.settings.base import Label, Section

VARIABLE, ALTERNATIVE = "{variable}", "{alternative}"


class WideSettings(Section):
    """How to read a table that has one row for each choice situation."""

    alternative: Label = Field(description="A name for the column of alternatives that is made.")
    pattern: str = Field(
        f"{VARIABLE}.{ALTERNATIVE}", description="How the columns of the alternatives are named."
    )
    available: Label | None = Field(
        None, description="The variable that says which alternatives were on offer."
    )
    alternatives: Annotated[list[Label], Field(min_length=2)] | None = Field(
        None, description="The alternatives. By default, those that the columns' names show."
    )

    @field_validator("pattern")
    @classmethod
    def _has_both_places(cls, pattern: str) -> str:
        if pattern.count(VARIABLE) != 1 or pattern.count(ALTERNATIVE) != 1:
            raise ValueError(
                f"write {VARIABLE} and {ALTERNATIVE} once each, as in "
                f'"{VARIABLE}.{ALTERNATIVE}" for columns such as price.bus'
            )
        return pattern

    @model_validator(mode="after")
    def _alternatives_differ(self) -> Self:
        names = self.alternatives or []
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"`alternatives` lists {repeated[0]!r} twice. List each once")
        return self

    def column(self, variable: str, alternative: str) -> str:
        """Return the name of the column that holds a variable for one alternative."""
        before, after = self.pattern.split(VARIABLE)
        parts = (part.replace(ALTERNATIVE, alternative) for part in (before, after))
        return variable.join(parts)
