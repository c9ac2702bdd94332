"""Fits, side by side with scikit-learn, its Intel extension, glum and statsmodels.

Ours includes standard errors and the check for separation. First fits and memory come from a new
process each, with the data made beforehand.
"""

import importlib
import os
import statistics
import tempfile
import timeit
import warnings
from functools import partial
from unittest.mock import patch

import numpy as np
from peers import IMPORTS, LONGEST, peers_for, tuned_peers
from timing import Row, in_new_process, in_turns, timed, timed_with_memory, warm_times
from workloads import MAIN, OTHER, dense, with_factors

OURS = "jaxlogit"
GROWING = {
    "50 numbers": lambda s: dense(int(1e6 * s), 50),
    "10 numbers, 8 factors": lambda s: with_factors(int(1e6 * s)),
}


def ours(work):
    import jaxlogit as jl

    solver = {"device": "cpu"}
    if work.factors:
        model = jl.fit("y ~ .", work.X.assign(y=work.y), solver=solver)
    else:
        model = jl.fit_arrays(work.X, work.y, solver=solver)
    assert model.coefficients["std_error"].notna().any()
    return model.log_likelihood


def first_call(workload, scale, name=OURS, tolerance=None):
    """Return the seconds of the import and a first fit, and the megabytes that the fit adds."""
    warnings.simplefilter("ignore")
    work = (MAIN | OTHER | GROWING)[workload](scale)
    if name == OURS:
        importing = timed(lambda: importlib.import_module(OURS).fit)[0]
    else:
        importing = timed(partial(importlib.import_module, IMPORTS[name.split()[0]]))[0]
    fit = partial(ours, work) if name == OURS else partial(peers_for(work)[name], work, tolerance)
    seconds, _, added = timed_with_memory(fit)
    return importing + seconds, added


def first_calls(*arguments):
    runs = [in_new_process(first_call, *arguments) for _ in range(3)]
    return [statistics.median(values) for values in zip(*runs, strict=True)]


def floor(work):
    """Return the seconds of one read of the data plus one triangle of X'WX, at NumPy's rates."""
    (n_rows, width), k = work.X.shape, work.n_classes - 1
    square, vector = np.ones((2000, 2000)), np.ones(width)
    read = min(timeit.repeat(lambda: work.X @ vector, number=1, repeat=5))
    rate = 2 * 2000**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=5))
    return read + n_rows * k * (k + 1) / 2 * (width + 1) * (width + 2) / rate


def contenders(peers):
    """Return the peers that may be the fastest. One time can be off by a factor of two."""
    reached = [peer for peer in peers if peer.tolerance]
    return [p for p in reached if p.seconds < 2 * min(peer.seconds for peer in reached)]


def times_beside(work, peers, rounds):
    """Return our warm time, and those of tuned peers by name."""
    fits = (partial(peers_for(work)[peer.name], work, peer.tolerance) for peer in peers)
    own, *theirs = in_turns(partial(ours, work), *fits, rounds=rounds)
    return own, {peer.name: seconds for peer, seconds in zip(peers, theirs, strict=True)}


def main_rows(scale):
    for name, make in MAIN.items():
        work = make(scale)
        tuned = tuned_peers(work, ours(work))
        peers = contenders(tuned)
        glum = [peer for peer in tuned if work.factors and peer.name == "glum"]
        own, theirs = times_beside(work, list({*peers, *glum}), 5)
        fastest = min(theirs, key=theirs.get)
        named = "glum" if glum else fastest
        notes = "" if glum else f"Floor {floor(work):.2g} s"
        yield Row(name, own, named, theirs[named], notes)
        if named != fastest:
            yield Row("The same", own, fastest, theirs[fastest])
        del work
        near = [peer for peer in peers if theirs[peer.name] < 1.3 * theirs[fastest]]
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, JAXLOGIT_CACHE=folder):
            uncached = in_new_process(first_call, name, scale)[0]
            seconds, added = first_calls(name, scale)
        first, peer = min((first_calls(name, scale, *p[:2])[0], p.name) for p in near)
        notes = f"{uncached:.3g} s with nothing cached; adds {added:.0f} MB"
        yield Row("Import and first fit", seconds, peer, first, notes)


def other_rows(scale):
    for name, make in OTHER.items():
        work = make(scale)
        own, theirs = times_beside(work, contenders(tuned_peers(work, ours(work))), 3)
        if theirs:
            yield Row(name, own, min(theirs, key=theirs.get), min(theirs.values()))
        else:
            yield Row(name, own, "any peer", LONGEST, unfinished=True)


def growth_rows(scale):
    """Ten times the rows, against ten fits of a tenth."""
    for name, make in GROWING.items():
        times, added = [], []
        for size in (0.5 * scale, 5 * scale):
            times += warm_times(partial(ours, make(size)))
            added.append(in_new_process(first_call, name, size)[1])
        notes = f"Adds {added[1]:.0f} MB, and a tenth {added[0]:.0f} MB"
        work = f"{5 * scale:g}M rows of {name}"
        yield Row(work, times[1], "10 x a tenth of the rows", 10 * times[0], notes)
