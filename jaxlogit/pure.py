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

_EXACT = jax.lax.Precision.HIGHEST  # a GPU's default for float32 keeps three digits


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
        z = jnp.matmul(data.X, flat.reshape(self.family.size, -1).T, precision=_EXACT)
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
        grams = _grams(data.X, information.reshape(size**2, -1))
        whole = grams.reshape(size, size, width, width).swapaxes(1, 2).reshape(size * width, -1)
        return (
            jnp.sum(pull * theta) / 2 - value.sum(),
            pull - jnp.matmul(score, data.X, precision=_EXACT).ravel()[self.free],
            (whole if len(whole) == len(theta) else whole[np.ix_(self.free, self.free)])
            + jnp.diag(data.ridge),
        )

    def feasible(self, theta: Array) -> Array:
        extras, (low, high) = theta[len(theta) - self.family.n_extras :], self.family.limits
        return jnp.all((extras >= low) & (extras <= high))


def _plain_grams(X: Array, weights: Array) -> Array:
    return jnp.matmul(weights[:, None] * X.T, X, precision=_EXACT)


_batched_grams = jax.custom_batching.custom_vmap(_plain_grams)


@_batched_grams.def_vmap
def _grams_of_many(size: int, batched: list[bool], X: Array, weights: Array) -> tuple[Array, bool]:
    """Where many fits share X, all their X'WX are one product with its pairs of columns."""
    if batched[0] or size < X.shape[1]:
        return jax.vmap(_plain_grams, [0 if b else None for b in batched])(X, weights), True
    pairs = (X[:, :, None] * X[:, None]).reshape(len(X), -1)
    return jnp.matmul(weights, pairs, precision=_EXACT).reshape(size, -1, *X.shape[1:] * 2), True


_grams: Any = jax.custom_jvp(_batched_grams)
_grams.defjvp(partial(jax.jvp, _plain_grams))


def _solve(matrix: Array, right: Array) -> Array:
    """Solve a positive definite system, and give NaN for any other."""
    return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(matrix), True), right)


def _minimise(model: _Model, data: _Data, theta: Array, max_iterations: int) -> tuple[Array, Array]:
    """Return the optimum by Newton's method, damped after a failed step, and its last step's size.

    Each round evaluates once and has no inner loop, so that many fits can run in lockstep.
    """
    rounding = jnp.finfo(theta.dtype).eps

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        best, trial, damping, _, iteration = state
        value, gradient, hessian = model.derivatives(trial, data)
        better = model.feasible(trial) & (value <= best[1] + 100 * rounding * jnp.abs(best[1]))
        candidate = trial, value, gradient, hessian
        best = jax.tree.map(partial(jnp.where, better), candidate, best)
        lighter = jnp.where(damping > 1e-3, damping / 10, 0.0)
        damping = jnp.where(better, lighter, jnp.maximum(10 * damping, 1e-2))
        stiffness = damping * data.weights.sum() * jnp.eye(len(theta), dtype=theta.dtype)
        step = -_solve(best[3] + stiffness, best[2])
        size = jnp.where(damping == 0, jnp.abs(step).max(), jnp.inf)
        return best, best[0] + step, damping, jnp.nan_to_num(size, nan=jnp.inf), iteration + 1

    def unfinished(state: tuple[Any, ...]) -> Array:
        return (state[3] > _tolerance(theta)) & (state[4] < max_iterations)

    never = jnp.full((), jnp.inf, theta.dtype)
    nothing = theta, never, jnp.zeros_like(theta), jnp.eye(len(theta), dtype=theta.dtype)
    state = jax.lax.while_loop(
        unfinished, advance, (nothing, theta, jnp.zeros_like(never), never, 0)
    )
    return jnp.where(state[3] <= _tolerance(theta), state[1], state[0][0]), state[3]


def _tolerance(theta: Array) -> float:
    """Return the step whose square, the error left after it, is near rounding."""
    return float(jnp.finfo(theta.dtype).eps) ** 0.36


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
    data = _Data(
        jnp.concatenate([jnp.ones_like(X[..., :1]), (X - centre) / scale], axis=-1),
        y.astype(X.dtype if likelihood.outcomes is None else jnp.int32),
        weights,
        offset,
        dict(columns or {}),
        penalty.astype(X.dtype),
    )
    start = np.zeros(used.shape)
    start[:, 0] = family.start(np.full(n_classes, 1 / n_classes))
    theta, last_step = jax.lax.custom_root(
        lambda theta: jax.grad(model.objective)(theta, data),
        jnp.asarray(start[used], X.dtype),
        lambda _, theta: _minimise(model, data, theta, max_iterations),
        lambda linear, right: jnp.linalg.solve(jax.jacfwd(linear)(right), right),
        has_aux=True,
    )

    def to_user(theta: Array) -> Array:
        matrix = jnp.zeros(used.size, X.dtype).at[model.free].set(theta).reshape(used.shape)
        slopes = matrix[:, 1:] / scale
        shift = jnp.sum(slopes * centre, axis=1)
        if family.cutpoints:  # they are compared with the predictor, so they move the other way
            shift = shift.at[k + np.arange(family.n_extras)[family.cutpoints]].set(-shift[0])
        return jnp.column_stack([matrix[:, 0] - shift, slopes]).reshape(-1)[model.free]

    estimates, change = to_user(theta), jax.jacfwd(to_user)(theta)
    value, _, hessian = model.derivatives(theta, data)
    n_coefficients = len(theta) - family.n_extras
    return Fit(
        estimates[:n_coefficients].reshape((k, -1) if k > 1 else -1),
        family.parameters(estimates[n_coefficients:]),
        jnp.matmul(change, _solve(hessian, change.T), precision=_EXACT),
        jnp.sum(data.ridge * theta**2) / 2 - value,
        last_step <= _tolerance(theta),
    )
