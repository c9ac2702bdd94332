"""Solves many small linear systems at once, in plain JAX.

`jnp.linalg` would make a batched LAPACK call, which shares its work among XLA's threads and waits
for them. Two such calls at once can each hold the thread that the other waits for, and hang.
Here the systems lie along the last axis, so each step is one vector operation over all of them.
"""

import jax
import jax.numpy as jnp
from jax import Array


def _clear_column(augmented: Array, step: Array, pivot_row: Array) -> Array:
    """Make a Gauss-Jordan step, which leaves column `step` with a 1 in its own row and 0 elsewhere."""
    scaled = pivot_row / pivot_row[step]
    is_own_row = (jnp.arange(len(augmented)) == step)[:, None, None]
    return jnp.where(is_own_row, scaled, augmented - augmented[:, step, None] * scaled)


def solve_each(matrices: Array, vectors: Array) -> tuple[Array, Array]:
    """Return the solutions and the determinants, for shapes (size, size, count) and (size, count)."""
    size = len(matrices)
    if size == 1:
        return vectors / matrices[0], matrices[0, 0]
    places = jnp.arange(size)[:, None]

    def eliminate(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        augmented, determinant = state
        largest = jnp.where(places >= step, jnp.abs(augmented[:, step]), -1.0).argmax(axis=0)
        is_pivot_row = (places == largest)[:, None]
        pivot_row = jnp.take_along_axis(augmented, largest[None, None], axis=0)[0]
        swapped = jnp.where(is_pivot_row, augmented[step], augmented)
        factor = jnp.where(largest == step, pivot_row[step], -pivot_row[step])
        # After a pivot of 0 the rest are NaN, and the determinant is known.
        determinant = jnp.where(determinant == 0, 0.0, determinant * factor)
        return _clear_column(swapped, step, pivot_row), determinant

    start = jnp.concatenate([matrices, vectors[:, None]], axis=1), jnp.ones_like(vectors[0])
    augmented, determinant = jax.lax.fori_loop(0, size, eliminate, start)
    return augmented[:, size], determinant


def solve_each_definite(matrices: Array, right: Array) -> Array:
    """Solve positive definite systems, and give NaN for any other.

    The shapes are (size, size, count) and (size, right-hand sides, count).
    """

    def eliminate(step: Array, augmented: Array) -> Array:
        pivot_row = augmented[step]
        return _clear_column(augmented, step, jnp.where(pivot_row[step] > 0, pivot_row, jnp.nan))

    size = len(matrices)
    return jax.lax.fori_loop(0, size, eliminate, jnp.concatenate([matrices, right], 1))[:, size:]
