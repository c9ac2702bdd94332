"""Decides whether rows are held in memory or streamed through temporary files."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxlogit import progress
from jaxlogit.reading.read import read_tables
from jaxlogit.settings import Settings
from jaxlogit.tables.table import Needs, Table
from jaxlogit.threads import read_ahead

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# A fit holds a table, its packed copy, and about as much again while it is evaluated.
_COPIES = 3
# A file this many times smaller than the limit fits, however well it was compressed.
_MOST_EXPANSION = 40
_LARGEST_BATCH = 2**26


class Source(NamedTuple):
    """Tables that may be read only once, and how a job is to keep what it makes of them."""

    tables: Iterable[Table]
    streamed: bool = False
    distributed: bool = False


def memory_limit(settings: Settings) -> int:
    """Return the stated limit, or else two thirds of the machine's or the job's memory."""
    if settings.solver.memory_limit is not None:
        return int(settings.solver.memory_limit)
    import psutil

    return 2 * min([psutil.virtual_memory().total, *_cgroup_limits()]) // 3


def _cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's control group and of those above it.

    A container has its limit at the root, and a scheduler such as SLURM has it on the job's group.
    """
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.is_file() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root = _CGROUPS / "memory" if controllers else _CGROUPS  # version 1 or 2
        name, own = (
            "memory.limit_in_bytes" if controllers else "memory.max",
            Path(group.lstrip("/")),
        )
        for path in (root / folder / name for folder in (own, *own.parents)):
            if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
                yield int(text)


def source_in_memory(table: Table, settings: Settings) -> Source:
    """Return a table that the caller holds. Past a stated limit, no copy of it is kept in memory."""
    limit = settings.solver.memory_limit
    if limit is None or (size := table.n_bytes()) <= limit / _COPIES:
        return Source([table])
    return Source(table.slices(max(1, len(table) * _batch_bytes(limit) // size)), streamed=True)


def open_source(
    settings: Settings, files: list[Path], needs: Needs, formats: dict[str, str]
) -> Source:
    """Read `files` until they end, or until it is clear that they must be streamed."""
    limit = memory_limit(settings)
    small = sum(path.stat().st_size for path in files) * _MOST_EXPANSION < limit
    tables = _counted(
        read_tables(settings.data, needs, None if small else _batch_bytes(limit), formats, files)
    )
    held, size = deque[Table](), 0
    for table in tables:
        held.append(table)
        size += table.n_bytes()
        if size > limit / _COPIES:
            return Source(_drained(held, read_ahead(tables)), streamed=True)
    return Source(held)


def _batch_bytes(limit: int) -> int:
    return min(limit // 12, _LARGEST_BATCH)


def _counted(tables: Iterable[Table]) -> Iterator[Table]:
    started, n_rows = time.monotonic(), 0
    progress.report("Reading")
    for table in tables:
        n_rows += len(table)
        progress.report_rows(n_rows, None, started)
        yield table


def _drained(held: deque[Table], rest: Iterator[Table]) -> Iterator[Table]:
    while held:
        yield held.popleft()
    yield from rest
