"""Optimal bins against an exhaustive search, and the histogram that they are made of."""

from itertools import combinations

import numpy as np
import pytest

from jaxlogit.design.binning.histogram import MOST_CELLS, histogram, sorted_values
from jaxlogit.design.binning.search import Search
from jaxlogit.tables.batches import Batches


def turns(rates):
    signs = np.sign(np.diff(rates))
    return [sign for n, sign in enumerate(signs) if n == 0 or sign != signs[n - 1]]


SHAPES = {
    "increasing": [[], [1]],
    "decreasing": [[], [-1]],
    "auto": [[], [1], [-1]],
    "peak": [[], [1], [-1], [1, -1]],
    "valley": [[], [1], [-1], [-1, 1]],
}


def information_value(bins, totals):
    others, events = (bins / totals).T
    return ((events - others) * np.log(events / others)).sum()


def exhaustive(cells, totals, trend, min_share, max_bins):
    best = information_value(cells.sum(axis=0, keepdims=True), totals)
    for n_cuts in range(1, max_bins or len(cells)):
        for cuts in combinations(range(1, len(cells)), n_cuts):
            bins = np.add.reduceat(cells, [0, *cuts])
            sizes = bins.sum(axis=1)
            if not bins.all() or sizes.min() < min_share * totals.sum():
                continue
            if trend == "none" or turns(bins[:, 1] / sizes) in SHAPES[trend]:
                best = max(best, information_value(bins, totals))
    return best


@pytest.mark.parametrize("trend", [*SHAPES, "none"])
def test_bins_are_those_of_an_exhaustive_search(trend):
    rng = np.random.default_rng(len(trend))
    for _ in range(25):
        n_cells = rng.integers(2, 10)
        cells = np.column_stack([rng.integers(1, 40, n_cells), rng.integers(0, 15, n_cells)]) * 1.0
        cells[[0, -1], 1] += 1
        totals = cells.sum(axis=0) + rng.integers(0, 20, 2)
        min_share, max_bins = rng.choice([0, 0.05, 0.15]), rng.choice([None, 2, 3, 4])
        starts = Search(cells, totals, 1.0, min_share, max_bins).starts(trend)
        found = information_value(np.add.reduceat(cells, starts), totals)
        assert found == pytest.approx(exhaustive(cells, totals, trend, min_share, max_bins))


def test_by_default_the_rate_turns_only_where_the_rows_clearly_do():
    valley = np.array([[90.0, 10], [95, 5], [92, 8], [80, 20]])
    assert Search(valley, valley.sum(axis=0), 1.0, 0.05).starts(None).tolist() == [0, 2, 3]
    many = 100 * valley
    assert Search(many, many.sum(axis=0), 1.0, 0.05).starts(None).tolist() == [0, 1, 2, 3]


def test_a_decisive_column_is_not_left_as_one_bin():
    cells = np.array([[50.0, 0], [50, 0], [0, 30], [0, 30]])
    assert Search(cells, cells.sum(axis=0), 1.0, 0.05).starts(None).tolist() == [0, 2]


def histogram_of(values, y, weights=None, n_batches=1):
    def by_class(rows):
        both = [rows[y[rows] == label] for label in (0, 1)]
        return [
            sorted_values(values, (r, None if weights is None else weights[r]), []) for r in both
        ]

    return histogram(Batches(list(map(by_class, np.array_split(np.arange(len(y)), n_batches)))))


COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy tail": lambda rng, n: np.exp(12 * rng.normal(size=n)),
    "far from zero": lambda rng, n: np.append(0, 1.7e15 + rng.integers(0, 5000, n - 1)),
    "neighbouring floats": lambda rng, n: 1 + rng.integers(0, 500, n) * 2.0**-52,
    "the widest range": lambda rng, n: rng.uniform(-1, 1, n) * 1.7e308,
    "tiny": lambda rng, n: rng.uniform(-1, 1, n) * 1e-312,
}


@pytest.mark.parametrize("name", COLUMNS)
def test_cells_are_percentiles_whatever_the_scale_the_order_and_the_batches(name):
    rng = np.random.default_rng(0)
    values, y = COLUMNS[name](rng, 4000), rng.integers(0, 2, 4000)
    repeats = rng.integers(1, 4, 4000)
    cells = histogram_of(values, y, repeats * 1.0)
    places = np.searchsorted(cells.edges, values)
    assert (cells.weights[:, 1] == np.bincount(places, repeats * y)).all()
    assert len(cells.edges) <= MOST_CELLS + 1
    assert cells.weights.sum(axis=1).max() <= 0.025 * repeats.sum()
    rows = rng.permutation(np.repeat(np.arange(4000), repeats))
    again = histogram_of(values[rows], y[rows], n_batches=7)
    assert (again.edges == cells.edges).all() and (again.weights == cells.weights).all()


def test_few_values_each_have_a_cell_and_a_heavy_value_keeps_its_own():
    rng = np.random.default_rng(1)
    few = np.repeat(rng.normal(size=80), rng.integers(1, 200, 80))
    assert len(histogram_of(few, np.arange(len(few)) % 2).weights) == 80
    zeros = np.append(np.zeros(3000), rng.normal(size=3000))
    assert 3000 in histogram_of(zeros, np.arange(6000) % 2).weights.sum(axis=1)


def test_a_float32_is_the_decimal_that_it_stands_for():
    values, y = np.round(np.random.default_rng(2).normal(size=3000), 2), np.arange(3000) % 2
    single, double = histogram_of(values.astype(np.float32), y), histogram_of(values, y)
    assert (single.edges == double.edges).all() and (single.weights == double.weights).all()
