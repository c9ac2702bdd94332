"""One self-erasing line of progress on a terminal, once a job has run long enough to need it."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from jaxlogit.errors import printable

QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LINES = 0.1


@dataclass
class _Line:
    depth: int = 0
    due: float = float("inf")
    width: int = 0
    text: str = ""


_line = _Line()


@contextmanager
def showing() -> Iterator[None]:
    """Let `report` write for the length of a job, and erase its line afterwards."""
    if not _line.depth and sys.stderr is not None and sys.stderr.isatty():
        _line.due = time.monotonic() + QUIET_SECONDS
    _line.depth += 1
    try:
        yield
    finally:
        _line.depth -= 1
        if not _line.depth:
            if _line.width:
                _write("")
            _line.due, _line.text = float("inf"), ""


def report(text: str) -> None:
    """Say what the job is doing now."""
    _line.text = text
    _show(text)


def report_rows(done: int, total: int | None, started: float) -> None:
    """Add how far a pass over the rows has come. `started` is its `time.monotonic()`."""
    if time.monotonic() < _line.due:
        return
    rows = f"{done:,} rows"
    if total and done:
        left = (time.monotonic() - started) * (total / done - 1)
        rows = f"{done:,} of {total:,} rows, {left:.0f} s left"
    _show(f"{_line.text}: {rows}" if _line.text else rows)


def _show(text: str) -> None:
    if time.monotonic() >= _line.due:
        _line.due = time.monotonic() + _SECONDS_BETWEEN_LINES
        _write(printable(text)[: shutil.get_terminal_size().columns - 1])


def _write(text: str) -> None:
    print(text.ljust(_line.width), end="\r", file=sys.stderr, flush=True)
    _line.width = len(text)
