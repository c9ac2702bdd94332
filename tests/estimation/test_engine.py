"""The engine against a textbook fit, and against identities that any correct fit obeys."""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from scipy import sparse

import jaxlogit as jl
from jaxlogit.core import kernels
from jaxlogit.core.devices import Placement
from jaxlogit.design import encoder
from jaxlogit.model.model import result_of
from jaxlogit.tables import table
from tests import simulate
from tests.conftest import ROOT
from tests.simulate import assert_same_fit, textbook_fit

MANY = 70_001  # enough for a sample, several chunks and a ragged end


def misaligned(X, by):
    buffer = np.empty(X.size + by, X.dtype)
    buffer[by:] = X.ravel()
    return buffer[by:].reshape(X.shape)


LAYOUTS = {
    "rows": lambda X: X,
    "misaligned": lambda X: misaligned(X, 3),
    "columns": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda X: misaligned(X.astype(np.float32), 5),
    "jax": lambda X: jax.numpy.asarray(X, np.float32),
    "frame": pd.DataFrame,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_many_rows_gives_the_textbook_fit(layout):
    X, y = simulate.arrays(MANY, 30)
    X = LAYOUTS[layout](X)
    before = np.array(X)
    assert_same_fit(jl.fit_arrays(X, y), textbook_fit(X, y))
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize("n_rows", [12, 2048, 2049, 32768 + 257])
def test_rows_at_the_edges_of_blocks_count_once(n_rows):
    X, y = simulate.arrays(n_rows, 30 if n_rows > 12 else 1, seed=3)
    assert_same_fit(jl.fit_arrays(X, y), textbook_fit(X, y))


@pytest.mark.parametrize("arrangement", ["sorted", "rare events", "rare column", "two regimes"])
def test_the_sample_cannot_mislead_the_fit(arrangement):
    X, y = simulate.arrays(MANY, 30, intercept=-7.0 if arrangement == "rare events" else 0.0)
    if arrangement == "sorted":
        order = np.lexsort([X[:, 0], y])
        X, y = X[order], y[order]
    elif arrangement == "rare column":
        X[:, 0] = 0
        X[[*np.flatnonzero(y)[:2], np.argmin(y)], 0] = 1
    elif arrangement == "two regimes":
        X[:50] *= 300
    assert_same_fit(jl.fit_arrays(X, y), textbook_fit(X, y), 4e-6)


def test_many_classes_of_many_rows():
    X, y = simulate.arrays(MANY, 30, n_classes=4)
    assert_same_fit(jl.fit_arrays(X, y), textbook_fit(X, y))


@pytest.mark.parametrize(
    ("right", "n_rows", "n_classes"),
    [
        ("x + g + h + k", MANY, 2),
        ("x * g + z:h + g:k", 900, 2),
        ("x * g + z:h + g:k", 900, 3),
        ("x * g + z + v", 900, 6),
        ("0 + g + x + h", 900, 2),
        ("g", 900, 2),
        ("1", 900, 3),
    ],
)
def test_codes_equal_dummies(right, n_rows, n_classes):
    frame = simulate.frame(n_rows, n_classes)
    dummies = model_matrix(right, frame)
    model = jl.fit(f"y ~ {right}", frame)
    assert result_of(model).estimates.terms == list(dummies.columns) * (n_classes - 1)
    assert_same_fit(model, textbook_fit(dummies, frame["y"].to_numpy(), intercept=False), 4e-6)


def test_a_factor_of_many_levels_equals_its_dummies_less_a_separated_level():
    frame = simulate.frame(6600).assign(zip=[f"z{row // 6:04d}" for row in range(6600)])
    frame.loc[::6, "y"], frame.loc[1::6, "y"] = 0, 1
    frame.loc[frame["zip"] == "z0500", "y"] = 1
    table = jl.fit("y ~ g + x + zip + h", frame).coefficients.set_index("term")
    assert table.loc["zip[T.z0500]", "estimate"] == np.inf
    rest = frame[frame["zip"] != "z0500"]
    dummies = model_matrix("g + x + zip + h", rest)
    estimates, errors, _ = textbook_fit(dummies, rest["y"].to_numpy(), intercept=False)
    np.testing.assert_allclose(table["estimate"][dummies.columns], estimates, atol=1e-7)
    np.testing.assert_allclose(table["std_error"][dummies.columns], errors, rtol=4e-6)


@pytest.mark.parametrize("n_rows", [3000, MANY])
def test_a_sparse_matrix_with_uneven_rows_equals_the_dense_one(n_rows):
    X, y = simulate.arrays(n_rows, 30)
    X[3:][np.abs(X[3:]) < 1.8] = 0
    assert_same_fit(jl.fit_arrays(sparse.csc_array(X), y), textbook_fit(X, y))


def test_shifted_and_rescaled_columns_give_the_same_fit_in_as_many_steps():
    X, y = simulate.arrays(900)
    scales = np.array([1.0, 1e-8, 1e9, 1.0])
    plain, raw = jl.fit_arrays(X, y), jl.fit_arrays(X * scales + [202401, 0, 0, -1e6], y)
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(
            raw.coefficients[column][1:] * scales, plain.coefficients[column][1:], rtol=1e-7
        )
    assert raw.statistics.iterations == plain.statistics.iterations


@pytest.mark.parametrize(
    ("raw", "centred"),
    [
        ("year + I(year**2) + I(year**3)", "t + I(t**2) + I(t**3)"),
        ("g * month", "g * m"),
        ("g + g:month", "g + g:m"),
        ("0 + g + month", "0 + g + m"),
        ("month * x", "m * x"),
    ],
)
def test_nearly_collinear_terms_are_kept_and_exact(raw, centred):
    frame = simulate.frame(900).eval("t = site - 12").eval("m = w - 2")
    frame = frame.assign(year=frame["t"] + 2010, month=frame["m"] + 202402)
    ours, expected = jl.fit(f"y ~ {raw}", frame), jl.fit(f"y ~ {centred}", frame)
    assert set(ours.coefficients["status"]) == {"ok"}
    assert ours.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    for column in ("estimate", "std_error"):  # the highest term is the same in either form
        last = expected.coefficients[column].iloc[-1]
        assert ours.coefficients[column].iloc[-1] == pytest.approx(last, rel=1e-6)


def test_one_enormous_value_does_not_hide_a_column():
    X, y = simulate.arrays(900)
    expected = textbook_fit(X, y)
    # The added row agrees with the slope, so it is certain and changes nothing.
    outlier = [np.sign(expected[0][1]) * 1e12, 0, 0, 0]
    model = jl.fit_arrays(np.vstack([X, outlier]), np.append(y, 1))
    assert set(model.coefficients["status"]) == {"ok"}
    assert_same_fit(model, expected)


@pytest.mark.parametrize("n_rows", [900, MANY])
def test_aliased_columns_are_named_and_change_nothing(n_rows):
    frame = simulate.frame(n_rows).assign(one=0.1, none=0.0)
    frame = frame.assign(total=frame["x"] + 1e3 * frame["z"], ab=frame["g"].isin(["a", "b"]))
    model = jl.fit("y ~ x + z + total + one + none + g + C(ab)", frame)
    rows = model.coefficients.set_index("term")
    aliased = rows.index[rows["status"] == "aliased"]
    assert list(aliased) == ["total", "one", "none", "C(ab)[T.True]"]
    assert rows.loc[aliased, ["estimate", "std_error", "p_value"]].isna().all(axis=None)
    causes = [note.message.partition(": it ")[2] for note in model.notes]
    assert causes == [
        "is a linear combination of 'x', 'z'.",
        "is constant in all fitted rows.",
        "is zero in all fitted rows.",
        "is a linear combination of 'Intercept', 'g[T.c]', 'g[T.d]'.",
    ]
    expected = jl.fit("y ~ x + z + g", frame)
    np.testing.assert_allclose(model.predict_proba(frame), expected.predict_proba(frame), atol=1e-8)
    assert model.statistics.aic == pytest.approx(expected.statistics.aic)


def test_two_class_multinomial_is_the_logit():
    X, y = simulate.arrays(900)
    assert_same_fit(jl.fit_arrays(X, y, likelihood="multinomial"), jl.fit_arrays(X, y), 1e-9)


def test_another_baseline_gives_the_same_probabilities():
    X, y = simulate.arrays(900, n_classes=3)
    first, last = jl.fit_arrays(X, y), jl.fit_arrays(X, y, baseline=2)
    assert set(last.coefficients["class"]) == {"0", "1"}
    np.testing.assert_allclose(last.predict_proba(X), first.predict_proba(X), atol=1e-10)


def test_frequency_weights_equal_repeated_rows():
    X, y = simulate.arrays(MANY, 30)
    counts = np.random.default_rng(0).integers(0, 3, MANY)
    model = jl.fit_arrays(X, y, weights={"column": counts, "kind": "frequency"})
    assert_same_fit(model, textbook_fit(np.repeat(X, counts, axis=0), np.repeat(y, counts)))


def test_rows_of_a_matrix_with_a_nan_are_dropped_and_counted():
    X, y = simulate.arrays(MANY, 30)
    X[[5, 60_000], [0, 7]] = np.nan
    model, complete = jl.fit_arrays(X, y), np.isfinite(X).all(axis=1)
    assert model.statistics.dropped.missing == 2
    assert_same_fit(model, textbook_fit(X[complete], y[complete]))
    assert np.isnan(model.predict_proba(X[:7])[:, 0]).tolist() == [False] * 5 + [True, False]
    X[99, 3] = np.inf
    with pytest.raises(jl.InputError, match="row 100: column 4 holds inf"):
        jl.fit_arrays(X, y)


def test_a_fit_that_runs_out_of_iterations_is_an_error():
    with pytest.raises(jl.ConvergenceError, match="did not converge in 2 iterations"):
        jl.fit_arrays(*simulate.arrays(900), solver={"max_iterations": 2})


def test_kernels_do_not_depend_on_the_number_of_rows(monkeypatch):
    traced, read_block = [], kernels.read_block
    monkeypatch.setattr(kernels, "read_block", lambda *a: traced.append(1) or read_block(*a))
    jl.fit_arrays(*simulate.arrays(MANY, 29))
    assert traced
    traced.clear()
    jl.fit_arrays(*simulate.arrays(MANY + 23_456, 29, seed=1))
    assert not traced


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="there is a GPU")
def test_asking_for_a_gpu_where_there_is_none_is_an_error():
    with pytest.raises(jl.InputError, match=r"solver\.device: JAX finds no GPU"):
        jl.fit_arrays(*simulate.arrays(900), solver={"device": "gpu"})


