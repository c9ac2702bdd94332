"""`jaxlogit predict` reads new rows as training read its own."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jaxlogit as jl
from jaxlogit.app import predict
from jaxlogit.errors import InputError
from jaxlogit.model.model import result_of
from jaxlogit.model.saved.checks import checked
from tests.conftest import ROOT, command

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": RANDOM.uniform(0, 3000, 200).round(1),
        "g": RANDOM.choice(["01", "1", "NA", "A", "B", "C"], 200),
        "y": RANDOM.integers(2, size=200),
    }
)


def trained(folder, content, *keys):
    (folder / "train.csv").write_text(content)
    (folder / "c.yaml").write_text("data: {path: train.csv}\nmodel: {formula: y ~ x + g}")
    return jl.run(folder / "c.yaml", "report=false", *keys, out=folder / "run").folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("predict"), FRAME.to_csv(index=False))


def by_hand(run, x, g):
    b = pd.read_csv(run / "coefficients.csv", index_col="term")["estimate"]
    return pytest.approx(expit(b["Intercept"] + b["x"] * x + b.get(f"g[T.{g}]", 0)))


def scored(run, folder, content, *keep, overrides=()):
    (folder / "new.csv").write_text(content)
    predict.predict_file(run, folder / "new.csv", folder / "out.csv", keep, False, overrides)
    text = dict.fromkeys(keep, str)
    empty = {"keep_default_na": False, "na_values": [""]}
    return pd.read_csv(folder / "out.csv", dtype=text, **empty)


@pytest.mark.parametrize(("cell", "level"), [("01", "01"), ("1", "1"), ("NA", "NA"), ("1.0", "1")])
def test_one_row(cell, level, run, tmp_path):
    assert scored(run, tmp_path, f"G;x\n{cell};2,5\n")["p_1"][0] == by_hand(run, 2.5, level)


@pytest.mark.parametrize(
    ("rows", "empty"), [("", []), (",\n", [True]), ("NA,A\n,\n1,A\n", [True, True, False])]
)
def test_a_row_for_each_row(rows, empty, run, tmp_path):
    assert scored(run, tmp_path, "x,g\n" + rows)["p_1"].isna().tolist() == empty


def test_kept_columns_keep_their_text(run, tmp_path):
    content = "id,x,g,prediction\n007,1.50,A,Yes\n NA ,2,01,yes\n"
    result = scored(run, tmp_path, content, "id", "x", "prediction")
    assert list(result) == ["id", "x", "prediction_input", "prediction", "p_0", "p_1"]
    assert result.iloc[:, :3].to_numpy().tolist() == [["007", "1.50", "Yes"], [" NA ", "2", "yes"]]
    assert result["p_1"][0] == by_hand(run, 1.5, "A")


def test_batches_equal_the_whole_and_a_late_fault_writes_nothing(run, tmp_path, monkeypatch):
    content = pd.concat([FRAME] * 3).to_csv(index=False)
    whole = scored(run, tmp_path, content, "x")
    monkeypatch.setattr(predict, "BATCH_BYTES", 1000)
    pd.testing.assert_frame_equal(scored(run, tmp_path, content, "x"), whole)
    done = command(
        "predict", run, tmp_path / "new.csv", "--out", tmp_path / "p.parquet", "--keep", "x"
    )
    assert done.returncode == 0
    assert pd.read_parquet(tmp_path / "p.parquet")["p_1"].tolist() == pytest.approx(whole["p_1"])

    before = (tmp_path / "out.csv").read_bytes()
    with pytest.raises(InputError, match="row 601: column 'x' holds 'lots'"):
        scored(run, tmp_path, content + "lots,A,0\n")
    assert (tmp_path / "out.csv").read_bytes() == before
    done = command("predict", run, tmp_path / "new.csv")
    assert (done.returncode, done.stdout) == (2, "")
    assert {path.name for path in tmp_path.iterdir()} == {"new.csv", "out.csv", "p.parquet"}


def test_inputs_are_never_overwritten(run):
    for target in (run / "model.json", run.parent / "train.csv"):
        before = target.read_bytes()
        done = command("predict", run, run.parent / "train.csv", "--out", target)
        assert (done.returncode, target.read_bytes()) == (2, before)


def test_after_names(tmp_path):
    run = trained(tmp_path, FRAME.to_csv(index=False, header=False), "data.names=[x, g, y]")
    for content in ("5,A,0\n", "5,A\n", "g,x\nA,5\n"):
        assert scored(run, tmp_path, content)["p_1"].tolist() == [by_hand(run, 5, "A")]


def test_a_small_batch_takes_trainings_number_format(tmp_path):
    run = trained(tmp_path, FRAME.to_csv(index=False, sep="\t", decimal=","))
    assert scored(run, tmp_path, "x\tg\n1.234\tA\n")["p_1"][0] == by_hand(run, 1234, "A")
    assert scored(run, tmp_path, "x\tg\n1,234\tA\n")["p_1"][0] == by_hand(run, 1.234, "A")
    assert scored(run, tmp_path, "x,g\n1.25,A\n")["p_1"][0] == by_hand(run, 1.25, "A")
    with pytest.raises(InputError, match="two ways"):
        scored(run, tmp_path, "x,g\n1.234,A\n")
    result = scored(run, tmp_path, "x,g\n1.234,A\n", overrides=["data.decimal=."])
    assert result["p_1"][0] == by_hand(run, 1.234, "A")


def test_text_that_only_an_expression_reads_stays_text(tmp_path):
    run = trained(tmp_path, FRAME.to_csv(index=False), "model.formula=y ~ x + I(g == 'A')")
    assert scored(run, tmp_path, "x,g\n5,NA\n")["p_1"][0] == by_hand(run, 5, None)


def test_a_closed_pipe_is_quiet(run):
    arguments = [sys.executable, "-m", "jaxlogit", "predict", run, run.parent / "train.csv"]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT
    ) as job:
        job.stdout.close()
        assert (job.stderr.read(), job.wait()) == (b"", 0)


def test_a_model_of_arrays_scores_by_name(tmp_path):
    X = RANDOM.normal(size=(200, 2))
    model = jl.fit_arrays(X, FRAME["y"], names=["a", "b"])
    model.save(tmp_path / "model.json")
    (tmp_path / "new.csv").write_text("b,a\n2,1\n,1\n")
    result = pd.read_csv(io.StringIO(command("predict", tmp_path, tmp_path / "new.csv").stdout))
    assert result["p_1"][0] == pytest.approx(expit(model.coefficients["estimate"] @ [1, 1, 2]))
    assert np.isnan(result["p_1"][1])


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from places(value[key], (*path, key))


def test_a_damaged_model_is_refused_or_still_scores(run, tmp_path):
    saved, random = (run / "model.json").read_text(), np.random.default_rng(1)
    damage = [None, -1, 7, 1e308, 10**30, "x", "NaN", [], {}, [[1]], True, ...]
    refused = 0
    for *path, last in list(places(json.loads(saved)))[1:]:
        for choice in random.choice(len(damage), 3, replace=False):
            holder = content = json.loads(saved)
            for key in path:
                holder = holder[key]
            holder[last] = damage[choice]
            if damage[choice] is ...:
                del holder[last]
            (tmp_path / "model.json").write_text(json.dumps(content))
            try:
                with np.errstate(all="ignore"):
                    model = jl.load(tmp_path)
                    assert model.predict_proba(FRAME[:3]).shape == (3, 2), (path, last)
                    assert len(model.predict(FRAME[:3])) == 3
            except InputError:
                refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "damaged"),
        (lambda _: "[" * 100_000, "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"format_version": 99}), "Upgrade"),
    ],
)
def test_a_model_that_cannot_be_read(change, message, run, tmp_path):
    (tmp_path / "model.json").write_text(change((run / "model.json").read_text()))
    with pytest.raises(InputError, match=message):
        jl.load(tmp_path)


def test_parts_that_disagree(run):
    model = jl.load(run)
    result_of(model).scorer.estimates[0] = np.nan
    with pytest.raises(ValueError, match="a coefficient is not a number"):
        checked(result_of(model))
