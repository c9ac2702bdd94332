"""A user's logit against the built-in, a lasso path against glmnet and adelie, and wide fits.

python benchmarks/likelihoods.py [--scale 0.1] [own] [path] [wide]

adelie needs NumPy 1, so install it in an environment of its own and set ADELIE_PYTHON to its python.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from workloads import dense, outcomes

import jaxlogit as jl
from jaxlogit.core.devices import n_cores
from jaxlogit.model.path import penalty_path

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


def timed(function, repeats=3):
    """Return the least time of a few runs after the first, which compiles, and the result."""
    result, times = function(), []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times), result


def own_logit(eta, y):
    return jax.nn.log_sigmoid(jnp.where(y == 1, eta[0], -eta[0]))


def own(scale):
    data = dense(int(1_000_000 * scale), 50)
    print(f"\nlogit, {data.X.shape[0]:,} x 50{'seconds':>16}{'log-likelihood':>20}")
    for name, likelihood in (("built-in", "logit"), ("a user's", own_logit)):
        seconds, model = timed(lambda f=likelihood: jl.fit_arrays(data.X, data.y, likelihood=f), 7)
        print(f"{name:24}{seconds:12.3f}{model.log_likelihood:20.4f}")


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
    seconds, frame = timed(lambda: penalty_path(X, y))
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
    print(f"\nlasso path, {len(y):,} x 200{'seconds':>12}  worst objective above the best")
    for name, (seconds, _) in results.items():
        print(f"{name:24}{seconds:12.3f}{(objectives[name] / best - 1).max():20.1e}")


def wide(scale):
    random, n_rows = np.random.default_rng(0), int(200_000 * scale)
    X = sparse.random_array((n_rows, 100_000), density=3e-4, rng=random, format="csr")
    y = outcomes(random, X @ random.normal(size=(100_000, 1)))
    classes = dense(n_rows // 4, 1000, 50)
    print(f"\n{'ridge, no Hessian':36}{'seconds':>12}{'iterations':>12}")
    for name, matrix, outcome in (("sparse", X, y), ("50 classes", classes.X, classes.y)):
        start = time.perf_counter()
        model = jl.fit_arrays(matrix, outcome, penalty={"kind": "ridge", "strength": 0.01})
        label = f"{matrix.shape[0]:,} x {matrix.shape[1]:,}, {name}"
        print(f"{label:36}{time.perf_counter() - start:12.3f}{model.statistics.iterations:12}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (own, path, wide)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--scale", type=float, default=1.0, help="The share of the full rows.")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.scale)
