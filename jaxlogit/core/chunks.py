"""A chunk: a fixed number of rows in the form that the kernels read, one block at a time."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlogit.core.matrix import Block

LARGEST_CPU_BLOCK = 2048
SMALL_BLOCK = 256
"""The largest block of a fit with few rows."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Chunk:
    """Arrays with rows along the last axis. Rows that pad a block copy a real one, with weight 0."""

    extent: Any
    """The number of rows in use, and where they start in a row-major `dense`."""
    dense: Any
    """Of shape (columns, rows), unless `row_major`. Then it can be the user's own memory: a whole
    matrix on a GPU, or a flat stretch of one on the CPU."""
    index: Any
    values: Any
    """The values of the last slots. Those before them are plain indicators."""
    y: Any
    weights: Any
    offset: Any
    columns: dict[str, Any]
    clusters: Any
    row_major: bool = field(default=False, metadata={"static": True})
    group_size: int = field(default=0, metadata={"static": True})

    @property
    def capacity(self) -> int:
        return len(self.y)


class ColumnTransform(NamedTuple):
    """How stored columns become the well-conditioned ones that the kernels use."""

    centre: Any
    positions: Any
    """The columns of the constant, of the stored dense columns, and of the combinations."""
    combinations: Any
    """None, or further dense columns as combinations of the others, of shape (width, r)."""


class Rowset(NamedTuple):
    """One block of a chunk, ready for a likelihood."""

    block: Block
    y: Array
    weights: Array
    offset: Array | None
    columns: dict[str, Array]
    clusters: Array | None


def _centred(chunk: Chunk, centre: Array, first: Array | int, size: int) -> Array:
    take = jax.lax.dynamic_slice_in_dim
    if not chunk.row_major:
        return take(chunk.dense, first, size, 1).astype(jnp.float64) - centre[:, None]
    if chunk.dense.ndim == 2:
        stored = take(chunk.dense, chunk.extent[1] + first, size)
    else:
        stored = take(chunk.dense, chunk.extent[1] + first * len(centre), size * len(centre))
    return (stored.reshape(size, -1).astype(jnp.float64) - centre).T


def read_block(
    chunk: Chunk, transform: ColumnTransform, number: Array | int, size: int, on_cpu: bool
) -> Rowset:
    """Return the block at position `number`, centred and in float64."""
    first = number * size

    def rows(array: Any) -> Any:
        return None if array is None else jax.lax.dynamic_slice_in_dim(array, first, size, -1)

    n_stored = len(transform.centre)
    dense = _centred(chunk, transform.centre, first, size) if n_stored else jnp.zeros((0, size))
    index = None if chunk.index is None else rows(chunk.index).astype(jnp.int32)
    values = rows(chunk.values)
    if index is not None and values is not None:
        values = jnp.concatenate([jnp.ones((len(index) - len(values), size)), values])
    block = Block(
        dense, transform.positions[: n_stored + 1], index, values, on_cpu, chunk.row_major
    )
    if transform.combinations is not None:
        dense = jnp.concatenate([dense, block.times(transform.combinations)])
        block = Block(dense, transform.positions, index, values, on_cpu)
    y = rows(chunk.y)
    return Rowset(
        block,
        y if jnp.issubdtype(y.dtype, jnp.floating) else y.astype(jnp.int32),
        rows(chunk.weights),
        rows(chunk.offset),
        {name: rows(column) for name, column in chunk.columns.items()},
        rows(chunk.clusters),
    )
