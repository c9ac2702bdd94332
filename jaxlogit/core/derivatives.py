"""The likelihood and its derivatives at many inputs, for estimators that do their own sums.

Models of grouped data sum over groups of all sizes, and at many points for each. That is left to
NumPy, whose shapes are free. This kernel is elementwise, so a likelihood compiles it in a few sizes
only, whatever the formula and the groups.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.compiling import elementwise
from jaxlogit.core.devices import on_host
from jaxlogit.likelihoods.family import Family

IMPOSSIBLE = -1e100
"""The value where the likelihood is zero or undefined. Unlike infinity, a weight of 0 cancels it."""
# The inputs of one call, by the number of derivatives that each has. The largest stays in cache.
_BLOCK_SIZES = (64, 512, 4096, 32768, 131072)
_MOST_CELLS = 2**19
_ALIGNMENT = 64


class Derivatives(NamedTuple):
    """Of the log-likelihood, unweighted, with the units along the last axis."""

    value: Array
    gradient: Array
    """Of shape (inputs, units). Both derivatives are zero where the value is `IMPOSSIBLE`."""
    hessian: Array
    """The upper triangle, in the order of `np.triu_indices`: (pairs, units)."""


def _of_unit(family: Family, z: Any, y: Any, columns: Any, present: Any) -> Any:
    if present is None:
        return family.row(z, y, columns)
    n_members, split = len(present), len(present) * family.n_predictors
    ancillary = jnp.broadcast_to(z[split:], (n_members, family.n_ancillary))
    members = jnp.concatenate([z[:split].reshape(n_members, -1), ancillary], axis=1)
    return family.group(members, y, present, columns)


@elementwise(0, 1)
def _kernel(family: Family, order: int, z: Any, y: Any, columns: Any, present: Any, by: Any) -> Any:
    pairs = np.triu_indices(len(z))

    def of_unit(z: Any, y: Any, columns: Any, present: Any, by: Any) -> Any:
        def value(z: Any) -> Any:
            return _of_unit(family, z, y, columns, present)

        def second_order(z: Any) -> tuple[Any, Any, Any]:
            (at_z, gradient), along = jax.linearize(jax.value_and_grad(value), z)
            return at_z, gradient, jax.vmap(along)(jnp.eye(len(z)))[1][pairs]

        results: tuple[Any, ...]
        if order == 3:
            results = value(z), jax.jacfwd(lambda z: by @ second_order(z)[2])(z)
        elif order == 2:
            results = second_order(z)
        else:
            results = jax.value_and_grad(value)(z) if order else (value(z),)
        defined = results[0] > IMPOSSIBLE
        kept = (jnp.where(defined, result, 0.0) for result in results[1:])
        return jnp.where(defined, results[0], IMPOSSIBLE), *kept

    return jax.vmap(of_unit, -1, -1)(z, y, columns, present, by)


def _block(values: Array, units: slice, size: int) -> Array:
    """Return some units, filled up with copies of the last, where JAX can read them in place."""
    part, shape = values[..., units], (*values.shape[:-1], size)
    n_bytes = part.itemsize * size * (part.size // part.shape[-1])
    memory = np.empty(n_bytes + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    block = memory[start : start + n_bytes].view(values.dtype).reshape(shape)
    block[..., : part.shape[-1]], block[..., part.shape[-1] :] = part, part[..., -1:]
    return block


def block_size(n_inputs: int) -> int:
    """Return the most units that one call of the kernel takes."""
    fitting = [size for size in _BLOCK_SIZES if size * n_inputs**2 <= _MOST_CELLS]
    return max(fitting, default=_BLOCK_SIZES[0])


def _in_blocks(family: Family, order: int, inputs: tuple[Any, ...]) -> list[Array]:
    (n_inputs, n_units), parts = inputs[0].shape, []
    largest = block_size(n_inputs)
    size = next(size for size in _BLOCK_SIZES if size >= min(n_units, largest))
    if size == _BLOCK_SIZES[0] and largest > size:  # to spare a compilation
        size = _BLOCK_SIZES[1]
    with on_host():
        for start in range(0, n_units, size):
            units, count = slice(start, start + size), min(size, n_units - start)
            block = jax.tree.map(lambda values, at=units: _block(values, at, size), inputs)
            parts.append([np.asarray(part)[..., :count] for part in _kernel(family, order, *block)])
    if len(parts) == 1:
        return parts[0]
    return [np.concatenate(same, axis=-1) for same in zip(*parts, strict=True)]


def _typed(
    family: Family, y: Array, columns: Mapping[str, Array]
) -> tuple[Array, dict[str, Array]]:
    kind = np.int32 if family.n_classes and not family.trials else np.float64
    return np.asarray(y, kind), {name: np.asarray(c, np.float64) for name, c in columns.items()}


def derivatives(
    family: Family,
    z: Array,
    y: Array,
    columns: Mapping[str, Array],
    order: int,
    present: Array | None = None,
) -> Derivatives:
    """Return the derivatives up to `order`, 0 to 2, in `z`, which is of shape (inputs, units).

    A unit is a row, whose inputs are its `z`. With `present` it is a group: `y`, `columns` and
    `present` are then of shape (members, units), and the inputs are each member's predictors in
    turn, and last the ancillary parameters. The results may be read-only.
    """
    results = _in_blocks(family, order, (z, *_typed(family, y, columns), present, None))
    return Derivatives(*results, *[np.zeros((0, z.shape[1]))] * (2 - order))


def hessian_slopes(
    family: Family,
    z: Array,
    y: Array,
    columns: Mapping[str, Array],
    by: Array,
    present: Array | None = None,
) -> Array:
    """Return the gradient in `z` of each unit's `hessian`, summed with the weights `by`."""
    return _in_blocks(family, 3, (z, *_typed(family, y, columns), present, by))[1]
