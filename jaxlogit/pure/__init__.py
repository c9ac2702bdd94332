"""A fit as a pure JAX function, which composes with `jit`, `vmap` and `grad`.

It takes dense arrays, computes in their precision, and raises nothing: check `converged`.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogit.core.terms import row_derivatives
from jaxlogit.likelihoods import Likelihood
from jaxlogit.likelihoods.family import Family
from jaxlogit.pure.batching import EXACT, grams, in_blocks

_ROUGH_ROUNDS = 8


class Fit(NamedTuple):
    coefficients: Array
    """Of shape (columns,), or (predictors, columns) where there are several. An intercept is first."""
    parameters: dict[str, Array]
    covariance: Array
    """The inverse Hessian of the objective, over the flattened coefficients and the parameters."""
    log_likelihood: Array
    converged: Array

    @property
    def std_errors(self) -> Array:
        return jnp.sqrt(jnp.diagonal(self.covariance, axis1=-2, axis2=-1))


class _Data(NamedTuple):
    X: Array
    """Centred and scaled, after a column of ones."""
    y: Array
    weights: Array
    offset: Array
    columns: dict[str, Array]
    ridge: Array
    """On each entry of the vector."""


class _Model(NamedTuple):
    """The vector is the entries `free` of a matrix with a row for each entry of a row's `z`."""

    family: Family
    free: np.ndarray

    def inputs(self, theta: Array, data: _Data) -> Array:
        flat = jnp.zeros(self.family.size * data.X.shape[-1], theta.dtype).at[self.free].set(theta)
        z = jnp.matmul(data.X, flat.reshape(self.family.size, -1).T, precision=EXACT)
        return z + data.offset[..., None] * (np.arange(self.family.size) == 0)

    def log_likelihood(self, theta: Array, data: _Data) -> Array:
        z, weights = self.inputs(theta, data), data.weights
        if self.family.likelihood.grouped:
            values = jax.vmap(self.family.group)(z, data.y, weights > 0, data.columns)
            return jnp.sum(weights.max(axis=1) * values)
        return jnp.sum(weights * jax.vmap(self.family.row)(z, data.y, data.columns))

    def objective(self, theta: Array, data: _Data) -> Array:
        return jnp.sum(data.ridge * theta**2) / 2 - self.log_likelihood(theta, data)

    def derivatives(self, theta: Array, data: _Data) -> tuple[Array, Array, Array]:
        """Return the objective, its gradient and its Hessian."""
        if self.family.likelihood.grouped:
            hessian = jax.hessian(self.objective)(theta, data)
            return *jax.value_and_grad(self.objective)(theta, data), hessian
        of_rows = jax.vmap(partial(row_derivatives, self.family), out_axes=-1)
        parts = of_rows(self.inputs(theta, data), data.y, data.columns)
        value, score, information = (part * data.weights for part in parts)
        size, width, pull = self.family.size, data.X.shape[1], data.ridge * theta
        blocks = grams(data.X, information.reshape(size**2, -1))
        whole = blocks.reshape(size, size, width, width).swapaxes(1, 2).reshape(size * width, -1)
        return (
            jnp.sum(pull * theta) / 2 - value.sum(),
            pull - jnp.matmul(score, data.X, precision=EXACT).ravel()[self.free],
            (whole if len(whole) == len(theta) else whole[np.ix_(self.free, self.free)])
            + jnp.diag(data.ridge),
        )

    def feasible(self, theta: Array) -> Array:
        ancillary, (low, high) = theta[len(theta) - self.family.n_ancillary :], self.family.limits
        return jnp.all((ancillary >= low) & (ancillary <= high))


def _solve(matrix: Array, right: Array) -> Array:
    """Solve a positive definite system, and give NaN for any other."""
    return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(matrix), True), right)


