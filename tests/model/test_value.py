"""A model is a value: nothing that happens after the fit changes what it says."""

import pickle
import re
import subprocess
import sys

import numpy as np
import optax
import pandas as pd
import pytest
from jax.nn import log_sigmoid
from scipy import sparse

import jaxlogit as jl
from jaxlogit.likelihoods import Likelihood
from jaxlogit.tables.checksum import checksum
from jaxlogit.tables.table import Table
from tests import simulate
from tests.conftest import ROOT

ROWS = simulate.frame(300)
SETTINGS = {"scale": 1.0, "weights": np.ones(1)}


def scaled(eta, y):
    return log_sigmoid((2 * y - 1) * SETTINGS["scale"] * (SETTINGS["weights"] @ eta))


def test_only_documented_members_are_public_and_none_can_be_changed():
    model = jl.fit("y ~ x", ROWS)
    manual = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    public = [name for name in dir(model) if not name.startswith("_")]
    assert [name for name in public if not re.search(rf"`(model\.)?{name}[`(\[]", manual)] == []
    before = model.summary()
    with pytest.raises(AttributeError):
        model.notes = []
    model.statistics.class_weights.clear()
    model.tables["trace"].clear()
    assert model.summary() == before and len(model.trace)


@pytest.mark.parametrize("change", ["rebinding", "in place"])
def test_a_likelihood_keeps_the_values_that_it_was_fitted_with(change, monkeypatch):
    monkeypatch.setitem(SETTINGS, "weights", np.ones(1))
    first, plain = jl.fit("y ~ x", ROWS, likelihood=scaled), jl.fit("y ~ x", ROWS)
    if change == "rebinding":
        monkeypatch.setitem(SETTINGS, "scale", 4.0)
    else:
        SETTINGS["weights"] *= 4
    second = jl.fit("y ~ x", ROWS, likelihood=scaled)
    np.testing.assert_allclose(4 * second.coefficients.estimate, plain.coefficients.estimate, 1e-6)
    for model in (first, second):
        np.testing.assert_allclose(model.predict_proba(ROWS), plain.predict_proba(ROWS), 1e-6)
    with pytest.raises(jl.InputError, match="has changed since this model was fitted"):
        pickle.dumps(first)


def test_closures_and_optimisers_reach_another_process(tmp_path):
    factor = 2.0
    likelihood = Likelihood(lambda eta, y: log_sigmoid((2 * y - 1) * factor * eta[0]))
    model = jl.fit("y ~ x", ROWS, likelihood=likelihood, solver={"method": optax.adam(0.1)})
    script = (
        "import pickle, sys; print(pickle.load(sys.stdin.buffer).predict_proba({'x': [1]})[0, 1])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(model), capture_output=True, check=True
    )
    assert float(done.stdout) == pytest.approx(model.predict_proba({"x": [1]})[0, 1])


def test_a_forked_child_is_told_why_it_cannot_go_on():
    script = """
import os, jaxlogit as jl
model = jl.fit("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 1, 0, 1]})
if not os.fork():
    model.predict({"x": [1]})
os.wait()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert "JAX cannot run after a fork" in done.stderr


@pytest.mark.parametrize("ask", ["effects", "diagnostics", "term_tests", "variance_inflation"])
@pytest.mark.parametrize("as_frame", [False, True])
def test_rows_that_were_changed_in_place_are_noticed(ask, as_frame):
    X, y = simulate.arrays(300, 2)
    frame = pd.DataFrame(X, columns=["a", "b"], copy=False).assign(y=y)
    model = (
        jl.fit("y ~ a + b", {"a": X[:, 0], "b": X[:, 1], "y": frame.y})
        if as_frame
        else jl.fit_arrays(X, y)
    )
    getattr(model, ask)()
    X += 1  # which leaves the likelihood's maximum as high as it was
    with pytest.raises(jl.InputError, match="changed since the fit"):
        getattr(model, ask)()


def _changes():
    def swap(array, first, second):
        array[first], array[second] = array[second].copy(), array[first].copy()

    yield lambda X: np.negative(X, out=X)
    yield lambda X: swap(X, 5, 6)
    yield lambda X: swap(X, slice(0, 4096), slice(4096, 8192))
    yield lambda X: swap(X.T, 0, 1)
    yield lambda X: X.__setitem__((8999, 1), X[8999, 1] + 1)


@pytest.mark.parametrize("change", list(_changes()))
@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "int8", "with NaN"])
def test_the_checksum_sees_every_kind_of_change(change, dtype):
    X = (20 * simulate.arrays(9000, 2)[0]).astype(dtype.replace("with NaN", "float64"))
    if dtype == "with NaN":
        X[::50] = np.nan
    tables = [Table({"X": X}, len(X))]
    before = checksum(tables)
    assert checksum(tables) == before
    change(X)
    assert checksum(tables) != before


def test_the_checksum_of_a_sparse_matrix():
    X = sparse.random_array((50, 4), density=0.3, format="csr", rng=0)
    before = checksum([Table({"X": X}, 50)])
    X.data[3] *= 2
    assert checksum([Table({"X": X}, 50)]) != before
