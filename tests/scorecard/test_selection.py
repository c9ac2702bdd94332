"""Stepwise selection, and the screening of candidates."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import jaxlogit as jl
from tests.conftest import ROOT, command
from tests.scorecard.applicants import ENCODINGS, FORMULA, OPTIMAL, applicants, in_bin, table

ROWS = applicants()
CANDIDATES = (
    "Class ~ int_rate * term + verification_status + funded_amnt + annual_inc + delinq_2yrs"
    " + inq_last_6mths + revol_util + open_il_12m + all_util + emp_length"
)
# From R 4: step(glm(formula, binomial), scope = list(upper = formula), k = 2 or log(n)).
STEPS_IN_R = {
    "aic": {
        "emp_length": -3.9867390750,
        "funded_amnt": -1.6474827782,
        "delinq_2yrs": -1.6280010030,
        "revol_util": -0.5256169580,
        "all_util": -1.2843576045,
        "int_rate:term": -0.2899384315,
        "verification_status": -0.2008204098,
        "annual_inc": -0.1610338619,
    },
    "bic": {
        "emp_length": -83.142047633,
        "verification_status": -14.468702826,
        "delinq_2yrs": -8.850381643,
        "funded_amnt": -8.545574087,
        "revol_util": -8.145458328,
        "all_util": -8.338432991,
        "int_rate:term": -7.599227302,
        "annual_inc": -7.356971004,
        "inq_last_6mths": -4.747031359,
    },
}


@pytest.mark.parametrize(
    ("by", "log_likelihood"), [("aic", -1828.64520395), ("bic", -1830.86965685)]
)
def test_the_steps_are_those_of_r(by, log_likelihood):
    loans = pd.read_csv(ROOT / "data/lending_club.csv")
    model = jl.fit(CANDIDATES, loans, event="bad", select=by)
    steps = table(model, "selection")
    assert steps["term"].tolist() == list(STEPS_IN_R[by])
    assert steps["change"].tolist() == pytest.approx(list(STEPS_IN_R[by].values()), abs=1e-5)
    assert model.log_likelihood == pytest.approx(log_likelihood)


def test_a_selected_model_is_the_smaller_model_without_its_tests(tmp_path):
    filled = {"debt": {"missing": "indicator"}, "noise": {"missing": "indicator"}}
    rows = ROWS.assign(noise=ROWS["noise"].mask(ROWS.index % 9 == 0))
    model = jl.fit(
        "bad ~ debt + noise + w", rows, encodings=filled, select={"by": "bic", "keep": "w"}
    )
    smaller = jl.fit("bad ~ debt + w", rows, encodings={"debt": filled["debt"]})
    assert model.coefficients["term"].tolist() == smaller.coefficients["term"].tolist()
    assert model.coefficients[["z", "p_value", "ci_low"]].isna().all(axis=None)
    assert model.statistics.lr_p_value is None
    assert "no p-values" in " ".join(model.summary().split())
    model.save(tmp_path / "model.json")
    risks = jl.load(tmp_path / "model.json").predict_proba(rows[["debt", "w"]])
    assert risks == pytest.approx(smaller.predict_proba(rows))


def test_a_weight_of_evidence_of_the_wrong_sign_leaves_however_strong_it_is():
    rng = np.random.default_rng(0)
    first, own = rng.normal(size=(2, 3000))
    second = first + 0.6 * own
    rows = {"y": 2 * first - second + rng.logistic(size=3000) > 1, "first": first, "second": second}
    encodings = {"*": OPTIMAL | {"monotone": "auto"}}
    both = jl.fit("y ~ first + second", rows, encodings=encodings, scorecard={})
    assert both.coefficients["estimate"].iloc[-1] < 0
    assert [note.terms for note in both.notes if note.kind == "wrong_sign"] == [["second"]]
    steps = table(
        jl.fit("y ~ first + second", rows, encodings=encodings, select="aic"), "selection"
    )
    assert steps[["term", "reason"]].values.tolist() == [["second", "wrong sign"]]
    assert steps["change"].item() > 0


def test_bins_count_as_parameters_and_twins_leave():
    rows = ROWS.assign(twin=ROWS["debt"])
    encodings = ENCODINGS | {"noise": OPTIMAL | {"monotone": "none"}}
    model = jl.fit(FORMULA + " + noise + twin", rows, encodings=encodings, select="bic")
    steps = table(model, "selection").set_index("term")
    assert steps["reason"]["twin"] == "aliased"
    larger, smaller = (
        jl.fit(FORMULA + " + noise", rows, encodings=encodings),
        jl.fit(FORMULA, rows, encodings=ENCODINGS),
    )
    n_bins = len(table(larger, "bins").query("variable == 'noise' and count > 0"))
    rise = 2 * (larger.log_likelihood - smaller.log_likelihood)
    assert steps["change"]["noise"] == pytest.approx(rise - (n_bins - 1) * np.log(len(rows)))


def test_each_fold_learns_its_own_bins_terms_and_card():
    keywords = {"encodings": ENCODINGS, "select": "aic", "scorecard": {}, "event_rate": 0.05}
    formula = FORMULA + " + noise"
    predictions = jl.cross_validate(formula, ROWS, folds=2, **keywords).predictions
    for _, tested in predictions.groupby("fold"):
        rows = ROWS.iloc[tested["row"] - 1]
        alone = jl.fit(formula, ROWS.drop(rows.index), **keywords)
        assert tested["p_1"].tolist() == pytest.approx(alone.predict_proba(rows)[:, 1].tolist())
        for name in ("score", "grade"):
            assert tested[name].tolist() == alone.score(rows)[name].tolist()


@pytest.mark.parametrize(
    ("formula", "keywords", "words"),
    [
        ("bad ~ noise", {"penalty": "ridge"}, "counts free parameters"),
        ("bad ~ noise", {"weights": {"column": "w", "kind": "sampling"}}, "sampling weights"),
        ("bad ~ noise", {"inference": {"term_tests": True}}, "no valid tests"),
        ("bad ~ noise", {"select": {"keep": ["noize"]}}, "no term 'noize'"),
        ("bad ~ 0 + region", {}, "no intercept"),
    ],
)
def test_faults(formula, keywords, words):
    with pytest.raises(jl.InputError, match=words):
        jl.fit(formula, ROWS, **{"select": "aic"} | keywords)


def test_screening_agrees_with_the_bins_and_survives_useless_columns():
    rows = ROWS.assign(
        id=[f"n{n}" for n in ROWS.index], one=1, like_debt=ROWS["debt"] + ROWS["noise"] / 9
    )
    screened = jl.screen("bad ~ . - w", rows, encodings={"bureau": ENCODINGS["bureau"]})
    assert screened["variable"].tolist()[0] == "bureau"
    screened = screened.set_index("variable")
    bins = table(jl.fit("bad ~ bureau + debt + like_debt", rows, encodings=ENCODINGS), "bins")
    evidence = {
        name: sum(line.woe * in_bin(rows[name], line.bin) for line in own.itertuples())
        for name, own in bins.groupby("variable")
    }
    for name, values in evidence.items():
        assert screened["iv"][name] == pytest.approx(bins[bins["variable"] == name]["iv"].sum())
        assert screened["gini"][name] == pytest.approx(2 * roc_auc_score(rows["bad"], values) - 1)
    assert screened["missing_share"]["debt"] == pytest.approx(rows["debt"].isna().mean())
    assert screened["missing_share"]["bureau"] == pytest.approx((rows["bureau"] < 0).mean())
    assert screened["twin"]["debt"] == "like_debt"
    assert screened["correlation"]["debt"] == pytest.approx(
        evidence["debt"].corr(evidence["like_debt"])
    )
    assert screened["iv"]["one"] == 0
    assert "identifies rows" in screened["remark"]["id"]


def test_the_command_screens_the_training_rows_alone_and_spares_its_inputs(tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    config = tmp_path / "config.yaml"
    config.write_text(
        f"data: {{path: rows.csv}}\nmodel: {{formula: {FORMULA}}}\nsplit: {{kind: rule, test: w == 1}}"
    )
    done = command("screen", config, "--out", tmp_path / "screen.csv")
    assert done.returncode == 0, done.stderr
    expected = jl.screen(FORMULA, ROWS[ROWS["w"] > 1])
    assert pd.read_csv(tmp_path / "screen.csv")["iv"].tolist() == pytest.approx(
        expected["iv"].tolist()
    )
    assert f"{expected['iv'][0]:.3f}" in done.stdout
    assert "would be lost" in command("screen", config, "--out", tmp_path / "rows.csv").stderr


def test_the_summary_has_the_formula_that_selection_left(tmp_path):
    rows = ROWS.rename(columns={"debt": "all debt"})
    formula = "bad ~ bureau + noise + `all debt` + C(region)"
    model = jl.fit(formula, rows, encodings=ENCODINGS, select={"by": "bic", "keep": ["C(region)"]})
    model.save(tmp_path / "model.json")
    for summary in (model.summary(), jl.load(tmp_path / "model.json").summary()):
        assert "  bad ~ bureau + `all debt` + C(region)\n" in summary
        assert "Wald intervals" not in summary


def test_screening_points_out_a_code_that_is_binned_as_an_amount():
    assert "-9999" in jl.screen("bad ~ bureau", ROWS)["remark"][0]
    assert jl.screen("bad ~ bureau", ROWS, encodings=ENCODINGS)["remark"][0] == ""
