"""Writing a file so that it appears whole or not at all."""

import io
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from jaxlogit.errors import InputError


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Let a request to terminate unwind as Ctrl-C does, so that drafts are removed."""
    in_main = threading.current_thread() is threading.main_thread()
    requests = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    unclaimed = [r for r in requests if in_main and signal.getsignal(r) == signal.SIG_DFL]

    def stop(number: int, frame: object) -> None:
        for request in unclaimed:  # a launcher may ask again, which must not cut the cleaning short
            signal.signal(request, signal.SIG_IGN)
        sys.exit(128 + number)

    for request in unclaimed:
        signal.signal(request, stop)
    try:
        yield
    finally:
        for request in unclaimed:
            signal.signal(request, signal.SIG_DFL)


class _Spool(io.TextIOWrapper):
    def isatty(self) -> bool:
        """Answer for the stream that the text is bound for."""
        return sys.stdout.isatty()


@contextmanager
def spooled_stdout() -> Iterator[TextIO]:
    """Yield a file that is copied to standard output if no error is raised."""
    try:
        with _Spool(tempfile.SpooledTemporaryFile(2**25), encoding="utf-8", newline="") as spool:
            yield spool
            spool.seek(0)
            shutil.copyfileobj(spool, sys.stdout)
            sys.stdout.flush()
    except OSError as error:
        raise InputError(
            f"the output cannot be written ({error.strerror}). Free some space, or use --out."
        ) from None


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"{path} cannot be written ({error.strerror or error}). Free some space, or choose "
        "another place."
    )


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Yield a folder on the same disk as `path`, from which a rename is atomic, and remove it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".jaxlogit-", dir=path.parent) as folder:
            yield Path(folder)
    except OSError as error:
        raise _unwritable(path, error) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` if no error is raised."""
    if path.exists() and not path.is_file() and not path.is_dir():  # a pipe or a device
        try:
            yield path
        except BrokenPipeError:
            pass  # the reader has seen enough
        except OSError as error:
            raise _unwritable(path, error) from None
        return
    path = path.resolve()
    with scratch_beside(path) as folder:
        draft = folder / path.name
        yield draft
        if path.is_file():
            shutil.copymode(path, draft)
        draft.replace(path)
