"""Which spellings of a label are one level, and which must not pass as two."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.tables.table import Labels, Needs

_WHOLE = re.compile(r"([-+]?\d+)[.,]0*")


def _whole(text: str) -> str:
    """Return `1` for `1.0`, which is what a column of whole numbers becomes once it has a gap."""
    return found[1] if (found := _WHOLE.fullmatch(text)) else text


def _likeness(level: str) -> str:
    """Return what is common to labels that differ only in case, width or a final period."""
    return unicodedata.normalize("NFKC", level).casefold().removesuffix(".")


class Speller:
    """Gives the cells of one column their levels, alike in every batch."""

    class ClashError(Exception):
        def __init__(self, text: str, message: str) -> None:
            self.text, self.message = text, message

    def __init__(self, name: str, needs: Needs) -> None:
        self.name, self.is_outcome = name, name == needs.outcome
        self.case, self.known = needs.letter_case.get(name), needs.levels.get(name, ())
        self._by_case: dict[str, str] = {}
        self._by_value: dict[str, str] = {}
        self._words: set[str] = set()

    def is_binary(self, texts: Sequence[str], filled: Array) -> bool:
        """Say whether the column holds only truth values, among which `NA` is missing."""
        if len(self._words) < 3:
            self._words.update(text.lower() for text in (*self.known, *compress(texts, filled)))
        pairs = [{"false", "true"}, {"no", "yes"}][: 1 + self.is_outcome]
        return bool(self._words) and any(self._words <= pair for pair in pairs)

    def spell(self, texts: Sequence[str], absent: Array, codes: Array | None) -> list[str | None]:
        """Return each text's level. With `codes`, texts that no row holds cannot clash."""
        levels: list[str | None] = []
        for code, (text, gone) in enumerate(zip(texts, absent.tolist(), strict=True)):
            levels.append(level := None if gone else self._level(text))
            # Scoring has no need to look: a spelling that training did not see is an unseen level.
            if level is None or self.case or self.known or level.isdigit():
                continue
            other = self._by_case.setdefault(_likeness(level), level)
            if other == level or (codes is not None and code not in codes):
                continue
            if codes is not None and other in texts and texts.index(other) not in codes:
                self._by_case[_likeness(level)] = level
                continue
            merge = ", or `lower` to merge them" if level.lower() == other.lower() else ""
            raise self.ClashError(
                text,
                f"and others hold {other!r}. Spell them alike, or set `data.letter_case: "
                f"{{{self.name}: keep}}` if they differ{merge}.",
            )
        return levels

    def _level(self, text: str) -> str:
        if self.case in ("lower", "upper"):
            text = text.lower() if self.case == "lower" else text.upper()
        if self.known:
            return text if text in self.known else self._known_values.get(_whole(text), text)
        return self._by_value.setdefault(_whole(text), text) if self.is_outcome else text

    @cached_property
    def _known_values(self) -> dict[str, str]:
        return {_whole(level): level for level in self.known}


def merged_labels(
    codes: Array, spelt: Sequence[str | None], numbers: Array | None, categorical: bool
) -> Labels:
    """Return the column in which each code has the level in `spelt`, or none."""
    first: dict[str, int] = {}
    for code, level in enumerate(spelt):
        if level is not None:
            first.setdefault(level, code)
    if len(first) < len(spelt):
        place = {level: number for number, level in enumerate(first)}
        places = np.array([-1 if level is None else place[level] for level in spelt])
        codes = Labels(codes, ()).lookup(places, -1)
    if numbers is not None:
        numbers = numbers[list(first.values())]
        numbers = None if np.isnan(numbers).any() else numbers
    small = codes.astype(np.min_scalar_type(-len(first) - 1), copy=False)
    return Labels(small, list(first), numbers, categorical)
