"""`jaxlogit init` prints configs that run as they are."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.app.test_report import people
from tests.conftest import command


def started(folder, frame, target, *options, **saving):
    """Return the printed config, the notes, and the terms and summary of its run."""
    frame.to_csv(folder / "rows.csv", index=False, **saving)
    done = command("init", folder / "rows.csv", "--target", target, *options)
    assert done.returncode == 0, done.stderr
    (folder / "elsewhere").mkdir()
    (folder / "elsewhere/a.yaml").write_text(done.stdout, "utf-8")
    run = command("run", folder / "elsewhere/a.yaml", "report=false", "--out", folder / "run")
    assert run.returncode == 0, run.stderr
    terms = pd.read_csv(folder / "run/coefficients.csv")["term"].tolist()
    summary = json.loads((folder / "run/summary.json").read_text("utf-8"))
    return yaml.load(done.stdout, yaml.BaseLoader), done, terms, summary


def test_identifiers_and_useless_columns_are_left_out_and_named(tmp_path):
    frame, rng = people()[["x", "g", "y"]], np.random.default_rng(1)
    n = len(frame)
    useless = {
        "No": np.arange(n) + 1,
        "LoanID": rng.permutation(10 * n)[:n],
        "customer_id": rng.integers(100, size=n),
        "card": 4 * 10**11 + rng.permutation(10**6)[:n],
        "email": [f"person{i}@example.org" for i in range(n)],
        "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
        "country": "NZ",
        "blank": None,
    }
    kept = {"income": 20_000 + rng.permutation(10**5)[:n], "paid": rng.integers(2, size=n)}
    kept |= {"heat_index": rng.integers(60, 110, n), "number_of_posts": rng.permutation(9000)[:n]}
    config, done, _, _ = started(tmp_path, frame.assign(**useless, **kept), "y")
    assert config["model"]["formula"].split() == " + ".join(["y ~ x", "g", *kept]).split()
    for name in useless:
        assert f"Left out {name!r}" in done.stdout
        assert f"Left out {name!r}" in done.stderr
    assert done.stderr.count("identifier") == 5


def test_missing_values_and_rare_levels_cost_no_rows(tmp_path):
    frame = people()[["x", "g", "y"]].astype({"x": object})
    frame.loc[:29, "x"], frame.loc[30:59, "g"] = "?", None
    frame.loc[60:79, "g"] = [f"rare{i % 10}" for i in range(20)]
    config, _, terms, summary = started(tmp_path, frame, "y")
    assert config["data"]["missing"] == ["?"]
    assert summary["n_rows"] == len(frame)
    assert "x" in terms
    assert "g[T.(other)]" in terms


def test_a_column_that_cannot_be_read_is_left_out_with_the_reason(tmp_path):
    frame = people()[["x", "g", "y", "twice"]].astype({"twice": object})
    frame.loc[5, "twice"] = "12..5"
    config, done, _, _ = started(tmp_path, frame, "y")
    assert config["model"]["formula"].split() == ["y", "~", "x", "+", "g"]
    assert "'12..5'" in done.stderr


def test_odd_names_and_labels_survive(tmp_path):
    frame = people()[["x", "g", "y"]]
    frame["y"] = frame["y"].map({0: "~", 1: "a: b # c, [d]"})
    frame.loc[:20, "x"] = np.nan
    frame["id\x1b[2J"] = np.arange(len(frame))
    frame = frame.rename(columns={"x": "rate: % #1", "g": "class", "y": "größe + 1"})
    config, _, terms, summary = started(
        tmp_path, frame, "größe + 1", "data.encoding=cp1252", encoding="cp1252"
    )
    assert config["model"]["event"] in ("~", "a: b # c, [d]")
    assert {"rate: % #1", "class[T.b]"} <= set(terms)
    assert set(summary["class_weights"]) == {"~", "a: b # c, [d]"}


@pytest.mark.parametrize(
    ("labels", "key", "value"),
    [
        (["No", "Yes", "Yes"], "event", "Yes"),
        (["good", "good", "bad"], "event", "bad"),
        (["010", "1", "2"], "baseline", None),
    ],
)
def test_the_event_is_the_implied_or_the_rarer_class(tmp_path, labels, key, value):
    frame = people()[["x", "g", "grade"]]
    frame["grade"] = frame["grade"].map(dict(enumerate(labels)))
    config, *_ = started(tmp_path, frame, "grade")
    assert config["model"][key] == (value or frame["grade"].mode()[0])


def test_a_class_too_small_for_folds_gets_no_split(tmp_path):
    frame = people()[["x", "g", "y"]]
    frame.loc[0, "y"] = 2
    assert "split" not in started(tmp_path, frame, "y")[0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--target", "grad"], "Did you mean 'grade'?"),
        (["--target", "x"], "Name a column of classes"),
        (["--target", "n"], "has 1 value"),
        (["--target", "y", "report=false"], "how to read the file"),
    ],
)
def test_faults(tmp_path, arguments, words):
    people().to_csv(tmp_path / "rows.csv", index=False)
    done = command("init", tmp_path / "rows.csv", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