def test_several_devices_share_the_rows_and_no_global_setting_changes():
    script = """
import jax
jax.config.update("jax_num_cpu_devices", 3)
before = dict(jax.config.values)
import jaxlogit as jl
from tests import simulate
X, y = simulate.arrays(70_001, 30)
model = jl.fit_arrays(X, y, solver={"device": "cpu", "tolerance": 1e-10})
simulate.assert_same_fit(model, simulate.textbook_fit(X, y), 1e-9)
from jaxlogit.model.model import result_of
pieces = result_of(model).training.problem().rows.chunks
assert len({piece.chunk.y.device for piece in pieces}) == 3
assert model.statistics.device == "3 x cpu"
assert dict(jax.config.values) == before
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_an_identifier_given_as_a_term_is_refused():
    frame = simulate.frame(900).assign(id=[f"loan {number}" for number in range(900)])
    with pytest.raises(jl.InputError, match="'id' has 900 levels in 900 rows"):
        jl.fit("y ~ x + id", frame)


def test_the_layouts_and_sums_meant_for_a_gpu_give_the_same_fit(monkeypatch):
    """They are plain JAX, so a CPU can check them."""
    frame, (X, y) = simulate.frame(2**16 + 5, n_classes=3), simulate.arrays(MANY, 30)
    expected = jl.fit("y ~ x * g + z + h + k", frame)
    monkeypatch.setattr(Placement, "on_cpu", False)
    monkeypatch.setattr(encoder, "_WIDE", 2)
    monkeypatch.setattr(table, "SLICE_ROWS", 2**14)
    assert_same_fit(jl.fit("y ~ x * g + z + h + k", frame), expected, 4e-6)
    assert_same_fit(jl.fit_arrays(X, y), textbook_fit(X, y))
