"""What keeps a fit within a card's or a job's memory, as far as a CPU can show it."""

import os
import subprocess
import sys

import pytest
from jax.errors import JaxRuntimeError

import jaxlogit as jl
from jaxlogit.core.devices import Placement
from jaxlogit.reading import memory
from jaxlogit.settings import Settings
from jaxlogit.training.training import Training
from tests import simulate
from tests.conftest import ROOT
from tests.simulate import assert_same_fit, textbook_fit


def python(script, **environment):
    inherited = {name: value for name, value in os.environ.items() if "PREALLOCATE" not in name}
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=inherited | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def full_card(monkeypatch):
    problem = Training.problem

    def only_on_the_cpu(training, *arguments, **keywords):
        if training.settings.solver.device != "cpu":
            raise JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return problem(training, *arguments, **keywords)

    monkeypatch.setattr(Training, "problem", only_on_the_cpu)


def test_auto_goes_on_on_the_cpu_when_the_card_is_full(full_card):
    X, y = simulate.arrays(500, 4)
    assert_same_fit(jl.fit_arrays(X, y), textbook_fit(X, y))
    assert jl.penalty_path(X, y, strengths=[0.1, 0.01]).shape == (2, 5)
    frame = simulate.frame(500)
    assert len(jl.cross_validate("y ~ x", frame, 3, penalty="firth").metrics["folds"]) == 3
    with pytest.raises(jl.InputError, match="too little free memory"):
        jl.fit_arrays(X, y, solver={"device": "gpu"})


def test_blocks_that_are_sized_for_a_nearly_full_card_give_the_same_fit(monkeypatch):
    X, y = simulate.arrays(30_000, 12, 3)
    expected = jl.fit_arrays(X, y)
    monkeypatch.setattr(Placement, "on_cpu", False)
    monkeypatch.setattr(Placement, "_free_bytes", lambda self: 1e8)
    assert_same_fit(jl.fit_arrays(X, y), expected, 4e-6)


def test_rows_are_read_from_the_shards_that_hold_them():
    script = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlogit.core.devices import rows_of_shards
X = np.arange(480, dtype=np.float32).reshape(120, 4)
mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))
for axes in ((("a", "b"),), ("a", "b"), ("a",), (None, "b")):
    spread = jax.device_put(X, NamedSharding(mesh, PartitionSpec(*axes)))
    for rows in (slice(0, 7), slice(25, 95), slice(110, 120)):
        print(np.array_equal(rows_of_shards(spread, rows), X[rows]))
"""
    assert python(script, JAX_NUM_CPU_DEVICES="4").split() == ["True"] * 12


def test_preallocation_is_off_before_a_likelihood_is_loaded(tmp_path):
    code = tmp_path / "own.py"
    code.write_text(
        "import os\nprint(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])\n"
        "def f(eta, y): return -eta[0] ** 2\n"
    )
    script = f"from jaxlogit.likelihoods.loading import load_likelihood as load; load('{code}:f')"
    assert python(script).strip() == "false"


def test_scoring_needs_no_cpu_backend(monkeypatch):
    import jax

    X, y = simulate.arrays(300, 3)
    model, devices = jl.fit_arrays(X, y), jax.local_devices

    def without_cpu(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return devices(backend=backend)

    monkeypatch.setattr(jax, "local_devices", without_cpu)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean())


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("4:memory:/slurm/job_7/step_0", "memory/slurm/job_7/memory.limit_in_bytes"),
    ],
)
def test_the_memory_limit_follows_the_jobs_control_group(line, file, tmp_path, monkeypatch):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("3000000\n")
    (tmp_path / "own").write_text(f"2:cpu:/elsewhere\n{line}\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.memory_limit(Settings.model_validate({"model": {"formula": "y ~ x"}})) == 2e6
