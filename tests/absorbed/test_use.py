"""Formulas, new rows, saved models, folds, runs, and what absorbed factors refuse."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from tests.absorbed.panels import assert_same_slopes, panel
from tests.conftest import ROOT, command

FRAME, FORMULA = panel(9, people=36), "y ~ x + g | person + firm"


@pytest.fixture(scope="module")
def model():
    return jl.fit(FORMULA, FRAME)


@pytest.fixture(scope="module")
def fitted(model):
    return FRAME[~np.isnan(model.predict_proba(FRAME)[:, 1])]


def test_the_effects_and_the_slopes_add_up_to_the_predictor(model, fitted):
    effects = model.fixed_effects().set_index(["factor", "level"]).estimate
    slopes = model.coefficients.estimate.to_numpy()
    of_firm = effects["firm"][fitted.firm].to_numpy()
    eta = np.column_stack([fitted.x, fitted.g == "b", fitted.g == "c"]) @ slopes
    eta += effects["person"][fitted.person.astype(str)].to_numpy() + of_firm
    np.testing.assert_allclose(model.linear_predictors(fitted).eta, eta, atol=1e-12)
    assert of_firm.mean() == pytest.approx(0, abs=1e-12)
    assert "effect(person) + effect(firm)" in model.equations()


def test_a_new_level_is_empty_or_else_the_average(model, fitted):
    new = fitted.assign(person=1000)
    assert np.isnan(model.predict_proba(new)).all()
    averaging = jl.fit(FORMULA, FRAME, new_levels="average")
    own, average = (averaging.linear_predictors(rows).eta for rows in (fitted, new))
    assert average.mean() == pytest.approx(own.mean())
    metrics = model.evaluate(new)
    assert metrics["unseen_levels"] == {"person": len(new)} and metrics["n_rows"] == len(new)
    assert np.isnan(averaging.predict_proba(FRAME.drop(fitted.index))).all()
    assert np.isnan(averaging.predict_proba(fitted.assign(person=np.nan))).all()


SPELLINGS = {
    "floats": lambda ids: ids.astype(float),
    "fractions": lambda ids: (ids / 10).astype(np.float32),
    "spread": lambda ids: ids * 10**9 - 5,
    "long": lambda ids: ids + 2**60,
    "unsigned": lambda ids: ids.astype(np.uint64) + np.uint64(2**63),
    "bytes": lambda ids: (ids * 7 - 120).astype(np.int8),
    "text": lambda ids: "p" + ids.astype(str),
    "category": lambda ids: pd.Categorical(ids, np.arange(50)[::-1]),
    "dates": lambda ids: pd.Timestamp("2020-01-01") + pd.to_timedelta(ids, "D"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("factors", ["person + firm", "person:half + firm"])
def test_levels_of_any_type_are_found_again_after_saving(spelling, factors, tmp_path):
    plain, formula = FRAME.assign(half=FRAME.year > 2003), f"y ~ x + g | {factors}"
    spelt = plain.assign(person=SPELLINGS[spelling](plain.person))
    jl.fit(formula, spelt).save(tmp_path / "model.json")
    loaded, expected = jl.load(tmp_path / "model.json"), jl.fit(formula, plain)
    np.testing.assert_allclose(
        loaded.predict_proba(spelt), expected.predict_proba(plain), atol=1e-7
    )
    assert loaded.summary() == jl.fit(formula, spelt).summary()
    assert loaded.fixed_effects().level.is_unique


def test_numbers_and_their_text_are_one_level(model):
    as_text = FRAME.assign(person=FRAME.person.astype(str))
    expected = model.predict_proba(FRAME)
    for rows in (
        as_text,
        FRAME.astype({"person": float}),
        as_text.assign(person=as_text.person + ".0"),
    ):
        np.testing.assert_array_equal(model.predict_proba(rows), expected)
        np.testing.assert_allclose(
            jl.fit(FORMULA, as_text).predict_proba(rows), expected, atol=1e-7
        )


def test_a_saved_model_keeps_what_is_not_estimable(tmp_path):
    frame = FRAME.assign(even=FRAME.person % 2, rare=(FRAME.y == 1) & (FRAME.z > 1.3))
    frame["firm"] += frame.even.astype(str)
    model, path = jl.fit("y ~ x + even + rare | person + firm", frame), tmp_path / "model.json"
    model.save(path)
    rows = pd.concat(
        [frame, frame.assign(even=1), frame.assign(firm="f00"), frame.assign(rare=True)]
    )
    np.testing.assert_array_equal(jl.load(path).predict_proba(rows), model.predict_proba(rows))
    content = json.loads(path.read_text())
    content["absorbed"][0]["effects"].pop()
    path.write_text(json.dumps(content))
    with pytest.raises(jl.InputError, match="absorbed effects do not match"):
        jl.load(path)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 0 + x + g | C(person) + factor(firm)",
        "y ~ . | person + firm + person",
        "y ~ x + factor(g) + offset(0 * x) | `person` + firm^firm",
    ],
)
def test_other_spellings_of_the_formula(model, formula):
    other = jl.fit(formula, FRAME[["y", "x", "g", "person", "firm"]])
    np.testing.assert_allclose(other.coefficients.estimate, model.coefficients.estimate, rtol=1e-7)


def test_rows_that_miss_a_level_are_dropped_and_streamed_rows_are_alike(model):
    gaps = pd.concat([FRAME, FRAME.head(3).assign(firm=None)])
    other = jl.fit(FORMULA, gaps, solver={"memory_limit": "25KB"})
    assert other.statistics.dropped.by_column == {"firm": 3}
    assert_same_slopes(other, model)


def test_a_run_scores_each_fold_by_the_effects_of_the_others(model, tmp_path):
    FRAME.to_csv(tmp_path / "panel.csv", index=False)
    config, run = tmp_path / "config.yaml", tmp_path / "run"
    config.write_text(
        f"data: {{path: panel.csv}}\nmodel: {{formula: {FORMULA}}}\nsplit: {{kind: kfold, folds: 3}}\n"
        "inference: {effects: true}\n"
    )
    assert command("run", config, "--out", run).returncode == 0
    written = pd.read_csv(run / "fixed_effects.csv")
    np.testing.assert_allclose(written.estimate, model.fixed_effects().estimate, atol=1e-7)
    assert "Each curve is the average probability" in (run / "report.html").read_text()
    folds = pd.read_parquet(run / "predictions.parquet")
    first = folds[folds.fold == 1]
    others = jl.fit(FORMULA, FRAME.drop(first.row - 1), new_levels="average")
    np.testing.assert_allclose(
        first.p_1, others.predict_proba(FRAME.loc[first.row - 1])[:, 1], atol=1e-7
    )
    scored = command("predict", run, tmp_path / "panel.csv", "--out", tmp_path / "scores.csv")
    assert scored.returncode == 0
    scores = pd.read_csv(tmp_path / "scores.csv", skip_blank_lines=False).p_1
    np.testing.assert_allclose(scores, model.predict_proba(FRAME)[:, 1], atol=1e-7)


@pytest.mark.parametrize(
    ("formula", "keywords", "words"),
    [
        ("y ~ x | person | firm", {}, "one `|`"),
        ("y ~ | person", {}, "write `1 | person`"),
        ("y ~ x | person * firm", {}, "cannot be absorbed"),
        ("y ~ x | person[z]", {}, "A slope for each level"),
        ("y ~ x + (1 | firm) | person", {}, "not fitted together"),
        ("grade ~ x | person", {}, "one linear predictor"),
        ("y ~ x | firm", {"likelihood": "conditional", "group": "person"}, "whole groups"),
        ("y ~ x", {"bias_correction": True}, "applies to absorbed factors"),
        ("y ~ x | person + firm + year", {"bias_correction": True}, "one or two absorbed"),
        (FORMULA, {"penalty": "firth"}, "with no penalty"),
        (FORMULA, {"bounds": {"x": {"min": 0}}}, "takes no bounds"),
        (FORMULA, {"event_rate": 0.1}, "moves the intercept"),
        (FORMULA, {"scorecard": {"points": 600}}, "no points for absorbed"),
        (FORMULA, {"segments": {"count": 2, "by": "person"}}, "not fitted together"),
        (FORMULA, {"inference": {"covariance": "HC3"}}, "no leverage"),
        (FORMULA, {"solver": {"memory_limit": "10KB"}}, "keeps its rows in memory"),
        (FORMULA, {"bias_correction": True, "inference": {"intervals": "profile"}}, "no profile"),
    ],
)
def test_refusals(formula, keywords, words):
    with pytest.raises(jl.InputError) as raised:
        jl.fit(formula, FRAME, **keywords)
    assert words in str(raised.value)


def test_intervals_that_would_leave_out_the_effects_are_refused(model):
    with pytest.raises(jl.InputError, match="covariance of the absorbed effects"):
        model.predict_interval(FRAME)


def test_a_penalised_fit_takes_more_levels_than_a_plain_one():
    random, strength = np.random.default_rng(0), 1e-2
    ids = np.arange(31_000).repeat(2)
    frame = pd.DataFrame({"id": ids, "x": random.normal(size=len(ids))})
    frame["y"] = (frame.x + random.logistic(size=len(ids)) > 0).astype(int)
    penalty = {"kind": "ridge", "strength": strength, "standardize": False}
    model = jl.fit("y ~ x + C(id)", frame, penalty=penalty)
    # At the optimum, each level's mean score balances the pull of the penalty.
    scores = np.bincount(ids, frame.y - model.predict_proba(frame)[:, 1]) / len(ids)
    estimates = model.coefficients.set_index("term").estimate.filter(like="C(id)")
    np.testing.assert_allclose(strength * estimates, scores[-len(estimates) :], atol=1e-8)


def test_the_manuals_example():
    page, names = (ROOT / "docs/fixed-effects.md").read_text("utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    slopes = [
        names[name].coefficients.estimate[0] for name in ("model", "corrected", "conditional")
    ]
    assert slopes == pytest.approx([1.2, 1, 1], abs=0.03)
