"""Times inference against its peers. Each time includes the fit, and is the best of a few warm runs.

    python benchmarks/inference.py [--scale 0.1] [--repeats 3] [JOB ...]

The last column is the largest difference between the two results, in standard errors. The profile
job needs R, and the Firth job needs firthmodels; a job whose peer is absent times jaxlogit alone.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression
from workloads import dense

import jaxlogit as jl

DRAWS = 200
PROFILE_IN_R = """
d <- read.csv(commandArgs(TRUE)[1])
seconds <- system.time(limits <- suppressMessages(confint(glm(y ~ ., binomial, d))))[["elapsed"]]
cat(seconds, format(t(limits), digits = 15))
"""


def timed(function):
    """Return a function that gives the seconds and the result of a call."""

    def run():
        start = time.perf_counter()
        result = function()
        return time.perf_counter() - start, result

    return run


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

    return ours, "statsmodels", timed(theirs)


def cluster(data):
    clusters = np.random.default_rng(0).integers(1000, size=len(data.y))

    def ours():
        inference = {"covariance": "cluster", "cluster": clusters}
        errors = jl.fit_arrays(data.X, data.y, inference=inference).coefficients.std_error
        return errors, errors

    def theirs():
        return in_statsmodels(data, cov_type="cluster", cov_kwds={"groups": clusters}).bse

    return ours, "statsmodels", timed(theirs)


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

    return ours, "R confint", theirs if shutil.which("Rscript") else None


def firth(data):
    """Estimates, profile intervals and penalised tests."""

    def theirs():
        from firthmodels import FirthLogisticRegression

        model = FirthLogisticRegression().fit(data.X, data.y)
        model.lrt()
        return np.roll(model.conf_int(method="pl"), 1, axis=0)  # its intercept comes last

    def ours():
        return limits(jl.fit_arrays(data.X, data.y, penalty="firth"))

    return ours, "firthmodels", timed(theirs) if find_spec("firthmodels") else None


def bootstrap(data):
    """The loop fits the same draws, as weights on standardised columns, from a warm start."""

    def ours():
        inference = {"covariance": "bootstrap", "draws": DRAWS}
        errors = jl.fit_arrays(data.X, data.y, inference=inference).coefficients.std_error[1:]
        return errors, errors

    def theirs():
        n_rows, spread, estimates = len(data.y), data.X.std(axis=0), []
        X = (data.X - data.X.mean(axis=0)) / spread
        model = LogisticRegression(C=np.inf, tol=1e-5, warm_start=True).fit(X, data.y)
        for number in range(DRAWS):
            chosen = np.random.default_rng([0, number]).integers(n_rows, size=n_rows)
            model.fit(X, data.y, sample_weight=np.bincount(chosen, minlength=n_rows))
            estimates.append(model.coef_[0] / spread)
        return np.std(estimates, axis=0, ddof=1)

    return ours, "scikit-learn loop", timed(theirs)


JOBS = {
    "effects": (effects, 500_000, 30, 2),
    "class-effects": (effects, 20_000, 10, 4),
    "cluster": (cluster, 1_000_000, 50, 2),
    "profile": (profile, 50_000, 15, 2),
    "firth": (firth, 50_000, 20, 2),
    "firth-small": (firth, 500, 10, 2),
    "bootstrap": (bootstrap, 100_000, 20, 2),
}


def best(run, repeats):
    """Return the shortest time and the result. A slow call is not repeated."""
    seconds, result = run()
    for _ in range(repeats - 1 if seconds < 20 else 0):
        seconds = min(seconds, run()[0])
    return seconds, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"{'job':<14}{'size':>16}{'jaxlogit':>10}{'peer':>19}{'':>9}{'ratio':>8}{'differ':>9}")
    for name in options.jobs or JOBS:
        job, n_rows, n_columns, n_classes = JOBS[name]
        n_rows = max(300, int(n_rows * options.scale))
        ours, peer, theirs = job(dense(n_rows, n_columns, n_classes))
        found, errors = map(np.asarray, ours())  # this call compiles
        seconds, _ = best(timed(ours), options.repeats)
        line = f"{name:<14}{f'{n_rows:,} x {n_columns}':>16}{seconds:>9.3f}s"
        if theirs:
            other, expected = best(theirs, options.repeats)
            differ = np.abs((found - expected) / errors).max()
            line += f"{peer:>19}{other:>8.3f}s{other / seconds:>7.1f}x{differ:>9.0e}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
