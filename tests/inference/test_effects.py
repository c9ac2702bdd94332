"""Effects, adjusted risks and intervals on predictions."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxlogit as jl
from jaxlogit.inference.effects.tables import Effects
from jaxlogit.likelihoods import Likelihood, logit
from jaxlogit.model.model import result_of
from tests.reference.inference import (
    CROSSED,
    DATA,
    FREQUENCY,
    MAIN,
    ORDINAL,
    REPEATED,
    SAMPLING,
    R,
    close,
)

FIGURES = ["estimate", "std_error"]


def agrees(table, expected):
    close(table[FIGURES].T, [expected[name] for name in FIGURES], rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "keywords", "expected"),
    [
        (CROSSED, {}, R["effects"]["plain"]),
        (CROSSED, {"offset": "o"}, R["effects"]["offset"]),
        (CROSSED, {"weights": SAMPLING}, R["effects"]["sampling"]),
        ("k ~ x + g", {}, R["multinomial"]["effects"]),
        ("k ~ x + g", {"baseline": "r"}, R["multinomial"]["effects"]),
        ("k ~ x + g", ORDINAL, R["ordinal"]["effects"]),
    ],
)
def test_effects_are_those_of_numerical_derivatives_in_r(formula, keywords, expected):
    agrees(jl.fit(formula, DATA, **keywords).effects(), expected)


def test_effects_are_listed_by_class_variable_and_level():
    table = jl.fit("k ~ x + g + s", DATA, encodings={"g": {"reference": "b"}}).effects()
    keys = [("x", ""), ("g", "a"), ("g", "c"), ("s", "1")]
    assert table.iloc[:, :3].to_numpy().tolist() == [[c, *key] for c in "pqr" for key in keys]


def test_frequency_weights_equal_repeated_rows_over_many_slices():
    expected = jl.fit(CROSSED, pd.concat([REPEATED] * 80)).effects()
    found = jl.fit(CROSSED, DATA.assign(f=DATA.f * 80), weights=FREQUENCY).effects()
    close(found[FIGURES], expected[FIGURES])


def shifted(model, name, data=DATA, step=1e-5):
    up, down = (model.predict_proba(data.assign(**{name: data[name] + h})) for h in (step, -step))
    return (up - down)[:, -1].mean() / (2 * step)


def changed(model, name, value, reference, data=DATA):
    after, before = (model.predict_proba(data.assign(**{name: v})) for v in (value, reference))
    return (after - before)[:, -1].mean()


def test_effects_pass_through_derived_columns():
    derive = {"square": "x ** 2", "share": "u / (w + 1)", "tier": "where(u > 3, 'high', 'low')"}
    model = jl.fit("y ~ x + square + share + sqrt(u) + tier", DATA, derive=derive)
    assert model.variables == ["x", "share", "u"]
    off_the_step = DATA.assign(u=DATA.u.replace(3, 3 - 1e-4))
    expected = [shifted(model, "x"), shifted(model, "u", off_the_step)]
    close(model.effects().estimate[[0, 2]], expected)


def test_a_derived_column_may_take_the_name_of_its_source():
    found = jl.fit("y ~ u", DATA, derive={"u": "log(u)"}).effects()
    close(found[FIGURES], jl.fit("y ~ u", DATA.assign(u=np.log(DATA.u))).effects()[FIGURES])


def test_numbers_as_categories_and_steps_get_changes_not_slopes():
    model = jl.fit("y ~ C(f) + I(x > 0) + I(g == 'b') + flag", DATA.assign(flag=DATA.s == 1))
    data, table = DATA.assign(flag=DATA.s == 1), model.effects()
    assert table.variable.tolist() == ["f", "f", "I(x > 0)", "g", "g", "flag"]
    assert table.level.tolist() == ["2", "3", "1", "b", "c", "True"]
    moves = [("f", 2, 1), ("f", 3, 1), ("x", 1, -1), ("g", "b", "a"), ("g", "c", "a")]
    close(table.estimate, [changed(model, *move, data) for move in [*moves, ("flag", True, False)]])


def test_an_interaction_without_its_margins_has_the_effects_of_the_same_model_with_them():
    found, expected = (jl.fit(f"y ~ x + g{sign}C(s)", DATA).effects() for sign in ":*")
    close(found[FIGURES], expected[FIGURES])


def effects_over(model, batches):
    result = result_of(model)
    return Effects(result.training, batches, result.scorer, result.estimates)


def test_a_model_alone_gives_effects_over_any_of_its_rows():
    model = jl.fit("apart ~ x + g", DATA)
    curve = pd.DataFrame(effects_over(model, result_of(model).training.batches).curve("x", None))
    pd.testing.assert_frame_equal(curve, model.effect_curve("x"))
    some = effects_over(model, [result_of(model).training.batches[0].take(np.arange(9))]).curve(
        "x", [2]
    )
    close(some["estimate"], model.predict_proba(DATA[:9].assign(x=2))[:, 1].mean())


GAPS = DATA.assign(u=DATA.u.mask(DATA.index % 9 == 0), g=DATA.g.mask(DATA.index % 11 == 0))


@pytest.mark.parametrize(
    "encoding",
    [
        {"kind": "spline", "missing": "median"},
        {"kind": "standardize", "missing": "mean"},
        {"missing": "indicator"},
    ],
)
def test_slopes_pass_through_encodings_and_filled_values(encoding):
    derive = {"root": "sqrt(u)"}
    model = jl.fit("y ~ u * s + root + x", GAPS, derive=derive, encodings={"u": encoding})
    assert model.variables == ["u", "s", "x"]
    expected = [shifted(model, "u", GAPS), changed(model, "s", 1, 0, GAPS)]
    close(model.effects().estimate[:2], expected)


def test_bins_pooled_levels_and_missing_levels_have_effects():
    encodings = {
        "u": {"kind": "bins", "edges": [2, 4], "missing": "level"},
        "g": {"missing": "level"},
        "m": {"kind": "dummy", "min_count": int(DATA.m.value_counts().median()) + 1},
    }
    model = jl.fit("y ~ u + g + m", GAPS, encodings=encodings)
    table, rarest = model.effects().set_index("variable"), DATA.m.value_counts().index[-1]
    close(table.estimate["u"], [changed(model, "u", v, 1, GAPS) for v in (3, 5, np.nan)])
    close(table.estimate["g"], [changed(model, "g", v, "a", GAPS) for v in ("b", "c", None)])
    reference = int(model.risks("m").level[0])
    assert table.level.iloc[-1] == "(other)"
    close(table.estimate.iloc[-1], changed(model, "m", rarest, reference, GAPS))


@pytest.mark.parametrize("kind", ["woe", "target"])
def test_supervised_terms_have_effects_and_no_p_values(kind):
    model = jl.fit("y ~ x + g", DATA, encodings={"g": {"kind": kind}})
    table = model.effects()
    close(table.estimate[1:], [changed(model, "g", level, "a") for level in "bc"])
    assert table.p_value.isna().tolist() == [False, True, True]
    assert model.term_tests().p_value.isna().tolist() == [False, True]


def test_shrunk_and_bounded_effects_have_no_errors():
    model = jl.fit("k ~ x + g", DATA, penalty={"kind": "ridge", "strength": 0.05})
    table = model.effects()
    close(table.estimate[-3:-1], [shifted(model, "x"), changed(model, "g", "b", "a")])
    assert table.std_error.isna().all()
    for inference in ({}, {"effects": True}):
        bounded = jl.fit("y ~ x + u", DATA, bounds={"x": {"max": 0}}, inference=inference)
        expected = [[0, np.nan], jl.fit("y ~ u", DATA).effects()[FIGURES].iloc[0]]
        close(bounded.effects()[FIGURES], expected)


def scaled_logit(eta, y, exposure):
    return logit(eta[:1] * jnp.exp(-eta[1]) + exposure, y)


def test_a_users_likelihood_with_two_predictors_and_row_data():
    likelihood = Likelihood(scaled_logit, predictors=("scale",), columns=("exposure",))
    keywords = {"likelihood": likelihood, "predictors": {"scale": "~ 0 + u"}, "columns": ["o"]}
    model = jl.fit("y ~ x + u", DATA, **keywords)
    close(model.effects().estimate, [shifted(model, "x"), shifted(model, "u")])
    assert model.term_tests().term.tolist() == ["x", "u", "u (scale)"]
    smaller = jl.fit("y ~ x", DATA, **keywords)
    close(model.nested_test(smaller).statistic, model.term_tests().statistic[1])
    close(model.diagnostics().leverage.sum(), 4)


def test_streamed_rows_give_the_same_inference():
    data = pd.concat([DATA] * 10, ignore_index=True)
    inference = {"covariance": "bootstrap", "draws": 20, "cluster": "site", "effects": True}
    held, streamed = (
        jl.fit(MAIN, data, inference=inference, solver={"memory_limit": limit})
        for limit in (None, "30KB")
    )
    assert streamed.statistics.streamed
    close(streamed.effects()[FIGURES], held.effects()[FIGURES])
    close(streamed.diagnostics(), held.diagnostics())


@pytest.mark.parametrize("covariance", ["model", "HC0"])
def test_powers_of_a_year_give_the_results_of_centred_powers(covariance, tmp_path):
    formula, inference = "y ~ m + I(m ** 2) + I(m ** 3) + s", {"covariance": covariance}
    years = DATA.assign(m=DATA.m + 2015)
    found, expected = (jl.fit(formula, data, inference=inference) for data in (years, DATA))
    near = partial(close, rtol=1e-5)
    near(found.effects()[FIGURES], expected.effects()[FIGURES])
    near(found.predict_interval(years)[FIGURES], expected.predict_interval(DATA)[FIGURES])
    near(found.statistics.lr_statistic, expected.statistics.lr_statistic)
    near(found.variance_inflation().gvif[3], expected.variance_inflation().gvif[3])
    found.save(tmp_path / "model.json")
    loaded = jl.load(tmp_path / "model.json")
    near(loaded.predict_interval(years)[FIGURES], expected.predict_interval(DATA)[FIGURES])


def test_the_effects_of_counts_are_those_of_their_trials():
    cases = DATA.loc[DATA.index.repeat(DATA.m)]
    cases = cases.assign(y=(cases.groupby(level=0).cumcount() < cases.events).astype(int))
    counted, single = jl.fit("events ~ x * g", DATA, trials="m"), jl.fit("y ~ x * g", cases)
    close(counted.effects()[FIGURES], single.effects()[FIGURES])
    close(counted.risks()[["risk", "risk_std_error"]], single.risks()[["risk", "risk_std_error"]])


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_matrix])
def test_arrays_have_the_effects_of_the_same_formula(form):
    model = jl.fit_arrays(form(DATA[["x", "s", "u"]].to_numpy()), DATA.y, names=["x", "s", "u"])
    expected = jl.fit("y ~ x + s + u", DATA)
    pd.testing.assert_frame_equal(model.effects(), expected.effects())
    pd.testing.assert_frame_equal(model.effect_curve("u"), expected.effect_curve("u"))


def test_a_separated_level_has_its_limiting_effect_and_no_error():
    model, expected = jl.fit("apart ~ x + g", DATA), R["separated"]["effects"]
    agrees(model.effects(), expected | {"std_error": [*expected["std_error"][:2], np.nan]})
    # With the separated level as the reference, the intercept is infinite too.
    other = jl.fit("apart ~ x + g", DATA, encodings={"g": {"reference": "c"}}).effects()
    close(other[FIGURES].iloc[0], model.effects()[FIGURES].iloc[0])
    assert other.std_error[1:].isna().all()


def test_one_separated_class_leaves_the_others_their_effects():
    data = DATA.assign(k=DATA.k.mask((DATA.g == "c") & (DATA.k == "r"), "p"))
    model = jl.fit("k ~ x + g", data)
    table = model.effects().query("`class` == 'r'")
    moves = [changed(model, "g", level, "a", data) for level in "bc"]
    close(table.estimate, [shifted(model, "x", data), *moves])
    assert table.std_error.isna().tolist() == [False, False, True]


def test_neither_of_two_aliased_variables_has_an_effect():
    table = jl.fit("y ~ x + twice + u", DATA.assign(twice=2 * DATA.x)).effects()
    unaffected = jl.fit("y ~ x + u", DATA).effects()[FIGURES].iloc[1]
    close(table[FIGURES], [[np.nan] * 2, [np.nan] * 2, unaffected])
    assert table.not_estimable.tolist() == [len(DATA), len(DATA), 0]


def test_risks_their_differences_and_their_ratios():
    model, expected = jl.fit(CROSSED, DATA), R["effects"]
    table = model.risks("g")
    pd.testing.assert_frame_equal(table, model.risks()[:3])
    close(table[["risk", "risk_std_error"]].T, [expected["risks"][name] for name in FIGURES])
    close(table.difference, [np.nan, *expected["plain"]["estimate"][2:4]])
    logs, errors = (np.array(expected["log_ratios"][name]) for name in FIGURES)
    close(table[["ratio", "ratio_low"]][1:].T, np.exp([logs, logs - 1.959963985 * errors]))
    close(model.risks("g", ["b", "a"]).ratio[1], 1 / table.ratio[1])


def test_a_curve_follows_one_variable():
    model = jl.fit(CROSSED, DATA)
    agrees(model.effect_curve("u", [1, 5]), R["effects"]["curve"])
    curve = model.effect_curve("u")
    assert list(curve) == ["class", "value", "estimate", "std_error", "ci_low", "ci_high"]
    close(curve.value.iloc[[0, -1]], DATA.u.quantile([0.01, 0.99]))
    assert model.effect_curve("g").value.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("variable", "values", "reason"),
    [
        ("uu", None, "Did you mean 'u'"),
        ("u", ["a"], "is a number"),
        ("u", [1, -1], "undefined where u = -1"),
        ("u", [0], "undefined where u = 0"),
        ("g", ["z"], "no 'z'"),
        ("g", [], "at least one"),
    ],
)
def test_bad_values_for_a_curve_are_refused(variable, values, reason):
    with pytest.raises(jl.InputError, match=reason):
        jl.fit(CROSSED, DATA).effect_curve(variable, values)


def test_a_saved_model_gives_the_intervals_of_predict_glm(tmp_path):
    jl.fit(MAIN, DATA).save(tmp_path / "model.json")
    rows = DATA[:6].assign(x=DATA.x.mask(DATA.index == 5))
    table = jl.load(tmp_path / "model.json").predict_interval(rows)
    close(table.std_error, [*R["predicted"]["std_error"], np.nan])
    close(table[["ci_low", "ci_high"]], [*R["predicted"]["limits"], [np.nan] * 2])


def test_intervals_on_the_probabilities_of_several_classes():
    table = jl.fit("k ~ x + g", DATA, baseline="q").predict_interval(DATA[:3])
    agrees(table, R["multinomial"]["predicted"])
    assert (table.index.tolist(), table["class"].tolist()) == (sorted([0, 1, 2] * 3), [*"pqr"] * 3)
    # A model with no terms gives each class its share, whose error is the binomial one.
    shares = DATA.k.value_counts(normalize=True).sort_index()
    table = jl.fit("k ~ 1", DATA, **ORDINAL).predict_interval(DATA[:1])
    close(table.std_error, np.sqrt(shares * (1 - shares) / len(DATA)))


def test_a_prediction_that_rests_on_a_separated_term_has_no_interval():
    table = jl.fit("apart ~ x + g", DATA).predict_interval(DATA)
    assert table.ci_low.isna().equals(DATA.g == "c")
