"""Holdouts, cross-validation and thresholds, against fits of the same rows one by one."""

import json
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.nn import log_sigmoid, logsumexp
from scipy.special import expit
from sklearn import metrics as sk

import jaxlogit as jl
from jaxlogit.api.cross_validation import cross_validate
from jaxlogit.api.fitting import prepare_frame, settings_from_keywords
from jaxlogit.app.report import write_report
from jaxlogit.core.objective import NegativeLogLikelihood
from jaxlogit.display.metric_tables import write_metrics
from jaxlogit.likelihoods import Likelihood
from jaxlogit.tables.batches import Batches
from jaxlogit.validation import study as study_module
from jaxlogit.validation.study import run_study
from tests.conftest import command

FORMULA = "y ~ x + z + g"


def rows(n_rows=300, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, n_rows))
    g = random.choice(list("abc"), n_rows)
    y = (random.random(n_rows) < expit(x - 0.5 * z + (g == "b") - 1)).astype(int)
    columns = {"y": y, "x": x, "z": z, "g": g, "w": random.integers(1, 4, n_rows)}
    return pd.DataFrame(columns | {"t": random.permutation(n_rows)})


def study(frame, split, formula=FORMULA, change=lambda prepared: prepared, **keywords):
    frames, settings = [], settings_from_keywords(formula, keywords, split=split)
    result = run_study(change(prepare_frame(settings, frame)), frames.append)
    return result, pd.concat(frames).sort_values("row", ignore_index=True)


def assert_folds_equal_own_fits(result, frame, formula=FORMULA, **keywords):
    for _, fold in result.predictions.groupby("fold"):
        test = frame.iloc[fold.row - 1]
        own = jl.fit(formula, frame.drop(test.index), **keywords)
        np.testing.assert_allclose(fold.p_1, own.predict_proba(test)[:, 1], atol=1e-8)


@pytest.mark.parametrize(
    "keywords",
    [{}, {"weights": {"column": "w", "kind": "frequency"}}, {"penalty": "firth"}, {"offset": "w"}],
    ids=str,
)
def test_each_fold_is_the_fit_of_its_training_rows(keywords):
    frame = rows()
    assert_folds_equal_own_fits(cross_validate(FORMULA, frame, 3, **keywords), frame, **keywords)


@pytest.fixture(params=[300, 30_000], ids=["small", "large"])
def n_rows(request, monkeypatch):
    """Large problems take the test rows' part out of the Hessian, and small ones compute their own."""
    if request.param > 300:
        monkeypatch.setattr(NegativeLogLikelihood, "hessian_cost", 3.0)
    return request.param


def test_plain_folds_reuse_the_packed_rows(monkeypatch, n_rows):
    monkeypatch.delattr(study_module, "fit_fold")
    frame, keywords = rows(n_rows), {"weights": {"column": "w", "kind": "frequency"}}
    assert_folds_equal_own_fits(cross_validate(FORMULA, frame, 3, **keywords), frame, **keywords)


@pytest.mark.parametrize("column", ["z", "g"])
def test_what_only_test_rows_show_does_not_leak(column, n_rows):
    frame = rows(n_rows)
    test = cross_validate(FORMULA, frame, 3).predictions.fold == 2
    if column == "z":
        frame["z"] = frame.z.where(test, 2 * frame.x)
    else:
        frame["g"] = frame.g.where(test, frame.g.replace("a", "c"))
    encodings = {"g": {"unseen": "average"}}
    result = cross_validate(FORMULA, frame, 3, encodings=encodings)
    assert_folds_equal_own_fits(result, frame, encodings=encodings)
    unseen = {"g": (frame.g == "a").sum()} if column == "g" else {}
    assert result.metrics["unseen_levels"] == unseen


