"""How the benchmarks take and show their times."""

import gc
import re
import signal
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    notes: str = ""
    unfinished: bool = False
    """The peer was stopped after this time, short of the optimum."""

    def __str__(self):
        cells = [self.work, f"{self.ours:.3g}", self.peer, "", "", self.notes]
        if self.theirs:
            over, ratio = "over " * self.unfinished, self.theirs / self.ours
            digits = 0 if ratio >= 10 else 1 if ratio >= 2 else 2
            cells[3:5] = f"{over}{self.theirs:.3g}", f"{over}{ratio:.{digits}f}x"

        return f"| {' | '.join(cells)} |"


def timed(function):
    """Return the seconds of one call on a quiet machine, and its result."""
    gc.collect()
    time.sleep(0.15)  # lets the last library's idle threads stop spinning
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def _megabytes(key):
    return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def timed_with_memory(function):
    """Return what `timed` does, and the megabytes that the call adds to the process at its peak."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of making the data
    before = _megabytes("VmRSS")
    return *timed(function), _megabytes("VmHWM") - before


def in_turns(*functions, rounds=3, seconds=0.0):
    """Return the median time of each function, which has run before.

    They take turns, so that drift hits all alike. A turn goes on for at least `seconds`.
    """
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, taken in zip(functions, times, strict=True):
            taken.append(timed(function)[0])
            ends = time.perf_counter() + seconds - taken[-1]
            while (started := time.perf_counter()) < ends:
                function()
                taken.append(time.perf_counter() - started)
    return [statistics.median(taken) for taken in times]


def warm_times(*functions, **keywords):
    for function in functions:
        function()
    return in_turns(*functions, **keywords)


@contextmanager
def at_most(seconds):
    """Raise TimeoutError after `seconds`, as soon as Python has control."""

    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        return process.submit(function, *arguments).result()
