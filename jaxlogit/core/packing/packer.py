"""Cuts observations into chunks of one shape, so that compiled kernels suit any number of rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.chunks import LARGEST_CPU_BLOCK, SMALL_BLOCK, Chunk
from jaxlogit.core.compiling import jitted
from jaxlogit.core.devices import Placement, is_read_in_place, on_accelerator, rows_of_shards
from jaxlogit.core.packing.padding import MOST_ROWS, Padding
from jaxlogit.core.packing.sparse_rows import as_slots, padded_lengths, usual_lengths
from jaxlogit.design.matrix import Design, Observations
from jaxlogit.tables.spool import ALIGNMENT


def power_of_two(at_least: float) -> int:
    return 1 << max(0, math.ceil(at_least) - 1).bit_length()


@dataclass(frozen=True)
class Cut:
    """The rows of a batch that make one chunk."""

    rows: range | Array
    present: Array | None = None
    """False for the rows that pad a group to `group_size`."""
    group_size: int = 0
    n_entries: int = 0
    """The slots that a sparse matrix's rows are spread over."""


@dataclass(frozen=True)
class PackedChunk:
    """A chunk, and which of the fitted rows it holds."""

    chunk: Chunk
    first_row: int
    """The number of fitted rows before the batch that `cut` refers to."""
    cut: Cut

    @property
    def positions(self) -> Array:
        rows = self.cut.rows
        return self.first_row + (
            np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        )

    @property
    def index(self) -> slice | Array:
        """The positions, as whatever picks them from an array soonest."""
        rows, first = self.cut.rows, self.first_row
        return (
            slice(first + rows.start, first + rows.stop)
            if isinstance(rows, range)
            else first + rows
        )

    def padded(self, values: Array) -> Array:
        """Return values for this chunk's rows, along the last axis, with zeros up to capacity."""
        result = _aligned((*values.shape[:-1], self.chunk.capacity), values.dtype)
        result[..., : values.shape[-1]] = values
        result[..., values.shape[-1] :] = 0
        return result

    def load(self, device: Any) -> Chunk:
        """Return the chunk on `device`."""
        on_host = isinstance(self.chunk.y, np.ndarray)
        return jax.device_put(self.chunk, device) if on_host else self.chunk


@jitted(0)
def _last_rows(capacity: int, matrix: jax.Array, start: Any) -> jax.Array:
    """Return the rows from `start` on, with the last repeated up to `capacity`."""
    return matrix.at[start + jnp.arange(capacity)].get(mode="clip")


@jitted(0)
def _stack(dtype: Any, arrays: list[jax.Array]) -> jax.Array:
    return jnp.stack([array.astype(dtype) for array in arrays])


def _aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    skip = -raw.ctypes.data % ALIGNMENT
    return raw[skip : skip + size].view(dtype).reshape(shape)


@lru_cache(maxsize=16)
def _unit_weights(capacity: int, device: Any) -> jax.Array:
    return jax.device_put(np.ones(capacity), device)


def _is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr")


def _is_row_major(matrix: Any) -> bool:
    if isinstance(matrix, np.ndarray):
        return matrix.shape[1] > 0 and abs(matrix.strides[1]) <= abs(matrix.strides[0])
    return on_accelerator(matrix)


def stored_positions(design: Design) -> Array:
    """Return the columns that chunks store densely."""
    return design.dense_positions[:0] if _is_sparse(design.dense) else design.dense_positions


