"""Profile intervals, Firth's penalty, tests, contrasts and diagnostics."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit, xlogy
from scipy.stats import chi2

import jaxlogit as jl
from jaxlogit.core.firth import Firth
from jaxlogit.core.objective import NegativeLogLikelihood
from jaxlogit.inference.profile import Profile
from jaxlogit.likelihoods import Likelihood, Parameter
from tests.conftest import command
from tests.reference.inference import (
    CONDITIONAL,
    CROSSED,
    DATA,
    FREQUENCY,
    MAIN,
    ORDINAL,
    REPEATED,
    R,
    close,
)

PROFILE, LIMITS = {"intervals": "profile"}, ["ci_low", "ci_high"]
ROW_FIGURES = ["deviance_residual", "pearson_residual", "leverage", "cooks_distance"]


def giving_up(profile, function, z, theta):
    yield theta


@pytest.fixture(params=["fresh Hessians", "one Hessian", "bracketing", "shared passes"])
def each_route(request):
    """Send small data down the routes that large or awkward data take."""
    patch = {
        "fresh Hessians": mock.patch.dict({}),
        "one Hessian": mock.patch.object(NegativeLogLikelihood, "hessian_cost", 3.0),
        "bracketing": mock.patch.object(Profile, "_walk", giving_up),
        "shared passes": mock.patch.object(Firth, "points_at_once", 8),
    }
    with patch[request.param]:
        yield


@pytest.mark.parametrize(
    ("name", "formula"),
    [("plain", MAIN), ("multinomial", "k ~ x + g"), ("separated", "apart ~ x + g")],
)
def test_profile_limits_are_those_of_r(name, formula, each_route):
    table = jl.fit(formula, DATA, inference=PROFILE).coefficients
    close(table[table.status == "ok"][LIMITS], R[name]["profile"], atol=2e-6)
    assert table[table.status != "ok"][LIMITS].isna().all(axis=None)


def test_firth_has_penalised_intervals_and_tests_by_default(each_route):
    model, expected = jl.fit("apart ~ x + g", DATA, penalty="firth"), R["firth"]["apart"]
    for column in ("estimate", "std_error"):
        close(model.coefficients[column], expected[column])
    close(model.coefficients.p_value, expected["p_value"], rtol=1e-5, atol=0)
    close(model.coefficients[LIMITS], expected["profile"], atol=2e-6)
    close(model.term_tests().statistic, expected["terms"])
    close(model.statistics.lr_statistic, expected["overall"])
    smaller = jl.fit("apart ~ x", DATA, penalty="firth")
    close(model.nested_test(smaller).statistic, expected["terms"][1])


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("k ~ x + g", {"weights": FREQUENCY}),
        ("y ~ I(m + 2015) + I((m + 2015)**2) + x:g + I(2 * m)", {"offset": "x"}),
    ],
)
def test_firth_profiles_that_share_passes_equal_those_that_do_not(formula, keywords):
    alone = jl.fit(formula, DATA, penalty="firth", **keywords).coefficients
    with mock.patch.object(Firth, "points_at_once", 8):
        shared = jl.fit(formula, DATA, penalty="firth", **keywords).coefficients
    close(shared[[*LIMITS, "p_value"]], alone[[*LIMITS, "p_value"]])


@pytest.mark.parametrize(
    ("name", "formula", "keywords"),
    [
        ("frequency", "y ~ x + g", {"weights": FREQUENCY}),
        ("trials", "events ~ x + g", {"trials": "m"}),
        ("offset", "y ~ x + g", {"offset": "o"}),
        ("multinomial", "k ~ x + g", {}),
    ],
)
def test_firth_is_as_in_brglm2(name, formula, keywords):
    table = jl.fit(formula, DATA, penalty="firth", **keywords).coefficients
    for column, expected in R["firth"][name].items():
        close(table[column], expected)
    assert ((table.ci_low > 0) | (table.ci_high < 0)).equals(table.p_value < 0.05)


@pytest.mark.parametrize(("events", "n", "level"), [(1, 200, 0.95), (1, 3, 0.9999), (0, 9, 0.99)])
def test_the_profile_of_one_proportion_has_its_closed_form(events, n, level):
    added, data = 0.5 * (events == 0), pd.DataFrame({"events": [events], "n": [n]})

    def log_likelihood(eta):  # Firth's penalty adds a half to each count
        return xlogy(events + added, expit(eta)) + xlogy(n - events + added, expit(-eta))

    best = logit((events + added) / (n + 2 * added))
    target = log_likelihood(best) - chi2.ppf(level, 1) / 2
    expected = [brentq(lambda e: log_likelihood(e) - target, best, end) for end in (-30, 30)]
    # The second row only supplies the other class.
    data = pd.concat([data.assign(g="a"), pd.DataFrame({"events": [1], "n": [2], "g": "b"})])
    keywords = {"penalty": "firth" if added else None, "inference": PROFILE | {"level": level}}
    close(jl.fit("events ~ g", data, trials="n", **keywords).coefficients[LIMITS].iloc[0], expected)


def test_a_profile_limit_is_where_an_offset_costs_the_quantile():
    for formula, keywords in [("k ~ x + g", ORDINAL), ("chosen ~ x + g", CONDITIONAL)]:
        model = jl.fit(formula, DATA, inference=PROFILE, **keywords)
        data = DATA.assign(held=DATA.x * model.coefficients.ci_high[0])
        held = jl.fit(formula.replace("x + ", ""), data, offset="held", **keywords)
        close(2 * (model.log_likelihood - held.log_likelihood), chi2.ppf(0.95, 1))


def floored(eta, y, floor):
    chance = floor + (1 - floor) * jax.nn.sigmoid(eta[0])
    return jnp.log(jnp.where(y == 1, chance, 1 - chance))


@pytest.mark.parametrize(("seed", "status", "floor_limit"), [(1, "ok", 0), (2, "bound", np.nan)])
def test_a_profile_stays_within_the_range_of_a_parameter(seed, status, floor_limit):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(size=400)})
    data["y"] = random.random(400) < 0.08 + 0.92 * expit(1.5 * data.x)
    likelihood = Likelihood(floored, parameters=Parameter("floor", 0.05, "unit"))
    model = jl.fit("y ~ x", data, likelihood=likelihood, inference=PROFILE)
    _, slope, floor = model.coefficients.itertuples()
    assert floor.status == status
    close(floor.ci_low, floor_limit)
    for limit, floor_status in ((slope.ci_low, "bound"), (slope.ci_high, "ok")):
        held = jl.fit("y ~ 1", data.assign(o=data.x * limit), offset="o", likelihood=likelihood)
        assert held.coefficients.status[1] == floor_status
        close(2 * (model.log_likelihood - held.log_likelihood), chi2.ppf(0.95, 1))


def test_frequency_weights_equal_repeated_rows_in_profiles_and_tests():
    keywords = {"penalty": "firth", "inference": {"term_tests": True}}
    weighted = jl.fit(CROSSED, DATA, weights=FREQUENCY, **keywords)
    repeated = jl.fit(CROSSED, REPEATED, **keywords)
    close(weighted.coefficients[LIMITS], repeated.coefficients[LIMITS])
    close(weighted.term_tests().statistic, repeated.term_tests().statistic)


@pytest.mark.parametrize(
    ("formula", "keywords", "expected"),
    [
        (CROSSED, {}, R["tests"]["ratio"]),
        (CROSSED, {"inference": {"covariance": "HC1"}}, R["tests"]["wald"]),
        ("k ~ x + g", {}, R["multinomial"]["ratio"]),
        ("apart ~ x + g", {}, R["tests"]["separated"]),
        ("chosen ~ x + g", CONDITIONAL, R["conditional"]["ratio"]),
    ],
)
def test_term_tests_are_type_two(formula, keywords, expected):
    table = jl.fit(formula, DATA, **keywords).term_tests()
    close(table.statistic, expected)
    close(table.p_value, chi2.sf(expected, table.df), rtol=1e-4)
    if formula == CROSSED:
        assert table.df.tolist() == R["tests"]["df"]


def test_a_term_that_others_can_replace_has_no_test():
    table = jl.fit("y ~ x + g + twice", DATA.assign(twice=2 * DATA.x)).term_tests()
    assert table.df.tolist() == [0, 2, 0]
    close(table.statistic, [np.nan, jl.fit("y ~ x + g", DATA).term_tests().statistic[1], np.nan])


def test_a_separated_term_has_no_wald_test():
    table = jl.fit("apart ~ x + g", DATA, inference={"covariance": "HC0"}).term_tests()
    assert table.statistic.isna().tolist() == [False, True]


def test_contrasts_are_those_of_car():
    model = jl.fit(MAIN, DATA)
    table = model.contrast("g[T.b] - g[T.c]", {"g[T.b]": 1, "g[T.c]": -1}, "`g[T.b]`==g[T.c]")
    close(table[["estimate", "std_error"]], [R["tests"]["contrast"]] * 3)
    test = model.wald_test("g[T.b] = g[T.c]", "x + 2 * s = 1")
    close([test.df, test.statistic], [2, R["tests"]["joint"]])


def test_contrasts_name_interactions_transforms_and_classes():
    b = (model := jl.fit(CROSSED, DATA)).coefficients.set_index("term").estimate
    expected = b["x"] + b["x:g[T.b]"] / 2 - 1e-1 * b["log(u)"] + 1
    close(model.contrast("x + x:g[T.b]/2 - 1e-1*log(u) = -1").estimate, expected)
    other_baseline = jl.fit("k ~ x + g", DATA, baseline="q").coefficients.iloc[-1]
    found = jl.fit("k ~ x + g", DATA).contrast("r[g[T.c]] - q[g[T.c]]").iloc[0]
    close([found.estimate, found.p_value], [other_baseline.estimate, other_baseline.p_value])


@pytest.mark.parametrize(
    ("contrasts", "reason"),
    [
        (["abs(x)"], "not a linear combination"),
        (["x - x"], "not a linear combination"),
        (["xx"], "Did you mean 'x'"),
        (["g[T.z]"], r"which are .*g\[T.b\]"),
        (["g[T.c]"], "aliased or separated"),
        (["x", "2 * x"], "follows from the others"),
        ([], "at least one"),
    ],
)
def test_bad_contrasts_are_refused(contrasts, reason):
    with pytest.raises(jl.InputError, match=reason):
        jl.fit("apart ~ x + g", DATA).wald_test(*contrasts)


def test_nesting_goes_by_what_the_columns_span():
    larger, smaller = jl.fit(MAIN, DATA), jl.fit("y ~ I(x + s)", DATA)
    assert larger.nested_test(smaller) == smaller.nested_test(larger)
    test = larger.nested_test(smaller)
    close([test.df, test.statistic], [4, R["tests"]["nested"]])
    robust = jl.fit(MAIN, DATA, inference={"covariance": "HC0"})
    test = robust.nested_test(jl.fit("y ~ I(x + s)", DATA, inference={"covariance": "HC0"}))
    close(test.statistic, robust.wald_test("x = s", "log(u)", "g[T.b]", "g[T.c]").statistic)


@pytest.mark.parametrize("keywords", [{}, ORDINAL, ORDINAL | {"inference": {"covariance": "HC0"}}])
def test_a_nested_test_of_one_term_is_its_term_test(keywords):
    larger = jl.fit("k ~ x + g", DATA, **keywords)
    test = larger.nested_test(jl.fit("k ~ x", DATA, **keywords))
    close([test.df, test.statistic], larger.term_tests()[["df", "statistic"]].iloc[1])


@pytest.mark.parametrize(
    ("formula", "data", "keywords", "reason"),
    [
        ("y ~ u", DATA, {}, "not nested.*'u'"),
        ("y ~ x", DATA[1:], {}, "numbers of fitted rows"),
        ("y ~ x", DATA[::-1], {}, "outcomes"),
        ("y ~ x", DATA, {"offset": "o"}, "offsets"),
        ("y ~ x", DATA, {"likelihood": "probit"}, "likelihoods"),
        (MAIN, DATA, {}, "same model"),
    ],
)
def test_models_that_are_not_nested_are_refused(formula, data, keywords, reason):
    with pytest.raises(jl.InputError, match=reason):
        jl.fit(MAIN, DATA).nested_test(jl.fit(formula, data, **keywords))


def test_residuals_and_influence_are_those_of_r():
    trials = jl.fit(MAIN.replace("y", "events"), DATA, trials="m")
    for name, model in (("plain", jl.fit(MAIN, DATA)), ("trials", trials)):
        close(model.diagnostics()[ROW_FIGURES].T, [R[name][figure] for figure in ROW_FIGURES])
    weighted = jl.fit(MAIN, DATA, weights=FREQUENCY).diagnostics()[ROW_FIGURES]
    close(weighted.loc[REPEATED.index], jl.fit(MAIN, REPEATED).diagnostics()[ROW_FIGURES])


@pytest.mark.parametrize(("name", "keywords"), [("multinomial", {}), ("ordinal", ORDINAL)])
def test_diagnostics_of_several_classes(name, keywords):
    model = jl.fit("k ~ x + g", DATA, **keywords)
    table = model.diagnostics()
    close(table.cooks_distance, R[name]["cooks_distance"], rtol=1e-5)
    close(table.leverage.sum(), model.statistics.n_coefficients)
    close((table.deviance_residual**2).sum(), model.statistics.deviance)


def test_separated_rows_have_no_residual_and_dropped_rows_no_line():
    table = jl.fit("apart ~ x + g", DATA.assign(x=DATA.x.mask(DATA.index == 3))).diagnostics()
    assert table.row.tolist() == [1, 2, 3, *range(5, 241)]
    close(table[DATA.g.to_numpy()[table.row - 1] == "c"][ROW_FIGURES], 0)
    close(table.leverage.sum(), 3)


def test_variance_inflation_is_that_of_car():
    table = jl.fit(MAIN, DATA).variance_inflation()
    close(table[["gvif", "df", "error_inflation"]], R["plain"]["vif"])


def test_events_per_coefficient_counts_the_rarest_class_and_the_slopes():
    statistics = jl.fit("k ~ x + g", DATA, weights=FREQUENCY).statistics
    close(statistics.events_per_coefficient, REPEATED.k.value_counts().min() / 6)


def test_a_config_writes_each_table_and_the_saved_model_keeps_them(tmp_path):
    DATA.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "job.yaml").write_text(
        f"data: {{path: rows.csv}}\nmodel: {{formula: {MAIN}}}\nreport: false\n"
        "inference: {effects: true, term_tests: true, diagnostics: true, "
        "contrasts: ['g[T.b] - g[T.c]']}\n"
    )
    run = tmp_path / "run"
    assert command("run", tmp_path / "job.yaml", "--out", run).returncode == 0
    close(pd.read_csv(run / "contrasts.csv").estimate, R["tests"]["contrast"][0])
    worst = pd.read_csv(run / "influential_rows.csv").row[0]
    assert worst == np.argmax(R["plain"]["cooks_distance"]) + 1
    loaded, fitted = jl.load(run), jl.fit(MAIN, DATA)
    for method in ("effects", "risks", "term_tests", "variance_inflation"):
        pd.testing.assert_frame_equal(getattr(loaded, method)(), getattr(fitted, method)())
    assert loaded.variables == fitted.variables == ["x", "u", "g", "s"]
    with pytest.raises(jl.InputError, match="training rows"):
        loaded.diagnostics()


@pytest.mark.parametrize("seed", [8, 19, 44])  # each has a second ridge
def test_a_firth_limit_lies_on_the_highest_ridge(seed):
    random = np.random.default_rng(seed)
    X = np.column_stack([np.ones(14), random.normal(size=14).round(1)])
    y = (random.logistic(size=14) < 6 * X[:, 1]).astype(int)
    table = jl.fit_arrays(X[:, 1], y, penalty="firth").coefficients

    def penalised(betas):
        eta = betas @ X.T
        information = np.einsum("...n,na,nb->...ab", expit(eta) * expit(-eta), X, X)
        return (y * eta - np.logaddexp(0, eta)).sum(-1) + np.linalg.slogdet(information)[1] / 2

    best, grid = penalised(table.estimate.to_numpy()), np.linspace(-60, 60, 24_001)
    for place, limits in enumerate(table[LIMITS].to_numpy()):
        for limit in limits:
            highest = penalised(np.insert(grid[:, None], place, limit, axis=1)).max()
            assert 2 * (best - highest) == pytest.approx(chi2.ppf(0.95, 1), abs=2e-3)
