"""Effects and risks within subgroups, and how they differ between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxlogit.errors import InputError
from jaxlogit.inference.effects.averages import Averages
from jaxlogit.inference.effects.by_and_at import AT, BY, Subgroup, find_subgroups
from jaxlogit.inference.effects.interaction import asked_interactions
from jaxlogit.inference.effects.tables import (
    EFFECT_COLUMNS,
    Effect,
    Effects,
    Lines,
    logarithms,
    stacked,
)
from jaxlogit.records import ResultTable

_DIFFERENCE_COLUMNS = (*EFFECT_COLUMNS, "ratio", "ratio_low", "ratio_high", "ratio_p_value")


def _less(first: Averages, second: Averages) -> Averages:
    """Return the differences. They involve a column if either side does, even where it cancels."""
    return Averages(
        first.values - second.values,
        first.gradients - second.gradients,
        np.abs(first.columns) + np.abs(second.columns),
        np.maximum(first.not_estimable, second.not_estimable),
    )


@dataclass(frozen=True, eq=False)
class Subgroups:
    """A fit's effects among the rows of each subgroup of `by`, with `at` held."""

    whole: Effects
    by: Sequence[str]
    at: Mapping[str, Any]

    @cached_property
    def _members(self) -> list[Subgroup]:
        return find_subgroups(self.whole, self.by, self.at)

    @cached_property
    def _effects(self) -> dict[str, list[Effect]]:
        """A number that is held still has a slope there, but a category has no level to change."""
        variables = [v for n, v in self.whole.variables.items() if n not in self.at or not v.levels]
        return {member.label: member.effects.of_variables(variables) for member in self._members}

    def _labelled(self, tables: Mapping[str, ResultTable], **more: str) -> ResultTable:
        parts = []
        for label, table in tables.items():
            labels = {
                name: [text] * len(table["class"])
                for name, text in ({"subgroup": label} | more).items()
            }
            parts.append(labels | table)
        return stacked(parts)

    def _of_variable(self, name: str, make: Callable[[Effects], ResultTable]) -> ResultTable:
        if name in self.at:
            raise InputError(f"{name!r} cannot both vary and be held. Leave it out of `at`.", AT)
        return self._labelled({member.label: make(member.effects) for member in self._members})

    def curve(self, name: str, wanted: Any) -> ResultTable:
        return self._of_variable(name, lambda effects: effects.curve(name, wanted))

    def risks(self, name: str, wanted: Any) -> ResultTable:
        return self._of_variable(name, lambda effects: effects.risks(name, wanted))

    def tables(self) -> dict[str, ResultTable]:
        """Return the tables `effects` and `risks`, with a column that names the subgroup."""
        each = {label: self.whole.tables_of(own) for label, own in self._effects.items()}
        return {
            name: self._labelled({label: tables[name] for label, tables in each.items()})
            for name in ("effects", "risks")
        }

    @np.errstate(invalid="ignore")  # the logarithm of a separated risk is infinite
    def _difference(self, own: Effect, first: Effect) -> Lines:
        whole, variable, difference = self.whole, own.variable, _less(own.effect, first.effect)
        columns = whole.tested([variable], difference)
        ratios = [np.full(difference.values.shape, np.nan)] * 4
        if own.risks and first.risks:
            logs = (
                each.against_reference(logarithms(each.risks))
                for each in (own, first)
                if each.risks
            )
            ratios = whole.ratio_columns([variable], _less(*logs))
        return Lines(
            variable.name, own.labels, [*columns.values(), *ratios], difference.not_estimable
        )

    def differences(self) -> ResultTable:
        """Return each subgroup's effects less the first one's, and the ratios of their risk ratios."""
        if len(self._members) < 2:
            raise InputError(
                "there is only one subgroup, and so no difference. Name a column in `by`, or give "
                "`at` several values.",
                BY,
            )
        (reference, first), *others = self._effects.items()
        tables = {
            label: self.whole.table(
                list(map(self._difference, own, first)), "level", _DIFFERENCE_COLUMNS
            )
            for label, own in others
        }
        return self._labelled(tables, against=reference)

    def run_tables(self) -> dict[str, ResultTable]:
        """Return all that `inference.by` and `inference.at` ask for, by the names of their files."""
        tables = {f"subgroup_{name}": table for name, table in self.tables().items()}
        if len(self._members) > 1:
            tables["subgroup_differences"] = self.differences()
        if interactions := asked_interactions(self.whole, self.by, self.at):
            tables["additive_interaction"] = stacked(interactions)
        return tables