@dataclass(frozen=True)
class Packer:
    """Packs batches for some devices. All the chunks of one fit have one packer."""

    placement: Placement
    capacity: int
    row_major: bool
    n_workers: int = 1
    """A batch makes a multiple of this many equal chunks, which keeps the cores equally busy."""
    usual_lengths: tuple[int, ...] = ()
    """Those that the rows of a sparse matrix are padded to."""
    padding: Padding | None = None

    @classmethod
    def small(cls, placement: Placement, padding: Padding) -> "Packer":
        return cls(placement, MOST_ROWS, row_major=False, padding=padding)

    @classmethod
    def suited_to(
        cls, placement: Placement, design: Design, n_rows: int, streamed: bool
    ) -> "Packer":
        """Return a packer for `n_rows` rows in batches like `design`."""
        cells = 4 + len(stored_positions(design)) + len(design.slots)
        if not placement.on_cpu:
            capacity = int(
                np.clip(
                    power_of_two((2**26 if on_accelerator(design.dense) else 2**25) / cells),
                    2**12,
                    2**20,
                )
            )
        elif n_rows <= LARGEST_CPU_BLOCK:
            capacity = LARGEST_CPU_BLOCK
        else:
            capacity = int(np.clip(power_of_two(2**20 / cells), 2 * LARGEST_CPU_BLOCK, 2**16))
        if streamed or not placement.on_cpu:  # there, a chunk's unused part is moved too
            capacity = min(capacity, power_of_two(max(design.n_rows, 2**12)))
        n_workers = 1 if streamed else placement.workers
        lengths = usual_lengths(design.dense) if _is_sparse(design.dense) else ()
        return cls(placement, capacity, _is_row_major(design.dense), n_workers, lengths)

    def bytes_for(self, batch: Observations) -> int:
        """Return about how much of a device's memory one chunk takes."""
        design = batch.design
        dense = 0 if is_read_in_place(design.dense) else len(stored_positions(design))
        itemsize = getattr(design.dense, "itemsize", 8)
        slots = sum(2 if slot.values is None else 10 for slot in design.slots)
        return self.capacity * (16 + dense * itemsize + slots)

    def cuts(self, batch: Observations) -> list[Cut]:
        if batch.groups is not None:
            return list(self._group_cuts(batch.groups))
        if _is_sparse(batch.design.dense):
            return list(self._sparse_cuts(batch.design.dense))
        start, stop, edges = 0, len(batch), []
        if self._can_share(batch.design.dense):
            # No aligned buffer inside the array covers its two ends, so these are copied.
            start = ALIGNMENT
            stop = start + (stop - 2 * ALIGNMENT) // LARGEST_CPU_BLOCK * LARGEST_CPU_BLOCK
            edges = [Cut(np.r_[:start, stop : len(batch)])]
        size = self.capacity
        if self.placement.on_cpu:
            n_workers = self.n_workers if stop - start > 3 * LARGEST_CPU_BLOCK else 1
            n_chunks = -(-(stop - start) // (size * n_workers)) * n_workers
            size = -(-(stop - start) // (n_chunks * LARGEST_CPU_BLOCK)) * LARGEST_CPU_BLOCK
        return [Cut(range(row, min(row + size, stop))) for row in range(start, stop, size)] + edges

    def _group_cuts(self, groups: Array) -> Iterator[Cut]:
        """Pad groups to a power of two, and put groups of one size together."""
        order = np.argsort(groups, kind="stable")
        _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
        padded = np.maximum(4, 2 ** np.ceil(np.log2(sizes)).astype(int))
        for size in map(int, np.unique(padded)):
            alike, member = np.flatnonzero(padded == size), np.arange(size)
            per_chunk = max(1, self.capacity // size)
            for some in np.split(alike, range(per_chunk, len(alike), per_chunk)):
                present = member < sizes[some, None]
                rows = order[starts[some, None] + np.where(present, member, 0)]
                yield Cut(rows.ravel(), present.ravel(), group_size=size)

    def _sparse_cuts(self, matrix: Any) -> Iterator[Cut]:
        lengths = padded_lengths(matrix, self.usual_lengths)
        for n_entries in np.flatnonzero(np.bincount(lengths)).tolist():
            alike = np.flatnonzero(lengths == n_entries)
            size = self._sparse_capacity(n_entries)
            for some in np.split(alike, range(size, len(alike), size)):
                yield Cut(some, n_entries=n_entries)

    def _sparse_capacity(self, n_entries: int) -> int:
        return min(self.capacity, max(16, power_of_two(2**18 / n_entries)))

    def _can_share(self, matrix: Any) -> bool:
        return (
            self.placement.on_cpu
            and isinstance(matrix, np.ndarray)
            and self.row_major
            and matrix.flags.c_contiguous
            and matrix.flags.aligned
            and len(matrix) > self.capacity + 4 * ALIGNMENT
        )

    def pack(self, batch: Observations, cut: Cut, first_row: int, device: Any) -> PackedChunk:
        """Pack one cut. It is sent to `device` now, or with None on each pass."""
        capacity = self._sparse_capacity(cut.n_entries) if cut.n_entries else self.capacity
        capacity = max(capacity, cut.group_size)
        block = SMALL_BLOCK if self.padding else LARGEST_CPU_BLOCK
        pad = _Padder(cut, capacity, block if self.placement.on_cpu else None, device)
        rows, design = pad.rows, batch.design
        dense, start, column_type = None, 0, np.min_scalar_type(design.width)
        index: Any
        values: Any
        if cut.n_entries:
            positions = design.dense_positions.astype(column_type)
            index, values = as_slots(design.dense[rows], positions, cut.n_entries)
        elif self.padding:
            dense, index, values = pad.stacked(self.padding.columns(design.take(rows))), [], []
        else:
            slots = sorted((s[rows] for s in design.slots), key=lambda s: s.values is not None)
            dense, start = self._dense(design.dense, pad)
            index = [slot.index for slot in slots]
            values = [slot.values for slot in slots if slot.values is not None]
        weights: Any
        if batch.weights is None and cut.present is None and pad.n_rows == pad.filled and device:
            weights = _unit_weights(capacity, device)
        else:
            weights = pad.weights(batch.weights)
        offset = batch.offset
        chunk = Chunk(
            extent=np.array([pad.n_rows, start], np.int32),
            dense=dense,
            index=pad.stacked(index, column_type),
            values=pad.stacked(values),
            y=pad.single(batch.y, batch.y.dtype),
            weights=weights,
            offset=None if offset is None else pad.stacked(np.atleast_2d(offset[rows].T)),
            columns={name: pad.single(column) for name, column in batch.columns.items()},
            clusters=pad.single(batch.clusters, np.int32),
            row_major=self.row_major,
            group_size=cut.group_size,
        )
        if device:
            # Waiting here lets each thread's transfer run beside the others'.
            chunk = jax.block_until_ready(jax.device_put(chunk, device))
        return PackedChunk(chunk, first_row, cut)

    def _dense(self, matrix: Any, pad: "_Padder") -> tuple[Any, int]:
        """Return a chunk's dense part, and where its rows start in that."""
        rows = pad.rows
        if isinstance(matrix, list):
            dtype = np.result_type(np.float32, *{column.dtype for column in matrix})
            return pad.stacked([column[rows] for column in matrix], dtype), 0
        if not self.row_major:
            return pad.stacked(matrix[rows].T, matrix.dtype), 0
        if on_accelerator(matrix) and isinstance(rows, slice):
            if self.placement.on_cpu or not is_read_in_place(matrix):
                return self._row_major_copy(rows_of_shards(matrix, rows), pad), 0
            if pad.direct:
                return matrix, rows.start
            return _last_rows(pad.capacity, matrix, np.int64(rows.start)), 0
        if isinstance(rows, slice) and self._can_share(matrix):
            return self._window(matrix, rows.start)
        return self._row_major_copy(np.asarray(matrix[rows]), pad), 0

    def _flat_size(self, n_columns: int, itemsize: int) -> int:
        slack = ALIGNMENT // itemsize if self.placement.on_cpu else 0
        return self.capacity * n_columns + slack

    def _window(self, matrix: Array, row: int) -> tuple[Array, int]:
        """Return an aligned view that covers a chunk from `row`, and where that row starts in it."""
        flat, itemsize = matrix.reshape(-1), matrix.itemsize
        size = self._flat_size(matrix.shape[1], itemsize)
        first = row * matrix.shape[1]
        begin = min(first, len(flat) - size)
        begin -= (flat.ctypes.data + begin * itemsize) % ALIGNMENT // itemsize
        return flat[begin : begin + size], first - begin

    def _row_major_copy(self, rows: Array, pad: "_Padder") -> Array:
        if pad.direct:
            return rows
        flat = _aligned((self._flat_size(rows.shape[1], rows.itemsize),), rows.dtype)
        matrix = flat[: pad.capacity * rows.shape[1]].reshape(pad.capacity, -1)
        matrix[: len(rows)] = rows
        matrix[len(rows) : pad.filled] = rows[0]
        return flat if self.placement.on_cpu else matrix


class _Padder:
    """Copies a cut's rows into arrays of a chunk's capacity. Only whole blocks are filled."""

    def __init__(self, cut: Cut, capacity: int, cpu_block: int | None, device: Any) -> None:
        self.cut, self.capacity, self.device, self.n_rows = cut, capacity, device, len(cut.rows)
        # A full chunk goes to a GPU straight from the batch's own arrays.
        self.direct = not cpu_block and self.n_rows == capacity
        block = cpu_block or capacity
        self.filled = min(capacity, -(-self.n_rows // block) * block)
        self.rows = (
            slice(cut.rows.start, cut.rows.stop) if isinstance(cut.rows, range) else cut.rows
        )

    def stacked(self, arrays: Any, dtype: Any = np.float64) -> Any:
        if not len(arrays):
            return None
        if self.direct and self.device and isinstance(arrays, list) and len(arrays) <= 64:
            return _stack(dtype, jax.device_put(arrays, self.device))
        result, n_rows = _aligned((len(arrays), self.capacity), dtype), self.n_rows
        if isinstance(arrays, np.ndarray):
            result[:, :n_rows] = arrays
        else:
            for target, array in zip(result, arrays, strict=True):
                target[:n_rows] = array
        # Padding copies a real row or group, since a weight of 0 would not cancel a NaN.
        if period := self.cut.group_size:
            result[:, n_rows : self.filled] = np.tile(
                result[:, :period], (self.filled - n_rows) // period
            )
        else:
            result[:, n_rows : self.filled] = result[:, :1]
        return result

    def single(self, array: Array | None, dtype: Any = np.float64) -> Any:
        if array is None:
            return None
        if self.direct:
            return array[self.rows].astype(dtype, copy=False)
        return self.stacked([array[self.rows]], dtype)[0]

    def weights(self, given: Array | None) -> Array:
        weights = _aligned((self.capacity,), np.float64)
        weights[: self.n_rows] = 1.0 if given is None else given[self.rows]
        if self.cut.present is not None:
            weights[: self.n_rows] *= self.cut.present
        weights[self.n_rows : self.filled] = 0.0
        return weights
