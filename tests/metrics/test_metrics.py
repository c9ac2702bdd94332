"""Metrics against scikit-learn, statsmodels and R's pROC."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, log_softmax, logit, softmax
from scipy.stats import ks_2samp, norm
from sklearn import metrics as sk

from jaxlogit.metrics import tally as module
from jaxlogit.metrics.ranking import Ranking
from jaxlogit.metrics.tally import Assessment, Tally
from jaxlogit.metrics.within_folds import WithinFolds
from jaxlogit.scoring.scorer import Scored, predicted_classes
from jaxlogit.settings.evaluation import CostRatio
from jaxlogit.validation.threshold import best_threshold


def draw(n_rows, digits=None, seed=0):
    random = np.random.default_rng(seed)
    eta = random.normal(-0.5, 1.5, n_rows)
    y = (random.random(n_rows) < expit(0.7 * eta + 0.2)).astype(int)
    p = expit(eta if digits is None else eta.round(digits))
    return y, np.column_stack([1 - p, p]), random.integers(1, 5, n_rows).astype(float)


def assess(y, p, weights=None, bounded=False, batches=3, **options):
    tally = Tally([str(place) for place in range(p.shape[1])], bounded)
    for rows in np.array_split(np.arange(len(y)), batches):
        part = None if weights is None else weights[rows]
        tally.add(Scored(y[rows], p[rows], predicted_classes(p[rows], 0.5), part))
    return Assessment(tally, **options)


@pytest.mark.parametrize("digits", [None, 0])
@pytest.mark.parametrize("weighted", [False, True])
def test_two_classes_match_scikit_learn(digits, weighted):
    y, p, w = draw(6000, digits)
    w = w / 3 if weighted else None
    got, called = assess(y, p, w).metrics, p[:, 1] > 0.5
    expected = {
        "auc": sk.roc_auc_score(y, p[:, 1], sample_weight=w),
        "average_precision": sk.average_precision_score(y, p[:, 1], sample_weight=w),
        "log_loss": sk.log_loss(y, p, sample_weight=w),
        "brier": sk.brier_score_loss(y, p[:, 1], sample_weight=w),
        "accuracy": sk.accuracy_score(y, called, sample_weight=w),
        "precision": sk.precision_score(y, called, sample_weight=w),
        "recall": sk.recall_score(y, called, sample_weight=w),
        "f1": sk.f1_score(y, called, sample_weight=w),
    }
    assert {name: got[name] for name in expected} == pytest.approx(expected, rel=1e-12)
    np.testing.assert_allclose(got["confusion"], sk.confusion_matrix(y, called, sample_weight=w))
    assert got["gini"] == pytest.approx(2 * expected["auc"] - 1)
    assert got["auc_error_bound"] == 0


def test_several_classes_match_scikit_learn():
    random = np.random.default_rng(1)
    eta = random.normal(size=(100, 4)).repeat(5, axis=0)  # ties that no rounding can break
    y, p, w = (eta + random.gumbel(size=eta.shape)).argmax(1), softmax(eta, 1), random.random(500)
    got, called = assess(y, p, w).metrics, p.argmax(1)
    assert got["auc"] == pytest.approx(sk.roc_auc_score(y, p, multi_class="ovr", sample_weight=w))
    assert got["f1"] == pytest.approx(sk.f1_score(y, called, average="macro", sample_weight=w))
    assert got["log_loss"] == pytest.approx(sk.log_loss(y, p, sample_weight=w))
    assert got["brier"] == pytest.approx(np.average(((p - np.eye(4)[y]) ** 2).sum(1), weights=w))
    assert got["per_class"]["2"]["average_precision"] == pytest.approx(
        sk.average_precision_score(y == 2, p[:, 2], sample_weight=w)
    )


def test_delong_interval_matches_proc():
    # i <- 1:60; p <- (i * 7) %% 11; y <- as.integer((i * 5) %% 13 < p); pROC::ci.auc(y, p)
    i = np.arange(1, 61)
    p = (i * 7 % 11) / 11
    got = assess((i * 5 % 13 < i * 7 % 11).astype(int), np.column_stack([1 - p, p])).metrics
    assert [got["auc_low"], got["auc"], got["auc_high"]] == pytest.approx(
        [0.6897868190097, 0.8074162679426, 0.9250457168755], rel=1e-10
    )


def test_frequency_weights_equal_repeated_rows():
    y, p, w = draw(300, 1)
    counts = w.astype(int)
    weighted, repeated = assess(y, p, w), assess(y.repeat(counts), p.repeat(counts, axis=0))
    for name, value in repeated.metrics.items():
        if isinstance(value, float):
            assert weighted.metrics[name] == pytest.approx(value, rel=1e-9), name
    for kind, tables in repeated.curves.items():
        for name, column in tables["1"].items():
            np.testing.assert_allclose(weighted.curves[kind]["1"][name], column)


def test_sampling_weights_get_no_delong_interval():
    assert np.isnan(assess(*draw(300), counted=False).metrics["auc_low"])


@pytest.mark.parametrize("n_rows", [400, 40_000])
def test_ks_and_the_calibration_line(n_rows):
    y, p, _ = draw(n_rows)
    got, x, binomial = assess(y, p).metrics, logit(p[:, 1]), sm.families.Binomial()
    assert got["ks"] == pytest.approx(ks_2samp(x[y == 1], x[y == 0], method="asymp").statistic)
    slope = sm.GLM(y, sm.add_constant(x), binomial).fit(tol=1e-12).params[1]
    intercept = sm.GLM(y, np.ones(n_rows), binomial, offset=x).fit(tol=1e-12).params[0]
    assert got["calibration_slope"] == pytest.approx(slope, abs=1e-7)
    assert got["calibration_intercept"] == pytest.approx(intercept, abs=1e-7)


def test_curves():
    y, p, _ = draw(2000)
    curves = {kind: tables["1"] for kind, tables in assess(y, p).curves.items()}
    false, true, thresholds = sk.roc_curve(y, p[:, 1], drop_intermediate=False)
    roc = curves["roc"]
    places = np.abs(thresholds[1:, None] - roc["threshold"][1:]).argmin(axis=0)
    places = np.append(0, places + 1)
    np.testing.assert_allclose(roc["threshold"], thresholds[places], rtol=1e-13)
    assert 100 < len(places) <= 301
    assert (places[0], places[-1]) == (0, 2000)
    np.testing.assert_allclose(roc["false_positive_rate"], false[places])
    np.testing.assert_allclose(roc["true_positive_rate"], true[places])
    tenths = np.argsort(p[:, 1]).reshape(10, -1)
    np.testing.assert_allclose(curves["calibration"]["observed"], y[tenths].mean(1))
    np.testing.assert_allclose(curves["calibration"]["predicted"], p[tenths, 1].mean(1))
    np.testing.assert_allclose(curves["lift"]["lift"], y[tenths].mean(1)[::-1] / y.mean())


def test_tied_rows_are_shared_between_deciles():
    y = np.repeat([1, 0], [10, 30])
    got = assess(y, np.full((40, 2), 0.5))
    np.testing.assert_allclose(got.curves["lift"]["1"]["lift"], 1)
    assert got.metrics["auc"] == 0.5
    assert np.isnan(got.metrics["calibration_slope"])


def test_certain_and_wrong_rows_are_counted_and_set_aside():
    p = np.array([1.0, 0.0, 0.8, 0.4])
    got = assess(np.array([0, 0, 1, 0]), np.column_stack([1 - p, p])).metrics
    assert got["n_certain_and_wrong"] == 1
    assert got["log_loss_without_certain"] == pytest.approx(-np.log(0.8 * 0.6) / 3)


def test_one_class_has_no_rank_metrics():
    got = assess(np.zeros(9, int), draw(9)[1])
    assert np.isnan(got.metrics["auc"])
    assert got.metrics["missing_classes"] == ["1"]
    assert got.curves == {}


def test_a_bounded_tally_keeps_no_rows_and_bounds_its_error(monkeypatch):
    monkeypatch.setattr(module, "MOST_KEPT", 1000)
    y, p, w = draw(50_000)
    exact, binned = assess(y, p, w).metrics, assess(y, p, w, bounded=True, batches=200).metrics
    assert abs(binned["auc"] - exact["auc"]) <= binned["auc_error_bound"] < 2e-5
    assert binned["auc_error_bound"] > 0
    assert binned["log_loss"] == pytest.approx(exact["log_loss"], rel=1e-12)
    for name in ("ks", "average_precision", "calibration_slope", "auc_low"):
        assert binned[name] == pytest.approx(exact[name], abs=1e-4)


@pytest.mark.parametrize(
    ("rule", "merit"),
    [
        ("f1", sk.f1_score),
        ("youden", sk.balanced_accuracy_score),
        (CostRatio(cost_ratio=4), lambda y, c: -(4 * (y > c).sum() + (y < c).sum())),
    ],
)
def test_no_threshold_beats_the_chosen_one(rule, merit):
    y, p, _ = draw(300, 1)
    chosen = best_threshold(Ranking.of(y == 1, logit(p[:, 1])), rule)
    best = max(merit(y, p[:, 1] >= cut) for cut in np.unique(p[:, 1]))
    assert merit(y, p[:, 1] > chosen) == pytest.approx(best)


def tally_of(y, eta, weights=None, bounded=False):
    """Tally rows by each class's linear predictor, or by the log-odds of the second of two."""
    eta = np.asarray(eta, float)
    logs = log_softmax(np.column_stack([0 * eta, eta]) if eta.ndim == 1 else eta, axis=1)
    tally, p = Tally([str(place) for place in range(logs.shape[1])], bounded), np.exp(logs)
    tally.add(Scored(np.array(y), p, predicted_classes(p, 0.5), weights, log_probabilities=logs))
    return tally


