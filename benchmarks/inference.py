"""Inference against its peers. Each time includes the fit."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from firthmodels import FirthLogisticRegression
from timing import Row, in_turns, timed
from workloads import dense

import jaxlogit as jl

PROFILE_IN_R = """
d <- read.csv(commandArgs(TRUE)[1])
seconds <- system.time(limits <- suppressMessages(confint(glm(y ~ ., binomial, d))))[["elapsed"]]
cat(seconds, format(t(limits), digits = 15))
"""


def in_statsmodels(data, model=sm.Logit, **keywords):
    return model(data.y, sm.add_constant(data.X)).fit(disp=False, **keywords)


def limits(model):
    table = model.coefficients
    return table[["ci_low", "ci_high"]].to_numpy(), table[["std_error"]].to_numpy()


def effects(data):
    def ours():
        table = jl.fit_arrays(data.X, data.y, inference={"effects": True}).effects()
        return table[["estimate", "std_error"]].to_numpy(), table[["std_error"]].to_numpy()

    def theirs():
        found = in_statsmodels(data, sm.Logit if data.n_classes == 2 else sm.MNLogit).get_margeff()
        return np.column_stack([found.margeff.T.ravel(), found.margeff_se.T.ravel()])

    return ours, "statsmodels", partial(timed, theirs)


def cluster(data):
    clusters = np.random.default_rng(0).integers(1000, size=len(data.y))

    def ours():
        inference = {"covariance": "cluster", "cluster": clusters}
        errors = jl.fit_arrays(data.X, data.y, inference=inference).coefficients.std_error
        return errors, errors

    def theirs():
        return in_statsmodels(data, cov_type="cluster", cov_kwds={"groups": clusters}).bse

    return ours, "statsmodels", partial(timed, theirs)


def profile(data):
    def theirs():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "rows.csv"
            header = ",".join(["y", *(f"x{j}" for j in range(data.X.shape[1]))])
            np.savetxt(path, np.c_[data.y, data.X], delimiter=",", header=header, comments="")
            printed = subprocess.check_output(["Rscript", "-e", PROFILE_IN_R, path], text=True)
        seconds, *found = map(float, printed.split())
        return seconds, np.reshape(found, (-1, 2))

    def ours():
        return limits(jl.fit_arrays(data.X, data.y, inference={"intervals": "profile"}))

    return ours, "R's `confint`", theirs if shutil.which("Rscript") else None


def firth(data):
    """Estimates, profile intervals and penalised tests."""

    def theirs():
        model = FirthLogisticRegression().fit(data.X, data.y)
        model.lrt()
        return np.roll(model.conf_int(method="pl"), 1, axis=0)  # its intercept comes last

    def ours():
        return limits(jl.fit_arrays(data.X, data.y, penalty="firth"))

    return ours, "firthmodels with numba", partial(timed, theirs)


JOBS = [
    ("Effects", effects, 500_000, 30, 2),
    ("Effects of 4 classes", effects, 20_000, 10, 4),
    ("Cluster standard errors", cluster, 1_000_000, 50, 2),
    ("Profile intervals", profile, 50_000, 15, 2),
    ("Firth", firth, 50_000, 20, 2),
    ("Firth", firth, 5_000, 15, 2),
    ("Firth", firth, 500, 10, 2),
]


def rows(scale):
    for name, job, n_rows, n_columns, n_classes in JOBS:
        n_rows = max(300, int(n_rows * scale))
        ours, peer, theirs = job(dense(n_rows, n_columns, n_classes))
        found, errors = map(np.asarray, ours())
        row = Row(f"{name}, {n_rows:,} x {n_columns}", *in_turns(ours, seconds=0.3))
        if theirs:
            seconds, expected = theirs()
            seconds = min([seconds, *(theirs()[0] for _ in range(3 if seconds < 4 else 1))])
            notes = f"Agree to {np.abs((found - expected) / errors).max():.0e} standard errors"
            row = row._replace(peer=peer, theirs=seconds, notes=notes)
        yield row
