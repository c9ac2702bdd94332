"""A category's codes in SQL. The encoding itself says which code each possible value has."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from jaxlogit.design.encodings import MISSING, OTHER, Category
from jaxlogit.export.columns import SourceColumn
from jaxlogit.export.query import Query
from jaxlogit.export.syntax import (
    Sql,
    by_interval,
    case,
    fill,
    integer,
    is_among,
    numeral,
    string,
)
from jaxlogit.export.values import Value, spellings
from jaxlogit.tables.intervals import float32_edges
from jaxlogit.tables.precision import LONG
from jaxlogit.tables.table import Labels

_MANY_LEVELS = 100
_ENDING = 2


def category_codes(query: Query, encoding: Category, value: Value, name: str) -> Sql:
    """Return each row's level, one past the last where training did not see it."""
    codes = _of_levels(encoding, value) if encoding.edges is None else _of_bins(encoding, value)
    return query.let(codes, f"{name} level")


def has_no_level(encoding: Category, value: Value) -> Sql:
    """Return whether a category is missing. Among words, `NA` is a level like any other."""
    if encoding.edges is None and not encoding.values:
        return fill("word IS NULL", word=value.text())
    return value.is_missing()


def _with_policy(encoding: Category, codes: np.ndarray) -> list[int]:
    if encoding.unseen == "reference":
        codes = np.where(codes == len(encoding.levels), encoding.reference, codes)
    return [code % (len(encoding.levels) + 1) for code in codes.tolist()]


def _of_bins(encoding: Category, value: Value) -> Sql:
    number, edges, special = value.number(), encoding.edges or [], encoding.special
    # A value for each interval: its upper edge, unless a special code has taken that.
    inside = [np.nextafter(edge, -np.inf) if edge in special else edge for edge in edges]
    tried = np.array([np.nan, *special, *inside, np.finfo(float).max])
    missing, *codes = map(integer, _with_policy(encoding, encoding.codes(tried)))

    def binned(edges: list[float], special: list[float]) -> Sql:
        exceptions = [(fill("x IS NULL", x=number), missing)]
        for special_value, code in zip(special, codes, strict=False):
            exceptions.append((fill("x = special", x=number, special=special_value), code))
        return case(
            exceptions, by_interval(number, list(map(numeral, edges)), codes[len(special) :])
        )

    of_float32 = float32_edges(edges).tolist(), np.array(special, np.float32).tolist()
    is_widened = value.is_widened() if isinstance(value, SourceColumn) else None
    if is_widened is None or of_float32 == (edges, special):
        return binned(edges, special)
    return case([(is_widened, binned(*of_float32))], binned(edges, special))


def _of_levels(encoding: Category, value: Value) -> Sql:
    added = {OTHER} if encoding.pooled else set()
    added |= {MISSING} if encoding.keeps_missing else set()
    seen = [level for level in encoding.levels if level not in added] + encoding.pooled
    never_seen = max(seen, key=len, default="") + "?"
    tried = Labels(np.arange(-1, len(seen) + 1), [*seen, never_seen])
    missing, *codes, unseen = _with_policy(encoding, encoding.codes(tried))
    found = level_codes(value, dict(zip(seen, codes, strict=True)), encoding.values, unseen)
    return case([(has_no_level(encoding, value), integer(missing))], found)


def level_codes(
    value: Value, codes: Mapping[str, int], numbers: Sequence[float] | None, unseen: int
) -> Sql:
    """Return the code of a row's level. `numbers` are the levels' values, if they all have one."""
    if not numbers:
        by_text = {text: codes[level] for text, level in spellings(codes).items()}
        return _by_text(value.text(), by_text, integer(unseen))
    # Numbers have no spelling, so they match the one level that has their value.
    repeats, by_value, by_text = Counter(numbers), {}, {}
    for number, (level, code) in zip(numbers, codes.items(), strict=True):
        if repeats[number] == 1 and abs(number) < LONG:
            by_value[number] = code
        else:
            by_text[level] = code
    found = by_number(value.number(or_text=True), by_value, unseen)
    return _by_text(value.text(), by_text, found) if by_text else found


def by_number(number: Sql, codes: Mapping[float, int], unseen: int) -> Sql:
    def among(values: list[float]) -> Sql:
        return case(((numeral(v), integer(codes[v])) for v in values), integer(unseen), of=number)

    values = sorted(codes)
    if len(values) <= _MANY_LEVELS:
        return among(values)
    parts = [values[start : start + 10] for start in range(0, len(values), 10)]
    return by_interval(number, [numeral(part[-1]) for part in parts[:-1]], list(map(among, parts)))


def _by_text(word: Sql, codes: Mapping[str, int], otherwise: Sql) -> Sql:
    def among(texts: list[str], otherwise: Sql | None = None) -> Sql:
        by_code = defaultdict(list)
        for text in texts:
            by_code[codes[text]].append(string(text))
        return case(((is_among(word, s), integer(c)) for c, s in by_code.items()), otherwise)

    if len(codes) <= _MANY_LEVELS:
        return among(list(codes), otherwise)
    # Databases sort text in different ways, so many levels are divided by their last letters.
    by_ending = defaultdict(list)
    for text in codes:
        by_ending[text[-_ENDING:]].append(text)
    ending = fill(
        "CASE WHEN LENGTH(word) > n THEN SUBSTRING(word, LENGTH(word) - n + 1) ELSE word END",
        word=word,
        n=integer(_ENDING),
    )
    found = case(((string(end), among(texts)) for end, texts in by_ending.items()), of=ending)
    return fill("COALESCE(found, otherwise)", found=found, otherwise=otherwise)
