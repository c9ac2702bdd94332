"""Class probabilities as functions of a row's `z`, with their derivatives."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.devices import place
from jaxlogit.estimation.separation.margins import ON_THE_BOUNDARY, closing_offsets
from jaxlogit.likelihoods.family import Family

BLOCK_SIZES = (256, 2048, 16384)


class Differentiated(NamedTuple):
    """Values of shape (classes, rows), and their gradients in `z`: (classes, size, rows)."""

    value: Array
    gradient: Array


@partial(jax.jit, static_argnums=0)
def _kernel(family: Family, classes: Any, z: Any, columns: Any, tangent: Any) -> Any:
    def of_row(y: Any, z: Any, columns: Any, tangent: Any) -> Any:
        probability = jax.value_and_grad(lambda z: jnp.exp(family.row(z, y, columns)))
        return probability(z) if tangent is None else jax.jvp(probability, (z,), (tangent,))[1]

    of_class = jax.vmap(of_row, (None, -1, -1, -1), -1)
    return jax.vmap(of_class, (0, 0 if z.ndim == 3 else None, None, None))(
        classes, z, columns, tangent
    )


def differentiate(
    family: Family,
    classes: Array,
    z: Array,
    columns: Mapping[str, Array],
    z_direction: Array | None = None,
    tangent: Array | None = None,
) -> Differentiated:
    """Return the probabilities of `classes`, or else their slopes as `z` moves along `tangent`.

    `z` has shape (size, rows), for at most the largest block. With `z_direction`, the results are their
    limits as `z` goes to infinity along it.
    """
    n_rows, lost = z.shape[1], None
    size = next(size for size in BLOCK_SIZES if size >= n_rows)
    if z_direction is not None:
        z, lost = _in_the_limit(family, classes, z, z_direction)

    def padded(rows: Array) -> Array:
        rows = np.asarray(rows, np.float64)
        widths = [(0, 0)] * (rows.ndim - 1) + [(0, size - n_rows)]
        return rows if size == n_rows else np.pad(rows, widths, "edge")

    with jax.enable_x64(), jax.default_device(place("cpu", 0).devices[0]):
        inputs = jax.tree.map(padded, (z, dict(columns), tangent))
        parts = _kernel(replace(family, trials=False), classes.astype(np.int32), *inputs)
        value, gradient = (np.asarray(part)[..., :n_rows] for part in parts)
    if lost is None:
        return Differentiated(value, gradient)
    return Differentiated(np.where(lost, 0.0, value), np.where(lost[:, None], 0.0, gradient))


def _in_the_limit(
    family: Family, classes: Array, z: Array, z_direction: Array
) -> tuple[Array, Array]:
    """Return for each class `z` with its rising margins closed, and the rows where one falls."""
    inputs, lost = [], []
    for outcome in classes:
        margins = z_direction.T @ family.contrasts[outcome].T
        inputs.append(z + closing_offsets(family, outcome, margins > ON_THE_BOUNDARY).T)
        lost.append((margins < -ON_THE_BOUNDARY).any(axis=1))
    return np.array(inputs), np.array(lost)
