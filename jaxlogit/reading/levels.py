"""Which spellings of a label are one level, and which must not pass as two."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.tables.numerals import TRUTHS
from jaxlogit.tables.table import Labels, Needs

_WHOLE = re.compile(r"([-+]?\d+)[.,]0*")
_LONG_FRACTION = re.compile(r"-?\d{1,7}\.\d{8,}(e-\d+)?", re.ASCII)
_BOOLEAN_TWINS = {"false": "0", "true": "1", "0": "false", "1": "true"}


def _whole(text: str) -> str:
    """Return `1` for `1.0`, which is what a column of whole numbers becomes once it has a gap."""
    return found[1] if (found := _WHOLE.fullmatch(text)) else text


def _other_spellings(level: str) -> list[str]:
    """Return how else new rows may write a level, in lower case and with `1` for `1.0`."""
    whole = _whole(level)
    if whole.lower() in _BOOLEAN_TWINS:
        return [whole.lower(), _BOOLEAN_TWINS[whole.lower()]]
    # A float32's 0.1 is 0.10000000149011612 once it has been widened.
    if _LONG_FRACTION.fullmatch(level) and float(np.float32(level)) == float(level):
        return [str(np.float32(level))]
    return [whole]


def _spelling_key(text: str) -> str:
    return text.lower() if text.lower() in TRUTHS else _whole(text)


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
        self._words = {level.lower() for level in self.known[:5]}

    def note_words(self, texts: Iterable[str]) -> None:
        """Remember enough of the filled cells to tell whether the column has only two words."""
        for text in texts:
            if len(self._words) > 2:
                break
            self._words.add(self._level(text).lower())

    @property
    def is_boolean(self) -> bool:
        """Whether the column has held only true and false so far."""
        return bool(self._words) and self._words <= TRUTHS.keys()

    @property
    def is_binary(self) -> bool:
        """Whether it is boolean, or an outcome of yes and no. `NA` is missing among those."""
        yes_or_no = bool(self._words) and self._words <= {"no", "yes"}
        return self.is_boolean or (self.is_outcome and yes_or_no)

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
            if text in self._known_levels:
                return text
            return self._known_spellings.get(_spelling_key(text), text)
        if not self.case and text.lower() in TRUTHS:  # R writes TRUE, pandas True and polars true
            return self._by_value.setdefault(text.lower(), text)
        return self._by_value.setdefault(_whole(text), text) if self.is_outcome else text

    @cached_property
    def _known_levels(self) -> frozenset[str]:
        return frozenset(self.known)

    @cached_property
    def _known_spellings(self) -> dict[str, str]:
        if {_spelling_key(level) for level in self.known} - _BOOLEAN_TWINS.keys():
            # Among other levels, a `1` is no way to write `True`.
            return {_other_spellings(level)[0]: level for level in self.known}
        return {text: level for level in self.known for text in _other_spellings(level)}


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
