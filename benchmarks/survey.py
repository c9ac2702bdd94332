"""Survey designs against R's `svyglm`, and imputations and several clusters against one plain fit.

R's time is that of `svyglm` alone, with its design already made. Ours is that of the whole call.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import Row, warm_times
from workloads import dense

import jaxlogit as jl

N_COLUMNS, N_REPLICATES, N_COPIES = 20, 80, 20
WEIGHTS = {"column": "w", "kind": "sampling"}
IN_R = """
suppressMessages(library(survey))
arguments <- commandArgs(TRUE)
names <- strsplit(arguments[2], ",")[[1]]
cells <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
d <- as.data.frame(matrix(cells, ncol = length(names), byrow = TRUE, dimnames = list(NULL, names)))
design <- {design}
seconds <- system.time(fit <- svyglm({formula}, design, family = quasibinomial))[["elapsed"]]
cat(seconds, format(SE(fit), digits = 15))
"""


def frame_of(n_rows, n_columns=N_COLUMNS):
    work = dense(n_rows, n_columns)
    frame = pd.DataFrame(work.X).add_prefix("x")
    return f"y ~ {' + '.join(frame.columns)}", frame.assign(y=work.y).copy()


def against_r(name, formula, frame, survey, design):
    def ours():
        return jl.fit(formula, frame, weights=WEIGHTS, inference={"survey": survey})

    (own,) = warm_times(ours)
    if not shutil.which("Rscript"):
        return Row(name, own)
    with tempfile.TemporaryDirectory() as folder:
        path, script = Path(folder, "rows"), IN_R.format(design=design, formula=formula)
        frame.to_numpy(float).tofile(path)
        printed = subprocess.check_output(
            ["Rscript", "-e", script, path, ",".join(frame)], text=True
        )
    seconds, *std_errors = map(float, printed.split())
    apart = np.abs(ours().coefficients.std_error / std_errors - 1).max()
    return Row(name, own, "R's `svyglm`", seconds, f"Standard errors agree to {apart:.0e}")


def strata(n_rows, random):
    formula, frame = frame_of(n_rows)
    frame["w"] = random.uniform(1, 5, n_rows)
    frame["s"], frame["p"] = random.integers(100, size=n_rows), random.integers(20, size=n_rows)
    design = "svydesign(~p, strata = ~s, weights = ~w, data = d, nest = TRUE)"
    name = f"Survey of {n_rows:,} x {N_COLUMNS} in 100 strata"
    return against_r(name, formula, frame, {"strata": "s", "psu": "p"}, design)


def replicates(n_rows, random):
    formula, frame = frame_of(n_rows)
    frame["w"] = random.uniform(1, 5, n_rows)
    factors = 1 + random.choice([-1, 0, 0, 1], (n_rows, N_REPLICATES)) / np.sqrt(2)
    frame = frame.join(pd.DataFrame(factors * frame[["w"]].to_numpy()).add_prefix("rep"))
    design = (
        'svrepdesign(data = d, weights = ~w, repweights = "rep", type = "successive-difference")'
    )
    name = f"Survey of {n_rows:,} x {N_COLUMNS} with {N_REPLICATES} replicate weights"
    survey = {"replicates": "rep*", "kind": "successive_differences"}
    return against_r(name, formula, frame, survey, design)


def against_one_fit(name, ours, formula, frame):
    own, plain = warm_times(ours, lambda: jl.fit(formula, frame), seconds=0.3)
    return Row(name, own, notes=f"{own / plain:.1f} times one plain fit")


def imputations(n_rows, random):
    formula, frame = frame_of(n_rows)
    gaps = {name: random.random(n_rows) < 0.2 for name in ("x0", "x1", "x2")}

    def imputed(number):
        drawn = {n: frame[n].mask(gap, random.permutation(frame[n])) for n, gap in gaps.items()}
        return frame.assign(**drawn, imp=number)

    copies = [imputed(number + 1) for number in range(N_COPIES)]
    stacked = pd.concat(copies, ignore_index=True)
    name = f"{N_COPIES} imputations of {n_rows:,} x {N_COLUMNS}"
    return against_one_fit(
        name, lambda: jl.fit(formula, stacked, imputation="imp"), formula, copies[0]
    )


def two_ways(n_rows, random):
    formula, frame = frame_of(n_rows, 10)
    frame["person"] = random.integers(n_rows // 20, size=n_rows)
    frame["firm"] = random.integers(n_rows // 400, size=n_rows)
    inference = {"covariance": "cluster", "cluster": ["person", "firm"]}
    name = f"Clusters in two ways, {n_rows:,} x 10"
    return against_one_fit(
        name, lambda: jl.fit(formula, frame, inference=inference), formula, frame
    )


def rows(scale):
    random = np.random.default_rng(0)
    yield strata(int(1_000_000 * scale), random)
    yield replicates(int(100_000 * scale), random)
    yield imputations(int(100_000 * scale), random)
    yield imputations(2_000, random)
    yield two_ways(int(2_000_000 * scale), random)
