"""Seeded data for the benchmarks. Columns are correlated, some skewed, on scales from 0.1 to 100."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

FACTOR_LEVELS = (3, 5, 8, 12, 28, 50, 200, 600)


@dataclass
class Workload:
    X: object
    """A matrix, or a DataFrame whose columns `factors` are categories."""
    y: np.ndarray
    factors: tuple = ()

    @property
    def n_classes(self):
        return int(self.y.max()) + 1


def numbers(random, n_rows, n_columns, n_classes, dtype=np.float64):
    """Return raw columns, and log-odds of each class against the first."""
    loadings = random.normal(size=(5, n_columns)) * 0.3
    slopes = random.normal(size=(n_columns, n_classes - 1)) / np.sqrt(n_columns)
    scales = 10 ** random.uniform(-1, 2, n_columns)
    shifts = random.normal(size=n_columns)
    X, eta = np.empty((n_rows, n_columns), dtype), np.empty((n_rows, n_classes - 1))
    for start in range(0, n_rows, 8192):  # in pieces, so that making data sets no peak of memory
        rows = slice(start, start + 8192)
        size = len(X[rows])
        z = 0.7 * random.normal(size=(size, n_columns)) + random.normal(size=(size, 5)) @ loadings
        z[:, ::4] = np.exp(0.7 * z[:, ::4]) - 1.3
        X[rows], eta[rows] = (z + shifts) * scales, z @ slopes
    return X, eta


def outcomes(random, eta):
    scores = np.column_stack([np.zeros(len(eta)), eta])
    return (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


def dense(n_rows, n_columns, n_classes=2, intercept=-0.7, dtype=np.float64, seed=0):
    random = np.random.default_rng(seed)
    X, eta = numbers(random, n_rows, n_columns, n_classes, dtype)
    return Workload(X, outcomes(random, eta + intercept))


def with_factors(n_rows, n_numbers=10, levels=FACTOR_LEVELS, seed=0):
    """Numbers and factors. A level's share falls with its rank, so that most levels are rare."""
    random = np.random.default_rng(seed)
    X, eta = numbers(random, n_rows, n_numbers, 2)
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(n_numbers)])
    for j, count in enumerate(levels):
        shares = 1 / (np.arange(count) + 3.0)
        codes = random.choice(count, n_rows, p=shares / shares.sum())
        eta += 0.3 * random.normal(size=count)[codes, None]
        frame[f"g{j}"] = pd.Categorical.from_codes(codes, [f"v{k:04d}" for k in range(count)])
    return Workload(frame, outcomes(random, eta - 0.7), tuple(frame.columns[n_numbers:]))
