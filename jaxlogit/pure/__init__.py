"""A fit as a pure JAX function, which composes with `jit`, `vmap` and `grad`.

It takes dense arrays, computes in their precision, and raises nothing: check `converged`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogit.likelihoods import Likelihood
from jaxlogit.likelihoods.family import Family
from jaxlogit.pure.batching import EXACT, in_blocks
from jaxlogit.pure.newton import find_optimum
from jaxlogit.pure.objective import Objective, Standardised

__all__ = ["Fit", "fit"]


class Fit(NamedTuple):
    """The result of `fit`. Under `vmap`, each field has a leading axis of fits.

    Attributes
    ----------
    coefficients : of shape (columns,), or (predictors, columns) where there are several
        predictors. An intercept comes first.
    parameters : the likelihood's ancillary parameters, by name.
    covariance : the inverse Hessian of the objective, over the flattened coefficients and then
        the parameters.
    log_likelihood : at the estimates, without the penalty.
    converged : whether the optimum was reached. If not, the other fields mean nothing.

    Examples
    --------
    >>> result = fit(logit, X, y)
    >>> z_values = result.coefficients / result.std_errors
    """

    coefficients: Array
    parameters: dict[str, Array]
    covariance: Array
    log_likelihood: Array
    converged: Array

    @property
    def std_errors(self) -> Array:
        """The standard errors, in the order of `covariance`."""
        return jnp.sqrt(jnp.diagonal(self.covariance, axis1=-2, axis2=-1))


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

    Parameters
    ----------
    likelihood : a `Likelihood`, or a plain function `f(eta, y)` of two classes.
    X : of shape (rows, columns), with no column of ones. A grouped likelihood takes (groups,
        members, columns). Every predictor has all the columns.
    y : the outcomes, with classes numbered from 0.
    weights : frequency weights. A member that only pads a group has a weight of 0.
    offset : added to the first linear predictor.
    ridge : the strength of the penalty, on the columns as they are given.
    columns : the likelihood's further row data, by keyword.
    n_classes : the number of classes, for a likelihood that takes more than two.
    intercept : whether to fit one, if the likelihood has a place for it.
    max_iterations : the most steps of Newton's method.

    Examples
    --------
    >>> fits = jax.vmap(lambda y: fit(logit, X, y))(outcomes)
    >>> assert fits.converged.all()
    """
    if not isinstance(likelihood, Likelihood):
        likelihood = Likelihood(likelihood)
    family = Family(likelihood, n_classes, most_events=np.shape(y)[-1])  # only groups have events
    k, y = family.n_predictors, jnp.asarray(y)
    X = jnp.asarray(X, jnp.result_type(jnp.asarray(X), 0.0))
    weights, offset = (jnp.broadcast_to(v, y.shape).astype(X.dtype) for v in (weights, offset))
    width, intercept = X.shape[-1] + 1, intercept and likelihood.intercept
    used = np.zeros((family.size, width), bool)
    used[:k, 0] = intercept
    used[:k, 1:] = True
    used[k:, 0] = True  # an ancillary parameter goes with the constant
    objective = Objective(family, np.flatnonzero(used))

    rows = jax.lax.stop_gradient(X.reshape(-1, width - 1))
    # Only an intercept or cutpoints can make up for centring.
    centre = rows.mean(0) if intercept or family.cutpoints else jnp.zeros(width - 1, X.dtype)
    scale = jnp.sqrt(jnp.mean((rows - centre) ** 2, axis=0))
    scale = jnp.where(scale > 0, scale, 1.0)
    penalty = jnp.tile(jnp.append(0.0, ridge * weights.sum() / scale**2), family.size)[
        objective.free
    ]
    start = np.zeros(used.shape, X.dtype)
    start[:, 0] = family.start(np.full(n_classes, 1 / n_classes))

    def standardised() -> Standardised:
        return Standardised(
            jnp.concatenate([jnp.ones_like(X[..., :1]), (X - centre) / scale], axis=-1),
            y.astype(X.dtype if likelihood.outcomes is None else jnp.int32),
            weights,
            offset,
            dict(columns or {}),
            penalty.astype(X.dtype),
        )

    found, least_value, inverse, converged = in_blocks(
        lambda: find_optimum(objective, standardised(), jnp.asarray(start[used]), max_iterations),
        y.size * family.size**2,
    )
    data = standardised()  # only derivatives of the fit use this copy
    theta = jax.lax.custom_root(
        lambda theta: jax.grad(objective.value)(theta, data),
        found,
        lambda _, theta: theta,
        lambda linear, right: jnp.matmul(
            _inverse(jax.jacfwd(linear)(right), inverse), right, precision=EXACT
        ),
    )

    def in_given_columns(theta: Array) -> Array:
        matrix = jnp.zeros(used.size, X.dtype).at[objective.free].set(theta).reshape(used.shape)
        slopes = matrix[:, 1:] / scale
        shift = jnp.sum(slopes * centre, axis=1)
        if family.cutpoints:  # they are compared with the predictor, so they move the other way
            shift = shift.at[k + np.arange(family.n_ancillary)[family.cutpoints]].set(-shift[0])
        return jnp.column_stack([matrix[:, 0] - shift, slopes]).reshape(-1)[objective.free]

    estimates, jacobian = in_given_columns(theta), jax.jacfwd(in_given_columns)(theta)
    value, _, hessian = objective.derivatives(theta, data)
    n_coefficients = len(theta) - family.n_ancillary
    return Fit(
        estimates[:n_coefficients].reshape((k, -1) if k > 1 else -1),
        family.parameters(estimates[n_coefficients:]),
        jnp.linalg.multi_dot([jacobian, _inverse(hessian, inverse), jacobian.T], precision=EXACT),
        jnp.sum(data.ridge * theta**2) / 2 - _known(least_value, value),
        converged,
    )
