"""Separation, against a plain linear programme on the dense design and against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space
from scipy.optimize import linprog

import jaxlogit as jl
from jaxlogit.model.model import result_of
from tests import simulate
from tests.simulate import assert_same_fit, textbook_fit


def margin_matrix(likelihood, X, y, groups):
    """Return a row for each margin that a direction of separation may not lower, and its data row."""
    k, ones = y.max(), np.column_stack([np.ones(len(X)), X])
    if likelihood == "conditional":
        pairs = np.argwhere((groups[:, None] == groups) & (y[:, None] > y))
        return X[pairs[:, 0]] - X[pairs[:, 1]], pairs
    if likelihood == "ordinal":
        cut = np.eye(k)
        rows = [(np.r_[X[i], -cut[c - 1]], i) for i, c in enumerate(y) if c > 0]
        rows += [(np.r_[-X[i], cut[c]], i) for i, c in enumerate(y) if c < k]
    else:
        unit = np.eye(k + 1)[:, 1:]
        rows = [
            (np.kron(unit[c] - unit[other], ones[i]), i)
            for i, c in enumerate(y)
            for other in range(k + 1)
            if other != c
        ]
    return np.array([row for row, _ in rows]), np.array([[i] for _, i in rows])


def plain_verdict(A):
    """Return which margins can rise, and each coefficient's limit: 0 if finite, NaN if open."""
    count, size = A.shape
    rising = (
        linprog(
            np.r_[np.zeros(size), -np.ones(count)],
            np.hstack([-A, np.eye(count)]),
            np.zeros(count),
            bounds=[(None, None)] * size + [(0, 1)] * count,
        ).x[size:]
        > 0.5
    )
    limits = np.zeros(size)
    span = null_space(A[~rising]) if not rising.all() else np.eye(size)
    for j in np.flatnonzero(np.abs(span).max(axis=1, initial=0) > 1e-9):
        up, down = (
            linprog(-sign * np.eye(size)[j], -A, np.zeros(count), bounds=(-1, 1)).fun < -1e-7
            for sign in (1, -1)
        )
        limits[j] = np.nan if up and down else np.inf if up else -np.inf
    return rising, limits


def random_design(random, likelihood):
    n_classes = 3 if likelihood in ("multinomial", "ordinal") else 2
    while True:
        n_rows = random.integers(6, 30)
        X = np.column_stack(
            [
                random.random(n_rows) < random.choice([0.15, 0.5]),
                random.integers(-2, 3, n_rows),
                random.normal(size=n_rows).round(random.choice([0, 2])),
            ]
        ).astype(float)
        strength = random.choice([0.3, 1.0, 3.0, 8.0])
        scores = strength * X @ random.normal(size=(3, n_classes))
        y = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
        groups = np.arange(n_rows) // 4
        if len(set(y)) == n_classes:
            A, rows = margin_matrix(likelihood, X, y, groups)
            if len(A) and np.linalg.matrix_rank(A) == A.shape[1]:
                return X, y, groups, A, rows


@pytest.mark.parametrize(
    ("likelihood", "n_designs"),
    [
        ("logit", 500),
        ("multinomial", 250),
        ("probit", 100),
        ("cloglog", 100),
        ("ordinal", 100),
        ("conditional", 100),
    ],
)
def test_random_designs_agree_with_a_linear_programme(likelihood, n_designs):
    random, n_separated = np.random.default_rng(7), 0
    for number in range(n_designs):
        X, y, groups, A, rows = random_design(random, likelihood)
        rising, limits = plain_verdict(A)
        keywords = {"group": groups} if likelihood == "conditional" else {}
        model = jl.fit_arrays(X, y, likelihood=likelihood, **keywords)
        table = model.coefficients
        ours = np.where(table["status"] == "separated", table["estimate"], 0.0)
        np.testing.assert_array_equal(ours, limits, f"design {number}")
        n_separated += rising.any()
        if rising.any() and likelihood != "conditional":
            closed = result_of(model).solution().optimum.limit.closed
            assert closed.positions.tolist() == sorted(set(rows[rising, 0])), f"design {number}"
            assert closed.mask.sum() == rising.sum(), f"design {number}"
            own = model.predict_proba(X)[np.arange(len(y)), y]
            assert np.log(own).sum() == pytest.approx(model.log_likelihood, abs=1e-6)
    assert 0.2 < n_separated / n_designs < 0.9


@pytest.mark.parametrize("seed", [323, 379, 403, 925])
def test_signs_are_right_where_margins_depend_on_one_another(seed):
    random = np.random.default_rng(seed)
    n_rows = random.integers(12, 32)
    x = random.normal(size=n_rows) * random.choice([1, 100, 0.01]) + random.choice([0, 0, 50])
    count, level = random.integers(-2, 3, n_rows), random.integers(4, size=n_rows)
    X = np.column_stack([x, count, np.eye(4)[level][:, 1:]])
    standardised = np.column_stack([np.ones(n_rows), (x - x.mean()) / x.std(), X[:, 1:]])
    scores = random.choice([0.5, 1, 3]) * standardised @ random.normal(size=(6, 3))
    y = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    _, limits = plain_verdict(margin_matrix("multinomial", X / np.abs(X).max(axis=0), y, None)[0])
    table = jl.fit_arrays(X, y).coefficients
    ours = np.where(table["status"] == "separated", table["estimate"], 0.0)
    np.testing.assert_array_equal(ours, limits)


