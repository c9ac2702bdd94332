"""The keys of choice models: `data.wide`, and the section `choice`."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from jaxlogit.settings.base import Label, Section

VARIABLE, ALTERNATIVE = "{variable}", "{alternative}"
# The columns that a wide table gains as it is made long. No source's own has such a name.
SITUATION, CHOSEN, OFFERED = "(situation)", "(chosen)", "(on offer)"
BASE = "base"
"""What tables call the situations as they are, beside the scenarios."""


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
    codes: dict[Label, Label] = Field(
        {}, description="The alternative that each code of the outcome stands for: `{1: train}`."
    )
    absent: dict[Label, float] = Field(
        {}, description="The values of columns that the table does not have: `{wait.car: 0}`."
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


class Scenario(Section):
    """A change to what is on offer."""

    change: dict[Label, Label | dict[Label, Label]] = Field(
        {},
        description="Each column's new value, as an expression: `{price: price * 1.1}`, or for "
        "some alternatives alone, `{price: {bus: price * 1.1}}`.",
    )
    without: list[Label] = Field([], description="Alternatives that are withdrawn.")

    @field_validator("without", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str | int) else value

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not (self.change or self.without):
            raise ValueError("a scenario needs `change`, `without` or both. Add one")
        return self


class ChoiceSettings(Section):
    """Shares, elasticities and consumer surplus, for a model with `model.alternative`."""

    elasticities: list[Label] | None = Field(
        None,
        description="The variables to give elasticities for. By default a run takes each number "
        "that differs between the alternatives.",
    )
    scenarios: dict[Label, Scenario] = Field({}, description="Scenarios to give shares for.")
    price: Label | None = Field(
        None, description="The variable in whose units each scenario's consumer surplus is given."
    )

    @field_validator("elasticities", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _scenarios_suit_the_tables(self) -> Self:
        if BASE in self.scenarios:
            raise ValueError(f"{BASE!r} is the name of things as they are. Rename that scenario")
        if self.price and not self.scenarios:
            raise ValueError("`price` values the change that a scenario makes. Add `scenarios`")
        return self
