"""Keeps compiled kernels between runs of the command line, where compiling is most of a small run.

JAX runs whatever its cache holds, so the folder is private to the user, and is kept apart for each
jaxlib and processor. JAX never repairs an entry that was cut short, so each process works in a
folder of its own, and shares its new entries only once they are whole.
"""

import atexit
import hashlib
import os
import platform
import re
import shutil
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

MOST_ENTRIES = 400
_DAY = 86_400
_UNREADABLE = "Error reading persistent compilation cache entry for '(.+?)'"


def use_compile_cache() -> None:
    """Point JAX, which must not have been imported yet, at the cache. A failure only costs time."""
    if "jax" in sys.modules or "JAX_COMPILATION_CACHE_DIR" in os.environ or os.name != "posix":
        return
    with suppress(OSError, RuntimeError):
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxlogit"
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = home.stat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            return
        shared = home / _machine_key()
        shared.mkdir(exist_ok=True)
        own = Path(tempfile.mkdtemp(prefix="run-", dir=home))
        atexit.register(_share, own, shared)
        _link_new(shared, own)
        _remove_unreadable_entries(own, shared)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(own)
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        # With these on, the folder's own name would be part of every key.
        os.environ["JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"] = "none"


def _remove_unreadable_entries(*folders: Path) -> None:
    """When JAX warns that it cannot read a kernel, remove its entries, so that it stores a new one."""
    show = warnings.showwarning

    def remove_or_show(message: Warning | str, *where: Any, **options: Any) -> None:
        if not (kernel := re.match(_UNREADABLE, str(message))):
            show(message, *where, **options)
            return
        for folder in folders:
            for entry in folder.glob(f"{kernel[1]}-*"):
                with suppress(OSError):
                    entry.unlink()

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = remove_or_show  # type: ignore[assignment]


def _machine_key() -> str:
    processor = Path("/proc/cpuinfo")
    lines = processor.read_text().splitlines() if processor.is_file() else []
    features = next(
        (line for line in lines if line.startswith(("flags", "Features"))), platform.node()
    )
    digest = hashlib.sha256(f"{platform.machine()} {features}".encode()).hexdigest()
    return f"jaxlib-{version('jaxlib')}-{digest[:16]}"


def _link_new(source: Path, target: Path) -> None:
    for entry in source.iterdir():
        with suppress(FileExistsError, FileNotFoundError):  # another run got there first
            os.link(entry, target / entry.name)


def _share(own: Path, shared: Path) -> None:
    """Publish this process's entries, unless a full disk may have cut one short, and prune."""
    with suppress(OSError):
        if shutil.disk_usage(own).free > 2**26:
            _link_new(own, shared)
        oldest_first = sorted(shared.iterdir(), key=lambda path: path.stat().st_mtime)
        for entry in oldest_first[:-MOST_ENTRIES]:
            entry.unlink()
        for folder in shared.parent.iterdir():  # left by killed runs, or by older versions
            if folder != shared and time.time() - folder.stat().st_mtime > 30 * _DAY:
                shutil.rmtree(folder)
    shutil.rmtree(own, ignore_errors=True)
