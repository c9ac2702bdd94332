"""Each form of curvature against numpy.linalg."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from jaxlogit.solvers.curvature import BorderedCurvature, DenseCurvature, curvature_of


def information(n_slopes=3, n_levels=8):
    """X'X of some numbers and a factor's dummies, in mixed order, and which are the dummies."""
    random = np.random.default_rng(0)
    X = np.hstack([random.normal(size=(3 * n_levels, n_slopes)), np.tile(np.eye(n_levels), (3, 1))])
    order = random.permutation(n_slopes + n_levels)
    return (X.T @ X)[np.ix_(order, order)], order >= n_slopes


def bordered(matrix, in_block, storage=np.asarray):
    rows = matrix[~in_block]
    border, block = storage(rows[:, in_block]), matrix.diagonal()[in_block]
    return BorderedCurvature(rows[:, ~in_block], border, block, in_block)


FORMS = {
    "dense": lambda matrix, in_block: DenseCurvature(matrix),
    "bordered": bordered,
    "sparse border": lambda matrix, in_block: bordered(matrix, in_block, sparse.csr_array),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(3, 8), (0, 5), (10, 70)])
def test_agrees_with_numpy(form, shape):
    matrix, in_block = information(*shape)
    curvature, inverse = FORMS[form](matrix, in_block), np.linalg.inv(matrix)
    right, chosen = np.random.default_rng(1).normal(size=(len(matrix), 2)), np.array([4, 0, 2])
    assert not curvature.singular
    assert_allclose(curvature.solve(right), inverse @ right, atol=1e-12)
    assert_allclose(curvature.solve(right[:, 0]), inverse @ right[:, 0], atol=1e-12)
    assert_allclose(curvature.inverse(), inverse, atol=1e-12)
    assert_allclose(curvature.covariance(chosen), inverse[np.ix_(chosen, chosen)], atol=1e-12)
    assert_allclose(curvature.diagonal(), matrix.diagonal())
    assert_allclose(curvature.to_dense(), matrix, atol=1e-12)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("fault", ["aliased", "empty level", "negative level", "negative slope"])
def test_a_singular_matrix_says_so_and_still_gives_a_step_downhill(form, fault):
    matrix, in_block = information()
    index = np.flatnonzero(in_block == ("level" in fault))[0]
    if "negative" in fault:
        matrix[index, index] *= -1
    else:
        mixing = np.eye(len(matrix))
        mixing[:, index] = in_block if fault == "aliased" else 0.0  # an intercept, or no rows
        matrix = mixing.T @ matrix @ mixing
    curvature, gradient = FORMS[form](matrix, in_block), np.arange(1.0, len(matrix) + 1)
    assert curvature.singular
    assert 0 < gradient @ curvature.solve(gradient) < np.inf
    assert_allclose(curvature.to_dense(), matrix, atol=1e-12)


def test_a_large_diagonal_block_is_found_in_a_dense_matrix():
    matrix, in_block = information(3, 1000)
    curvature = curvature_of(matrix)
    assert curvature.block_indices.tolist() == np.flatnonzero(in_block).tolist()
    assert_allclose(curvature.inverse_diagonal(), np.linalg.inv(matrix).diagonal())
    assert curvature_of(curvature) is curvature
    assert isinstance(curvature_of(information()[0]), DenseCurvature)


def test_a_million_levels_need_no_dense_matrix():
    """With fixed effects, a slope's variance is one over its sum of squares within the levels."""
    x = np.random.default_rng(0).normal(size=(1_000_000, 2))
    curvature = BorderedCurvature(np.array([[(x**2).sum()]]), x.sum(1)[None], np.full(len(x), 2.0))
    within = ((x - x.mean(1, keepdims=True)) ** 2).sum()
    assert_allclose(curvature.covariance(np.array([0])), [[1 / within]])
