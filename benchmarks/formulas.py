"""Twelve formulas on a small table, each with its summary, as someone who explores would try them."""

import importlib
import os
import statistics
import tempfile
import time

from timing import Row, in_new_process
from workloads import with_factors

FORMULAS = [
    "y ~ x0",
    "y ~ x0 + x1 + x2",
    "y ~ x0 + g0",
    "y ~ x0 + x1 + g0 + g1",
    "y ~ x0 * g0",
    "y ~ x0 + x1 + x2 + x3 + x4 + x5",
    "y ~ x0 * x1 + g2",
    "y ~ x0 + I(x0 ** 2) + g1",
    "y ~ g0 * g1",
    "y ~ x0 + x1 + x2 + g0 + g1 + g2",
    "y ~ x0 * g1 + x1 * g0 + x2",
    "y ~ x0 + x1 + x2 + x3 + x4 + x5 + g0 + g1 + g2 + g3",
]


def explore(library):
    """Return the seconds of the twelve fits, without the import and with it."""
    work = with_factors(2400, 6, (3, 5, 8, 12))
    frame, started = work.X.assign(y=work.y), time.perf_counter()
    module = importlib.import_module(library)
    fit = module.fit if library == "jaxlogit" else module.logit
    imported = time.perf_counter()
    for formula in FORMULAS:
        model = fit(formula, frame)
        str((model if library == "jaxlogit" else model.fit(disp=False)).summary())
    return time.perf_counter() - imported, time.perf_counter() - started


def rows(scale):
    runs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as os.environ["JAXLOGIT_CACHE"]:
            libraries = ("jaxlogit", "jaxlogit", "statsmodels.formula.api")
            runs.append([in_new_process(explore, library) for library in libraries])
    first, second, theirs = (
        [statistics.median(times) for times in zip(*own, strict=True)]
        for own in zip(*runs, strict=True)
    )
    for name, ours in (("in a second process", second), ("with nothing cached", first)):
        notes = f"With the imports, {ours[1]:.2f} s against {theirs[1]:.2f}"
        yield Row(
            f"Twelve formulas on 2,400 rows, {name}", ours[0], "statsmodels", theirs[0], notes
        )
