"""Pooled imputations, against R's mice and mitools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxlogit as jl
from jaxlogit.inference.pooling.rules import joint_df
from tests.conftest import command
from tests.reference.inference import close
from tests.reference.sampling import COPIES, DESIGN, MAIN, STACKED, WEIGHTS, R, check_columns

KEYWORDS = {"pooled": {}, "pooled_design": {"weights": WEIGHTS, "inference": {"survey": DESIGN}}}
CONTRASTS = {"contrast": "g[T.b] - g[T.c]", "quotient": "x / z"}


def pooled(formula=MAIN, rows=STACKED, **keywords):
    return jl.fit(formula, rows, imputation=".imp", **keywords)


def changed(number, **columns):
    """Return the stack with some columns of one imputation changed."""
    copy = COPIES[number - 1].assign(**columns)
    return pd.concat([*COPIES[: number - 1], copy, *COPIES[number:]], ignore_index=True)


def reach(expected):
    return stats.t.ppf(0.975, expected["df"]) * expected["std_error"]


@pytest.mark.parametrize("name", KEYWORDS)
def test_coefficients_tests_and_contrasts_match_r(name, tmp_path):
    fitted, expected = pooled(**KEYWORDS[name]), R[name]
    fitted.save(tmp_path / "model.json")
    for model in (fitted, jl.load(tmp_path), pickle.loads(pickle.dumps(fitted))):
        table = model.coefficients
        check_columns(table, expected["coefficients"])
        close(table.ci_high - table.estimate, reach(table))
        close(model.covariance, expected["covariance"])
        check_columns(model.term_tests().iloc[2], expected["test_of_g"])
        check_columns(vars(model.wald_test("g[T.b]", "g[T.c]")), expected["test_of_g"])
        for quantity, text in CONTRASTS.items():
            check_columns(model.contrast(text).iloc[0], expected["quantities"][quantity])
        assert model.summary() == fitted.summary()


@pytest.mark.parametrize("name", KEYWORDS)
def test_effects_and_risks_match_r(name):
    model, expected = pooled(**KEYWORDS[name]), R[name]["quantities"]
    check_columns(model.effects().iloc[0], expected["slope"])
    check_columns(model.effects().iloc[2], expected["difference"])
    risk, curve = model.risks("g").iloc[1], model.effect_curve("g").iloc[1]
    half = reach(expected["risk"]) / (risk.risk * (1 - risk.risk))
    high = special.expit(special.logit(expected["risk"]["estimate"]) + half)
    close([risk.risk_high, curve.ci_high], high)
    for name, high in [
        ("difference", risk.difference_high),
        ("log_ratio", np.log(risk.ratio_high)),
    ]:
        close(high, expected[name]["estimate"] + reach(expected[name]))
    assert model.effect_curve("x").std_error.notna().all()


def test_joint_tests_refit_without_interactions():
    crossed, main, expected = pooled("y ~ x * g + z"), pooled(), R["pooled"]
    tests = crossed.term_tests().set_index("term")
    check_columns(tests.loc["g"], expected["test_of_g"])
    check_columns(tests.loc["x:g"], expected["test_of_x_by_g"])
    check_columns(vars(main.nested_test(crossed)), expected["test_of_x_by_g"])
    close(main.statistics.lr_p_value, expected["test_of_all"]["p_value"])
    with pytest.raises(jl.InputError, match="different numbers of imputations"):
        crossed.nested_test(jl.fit(MAIN, COPIES[0]))


@pytest.mark.parametrize("complete_df", [1, 3, 6, 30, 1e6])
@pytest.mark.parametrize("n_copies", [2, 5, 50])
def test_a_joint_test_never_has_more_degrees_of_freedom_than_complete_data(complete_df, n_copies):
    for increase in (0.0, 0.3, 5.0):
        assert 0 < joint_df(increase, 2, n_copies, complete_df) <= complete_df


@pytest.mark.parametrize(
    "fit",
    [
        lambda: jl.fit(MAIN, COPIES[::-1]),
        lambda: jl.fit(MAIN, [copy.to_dict("list") for copy in COPIES]),
        lambda: pooled(rows=STACKED.sort_values([".id", ".imp"])),
        lambda: pooled(rows=STACKED[STACKED[".imp"] > 0], solver={"memory_limit": 100_000}),
        lambda: pooled("y ~ .", STACKED[[".imp", ".id", "y", "x", "z", "g"]]),
    ],
)
def test_the_layout_of_the_copies_changes_nothing(fit):
    check_columns(fit().coefficients, R["pooled"]["coefficients"])


def test_predictions_use_the_mean_coefficients():
    model, expected = pooled(), R["pooled"]["coefficients"]
    interval = model.predict_interval({"x": 0, "z": 0, "g": "a"}).iloc[0]
    intercept = {name: values[0] for name, values in expected.items()}
    close(interval.estimate, special.expit(intercept["estimate"]))
    close(interval.ci_high, special.expit(intercept["estimate"] + reach(intercept)))


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("g ~ x + z", {}),
        ("g ~ x + z", {"likelihood": "ordinal", "order": ["a", "b", "c"]}),
        ("y ~ x + z", {"penalty": "firth"}),
        ("y ~ x + z", {"likelihood": "conditional", "group": "stratum"}),
        ("y ~ x + z + I(2 * z)", {"inference": {"covariance": "cluster", "cluster": "unit"}}),
    ],
)
def test_other_models_pool_their_own_fits(formula, keywords):
    table = pooled(formula, **keywords).coefficients
    each = [jl.fit(formula, copy, **keywords).coefficients for copy in COPIES]
    estimates = np.array([own.estimate for own in each])
    within = np.mean([own.std_error**2 for own in each], axis=0)
    close(table.estimate, estimates.mean(axis=0))
    close(table.std_error**2, within + 1.2 * estimates.var(axis=0, ddof=1))


def test_all_copies_share_one_set_of_encodings():
    stack = pd.concat(COPIES)
    rarest = stack.g.value_counts() / 5
    encodings = {"x": {"kind": "standardize"}, "g": {"min_count": int(rarest.min()) + 1}}
    table = pooled(encodings=encodings).coefficients
    close(table.estimate[1], R["pooled"]["coefficients"]["estimate"][1] * stack.x.std())
    assert "g[T.(other)]" in table.term.tolist()


def test_a_run_holds_out_the_same_rows_of_every_copy(tmp_path):
    STACKED.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "config.yaml").write_text(
        f"data: {{path: rows.csv, imputation: .imp}}\nmodel: {{formula: {MAIN}}}\n"
        "split: {kind: rule, test: stratum > 9}\n"
        "inference: {effects: true, term_tests: true, contrasts: [x / z]}\n"
    )
    done = command("run", tmp_path / "config.yaml", "--out", tmp_path / "run")
    assert "pooled by Rubin's rules" in done.stdout, done.stderr
    expected = pooled(filter="stratum <= 9")
    tables = {
        "coefficients": expected.coefficients,
        "effects": expected.effects(),
        "term_tests": expected.term_tests(),
        "contrasts": expected.contrast("x / z"),
    }
    for name, table in tables.items():
        close(pd.read_csv(tmp_path / f"run/{name}.csv").p_value, table.p_value)
    assert len(pd.read_parquet(tmp_path / "run/predictions.parquet")) == len(COPIES[0])
    again = ("run", tmp_path / "config.yaml", "split.test=x > 1", "--out", tmp_path / "other")
    assert "both trained on and tested" in command(*again).stderr


def test_folds_are_refused_since_imputations_know_the_outcomes():
    with pytest.raises(jl.InputError, match="would flatter the model"):
        jl.cross_validate(MAIN, COPIES)


def test_a_pickle_holds_no_rows():
    restored = pickle.loads(pickle.dumps(pooled()))
    with pytest.raises(jl.InputError, match="needs the training rows"):
        restored.effects()


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"rows": STACKED[:-1]}, "imputation 5 has 359 rows, and imputation 1 has 360"),
        ({"rows": STACKED[(STACKED[".imp"] == 0) | (STACKED[".id"] < 99)]}, "mi convert flong"),
        ({"rows": STACKED[STACKED[".imp"] < 2]}, "numbers 1 imputation,"),
        ({"rows": changed(2, **{".imp": np.nan})}, "row 361: '.imp' is missing"),
        ({"filter": "x > 0"}, "the filter uses an imputed column"),
        ({"rows": changed(3, z=lambda d: d.z.mask(d.z > 2))}, "'z' is still missing"),
        (
            {"rows": changed(3, g=lambda d: d.g.replace("c", "b"))},
            "'c' in imputation 1 and not in imputation 3",
        ),
        (
            {"rows": changed(1, g=lambda d: d.g.replace("a", "b"))},
            "'a' in imputation 2 and not in imputation 1",
        ),
        ({"rows": changed(4, y=lambda d: d.y.mask(d.z > 1, 2))}, "classes .* in imputation 4"),
        ({"rows": changed(2, y=lambda d: d.y.mask(d.g == "c", 0))}, "separated in imputation 2"),
        ({"rows": changed(2, z=lambda d: 2 * d.x)}, "'z' is finite .* aliased in imputation 2"),
        ({"encodings": {"g": {"kind": "woe"}}}, "learned from the outcome"),
        ({"inference": {"intervals": "profile"}}, "not profiles"),
        ({"segments": {"count": 2, "by": "unit"}}, "need not be those of another"),
        ({"select": {"by": "aic"}}, "would select other terms"),
        ({"rows": COPIES}, "one imputation already"),
    ],
)
def test_refusals(keywords, words):
    with pytest.raises(jl.InputError, match=words):
        pooled(**keywords)


def test_results_of_single_rows_are_refused():
    with pytest.raises(jl.InputError, match="Fit a single imputation"):
        pooled().diagnostics()
    with pytest.raises(jl.InputError, match="Give a single imputation"):
        jl.penalty_path(MAIN, COPIES)


def test_the_table_pools_crude_estimates_too():
    crude = pooled("y ~ x").coefficients.iloc[1]
    text = pooled().table(crude=True, digits=4).to_markdown()
    assert f"{crude.odds_ratio:.4f} ({crude.or_low:.4f}" in text
    assert "pooled over 5 imputations" in text


@pytest.mark.parametrize(
    ("ask", "column", "std_error"),
    [
        (lambda model: model.effects(by="g"), "estimate", "std_error"),
        (lambda model: model.risks("g", at={"x": [-1, 1]}), "risk", "risk_std_error"),
        (lambda model: model.subgroup_differences(by="g"), "estimate", "std_error"),
        (lambda m: m.additive_interaction("g", "x", at={"x": [0, 1]}), "reri", "reri_std_error"),
    ],
)
def test_subgroups_follow_rubins_rules(ask, column, std_error):
    formula = "y ~ x * g + z"
    table, each = ask(pooled(formula)), [ask(jl.fit(formula, copy)) for copy in COPIES]
    estimates = np.array([own[column] for own in each])
    within = np.mean([own[std_error] ** 2 for own in each], axis=0)
    close(table[column], estimates.mean(axis=0))
    close(table[std_error] ** 2, within + 1.2 * estimates.var(axis=0, ddof=1), rtol=1e-5)