class _Search(NamedTuple):
    """Newton's method between two rounds: the best point, its derivatives, and the step from it."""

    theta: Array
    value: Array
    gradient: Array
    hessian: Array
    step: Array
    damping: Array
    near: Array
    """The step's square, which is the error left after it, is near rounding."""
    converged: Array
    rounds: Array


def _minimise(
    model: _Model, data: _Data, theta: Array, max_iterations: int, exact: bool = True
) -> _Search:
    """Run Newton's method, damped after a failed step.

    Each round evaluates once and has no inner loop, so that many fits can run in lockstep.
    """
    rounding, identity = float(jnp.finfo(theta.dtype).eps), jnp.eye(len(theta), dtype=theta.dtype)

    def advance(last: _Search) -> _Search:
        trial = last.theta + last.step
        found = trial, *(part.astype(trial.dtype) for part in model.derivatives(trial, data))
        allowed = last.value + 100 * rounding * jnp.abs(last.value)
        better = model.feasible(trial) & (last.near | (found[1] <= allowed))
        theta, value, gradient, hessian = jax.tree.map(partial(jnp.where, better), found, last[:4])
        lighter = jnp.where(last.damping > 1e-3, last.damping / 10, 0.0)
        damping = jnp.where(better, lighter, jnp.maximum(10 * last.damping, 1e-2))
        step = -_solve(hessian + damping * data.weights.sum() * identity, gradient)
        size = jnp.where(damping == 0, jnp.abs(step).max(), jnp.inf)
        near = size <= rounding**0.36
        # The errors come from this Hessian, so they are off by about the step itself.
        converged = (near & last.near) | (size <= 0.1 * rounding**0.5) if exact else near
        return _Search(
            theta, value, gradient, hessian, step, damping, near, converged, last.rounds + 1
        )

    zeros, zero, no = jnp.zeros_like(theta), jnp.zeros((), theta.dtype), jnp.array(False)
    return jax.lax.while_loop(
        lambda search: ~search.converged & (search.rounds <= max_iterations),
        advance,
        _Search(theta, zero + jnp.inf, zeros, identity, zeros, zero, no, no, jnp.int32(0)),
    )


