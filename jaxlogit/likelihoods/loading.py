"""Finds the likelihood that `file.py:name` or `module:name` stands for. That runs the user's code."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxlogit.errors import InputError, suggest
from jaxlogit.likelihoods.record import KEY, Likelihood
from jaxlogit.runtime import claim_jax

USER_MODULE_PREFIX = "_jaxlogit_user_"


def as_likelihood(choice: Likelihood | Callable[..., Any]) -> Likelihood:
    """Return a record as it is, and a plain function as a likelihood of two classes."""
    return choice if isinstance(choice, Likelihood) else Likelihood(choice)


def digest(path: Path) -> str:
    return hashlib.sha256(_read(path)).hexdigest()


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror}). Check the path.", KEY
        ) from None


@contextmanager
def blaming(
    doing: str, file: str | None = None, key: str = KEY, advice: str = "Correct the code."
) -> Iterator[None]:
    """Turn whatever the user's code raises into one message, with its line in `file`."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        where = f" at {file}:{frames[-1].lineno}" if frames else ""
        kind, reason = type(error).__name__, str(error).strip().split("\n")[0].rstrip(".")
        if kind.startswith(("Tracer", "Concretization")):
            advice = "Use jax.numpy in place of numpy and math, and jnp.where in place of `if`."
        raise InputError(f"{doing} failed{where} ({kind}: {reason}). {advice}", key) from error


@lru_cache(maxsize=32)
def _module_of(path: Path, code: bytes) -> ModuleType:
    """Run a file once for each content, so that its compiled kernels serve every later fit."""
    module = ModuleType(USER_MODULE_PREFIX + hashlib.sha256(code).hexdigest()[:16])
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pickle look a module up by its name
    with blaming(f"running {path}", str(path)):
        exec(compile(code, path, "exec"), vars(module))
    return module


def source_file(place: str) -> Path | None:
    """Return the file behind a path or a module's name, without running that file."""
    if place.endswith(".py"):
        return Path(place).expanduser().resolve()
    with blaming(f"finding the module {place!r}"):
        spec = importlib.util.find_spec(place)
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def load_likelihood(reference: str) -> Likelihood:
    """Return the function or record that `file.py:name` or `module:name` names."""
    claim_jax()  # the user's module may make arrays as it loads
    place, _, name = reference.rpartition(":")
    if place.endswith(".py"):
        path = Path(place).expanduser().resolve()
        module = _module_of(path, _read(path))
    else:
        with blaming(f"importing {place!r}"):
            module = importlib.import_module(place)
    found = getattr(module, name, None)
    if not callable(found):
        offered = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
        raise InputError(
            f"{place} has no function or Likelihood {name!r}. {suggest(name, offered)}", KEY
        )
    return as_likelihood(found)
