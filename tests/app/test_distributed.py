"""Two real processes give the fit of one. They run in a network namespace that has only loopback."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml

import jaxlogit as jl
from tests import simulate
from tests.conftest import ROOT, command

ISOLATED = ["unshare", "--map-root-user", "--net"]
LAUNCH = """
import fcntl, json, os, socket, struct, subprocess, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sh14x", b"lo", 0x41))  # brings loopback up
common = {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:7531", "JAX_NUM_PROCESSES": "2", "JAX_PLATFORMS": "cpu"}
pair = [
    subprocess.Popen(
        [sys.executable, *sys.argv[1:]], env=os.environ | common | {"JAX_PROCESS_ID": str(number)},
        stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
    )
    for number in range(2)
]
try:
    print(json.dumps([[*process.communicate(timeout=400), process.returncode] for process in pair]))
finally:
    for process in pair:
        process.kill()
"""
needs_namespace = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode != 0,
    reason="no network namespaces",
)
ENCODINGS = {
    "x": {"kind": "spline", "df": 3, "missing": "median"},
    "z": {"kind": "standardize"},
    "v": {"kind": "bins", "bins": 3},
    "site": {"kind": "woe"},
}
OWN_LIKELIHOOD = """
import jax

def log_prob(eta, y):
    return jax.nn.log_sigmoid((2 * y - 1) * eta[0])
"""
CASES = {
    "clusters": {
        "model": {"weights": {"column": "w", "kind": "frequency"}},
        "inference": {"covariance": "cluster", "cluster": "site", "term_tests": True},
        "split": {"kind": "holdout"},
        "report": True,
    },
    "separated": {"model": {"formula": "y ~ x + z + late"}},
    "classes": {
        "model": {"formula": "k3 ~ x + z + late"},
        "inference": {"covariance": "HC3"},
    },
    "folds": {"split": {"kind": "kfold", "folds": 2, "group": "site"}},
    "encodings": {"model": {"formula": "y ~ x + z + v + site"}, "encodings": ENCODINGS},
    "groups": {"model": {"likelihood": "conditional", "group": "set"}},
    "no_intercept": {"model": {"formula": "y ~ 0 + x + z"}},
    "own_likelihood": {"model": {"likelihood": "own.py:log_prob"}},
    "streamed": {"solver": {"memory_limit": "1MB"}, "inference": {"intervals": "profile"}},
    "lasso": {"model": {"penalty": {"kind": "lasso", "strength": "cv", "folds": 2, "steps": 8}}},
}


def in_two_processes(*arguments):
    """Return the output, the errors and the exit status of each."""
    launch = [*ISOLATED, sys.executable, "-c", LAUNCH, *map(str, arguments)]
    return json.loads(subprocess.run(launch, cwd=ROOT, capture_output=True, check=True).stdout)


def write_config(folder, name, config):
    config = {"data": {"path": "part*.csv"}, "report": False} | config
    config["model"] = {"formula": "y ~ x + z + g"} | config.get("model", {})
    config["solver"] = {"distributed": True, "tolerance": 1e-10} | config.get("solver", {})
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(config))
    return folder / f"{name}.yaml"


def write_parts(folder, frame):
    cut = len(frame) * 3 // 4
    frame[:cut].to_csv(folder / "part0.csv", index=False)
    frame[cut:].to_csv(folder / "part1.csv", index=False)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Uneven shares, with levels that only the second process sees, one of them separated."""
    folder, n_rows = tmp_path_factory.mktemp("shares"), 36_000
    frame = simulate.frame(n_rows).assign(late="usual", k3=simulate.frame(n_rows, 3)["y"])
    frame["set"] = np.arange(n_rows) // 4
    frame.loc[frame.index[(frame["y"] == 1) & (frame["k3"] > 0)][-12:], "late"] = "zlast"
    frame.loc[n_rows - 300 :, "g"] = "e"
    frame.loc[::101, "x"] = np.nan
    write_parts(folder, frame)
    (folder / "own.py").write_text(OWN_LIKELIHOOD)
    configs = [write_config(folder, name, config) for name, config in CASES.items()]
    script = "import sys, jaxlogit\nfor c in sys.argv[1:]: jaxlogit.run(c, out=c + '.run')"
    for _, errors, status in in_two_processes("-c", script, *configs):
        assert status == 0, errors
    return folder


@needs_namespace
def test_two_processes_give_the_results_of_one(runs, tmp_path):
    for case in CASES:  # in one test, so that the processes start once however tests are shared out
        alone = jl.run(runs / f"{case}.yaml", "solver.distributed=false", out=tmp_path / case)
        folders = runs / f"{case}.yaml.run", alone.folder
        assert len(list((folders[0] / "predictions.parquet").iterdir())) == 2
        tables = [pd.read_csv(folder / "coefficients.csv") for folder in folders]
        pd.testing.assert_frame_equal(*tables, rtol=1e-7, atol=1e-9, obj=case)
        for column in ("estimate", "std_error"):
            np.testing.assert_allclose(*(t[column] for t in tables), 1e-9, 1e-9, err_msg=case)
        predictions = [pd.read_parquet(folder / "predictions.parquet") for folder in folders]
        pd.testing.assert_frame_equal(
            *(part.sort_values("row", ignore_index=True) for part in predictions),
            atol=1e-7,
            obj=case,
        )
        shared, own = (json.loads((folder / "summary.json").read_text()) for folder in folders)
        for key in ("n_rows", "dropped", "diagnostics", "data_hash", "files"):
            assert shared[key] == own[key], (case, key)
        assert shared["null_log_likelihood"] == pytest.approx(own["null_log_likelihood"], rel=1e-12)
        for part, metrics in json.loads((folders[0] / "metrics.json").read_text()).items():
            assert metrics["confusion"] == alone.metrics[part]["confusion"], case
            assert metrics["auc"] == pytest.approx(alone.metrics[part]["auc"], abs=1e-6), case
    assert command("compare", *folders).returncode == 0


@needs_namespace
def test_a_fault_in_one_share_stops_all_with_its_message(tmp_path):
    frame = simulate.frame(400).astype({"z": object})
    frame.loc[390, "z"] = "approx 3"
    write_parts(tmp_path, frame)
    config, out = write_config(tmp_path, "config", {}), tmp_path / "run"
    for _, errors, status in in_two_processes("-m", "jaxlogit", "run", config, "--out", out):
        assert status == 2
        assert "approx 3" in errors
        assert "Traceback" not in errors
    assert {path.suffix for path in tmp_path.iterdir()} == {".csv", ".yaml"}


@needs_namespace
def test_a_killed_process_gives_the_other_an_error(tmp_path):
    write_parts(tmp_path, simulate.frame(400))
    script = """
import os, signal, jaxlogit.validation.study, jaxlogit.app.cli
if os.environ["JAX_PROCESS_ID"] == "1":
    jaxlogit.validation.study.run_study = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
jaxlogit.app.cli.main()
"""
    config = write_config(tmp_path, "config", {})
    (_, errors, status), killed = in_two_processes(
        "-c", script, "run", config, "--out", tmp_path / "run"
    )
    assert (status, killed[2]) == (1, -9)
    assert "another process was lost" in errors
    assert {path.suffix for path in tmp_path.iterdir()} == {".csv", ".yaml"}


@needs_namespace
@pytest.mark.parametrize(("stopped", "waiting"), [("0", "0"), ("1", "0"), ("01", "1"), ("1", "")])
def test_a_request_to_terminate_ends_every_process(tmp_path, stopped, waiting):
    """When the request comes, a process either waits in an exchange or is busy on its own."""
    write_parts(tmp_path, simulate.frame(400))
    script = f"""
import os, signal, threading, time, jaxlogit.hosts, jaxlogit.validation.study, jaxlogit.app.cli
own = os.environ["JAX_PROCESS_ID"]
def study(*_):
    jaxlogit.hosts.gathered(None)
    if own in {stopped!r}:
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGTERM)).start()
    if own == {waiting!r}:
        jaxlogit.hosts.gathered(None)
    time.sleep(1000)
jaxlogit.validation.study.run_study = study
jaxlogit.app.cli.main()
"""
    config = write_config(tmp_path, "config", {})
    ends = in_two_processes("-c", script, "run", config, "--out", tmp_path / "run")
    statuses = [status for _, _, status in ends]
    assert 128 + signal.SIGTERM in statuses
    assert 0 not in statuses
    assert not any("Traceback" in errors for _, errors, _ in ends)
    assert {path.suffix for path in tmp_path.iterdir()} == {".csv", ".yaml"}


def test_what_cannot_be_shared_is_refused(tmp_path):
    config = write_config(tmp_path, "config", {"inference": {"covariance": "bootstrap"}})
    with pytest.raises(jl.InputError, match="a distributed run cannot"):
        jl.run(config, out=tmp_path / "run")
    with pytest.raises(jl.InputError, match="only a run from files"):
        jl.fit("y ~ x", simulate.frame(50), solver={"distributed": True})
