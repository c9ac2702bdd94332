"""Rows past the memory limit go through temporary files, and give the same results."""

import io
import json
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest
import yaml

import jaxlogit as jl
from jaxlogit import progress
from jaxlogit.tables.spool import Spool
from tests import simulate

CASES = {
    "holdout": {"split": {"kind": "holdout", "group": "site"}},
    "folds": {"split": {"kind": "kfold", "folds": 3}},
    "clusters": {
        "model": {"weights": {"column": "w", "kind": "sampling"}},
        "inference": {"covariance": "cluster", "cluster": "site", "effects": True},
    },
    "separated": {"model": {"formula": "y ~ x + z + late"}},
    "classes": {"model": {"formula": "k3 ~ x + g"}, "inference": {"covariance": "HC3"}},
    "groups": {"model": {"likelihood": "conditional", "group": "set"}},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three files of uneven size. One level is only in the last rows, and has one outcome."""
    folder = tmp_path_factory.mktemp("parts")
    frame = simulate.frame(9000).assign(late="usual", k3=simulate.frame(9000, 3)["y"])
    frame["set"] = np.arange(9000) % 3000
    frame.loc[frame.index[frame["y"] == 1][-4:], "late"] = "zlast"
    frame.loc[::101, "x"] = np.nan
    for number, rows in enumerate(np.split(np.arange(9000), [5000, 5007])):
        frame.iloc[rows].to_csv(folder / f"part{number}.csv", index=False)
        frame.iloc[rows].to_parquet(folder / f"part{number}.parquet")
    return folder


@pytest.mark.parametrize(
    ("case", "suffix"), [*((case, "parquet") for case in CASES), ("holdout", "csv")]
)
def test_a_streamed_run_equals_one_in_memory(case, suffix, folder, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    config = CASES[case] | {"data": {"path": str(folder / f"part*.{suffix}")}, "report": False}
    config["model"] = {"formula": "y ~ x + z + g"} | config.get("model", {})
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    held = jl.run(tmp_path / "c.yaml", out=tmp_path / "held")
    streamed = jl.run(tmp_path / "c.yaml", "solver.memory_limit=300kB", out=tmp_path / "streamed")

    assert json.loads((streamed.folder / "summary.json").read_text())["streamed"]
    assert not held.model.statistics.streamed
    assert not list(scratch.iterdir())
    simulate.assert_same_fit(streamed.model, held.model)
    assert streamed.model.notes == held.model.notes
    for part, metrics in held.metrics.items():
        assert streamed.metrics[part]["confusion"] == metrics["confusion"]
        assert streamed.metrics[part]["log_loss"] == pytest.approx(metrics["log_loss"], rel=1e-7)
        assert streamed.metrics[part]["auc"] == pytest.approx(metrics["auc"], abs=1e-4)
    frames = [pd.read_parquet(run.folder / "predictions.parquet") for run in (streamed, held)]
    pd.testing.assert_frame_equal(
        *(frame.sort_values("row", kind="stable", ignore_index=True) for frame in frames), atol=1e-7
    )


def test_a_frame_past_a_stated_limit_is_not_copied_in_memory():
    frame = simulate.frame(9000)
    model = jl.fit("y ~ x + z + g", frame, solver={"memory_limit": "300kB"})
    assert model.statistics.streamed
    simulate.assert_same_fit(model, jl.fit("y ~ x + z + g", frame))


def test_a_spool_gives_back_what_it_was_given():
    items = [
        {"a": np.arange(5.0), "b": np.ones((3, 2), np.int8)},
        "text",
        np.zeros(0),
        np.arange(9)[::2],
    ]
    spool = Spool()
    spool.extend(items)
    np.testing.assert_equal(list(spool), items)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal_and_erases_itself(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    jl.fit("y ~ x + z + g", simulate.frame(9000), solver={"memory_limit": "300kB"})
    shown = stream.getvalue()
    assert (
        "Newton iteration 2" in shown and "of 9,000 rows" in shown and "s left" in shown
    ) == terminal
    assert "\n" not in shown
    assert not shown.rstrip("\r").rpartition("\r")[2].strip()
