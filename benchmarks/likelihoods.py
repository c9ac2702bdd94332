"""A user's logit against the built-in, a lasso path against glmnet and adelie, and wide fits."""

import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from timing import Row, in_turns, timed, warm_times
from workloads import dense, outcomes

import jaxlogit as jl
from jaxlogit.threads import n_cores

GLMNET = """
suppressMessages(library(glmnet))
read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y"); X <- matrix(read("X"), length(y)); strengths <- read("strengths")
glmnet.control(fdev = 0)
seconds <- system.time(fit <- glmnet(X, y, family = "binomial", lambda = strengths))[["elapsed"]]
writeBin(c(seconds, as.matrix(coef(fit))), "result")
"""
ADELIE = """
import sys, time, adelie, numpy as np
y, strengths = np.fromfile("y"), np.fromfile("strengths")
X = np.fromfile("X").reshape(-1, len(y)).T
start = time.perf_counter()
means, sizes = X.mean(axis=0), X.std(axis=0)
fit = adelie.grpnet((X - means) / sizes, adelie.glm.binomial(y), lmda_path=strengths,
                    early_exit=False, progress_bar=False, n_threads=int(sys.argv[1]))
seconds, slopes = time.perf_counter() - start, fit.betas.toarray() / sizes
np.append(seconds, np.column_stack([fit.intercepts - slopes @ means, slopes])).tofile("result")
"""


def own_logit(eta, y):
    return jax.nn.log_sigmoid(jnp.where(y == 1, eta[0], -eta[0]))


def own(scale):
    data = dense(int(1_000_000 * scale), 50)
    fits = (partial(jl.fit_arrays, data.X, data.y, likelihood=f) for f in (own_logit, "logit"))
    users, built_in = warm_times(*fits, rounds=21)
    return Row("A user's logit, 1M x 50", users, "our built-in", built_in)


def peer(command, X, y, strengths):
    """Run a peer's script on files of the data. It times its own fit."""
    with tempfile.TemporaryDirectory() as folder:
        for name, values in (("X", X.T), ("y", y), ("strengths", strengths)):
            np.asarray(values, float).tofile(Path(folder, name))
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        result = np.fromfile(Path(folder, "result"))
    return result[0], result[1:].reshape(len(strengths), -1)


def path(scale):
    data = dense(int(100_000 * scale), 200)
    X, y = data.X, data.y
    frame = jl.penalty_path(X, y)
    (seconds,) = in_turns(lambda: jl.penalty_path(X, y))
    strengths, results = frame.index.to_numpy(), {"jaxlogit": (seconds, frame.to_numpy())}
    if shutil.which("Rscript"):
        results["glmnet"] = peer(["Rscript", "-e", GLMNET], X, y, strengths)
    if python := os.environ.get("ADELIE_PYTHON"):
        results["adelie"] = peer([python, "-c", ADELIE, str(n_cores())], X, y, strengths)
    objectives = {}
    for name, (_, betas) in results.items():
        eta = betas[:, 0] + X @ betas[:, 1:].T
        loss = np.logaddexp(0, eta * (1 - 2 * y)[:, None]).mean(axis=0)
        objectives[name] = loss + strengths * (np.abs(betas[:, 1:]) @ X.std(axis=0))
    best = np.min(list(objectives.values()), axis=0)
    excess = {name: (values / best - 1).max() for name, values in objectives.items()}
    row = Row("A 100-step lasso path, 100k x 200", results.pop("jaxlogit")[0])
    if not results:
        return row
    name = min(results, key=lambda name: results[name][0])
    notes = f"Objective above the best: ours {excess['jaxlogit']:.0e}, its {excess[name]:.0e}"
    return row._replace(peer=name, theirs=results[name][0], notes=notes)


def wide(scale):
    random, n_rows = np.random.default_rng(0), int(200_000 * scale)
    matrix = sparse.random_array((n_rows, 100_000), density=3e-4, rng=random, format="csr")
    y = outcomes(random, matrix @ random.normal(size=(100_000, 1)))
    classes = dense(n_rows // 4, 1000, 50)
    for name, X, outcome in (("sparse", matrix, y), ("50 classes", classes.X, classes.y)):
        ridge = {"kind": "ridge", "strength": 0.01}
        seconds, model = timed(partial(jl.fit_arrays, X, outcome, penalty=ridge))
        notes = f"First call; {model.statistics.iterations} iterations with no Hessian"
        yield Row(f"Ridge, {X.shape[0]:,} x {X.shape[1]:,}, {name}", seconds, notes=notes)


def rows(scale):
    yield own(scale)
    yield path(scale)
    yield from wide(scale)