def test_a_fold_that_separates_is_fitted_in_the_limit(n_rows):
    frame = rows(n_rows)
    frame.loc[frame.g == "c", "y"] = 0
    frame.loc[(frame.g == "c").idxmax(), "y"] = 1
    result = cross_validate(FORMULA, frame, 3)
    assert sum(fold["separated"] for fold in result.metrics["folds"]) == 1
    assert result.metrics["n_certain_and_wrong"] == 1
    assert_folds_equal_own_fits(result, frame)


def test_metrics_of_folds_and_of_repeats():
    result = cross_validate(FORMULA, rows(), 3, repeats=2)
    table = result.predictions
    aucs = [sk.roc_auc_score(f.outcome == "1", f.p_1) for _, f in table.groupby(["repeat", "fold"])]
    np.testing.assert_allclose(result.folds.auc, aucs)
    assert result.mean.auc == pytest.approx(np.mean(aucs))
    assert result.std.auc == pytest.approx(np.std(aucs, ddof=1))
    pairs = [f.outcome.value_counts().prod() for _, f in table.groupby(["repeat", "fold"])]
    assert result.metrics["auc"] == pytest.approx(np.average(aucs, weights=pairs))
    assert result.metrics["n_rows"] == np.sum(result.metrics["confusion"]) == 300
    assert list(table.row) == 2 * list(range(1, 301))
    assert "6 folds of 300 rows" in repr(result)


def test_time_folds_train_on_the_past():
    frame = rows()
    result = cross_validate(FORMULA, frame, 2, time="t")
    assert list(result.folds.n_train) == [100, 200]
    for _, fold in result.predictions.groupby("fold"):
        test = frame.iloc[fold.row - 1]
        own = jl.fit(FORMULA, frame[frame.t < test.t.min()])
        np.testing.assert_allclose(fold.p_1, own.predict_proba(test)[:, 1], atol=1e-8)


def test_a_class_missing_from_a_fold_is_named():
    frame = rows().assign(y=lambda f: f.y.map({0: "no", 1: "yes"}))
    frame.loc[:3, "y"] = "rare"
    result = cross_validate("y ~ x", frame, 5)
    (note,) = [note for note in result.model.notes if note.kind == "missing_class"]
    (fold,) = [fold["fold"] for fold in result.metrics["folds"] if fold["missing_classes"]]
    assert f"'rare' is missing from fold {fold}" in note.message
    frame.loc[1:3, "y"] = "no"
    with pytest.raises(jl.InputError, match=r"in fold \d, no training row has the class 'rare'"):
        cross_validate("y ~ x", frame, 5)


@pytest.mark.parametrize("split", [{"kind": "holdout"}, {"kind": "kfold", "folds": 3}], ids=str)
def test_streamed_rows_give_the_same_study(split):
    def streamed(prepared):
        batches = [part.compact() for part in prepared.batches[0].slices(110)]
        return replace(prepared, batches=Batches(batches, streamed=True))

    (whole, expected), (parted, got) = study(rows(), split), study(rows(), split, change=streamed)
    pd.testing.assert_frame_equal(got, expected, atol=1e-8)
    for name, part in whole.metrics.items():
        assert parted.metrics[name]["auc"] == pytest.approx(part["auc"])


def test_trials_equal_their_single_rows():
    frame = rows().assign(y=lambda f: np.minimum(f.y + (f.x > 1), f.w))
    single = frame.loc[frame.index.repeat(frame.w)]
    single = single.assign(y=(single.groupby(level=0).cumcount() < single.y).astype(int))
    got = jl.fit(FORMULA, frame, trials="w").evaluate(frame)
    expected = jl.fit(FORMULA, single).evaluate(single)
    for name in ("auc", "auc_low", "log_loss", "brier", "f1"):
        assert got[name] == pytest.approx(expected[name])
    with pytest.raises(jl.InputError, match="no class to stratify by"):
        cross_validate(FORMULA, frame, trials="w", stratify=True)