def test_a_leaking_column_leaves_the_other_signs_open():
    random = np.random.default_rng(0)
    y = random.integers(3, size=60)
    X = np.column_stack([y + random.uniform(0, 0.5, 60), random.integers(2, size=(60, 8))])
    _, limits = plain_verdict(margin_matrix("multinomial", X, y, None)[0])
    assert np.isnan(limits).sum() > 8
    np.testing.assert_array_equal(jl.fit_arrays(X, y).coefficients["estimate"], limits)


def test_complete_separation_scores_new_rows_from_the_midpoint(tmp_path):
    model = jl.fit("y ~ x", pd.DataFrame({"x": [1, 2, 3, 4, 8, 9, 10, 30], "y": [0] * 4 + [1] * 4}))
    assert model.coefficients["estimate"].tolist() == [-np.inf, np.inf]
    assert model.coefficients[["std_error", "z", "p_value"]].isna().all(axis=None)
    assert model.log_likelihood == 0
    assert "8 rows" in model.notes[0].message
    assert "penalty: firth" in model.summary()
    model.save(tmp_path / "model.json")
    new = pd.DataFrame({"x": [-1e9, 5.99, 6, 6.01], "y": [0, 1, 1, 1]})
    for scorer in (model, jl.load(tmp_path / "model.json")):
        np.testing.assert_allclose(scorer.predict_proba(new)[:, 1], [0, 0, 0.5, 1], atol=1e-9)
        assert scorer.evaluate(new)["n_certain_and_wrong"] == 1


def test_a_strong_finite_effect_is_not_separated():
    x = np.linspace(-1, 1, 2000)
    y = (x > 0).astype(int)
    y[[999, 1000]] = 1, 0
    model = jl.fit_arrays(x, y)
    assert model.coefficients["estimate"][1] > 1000
    assert not model.statistics.separated
    p = model.predict_proba(x)[:, 1]
    np.testing.assert_allclose([(y - p).sum(), (y - p) @ x], 0, atol=1e-9)  # the score is zero


@pytest.mark.parametrize("n_rows", [900, 70_001])
def test_a_rare_level_leaves_the_fit_of_the_other_rows(n_rows):
    frame = simulate.frame(n_rows)
    rare = frame.index[frame["y"] == 0][::50][:3]
    frame.loc[rare, "g"] = "rare"
    model = jl.fit("y ~ x + h + k + g", frame)
    estimates, errors, log_likelihood = textbook_fit(
        pd.get_dummies(frame.drop(rare)[["x", "h", "k", "g"]], drop_first=True),
        frame["y"].drop(rare).to_numpy(),
    )
    assert_same_fit(
        model, (np.append(estimates, -np.inf), np.append(errors, np.nan), log_likelihood)
    )
    assert "all 3 rows with g = 'rare' are '0'" in model.notes[0].message


def test_separation_by_a_combination_of_raw_columns_in_many_rows():
    X, y = simulate.arrays(20_000)
    total = X[:, 0] + X[:, 1]
    y = np.where(np.abs(total) > 1, total > 0, y)
    X[:, 1] = np.where(np.abs(total) > 1, X[:, 1], -X[:, 0])
    model = jl.fit_arrays(X * [1e4, 1e-3, 1, 1], y)
    assert model.coefficients["status"].tolist() == ["ok", "separated", "separated", "ok", "ok"]
    assert model.notes[0].n_rows == np.count_nonzero(np.abs(total) > 1)
    tied = np.abs(total) <= 1
    estimates, errors, _ = textbook_fit(X[tied][:, [0, 2, 3]], y[tied])
    np.testing.assert_allclose(model.coefficients["estimate"][3:], estimates[2:], rtol=1e-6)
    np.testing.assert_allclose(model.coefficients["std_error"][3:], errors[2:], rtol=1e-5)


def test_more_columns_than_rows_are_aliased_or_separated():
    X, y = simulate.arrays(12, 30)
    assert (
        jl.fit_arrays(X, y).coefficients["status"].tolist() == ["separated"] * 12 + ["aliased"] * 19
    )


def test_trials_with_both_outcomes_anchor_their_level():
    frame = pd.DataFrame({"g": list("aabbc"), "events": [1, 0, 0, 0, 2], "n": [4, 4, 3, 2, 2]})
    table = jl.fit("events ~ g", frame, trials="n").coefficients
    np.testing.assert_allclose(table["estimate"], [np.log(1 / 7), -np.inf, np.inf])
    assert table["std_error"][0] == pytest.approx(np.sqrt(1 + 1 / 7))
