"""Absorbed fixed effects with standard errors by cluster, against R's fixest."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from timing import Row, in_new_process, timed_with_memory, warm_times

from jaxlogit.threads import n_cores

# fixest can need an hour on poorly connected factors. It gets this long, and time to load its rows.
_MOST_TIMES_OURS, _SECONDS_TO_LOAD = 30, 60
FIXEST = """
suppressMessages(library(fixest))
given <- commandArgs(TRUE); setFixest_nthreads(as.integer(given[2])); setFixest_notes(FALSE)
read <- function(name) readBin(name, "double", file.size(name) / 8)
columns <- list.files("columns")
rows <- as.data.frame(sapply(columns, function(n) read(file.path("columns", n)), simplify = FALSE))
fit <- function() feglm(as.formula(given[1]), rows, binomial(), cluster = ~person,
                        ssc = ssc(K.adj = FALSE))
seconds <- c()
for (round in seq_len(as.integer(given[3]))) {
  started <- Sys.time(); model <- fit(); std_errors <- se(model)
  seconds <- c(seconds, as.numeric(Sys.time() - started, units = "secs"))
}
writeBin(unname(c(median(seconds), coef(model), std_errors)), "result")
"""


class Panel(NamedTuple):
    name: str
    n_rows: int
    n_people: int
    n_firms: int
    n_columns: int = 10
    moves: float = 1.0
    """The chance that a person's firm is drawn afresh in a year."""
    reach: int | None = None
    """How far along the list of firms a person moves. Short moves make long chains of firms."""

    def scaled(self, scale):
        sizes = (max(20, int(size * scale)) for size in (self.n_people, self.n_firms))
        return Panel(self.name, int(self.n_rows * scale), *sizes, *self[4:])

    @property
    def formula(self):
        terms = " + ".join(f"x{j}" for j in range(self.n_columns))
        return f"y ~ {terms} | person + firm + year"

    def frame(self):
        """Return the rows in random order."""
        random, n_years = np.random.default_rng(0), self.n_rows // self.n_people
        shape, n_rows = (self.n_people, n_years), self.n_people * n_years
        reach = self.reach or self.n_firms
        steps = random.integers(-reach, reach + 1, shape) * (random.random(shape) < self.moves)
        steps[:, 0] = random.integers(self.n_firms, size=self.n_people)
        order = random.permutation(n_rows)
        columns = {"firm": (steps.cumsum(axis=1) % self.n_firms).ravel()[order]}
        columns["person"], columns["year"] = np.divmod(order, n_years)
        eta = sum(random.normal(0, 0.5, codes.max() + 1)[codes] for codes in columns.values())
        shared = eta / 2
        for j in range(self.n_columns):
            columns[f"x{j}"] = shared + random.normal(size=n_rows)
            eta += (-1) ** j * 0.3 * columns[f"x{j}"]
        columns["y"] = (eta + random.logistic(size=n_rows) > 0).astype(np.int64)
        return pd.DataFrame(columns, copy=False)


LARGE = [
    Panel("2M x 10; 100,000 + 5,000 + 20 levels", 2_000_000, 100_000, 5_000),
    Panel("1M x 10; 2% change firm each year", 1_000_000, 100_000, 10_000, moves=0.02),
    Panel("The same, to a nearby firm", 1_000_000, 100_000, 10_000, moves=0.02, reach=20),
    Panel("10M x 10; 1M + 50,000 + 10 levels", 10_000_000, 1_000_000, 50_000),
]
SMALL = Panel("5,000 x 3; 500 + 20 + 10 levels, warm", 5_000, 500, 20, n_columns=3)


def write_columns(panel, folder):
    (folder / "columns").mkdir()
    for name, column in panel.frame().items():
        column.to_numpy(float).tofile(folder / "columns" / name)


def fit(panel, frame):
    import jaxlogit as jl

    return jl.fit(panel.formula, frame, inference={"covariance": "cluster", "cluster": "person"})


def ours(panel, folder, warm):
    """Return the seconds, the coefficients, and the megabytes that the fit adds to the process."""
    import jaxlogit.api.fitting  # noqa: F401 (the peer's libraries are loaded before its clock too)

    columns = {path.name: np.fromfile(path) for path in (folder / "columns").iterdir()}
    for name in ("y", "person", "firm", "year"):
        columns[name] = columns[name].astype(np.int64)
    work = partial(fit, panel, pd.DataFrame(columns, copy=False))
    seconds, model, added = timed_with_memory(work)
    return warm_times(work, seconds=0.5)[0] if warm else seconds, model.coefficients, added


def compared(panel, warm=False):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_new_process(write_columns, panel, folder)
        seconds, table, added = in_new_process(ours, panel, folder, warm)
        notes = (
            f"Adds {added:,.0f} MB to data of {panel.n_rows * (panel.n_columns + 4) * 8e-6:,.0f}"
        )
        if not shutil.which("Rscript"):
            return Row(panel.name, seconds, notes=notes)
        given = [panel.formula, str(n_cores()), "51" if warm else "1"]
        patience = _MOST_TIMES_OURS * seconds
        try:
            subprocess.run(
                ["Rscript", "-e", FIXEST, *given],
                cwd=folder,
                check=True,
                timeout=None if warm else patience + _SECONDS_TO_LOAD,
            )
        except subprocess.TimeoutExpired:
            return Row(panel.name, seconds, "fixest", patience, notes, unfinished=True)
        theirs, *results = np.fromfile(folder / "result")
    estimates, std_errors = np.reshape(results, (2, -1))
    gap = np.abs((table.estimate - estimates) / std_errors).max()
    notes += f"; estimates differ by {gap:.0e} standard errors"
    return Row(panel.name, seconds, "fixest", theirs, notes)


def rows(scale):
    """A large panel is timed as the first fit of a process, once another has compiled its kernel."""
    yield compared(SMALL, warm=True)
    compared(LARGE[0].scaled(0.02))
    for panel in LARGE:
        yield compared(panel.scaled(scale))
