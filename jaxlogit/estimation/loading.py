"""Packs batches of observations onto their devices, and draws the sample on the way."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.devices import Placement, in_threads
from jaxlogit.core.packing.packer import PackedChunk, Packer, stored_positions
from jaxlogit.core.packing.padding import Padding
from jaxlogit.core.rows import Rows
from jaxlogit.design.matrix import Design, Observations, concatenate
from jaxlogit.estimation.subsample import draw_sample
from jaxlogit.tables.batches import Batches
from jaxlogit.threads import n_cores

_ROWS_FOR_A_CENTRE = 127
_Job = Callable[[], Any]


class Loaded(NamedTuple):
    rows: Rows
    sample: Rows | None
    centres: Array
    """A middling value of each stored column. Unlike a mean, no outlier can drag it."""


def load_rows(
    batches: Batches[Observations],
    first: Observations,
    placement: Placement,
    n_predictors: int,
    rates: Array | None = None,
) -> Loaded:
    """Pack `batches`, of which `first` is already in hand, and keep them where those are kept."""
    design, n_rows = first.design, sum(batches.sizes)
    may_pad = placement.on_cpu and batches.is_local_in_memory
    if padding := Padding.of(design, n_rows, n_predictors) if may_pad else None:
        packer = Packer.small(placement, padding)
    else:
        packer = Packer.suited_to(placement, design, n_rows, batches.streamed)
    n_slots = len(design.slots)
    if hasattr(design.dense, "tocsr"):
        n_slots = max(2, round(design.dense.nnz / design.n_rows))
    as_rows = partial(
        Rows,
        placement=placement,
        n_slots=n_slots,
        has_offset=first.offset is not None,
        diagonal_block=design.diagonal_block,
        padding=padding,
    )

    chunks, samples = _pack(packer, batches, first, rates)
    rows = as_rows(chunks, n_rows=batches.n_rows)
    if not samples:
        return Loaded(rows, None, _centres(batches.holding([first])))
    sample = batches.holding([concatenate(samples)])
    sampled = as_rows(_pack(packer, sample, sample[0], None)[0], n_rows=sample.n_rows)
    return Loaded(rows, sampled, _centres(sample))


def _pack(
    packer: Packer, batches: Batches[Observations], first: Observations, rates: Array | None
) -> tuple[Batches[PackedChunk], list[Observations]]:
    """Return the packed chunks, and a sample of each batch. A few batches are in hand at a time."""
    devices, samples, chunks = packer.placement.devices, [], batches.new_store()
    room, together = (0.0, 2) if batches.streamed else (packer.placement.room(), n_cores())
    numbers = range(len(batches))
    for start in numbers[::together]:
        some, draws, jobs = numbers[start : start + together], list[_Job](), list[_Job]()
        in_hand = in_threads(lambda number: batches[number] if number else first, some)
        for number, batch in zip(some, in_hand, strict=True):
            if rates is not None:
                draws.append(partial(draw_sample, batch, rates, seed=number))
            for cut in packer.cuts(batch):
                room -= packer.bytes_for(batch)
                device = devices[(len(chunks) + len(jobs)) % len(devices)] if room > 0 else None
                jobs.append(partial(packer.pack, batch, cut, batches.first_rows[number], device))
        done: list[Any] = in_threads(lambda job: job(), draws + jobs)
        samples += done[: len(draws)]
        chunks.extend(done[len(draws) :])
    return Batches(chunks, batches.streamed, batches.distributed), samples


def _centres(rows: Batches[Observations]) -> Array:
    """Return the medians of the first process's rows, since all must centre alike."""
    return rows.collect(lambda batch: _medians(batch.design))[0]


def _medians(design: Design) -> Array:
    if not len(stored_positions(design)):
        return np.zeros(0)
    dense = design.take(slice(None, None, max(1, design.n_rows // _ROWS_FOR_A_CENTRE))).dense
    columns = np.array(dense if isinstance(dense, list) else np.asarray(dense).T, np.float64)
    middle = columns.shape[1] // 2
    return np.partition(columns, middle, axis=1)[:, middle]
