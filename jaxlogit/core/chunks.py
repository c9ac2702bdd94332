"""A chunk: a fixed number of rows in the form that the kernels read, one block at a time."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlogit.core.matrix import Block

LARGEST_CPU_BLOCK = 2048


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Chunk:
    """Arrays with rows along the last axis. Rows that pad a block copy a real one, with weight 0."""

    extent: Any
    """The number of rows in use, and where they start in a row-major `dense`."""
    dense: Any
    """Of shape (columns, rows); or flat and row-major, so that it can be the user's own buffer."""
    index: Any
    values: Any
    """The values of the last slots. Those before them are plain indicators."""
    y: Any
    weights: Any
    offset: Any
    columns: dict[str, Any]
    clusters: Any
    group_size: int = field(default=0, metadata={"static": True})

    @property
    def capacity(self) -> int:
        return len(self.y)


class Frame(NamedTuple):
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


def read_block(chunk: Chunk, frame: Frame, number: Array | int, size: int) -> Rowset:
    """Return the block at position `number`, centred and in float64."""
    first = number * size

    def rows(array: Any) -> Any:
        return None if array is None else jax.lax.dynamic_slice_in_dim(array, first, size, -1)

    n_stored = len(frame.centre)
    dense = jnp.zeros((0, size))
    if n_stored:
        if chunk.dense.ndim == 2:
            dense = rows(chunk.dense).astype(jnp.float64) - frame.centre[:, None]
        else:
            # A buffer of exactly the chunk's size has no room for a start but 0.
            start = chunk.extent[1] if chunk.dense.size > chunk.capacity * n_stored else 0
            flat = jax.lax.dynamic_slice_in_dim(
                chunk.dense, start + first * n_stored, size * n_stored
            )
            dense = (flat.reshape(size, n_stored).astype(jnp.float64) - frame.centre).T
    index = None if chunk.index is None else rows(chunk.index).astype(jnp.int32)
    values = rows(chunk.values)
    if index is not None and values is not None:
        values = jnp.concatenate([jnp.ones((len(index) - len(values), size)), values])
    block = Block(dense, frame.positions[: n_stored + 1], index, values)
    if frame.combinations is not None:
        dense = jnp.concatenate([dense, block.times(frame.combinations)])
        block = Block(dense, frame.positions, index, values)
    y = rows(chunk.y)
    return Rowset(
        block,
        y if jnp.issubdtype(y.dtype, jnp.floating) else y.astype(jnp.int32),
        rows(chunk.weights),
        rows(chunk.offset),
        {name: rows(column) for name, column in chunk.columns.items()},
        rows(chunk.clusters),
    )
