"""The pure layer: the same fits as the engine's, under jit, vmap and grad."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlogit as jl
from jaxlogit import pure
from jaxlogit.likelihoods import conditional, logit, multinomial, ordinal
from tests import simulate


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize(("likelihood", "n_classes"), [(logit, 2), (multinomial, 3)])
def test_a_fit_of_raw_columns_is_the_textbook_one(likelihood, n_classes):
    X, y = simulate.arrays(300, n_classes=n_classes)
    X = X * [1e-3, 1, 50, 1] + [0, 20, 0, 0]
    fit = jax.jit(partial(pure.fit, likelihood, n_classes=n_classes))(X, y)
    estimates, errors, log_likelihood = simulate.textbook_fit(X, y)
    assert fit.converged
    np.testing.assert_allclose(fit.coefficients.ravel(), estimates, rtol=1e-8)
    np.testing.assert_allclose(fit.std_errors, errors, rtol=1e-8)
    np.testing.assert_allclose(fit.log_likelihood, log_likelihood, rtol=1e-12)


def test_cutpoints_and_groups_agree_with_the_engine():
    X, y = simulate.arrays(300, n_classes=3)
    fit = jax.jit(partial(pure.fit, ordinal, n_classes=3))(X + 3, y)
    table = jl.fit_arrays(X + 3, y, likelihood="ordinal").coefficients
    estimates = np.r_[fit.coefficients, fit.parameters["cutpoints"]]
    np.testing.assert_allclose(estimates, table["estimate"], rtol=1e-7)
    np.testing.assert_allclose(fit.std_errors, table["std_error"], rtol=1e-7)

    events = (y == 1).astype(int)
    fit = jax.jit(partial(pure.fit, conditional))(X.reshape(75, 4, 4), events.reshape(75, 4))
    model = jl.fit_arrays(X, events, likelihood="conditional", group=np.arange(300) // 4)
    np.testing.assert_allclose(fit.coefficients, model.coefficients["estimate"], rtol=1e-7)


def test_vmap_over_weights_equals_repeated_rows_and_flags_the_separated_fit():
    X, y = simulate.arrays(300)
    weights = np.random.default_rng(0).poisson(1.0, (12, 300))
    weights[0] = (X[:, 0] > 0) == y
    fits = jax.jit(jax.vmap(lambda w: pure.fit(logit, X, y, weights=w)))(weights)
    assert fits.converged.tolist() == [False] + [True] * 11
    for draw in (1, 11):
        rows = np.repeat(np.arange(300), weights[draw])
        estimates, errors, _ = simulate.textbook_fit(X[rows], y[rows])
        np.testing.assert_allclose(fits.coefficients[draw], estimates, rtol=1e-8)
        np.testing.assert_allclose(fits.std_errors[draw], errors, rtol=1e-8)


def test_gradients_in_weights_data_and_penalty_match_finite_differences():
    X, y = simulate.arrays(300)
    random = np.random.default_rng(1)

    @jax.jit
    def result(X, weights, ridge):
        fit = pure.fit(logit, X, y, weights=weights, ridge=ridge)
        return fit.coefficients[1] + 3 * fit.std_errors[2] + fit.log_likelihood / 100

    point = (X, np.ones(300), np.float64(0.05))
    gradients = jax.jit(jax.grad(result, (0, 1, 2)))(*point)
    for place, gradient in enumerate(gradients):
        change = 1e-5 * random.normal(size=gradient.shape)
        above, below = (
            result(*point[:place], point[place] + sign * change, *point[place + 1 :])
            for sign in (1, -1)
        )
        np.testing.assert_allclose(jnp.sum(gradient * change), (above - below) / 2, rtol=1e-5)


def test_float32_converges_to_its_own_precision():
    X, y = simulate.arrays(300)
    with jax.enable_x64(False):
        fit = jax.jit(partial(pure.fit, logit))(X, y)
    assert fit.converged
    assert fit.coefficients.dtype == np.float32
    np.testing.assert_allclose(fit.coefficients, simulate.textbook_fit(X, y)[0], atol=1e-4)


def test_fits_in_several_blocks_each_get_their_own_data_and_closure():
    X, y = simulate.arrays(300)
    slopes = np.linspace(0.5, 2.0, 1801)  # a prime, so that the last block is padded
    estimates, errors, _ = simulate.textbook_fit(X, y)

    def stretched(slope):
        return pure.fit(lambda eta, y: logit(slope * eta, y), X, y)

    fits = jax.jit(jax.vmap(stretched))(slopes)
    assert fits.converged.all()
    np.testing.assert_allclose(fits.coefficients, estimates / slopes[:, None], rtol=1e-8)
    np.testing.assert_allclose(fits.std_errors, errors / slopes[:, None], rtol=1e-8)
    rates = jax.jit(jax.vmap(jax.grad(lambda slope: stretched(slope).std_errors[1])))(slopes)
    np.testing.assert_allclose(rates, -errors[1] / slopes**2, rtol=1e-7)


def test_second_derivatives_follow_from_a_change_of_scale():
    X, y = simulate.arrays(300)
    estimates, errors, _ = simulate.textbook_fit(X, y)

    def result(scale):
        fit = pure.fit(logit, scale * X, y)
        return fit.coefficients[1] + fit.std_errors[1]

    curvature = jax.jit(jax.hessian(result))(2.0)
    np.testing.assert_allclose(curvature, 2 * (estimates[1] + errors[1]) / 2**3, rtol=1e-7)
