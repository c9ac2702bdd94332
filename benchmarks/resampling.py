"""Cross-validation and the bootstrap, against loops over the peer that fits the data soonest.

The loops only fit, as `fits.py` times a peer. Ours also gives the folds' metrics, a fit of all rows
and its errors.
"""

import numpy as np
import pandas as pd
from peers import peers_for, tuned_peers
from timing import Row, in_turns, timed
from workloads import Workload, dense

import jaxlogit as jl

FOLDS, DRAWS = 10, 200


def against_loop(name, work, ours, selections):
    best = jl.fit_arrays(work.X, work.y).log_likelihood
    peer = min((p for p in tuned_peers(work, best) if p.tolerance), key=lambda peer: peer.seconds)
    fit = peers_for(work)[peer.name]

    def loop():
        for chosen in selections:
            fit(Workload(work.X[chosen], work.y[chosen]), peer.tolerance)

    ours()
    (own,) = in_turns(ours, rounds=5)
    return Row(name, own, f"a loop over {peer.name}", timed(loop)[0])


def rows(scale):
    work, random = dense(int(500_000 * scale), 50), np.random.default_rng(0)
    frame = pd.DataFrame(work.X).add_prefix("x").assign(y=work.y).copy()
    folds = random.permutation(len(frame)) % FOLDS
    yield against_loop(
        f"{FOLDS} folds of 500k x 50",
        work,
        lambda: jl.cross_validate("y ~ .", frame, FOLDS),
        (folds != fold for fold in range(FOLDS)),
    )
    work = dense(n_rows := int(100_000 * scale), 20)
    inference = {"covariance": "bootstrap", "draws": DRAWS}
    yield against_loop(
        f"{DRAWS} bootstrap fits of 100k x 20",
        work,
        lambda: jl.fit_arrays(work.X, work.y, inference=inference),
        (random.integers(n_rows, size=n_rows) for _ in range(DRAWS)),
    )
