"""The commands' arguments, exit statuses and printed text."""

import io
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from tests.app.test_report import people
from tests.conftest import ROOT, command


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("commands"), people()
    frame["g"] = frame["g"].replace({"b": "größer 年", "c": "\x1b[31m[bold]", "d": "=d()"})
    frame.assign(**{"=id": "@A1", "-n": -3}).to_csv(folder / "rows.csv", index=False)
    (folder / "a.yaml").write_text(
        "data: {path: rows.csv}\nmodel: {formula: y ~ x + g}\nreport: false"
    )
    assert command("run", folder / "a.yaml", "--out", folder / "run").returncode == 0
    return folder


def in_new_process(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, cwd=ROOT, env=os.environ | environment)


def test_version():
    done = command("--version")
    assert (done.returncode, done.stdout) == (0, f"jaxlogit {jl.__version__}\n")


@pytest.mark.parametrize(
    "arguments",
    [["fit"], ["run"], ["run", "a.yaml", "--oot", "x"], ["init", "a.csv"], ["compare", "one"], []],
)
def test_usage_errors_exit_2(arguments):
    done = command(*arguments)
    assert done.returncode == 2
    assert done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("faulty", [False, True])
def test_help_and_faults_in_a_config_wait_for_no_heavy_library(tmp_path, faulty):
    (tmp_path / "a.yaml").write_text("data: {path: rows.csv}\nmodel: {formual: y ~ x}")
    arguments = ["run", tmp_path / "a.yaml"] if faulty else ["--help"]
    done = in_new_process("-X", "importtime", "-m", "jaxlogit", *arguments)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert done.returncode == 2 * faulty
    assert "typer" in imported
    assert imported.isdisjoint({"jax", "pandas", "matplotlib"})


@pytest.mark.parametrize(
    "arguments",
    [
        "RUN DATA --keep =id x",
        "RUN DATA --keep =id --keep x",
        "RUN DATA --keep==id x",
        "--keep =id x RUN DATA",
        "RUN --keep =id x DATA",
        "RUN DATA --keep =id x data.separator=,",
    ],
)
def test_keep_takes_several_columns(folder, arguments):
    places = {"RUN": folder / "run", "DATA": folder / "rows.csv"}
    done = command("predict", *(places.get(word, word) for word in arguments.split()))
    scored = pd.read_csv(io.StringIO(done.stdout))
    assert list(scored) == ["'=id", "x", "prediction", "p_0", "p_1"]
    assert set(scored["'=id"]) == {"'@A1"}
    assert scored["x"].tolist() == pytest.approx(people()["x"].tolist())


def test_escape_codes_and_markup_are_printed_as_text(folder):
    printed = command("run", folder / "a.yaml", "--out", folder / "again").stdout
    assert "\x1b" not in printed
    assert r"\x1b[31m[bold]" in printed


def test_a_terminal_that_is_not_utf8_gets_escapes_and_a_file_gets_utf8(folder):
    plain = {"PYTHONIOENCODING": "ascii"}
    done = in_new_process("-m", "jaxlogit", "compare", folder / "run", folder / "run", **plain)
    assert done.returncode == 0
    assert rb"gr\xf6\xdfer \u5e74" in done.stdout
    done = in_new_process("-m", "jaxlogit", "init", folder / "rows.csv", "--target", "g", **plain)
    assert "größer 年" in done.stdout.decode("utf-8")


def test_certain_and_wrong_rows_and_unseen_levels_are_printed(tmp_path):
    frame = people()
    frame.loc[:9, ["g", "y"]] = "sure", 1
    frame.loc[300:301, ["g", "y"]] = "sure", 0
    frame.loc[302:304, "g"] = "new"
    frame.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "a.yaml").write_text(
        "data: {path: rows.csv}\nmodel: {formula: y ~ x + g}\nsplit: {kind: rule, test: stratum >= 75}"
    )
    printed = " ".join(
        command("run", tmp_path / "a.yaml", "--out", tmp_path / "run").stdout.split()
    )
    scored = pd.read_parquet(tmp_path / "run/predictions.parquet").query("row > 302")
    own = scored["p_1"].where(scored["outcome"] == "1", scored["p_0"])
    assert "In test, 2 rows got a certain and wrong prediction" in printed
    assert f"{-np.log(own).mean():.4g} without them" in printed
    assert "training did not see got their column's average effect: 'g' in 3 rows" in printed
    assert "2 rows got a certain and wrong" in (tmp_path / "run/report.html").read_text("utf-8")


needs_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")


def redirected(redirection, *arguments, stdout=subprocess.PIPE):
    line = (
        f"exec {shlex.join([sys.executable, '-m', 'jaxlogit', *map(str, arguments)])} {redirection}"
    )
    return subprocess.run(
        line, shell=True, cwd=ROOT, stdout=stdout, stderr=subprocess.PIPE, text=True
    )


@needs_dev_full
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
@pytest.mark.parametrize("argument", ["--help", "--version", "schema"])
def test_output_that_cannot_be_written_is_one_message(redirection, argument):
    done = redirected(redirection, argument)
    assert done.returncode == 2
    assert done.stderr.startswith("standard output cannot be written")
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize("argument", ["--help", "schema"])
def test_a_pipe_that_nobody_reads_is_no_fault(argument):
    reading, writing = os.pipe()
    os.close(reading)
    done = redirected("", argument, stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, "")


@needs_dev_full
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
@pytest.mark.parametrize("arguments", [["run", "absent.yaml"], ["fit"]])
def test_a_fault_that_cannot_be_shown_keeps_its_exit_status(redirection, arguments):
    done = redirected(redirection, *arguments)
    assert (done.returncode, done.stdout) == (2, "")


@needs_dev_full
def test_a_run_folder_outlasts_a_summary_that_cannot_be_printed(folder, tmp_path):
    done = redirected(">/dev/full", "run", folder / "a.yaml", "--out", tmp_path / "run")
    wrote, fault = done.stderr.splitlines()
    assert (done.returncode, wrote) == (2, f"Wrote {tmp_path / 'run'}")
    assert "standard output cannot be written" in fault
    assert jl.load(tmp_path / "run").coefficients.equals(jl.load(folder / "run").coefficients)


@needs_dev_full
def test_predictions_to_a_full_device(folder):
    done = command("predict", folder / "run", folder / "rows.csv", "--out", "/dev/full")
    assert done.returncode == 2
    assert "/dev/full cannot be written" in done.stderr
