import json
import re

import pandas as pd
import pytest

from tests.app.test_report import people
from tests.conftest import command

FOLDS = "split={kind: kfold, folds: 3}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("compare"), people()
    frame.assign(gappy=frame["x"].mask(frame.index < 9)).to_csv(folder / "rows.csv", index=False)
    frame[::-1].to_csv(folder / "reversed.csv", index=False)
    (folder / "a.yaml").write_text("data: {path: rows.csv}\nmodel: {formula: y ~ x}\nreport: false")

    def run(*overrides):
        out = folder / f"run{len(list(folder.glob('run*')))}"
        words = [word.replace("HERE", str(folder)) for word in overrides]
        done = command("run", folder / "a.yaml", *words, "--out", out)
        assert done.returncode == 0, done.stderr
        return out

    return run


def compared(*folders):
    done = command("compare", *folders)
    assert done.returncode == 0, done.stderr
    return " ".join(done.stdout.split())


def test_runs_on_the_same_rows_show_metrics_likelihoods_and_coefficients(run):
    runs = run(FOLDS), run(FOLDS, "model.formula=y ~ x + g")
    text = compared(*runs)
    assert "Note" not in text
    metrics = [json.loads((folder / "metrics.json").read_text())["cv"] for folder in runs]
    summaries = [json.loads((folder / "summary.json").read_text()) for folder in runs]
    assert "AUC {:.4f} {:.4f}".format(*(part["auc"] for part in metrics)) in text
    assert "AIC {:.3f} {:.3f}".format(*(summary["aic"] for summary in summaries)) in text
    wins = sum(
        b["log_loss"] < a["log_loss"] for a, b in zip(*(m["folds"] for m in metrics), strict=True)
    )
    assert f"folds with less log loss {wins} of 3" in text
    slopes = [pd.read_csv(f / "coefficients.csv", index_col="term").loc["x"] for f in runs]
    assert " ".join(["x", *(f"{s.estimate:.4g} ({s.std_error:.4g})" for s in slopes)]) in text
    assert re.search(r"g\[T.b\] \S+ \(\S+\) g\[T.c\]", text)


@pytest.mark.parametrize(
    ("first", "second", "words", "likelihoods"),
    [
        ([], ["model.formula=y ~ gappy"], "scored on different rows", False),
        (
            ["data.filter=stratum < 50"],
            ["data.filter=stratum >= 50"],
            "scored on different rows",
            False,
        ),
        (
            ["split.kind=holdout"],
            ["split={kind: holdout, seed: 1}"],
            "scored on different rows",
            False,
        ),
        ([], ["model.formula=grade ~ x"], "scored on different rows, outcomes", False),
        ([], ["model.weights={column: n, kind: frequency}"], "or weights", False),
        ([], ["data.path=HERE/reversed.csv"], "different data files", False),
        ([], [FOLDS], "Some of these metrics are in-sample", True),
        ([FOLDS], [FOLDS, "split.seed=1", "split.repeats=2"], "different folds", True),
        ([], ["evaluation.threshold=0.2"], "thresholds differ", True),
    ],
)
def test_differences_that_spoil_a_comparison_are_named(run, first, second, words, likelihoods):
    text = compared(run(*first), run(*second))
    assert words in text
    assert ("AIC" in text, "log-likelihood" in text) == (likelihoods, likelihoods)
    assert ("likelihoods are hidden" in text) != likelihoods
    assert "folds with less" not in text


@pytest.mark.parametrize(
    "damaged", ["summary.json", "coefficients.csv", "predictions.parquet", None]
)
def test_a_damaged_or_absent_run_is_named(run, damaged):
    good, bad = run(), run()
    if damaged:
        (bad / damaged).write_text("[1]\n2")
    done = command("compare", good, bad if damaged else bad / "absent")
    assert (done.returncode, done.stdout) == (2, "")
    assert str(bad) in done.stderr
