"""Ordinal tests, subgroups and the publication table. Each time includes the fit."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import Row, warm_times

import jaxlogit as jl

NUMBERS = [f"x{number}" for number in range(10)]
TERMS = " + ".join([*NUMBERS, "g", "s"])
IN_R = """
suppressMessages(library(ordinal))
d <- read.csv(commandArgs(TRUE)[1])
d$rank <- ordered(d$rank)
cat(system.time({code})[["elapsed"]])
"""


def frame_of(n_rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(n_rows, len(NUMBERS))), columns=NUMBERS)
    frame["g"] = pd.Categorical(random.choice(list("abcde"), n_rows))
    frame["s"] = random.integers(0, 2, n_rows)
    latent = frame[NUMBERS].sum(axis=1) / 4 + frame.s / 2 + random.logistic(size=n_rows)
    return frame.assign(rank=np.digitize(latent, [-1, 0, 1, 2]), y=(latent > 0) * 1)


def against_r(name, ours, peer, code, frame):
    row = Row(f"{name}, {len(frame):,} rows", *warm_times(ours))
    if not shutil.which("Rscript"):
        return row
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "rows.csv"), index=False)
        printed = subprocess.check_output(
            ["Rscript", "-e", IN_R.format(code=code), path], text=True
        )
    return row._replace(peer=peer, theirs=float(printed))


def rows(scale):
    frame = frame_of(max(1000, int(100_000 * scale)))

    def ordinal(**keywords):
        return jl.fit(f"rank ~ {TERMS}", frame, likelihood="ordinal", **keywords)

    def logit(terms=TERMS):
        return jl.fit(f"y ~ {terms}", frame)

    # nominal_test gives likelihood ratios, and so fits a model for each term.
    yield against_r(
        "Tests of proportional odds",
        lambda: ordinal().proportional_odds(),
        "R's `nominal_test`",
        f"nominal_test(clm(rank ~ {TERMS}, data = d))",
        frame,
    )
    yield against_r(
        "Partial proportional odds",
        lambda: ordinal(non_proportional="s"),
        "R's `clm`",
        f"clm(rank ~ {TERMS.removesuffix(' + s')}, nominal = ~ s, data = d)",
        frame,
    )
    yield against_r(
        "Table of crude and adjusted odds ratios",
        lambda: logit().table(crude=True),
        "R's `glm` for each",
        f"for (t in c('{TERMS}', all.vars(~ {TERMS}))) "
        "confint.default(glm(reformulate(t, 'y'), binomial, d))",
        frame,
    )
    by, whole = warm_times(
        lambda: logit(f"{TERMS} + g:s").effects(by="g"), lambda: logit(f"{TERMS} + g:s").effects()
    )
    yield Row(f"Effects in 5 subgroups, {len(frame):,} rows", by, "ours, over all rows", whole)
