"""The errors that users see, and helpers that word them."""

import difflib
import re
from collections.abc import Iterable

# Control characters and direction overrides, with which a cell could redraw a terminal.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class JaxlogitError(Exception):
    """A failure with a message for the user. `key` is the setting at fault, as a dotted path."""

    exit_status = 1

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.key = key
        self.place: str | None = None  # "file:line", once a config file is known

    def __str__(self) -> str:
        where = " ".join(part for part in (self.place, self.key) if part)
        return f"{where}: {self.message}" if where else self.message


class InputError(JaxlogitError, ValueError):
    """The data, the settings or a saved model is at fault."""

    exit_status = 2


class ConvergenceError(JaxlogitError, RuntimeError):
    """The solver found no optimum."""

    exit_status = 3


class ProcessLostError(JaxlogitError, RuntimeError):
    """Another process of a distributed run has ended."""


def printable(text: str) -> str:
    """Return `text` with characters that would steer a terminal written as escapes."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Return the first `most` items, quoted, and how many were left out."""
    names = [repr(str(item)) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def suggest(name: str, options: Iterable[str]) -> str:
    """Return a sentence that offers the option nearest to `name`, or else lists the options."""
    by_folded = {option.casefold(): option for option in options}
    if nearest := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"The choices are {listing(by_folded.values(), most=12)}." if by_folded else ""


def counted(count: float, noun: str) -> str:
    """Return "1 row" or "2,000 rows"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"
