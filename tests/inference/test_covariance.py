"""Standard errors under weights, offsets, trials and each covariance, and the bootstrap."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jaxlogit as jl
from tests.reference.inference import (
    CONDITIONAL,
    DATA,
    FREQUENCY,
    MAIN,
    ORDINAL,
    REPEATED,
    SAMPLING,
    R,
    close,
)

BINARY = {
    "plain": (MAIN, {}),
    "frequency": (MAIN, {"weights": FREQUENCY}),
    "offset": (MAIN, {"offset": "o"}),
    "trials": (MAIN.replace("y", "events"), {"trials": "m"}),
    "no_intercept": ("y ~ 0 + x + s", {}),
}
MODELS = BINARY | {
    "multinomial": ("k ~ x + g", {}),
    "ordinal": ("k ~ x + g", ORDINAL),
    "probit": ("y ~ x + g", {"likelihood": "probit"}),
}


def covariance(kind):
    return {"covariance": kind} | ({"cluster": "site"} if kind == "cluster" else {})


def errors(formula, data=DATA, **keywords):
    return jl.fit(formula, data, **keywords).coefficients.std_error


@pytest.mark.parametrize("kind", ["model", "HC0", "HC1", "HC3", "cluster"])
@pytest.mark.parametrize("name", MODELS)
def test_errors_are_those_of_r(name, kind):
    formula, keywords = MODELS[name]
    table = jl.fit(formula, DATA, inference=covariance(kind), **keywords).coefficients
    close(table.estimate, R[name]["estimate"])
    close(table.std_error, R[name]["errors"][kind])


@pytest.mark.parametrize("name", BINARY)
def test_deviances_and_criteria_are_those_of_r(name):
    formula, keywords = BINARY[name]
    statistics = jl.fit(formula, DATA, **keywords).statistics
    for figure in ("deviance", "null_deviance", "aic", "bic", "log_likelihood"):
        close(getattr(statistics, figure), R[name][figure], err_msg=figure)


def test_sampling_weights_are_as_in_survey_on_any_scale():
    for scale in (1, 1e4, 1e-3):
        data = DATA.assign(w=DATA.w * scale)
        model = jl.fit(MAIN, data, weights=SAMPLING)
        close(model.coefficients.estimate, R["sampling"]["estimate"])
        close(model.coefficients.std_error, R["sampling"]["model"])
        close(model.statistics.lr_statistic, R["sampling"]["overall"])
        assert (model.statistics.test, model.statistics.aic) == ("Wald", None)
    clustered = errors(MAIN, weights=SAMPLING, inference=covariance("cluster"))
    close(clustered, R["sampling"]["cluster"])


def test_a_separated_fit_has_the_sandwich_of_its_other_rows():
    close(errors("apart ~ x + g", inference=covariance("HC0")), [*R["separated"]["HC0"], np.nan])


def test_the_unit_of_a_conditional_model_is_the_group():
    def robust(data, kind, **keywords):
        inference = {"covariance": kind} | ({"cluster": "pair"} if kind == "cluster" else {})
        return errors("chosen ~ x + g", data, inference=inference, **CONDITIONAL, **keywords)

    close(robust(DATA, "HC0"), R["conditional"]["HC0"])
    close(robust(DATA, "HC1"), np.sqrt(60 / 57) * np.array(R["conditional"]["HC0"]))
    close(robust(DATA.assign(pair=(DATA.set + 1) // 2), "cluster"), R["conditional"]["cluster"])
    copies = pd.concat(DATA[DATA.set_weight > c].assign(set=DATA.set * 3 + c) for c in range(3))
    weights = {"column": "set_weight", "kind": "frequency"}
    for kind in ("HC1", "bootstrap"):
        close(robust(DATA, kind, weights=weights), robust(copies, kind), rtol=1e-3)


def resampled_errors(formula, data, units, draws, **keywords):
    """The bootstrap the slow way: a new table and a new fit for each draw."""
    count, estimates = units.max() + 1, []
    for number in range(draws):
        chosen = np.random.default_rng([0, number]).integers(count, size=count)
        rows = np.repeat(np.arange(len(data)), np.bincount(chosen, minlength=count)[units])
        table = jl.fit(formula, data.iloc[rows], inference={"covariance": "none"}, **keywords)
        estimates.append(table.coefficients.estimate)
    return np.std(estimates, axis=0, ddof=1)


BOOTSTRAP = {"covariance": "bootstrap", "draws": 20}


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        (MAIN, {}),
        ("k ~ x + g", {}),
        ("k ~ x + g", ORDINAL),
        ("apart ~ x + g", {"penalty": "firth"}),
    ],
)
def test_the_bootstrap_equals_refitting_resampled_rows(formula, keywords):
    expected = resampled_errors(formula, DATA, np.arange(len(DATA)), 20, **keywords)
    close(errors(formula, inference=BOOTSTRAP, **keywords), expected, rtol=1e-3)


def test_the_bootstrap_draws_whole_clusters():
    expected = resampled_errors(MAIN, DATA, np.unique(DATA.site, return_inverse=True)[1], 20)
    close(errors(MAIN, inference=BOOTSTRAP | {"cluster": "site"}), expected, rtol=1e-3)


def test_the_bootstrap_of_frequencies_is_that_of_repeated_rows():
    weighted = errors(MAIN, weights=FREQUENCY, inference=BOOTSTRAP)
    close(weighted, errors(MAIN, REPEATED, inference=BOOTSTRAP), rtol=1e-3)
    assert not np.allclose(weighted, errors(MAIN, REPEATED, inference=BOOTSTRAP | {"seed": 1}))


def test_enormous_frequencies_are_drawn_as_counts():
    data = DATA.assign(f=DATA.f * 10**6)
    drawn = errors(MAIN, data, weights=FREQUENCY, inference={"covariance": "bootstrap"})
    close(drawn, np.array(R["frequency"]["errors"]["HC0"]) / 1e3, rtol=0.2)


@pytest.fixture(scope="module")
def large():
    random = np.random.default_rng(1)
    data = pd.DataFrame(random.normal(size=(30_000, 30))).add_prefix("x")
    return data.assign(y=(random.random(len(data)) < expit(data.x0 - data.x1)) * 1)


def test_draws_that_reuse_the_hessian_equal_refits(large):
    expected = resampled_errors("y ~ .", large, np.arange(len(large)), 20)
    close(errors("y ~ .", large, inference=BOOTSTRAP), expected, rtol=1e-3)


@pytest.mark.parametrize("size", ["small", "large"])
def test_draws_that_lose_or_separate_a_level_are_counted_for_that_term_alone(size, large):
    data = (DATA[["y", "x", "u"]] if size == "small" else large).assign(rare=0.0)
    rows = [*np.flatnonzero(data.y == 1)[:1], *np.flatnonzero(data.y == 0)[:2]]
    data.loc[rows, "rare"] = 1.0
    model = jl.fit("y ~ .", data, inference=BOOTSTRAP)
    drawn = [np.random.default_rng([0, d]).integers(len(data), size=len(data)) for d in range(20)]
    lost = sum(not (rows[0] in draw and np.isin(rows[1:], draw).any()) for draw in drawn)
    *others, rare = model.tables["bootstrap"]["lost_draws"]
    assert (rare, sum(others)) == (lost, 0)
    assert model.coefficients.std_error.isna().tolist() == [False] * len(others) + [True]
    assert f"{lost} of 20 draws" in model.notes[-1].message


def test_the_bootstrap_of_a_separated_fit_serves_its_finite_terms():
    model = jl.fit("apart ~ x + g", DATA, inference={"covariance": "bootstrap"})
    close(model.coefficients.std_error, [*R["separated"]["HC0"], np.nan], rtol=0.2)
    assert [note.kind for note in model.notes] == ["separated"]


def test_too_few_clusters_give_a_note_and_no_joint_test():
    model = jl.fit(MAIN, DATA, inference={"covariance": "cluster", "cluster": "f"})
    assert "only 3 clusters" in model.notes[0].message
    assert model.statistics.lr_p_value is None


FIRTH, PROFILE = {"penalty": "firth"}, {"intervals": "profile"}
RIDGE, BOUNDS = {"penalty": {"kind": "ridge", "strength": 0.1}}, {"bounds": {"x": {"min": 0}}}


@pytest.mark.parametrize(
    ("keywords", "inference", "reason"),
    [
        ({"weights": SAMPLING}, PROFILE, "sampling weights"),
        ({}, PROFILE | {"covariance": "HC1"}, "covariance: HC1"),
        ({}, PROFILE | {"covariance": "none"}, "no intervals"),
        ({}, {"covariance": "none", "term_tests": True}, "no tests"),
        (FIRTH | {"weights": SAMPLING}, {}, "scale of the weights"),
        ({"weights": {"column": "w", "kind": "frequency"}}, BOOTSTRAP, "whole numbers"),
        ({}, {"covariance": "cluster", "cluster": "one"}, "at least two"),
        ({}, BOOTSTRAP | {"cluster": "one"}, "at least two"),
        ({}, {"draws": 500}, "only with `covariance: bootstrap`"),
        (RIDGE, PROFILE, "biases"),
        (RIDGE, BOOTSTRAP, "biases"),
        (RIDGE, {"covariance": "HC0"}, "biases"),
        (RIDGE, {"term_tests": True}, "biases"),
        (BOUNDS, PROFILE, "rest on a bound"),
        (BOUNDS, BOOTSTRAP, "rest on a bound"),
        (BOUNDS, {"term_tests": True}, "rest on a bound"),
        (CONDITIONAL, {"covariance": "HC3"}, "leverage"),
        (CONDITIONAL, {"effects": True}, "apart from its group"),
        (CONDITIONAL, {"diagnostics": True}, "share their group"),
    ],
)
def test_senseless_combinations_are_refused_with_the_reason(keywords, inference, reason):
    with pytest.raises(jl.InputError, match=reason):
        jl.fit("y ~ x + g", DATA.assign(one=1), inference=inference, **keywords)


def test_hc3_refuses_a_row_of_leverage_one():
    data = DATA.assign(alone=DATA.index == (DATA.events % DATA.m).argmax())
    with pytest.raises(jl.InputError, match="leverage is 1 in 1 row"):
        jl.fit("events ~ x + alone", data, trials="m", inference=covariance("HC3"))
