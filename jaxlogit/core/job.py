"""What a kernel is compiled for, and the shapes and block sizes that follow from that."""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from jaxlogit.core import terms
from jaxlogit.core.chunks import LARGEST_CPU_BLOCK, SMALL_BLOCK, Chunk, ColumnTransform, Rowset
from jaxlogit.core.matrix import DesignShape
from jaxlogit.core.packing.packer import power_of_two
from jaxlogit.core.rows import Rows
from jaxlogit.core.terms import Arguments, RowTerms
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.units import Group

TermsOfRows = Callable[[Family, Rowset, Arguments, int], RowTerms]


# With fewer columns, XLA's own product is as quick.
_WORTH_BLAS = 128


class Order(IntEnum):
    """How much a pass computes, by rising cost."""

    GRADIENT = 1
    ROUGH = 2
    """With a Hessian whose products are in float32: good for a step, not for standard errors."""
    EXACT = 3


class Job(NamedTuple):
    """All that a kernel is compiled for, besides the shapes of a chunk."""

    terms: TermsOfRows
    family: Family
    order: Order
    shape: DesignShape
    scratch_bytes: int | None
    """What a GPU has for the kernel's temporary arrays. None on the CPU."""
    points: tuple[int, ...] = ()
    """The shape of the arguments' leading axis, if they are of several points."""
    spelt_out: bool = False
    """Each block's slots become dense columns, as `shape` has them."""
    padded: bool = False
    """The rows are few, and have one of the standard widths."""

    @property
    def on_cpu(self) -> bool:
        return self.scratch_bytes is None

    @property
    def n_pairs(self) -> int:
        k = self.family.n_predictors
        return k * (k + 1) // 2

    @property
    def direct(self) -> bool:
        """Rows in a group share their information, so it is no X'WX and is differentiated whole."""
        return isinstance(self.family.unit, Group) and self.order > Order.GRADIENT

    @property
    def by_pairs(self) -> bool:
        """With many weights it is cheaper to multiply the columns first, each pair once."""
        return self.on_cpu and self.n_pairs * math.prod(self.points) >= max(
            6, 0.4 * self.shape.n_dense
        )

    @property
    def by_blas(self) -> bool:
        """X'WX is left to BLAS, which has the symmetric product that XLA lacks.

        That takes the roots of the weights, and a trip through memory that pays for wide rows only.
        """
        single = self.family.size == 1 and not (self.points or self.direct or self.padded)
        information = self.terms is terms.log_likelihood and self.order > Order.GRADIENT
        wide = self.on_cpu and self.shape.n_dense >= _WORTH_BLAS
        return single and information and wide and self.family.concave

    @property
    def product_type(self) -> type:
        return np.float64 if self.order == Order.EXACT else np.float32

    def shapes(self) -> dict[str, Any]:
        family, shape = self.family, self.shape
        curved = self.order > Order.GRADIENT and not self.direct
        n_vectors = family.size * (1 + family.n_ancillary) if curved else family.size
        shapes: dict[str, Any] = {"value": (), "product": shape.product_shapes(n_vectors)}
        if curved:
            shapes["gram"] = shape.gram_shapes(self.n_pairs, self.by_pairs)
        if self.direct:
            shapes["direct"] = (family.n_predictors * shape.width + family.n_ancillary,) * 2
        if self.order == Order.EXACT:
            shapes["fourth"] = shape.product_shapes(1)
        return shapes

    def block_size(self, chunk: Chunk) -> int:
        """Return how many rows keep the temporary arrays in cache, or a GPU's within bounds."""
        n_slots = 0 if chunk.index is None else len(chunk.index)
        cells = self.shape.n_dense + n_slots + 4 * self.family.size
        if self.direct:
            most_events = self.family.most_events_among(chunk.group_size)
            cells = (cells + self.shape.width) * (most_events + 1)
        elif self.order > Order.GRADIENT or self.terms is not terms.log_likelihood:
            per_pair = min(self.shape.n_dense, 64) * (1 + n_slots) + n_slots**2 // 2
            cells = max(cells, self.n_pairs * per_pair // 4)
        if self.by_pairs and (self.order > Order.GRADIENT or self.points) and not self.direct:
            size = np.clip(
                power_of_two(2**16 / (self.shape.n_dense**2 + 2 * self.n_pairs)), 64, 256
            )
        elif self.scratch_bytes is None:
            size = np.clip(
                power_of_two(2**14 / cells),
                256 if self.order > Order.GRADIENT and cells < 2**10 else 64,
                LARGEST_CPU_BLOCK,
            )
            if chunk.capacity <= LARGEST_CPU_BLOCK or self.padded:
                size = min(size, SMALL_BLOCK)
        else:
            # Half of a power of two that is large enough is one that is small enough.
            size = max(
                64, power_of_two(self.scratch_bytes / self._bytes_a_row(cells, n_slots)) // 2
            )
        return max(chunk.group_size, min(int(size), chunk.capacity))

    def _bytes_a_row(self, cells: int, n_slots: int) -> int:
        """Return a bound on a row's temporary values, which `benchmarks/gpu_memory.py` checks."""
        size = self.family.size
        if self.direct:
            cells *= 4 * size
        elif self.order > Order.GRADIENT or self.terms is not terms.log_likelihood:
            cells = self.n_pairs * (self.shape.n_dense * (1 + n_slots) + n_slots**2) + 4 * size**2
        return 8 * (cells + (self.shape.n_dense + n_slots) * 3 + n_slots * size)

    @property
    def panel(self) -> int | None:
        if self.by_blas:
            return None
        return (80 if self.n_pairs < 3 else 20) if self.on_cpu else 128


def job_for(
    rows: Rows,
    transform: ColumnTransform,
    width: int,
    of: TermsOfRows,
    family: Family,
    order: Order,
    *points: int,
) -> Job:
    """Return the job for `rows`. Where they are padded, `transform` and `width` have to be so too."""
    shape = DesignShape(width, len(transform.positions), rows.n_slots, rows.diagonal_block)
    spelt_out = bool(points and rows.n_slots and not rows.padding)
    if spelt_out or rows.padding:
        shape = DesignShape(width, width, 0, range(0))
    scratch_bytes = None if rows.placement.on_cpu else rows.placement.scratch_bytes
    return Job(of, family, order, shape, scratch_bytes, points, spelt_out, bool(rows.padding))
