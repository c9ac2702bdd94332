"""Times fits side by side with scikit-learn, its Intel extension, glum and statsmodels.

    python benchmarks/fits.py [--other] [--scale 0.1] [PART OF A NAME ...]

Ours includes standard errors and the check for separation. A peer runs at the loosest tolerance that
comes within 0.01 of the best log-likelihood. First calls and memory come from a new process each,
with the libraries imported and the data made beforehand.
"""

import argparse
import gc
import importlib
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from multiprocessing import get_context

import numpy as np
import psutil
from peers import TOLERANCES, peers_for
from workloads import MAIN, OTHER

CLOSE = 0.01
OURS = "jaxlogit"
IMPORTS = {
    "jaxlogit": "jaxlogit.model.api",
    "scikit-learn": "sklearn.linear_model",
    "intelex": "sklearnex.linear_model",
    "glum": "glum",
    "statsmodels": "statsmodels.api",
}


def ours(work):
    import jaxlogit as jl

    solver = {"device": "cpu"}
    if work.factors:
        model = jl.fit("y ~ .", work.X.assign(y=work.y), solver=solver)
    else:
        model = jl.fit_arrays(work.X, work.y, solver=solver)
    assert model.coefficients["std_error"].notna().any()
    return lambda: model.log_likelihood


def timed(function):
    gc.collect()
    time.sleep(0.15)  # lets the last library's idle threads stop spinning
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def warm_time(function, repeats=5):
    return float(np.median([timed(function)[0] for _ in range(repeats)]))


def tuned(peer, work, best, give_up):
    """Return the peer's loosest good tolerance and its time, or None and the time of its last try."""
    for tolerance in TOLERANCES:
        try:
            seconds, log_likelihood = timed(partial(peer, work, tolerance))
        except (np.linalg.LinAlgError, ValueError):
            return None, np.inf
        if log_likelihood() > best - CLOSE:
            return tolerance, seconds
        if seconds > give_up:
            break
    return None, seconds


def first_call(workload, scale, name, tolerance):
    """Return the seconds of a first fit, and the megabytes that it adds at its peak."""
    warnings.simplefilter("ignore")
    work = (MAIN | OTHER)[workload](scale)
    importlib.import_module(IMPORTS[name.split()[0]])
    fit = partial(ours, work) if name == OURS else partial(peers_for(work)[name], work, tolerance)
    before = psutil.Process().memory_info().rss
    seconds, _ = timed(fit)
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) / 1e6


def alone(*arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("forkserver")) as process:
        return process.submit(first_call, *arguments).result()


def compare(workload, scale, thorough):
    work = (MAIN | OTHER)[workload](scale)
    best = ours(work)()
    results, fastest = {OURS: (None, warm_time(partial(ours, work)))}, np.inf
    for name, peer in peers_for(work).items():
        if name == "statsmodels" and not thorough:
            continue
        importlib.import_module(IMPORTS[name.split()[0]])
        tolerance, seconds = tuned(peer, work, best, give_up=min(1.5 * fastest, 20))
        if tolerance and seconds < 3 * fastest:  # its first call may have been a slow one
            if seconds < 3:
                seconds = warm_time(partial(peer, work, tolerance), 3)
            fastest = min(fastest, seconds)
        results[name] = (tolerance, seconds)
    del work
    for name, (tolerance, seconds) in results.items():
        reached = name == OURS or tolerance
        if not (thorough or name == OURS or (reached and seconds == fastest) or np.isinf(fastest)):
            continue
        first = ["", ""]
        if thorough and (name == OURS or (reached and seconds < 1.5 * fastest)):
            first = [
                f"{v:.{d}f}"
                for v, d in zip(alone(workload, scale, name, tolerance), (2, 0), strict=True)
            ]
        over = "" if reached else "over "
        ratio = "" if name == OURS else f"{over}{seconds / results[OURS][1]:.1f}x"
        print(
            f"| {workload} | {name} | {over}{seconds:.3f} | {ratio} | {' | '.join(first)} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--other", action="store_true", help="the inputs beyond the main ones")
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(
        ", ".join(
            f"{name} {version(name)}" for name in ("jax", "scikit-learn", "glum", "statsmodels")
        )
    )
    print("| Work | Library | Warm, s | Against ours | First call, s | Peak added, MB |")
    for workload in OTHER if arguments.other else MAIN:
        if not arguments.names or any(part in workload for part in arguments.names):
            compare(workload, arguments.scale, thorough=not arguments.other)


if __name__ == "__main__":
    main()