def test_a_chosen_threshold_comes_from_training_rows_alone():
    frame, split = rows(), {"kind": "rule", "test": "t >= 200"}
    keywords = {"evaluation": {"threshold": {"cost_ratio": 4}}}
    result, predictions = study(frame, split, **keywords)
    threshold = result.metrics["test"]["threshold"]
    assert 0.1 < threshold < 0.35  # for true probabilities, the best is 1 / (1 + 4)
    assert list(predictions.prediction == "1") == list(predictions.p_1 > threshold)
    changed = frame.assign(y=frame.y.where(frame.t < 200, 1 - frame.y))
    assert study(changed, split, **keywords)[0].result.scorer.threshold == threshold


def test_each_fold_chooses_its_own_threshold():
    result = cross_validate(FORMULA, rows(), 3, evaluation={"threshold": "f1"})
    assert result.folds.threshold.nunique() == 3


@pytest.mark.parametrize(
    ("formula", "threshold", "message"),
    [("g ~ x", 0.3, "only a model of two classes"), (FORMULA, "best", "`youden`")],
)
def test_threshold_faults(formula, threshold, message):
    with pytest.raises(jl.InputError, match=f"evaluation.threshold: .*{message}"):
        jl.fit(formula, rows(), evaluation={"threshold": threshold})


@pytest.mark.parametrize(
    ("split", "part"),
    [("{kind: holdout, test: 0.25}", "test"), ("{kind: time, column: day, folds: 2}", "cv")],
)
def test_a_run_writes_its_study_and_runs_again(tmp_path, split, part):
    days = pd.date_range("2020-01-01", periods=300)
    rows().assign(day=days).to_csv(tmp_path / "rows.csv", index=False)
    config = (
        f"data: {{path: rows.csv}}\nmodel: {{formula: {FORMULA}}}\nsplit: {split}\nreport: false"
    )
    (tmp_path / "study.yaml").write_text(config)
    for source, out in (("study.yaml", "first"), ("first/config.yaml", "second")):
        done = command("run", tmp_path / source, "--out", tmp_path / out)
        assert done.returncode == 0, done.stderr
    first, second = (
        json.loads((tmp_path / f / "metrics.json").read_text()) for f in ("first", "second")
    )
    assert first == second
    assert list(first) == ["train", part]
    assert first["train"].keys() <= first[part].keys()
    assert first[part]["n_rows"] == {"test": 75, "cv": 200}[part]
    for name in ("roc", "calibration", "lift"):
        assert set(pd.read_csv(tmp_path / "first" / f"{name}.csv").part) == {"train", part}
    assert (tmp_path / "first" / "folds.csv").exists() == (part == "cv")


