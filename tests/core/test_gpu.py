"""A GPU gives the CPU's float64 answers. These are skipped where there is none."""

import os

from jaxlogit.model.model import result_of

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
import pytest
from scipy import sparse

import jaxlogit as jl
from jaxlogit.core.devices import Placement
from tests import simulate
from tests.simulate import assert_same_fit

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="no GPU")
CPU, GPU = {"device": "cpu"}, {"device": "gpu"}


def on_both(fit):
    on_gpu = fit(GPU)
    assert on_gpu.statistics.device.startswith("gpu")
    assert_same_fit(on_gpu, fit(CPU))
    return on_gpu


@pytest.mark.parametrize(("n_rows", "n_classes"), [(300, 2), (1_300_001, 2), (400_003, 4)])
def test_float32_arrays_from_the_host_and_the_device(n_rows, n_classes):
    X, y = simulate.arrays(n_rows, 60, n_classes)
    X = (X * np.logspace(-3, 3, 60) + 5).astype(np.float32)
    from_host = on_both(lambda solver: jl.fit_arrays(X, y, solver=solver))
    from_device = jl.fit_arrays(*jax.device_put((X, y.astype(np.int32))))
    assert from_device.statistics.device.startswith("gpu")
    assert_same_fit(from_device, from_host)
    np.testing.assert_allclose(
        from_device.predict_proba(jax.device_put(X[:99])),
        from_host.predict_proba(X[:99]),
        atol=1e-8,
    )


@pytest.mark.parametrize(
    "keywords",
    [
        {"weights": {"column": "w", "kind": "frequency"}, "inference": {"covariance": "HC3"}},
        {"inference": {"covariance": "cluster", "cluster": "site"}},
        {"likelihood": "ordinal", "offset": "v"},
    ],
)
def test_formulas(keywords):
    frame = simulate.frame(300_000, n_classes=3)
    on_both(lambda solver: jl.fit("y ~ x * g + z + h * k", frame, solver=solver, **keywords))


@pytest.mark.parametrize(
    "keywords",
    [
        {"penalty": "firth", "inference": {"intervals": "wald"}},
        {"likelihood": "probit"},
        {"likelihood": "conditional", "group": "set"},
    ],
)
def test_other_binary_models(keywords):
    frame = simulate.frame(6000).assign(set=np.arange(6000) // 4)
    on_both(lambda solver: jl.fit("y ~ x + z + g", frame, solver=solver, **keywords))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_separated_and_aliased_terms(n_classes):
    frame = simulate.frame(200_000, n_classes).eval("sum = x + z")
    frame.loc[frame.index[frame["y"] != 1][:9], "g"] = "rare"
    model = on_both(lambda solver: jl.fit("y ~ x + z + sum + g", frame, solver=solver))
    assert set(model.coefficients["status"]) == {"ok", "aliased", "separated"}


def test_nearly_collinear_columns_keep_their_digits():
    X, y = simulate.arrays(500_000, 30)
    X[:, 1] = X[:, 0] + 3e-3 * X[:, 1]
    X[:, 3] = X[:, 2] + 1e-5 * X[:, 3]
    on_both(lambda solver: jl.fit_arrays(X, y, solver=solver))


def test_sparse_and_column_major_input():
    X, y = simulate.arrays(50_000, 20)
    X[np.abs(X) < 1.5] = 0
    for matrix in (sparse.csr_array(X), np.asfortranarray(X)):
        on_both(lambda solver, matrix=matrix: jl.fit_arrays(matrix, y, solver=solver))


def test_rows_beyond_the_card_are_sent_on_each_pass(monkeypatch):
    X, y = simulate.arrays(1_300_001, 60)
    monkeypatch.setattr(Placement, "room", lambda self: 3e8)
    model = on_both(lambda solver: jl.fit_arrays(X, y, solver=solver))
    pieces = result_of(model).training.problem().rows.chunks
    assert {isinstance(piece.chunk.y, np.ndarray) for piece in pieces} == {True, False}


def test_auto_takes_the_gpu_only_for_a_large_job():
    assert jl.fit_arrays(*simulate.arrays(300, 60)).statistics.device == "cpu"
    assert jl.fit_arrays(*simulate.arrays(1_300_001, 60)).statistics.device.startswith("gpu")
