"""Writing a file so that it appears whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxlogit.errors import InputError


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Yield a folder on the same disk as `path`, from which a rename is atomic, and remove it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".jaxlogit-", dir=path.parent) as folder:
            yield Path(folder)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror or error}). Free some space, or choose "
            "another place."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` if no error is raised."""
    if path.exists() and not path.is_file() and not path.is_dir():  # a pipe or a device
        yield path
        return
    path = path.resolve()
    with scratch_beside(path) as folder:
        draft = folder / path.name
        yield draft
        if path.is_file():
            shutil.copymode(path, draft)
        draft.replace(path)
