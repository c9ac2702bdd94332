"""Bins, a fit and a card beside optbinning's, each with its defaults: the time, and the held-out AUC.

    python benchmarks/scorecard.py FILE OUTCOME EVENT

compares the AUCs on a CSV file of your own, whose other columns are the candidates.
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit
from timing import Row, in_turns, timed

import jaxlogit as jl

LOANS = Path(__file__).parent.parent / "data" / "lending_club.csv"


def applicants(n_rows, seed, n_columns=40):
    """Skewed amounts, counts and scores, with straight, stepped, bent and no effects."""
    rng = np.random.default_rng(seed)
    common, log_odds, columns = rng.normal(size=n_rows), np.full(n_rows, -3.2), {}
    effects = (lambda z: z, np.sign, lambda z: np.abs(z) - 0.8, np.tanh, np.zeros_like)
    for place in range(n_columns):
        z = 0.4 * common + 0.9 * rng.normal(size=n_rows)
        log_odds += (-1) ** place * 0.5 / (1 + place / 10) * effects[place % 5](z)
        values = (z, np.round(np.exp(10 + z), 2), np.floor(np.exp(z)), 650 + 50 * z)[place % 4]
        if place % 3 == 0:
            values = np.where(rng.random(n_rows) < 0.05, np.nan, values)
        columns[f"x{place}"] = values
    return pd.DataFrame(columns), (rng.random(n_rows) < expit(log_odds)).astype(int)


def ours(X, y):
    encodings = {"*": {"kind": "woe", "bins": "optimal", "unseen": "average"}}
    model = jl.fit("y ~ .", X.assign(y=y), encodings=encodings, scorecard={})
    return lambda rows: model.score(rows)["score"].to_numpy(float)


def theirs(X, y):
    from optbinning import BinningProcess, Scorecard

    texts = [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]
    card = Scorecard(
        BinningProcess(list(X), categorical_variables=texts),
        LogisticRegression(),
        scaling_method="pdo_odds",
        scaling_method_params={"pdo": 20, "odds": 50, "scorecard_points": 600},
    )
    return card.fit(X, y, metric_missing="empirical").score


def real_row(path, outcome, event, n_splits=10):
    X = pd.read_csv(path)
    y = (X.pop(outcome).astype(str) == event).to_numpy(int)
    seconds, areas = np.zeros((2, 2, n_splits))
    splits = StratifiedShuffleSplit(n_splits, test_size=0.3, random_state=0).split(X, y)
    for split, (train, test) in enumerate(splits):
        for place, fit in enumerate((ours, theirs)):
            seconds[place, split], score = timed(lambda f=fit, rows=train: f(X.iloc[rows], y[rows]))
            areas[place, split] = roc_auc_score(y[test], -score(X.iloc[test]))
    own, other = np.median(seconds, axis=1)
    notes = "Held-out AUC {:.4f} against {:.4f}".format(*areas.mean(axis=1))
    return Row(
        f"Card of {Path(path).name}", own, "optbinning", other, f"{notes}, {n_splits} splits"
    )


def rows(scale):
    if not importlib.util.find_spec("optbinning"):
        return
    X, y = applicants(int(1_000_000 * scale), seed=0)
    new, outcomes = applicants(int(300_000 * scale), seed=1)
    first, score = timed(lambda: ours(X, y))
    areas = [roc_auc_score(outcomes, -scores(new)) for scores in (score, theirs(X, y))]
    own, other = in_turns(lambda: ours(X, y), lambda: theirs(X, y), rounds=2)
    notes = "Held-out AUC {:.4f} against {:.4f}. The first fit took {:.3g} s".format(*areas, first)
    yield Row(f"Bins, fit and card, {len(X):,} x 40", own, "optbinning", other, notes)
    yield real_row(LOANS, "Class", "bad")


if __name__ == "__main__":
    print(real_row(*sys.argv[1:]))
