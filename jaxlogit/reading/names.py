"""Finds the columns that a job needs among those that a source has."""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from jaxlogit.errors import InputError, listing, suggest
from jaxlogit.tables.patterns import matching
from jaxlogit.tables.table import Needs


def tidy(text: str) -> str:
    """Return text without padding, and with each accented letter in its one-character form."""
    text = text.strip().rstrip("\0")  # fixed-width exports pad with NULs
    return text if text.isascii() else unicodedata.normalize("NFC", text.strip("\ufeff\u200b"))


def folded(name: str) -> str:
    """Return what is left of a name without its letter case and spacing."""
    return " ".join(tidy(name).casefold().split())


def count_found(header: Iterable[str], names: Iterable[str]) -> int:
    """Return how many of `names` a row of cells has."""
    present = set(map(folded, header))
    return sum(name in present for name in _all_folded(tuple(names)))


@lru_cache(maxsize=4)
def _all_folded(names: tuple[str, ...]) -> list[str]:
    return [folded(name) for name in names]


class _Header:
    def __init__(self, header: Sequence[str], source: str) -> None:
        self.header, self.source = header, source
        self.exact: dict[str, list[int]] = {}
        for place, name in enumerate(header):
            self.exact.setdefault(name, []).append(place)
        self.near: dict[str, list[int]] = {}

    def places(self, name: str) -> list[int]:
        if name in self.exact:
            return self.exact[name]
        if not self.near:
            for place, other in enumerate(self.header):
                self.near.setdefault(folded(other), []).append(place)
        places = self.near.get(folded(name), [])
        return [p for p in places if tidy(self.header[p]) == tidy(name)] or places

    def place(self, name: str, key: str | None) -> int:
        places = self.places(name)
        if not places:
            advice = suggest(name, filter(None, map(tidy, self.header)))
            raise InputError(f"{self.source} has no column {name!r}. {advice}", key)
        if len(places) > 1:
            raise InputError(
                f"{self.source} has {len(places)} columns named {name!r}: columns "
                f"{listing(place + 1 for place in places)}. Rename or remove all but one.",
                key,
            )
        return places[0]


def choose_columns(
    header: Sequence[str], needs: Needs, source: str
) -> tuple[dict[str, int], list[str]]:
    """Return the place of each column to read, and the ignored columns that the source has.

    Columns go by the settings' spelling. One without a name, as R's row names, is never read.
    """
    index = _Header(header, source)
    chosen = {name: index.place(name, key) for name, key in needs.names.items()}
    chosen |= {name: index.place(name, None) for name in needs.optional if index.places(name)}
    for pattern, key in needs.patterns.items():
        places = {n: index.place(n, key) for n in matching(pattern, map(tidy, header)) or [pattern]}
        chosen |= {name: place for name, place in places.items() if place not in chosen.values()}
    if not needs.everything:
        return chosen, []
    unread = [name for name in sorted(needs.ignored) if index.places(name)]
    taken = {*chosen.values(), *(place for name in unread for place in index.places(name))}
    spelling = {
        place: name
        for name in sorted({*needs.labels, *needs.numbers, *needs.dates})
        for place in index.places(name)
    }
    others = {p: spelling.get(p, tidy(name)) for p, name in enumerate(header) if p not in taken}
    renamed = _Header([others.get(p, tidy(name)) for p, name in enumerate(header)], source)
    chosen |= {name: renamed.place(name, "model.formula") for name in others.values() if name}
    return dict(sorted(chosen.items(), key=lambda item: item[1])), unread
