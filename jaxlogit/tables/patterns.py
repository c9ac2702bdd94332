"""Patterns for the names of columns, such as `repwt*`."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """Return the names that fit a pattern, whatever their letter case. A name fits itself."""
    names = list(names)
    if pattern in names:
        return [pattern]
    return [name for name in names if fnmatchcase(name.casefold(), pattern.casefold())]
