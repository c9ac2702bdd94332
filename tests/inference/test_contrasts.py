"""Smooth functions of coefficients, against the delta method in closed form."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxlogit as jl
from jaxlogit.inference.hypotheses.contrasts import Contrasts
from jaxlogit.model.model import result_of
from tests.reference.inference import DATA


@pytest.fixture(scope="module")
def model():
    return jl.fit("y ~ x + s + g", DATA)


def delta(model, names, function, gradient):
    b = model.coefficients.set_index("term").estimate[names].to_numpy()
    slopes = np.array(gradient(*b))
    return function(*b), np.sqrt(slopes @ model.covariance.loc[names, names].to_numpy() @ slopes)


@pytest.mark.parametrize(
    ("text", "function", "gradient"),
    [
        ("x / s", lambda x, s: x / s, lambda x, s: [1 / s, -x / s**2]),
        ("-x / (2 * s**2)", lambda x, s: -x / 2 / s**2, lambda x, s: [-0.5 / s**2, x / s**3]),
        ("x * s = 1", lambda x, s: x * s - 1, lambda x, s: [s, x]),
        (
            "exp(x + s**2 / 2)",
            lambda x, s: np.exp(x + s**2 / 2),
            lambda x, s: np.exp(x + s**2 / 2) * np.array([1, s]),
        ),
        (
            "log(sqrt(x**2 + s**2))",
            lambda x, s: np.log(np.hypot(x, s)),
            lambda x, s: np.array([x, s]) / (x**2 + s**2),
        ),
    ],
)
def test_the_delta_method(model, text, function, gradient):
    found = model.contrast(text).iloc[0]
    assert_allclose([found.estimate, found.std_error], delta(model, ["x", "s"], function, gradient))
    assert np.isnan(found.odds_ratio)
    assert_allclose(model.wald_test(text).p_value, found.p_value)


def test_a_ratio_takes_the_degrees_of_freedom_and_survives_saving(tmp_path):
    rows = DATA.assign(site=np.arange(len(DATA)) % 9)
    model = jl.fit("y ~ x + s + g", rows, inference={"covariance": "cluster", "cluster": "site"})
    model.save(tmp_path / "model.json")
    found = jl.load(tmp_path / "model.json").contrast("x / s").iloc[0]
    value, std_error = delta(model, ["x", "s"], np.divide, lambda x, s: [1 / s, -x / s**2])
    assert_allclose([found.ci_low, found.ci_high], stats.t.interval(0.95, 8, value, std_error))


def test_a_contrast_of_log_odds_is_the_odds_ratio_against_another_reference(model):
    found = model.contrast("g[T.c] - g[T.b]", "Intercept + x", "x = 1")
    other = jl.fit("y ~ x + s + g", DATA, encodings={"g": {"reference": "b"}}).coefficients.iloc[-1]
    columns = ["odds_ratio", "or_low", "or_high"]
    assert_allclose(found.loc[0, columns].astype(float), other[columns].astype(float), rtol=1e-6)
    assert found.loc[1:, columns].isna().all(axis=None)
    assert "odds_ratio" not in jl.fit("y ~ x", DATA, likelihood="probit").contrast("x")


@pytest.mark.parametrize(
    ("classes", "terms", "text"),
    [
        (["", ""], ["sd(price | id)", "price"], "sd(price | id) / price"),
        (["", ""], ["cor(a, price | id)", "price"], "cor(a,price|id)/price"),
        (["", ""], ["dissimilarity[ground]", "ground"], "dissimilarity[ground] / `ground`"),
        (["segment 1", "segment 2"], ["price"] * 2, "segment 1[price] / segment 2[price]"),
        (["", ""], ["2", "I(a == 1)"], "`2` / I(a == 1)"),
    ],
)
def test_names_with_signs_in_them(classes, terms, text):
    result = result_of(jl.fit("y ~ x", DATA))
    renamed = replace(result.estimates, classes=classes, terms=terms)
    table = Contrasts(result.scorer, renamed).table([text], 0.95)
    assert_allclose(table["estimate"], np.divide(*result.estimates.values))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("x > s", "smooth function"),
        ("floor(x)", "smooth function"),
        ("maximum(x, s)", "smooth function"),
        ("x % 2", "smooth function"),
        ("exp(1)", "smooth function"),
        ("'x'", "smooth function"),
        ("log(-x**2)", "no finite value or slope.*x = "),
        ("x / 0", "no finite value"),
        ("x ^ 2", r"\*\*"),
        ("x.real", "not an expression of coefficients"),
        ("print(x)", "not an expression of coefficients"),
    ],
)
def test_what_is_not_smooth_is_refused(model, text, reason):
    with pytest.raises(jl.InputError, match=reason):
        model.contrast(text)


def test_a_numeral_that_is_also_a_name_is_refused():
    model = jl.fit("y ~ x + `2`", DATA.assign(**{"2": DATA.s}))
    with pytest.raises(jl.InputError, match="both a number and a coefficient"):
        model.contrast("2 * x")
    assert_allclose(model.contrast("2e0 * x").estimate, 2 * model.coefficients.estimate[1])


def test_a_function_of_aliased_coefficients_is_empty_unless_the_data_determine_it():
    model = jl.fit("y ~ x + s + twice", DATA.assign(twice=2 * DATA.x))
    found = model.contrast("x / s", "s + twice**2", "s / twice", "(x + 2 * twice) / s")
    assert found.not_estimable.tolist() == [1, 1, 1, 0]
    assert_allclose(found.estimate[3], jl.fit("y ~ x + s", DATA).contrast("x / s").estimate)
