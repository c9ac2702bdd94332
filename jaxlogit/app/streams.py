"""Standard output and standard error that may be full, closed, or a pipe that nobody reads.

A write that fails is noted and never raised, so it cannot interrupt work or hide the work's own error.
"""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jaxlogit.errors import InputError


class _GuardedFile(io.FileIO):
    """Discards everything from the first write that fails."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        if self.failure is None:
            try:
                return super().write(data)
            except OSError as error:
                self.failure = error
        return len(data)


def _guard(name: str) -> _GuardedFile | None:
    """Replace `sys.stdout` or `sys.stderr`, unless it is a terminal or a caller has replaced it."""
    stream = getattr(sys, name)
    if stream is None:
        # It was closed. A descriptor that is open only for reading fails on writing in the same way,
        # and keeps the stream's number from going to one of our own files.
        descriptor, encoding = os.open(os.devnull, os.O_RDONLY), "utf-8"
    elif stream is getattr(sys, f"__{name}__") and not stream.isatty():
        descriptor, encoding = stream.fileno(), stream.encoding
    else:
        return None
    file = _GuardedFile(descriptor, "w", closefd=False)
    text = io.TextIOWrapper(
        io.BufferedWriter(file), encoding, "backslashreplace", line_buffering=name == "stderr"
    )
    setattr(sys, name, text)
    return file


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Guard both streams for the rest of the process, and raise if a command's output was lost.

    A reader that has left the pipe, as `head` does, has seen all that it wanted.
    """
    output = _guard("stdout")
    _guard("stderr")
    try:
        yield
    except SystemExit as stop:
        if stop.code:
            raise
    sys.stdout.flush()
    if output and output.failure and not isinstance(output.failure, BrokenPipeError):
        raise InputError(
            f"standard output cannot be written ({output.failure.strerror}). Free some space, or "
            "redirect it elsewhere."
        )
