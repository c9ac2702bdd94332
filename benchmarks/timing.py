"""How the benchmarks take and show their times."""

import gc
import time
from typing import NamedTuple

import numpy as np


class Row(NamedTuple):
    work: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None
    """The least ratio that the project aims for."""
    unfinished: bool = False
    """The peer was stopped after this time, short of the optimum."""

    def __str__(self):
        over = "over " * self.unfinished
        ratio = self.theirs / self.ours
        target = (
            ""
            if self.target is None
            else f"{self.target:.2g}x" + ", missed" * bool(ratio < self.target)
        )
        times = f"{self.ours:.3g} | {self.peer} | {over}{self.theirs:.3g}"
        return f"| {self.work} | {times} | {over}{ratio:.{1 + (ratio < 1)}f}x | {target} |"


def timed(function):
    """Return the seconds of one call on a quiet machine, and its result."""
    gc.collect()
    time.sleep(0.15)  # lets the last library's idle threads stop spinning
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def in_turns(*functions, rounds=3, seconds=0.6):
    """Return each function's median warm time. They take turns, so that drift hits all alike."""
    times = [[] for _ in functions]
    for function in functions:
        function()
    for _ in range(rounds):
        for function, taken in zip(functions, times, strict=True):
            ends = time.perf_counter() + seconds
            taken.append(timed(function)[0])
            while (started := time.perf_counter()) < ends:
                function()
                taken.append(time.perf_counter() - started)
    return [float(np.median(taken)) for taken in times]
