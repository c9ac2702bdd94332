"""Turns each row of a wide table into one for each alternative. They keep its number."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, listing
from jaxlogit.reading.joining import joined_column
from jaxlogit.reading.names import folded
from jaxlogit.reading.wide.header import KEY, WideHeader
from jaxlogit.settings.choice import CHOSEN, OFFERED, SITUATION
from jaxlogit.tables.numerals import read_numerals
from jaxlogit.tables.table import Column, Labels, Needs, Table, as_labels, is_missing, is_text


def long_table(table: Table, header: WideHeader, needs: Needs) -> Table:
    """Return the alternatives of each situation in turn, whether or not they were on offer."""
    wide, alternatives = header.wide, header.alternatives
    n_situations, n_alternatives = len(table), len(alternatives)
    situations = np.repeat(np.arange(n_situations), n_alternatives)
    codes = np.tile(
        np.arange(n_alternatives, dtype=np.min_scalar_type(-n_alternatives)), len(table)
    )
    numbers = read_numerals(alternatives)["."]
    row_numbers = table.row_numbers()[situations]
    stacked = {name for sources in header.attributes.values() for name in sources}
    shared = [name for name in table.columns if name in header.shared or name not in stacked]
    columns: dict[str, Column] = {name: table[name][situations] for name in shared}
    for variable, sources in header.attributes.items():
        columns[variable] = _interleaved(table, variable, sources, needs)
    columns[SITUATION] = row_numbers
    columns[wide.settings.alternative] = Labels(
        codes, alternatives, None if np.isnan(numbers).any() else numbers, categorical=True
    )
    if wide.situation in needs.names:
        columns.setdefault(wide.situation, row_numbers)
    if OFFERED in needs.names:
        columns[OFFERED] = _is_described(table, header).ravel()
    if wide.outcome in header.attributes:  # a column for each alternative says if it was chosen
        columns[CHOSEN] = columns[wide.outcome]
    elif wide.outcome in header.shared:
        places = _chosen_places(table, header)[situations]
        is_chosen = np.where(places < 0, -1, places == codes).astype(np.int8)
        columns[CHOSEN] = Labels(is_chosen, ("False", "True"), np.array([0.0, 1.0]))
    return replace(
        table, columns=columns, n_source_rows=len(situations), selection=None, origins=row_numbers
    )


def _interleaved(
    table: Table, variable: str, sources: Sequence[str | float], needs: Needs
) -> Column:
    columns = {name: table[name] for name in sources if isinstance(name, str)}
    if any(isinstance(column, Labels) for column in columns.values()):
        _require_one_meaning(columns, variable, needs, table.source)
    parts = [columns[s] if isinstance(s, str) else np.full(len(table), s) for s in sources]
    filled = [part for part in parts if not is_missing(part).all()]
    if not any(isinstance(part, Labels) for part in parts):
        if len({part.dtype for part in parts}) == 1:
            return np.column_stack(parts).ravel()
    elif filled and not any(isinstance(part, Labels) for part in filled):
        # An empty column has no type of its own, and must not make text of the others.
        parts = [np.full(len(table), np.nan) if isinstance(p, Labels) else p for p in parts]
    by_situation = np.arange(len(parts) * len(table)).reshape(len(parts), len(table)).T.ravel()
    return joined_column(parts)[by_situation]


def _require_one_meaning(
    columns: dict[str, Column], variable: str, needs: Needs, source: str
) -> None:
    """Refuse the columns of a variable if they would have been refused as one long column."""
    filled = {name: column for name, column in columns.items() if not is_missing(column).all()}
    words = [name for name, c in filled.items() if is_text(c) and as_labels(c).numbers is None]
    numbers = [name for name, column in filled.items() if not is_text(column)]
    if words and numbers and variable not in needs.labels:
        raise InputError(
            f"{source}: column {words[0]!r} holds text, such as "
            f"{as_labels(filled[words[0]]).levels[0]!r}, and {numbers[0]!r} holds numbers. Correct "
            "it, or if that text marks a missing value, list it under `data.missing`."
        )
    if variable in needs.letter_case:
        return
    spellings: dict[str, tuple[str, str]] = {}
    for name in words:
        for level in as_labels(filled[name]).levels:
            first, column = spellings.setdefault(folded(level), (level, name))
            if first != level and column != name:
                raise InputError(
                    f"{source}: column {column!r} holds {first!r}, and {name!r} holds {level!r}. "
                    f"Spell them alike, or set `letter_case: {{{variable}: lower}}` (or `keep`) "
                    "under `data`."
                )


def _is_described(table: Table, header: WideHeader) -> Array:
    """Return, by situation and alternative, whether any attribute has a value.

    That is how a table with no variable for it shows what was on offer. A row with no attribute at
    all shows nothing of the kind: it misses its values.
    """
    attributes = [s for name, s in header.attributes.items() if name != header.wide.outcome]
    is_blank = np.zeros((len(table), len(header.alternatives)), bool)
    has_columns = np.zeros(len(header.alternatives), bool)
    for place in range(len(header.alternatives)):
        if names := [sources[place] for sources in attributes if isinstance(sources[place], str)]:
            is_blank[:, place] = np.all([is_missing(table[str(name)]) for name in names], axis=0)
            has_columns[place] = True
    return ~is_blank | is_blank[:, has_columns].all(axis=1, keepdims=True)


def _chosen_places(table: Table, header: WideHeader) -> Array:
    """Return the place of each row's choice: -1 if it is missing, and past the end if unknown."""
    assert header.wide.outcome is not None
    places = {folded(name): place for place, name in enumerate(header.alternatives)}
    for code, name in header.wide.settings.codes.items():
        if folded(name) not in places:
            raise InputError(
                f"{name!r} is not among the alternatives, {listing(header.alternatives)}. Correct it.",
                f"{KEY}.codes.{code}",
            )
    places |= {folded(c): places[folded(name)] for c, name in header.wide.settings.codes.items()}
    outcome = as_labels(table[header.wide.outcome])
    # A file's `1.0` names the alternative 1, as it does in a frame.
    names = [folded(level) for level in outcome.levels]
    found = [
        places.get(n, places.get(n.removesuffix(".0"), len(header.alternatives))) for n in names
    ]
    return outcome.lookup(np.array(found, np.int32), -1)


def refusing_doubtful_alternatives(tables: Iterable[Table], needs: Needs) -> Iterator[Table]:
    """Yield long tables, and then refuse an alternative that only a column's name speaks for.

    A column such as `price.average` would otherwise take a share of every choice.
    """
    if not needs.wide or needs.wide.settings.alternatives or needs.wide.outcome not in needs.names:
        yield from tables
        return
    found, chosen, has_unknown = list[str](), set[int](), False
    for table in tables:
        alternative, outcome = table[needs.wide.settings.alternative], as_labels(table[CHOSEN])
        found = list(alternative.levels)
        if outcome.numbers is None:
            chosen.update(range(len(found)))  # words, of which a fit finds out which is a choice
        else:
            events = outcome.lookup(outcome.numbers, np.nan).reshape(-1, len(found))
            chosen.update(np.flatnonzero((events == 1).any(axis=0)).tolist())
            has_unknown |= bool((events.sum(axis=1) == 0).any())
        yield table
    never = [name for place, name in enumerate(found) if place not in chosen]
    if never and chosen:
        cause = " If the outcome names it otherwise, say how under `codes`." if has_unknown else ""
        raise InputError(
            f"the columns' names show the alternatives {listing(found)}, and no row chose "
            f"{listing(never)}. List the real alternatives under `alternatives`.{cause}",
            KEY,
        )
