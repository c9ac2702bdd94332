"""The one kernel of class probabilities, as functions of a row's `z`, with their derivatives."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.compiling import jitted
from jaxlogit.core.devices import on_host
from jaxlogit.estimation.separation.margins import ON_THE_BOUNDARY, closing_offsets
from jaxlogit.likelihoods.family import Family

BLOCK_SIZES = (64, 256, 2048, 16384)
"""Rows are padded to one of these, so that few kernels are ever compiled."""
_MOST_CELLS = 2**21


class Differentiated(NamedTuple):
    """Values of shape (classes, rows), and their gradients in `z`: (classes, size, rows)."""

    value: Array
    gradient: Array


def largest_block(family: Family, n_classes: int) -> int:
    """Return how many rows to take at once. Each has all of its `z` for each class."""
    cells = n_classes * family.size * (family.random.n_points // 8 + 1 if family.random else 1)
    fitting = [size for size in BLOCK_SIZES if size * cells <= _MOST_CELLS]
    return max(fitting, default=BLOCK_SIZES[0])


def padded_size(n_rows: int) -> int:
    return next(size for size in BLOCK_SIZES if size >= n_rows)


@jitted(0, 1)
def _kernel(
    family: Family, derivatives: bool, outcomes: Any, z: Any, columns: Any, tangent: Any
) -> Any:
    def of_row(y: Any, z: Any, columns: Any, tangent: Any) -> Any:
        if not derivatives:
            return (family.row(z, y, columns),)
        probability = jax.value_and_grad(lambda z: jnp.exp(family.row(z, y, columns)))
        return probability(z) if tangent is None else jax.jvp(probability, (z,), (tangent,))[1]

    of_outcome = jax.vmap(of_row, (-1 if outcomes.ndim == 2 else None, -1, -1, -1), -1)
    return jax.vmap(of_outcome, (0, None, None, None))(outcomes, z, columns, tangent)


def _in_blocks(
    family: Family,
    derivatives: bool,
    outcomes: Array,
    z: Array,
    columns: Mapping[str, Array],
    tangent: Array | None,
) -> list[Array]:
    """Run the kernel. `outcomes` are classes, or of shape (1, rows) to give each row its own."""
    n_rows, of_one_trial = (
        z.shape[1],
        replace(family, trials=False, most_events=1),
    )
    size = padded_size(min(n_rows, largest_block(family, len(outcomes))))
    results = [np.empty((len(outcomes), n_rows))]
    if derivatives:
        results.append(np.empty((len(outcomes), family.size, n_rows)))
    with on_host():
        for start in range(0, n_rows, size):
            rows, count = slice(start, start + size), min(size, n_rows - start)

            def block(values: Array, rows: slice = rows, count: int = count) -> Array:
                padded = np.empty((*values.shape[:-1], size))
                padded[..., :count], padded[..., count:] = values[..., rows], values[..., -1:]
                return padded

            own = block(outcomes) if outcomes.ndim == 2 else outcomes.astype(np.int32)
            inputs = jax.tree.map(block, (z, dict(columns), tangent))
            for result, part in zip(
                results, _kernel(of_one_trial, derivatives, own, *inputs), strict=True
            ):
                result[..., rows] = np.asarray(part)[..., :count]
    return results


def _in_the_limit(
    family: Family,
    derivatives: bool,
    classes: Array,
    z: Array,
    columns: Mapping[str, Array],
    z_direction: Array | None,
    tangent: Array | None = None,
) -> list[Array]:
    """Return the kernel's results as `z` goes to infinity along a separating direction."""
    if family.partial_odds and z_direction is None:
        family = replace(family, partial_odds="scoring")
    results = _in_blocks(family, derivatives, classes, z, columns, tangent)
    if z_direction is None:
        return results
    if not derivatives:
        impossible, certain = -np.inf, 0.0
    else:
        impossible, certain = 0.0, 1.0 if tangent is None else 0.0
    for place, outcome in enumerate(classes):
        contrast = family.contrasts[outcome]
        margins = (contrast @ z_direction).T
        closed, lost = margins > ON_THE_BOUNDARY, (margins < -ON_THE_BOUNDARY).any(axis=1)
        won = (closed == contrast.any(axis=1)).all(axis=1) & ~lost
        if (partly := closed.any(axis=1) & ~lost & ~won).any():
            far = z[:, partly] + closing_offsets(family, outcome, closed[partly]).T
            own, moving = jax.tree.map(lambda v, at=partly: v[..., at], (dict(columns), tangent))
            limits = _in_blocks(family, derivatives, classes[place : place + 1], far, own, moving)
            for result, limit in zip(results, limits, strict=True):
                result[place][..., partly] = limit[0]
        results[0][place, lost], results[0][place, won] = impossible, certain
        if derivatives:
            results[1][place][:, lost | won] = 0.0
    return results


def class_log_probabilities(
    family: Family, z: Array, columns: Mapping[str, Array], z_direction: Array | None = None
) -> Array:
    """Return them in the likelihood's order, (classes, rows), for `z` of shape (size, rows)."""
    if not family.n_classes:
        return np.zeros((0, z.shape[1]))
    return _in_the_limit(family, False, np.arange(family.n_classes), z, columns, z_direction)[0]


def outcome_log_probabilities(
    family: Family, z: Array, y: Array, columns: Mapping[str, Array]
) -> Array:
    """Return the log-probability or the log-density of outcomes that are numbers."""
    return _in_blocks(family, False, y[None], z, columns, None)[0][0]


def differentiate(
    family: Family,
    classes: Array,
    z: Array,
    columns: Mapping[str, Array],
    z_direction: Array | None = None,
    tangent: Array | None = None,
) -> Differentiated:
    """Return the probabilities of `classes`, or else their slopes as `z` moves along `tangent`."""
    return Differentiated(*_in_the_limit(family, True, classes, z, columns, z_direction, tangent))
