"""Partial proportional odds and the test of proportional odds, against R's ordinal and VGAM."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import chi2

import jaxlogit as jl
from jaxlogit.likelihoods import Likelihood, Parameter, ordinal
from tests.conftest import command
from tests.reference.inference import FREQUENCY, SAMPLING, close
from tests.reference.subgroups import DATA, FOUR, R

FORMULA = "four ~ x + log(u) + s + g"
CUTPOINTS = ["p|q", "q|r", "r|s"]


def fit(*terms, formula=FORMULA, rows=DATA, **keywords):
    return jl.fit(formula, rows, non_proportional=list(terms), **FOUR, **keywords)


@pytest.fixture(scope="module")
def partial():
    return fit("s", "g")


def test_estimates_are_those_of_clm_and_probabilities_those_of_vglm(partial):
    in_r = [("", cutpoint) for cutpoint in CUTPOINTS]
    in_r += [(cutpoint, term) for term in ("s", "g[T.b]", "g[T.c]") for cutpoint in CUTPOINTS]
    table = partial.coefficients.set_index(["class", "term"])
    assert len(table) == 14
    table = table.loc[[*in_r, ("", "x"), ("", "log(u)")]]
    close(table.estimate, R["partial"]["estimate"])
    close(table.std_error, R["partial"]["std_error"])
    close(table.odds_ratio[3:], np.exp(R["partial"]["estimate"][3:]))
    close(partial.log_likelihood, R["partial"]["log_likelihood"])
    close(partial.predict_proba(DATA[:5]), R["partial"]["probabilities"])
    counts = DATA.four.value_counts()
    close(partial.statistics.null_log_likelihood, counts @ np.log(counts / len(DATA)))


def test_it_saves_and_its_equations_give_its_probabilities(partial, tmp_path):
    partial.save(tmp_path / "model.json")
    loaded, row = jl.load(tmp_path / "model.json"), DATA.iloc[1]
    close(loaded.predict_proba(DATA), partial.predict_proba(DATA))
    assert loaded.summary() == partial.summary()
    values = {
        "x": row.x,
        "u": row.u,
        "s": row.s,
        "log": np.log,
        "b": row.g == "b",
        "c": row.g == "c",
    }
    lines = loaded.equations(12).replace("g[T.b]", "b").replace("g[T.c]", "c").splitlines()[-3:]
    log_odds = [eval(line.rpartition(" = ")[2], values) for line in lines]
    close(expit(log_odds), np.cumsum(R["partial"]["probabilities"][1])[:3])


def test_one_category_that_varies_gives_each_level_its_own_proportions():
    model = fit("g", formula="four ~ g")
    shares = pd.crosstab(DATA.g, DATA.four, normalize="index")
    close(model.risks("g").risk, shares.T.to_numpy().ravel())
    above = logit(1 - shares.cumsum(axis=1).iloc[:, :3])
    close(model.contrast("q|r[g[T.b]]").estimate, above.q["b"] - above.q["a"])
    table = model.table(crude=True).to_frame().loc["four above q", "g", "b"]
    assert table["Crude: Odds ratio (95% CI)"] == table["Adjusted: Odds ratio (95% CI)"]


def test_it_is_tested_against_the_models_that_it_contains(partial):
    for smaller, df, expected in ((fit(), 6, "against_plain"), (fit("s"), 4, "against_s")):
        test = smaller.nested_test(partial)
        close([test.df, test.statistic], [df, R["partial"][expected]])
    with pytest.raises(jl.InputError, match=r"not nested.*'x'"):
        partial.nested_test(fit("x"))
    with pytest.raises(jl.InputError, match="different likelihoods"):
        partial.nested_test(jl.fit(FORMULA, DATA))


def test_score_tests_are_those_of_vglms_derivatives_and_are_in_the_summary():
    model = fit()
    table = model.proportional_odds()
    assert table.term.tolist() == ["x", "log(u)", "s", "g", "(all)"]
    close(table.statistic, R["scores"])
    close(table.p_value, chi2.sf(R["scores"], [2, 2, 2, 4, 10]))
    assert "Tests of proportional odds" in model.summary()
    assert "proportional_odds" not in model.tables  # the fit did not wait for them
    close(fit("s").proportional_odds().set_index("term").statistic["g"], R["score_given_s"])


def test_score_tests_follow_frequencies_offsets_aliased_columns_and_large_means():
    rows = DATA.assign(year=DATA.x + 1e6, twice=2 * DATA.s, half=DATA.x / 2)
    weighted = fit(formula="four ~ year + s + twice", rows=rows, weights=FREQUENCY, offset="half")
    repeated = fit(formula="four ~ x + s", rows=rows.loc[rows.index.repeat(rows.f)])
    table = weighted.proportional_odds().set_index("term")
    close(table.statistic.drop("twice"), repeated.proportional_odds().statistic)
    assert "aliased" in table.reason["twice"]


@pytest.mark.parametrize(
    "keywords",
    [
        {"weights": SAMPLING},
        {"inference": {"covariance": "cluster", "cluster": "site"}},
        {"weights": SAMPLING, "inference": {"survey": {"psu": "site"}}},
    ],
)
def test_where_the_likelihood_is_in_doubt_the_test_is_a_wald_test_on_request(keywords):
    model, larger = fit(**keywords), fit("s", **keywords)
    assert "proportional odds" not in model.summary()
    expected = larger.wald_test("p|q[s] = q|r[s]", "p|q[s] = r|s[s]")
    found = model.proportional_odds().set_index("term").loc["s"]
    close([found.statistic, found.p_value], [expected.statistic, expected.p_value])
    close(model.nested_test(larger).p_value, expected.p_value)


def test_a_penalised_fit_has_no_test():
    model = fit(penalty={"kind": "ridge", "strength": 0.1})
    assert "proportional odds" not in model.summary()
    with pytest.raises(jl.InputError, match="no valid tests"):
        model.proportional_odds()
    close(
        fit("s", penalty={"kind": "ridge", "strength": 1e-11}).log_likelihood,
        fit("s").log_likelihood,
    )


def test_cutpoints_that_cross_are_counted_and_predictions_stay_probabilities():
    model = fit("x")
    (note,) = [note for note in model.notes if note.kind == "crossing"]
    table = model.coefficients.set_index(["class", "term"]).estimate
    own = [table["", cutpoint] - table[cutpoint, "x"] * DATA.x for cutpoint in CUTPOINTS]
    assert note.n_rows == (np.diff(own, axis=0) < 0).any(axis=0).sum()
    probabilities = model.predict_proba(pd.concat([DATA, DATA.assign(x=DATA.x * 5)]))
    assert (probabilities >= 0).all()
    close(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("lacking", ["p", "s"])
def test_a_level_that_lacks_an_outer_class_is_separated_and_keeps_its_proportions(lacking):
    rows = DATA[(DATA.g != "b") | (DATA.four != lacking)]
    model = fit("g", formula="four ~ g", rows=rows)
    assert (model.coefficients.status == "separated").sum() == 1
    shares = pd.crosstab(rows.g, rows.four, normalize="index")
    close(model.predict_proba({"g": ["a", "b", "c"]}), shares)


@pytest.mark.parametrize(
    ("formula", "rows", "keywords", "reason"),
    [
        (FORMULA, DATA, FOUR | {"non_proportional": "gg"}, "no term 'gg'. Did you mean 'g'"),
        ("four ~ g", DATA, {"non_proportional": "g"}, "likelihood: ordinal"),
        ("y ~ g", DATA, {"likelihood": "ordinal", "non_proportional": "g"}, "one cutpoint"),
        ("four ~ g + (1 | site)", DATA, FOUR | {"non_proportional": "g"}, "random effects"),
        (
            FORMULA,
            DATA[(DATA.g != "b") | (DATA.k != "q")],
            FOUR | {"non_proportional": "g"},
            "none of a class",
        ),
    ],
)
def test_what_is_refused(formula, rows, keywords, reason):
    with pytest.raises(jl.InputError, match=reason):
        jl.fit(formula, rows, **keywords)


def test_a_run_with_folds_writes_the_tests(tmp_path):
    DATA.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "job.yaml").write_text(
        f"data: {{path: rows.csv}}\nmodel: {{formula: {FORMULA}, likelihood: ordinal, "
        "order: [p, q, r, s], non_proportional: s}\nsplit: {kind: kfold, folds: 2}\n"
    )
    done = command("run", tmp_path / "job.yaml", "--out", tmp_path / "run")
    assert (done.returncode, "lacks" in done.stderr) == (0, False)
    tests = pd.read_csv(tmp_path / "run/proportional_odds.csv", index_col="term")
    close(tests.statistic["g"], R["score_given_s"])


def scaled(eta, y, cutpoints):
    scale = jnp.exp(-eta[1])
    return ordinal(eta[:1] * scale, y, cutpoints * scale)


def test_a_likelihood_with_a_further_predictor_contains_the_one_without():
    own = Likelihood(scaled, outcomes="ordered", predictors="scale", parameters=ordinal.parameters)
    larger = jl.fit(
        FORMULA, DATA, likelihood=own, order=FOUR["order"], predictors={"scale": "~ 0 + x"}
    )
    test = larger.nested_test(fit())
    close([test.df, test.statistic], [1, R["scale"]])


def skewed(eta, y, power):
    log_p = power * jax.nn.log_sigmoid(eta[0])
    return jnp.where(y == 1, log_p, jax.nn.log1mexp(-log_p))


def guessing(eta, y, floor):
    log_miss = jnp.log1p(-floor) + jax.nn.log_sigmoid(-eta[0])
    return jnp.where(y == 1, jnp.log(floor + (1 - floor) * jax.nn.sigmoid(eta[0])), log_miss)


@pytest.mark.parametrize(
    ("function", "parameter", "share"),
    [
        (skewed, Parameter("power", 2.0, "positive"), 1),
        (guessing, Parameter("floor", 0.1, "unit"), 0.5),
    ],
)
def test_a_likelihood_with_a_further_parameter_contains_the_logit(function, parameter, share):
    random = np.random.default_rng(3)
    x = random.normal(size=2000)
    rows = {"x": x, "y": random.random(2000) < 0.1 + 0.9 * expit(3 * x - 1)}
    larger = jl.fit("y ~ x", rows, likelihood=Likelihood(function, parameters=[parameter]))
    smaller = jl.fit("y ~ x", rows)
    test, statistic = (
        larger.nested_test(smaller),
        2 * (larger.log_likelihood - smaller.log_likelihood),
    )
    np.testing.assert_allclose(
        [test.df, test.p_value], [1, share * chi2.sf(statistic, 1)], rtol=1e-6
    )
    with pytest.raises(jl.InputError, match="not nested"):
        larger.nested_test(jl.fit("y ~ x", rows, likelihood="probit"))