def choices(n_sets=60):
    frame = rows(3 * n_sets).assign(choice=np.arange(3 * n_sets) // 3)
    utility = frame.x + np.random.default_rng(1).gumbel(size=len(frame))
    return frame.assign(y=(utility == utility.groupby(frame.choice).transform("max")).astype(int))


def test_conditional_metrics_are_within_groups():
    frame, keywords = choices(), {"likelihood": "conditional", "group": "choice"}
    result, predictions = study(frame, {"kind": "kfold", "folds": 2}, "y ~ x", **keywords)
    assert predictions.fold.groupby(frame.choice).nunique().max() == 1
    train, cv = result.metrics["train"], result.metrics["cv"]
    assert train["log_loss"] == pytest.approx(-result.result.statistics.log_likelihood / 60)
    beaten = predictions.p_1.groupby(frame.choice).rank()[frame.y == 1] - 1
    assert cv["auc"] == pytest.approx(beaten.mean() / 2)
    assert cv["recall"] == pytest.approx((beaten == 2).mean())
    assert cv["within_groups"]
    with pytest.raises(jl.InputError, match="the split parts the rows with choice = "):
        study(frame, {"kind": "rule", "test": "x > 0"}, "y ~ x", **keywords)


def test_a_numeric_outcome_has_only_a_log_loss():
    normal = Likelihood(lambda eta, y: -((y - eta[0]) ** 2) / 2, outcomes=None)
    frame = rows()
    result, predictions = study(frame, {"kind": "kfold", "folds": 2}, "z ~ x", likelihood=normal)
    cv = result.metrics["cv"]
    assert cv["log_loss"] == pytest.approx(((frame.z - predictions.eta) ** 2).mean() / 2)
    assert list(cv["mean"]) == ["log_loss"]
    assert "auc" not in cv


def test_folds_leave_a_model_with_no_predictor_at_chance():
    result = cross_validate("y ~ 1", rows(), 6, stratify=False)
    assert result.metrics["auc"] == 0.5
    assert result.metrics["ks"] == pytest.approx(0, abs=1e-12)
    assert result.metrics["average_precision"] == pytest.approx(rows().y.mean())
    assert np.isnan(result.metrics["calibration_slope"])
    np.testing.assert_allclose(result.tables["lift"]["lift"], 1)


def test_leaving_one_row_out_ranks_nothing_and_says_so(tmp_path):
    result, _ = study(rows(20), {"kind": "kfold", "folds": 20}, "y ~ z")
    cv = result.metrics["cv"]
    assert [cv[name] for name in ("auc", "ks", "calibration_slope")] == [None] * 3
    assert np.isfinite([cv["log_loss"], cv["calibration_intercept"]]).all()
    assert set(result.tables["roc"]["part"]) == {"train"}
    write_report(result, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "No fold tests rows of two classes" in page
    assert "The report lacks" not in page


def test_a_fold_with_no_estimable_row_is_counted_and_left_empty(tmp_path):
    frame = rows()
    test = cross_validate("y ~ x + z", frame, 3).predictions.fold == 1
    frame["z"] = frame.z.where(test, 2 * frame.x)
    result, predictions = study(frame, {"kind": "kfold", "folds": 3}, "y ~ x + z")
    cv = result.metrics["cv"]
    assert (cv["n_rows"], cv["n_not_estimable"]) == (200, 100)
    assert list(predictions.p_1.isna()) == list(test)
    assert list(np.isnan(result.tables["folds"]["auc"])) == [True, False, False]
    write_report(result, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "the metrics leave out 100 rows" in page
    assert "The report lacks" not in page


@pytest.mark.parametrize("split", [{"kind": "holdout"}, {"kind": "kfold", "folds": 3}], ids=str)
def test_no_result_depends_on_the_scale_of_sampling_weights(split):
    frame = rows().assign(g=lambda f: f.g.mask((f.y == 0) & (f.x < -1.5), "no events"))
    keywords = {
        "weights": {"column": "w", "kind": "sampling"},
        "encodings": {"g": {"kind": "woe", "min_count": 3}, "z": {"kind": "target", "bins": 3}},
    }
    small, large = (study(frame.assign(w=frame.w * s), split, **keywords)[0] for s in (1e-3, 1e5))
    assert write_metrics(small.metrics) == write_metrics(large.metrics)
    for part in large.metrics.values():
        assert np.sum(part["confusion"]) == pytest.approx(part["n_rows"])
    for name in ("lift", "calibration"):
        pd.testing.assert_frame_equal(*(pd.DataFrame(s.tables[name]) for s in (small, large)))


def test_a_grouped_likelihood_with_classes_has_the_log_loss_of_its_single_rows():
    def two_intercepts(eta, y, present):
        lead = jnp.where(y == 1, 1.0, -1.0) * (eta[:, 0] + jnp.array([[-1.0], [1.0]]))
        return logsumexp(jnp.where(present, log_sigmoid(lead), 0.0).sum(1)) - jnp.log(2)

    frame, likelihood = choices(), Likelihood(two_intercepts, grouped=True)
    model = jl.fit("y ~ x", frame, likelihood=likelihood, group="choice")
    intercept, slope = model.coefficients.estimate
    eta = intercept + slope * frame.x
    expected = sk.log_loss(frame.y, (expit(eta - 1) + expit(eta + 1)) / 2)
    assert model.evaluate(frame)["log_loss"] == pytest.approx(expected)
