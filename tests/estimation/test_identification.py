"""A ridge of equal maxima is an error, and starting values choose among separate ones."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.nn import log_sigmoid
from numpy.testing import assert_allclose
from scipy.special import logit

import jaxlogit as jl
from jaxlogit.likelihoods import Likelihood, Parameter

random = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": random.normal(size=400), "g": random.choice(["a", "b"], 400)})
ROWS["y"] = (ROWS["x"] + 0.5 + random.logistic(size=400) > 0).astype(int)
ROWS["k"] = np.digitize(ROWS["x"] + random.logistic(size=400), [-0.5, 1])


def binary(log_odds, y):
    return log_sigmoid((2 * y - 1) * log_odds)


def scaled(eta, y, cut):
    low, high = (cut - eta[0]) * jnp.exp(-eta[1])
    middle = log_sigmoid(high) + log_sigmoid(-low) + jnp.log(-jnp.expm1(low - high))
    return jnp.stack([log_sigmoid(low), middle, log_sigmoid(-high)])[y]


SCALED = Likelihood(
    scaled,
    outcomes="ordered",
    predictors=["scale"],
    parameters=[Parameter("cut", constraint="cutpoints")],
    domain=(-5, 5),
)
# With an intercept this has a curved ridge. Without one it has two maxima, at a and at -a.
SQUARED = Likelihood(lambda eta, y, a: binary(eta[0] + a**2, y), parameters=[Parameter("a", 1.0)])
PRODUCT = Likelihood(lambda eta, y, a: binary(eta[0] * a, y), parameters=[Parameter("a", 1.0)])
UNUSED = Likelihood(
    lambda eta, y, a: binary(eta[0], y),
    parameters=[Parameter("a", 1.0)],
    margins=lambda eta, y, a: (2 * y - 1) * eta,
)


@pytest.mark.parametrize("likelihood", [SQUARED, PRODUCT, UNUSED], ids=["sum", "product", "unused"])
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"bounds": {"a": {"min": 2}}},
        {"bounds": {"x": {"min": 0}}},
        {"solver": {"method": "lbfgs"}},
        {"solver": {"method": "adam"}},
        {"solver": {"tolerance": 1e-3}},
    ],
    ids=str,
)
def test_a_ridge_is_an_error_that_names_its_parameters(likelihood, keywords):
    with pytest.raises(jl.ConvergenceError, match=r"no single finite maximum in .*'a'"):
        jl.fit("y ~ x", ROWS, likelihood=likelihood, **keywords)


@pytest.mark.parametrize("likelihood", [SQUARED, UNUSED], ids=["sum", "unused"])
def test_a_penalty_on_the_slopes_hides_no_ridge_among_the_others(likelihood):
    with pytest.raises(jl.ConvergenceError, match="'a'"):
        jl.fit("y ~ x", ROWS, likelihood=likelihood, penalty={"kind": "ridge", "strength": 0.1})


def test_a_ridge_is_found_without_a_hessian(monkeypatch):
    monkeypatch.setattr("jaxlogit.training.constraints.MAX_COEFFICIENTS", 1)
    with pytest.raises(jl.ConvergenceError, match="'a'"):
        jl.fit("y ~ x", ROWS, likelihood=SQUARED)
    fixed = jl.fit("y ~ x", ROWS, likelihood=PRODUCT, bounds={"a": {"min": 1, "max": 1}})
    assert fixed.statistics.method == "lbfgs"


def test_a_parameter_that_is_fixed_or_only_ill_conditioned_is_identified():
    plain = jl.fit("y ~ x", ROWS)
    fixed = jl.fit("y ~ x", ROWS, likelihood=PRODUCT, bounds={"a": {"min": 1, "max": 1}})
    assert_allclose(fixed.coefficients["std_error"][:2], plain.coefficients["std_error"], 1e-6)
    # This multiplies a column that is all but constant, so `a` is nearly the intercept.
    remote = Likelihood(
        lambda eta, y, a, u: binary(eta[0] + a * u, y), parameters=[Parameter("a")], columns=["u"]
    )
    rows = ROWS.assign(u=1 + 1e-4 * ROWS["x"])
    model = jl.fit("y ~ 1", rows, likelihood=remote, columns=["u"])
    for name in ("estimate", "std_error"):
        assert_allclose(1e-4 * model.coefficients[name][1], plain.coefficients[name][1], 1e-5)


def test_a_scale_has_a_reference_level_and_no_intercept(tmp_path):
    keywords = {"likelihood": SCALED, "predictors": {"scale": "~ g"}}
    with pytest.raises(jl.ConvergenceError, match=r"without_intercept: \[scale\]"):
        jl.fit("k ~ g", ROWS, **keywords)
    model = jl.fit("k ~ g", ROWS, **keywords, without_intercept="scale")
    assert model.coefficients["term"].tolist() == ["g[T.b]", "g[T.b]", "0|1", "1|2"]
    # The model is saturated, so each level's cumulative log-odds are the observed ones.
    a, b = (logit([(part <= c).mean() for c in (0, 1)]) for _, part in ROWS.groupby("g")["k"])
    scale = (a[1] - a[0]) / (b[1] - b[0])
    assert_allclose(model.coefficients["estimate"], [a[0] - scale * b[0], np.log(scale), *a], 1e-6)
    model.save(tmp_path / "model.json")
    loaded = jl.load(tmp_path / "model.json", likelihood=SCALED)
    assert_allclose(loaded.predict_proba(ROWS), model.predict_proba(ROWS))
    start = {"g": 0.1, "scale[g[T.b]]": 0.2, "cut": [-1, 1]}
    started = jl.fit("k ~ g", ROWS, **keywords, without_intercept="scale", start=start)
    assert_allclose(started.coefficients["estimate"], model.coefficients["estimate"], 1e-6)


def test_a_start_chooses_among_maxima_in_folds_too():
    two_signs = Likelihood(lambda eta, y, x: binary(eta[0] ** 2 * x, y), columns=["x"])
    keywords = {"likelihood": two_signs, "columns": ["x"]}
    root = np.sqrt(jl.fit("y ~ 0 + x", ROWS).coefficients["estimate"][0])
    for sign in (1, -1):
        model = jl.fit("y ~ 1", ROWS, **keywords, start={"Intercept": sign})
        assert_allclose(model.coefficients["estimate"], sign * root, 1e-7)
    # The default start is a stationary point that no fold could leave.
    folds = jl.cross_validate("y ~ 1", ROWS, folds=2, **keywords, start={"Intercept": 1})
    expected = jl.cross_validate("y ~ 0 + x", ROWS, folds=2)
    assert_allclose(folds.metrics["log_loss"], expected.metrics["log_loss"], 1e-6)


def test_a_start_at_the_estimates_needs_no_search():
    rows = ROWS.assign(x=100 + 7 * ROWS["x"])
    table = jl.fit("k ~ x + g", rows).coefficients
    start = dict(zip(table["class"] + "[" + table["term"] + "]", table["estimate"], strict=True))
    assert len(jl.fit("k ~ x + g", rows, start=start).trace) == 1


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"start": {"1[xx]": 1}}, r"no term or parameter '1\[xx\]'.*'1\[x\]'"),
        ({"start": {"x": 1}}, r"several linear predictors.*'1\[x\]', '2\[x\]'"),
        ({"start": {"1[x]": [1, 2]}}, "takes 1 value, not 2"),
        ({"start": {"1[x]": np.nan}}, "finite number"),
        ({"start": {"1[x]": -1}, "bounds": {"x": {"min": 0}}}, "outside the limits"),
        ({"start": {"cut": [1, -1]}, "likelihood": SCALED, "predictors": {"scale": "~ 0"}}, "rise"),
        ({"without_intercept": ["scale"]}, "no formula"),
    ],
)
def test_bad_starting_values_are_explained(keywords, words):
    with pytest.raises(jl.InputError, match=words):
        jl.fit("k ~ x + g", ROWS, **keywords)
