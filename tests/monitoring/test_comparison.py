import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, ttest_rel
from sklearn.metrics import roc_auc_score

import jaxlogit as jl
from tests.conftest import command
from tests.monitoring.rows import EARLY, LATER

FORMULAS = ["~ x + g", "~ round(x) + income"]


def models(outcome="y", **keywords):
    return [jl.fit(outcome + formula, EARLY, **keywords) for formula in FORMULAS]


def delong(y, first, second):
    """Return the difference of two AUCs and its standard error, from all the pairs."""
    wins = [(np.sign(p[y == 1, None] - p[y == 0]) + 1) / 2 for p in (first, second)]
    gains = wins[1] - wins[0]
    variance = sum(gains.mean(axis).var(ddof=1) / gains.shape[1 - axis] for axis in (0, 1))
    return gains.mean(), np.sqrt(variance)


def test_the_tests_are_delongs_and_a_paired_mean():
    both, y = [jl.fit("y ~ x + g", EARLY), jl.fit("y ~ round(x)", EARLY)], LATER["y"].to_numpy()
    tests = jl.compare(both, LATER).tests.set_index("metric")
    p = [model.predict_proba(LATER) for model in both]
    difference, std_error = delong(y, p[0][:, 1], p[1][:, 1])
    expected = [difference, std_error, 2 * norm.sf(abs(difference / std_error))]
    assert tests.loc["auc", ["difference", "std_error", "p_value"]].tolist() == pytest.approx(
        expected
    )
    losses = [-np.log(each[np.arange(len(y)), y]) for each in p]
    assert tests.loc["log_loss", "z"] == pytest.approx(ttest_rel(losses[1], losses[0]).statistic)


def test_frequency_weights_and_trials_count_as_rows():
    weighted = models(weights={"column": "w", "kind": "frequency"})
    repeated = LATER.loc[LATER.index.repeat(LATER["w"])].drop(columns="w")
    pd.testing.assert_frame_equal(*(jl.compare(weighted, rows).tests for rows in (LATER, repeated)))
    counted, counts = models("cbind(y, three)"), LATER[LATER["y"] + LATER["three"] > 0]
    cases = [
        counts[counts["y"] == 1].assign(three=0),
        counts.loc[counts.index.repeat(counts["three"])].assign(y=0, three=1),
    ]
    pd.testing.assert_frame_equal(
        *(jl.compare(counted, rows).tests for rows in (counts, pd.concat(cases)))
    )


@pytest.mark.parametrize("outcome", ["y", "three"])
def test_sampling_weights_and_many_classes_agree_with_the_jackknife(outcome):
    both, rows = models(outcome, weights={"column": "w", "kind": "sampling"}), LATER[:150]
    y, w, p = rows[outcome].to_numpy(), rows["w"].to_numpy(), [m.predict_proba(rows) for m in both]
    classes = [1] if outcome == "y" else [0, 1, 2]
    wins = [
        np.sign(p[1][:, [c]] - p[1][:, c]) / 2 - np.sign(p[0][:, [c]] - p[0][:, c]) / 2
        for c in classes
    ]

    def difference(w):
        sides = [(w * (y == c), w * (y != c)) for c in classes]
        return np.mean(
            [a @ gain @ b / (a.sum() * b.sum()) for gain, (a, b) in zip(wins, sides, strict=True)]
        )

    found = jl.compare(both, rows).tests.iloc[0]
    aucs = [
        np.mean([roc_auc_score(y == c, each[:, c], sample_weight=w) for c in classes]) for each in p
    ]
    assert found["difference"] == pytest.approx(aucs[1] - aucs[0])
    left_out = [difference(w * keep) for keep in 1 - np.eye(len(y))]
    assert found["std_error"] == pytest.approx(np.std(left_out) * np.sqrt(len(y) - 1), rel=0.05)


def test_the_command_compares_the_rows_that_all_models_score(tmp_path):
    both, rows = models(), LATER.assign(income=LATER["income"].mask(LATER.index < 50))
    for name, model in zip("ab", both, strict=True):
        model.save(tmp_path / name / "model.json")
    rows.to_csv(tmp_path / "rows.csv", index=False, sep="|")
    done = command(
        "compare",
        tmp_path / "a",
        tmp_path / "b",
        "data.separator=|",
        "--data",
        tmp_path / "rows.csv",
    )
    text, p = (
        " ".join(done.stdout.split()),
        [model.predict_proba(rows[50:])[:, 1] for model in both],
    )
    assert "a scores 50 more rows" in text
    assert "AUC {:.4f} {:.4f}".format(*(roc_auc_score(rows["y"][50:], each) for each in p)) in text
    assert "b AUC {:.4f} {:.4f}".format(*delong(rows["y"][50:].to_numpy(), *p)) in text


def test_a_model_against_itself_and_rows_of_one_class():
    model = models()[0]
    assert jl.compare([model, model], LATER).tests["difference"].tolist() == [0, 0]
    assert jl.compare(models(), LATER[LATER["y"] == 0]).tests["metric"].tolist() == ["log_loss"]


@pytest.mark.parametrize(
    ("formula", "keywords", "words"),
    [
        ("three ~ x", {}, "has the classes"),
        ("I(1 - y) ~ x", {}, "different outcomes"),
        ("y ~ x", {"weights": {"column": "w", "kind": "frequency"}}, "weight the rows differently"),
        ("y ~ x", {"likelihood": "conditional", "group": "k"}, "rows of a group together"),
    ],
)
def test_models_that_cannot_be_compared_are_named(formula, keywords, words):
    with pytest.raises(jl.InputError, match=words):
        jl.compare([models()[0], jl.fit(formula, EARLY, **keywords)], LATER)


def test_copies_of_a_row_in_one_cluster_add_no_evidence():
    both = [
        jl.fit("y" + formula, EARLY, inference={"covariance": "cluster", "cluster": "k"})
        for formula in FORMULAS
    ]
    tripled = pd.concat([LATER.assign(k=LATER.index)] * 3)
    clustered, plain = (jl.compare(both, rows) for rows in (tripled, LATER.drop(columns="k")))
    assert clustered.notes == ["The paired tests allow for the 600 clusters of 'k'."]
    np.testing.assert_allclose(clustered.tests["std_error"], plain.tests["std_error"], rtol=2e-3)
