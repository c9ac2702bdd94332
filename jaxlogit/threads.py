"""Runs work on all cores. NumPy, Arrow and XLA let go of the interpreter while they compute."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Transfers to a GPU reach the bus's rate with about this many, and more only contend.
_MOST_THREADS = 16
_POOL_NAME = "jaxlogit-pool"


@cache
def n_cores() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(available or 1, _MOST_THREADS)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked child has none of its parent's threads."""
    return ThreadPoolExecutor(n_cores(), thread_name_prefix=_POOL_NAME)


def parallel_map(function: Callable[[T], R], items: Iterable[T], ahead: int = 0) -> Iterator[R]:
    """Yield `function` of each item in order, working on `ahead` at a time, or on two a core."""
    items = iter(items)
    first = list(islice(items, ahead or 2 * n_cores()))
    # Work that is already in the pool must not wait on the pool.
    if len(first) < 2 or threading.current_thread().name.startswith(_POOL_NAME):
        yield from map(function, first)
        yield from map(function, items)
        return
    pool = _pool(os.getpid())
    pending = [pool.submit(function, item) for item in first]
    del first
    try:
        while pending:
            result = pending.pop(0).result()
            pending += [pool.submit(function, item) for item in islice(items, 1)]
            yield result
    finally:
        for future in pending:
            future.cancel()


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield the items, making each next one while the caller works on the last."""
    end = object()
    with ThreadPoolExecutor(1) as reader:
        upcoming = reader.submit(next, items, end)
        while (item := upcoming.result()) is not end:
            upcoming = reader.submit(next, items, end)
            yield item  # type: ignore[misc]
