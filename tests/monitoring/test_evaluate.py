import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, norm
from sklearn.metrics import roc_auc_score

import jaxlogit as jl
from tests.app.test_report import Page
from tests.conftest import command
from tests.monitoring.rows import EARLY, LATER, indices, loans


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate")
    EARLY.to_csv(folder / "early.csv", index=False, sep=";")
    LATER.to_csv(folder / "later.csv", index=False)
    config = "data: {path: early.csv, separator: ;}\nmodel: {formula: y ~ x + g}\nreport: false"
    (folder / "a.yaml").write_text(config)
    jl.run(folder / "a.yaml", out=folder / "run")
    return folder


def test_the_command_writes_tables_by_vintage_and_a_page(folder, tmp_path):
    LATER.to_parquet(tmp_path / "later.parquet")
    out = tmp_path / "out"
    done = command(
        "evaluate", folder / "run", tmp_path / "later.parquet", "--by", "quarter", "--out", out
    )
    assert done.returncode == 0, done.stderr
    p = jl.load(folder / "run").predict_proba(LATER)[:, 1]
    assert json.loads((out / "metrics.json").read_text())["auc"] == pytest.approx(
        roc_auc_score(LATER["y"], p)
    )
    assert list(pd.read_csv(out / "stability.csv"))[:2] == ["variable", "psi"]
    segments = pd.read_csv(out / "segments.csv", dtype={"segment": str}).set_index("segment")
    assert sorted(segments.index) == ["2024.10", "2024.11", "2024.9"]
    for name, rows in LATER.assign(p=p).groupby("quarter"):
        z = (rows["y"] - rows["p"]).sum() / np.sqrt((rows["p"] * (1 - rows["p"])).sum())
        expected = {
            "n_rows": len(rows),
            "auc": roc_auc_score(rows["y"], rows["p"]),
            "predicted_rate": rows["p"].mean(),
            "observed_rate": rows["y"].mean(),
            "rate_p_value": 2 * norm.sf(abs(z)),
            "score_psi": indices(jl.evaluate(folder / "run", rows))["score"],
        }
        assert segments.loc[name, list(expected)].to_dict() == pytest.approx(expected)
    page = (out / "report.html").read_text()
    assert "The score has shifted a long way" in page and "The report lacks" not in page
    assert len(Page(page).charts) == 8 and "score" in done.stdout and "2024.9" in done.stdout


def test_batches_of_a_file_give_what_a_frame_gives(folder, tmp_path):
    rows = loans(3, 4000)
    rows.to_csv(tmp_path / "many.csv", index=False)
    with mock.patch("jaxlogit.app.predict.BATCH_BYTES", 2**14):
        of_file = jl.evaluate(folder / "run", tmp_path / "many.csv", by="k > 9")
    of_frame = jl.evaluate(folder / "run", rows, by="k > 9")
    assert of_file.tables.keys() == of_frame.tables.keys()
    for name in ("stability", "segments", "segment_stability", "calibration"):
        pd.testing.assert_frame_equal(of_file.tables[name], of_frame.tables[name])


@pytest.mark.parametrize("outcomes", ["absent", "empty", "some"])
def test_rows_without_outcomes_count_for_stability_alone(folder, tmp_path, outcomes):
    rows = LATER.assign(y=LATER["y"].where(LATER.index < (200 if outcomes == "some" else 0)))
    rows.drop(columns=["y"] if outcomes == "absent" else []).to_csv(
        tmp_path / "rows.csv", index=False
    )
    found = jl.evaluate(folder / "run", tmp_path / "rows.csv", by="g", out=tmp_path / "out")
    pd.testing.assert_series_equal(indices(found), indices(jl.evaluate(folder / "run", LATER)))
    assert (tmp_path / "out/metrics.json").exists() == (outcomes == "some")
    if outcomes == "some":
        assert found.metrics["auc"] == pytest.approx(
            jl.load(folder / "run").evaluate(LATER[:200])["auc"]
        )
    else:
        assert found.metrics is None and "no metrics yet" in found.notes[0]


def test_each_condition_of_the_filter_applies_where_it_can():
    def with_status(rows):
        return rows.assign(
            status=np.where(rows["w"] == 3, "open", np.where(rows["y"], "bad", "good"))
        )

    model = jl.fit(
        "status ~ x",
        with_status(EARLY),
        event="bad",
        filter="status != 'open' and k > 4 and income > 0",
    )
    later = with_status(LATER).drop(columns="income")
    found, is_kept = jl.evaluate(model, later, by="g"), later["k"] > 4
    assert found.segments["n_rows"].sum() == is_kept.sum()
    assert found.metrics["n_rows"] == (is_kept & (later["w"] < 3)).sum()
    assert "says of 'income' is not applied" in found.notes[1]
    assert (
        jl.evaluate(model, later[later["w"] < 3], filter=False).metrics["n_rows"]
        == (later["w"] < 3).sum()
    )
    with pytest.raises(jl.InputError, match=r"no row of the table can be scored.*--no-filter"):
        jl.evaluate(model, later[~is_kept])


