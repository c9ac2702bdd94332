"""Points, reasons, grades, cut-offs and a stated event rate, against closed forms."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import logit
from scipy.stats import binom
from sklearn.metrics import log_loss, roc_auc_score

import jaxlogit as jl
from tests.conftest import command
from tests.scorecard.applicants import (
    ENCODINGS,
    FORMULA,
    OPTIMAL,
    applicants,
    points_by_hand,
    table,
)

ROWS = applicants()


def fitted(rows=ROWS, formula=FORMULA, **keywords):
    return jl.fit(formula, rows, **{"encodings": ENCODINGS, "scorecard": {}} | keywords)


def run(folder, rows=ROWS, model=None, **sections):
    rows.to_csv(folder / "rows.csv", index=False)
    config = {
        "data": {"path": "rows.csv"},
        "model": {"formula": FORMULA, **(model or {})},
        "encodings": ENCODINGS,
        "scorecard": {"grades": 4},
        "split": {"kind": "rule", "test": "w == 1"},
        "report": False,
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config | sections))
    return jl.run(folder / "config.yaml", out=folder / "run", overwrite=True)


def of_part(done, name, part="test"):
    whole = pd.read_csv(done.folder / f"{name}.csv")
    return whole[whole["part"] == part]


DUMMIES = {"debt": {"kind": "bins", "bins": 3, "missing": "level"}, "region": {"reference": "c"}}


@pytest.mark.parametrize("encodings", [ENCODINGS, ENCODINGS | DUMMIES], ids=["woe", "dummies"])
def test_a_score_is_the_scaled_log_odds_and_the_sum_of_the_card(encodings):
    scale = {"points": 500, "odds": 20, "pdo": 35}
    exact = fitted(encodings=encodings, scorecard=scale | {"round": False})
    risks, scores = exact.predict_proba(ROWS)[:, 1], exact.score(ROWS)["score"]
    assert scores.tolist() == pytest.approx(500 + 35 * np.log2((1 - risks) / risks / 20))
    rounded = fitted(encodings=encodings, scorecard=scale)
    card = table(rounded, "scorecard")
    assert (card["points"] == table(exact, "scorecard")["points"].round()).all()
    assert (rounded.score(ROWS)["score"] == points_by_hand(card, ROWS).sum(axis=1)).all()
    assert card[["variable", "bin"]].equals(table(rounded, "bins")[["variable", "bin"]])


def test_reasons_are_where_most_points_were_lost():
    model = fitted()
    points, scored = points_by_hand(table(model, "scorecard"), ROWS), model.score(ROWS)
    lost = points.max() - points
    for row in [*range(200), lost.sum(axis=1).idxmin()]:
        own = lost.loc[row].sort_values(ascending=False, kind="stable")
        assert scored.loc[row, "reason_1":].dropna().tolist() == own[own > 0].index.tolist()
    assert scored["reason_4"].isna().all()


def test_grades_divide_the_training_rows_evenly_or_at_stated_scores():
    scored = fitted(scorecard={"grades": 4}).score(ROWS)
    assert scored["grade"].value_counts(normalize=True).tolist() == pytest.approx(
        [0.25] * 4, abs=0.02
    )
    assert scored.sort_values("score")["grade"].is_monotonic_decreasing
    scored = fitted(scorecard={"grades": [520, 540, 2000]}).score(ROWS)
    assert (scored["grade"] == 2 + (scored["score"] < 540) + (scored["score"] < 520)).all()


def test_rows_that_cannot_be_scored_and_levels_that_were_not_seen():
    encodings = ENCODINGS | {"debt": OPTIMAL | {"missing": "drop"}}
    new = ROWS[:50].assign(region="new")
    with pytest.raises(jl.InputError, match="did not see: 'new'"):
        fitted(encodings=encodings).score(new)
    encodings["region"] = OPTIMAL | {"unseen": "average"}
    model = fitted(encodings=encodings, scorecard={"round": False})
    scored, risks = model.score(new), model.predict_proba(new)[:, 1]
    assert scored[new["debt"].isna()].isna().all(axis=None) and new["debt"].isna().any()
    np.testing.assert_allclose(scored["score"], 600 + 20 * np.log2((1 - risks) / risks / 50))
    assert table(model, "scorecard")["bin"].iloc[-1] == "(unseen)"


def test_a_twin_in_training_costs_no_new_row_its_score():
    model = fitted(ROWS.assign(twin=ROWS["debt"]), FORMULA + " + twin")
    assert model.score(ROWS.assign(twin=5.0))["score"].notna().all()


def test_a_saved_card_scores_alike_and_damage_shows(tmp_path):
    done = run(tmp_path)
    expected = done.model.score(ROWS)
    assert pickle.loads(pickle.dumps(done.model)).score(ROWS).equals(expected)
    printed = pd.read_csv(
        io.StringIO(command("predict", done.folder, tmp_path / "rows.csv").stdout)
    )
    stored = pd.read_parquet(done.folder / "predictions.parquet").sort_values("row")
    for name in ("score", "grade"):
        assert printed[name].tolist() == stored[name].tolist() == expected[name].tolist()
    assert printed["reason_1"].dropna().tolist() == expected["reason_1"].dropna().tolist()
    content = json.loads((done.folder / "model.json").read_text())
    content["card"]["variables"][0]["points"].pop()
    (tmp_path / "damaged.json").write_text(json.dumps(content))
    with pytest.raises(jl.InputError, match="its card does not match its bins"):
        jl.load(tmp_path / "damaged.json")


def test_the_back_test_and_the_cut_offs_are_of_the_test_rows(tmp_path):
    done = run(tmp_path, solver={"memory_limit": "200kB"})
    assert done.model.statistics.streamed
    rows = ROWS.join(done.model.score(ROWS)).assign(risk=done.model.predict_proba(ROWS)[:, 1])
    test, grades = rows[rows["w"] == 1], of_part(done, "grades")
    stated = rows[rows["w"] > 1].groupby("grade")["risk"].mean()
    seen = test.groupby("grade")["bad"].agg(["size", "sum"])
    assert grades[["count", "events"]].values.tolist() == seen.values.tolist()
    assert grades["predicted_rate"].tolist() == pytest.approx(stated.tolist())
    assert grades["p_value"].tolist() == pytest.approx(
        binom.sf(seen["sum"] - 1, seen["size"], stated)
    )
    for line in of_part(done, "cutoffs").itertuples():
        approved = test["score"] >= line.cutoff
        assert line.approval_rate == pytest.approx(approved.mean())
        assert line.bad_rate == pytest.approx(test["bad"][approved].mean())
        assert line.bads_declined == pytest.approx(test["bad"][~approved].sum() / test["bad"].sum())


def test_repeated_folds_count_each_row_once(tmp_path):
    done = run(tmp_path, split={"kind": "kfold", "folds": 2, "repeats": 2})
    totals = of_part(done, "grades", "cv")[["count", "events"]].sum()
    assert totals.tolist() == [len(ROWS), ROWS["bad"].sum()]


def test_an_event_rate_moves_the_intercept_alone():
    plain, stated = fitted().coefficients, fitted(event_rate=0.03).coefficients
    shift = logit(0.03) - logit(ROWS["bad"].mean())
    assert (stated["estimate"] - plain["estimate"]).tolist() == pytest.approx(
        [shift, 0, 0, 0], abs=1e-7
    )
    assert stated["std_error"].tolist() == pytest.approx(plain["std_error"].tolist())


def test_under_an_event_rate_a_run_judges_the_portfolio(tmp_path):
    done = run(tmp_path, model={"event_rate": 0.03})
    train, test = ROWS[ROWS["w"] > 1], ROWS[ROWS["w"] == 1]
    weights = np.where(test["bad"], np.exp(logit(0.03) - logit(train["bad"].mean())), 1)
    risks, metrics = done.model.predict_proba(test)[:, 1], done.metrics["test"]
    assert metrics["log_loss"] == pytest.approx(log_loss(test["bad"], risks, sample_weight=weights))
    assert metrics["auc"] == pytest.approx(roc_auc_score(test["bad"], risks))
    assert of_part(done, "cutoffs", "train")["bad_rate"].iloc[0] == pytest.approx(0.03)
    # The test compares counts of the sample, so its expected events are the sample's too.
    expected = of_part(done, "grades", "train")["expected_events"].sum()
    assert expected == pytest.approx(train["bad"].sum(), rel=0.03)
    # Later rows are the portfolio itself.
    assert done.model.evaluate(test)["log_loss"] == pytest.approx(log_loss(test["bad"], risks))


@pytest.mark.parametrize(
    ("formula", "keywords", "words"),
    [
        ("bad ~ noise + region", {"encodings": {}}, "there are none of 'noise'"),
        ("bad ~ bureau * debt", {}, "cannot hold 'bureau:debt'"),
        (FORMULA, {"likelihood": "probit"}, "needs the logit"),
        (FORMULA, {"offset": "noise"}, "an offset has no bins"),
        ("bad ~ bureau + I(bad > 0)", {}, "infinite points"),
        ("bad ~ noise", {"encodings": {"*": OPTIMAL}, "select": "bic"}, "selection left no term"),
        (FORMULA, {"scorecard": {"grades": 0}}, "a number from 1 to 100"),
        (
            FORMULA,
            {"scorecard": None, "event_rate": 0.1, "likelihood": "probit"},
            "only in a logit",
        ),
        (FORMULA, {"event_rate": 0.1, "trials": "w"}, "a row of trials has both"),
    ],
)
def test_faults(formula, keywords, words):
    with pytest.raises(jl.InputError, match=words):
        fitted(formula=formula, **keywords)


def test_a_model_without_a_card_says_so():
    with pytest.raises(jl.InputError, match="has no card"):
        fitted(scorecard=None).score(ROWS)


@pytest.mark.parametrize("keywords", [{"select": "aic"}, {"scorecard": {}}, {"event_rate": 0.1}])
def test_models_with_further_parts_are_refused(keywords):
    for formula, words in [
        ("bad ~ region + (1 | w)", "random effects"),
        ("bad ~ region | w", "absorbed"),
    ]:
        with pytest.raises(jl.InputError, match=words):
            jl.fit(formula, ROWS, **keywords)
