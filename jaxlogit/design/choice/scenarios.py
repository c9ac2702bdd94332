"""The expressions in scenarios."""

from collections.abc import Mapping

from jaxlogit.settings.choice import ChoiceSettings, Scenario
from jaxlogit.tables.expressions import Expression, parse_expression

NamedScenarios = Mapping[str, tuple[str, Scenario]]
"""Scenarios by name, each after the key that messages know it by."""

_TRUTHS = {"true": "True", "false": "False"}  # as YAML spells them


def scenario_changes(
    scenario: Scenario, key: str, derived: Mapping[str, Expression]
) -> dict[str, dict[str | None, Expression]]:
    """Return each column's new values by alternative, where None stands for all of them.

    They are in terms of the table's own columns, even where a derived one has taken such a name.
    """
    visible = {name: e for name, e in derived.items() if name not in e.sources}
    changes: dict[str, dict[str | None, Expression]] = {}
    for column, value in scenario.change.items():
        texts: Mapping[str | None, str] = {None: value} if isinstance(value, str) else {**value}  # type: ignore[dict-item]
        changes[column] = {
            alternative: parse_expression(
                _TRUTHS.get(text, text), f"{key}.change.{column}", visible
            )
            for alternative, text in texts.items()
        }
    return changes


def scenario_expressions(
    scenarios: NamedScenarios, derived: Mapping[str, Expression]
) -> list[Expression]:
    """Return what the scenarios read."""
    return [
        expression
        for key, scenario in scenarios.values()
        for by_alternative in scenario_changes(scenario, key, derived).values()
        for expression in by_alternative.values()
    ]


def named_scenarios(choice: ChoiceSettings | None, key: str = "choice.scenarios") -> NamedScenarios:
    scenarios = choice.scenarios if choice else {}
    return {name: (f"{key}.{name}", scenario) for name, scenario in scenarios.items()}
