"""Latent classes against their likelihood, written out."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit, logsumexp, softmax

import jaxlogit as jl
from tests.conftest import command
from tests.random.brute_force import bernoulli, by_group, check_maximum, choices, of_choices

RANDOM = np.random.default_rng(0)
AGE = RANDOM.normal(size=150)
SECOND = RANDOM.logistic(size=150) < AGE - 0.8
ROWS = pd.DataFrame({"person": np.arange(1500) // 10, "x": RANDOM.normal(size=1500)})
ROWS = ROWS.assign(age=AGE[ROWS.person], v=RANDOM.normal(0, 0.3, 1500))
LATENT = (
    np.where(SECOND[ROWS.person], 1 - 1.5 * ROWS.x, 2 * ROWS.x)
    + ROWS.v
    + RANDOM.logistic(size=1500)
)
ROWS = ROWS.assign(y=(LATENT > 0) * 1, k=np.digitize(LATENT, [-1, 1]))
SEGMENTS = {"count": 2, "by": "person", "formula": "~ age", "starts": 4}
X = ROWS[["x"]].to_numpy()


@cache
def binary():
    return jl.fit("y ~ x", ROWS, offset="v", segments=SEGMENTS)


def etas(p):
    return p[[0, 2]] + p[[1, 3]] * X + ROWS[["v"]].to_numpy()


def log_priors(p):
    return log_expit(np.outer(p[0] + p[1] * AGE, [-1, 1]))


def joint(p):
    return by_group(bernoulli(ROWS.y, etas(p)), ROWS.person) + log_priors(p[4:])


def test_estimates_shares_posteriors_and_predictions(tmp_path):
    model = binary()
    check_maximum(model, lambda p: logsumexp(joint(p), axis=1).sum(), within=1e-3, value=1e-6)
    table, p = model.coefficients, model.coefficients.estimate.to_numpy()
    assert list(table["class"][::2]) == ["segment 1", "segment 2", "membership of segment 2"]
    priors, posterior = np.exp(log_priors(p[4:])), softmax(joint(p), axis=1)
    np.testing.assert_allclose(model.tables["segments"]["share"], priors.mean(axis=0))
    assert priors[:, 0].mean() > 0.5 and "4 of 4 starts" in model.summary()
    np.testing.assert_allclose(
        model.tables["segment_posteriors"]["segment 2"], posterior[:, 1], atol=1e-9
    )
    model.save(tmp_path / "model.json")
    for rows, shares in ((ROWS, posterior), (ROWS.drop(columns="person"), priors)):
        expected = (expit(etas(p)) * shares[ROWS.person]).sum(axis=1)
        np.testing.assert_allclose(
            jl.load(tmp_path / "model.json").predict_proba(rows)[:, 1], expected
        )
    slopes = (expit(etas(p)) * expit(-etas(p)) * p[[1, 3]] * priors[ROWS.person]).sum(axis=1)
    assert model.effects().estimate[0] == pytest.approx(slopes.mean())


def test_a_term_of_membership_is_tested_by_the_model_without_it():
    smaller = jl.fit("y ~ x", ROWS, offset="v", segments=SEGMENTS | {"formula": "~ 1"})
    statistic = binary().term_tests().set_index("term").statistic["age (membership)"]
    assert statistic == pytest.approx(2 * (binary().log_likelihood - smaller.log_likelihood))


def test_each_segment_has_its_own_cutpoints():
    def log_likelihood(p):
        edges = np.pad(p[4:].reshape(2, 2).T, [(1, 1), (0, 0)], constant_values=[(-99, 99), (0, 0)])
        chances = expit(edges[ROWS.k + 1] - p[:2] * X) - expit(edges[ROWS.k] - p[:2] * X)
        return logsumexp(by_group(np.log(chances), ROWS.person) + log_priors(p[2:4]), axis=1).sum()

    model = jl.fit("k ~ x", ROWS, likelihood="ordinal", segments=SEGMENTS)
    check_maximum(model, log_likelihood, within=1e-3, value=1e-6)


def test_choices_streamed_and_with_robust_errors():
    frame = choices(
        120, 6, lambda random, n: np.where(random.random((n, 1)) < 0.6, [2, 0], [-1, 1])
    )

    def of_people(p):
        return logsumexp(
            of_choices(frame, p[:4].reshape(2, 2).T) + log_expit([-p[4], p[4]]), axis=1
        )

    keys = {
        "likelihood": "conditional",
        "group": "set",
        "segments": {"count": 2, "by": "person", "starts": 3},
    }
    model = jl.fit("y ~ x0 + x1", frame, alternative="mode", **keys)
    check_maximum(model, lambda p: of_people(p).sum(), within=1e-3, value=1e-6)
    p, bread = model.coefficients.estimate.to_numpy(), model.covariance.to_numpy()
    scores = np.array([of_people(p + h) - of_people(p - h) for h in 1e-5 * np.eye(5)]) / 2e-5
    robust = jl.fit(
        "y ~ x0 + x1",
        frame,
        inference={"covariance": "HC0"},
        solver={"memory_limit": "30kB"},
        **keys,
    )
    assert robust.statistics.streamed
    np.testing.assert_allclose(robust.covariance, bread @ scores @ scores.T @ bread, atol=1e-6)
    chances = softmax(
        (frame[["x0", "x1"]].to_numpy() @ p[:4].reshape(2, 2).T).reshape(-1, 3, 2), axis=1
    )
    expected = chances @ expit([-p[4], p[4]])
    np.testing.assert_allclose(
        model.predict_proba(frame.drop(columns="person"))[:, 1], expected.ravel()
    )
    np.testing.assert_allclose(model.shares().estimate, expected.mean(axis=0))


def test_a_run_keeps_units_whole(tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    model = {"formula": "y ~ x", "segments": SEGMENTS}
    config = {
        "data": {"path": "rows.csv"},
        "model": model,
        "split": {"kind": "holdout", "test": 0.3},
    }
    (tmp_path / "run.yaml").write_text(json.dumps(config))
    done = command("run", tmp_path / "run.yaml", "--out", tmp_path / "run")
    assert (done.returncode, "lacks" in done.stderr) == (0, False), done.stderr
    predictions = pd.read_parquet(tmp_path / "run" / "predictions.parquet").sort_values("row")
    assert (predictions.split.groupby(ROWS.person.to_numpy()).nunique() == 1).all()


@pytest.mark.parametrize(
    ("formula", "segments", "error", "message"),
    [
        ("y ~ x", {"formula": "~ v"}, jl.InputError, "'v' varies within a level of 'person'"),
        ("y ~ x", {"formula": "~ age + I(2 * age)"}, jl.InputError, "a combination of the terms"),
        ("y ~ x + (1 | person)", {}, jl.InputError, "not fitted together"),
        ("y ~ x + I(k > 1)", {}, jl.InputError, "separated even without segments"),
        ("y ~ 1", {"by": None, "formula": "~ 1"}, jl.ConvergenceError, "two segments may be alike"),
    ],
)
def test_refusals(formula, segments, error, message):
    with pytest.raises(error, match=message):
        jl.fit(formula, ROWS, segments=SEGMENTS | segments)
