"""Finds the alternatives, and each variable's columns, among the names of a wide source."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from jaxlogit.errors import InputError, listing, suggest
from jaxlogit.reading.names import folded, tidy
from jaxlogit.settings.choice import ALTERNATIVE, CHOSEN, OFFERED, SITUATION, VARIABLE, WideSettings
from jaxlogit.tables.numerals import read_numerals
from jaxlogit.tables.table import Needs, WideNeeds

T = TypeVar("T")
KEY = "data.wide"


@dataclass(frozen=True)
class WideHeader:
    """Where a wide source holds the columns that a job needs."""

    wide: WideNeeds
    alternatives: list[str]
    attributes: dict[str, list[str | float]]
    """For each variable and alternative, the column, or the value that stands in for one."""
    shared: list[str]
    """The columns that hold one value for the whole situation."""

    def source_needs(self, needs: Needs) -> Needs:
        """Return `needs` in terms of the source's own columns."""

        def columns(name: str) -> list[str]:
            return [c for c in self.attributes.get(name, [name]) if isinstance(c, str)]

        def each(names: Iterable[str]) -> frozenset[str]:
            return frozenset(column for name in names for column in columns(name))

        def by_column(values: Mapping[str, T]) -> dict[str, T]:
            return {column: value for name, value in values.items() for column in columns(name)}

        read = {name: needs.names[name] for name in (*self.shared, *self.attributes)}
        return replace(
            needs,
            names=by_column(read),
            labels=each([*needs.labels, *filter(None, [self.wide.outcome])]),
            numbers=each(needs.numbers),
            dates=each(needs.dates),
            outcome=None,
            levels=by_column(needs.levels),
            letter_case=by_column(needs.letter_case),
            wide=None,
        )


def match_header(header: Sequence[str], needs: Needs, source: str) -> WideHeader:
    """Return how the columns of a wide source make those that `needs` names."""
    assert needs.wide is not None
    wide, settings = needs.wide, needs.wide.settings
    present = {folded(name): tidy(name) for name in header}
    if folded(settings.alternative) in present:
        raise InputError(
            f"{source} already has a column {settings.alternative!r}, the name for the column of "
            "alternatives that is made from a wide table. If it has one row for each choice, rename "
            "that column. If it has one for each alternative, use `model.alternative` instead.",
            f"{KEY}.alternative",
        )
    made = {settings.alternative, CHOSEN, OFFERED, SITUATION}
    if folded(wide.situation) not in present:
        made.add(wide.situation)
    variables = [name for name in needs.names if name not in made]
    alternatives = settings.alternatives or _alternatives(present, variables, settings, source)
    absent = {folded(name): value for name, value in settings.absent.items()}
    attributes, shared = dict[str, list[str | float]](), list[str]()
    for variable in variables:
        names = [settings.column(variable, alternative) for alternative in alternatives]
        lacking = [name for name in names if folded(name) not in present]
        is_own_outcome = variable == wide.outcome and folded(variable) in present
        if len(lacking) == len(names) and folded(variable) not in present:
            known = [settings.alternative, *_variables(header, settings, alternatives), *header]
            raise InputError(
                f"{source} has no column {variable!r}, nor one such as {names[0]!r}. "
                f"{suggest(variable, known)}",
                needs.names[variable],
            )
        if is_own_outcome or len(lacking) == len(names):
            shared.append(variable)
            continue
        if unexplained := [name for name in lacking if folded(name) not in absent]:
            value = 1 if variable == settings.available else 0
            raise InputError(
                f"{source} has no column {unexplained[0]!r}, though other alternatives have "
                f"{variable!r}. Add it, or give its value, as in `absent: {{{unexplained[0]}: "
                f"{value}}}`. If the alternatives are not {listing(alternatives)}, list them under "
                "`alternatives`.",
                KEY,
            )
        attributes[variable] = [absent[folded(n)] if n in lacking else n for n in names]
    return WideHeader(wide, list(alternatives), attributes, shared)


def _alternatives(
    present: Mapping[str, str], variables: Sequence[str], settings: WideSettings, source: str
) -> list[str]:
    """Return the alternatives that the variables' columns are named after, sorted as levels are."""
    # `income.group` beside `income` shows no alternative, unless nothing else shows any.
    unplaced = [name for name in variables if folded(name) not in present]
    named = set(map(folded, variables))
    columns = [name for key, name in present.items() if key not in named]
    found = _named_after(columns, unplaced, settings) or _named_after(columns, variables, settings)
    if len(found) < 2:
        example = settings.column((unplaced or ["price"])[0], "ALTERNATIVE")
        raise InputError(
            f"{source} does not have columns such as {example!r} for two or more alternatives. It "
            f"has {listing(present.values())}. Correct the `pattern`, or if no variable differs "
            "between the alternatives, list them under `alternatives`.",
            KEY,
        )
    numbers = read_numerals(found)["."]
    if np.isnan(numbers).any():
        return sorted(found)
    return [found[place] for place in np.argsort(numbers)]


def _named_after(
    columns: Sequence[str], variables: Sequence[str], settings: WideSettings
) -> list[str]:
    # `price_sq_bus` belongs to `price_sq` and not to `price`, so longer names are tried first.
    longest_first = sorted(variables, key=len, reverse=True)
    patterns = [
        _matching(settings.column(name, ALTERNATIVE), ALTERNATIVE) for name in longest_first
    ]
    found: dict[str, str] = {}
    for column in columns:
        if match := next(filter(None, (pattern.fullmatch(column) for pattern in patterns)), None):
            found.setdefault(folded(match[1]), tidy(match[1]))
    return list(found.values())


def with_long_names(header: Sequence[str], needs: Needs) -> list[str]:
    """Return a source's names, and if it is wide those of the long table that a model makes of it."""
    if needs.wide is None:
        return list(header)
    settings = needs.wide.settings
    variables = _variables(header, settings, settings.alternatives or ())
    return [*header, *variables, settings.alternative, needs.wide.situation]


def _variables(
    header: Sequence[str], settings: WideSettings, alternatives: Sequence[str]
) -> list[str]:
    """Return the variables that have a column for any of the alternatives."""
    patterns = [_matching(settings.column(VARIABLE, name), VARIABLE) for name in alternatives]
    matches = (pattern.fullmatch(tidy(name)) for name in header for pattern in patterns)
    return list(dict.fromkeys(match[1] for match in matches if match))


def _matching(template: str, place: str) -> re.Pattern[str]:
    """Return the pattern that captures whatever stands for `place` in a column's name."""
    before, _, after = template.partition(place)
    return re.compile(f"{re.escape(before)}(.+){re.escape(after)}", re.IGNORECASE)
