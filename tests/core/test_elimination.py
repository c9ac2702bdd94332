"""Many small systems are solved without LAPACK, two of whose batched calls can hang each other."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from jaxlogit import pure
from jaxlogit.core.elimination import solve_each, solve_each_definite
from jaxlogit.likelihoods import logit


def test_solutions_and_determinants_are_those_of_numpy():
    random = np.random.default_rng(0)
    matrices, vectors = random.normal(size=(40, 9, 9)), random.normal(size=(40, 9))
    matrices[:20, 0, 0] = 0.0  # these need a pivot
    matrices[-1, :, 2] = 0.0
    with jax.enable_x64():
        solved, determinants = map(
            np.asarray, jax.jit(solve_each)(matrices.transpose(1, 2, 0), vectors.T)
        )
    expected = np.linalg.solve(matrices[:-1], vectors[:-1, :, None])[:, :, 0]
    np.testing.assert_allclose(solved.T[:-1], expected, rtol=1e-9)
    np.testing.assert_allclose(determinants, np.linalg.det(matrices), rtol=1e-10)


def test_only_a_positive_definite_system_is_solved():
    matrices = np.array([[[2.0, 1.0], [1.0, 1.0]], [[1.0, 2.0], [2.0, 1.0]]]).transpose(1, 2, 0)
    inverses = solve_each_definite(matrices, np.repeat(np.eye(2)[:, :, None], 2, axis=2))
    np.testing.assert_allclose(inverses[:, :, 0], [[1, -1], [-1, 2]])
    assert np.isnan(inverses[:, :, 1]).all()


def test_no_kernel_calls_lapack(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=900)
    frame = pd.DataFrame({"x": x, "y": pd.qcut(x + random.logistic(size=900), 11, labels=False)})
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    try:  # no other test has 11 ordered classes, so all these kernels are new
        model = jl.fit("y ~ x", frame, likelihood="ordinal", inference={"covariance": "HC3"})
        leverage = model.diagnostics()["leverage"]
    finally:
        jax.config.update("jax_dump_ir_to", "")
    assert leverage.sum() == pytest.approx(11)  # the number of parameters
    kernels = [path.read_text() for path in tmp_path.iterdir()]
    assert len(kernels) >= 4
    assert not any("@lapack_" in text for text in kernels)


def test_many_pure_fits_call_no_lapack():
    def total(X, y):
        result = pure.fit(logit, X, y)
        return result.coefficients.sum() + result.std_errors.sum()

    def lowered(function, *shape):
        inputs = np.zeros((*shape, 20, 2)), np.zeros((*shape, 20), int)
        return jax.jit(function).trace(*inputs).lower(lowering_platforms=("cpu",)).as_text()

    assert "@lapack_" in lowered(total)  # a single fit's call is not batched
    assert "@lapack_" not in lowered(jax.vmap(jax.vmap(jax.value_and_grad(total))), 3, 4)
