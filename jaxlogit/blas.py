"""Keeps BLAS to one thread for small work.

Its threads spin between calls, which starves the passes over the rows, and on busy cores a small
factoring waits for them a hundred times as long as it works.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from jaxlogit.threads import n_cores

# Sizes of a matrix. Below these BLAS starts no threads, and above them they pay.
FASTER_ON_ONE_THREAD = range(64, 1500 if n_cores() <= 4 else 400)

_lock = Lock()
_limits: list[Any] = []
"""One item for each context that is open in any thread. The first restores the setting."""


@cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread(wanted: bool = True) -> Iterator[None]:
    if not wanted:
        yield
        return
    with _lock:
        _limits.append(None if _limits else _libraries().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            if limit := _limits.pop():
                limit.restore_original_limits()
