"""Rules that make thousands of small fits quick under `vmap`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap

from jaxlogit.core.elimination import solve_each_definite
from jaxlogit.core.matrix import pair_numbers

EXACT = jax.lax.Precision.HIGHEST  # a GPU's default for float32 keeps three digits
_CELLS_IN_CACHE = 2**19


def in_blocks(function: Callable[[], Any], cells: int) -> Any:
    """Return `function()`, with no derivatives. Under `vmap` a CPU takes a few calls at a time.

    `cells` is the size of one call's largest array. A block of calls stays in cache, and its loops
    end without waiting for the slowest call of all.
    """
    # Tracing makes arguments of all that the function refers to, which `custom_vmap` insists on.
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()

    def call(arguments: list[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, arguments)

    blocked = custom_vmap(call)

    @blocked.def_vmap
    def many(size: int, batched: list[list[bool]], arguments: list[Array]) -> tuple[Any, Any]:
        together = jax.vmap(call, ([0 if varies else None for varies in batched[0]],))
        pairs = list(zip(arguments, batched[0], strict=True))
        total = size * cells + sum(array.size for array, varies in pairs if varies)
        n_blocks = min(size, -(-total // _CELLS_IN_CACHE))

        def block(members: Array) -> list[Array]:
            return together([array[members] if varies else array for array, varies in pairs])

        if n_blocks < 2 or jax.default_backend() != "cpu":
            results = together(arguments)
        else:
            places = jnp.arange(n_blocks * -(-size // n_blocks)).reshape(n_blocks, -1)
            parts = jax.lax.map(block, jnp.minimum(places, size - 1))
            results = [part.reshape(places.size, *part.shape[2:])[:size] for part in parts]
        return results, [True] * len(results)

    return jax.tree.unflatten(
        jax.tree.structure(shapes), blocked(jax.lax.stop_gradient(traced.consts))
    )


@custom_vmap
def solve_definite(matrix: Array, right: Array) -> Array:
    """Solve a positive definite system, and give NaN for any other."""
    return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(matrix), True), right)


@solve_definite.def_vmap
def _solve_many(size: int, batched: list[bool], matrix: Array, right: Array) -> tuple[Array, bool]:
    """Make no batched LAPACK call, since two of those at once can hang a CPU."""
    matrices, rights = (
        array if varies else jnp.broadcast_to(array, (size, *array.shape))
        for array, varies in zip((matrix, right), batched, strict=True)
    )
    columns = rights.reshape(size, matrices.shape[1], -1)
    solved = solve_each_definite(jnp.moveaxis(matrices, 0, -1), jnp.moveaxis(columns, 0, -1))
    return jnp.moveaxis(solved, -1, 0).reshape(rights.shape), True


def _plain_grams(X: Array, weights: Array) -> Array:
    return jnp.matmul(weights[:, None] * X.T, X, precision=EXACT)


_batched_grams = custom_vmap(_plain_grams)


@_batched_grams.def_vmap
def _grams_of_many(size: int, batched: list[bool], X: Array, weights: Array) -> tuple[Array, bool]:
    """Where many fits share X, all their X'WX are one product with its pairs of columns."""
    if batched[0] or size < X.shape[1]:
        return jax.vmap(_plain_grams, [0 if b else None for b in batched])(X, weights), True
    first, second = np.triu_indices(X.shape[1])
    pairs = jnp.matmul(weights, X[:, first] * X[:, second], precision=EXACT)
    return pairs[..., pair_numbers(X.shape[1])], True


grams: Any = jax.custom_jvp(_batched_grams)
"""Returns X'WX for each row of `weights`."""
grams.defjvp(partial(jax.jvp, _plain_grams))
