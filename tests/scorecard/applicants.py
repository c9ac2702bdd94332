"""One small table of loans for all the tests here, so that they share their compiled kernels."""

import numpy as np
import pandas as pd
from scipy.special import expit

OPTIMAL = {"kind": "woe", "bins": "optimal"}
ENCODINGS = {"*": OPTIMAL, "bureau": OPTIMAL | {"monotone": "decreasing", "special": [-9999]}}
FORMULA = "bad ~ bureau + debt + region"


def applicants(n_rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    bureau, debt = np.round(rng.normal(650, 60, n_rows)), np.round(rng.exponential(1, n_rows), 2)
    region = rng.integers(0, 8, n_rows)
    no_file, unstated = rng.random((2, n_rows)) < 0.06
    log_odds = -2.2 + np.where(no_file, 0.8, (650 - bureau) / 80) + 0.5 * debt + 0.3 * (region % 3)
    return pd.DataFrame(
        {
            "bad": (rng.random(n_rows) < expit(log_odds)).astype(int),
            "bureau": np.where(no_file, -9999, bureau),
            "debt": np.where(unstated, np.nan, debt),
            "region": np.array(list("abcdefgh"))[region],
            "noise": rng.normal(size=n_rows),
            "w": rng.integers(1, 4, n_rows),
        }
    )


def table(model, name):
    return pd.DataFrame(model.tables[name])


def in_bin(column, label):
    """Read a bin's label as a person would, and say which values it holds."""
    if label == "(missing)":
        return column.isna()
    if not pd.api.types.is_numeric_dtype(column):
        return column.isin(label.split(", "))
    if not label.startswith("("):
        return column == float(label)
    low, high = map(float, label[1:-1].split(", "))
    return (column > low) & (column <= high) & (column != -9999)


def points_by_hand(card, rows):
    """Return each row's points from each variable, as the table of the card lists them."""
    points = pd.DataFrame(0.0, rows.index, card["variable"].unique())
    for line in card.itertuples():
        points[line.variable] += line.points * in_bin(rows[line.variable], line.bin)
    return points