@pytest.mark.parametrize("weights", [None, np.full(8, 2.0)], ids=["plain", "weighted"])
@pytest.mark.parametrize("bounded", [False, True])
def test_probabilities_that_round_to_0_or_1_keep_their_order(monkeypatch, weights, bounded):
    monkeypatch.setattr(module, "MOST_KEPT", 1)
    y, eta = np.array([0, 1, 0, 1, 0, 0, 1, 1]), np.array([-990, -900, -800, 1, 50, 51, 52, 900.0])
    got = Assessment(tally_of(y, eta, weights, bounded)).metrics
    assert got["auc"] == pytest.approx(sk.roc_auc_score(y, eta))
    assert got["average_precision"] == pytest.approx(sk.average_precision_score(y, eta))
    assert got["log_loss"] == pytest.approx(np.logaddexp(0, (1 - 2 * y) * eta).mean())
    assert got["n_certain_and_wrong"] == 0
    slope = sm.Logit(y, sm.add_constant(eta)).fit(disp=0).params[1]
    assert got["calibration_slope"] == pytest.approx(slope, rel=1e-5)


def test_one_of_several_classes_is_ranked_by_its_log_odds():
    eta = np.column_stack([np.zeros(4), np.ones(4), [50, 51, 52, 53]])
    assert Assessment(tally_of([0, 1, 2, 2], eta)).metrics["per_class"]["2"]["auc"] == 1


