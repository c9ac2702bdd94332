"""A sample of the rows, on which a large fit takes its early steps.

It is spread over the whole table and keeps more of a rare class, so neither sorted rows nor rare
events mislead it. It only ever supplies a start: the optimum is found and checked on all rows.
"""

from dataclasses import replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.matrix import Observations

_LEAST_ROWS = 2**13
_MOST_ROWS = 2**18
_ROWS_PER_COLUMN = 40
_SHARE = 1 / 16


def sampling_rates(n_rows: int, class_rows: Array | None, width: int) -> Array | None:
    """Return the chance of a row of each class to be drawn, or None if a sample would not pay."""
    size = max(_LEAST_ROWS, _ROWS_PER_COLUMN * width, min(n_rows * _SHARE, _MOST_ROWS))
    if n_rows < 4 * size:
        return None
    if class_rows is None:
        return np.array([size / n_rows])
    least = size / (4 * len(class_rows))
    return np.clip(least / np.maximum(class_rows, 1), size / n_rows, 1.0)


def draw_sample(batch: Observations, rates: Array, seed: int) -> Observations:
    """Return sampled rows, weighted to stand for the whole batch."""
    random = np.random.default_rng(seed)

    def thinned(n_rows: int, rate: float) -> Array:
        # One row from each stretch, at a random place so that no period in the rows shows.
        count = int(np.ceil(n_rows * rate))
        if rate >= 1:
            return np.arange(n_rows)
        return ((np.arange(count) + random.random(count)) * (n_rows / max(count, 1))).astype(int)

    usual = rates.min()
    rows = thinned(len(batch), usual)
    rare = np.flatnonzero(rates > usual)
    if len(rare):
        parts = [rows[rates[batch.y[rows]] == usual]]
        for code in rare:
            members = np.flatnonzero(batch.y == code)
            parts.append(members[thinned(len(members), rates[code])])
        rows = np.sort(np.concatenate(parts))
    sample = batch.take(rows)
    weights = 1 / rates[sample.y] if len(rare) else np.full(len(rows), 1 / usual)
    return replace(sample, weights=weights if sample.weights is None else weights * sample.weights)
