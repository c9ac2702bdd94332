"""Packs batches of observations onto their devices, and draws the sample on the way."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxlogit import hosts
from jaxlogit.arrays import Array
from jaxlogit.core.devices import Placement, in_threads
from jaxlogit.core.packing import PackedChunk, Packer, stored_positions
from jaxlogit.core.rows import Rows
from jaxlogit.design.matrix import Design, Observations, concatenate
from jaxlogit.estimation.subsample import draw_sample
from jaxlogit.threads import n_cores

_ROWS_FOR_A_CENTRE = 127
_Job = Callable[[], Any]


class Loaded(NamedTuple):
    rows: Rows
    sample: Rows | None
    centres: Array
    """A middling value of each stored column. Unlike a mean, no outlier can drag it."""


def load_rows(
    batches: Sequence[Observations],
    first: Observations,
    batch_rows: Sequence[int],
    placement: Placement,
    rates: Array | None,
    pieces: Any,
) -> Loaded:
    """Pack `batches`, of which `first` is already in hand, into the empty sequence `pieces`."""
    n_rows, design = sum(batch_rows), first.design
    packer = Packer.suited_to(placement, design, n_rows, streamed=not isinstance(pieces, list))
    n_slots = len(design.slots)
    if hasattr(design.dense, "tocsr"):
        n_slots = max(2, round(design.dense.nnz / design.n_rows))
    as_rows = partial(
        Rows,
        placement=placement,
        n_slots=n_slots,
        has_offset=first.offset is not None,
        diagonal_block=design.diagonal_block,
    )

    samples = _pack(packer, lambda n: batches[n] if n else first, batch_rows, rates, pieces)
    rows = as_rows(pieces, n_rows=hosts.summed(n_rows))
    if not samples:
        return Loaded(rows, None, hosts.gathered(_medians(design))[0])
    sample, sample_pieces = concatenate(samples), list[PackedChunk]()
    _pack(packer, lambda _: sample, [len(sample)], None, sample_pieces)
    sampled = as_rows(sample_pieces, n_rows=hosts.summed(len(sample)))
    return Loaded(rows, sampled, hosts.gathered(_medians(sample.design))[0])


def _pack(
    packer: Packer,
    batch_at: Callable[[int], Observations],
    batch_rows: Sequence[int],
    rates: Array | None,
    pieces: Any,
) -> list[Observations]:
    """Add to `pieces`, and return a sample of each batch. A few batches are in hand at a time."""
    devices, samples, first_row = packer.placement.devices, [], 0
    in_memory = isinstance(pieces, list)
    room = packer.placement.room() if in_memory else 0.0
    numbers, together = range(len(batch_rows)), n_cores() if in_memory else 2
    for start in numbers[::together]:
        some, draws, jobs = numbers[start : start + together], list[_Job](), list[_Job]()
        for number, batch in zip(some, in_threads(batch_at, some), strict=True):
            if rates is not None:
                draws.append(partial(draw_sample, batch, rates, seed=number))
            for cut in packer.cuts(batch):
                room -= packer.bytes_for(batch)
                device = devices[(len(pieces) + len(jobs)) % len(devices)] if room > 0 else None
                jobs.append(partial(packer.piece, batch, cut, first_row, device))
            first_row += batch_rows[number]
        done: list[Any] = in_threads(lambda job: job(), draws + jobs)
        samples += done[: len(draws)]
        pieces.extend(done[len(draws) :])
    return samples


def _medians(design: Design) -> Array:
    if not len(stored_positions(design)):
        return np.zeros(0)
    dense = design.take(slice(None, None, max(1, design.n_rows // _ROWS_FOR_A_CENTRE))).dense
    columns = np.array(dense if isinstance(dense, list) else np.asarray(dense).T, np.float64)
    middle = columns.shape[1] // 2
    return np.partition(columns, middle, axis=1)[:, middle]
