"""Which rows are held back."""

import numpy as np
import pandas as pd
import pytest

from jaxlogit import InputError
from jaxlogit.api.fitting import prepare_frame, settings_from_keywords
from jaxlogit.design.binning import quantiles as module
from jaxlogit.design.binning.quantiles import quantiles
from jaxlogit.design.splits import inner_folds_of, outer_folds
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope


def rows(n_rows=200, seed=0):
    random = np.random.default_rng(seed)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, n_rows), "D")
    return pd.DataFrame(
        {
            "y": (np.arange(n_rows) % 5 == 0).astype(int),
            "x": random.normal(size=n_rows),
            "firm": random.integers(0, max(2, n_rows // 5), n_rows),
            "day": days,
        }
    )


def prepared(frame, split, formula="y ~ x", **keywords):
    return prepare_frame(settings_from_keywords(formula, keywords, split=split), frame)


def parts(frame, split, size=10**6, inner=False, **keywords):
    """Return the part of each row, for each repeat."""
    ready = prepared(frame, split, **keywords)
    batches = Batches([part.compact() for batch in ready.batches for part in batch.slices(size)])

    def strata(table):
        return Scope(table).numbers(ready.recipe.outcome).astype(int)

    if inner:
        repeats = [inner_folds_of(ready.recipe, batches, 4, strata)]
    else:
        repeats = outer_folds(ready.recipe, batches, strata)
    return np.array([np.concatenate([folds.parts(b) for b in batches]) for folds in repeats])


SPLITS = [
    {"kind": "holdout"},
    {"kind": "holdout", "group": "firm", "stratify": False},
    {"kind": "kfold", "repeats": 2},
    {"kind": "kfold", "group": "firm"},
    {"kind": "time", "column": "day"},
    {"kind": "rule", "test": "x > 0"},
]


@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize("split", SPLITS, ids=str)
def test_batches_do_not_change_a_split(split, inner):
    whole = parts(rows(), split, inner=inner)
    assert len(np.unique(whole)) > 1
    np.testing.assert_array_equal(parts(rows(), split, 7, inner), whole)


@pytest.mark.parametrize("seed", range(3))
def test_small_data_get_their_shares_exactly(seed):
    frame = rows(50)
    test = parts(frame, {"kind": "holdout", "seed": seed})[0] == 1
    assert (test.sum(), frame.y[test].sum()) == (15, 3)
    folds = parts(frame, {"kind": "kfold", "folds": 7, "seed": seed})[0]
    assert set(np.bincount(folds)) == {7, 8}
    assert set(np.bincount(folds, frame.y)) == {1, 2}


def test_leave_one_out():
    assert sorted(parts(rows(20), {"kind": "kfold", "folds": 20})[0]) == list(range(20))


@pytest.mark.parametrize("group", [None, "firm"])
def test_seeds_and_repeats_differ(group):
    split = {"kind": "kfold", "group": group}
    first, second = parts(rows(), split | {"repeats": 2})
    other = parts(rows(), split | {"seed": 1})[0]
    assert min((first != second).mean(), (first != other).mean(), (second != other).mean()) > 0.5


@pytest.mark.parametrize("n_rows", [400, 30_000])
def test_groups_stay_whole_and_folds_even(n_rows):
    frame = rows(n_rows)
    folds = parts(frame, {"kind": "kfold", "folds": 5, "group": "firm"})[0]
    assert pd.Series(folds).groupby(frame.firm).nunique().max() == 1
    np.testing.assert_allclose(np.bincount(folds), n_rows / 5, rtol=0.05)
    np.testing.assert_allclose(np.bincount(folds, frame.y), n_rows / 25, rtol=0.1)
    test = parts(frame, {"kind": "holdout", "group": "firm"})[0]
    assert test.mean() == pytest.approx(0.3, abs=0.015)


def test_a_giant_group_leaves_no_fold_empty():
    frame = rows(100).assign(firm=np.r_[np.zeros(96), 1:5])
    assert len(set(parts(frame, {"kind": "kfold", "folds": 5, "group": "firm"})[0])) == 5


def test_the_group_defaults_to_the_cluster_and_ignores_its_type():
    frame, inference = rows(), {"covariance": "cluster", "cluster": "firm"}
    named = parts(frame, {"kind": "kfold", "group": "firm"})
    np.testing.assert_array_equal(parts(frame, {"kind": "kfold"}, inference=inference), named)
    as_text = frame.assign(firm=frame.firm.astype(str))
    np.testing.assert_array_equal(parts(as_text, {"kind": "kfold", "group": "firm"}), named)


def test_inner_folds_keep_groups_and_time_order():
    frame = rows()
    inner = parts(frame, {"kind": "holdout", "group": "firm"}, inner=True)[0]
    assert pd.Series(inner).groupby(frame.firm).nunique().max() == 1
    ready = prepared(frame, {"kind": "time", "column": "day"})
    masks = inner_folds_of(ready.recipe, ready.batches, 4).masks(ready.batches[0])
    assert len(masks) == 4
    assert all(frame.day[train].max() < frame.day[test].min() for train, test in masks)


def test_time_folds_are_even_and_read_text_dates():
    frame, split = rows(600), {"kind": "time", "column": "day"}
    blocks = parts(frame, split)[0]
    np.testing.assert_allclose(np.bincount(blocks), 100, atol=4)
    as_text = frame.assign(day=frame.day.dt.strftime("%Y-%m-%d"))
    np.testing.assert_array_equal(parts(as_text, split)[0], blocks)


def test_uneven_years_each_get_a_fold():
    years = np.repeat([2018, 2019, 2020, 2021], [2, 3, 190, 5])
    blocks = parts(rows().assign(year=years), {"kind": "time", "column": "year", "folds": 3})[0]
    np.testing.assert_array_equal(blocks, years - 2018)


def test_dot_leaves_out_the_split_columns():
    for split, left in ((SPLITS[3], "day"), (SPLITS[4], "firm")):
        frame = rows().assign(day=np.arange(200))
        assert list(prepared(frame, split, "y ~ .").recipe.factors) == ["x", left]


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"kind": "holdout", "folds": 3}, "split.folds: this key does not apply"),
        ({"kind": "time", "column": "day", "seed": 1}, "split.seed: this key does not apply"),
        ({"kind": "holdout", "test": 30}, "split.test: a holdout takes a share"),
        ({"kind": "rule", "test": "0.3"}, "split.test: a rule is a condition"),
        ({"kind": "rule"}, "needs `test`"),
        ({"kind": "time"}, "needs `column`"),
        ({"kind": "time", "column": "y"}, "5 folds cannot be made of 2 distinct times"),
        ({"kind": "kfold", "folds": 300}, "300 folds cannot be made of 200 rows"),
        ({"kind": "kfold", "group": "y"}, "10 folds cannot be made of 2 groups"),
        ({"kind": "kfold", "group": "frim"}, "Did you mean 'firm'"),
        ({"kind": "time", "column": "word"}, "row 1: 'May' in 'word' is neither"),
    ],
)
def test_faults(split, message):
    with pytest.raises(InputError, match=message):
        parts(rows().assign(word="May"), split)


@pytest.mark.parametrize("most_sorted", [10, 10**6])
def test_quantiles_are_exact_in_bounded_memory(monkeypatch, most_sorted):
    monkeypatch.setattr(module, "MOST_SORTED", most_sorted)
    random, shares = np.random.default_rng(0), np.linspace(0, 1, 14)
    values = np.r_[
        random.normal(size=200) * 1e3, np.zeros(50), -np.zeros(5), 1 + np.arange(45) / 1e15
    ]
    counts = random.integers(1, 4, 300)
    pieces = np.array_split(np.arange(300), 7)
    plain = quantiles(Batches([(values[p], None) for p in pieces]), shares)
    np.testing.assert_allclose(plain, np.quantile(values, shares), rtol=1e-7)
    weighted = quantiles(Batches([(values[p], counts[p].astype(float)) for p in pieces]), shares)
    np.testing.assert_allclose(weighted, np.quantile(values.repeat(counts), shares), rtol=1e-7)
