"""Conditional and nested logits from wide data, against R's mlogit, and their elasticities."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import Row, warm_times

import jaxlogit as jl

ALTERNATIVES, VARIABLES = list("abcdef"), ["price", "time", "comfort", "delay"]
NESTS = {"first": ["a", "b", "c"], "second": ["d", "e", "f"]}
MLOGIT = """
suppressMessages(library(mlogit))
wide <- read.csv("rows.csv")
nests <- list(first = c("a", "b", "c"), second = c("d", "e", "f"))
if (commandArgs(TRUE) != "nested") nests <- NULL
seconds <- system.time({
  long <- dfidx(wide, varying = 1:24, choice = "choice")
  fit <- mlogit(choice ~ price + time + comfort + delay, long, nests = nests)
  vcov(fit)
})[["elapsed"]]
writeBin(c(seconds, as.numeric(logLik(fit))), "result")
"""


def situations(n_situations):
    """Return choices from a nested logit whose dissimilarities are 0.5 and 0.8."""
    random = np.random.default_rng(0)
    x = random.uniform(1, 4, (n_situations, len(VARIABLES), len(ALTERNATIVES)))
    utility = np.array([-1, -0.5, 0.3, -0.1]) @ x + np.linspace(0, 1, len(ALTERNATIVES))
    dissimilarity = np.repeat([0.5, 0.8], 3)
    powers = np.exp(utility / dissimilarity)
    of_nest = powers.reshape(-1, 2, 3).sum(axis=2).repeat(3, axis=1)
    reached = (powers * of_nest ** (dissimilarity - 1)).cumsum(axis=1)
    chosen = (reached < reached[:, -1:] * random.random((n_situations, 1))).sum(axis=1)
    names = [f"{variable}.{alternative}" for variable in VARIABLES for alternative in ALTERNATIVES]
    frame = pd.DataFrame(x.reshape(n_situations, -1), columns=names)
    return frame.assign(choice=np.array(ALTERNATIVES)[chosen])


def mlogit(frame, likelihood):
    """Return its seconds, with its own reshaping and standard errors, and its log-likelihood."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(Path(folder, "rows.csv"), index=False)
        command = ["Rscript", "-e", MLOGIT, likelihood]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return np.fromfile(Path(folder, "result"))


def rows(scale):
    for n_situations in (2000, int(50_000 * scale)):
        frame, size = situations(n_situations), f"{n_situations:,} choices among 6"
        for likelihood, nests in (("conditional", None), ("nested", NESTS)):
            formula = f"choice ~ mode + {' + '.join(VARIABLES)}"
            fit = partial(jl.fit, formula, frame, wide={"alternative": "mode"}, nests=nests)
            model = fit()
            ours, elasticities = warm_times(fit, model.elasticities)
            row = Row(f"A {likelihood} logit, {size}", ours)
            if shutil.which("Rscript"):
                seconds, log_likelihood = mlogit(frame, likelihood)
                notes = (
                    f"Our log-likelihood less its own: {model.log_likelihood - log_likelihood:.0e}"
                )
                row = row._replace(peer="mlogit", theirs=seconds, notes=notes)
            yield row
            yield Row("Its 144 elasticities, with standard errors", elasticities)
