"""Keeps compiled kernels on disk, so that a later process neither traces nor compiles them.

Loading a kernel runs what the file holds, so the folder must be the user's alone. Any failure here
only costs the time to compile.
"""

import hashlib
import os
import pickle
import platform
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jaxlib
from jax.experimental.serialize_executable import deserialize_and_load, serialize

MOST_BYTES = 2**28
_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path | None:
    """Return the cache's folder, unless it is turned off, or JAX's own cache is on in its place."""
    chosen = os.environ.get("JAXLOGIT_CACHE", "")
    if (
        chosen.lower() == "off"
        or os.name != "posix"
        or jax.config.values["jax_compilation_cache_dir"]
    ):
        return None
    with suppress(OSError, RuntimeError):
        usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        path = (Path(chosen) if chosen else usual) / "jaxlogit"
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return path
    return None


@cache
def _surroundings() -> bytes:
    """Return a digest of all that shapes a kernel besides its arguments: code, compiler, processor."""
    digest, processor = hashlib.sha256(), Path("/proc/cpuinfo")
    for source in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(source.read_bytes())
    first_core = processor.read_text().partition("\n\n")[0] if processor.is_file() else ""
    features = [
        line for line in first_core.splitlines() if line.startswith(("flags", "Features", "model"))
    ]
    machine = platform.machine(), features or platform.node()
    compiler = jax.__version__, jaxlib.__version__, os.environ.get("XLA_FLAGS")
    digest.update(repr((machine, compiler, platform.python_version())).encode())
    return digest.digest()


def entry(home: Path, description: str) -> Path:
    return home / f"{hashlib.sha256(_surroundings() + description.encode()).hexdigest()}.kernel"


def load(path: Path, device: Any) -> Any:
    """Return the kernel, or None if it is absent or damaged, so that it is stored anew."""
    with suppress(Exception):
        content = path.read_bytes()
        digest, body = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
        if hashlib.sha256(body).digest() == digest:
            path.touch()  # the entries that were used longest ago go first
            executable, inputs, outputs = pickle.loads(body)
            return deserialize_and_load(executable, inputs, outputs, device.client, [device])
    return None


def store(path: Path, compiled: Any) -> None:
    with suppress(Exception):
        body = pickle.dumps(serialize(compiled))
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".kernel", delete=False) as draft:
            draft.write(hashlib.sha256(body).digest() + body)
        Path(draft.name).replace(path)
        _prune(path.parent)


def _prune(home: Path) -> None:
    entries = [(path.stat(), path) for path in home.glob("*.kernel")]
    room = MOST_BYTES
    for status, path in sorted(entries, key=lambda item: -item[0].st_mtime):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
