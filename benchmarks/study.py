"""Cross-validation and scoring, side by side with scikit-learn.

python benchmarks/study.py [--scale 0.02] [--only cv|scoring]
"""

import argparse
import time
import timeit

import numpy as np
import pandas as pd
import workloads
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import jaxlogit as jl

FOLDS = 10


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def scikit_learn_folds(X, y, solver):
    """Return the mean log loss of the folds, which also get an AUC."""
    losses = []
    for train, test in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(X, y):
        model = make_pipeline(StandardScaler(), LogisticRegression(C=np.inf, solver=solver))
        probabilities = model.fit(X[train], y[train]).predict_proba(X[test])[:, 1]
        roc_auc_score(y[test], probabilities)
        losses.append(log_loss(y[test], probabilities))
    return np.mean(losses)


def cross_validation(scale):
    work = workloads.dense(int(500_000 * scale), 50)
    frame = pd.DataFrame(work.X).add_prefix("x").assign(y=work.y).copy()
    runs = [timed(lambda: jl.cross_validate("y ~ .", frame, FOLDS).mean.log_loss) for _ in range(4)]
    ours = min(runs[1:])
    print(f"{FOLDS}-fold cross-validation, {len(frame):,} x 50")
    print(f"  {'':32}{'seconds':>9}{'log loss':>10}{'x ours':>8}")
    lines = {"jaxlogit, first call": runs[0], "jaxlogit, warm": ours}
    for solver in ("lbfgs", "newton-cholesky"):
        lines[f"scikit-learn {solver}"] = timed(
            lambda s=solver: scikit_learn_folds(work.X, work.y, s)
        )
    for name, (seconds, loss) in lines.items():
        print(f"  {name:32}{seconds:9.2f}{loss:10.5f}{seconds / ours[0]:8.1f}")


def scoring(scale):
    work = workloads.with_factors(int(5_000_000 * scale), levels=workloads.FACTOR_LEVELS[:6])
    frame, rows = work.X, slice(50_000)
    ours = jl.fit("y ~ .", frame[rows].assign(y=work.y[rows]))
    columns = make_column_transformer(
        (OneHotEncoder(drop="first"), list(work.factors)), remainder=StandardScaler()
    )
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
    theirs = make_pipeline(columns, peer).fit(frame[rows], work.y[rows])
    gap = np.abs(ours.predict_proba(frame[rows]) - theirs.predict_proba(frame[rows])).max()
    print(f"Scoring 10 numbers and 6 factors (probabilities differ by {gap:.0e})")
    print(f"  {'':16}{'jaxlogit ms':>13}{'scikit-learn ms':>17}{'x ours':>8}")
    for some, repeats in ((frame, 3), (frame[:1], 200)):
        own, other = (
            1000
            * min(timeit.repeat(lambda m=m, s=some: m.predict_proba(s), number=1, repeat=repeats))
            for m in (ours, theirs)
        )
        print(f"  {f'{len(some):,} rows':16}{own:13.2f}{other:17.2f}{other / own:8.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full row counts")
    parser.add_argument("--only", choices=("cv", "scoring"))
    arguments = parser.parse_args()
    if arguments.only != "scoring":
        cross_validation(arguments.scale)
    if arguments.only != "cv":
        scoring(arguments.scale)