@pytest.mark.parametrize("bounded", [False, True])
def test_infinite_log_odds_rank_beyond_all_others(monkeypatch, bounded):
    monkeypatch.setattr(module, "MOST_KEPT", 1)
    p = np.array([0, 1e-300, 0.6, 1])
    got = assess(np.array([0, 1, 0, 1]), np.column_stack([1 - p, p]), bounded=bounded).metrics
    assert got["auc"] == 0.75


def pooled(folds, repeats=1):
    whole = Tally(["0", "1"])
    for y, eta in folds:
        tally = tally_of(y, eta)
        tally.close_fold(Assessment(tally, as_fold=True).fold_summaries)
        whole.merge(tally)
    return Assessment(whole, repeats)


@pytest.mark.parametrize("digits", [None, 0])
def test_repeats_of_one_fold_have_its_own_metrics(digits):
    y, p, _ = draw(500, digits)
    got, expected = pooled([(y, logit(p[:, 1]))] * 2, repeats=2).metrics, assess(y, p).metrics
    for name in ("auc", "auc_low", "auc_high", "calibration_slope", "calibration_intercept"):
        assert got[name] == pytest.approx(expected[name], abs=1e-7), name
    for name in ("ks", "average_precision"):  # read off a grid of depths
        assert got[name] == pytest.approx(expected[name], abs=1e-3), name


def test_the_level_of_a_fold_changes_no_metric_that_ranks():
    folds = [(y, logit(p[:, 1])) for y, p, _ in (draw(200, seed=seed) for seed in range(3))]
    plain = pooled(folds)
    shifted = pooled([(y, eta + 3 * number) for number, (y, eta) in enumerate(folds)])
    for name in ("auc", "auc_low", "gini", "ks", "average_precision", "calibration_slope"):
        assert shifted.metrics[name] == pytest.approx(plain.metrics[name], rel=1e-6), name
    for kind, column in (("roc", "precision"), ("lift", "lift"), ("calibration", "observed")):
        np.testing.assert_allclose(*(a.curves[kind]["1"][column] for a in (plain, shifted)))


@pytest.mark.parametrize("shift", [0, 0.8])
def test_the_interval_over_folds_covers_the_true_auc(shift):
    """Normal classes and a linear discriminant, whose AUC on new rows has a closed form."""
    random, y, fold, covered = (
        np.random.default_rng(0),
        np.arange(300) < 150,
        np.arange(300) % 5,
        [],
    )
    for _ in range(300):
        X, folds, truths = random.normal(size=(300, 4)) + np.outer(y, [shift, 0, 0, 0]), [], []
        for test in fold == np.arange(5)[:, None]:
            slopes = X[~test & y].mean(axis=0) - X[~test & ~y].mean(axis=0)
            folds.append(WithinFolds(Ranking.of(y[test], X[test] @ slopes)))
            truths.append(norm.cdf(shift * slopes[0] / np.linalg.norm(slopes) / np.sqrt(2)))
        for other in folds[1:]:
            folds[0].merge(other)
        got = folds[0].metrics(1, n_slopes=4)
        covered.append(got["auc_low"] < np.mean(truths) < got["auc_high"])
    assert np.mean(covered) == pytest.approx(0.95, abs=0.035)