def _optimum(model: _Model, data: _Data, theta: Array, max_iterations: int) -> tuple[Array, ...]:
    """Return the optimum, the value and the inverse Hessian there, and whether it was reached.

    It comes near in float32, at half the cost, and finishes in the data's precision.
    """

    def single(array: Any) -> Any:
        return array.astype(jnp.float32) if jnp.result_type(array) == jnp.float64 else array

    if theta.dtype == jnp.float64 and not model.family.likelihood.grouped:
        rounds = min(_ROUGH_ROUNDS, max_iterations // 2)
        rough = _minimise(model, jax.tree.map(single, data), single(theta), rounds, exact=False)
        theta = (rough.theta + jnp.where(rough.near, rough.step, 0.0)).astype(theta.dtype)
        max_iterations -= rounds
    end = _minimise(model, data, theta, max_iterations)
    inverse = _solve(end.hessian, jnp.eye(len(theta), dtype=theta.dtype))
    return end.theta + jnp.where(end.converged, end.step, 0.0), end.value, inverse, end.converged


@jax.custom_jvp
def _known(value: Any, expression: Any) -> Any:
    """Return `value` with the derivatives of an equal `expression`, which XLA otherwise drops."""
    return value


@_known.defjvp
def _known_jvp(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[Any, Any]:
    return primals[1], tangents[1]


@jax.custom_jvp
def _inverse(matrix: Array, known: Array) -> Array:
    """Return the `known` inverse of `matrix`, with derivatives that factor nothing.

    Two batched LAPACK calls at once can each wait for the other's thread, and hang XLA.
    """
    return known


@_inverse.defjvp
def _inverse_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    inverse = _inverse(*primals)
    return inverse, -jnp.linalg.multi_dot([inverse, tangents[0], inverse], precision=EXACT)


def fit(
    likelihood: Likelihood | Callable[..., Array],
    X: Any,
    y: Any,
    *,
    weights: Any = 1.0,
    offset: Any = 0.0,
    ridge: Any = 0.0,
    columns: Mapping[str, Any] | None = None,
    n_classes: int = 2,
    intercept: bool = True,
    max_iterations: int = 40,
) -> Fit:
    """Minimise `-loglik / n + ridge / 2 * |slopes|^2`, where n is the total weight.

    `y` numbers the classes from 0. A grouped likelihood takes X of shape (groups, members, columns),
    and weights of 0 for members that only pad a group. Every predictor has all the columns.
    """
    if not isinstance(likelihood, Likelihood):
        likelihood = Likelihood(likelihood)
    family = Family(likelihood, n_classes, most_events=np.shape(y)[-1] if likelihood.grouped else 1)
    k, y = family.n_predictors, jnp.asarray(y)
    X = jnp.asarray(X, jnp.result_type(jnp.asarray(X), 0.0))
    weights, offset = (jnp.broadcast_to(v, y.shape).astype(X.dtype) for v in (weights, offset))
    width, intercept = X.shape[-1] + 1, intercept and likelihood.intercept
    used = np.zeros((family.size, width), bool)
    used[:k, 1:], used[:k, 0], used[k:, 0] = True, intercept, True
    model = _Model(family, np.flatnonzero(used))

    rows = jax.lax.stop_gradient(X.reshape(-1, width - 1))
    centre = rows.mean(0) * bool(intercept or family.cutpoints)
    scale = jnp.sqrt(jnp.mean((rows - centre) ** 2, axis=0))
    scale = jnp.where(scale > 0, scale, 1.0)
    penalty = jnp.tile(jnp.append(0.0, ridge * weights.sum() / scale**2), family.size)[model.free]
    start = np.zeros(used.shape, X.dtype)
    start[:, 0] = family.start(np.full(n_classes, 1 / n_classes))

    def standardised() -> _Data:
        return _Data(
            jnp.concatenate([jnp.ones_like(X[..., :1]), (X - centre) / scale], axis=-1),
            y.astype(X.dtype if likelihood.outcomes is None else jnp.int32),
            weights,
            offset,
            dict(columns or {}),
            penalty.astype(X.dtype),
        )

    found, least, inverse, converged = in_blocks(
        lambda: _optimum(model, standardised(), jnp.asarray(start[used]), max_iterations),
        y.size * family.size**2,
    )
    data = standardised()  # only derivatives of the fit use this copy
    theta = jax.lax.custom_root(
        lambda theta: jax.grad(model.objective)(theta, data),
        found,
        lambda _, theta: theta,
        lambda linear, right: jnp.matmul(
            _inverse(jax.jacfwd(linear)(right), inverse), right, precision=EXACT
        ),
    )

    def to_user(theta: Array) -> Array:
        matrix = jnp.zeros(used.size, X.dtype).at[model.free].set(theta).reshape(used.shape)
        slopes = matrix[:, 1:] / scale
        shift = jnp.sum(slopes * centre, axis=1)
        if family.cutpoints:  # they are compared with the predictor, so they move the other way
            shift = shift.at[k + np.arange(family.n_ancillary)[family.cutpoints]].set(-shift[0])
        return jnp.column_stack([matrix[:, 0] - shift, slopes]).reshape(-1)[model.free]

    estimates, change = to_user(theta), jax.jacfwd(to_user)(theta)
    value, _, hessian = model.derivatives(theta, data)
    n_coefficients = len(theta) - family.n_ancillary
    return Fit(
        estimates[:n_coefficients].reshape((k, -1) if k > 1 else -1),
        family.parameters(estimates[n_coefficients:]),
        jnp.linalg.multi_dot([change, _inverse(hessian, inverse), change.T], precision=EXACT),
        jnp.sum(data.ridge * theta**2) / 2 - _known(least, value),
        converged,
    )
