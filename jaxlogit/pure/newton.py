"""Newton's method as one compiled loop, which many fits can run in lockstep."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlogit.pure.batching import solve_definite
from jaxlogit.pure.objective import Objective, Standardised

_ROUGH_ROUNDS = 8


class _Search(NamedTuple):
    """Newton's method between two rounds: the best point, its derivatives, and the step from it."""

    theta: Array
    value: Array
    gradient: Array
    hessian: Array
    step: Array
    damping: Array
    near: Array
    """The step's square, which is how far it leaves the optimum, is near rounding."""
    converged: Array
    rounds: Array


def _minimise(
    objective: Objective, data: Standardised, theta: Array, max_iterations: int, exact: bool = True
) -> _Search:
    """Run Newton's method, damped after a failed step.

    Each round evaluates once and has no inner loop, so that many fits can run in lockstep.
    """
    rounding, identity = float(jnp.finfo(theta.dtype).eps), jnp.eye(len(theta), dtype=theta.dtype)

    def advance(last: _Search) -> _Search:
        trial = last.theta + last.step
        found = trial, *(part.astype(trial.dtype) for part in objective.derivatives(trial, data))
        allowed = last.value + 100 * rounding * jnp.abs(last.value)
        better = objective.feasible(trial) & (last.near | (found[1] <= allowed))
        theta, value, gradient, hessian = jax.tree.map(partial(jnp.where, better), found, last[:4])
        lighter = jnp.where(last.damping > 1e-3, last.damping / 10, 0.0)
        damping = jnp.where(better, lighter, jnp.maximum(10 * last.damping, 1e-2))
        step = -solve_definite(hessian + damping * data.weights.sum() * identity, gradient)
        size = jnp.where(damping == 0, jnp.abs(step).max(), jnp.inf)
        near = size <= rounding**0.36
        # Standard errors come from this Hessian, so they are off by about the step itself.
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


def find_optimum(
    objective: Objective, data: Standardised, theta: Array, max_iterations: int
) -> tuple[Array, ...]:
    """Return the optimum, the value and the inverse Hessian there, and whether it was reached.

    It comes near in float32, at half the cost, and finishes in the data's precision.
    """

    def single(array: Any) -> Any:
        return array.astype(jnp.float32) if jnp.result_type(array) == jnp.float64 else array

    if theta.dtype == jnp.float64 and not objective.of_groups:
        rounds = min(_ROUGH_ROUNDS, max_iterations // 2)
        rough = _minimise(objective, jax.tree.map(single, data), single(theta), rounds, exact=False)
        theta = (rough.theta + jnp.where(rough.near, rough.step, 0.0)).astype(theta.dtype)
        max_iterations -= rounds
    end = _minimise(objective, data, theta, max_iterations)
    inverse = solve_definite(end.hessian, jnp.eye(len(theta), dtype=theta.dtype))
    return end.theta + jnp.where(end.converged, end.step, 0.0), end.value, inverse, end.converged