def test_a_card_is_watched_by_its_points_and_its_grades_are_tested(tmp_path):
    encodings = {"x": {"kind": "woe", "bins": 5}}
    model = jl.fit("y ~ x + g", EARLY, encodings=encodings, scorecard={"grades": 4})
    found, scores = jl.evaluate(model, LATER, by="g", out=tmp_path), model.score(LATER)
    np.testing.assert_allclose(
        found.segments["mean_score"], scores["score"].groupby(LATER["g"]).mean().astype(float)
    )
    grades, by_grade = found.tables["grades"], LATER["y"].groupby(scores["grade"])
    np.testing.assert_allclose(grades["events"], by_grade.sum())
    tail = binom.sf(by_grade.sum() - 1, by_grade.size(), grades["predicted_rate"])
    np.testing.assert_allclose(grades["p_value"], tail)
    assert "Back-test of the grades" in (tmp_path / "report.html").read_text()


def test_matched_sets_stay_whole():
    model = jl.fit(
        "y ~ x", EARLY.assign(set=EARLY.index // 4), likelihood="conditional", group="set"
    )
    later = LATER.assign(set=LATER.index // 4, half=LATER.index // 300)
    found = jl.evaluate(model, later, by="half")
    expected = [model.evaluate(rows)["log_loss"] for rows in (later, later[:300], later[300:])]
    assert [found.metrics["log_loss"], *found.segments["log_loss"]] == pytest.approx(expected)
    with pytest.raises(jl.InputError, match="differs within a group of 'set'"):
        jl.evaluate(model, later, by="g")


def test_segments_of_one_class_or_none_and_hostile_text(folder, tmp_path):
    names = np.where(LATER["y"] == 1, "=1+1", "<script>\x1b[2J")
    LATER.assign(
        s=pd.Series(names).mask(LATER.index < 9), g=LATER["g"].replace("a", "<img src=x>")
    ).to_csv(tmp_path / "rows.csv", index=False)
    done = command(
        "evaluate", folder / "run", tmp_path / "rows.csv", "--by", "s", "--out", tmp_path / "out"
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "\x1b" not in done.stdout + page and "<script>" not in page and "<img" not in page
    segments = pd.read_csv(tmp_path / "out/segments.csv")
    assert segments["segment"].tolist()[1:] == ["'=1+1", "(missing)"]
    assert segments["auc"].isna().tolist()[:2] == [True, True]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--by", "quater"], "no column 'quater'. Did you mean 'quarter'?"),
        (["--by", "income"], "'income' has over 200 values"),
        (["--out", "RUN", "--overwrite"], "holds a model, which would be lost"),
        (["--out", "HERE", "--overwrite"], "never replaced"),
        (["data.filter=x > 0"], "this cannot be set"),
    ],
)
def test_bad_input_gets_one_message_and_nothing_is_lost(
    folder, tmp_path, monkeypatch, arguments, words
):
    monkeypatch.chdir(tmp_path)
    arguments = [{"RUN": folder / "run", "HERE": folder}.get(word, word) for word in arguments]
    done = command("evaluate", folder / "run", folder / "later.csv", *arguments)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr
    assert (folder / "run/model.json").exists() and not list(tmp_path.iterdir())


def test_an_earlier_evaluation_is_replaced_only_on_request(folder, tmp_path):
    arguments = ["evaluate", folder / "run", folder / "later.csv", "--out", tmp_path / "out"]
    assert [command(*arguments, *more).returncode for more in ([], [], ["--overwrite"])] == [
        0,
        2,
        0,
    ]


def test_rows_of_dropped_absorbed_levels_are_no_shift():
    rows = EARLY.assign(y=EARLY["y"].mask(EARLY["k"] < 9, 0))
    found = jl.evaluate(jl.fit("y ~ x | k", rows), rows)
    assert indices(found).max() < 1e-12
    assert found.notes[0].startswith(f"{(rows['k'] < 9).sum()} of 600 rows have no score")


def test_a_wide_file_of_choices(tmp_path):
    def wide(rows):
        prices = {"price.a": rows["x"], "price.b": rows["income"], "price.c": rows["w"]}
        return pd.DataFrame({**prices, "choice": np.take(list("abc"), rows["three"])})

    model = jl.fit(
        "choice ~ brand + price", wide(EARLY), wide={"alternative": "brand"}, filter="price < 9"
    )
    wide(LATER).to_csv(tmp_path / "later.csv", index=False)
    found = jl.evaluate(model, tmp_path / "later.csv")
    assert found.metrics["log_loss"] == pytest.approx(model.evaluate(wide(LATER))["log_loss"])
    assert indices(found)["price"] > 0.02 and not any("not applied" in n for n in found.notes)


def test_stacked_imputed_copies_are_refused():
    stacked = pd.concat([EARLY.assign(copy=n, x=EARLY["x"] + n * LATER["x"] / 9) for n in (1, 2)])
    model = jl.fit("y ~ x", stacked, imputation="copy")
    assert jl.evaluate(model, EARLY).stability["shift"].tolist() == ["stable"] * 2
    with pytest.raises(jl.InputError, match="stacked imputed copies"):
        jl.evaluate(model, stacked)
