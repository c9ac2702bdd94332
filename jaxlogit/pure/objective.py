"""The penalised negative log-likelihood of dense arrays, and its derivatives."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogit.core.terms import row_derivatives
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.units import Group
from jaxlogit.pure.batching import EXACT, grams


class Standardised(NamedTuple):
    """The data of one fit."""

    X: Array
    """Centred and scaled, after a column of ones."""
    y: Array
    weights: Array
    offset: Array
    columns: dict[str, Array]
    ridge: Array
    """On each entry of the vector."""


class Objective(NamedTuple):
    """The vector is the entries `free` of a matrix with a row for each entry of a row's `z`."""

    family: Family
    free: np.ndarray

    @property
    def of_groups(self) -> bool:
        return isinstance(self.family.unit, Group)

    def inputs(self, theta: Array, data: Standardised) -> Array:
        flat = jnp.zeros(self.family.size * data.X.shape[-1], theta.dtype).at[self.free].set(theta)
        z = jnp.matmul(data.X, flat.reshape(self.family.size, -1).T, precision=EXACT)
        is_first_predictor = np.arange(self.family.size) == 0
        return z + jnp.where(is_first_predictor, data.offset[..., None], 0.0)

    def log_likelihood(self, theta: Array, data: Standardised) -> Array:
        z, weights = self.inputs(theta, data), data.weights
        if self.of_groups:
            values = jax.vmap(self.family.group)(z, data.y, weights > 0, data.columns)
            return jnp.sum(weights.max(axis=1) * values)
        return jnp.sum(weights * jax.vmap(self.family.row)(z, data.y, data.columns))

    def value(self, theta: Array, data: Standardised) -> Array:
        return jnp.sum(data.ridge * theta**2) / 2 - self.log_likelihood(theta, data)

    def derivatives(self, theta: Array, data: Standardised) -> tuple[Array, Array, Array]:
        """Return the objective, its gradient and its Hessian."""
        if self.of_groups:
            hessian = jax.hessian(self.value)(theta, data)
            return *jax.value_and_grad(self.value)(theta, data), hessian
        of_rows = jax.vmap(partial(row_derivatives, self.family), out_axes=-1)
        parts = of_rows(self.inputs(theta, data), data.y, data.columns)
        value, score, information = (part * data.weights for part in parts)
        size, width, ridge_gradient = self.family.size, data.X.shape[1], data.ridge * theta
        blocks = grams(data.X, information.reshape(size**2, -1))
        whole = blocks.reshape(size, size, width, width).swapaxes(1, 2).reshape(size * width, -1)
        return (
            jnp.sum(ridge_gradient * theta) / 2 - value.sum(),
            ridge_gradient - jnp.matmul(score, data.X, precision=EXACT).ravel()[self.free],
            (whole if len(whole) == len(theta) else whole[np.ix_(self.free, self.free)])
            + jnp.diag(data.ridge),
        )

    def feasible(self, theta: Array) -> Array:
        ancillary, (low, high) = theta[len(theta) - self.family.n_ancillary :], self.family.limits
        return jnp.all((ancillary >= low) & (ancillary <= high))
