"""The one sum over rows. Cores, devices, streams from disk and other machines all go through it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax
import numpy as np

from jaxlogit import progress
from jaxlogit.core.chunks import Chunk
from jaxlogit.core.devices import Placement, in_threads, to_host
from jaxlogit.core.packing.packer import PackedChunk
from jaxlogit.core.packing.padding import Padding
from jaxlogit.tables.batches import Batches, added

Change = Callable[[PackedChunk], dict[str, Any]]
"""Gives new values for some fields of a chunk."""


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of a fit. Chunk `i` belongs to device `i`, counting round the devices."""

    chunks: Batches[PackedChunk]
    placement: Placement
    n_rows: int
    """Those of all processes."""
    n_slots: int
    has_offset: bool
    diagonal_block: range
    """As in the design."""
    padding: Padding | None = None
    changes: tuple[Change, ...] = ()

    def _device(self, number: int) -> Any:
        return self.placement.devices[number % len(self.placement.devices)]

    def _packed(self, number: int) -> PackedChunk:
        packed = self.chunks[number]
        for change in self.changes:
            fields = change(packed)
            if not isinstance(packed.chunk.y, np.ndarray):
                fields = jax.device_put(fields, self._device(number))
            packed = replace(packed, chunk=replace(packed.chunk, **fields))
        return packed

    def changed(self, change: Change) -> "Rows":
        """Return these rows with other weights or offsets. The design stays where it is."""
        rows = replace(self, changes=(*self.changes, change))
        if self.chunks.streamed:  # a stream is changed as it is read
            return rows
        changed = in_threads(rows._packed, range(len(self.chunks)))
        return replace(self, chunks=self.chunks.holding(changed))

    def sum(
        self,
        add: Callable[[Any, Chunk, Any], Any],
        zeros: Callable[[Any], Any],
        arguments: Any,
        finish: Callable[[Any], Any] = lambda total: total,
    ) -> Any:
        """Return the total that `add(total, chunk, arguments)` builds, as NumPy arrays.

        Each worker takes a fixed share of the chunks, so the same fit gives the same bits. `finish`
        takes what is to be kept of its total.
        """
        n_chunks, started = len(self.chunks), time.monotonic()
        n_workers, on_cpu = min(self.placement.workers, n_chunks), self.placement.on_cpu

        def run(worker: int) -> Any:
            device = self._device(worker)
            sent = arguments if on_cpu else jax.device_put(arguments, device)
            total = zeros(device)
            for number in range(worker, n_chunks, n_workers):
                packed = self._packed(number)
                chunk = packed.load(device)
                if chunk is not packed.chunk:
                    # This chunk was read while the last was summed. Waiting keeps two in memory.
                    jax.block_until_ready(total)
                total = add(total, chunk, sent)
                if not worker:
                    progress.report_rows(self.n_rows * number // n_chunks, self.n_rows, started)
            return jax.tree.map(np.asarray if on_cpu else to_host, finish(total))

        return self.chunks.reduce_by_process(
            lambda _: reduce(added, in_threads(run, range(n_workers))), added
        )

    def compile(
        self, add: Callable[[Any, Chunk, Any], Any], zeros: Callable[[Any], Any], arguments: Any
    ) -> None:
        """Have `add` compiled, by giving it a chunk with no rows."""
        device = self._device(0)
        with jax.enable_x64():
            empty = jax.device_put(np.zeros(2, np.int32), device)
            sent = arguments if self.placement.on_cpu else jax.device_put(arguments, device)
            add(zeros(device), replace(self._packed(0).load(device), extent=empty), sent)

    def map(self, function: Callable[[Chunk], Any]) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield the positions of each chunk's rows, and the values that `function` gives them."""

        def run(number: int) -> tuple[np.ndarray, Any]:
            packed = self._packed(number)
            cut = packed.cut
            real = np.flatnonzero(cut.present) if cut.present is not None else slice(len(cut.rows))
            values = function(packed.load(self._device(number)))
            return packed.positions[real], jax.tree.map(lambda v: np.asarray(v)[..., real], values)

        workers, numbers = self.placement.workers, range(len(self.chunks))
        for start in numbers[::workers]:
            yield from in_threads(run, numbers[start : start + workers])
