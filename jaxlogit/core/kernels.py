"""Compiled loops over the blocks of a chunk, which sum rows' terms over the coefficients."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from functools import partial
from threading import Thread
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogit.core import terms
from jaxlogit.core.chunks import LARGEST_CPU_BLOCK, Chunk, ColumnTransform, Rowset, read_block
from jaxlogit.core.compiling import kernel
from jaxlogit.core.matrix import Block, DesignShape, finish_gram, finish_product
from jaxlogit.core.packing import power_of_two
from jaxlogit.core.rows import Rows
from jaxlogit.core.terms import Arguments, RowTerms
from jaxlogit.likelihoods import logit
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.shortcuts import gram_family
from jaxlogit.likelihoods.units import Group

TermsOfRows = Callable[[Family, Rowset, Arguments, int], RowTerms]


class Order(IntEnum):
    """How much a pass computes, by rising cost."""

    GRADIENT = 1
    ROUGH = 2
    """With a Hessian whose products are in float32: good for a step, not for standard errors."""
    EXACT = 3


class Sums(NamedTuple):
    """Totals over the coefficients, by predictor and then column, then ancillary parameters."""

    value: Any
    vector: np.ndarray
    matrix: np.ndarray | None
    fourth_powers: np.ndarray | None
    """Each column's weighted sum of fourth powers, from an exact pass."""


class _Job(NamedTuple):
    """All that a kernel is compiled for, besides the shapes of a chunk."""

    terms: TermsOfRows
    family: Family
    order: Order
    shape: DesignShape
    on_cpu: bool
    points: tuple[int, ...] = ()
    """The shape of the arguments' leading axis, if they are of several points."""
    spelt_out: bool = False
    """Each block's slots become dense columns, as `shape` has them."""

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
        elif self.on_cpu:
            size = np.clip(
                power_of_two(2**14 / cells),
                256 if self.order > Order.GRADIENT and cells < 2**10 else 64,
                LARGEST_CPU_BLOCK,
            )
            size = min(size, 256) if chunk.capacity <= LARGEST_CPU_BLOCK else size
        else:
            size = max(64, power_of_two(2**27 / cells))
        return max(chunk.group_size, min(int(size), chunk.capacity))

    @property
    def panel(self) -> int:
        return (80 if self.n_pairs < 3 else 20) if self.on_cpu else 128


def _job(
    rows: Rows,
    frame: ColumnTransform,
    width: int,
    of: TermsOfRows,
    family: Family,
    order: Order,
    *points: int,
) -> _Job:
    shape = DesignShape(width, len(frame.positions), rows.n_slots, rows.diagonal_block)
    spelt_out = bool(points and rows.n_slots)
    if spelt_out:
        shape = DesignShape(width, width, 0, range(0))
    return _Job(of, family, order, shape, rows.placement.on_cpu, points, spelt_out)


def _block(job: _Job, chunk: Chunk, frame: ColumnTransform, number: Any) -> Rowset:
    rows = read_block(chunk, frame, number, job.block_size(chunk), job.on_cpu)
    if job.points:  # they can share products of dense columns, and no scattering
        block, width = rows.block, job.shape.width
        varying, positions = block.varying, block.positions
        if job.spelt_out:
            varying, positions = block.times(jnp.eye(width)[:, 1:]), jnp.arange(width)
        rows = rows._replace(block=Block(varying, positions, None, None, by_pairs=job.by_pairs))
    varying = job.family.unit.identified_columns(rows.block.varying, chunk.group_size)
    return rows._replace(block=replace(rows.block, varying=varying))


def _over_blocks(
    job: _Job, chunk: Chunk, frame: ColumnTransform, add: Callable[..., Any], total: Any
) -> Any:
    size = job.block_size(chunk)
    if size == chunk.capacity:
        return add(total, _block(job, chunk, frame, 0), 0)
    return jax.lax.fori_loop(
        jnp.int32(0),
        (chunk.extent[0] + size - 1) // size,
        lambda number, total: add(total, _block(job, chunk, frame, number), number * size),
        total,
    )


@kernel(1)
def _add_chunk(
    job: _Job, total: Any, chunk: Chunk, inputs: tuple[ColumnTransform, Arguments]
) -> Any:
    frame, arguments = inputs
    family, k = job.family, job.family.n_predictors

    def add_point(rows: Rowset, total: Any, arguments: Arguments) -> Any:
        value, vectors, matrix = job.terms(family, rows, arguments, chunk.group_size)
        block, result = rows.block, {"value": total["value"] + value.sum()}
        if job.direct:
            result["direct"] = total["direct"] + _information(job, rows, arguments, chunk)
        elif job.order > Order.GRADIENT:
            assert matrix is not None
            vectors = jnp.concatenate([vectors, matrix[:, k:].reshape(-1, vectors.shape[1])])
            weights = jnp.concatenate([matrix[first, first:k] for first in range(k)])
            if job.on_cpu:
                # This changes no value. XLA stores a quotient, where it would compute other weights
                # again for each column, and it drops an `optimization_barrier` too soon.
                weights /= jnp.where(rows.weights > 0, 1.0, 2.0)
            dtype = jnp.float64 if job.order == Order.EXACT else jnp.float32
            result["gram"] = total["gram"] | block.add_gram(
                total["gram"], weights, dtype, job.panel, job.shape.diagonal_block
            )
        result["product"] = block.add_product(total["product"], vectors)
        if job.order == Order.EXACT:
            result["fourth"] = _add_fourth_powers(total["fourth"], block, rows.weights)
        return result

    def add(total: Any, rows: Rowset, first: Any) -> Any:
        of_block = partial(add_point, rows)
        return (jax.vmap(of_block) if job.points else of_block)(total, arguments)

    return _over_blocks(job, chunk, frame, add, _zeros(job, jnp.zeros) if total is None else total)


def _add_fourth_powers(total: dict[str, Array], block: Block, weights: Array) -> dict[str, Array]:
    measured = replace(block, index=None) if block.values is None else block  # not indicators
    return total | measured.power(4).add_product(total, weights[None])


def _information(job: _Job, rows: Rowset, arguments: Arguments, chunk: Chunk) -> Array:
    split = arguments.coefficients.size

    def value(flat: Array, family: Family) -> Array:
        coefficients = flat[:split].reshape(family.n_predictors, -1).T
        z = terms.row_inputs(rows, Arguments(coefficients, flat[split:]))
        return terms.grouped_value(family, rows, z, chunk.group_size)

    ancillary = jnp.zeros(0) if arguments.ancillary is None else arguments.ancillary
    flat = jnp.concatenate([arguments.coefficients.T.ravel(), ancillary])
    hessian = partial(jax.hessian(value), flat)
    return -terms.sparing_single_events(hessian, job.family, rows, chunk.group_size)


def _zeros(job: _Job, zeros: Callable[[Any], Any]) -> Any:
    return jax.tree.map(
        lambda shape: zeros(job.points + shape),
        job.shapes(),
        is_leaf=lambda n: isinstance(n, tuple),
    )


def _empty_total(job: _Job, rows: Rows, device: Any) -> Any:
    """Return the total before any chunk. One small chunk makes its own, which saves transfers."""
    if rows.n_rows <= LARGEST_CPU_BLOCK:
        return None
    return jax.device_put(_zeros(job, np.zeros), device, may_alias=False)


_begun: set[Any] = set()


def compile_ahead(rows: Rows, family: Family, frame: ColumnTransform, arguments: Arguments) -> None:
    """Start to compile the log-likelihood's kernels on another core, once for each shape."""
    examined = gram_family(family, few_rows=True)[0] == family  # which compiles the exact kernel
    orders = [Order.GRADIENT] if examined else [Order.EXACT, Order.GRADIENT]
    width, chunk = len(arguments.coefficients), rows.pieces[0].chunk
    jobs = [_job(rows, frame, width, terms.log_likelihood, family, order) for order in orders]

    def compile_all() -> None:
        with suppress(Exception):  # the fit itself will meet the fault, and report it
            for job in jobs:
                zeros = partial(_empty_total, job, rows)
                rows.compile(partial(_add_chunk, job), zeros, (frame, arguments))

    if (key := (jobs[0], chunk.capacity, chunk.row_major)) not in _begun:
        _begun.add(key)
        Thread(target=compile_all).start()


def sum_terms(
    rows: Rows,
    of: TermsOfRows,
    family: Family,
    frame: ColumnTransform,
    arguments: Arguments,
    order: Order,
) -> Sums:
    """Return the sum over `rows` of the terms that `of` gives.

    Arguments with a leading axis are of several points, which then share one pass.
    """
    k, (*points, width, _) = family.n_predictors, arguments.coefficients.shape
    job = _job(rows, frame, width, of, family, order, *points)
    total = rows.sum(partial(_add_chunk, job), partial(_empty_total, job, rows), (frame, arguments))
    positions = np.arange(width) if job.spelt_out else frame.positions
    product = finish_product(total["product"], positions, width)
    matrix, fourth = total.get("direct"), None
    if "gram" in total:
        grams = finish_gram(total["gram"], positions, job.shape)
        matrix = _assemble(family, grams, product[..., family.size :, :])
    if "fourth" in total:
        fourth = finish_product(total["fourth"], positions, width)[..., 0, :]
    value = total["value"] if points else float(total["value"])
    return Sums(value, _flatten(product[..., : family.size, :], k), matrix, fourth)


@kernel()
def _add_powers(job: _Job, total: Any, chunk: Chunk, frame: ColumnTransform) -> Any:
    def add(total: Any, rows: Rowset, first: Any) -> Any:
        return {p: rows.block.power(p).add_product(t, rows.weights[None]) for p, t in total.items()}

    return _over_blocks(job, chunk, frame, add, total)


def power_sums(rows: Rows, frame: ColumnTransform, width: int) -> list[np.ndarray]:
    """Return each column's weighted sums of its first, second and fourth powers."""
    job = _job(rows, frame, width, terms.log_likelihood, Family(logit), Order.GRADIENT)
    shapes = job.shape.product_shapes(1)
    zeros = {
        power: {part: np.zeros(shape) for part, shape in shapes.items()} for power in (1, 2, 4)
    }
    total = rows.sum(partial(_add_powers, job), partial(jax.device_put, zeros), frame)
    return [finish_product(total[power], frame.positions, width)[0] for power in zeros]


def _flatten(products: np.ndarray, k: int) -> np.ndarray:
    """Return (..., size, width) as flat vectors. Ancillary parameters go with the constant."""
    slopes = products[..., :k, :].reshape(*products.shape[:-2], -1)
    return np.concatenate([slopes, products[..., k:, 0]], axis=-1)


def _assemble(family: Family, grams: np.ndarray, against_ancillary: np.ndarray) -> np.ndarray:
    if family.size == 1:
        return grams[..., 0, :, :]
    if grams.ndim > 3:
        return np.array(
            [_assemble(family, *of) for of in zip(grams, against_ancillary, strict=True)]
        )
    k, width = family.n_predictors, grams.shape[1]
    matrix = np.empty((k * width + family.n_ancillary,) * 2)
    spans = [slice(a * width, (a + 1) * width) for a in range(k)]
    for gram, a, b in zip(grams, *np.triu_indices(k), strict=True):
        matrix[spans[a], spans[b]] = matrix[spans[b], spans[a]] = gram
    if family.n_ancillary:
        border = _flatten(against_ancillary.reshape(family.size, -1, width).swapaxes(0, 1), k)
        matrix[k * width :], matrix[:, k * width :] = border, border.T
    return matrix


@kernel(1)
def _add_scores(job: _Job, total: Array, chunk: Chunk, inputs: Any) -> Array:
    frame, arguments, first_cluster = inputs

    def add(total: Array, rows: Rowset, first: Any) -> Array:
        score = job.terms(job.family, rows, arguments, chunk.group_size).vector
        clusters = rows.clusters - first_cluster
        # A negative index would count from the end.
        return rows.block.add_by_cluster(
            total, jnp.where(clusters < 0, len(total), clusters), score
        )

    return _over_blocks(job, chunk, frame, add, total)


def cluster_scores(
    rows: Rows, family: Family, frame: ColumnTransform, arguments: Arguments, first: int, count: int
) -> np.ndarray:
    """Return the total scores of `count` clusters from `first` on, one row for each."""
    width = len(arguments.coefficients)
    total = rows.sum(
        partial(
            _add_scores, _job(rows, frame, width, terms.log_likelihood, family, Order.GRADIENT)
        ),
        lambda device: jnp.zeros((count, width, family.size), device=device),
        (frame, arguments, np.int32(first)),
    )
    return _flatten(total.swapaxes(1, 2), family.n_predictors)


@kernel()
def _chunk_terms(job: _Job, frame: ColumnTransform, arguments: Arguments, chunk: Chunk) -> RowTerms:
    def of_block(rows: Rowset) -> RowTerms:
        return job.terms(job.family, rows, arguments, chunk.group_size)

    def write(outputs: RowTerms, rows: Rowset, first: Any) -> RowTerms:
        update = partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=-1)
        return jax.tree.map(update, outputs, of_block(rows))

    shapes = jax.eval_shape(lambda: of_block(_block(job, chunk, frame, 0)))
    outputs = jax.tree.map(lambda part: jnp.zeros((*part.shape[:-1], chunk.capacity)), shapes)
    return _over_blocks(job, chunk, frame, write, outputs)


def row_terms(
    rows: Rows, of: TermsOfRows, family: Family, frame: ColumnTransform, arguments: Arguments
) -> RowTerms:
    """Return the terms that `of` gives each row, in the rows' own order."""
    job = _job(rows, frame, len(arguments.coefficients), of, family, Order.EXACT)
    result: Any = None
    for positions, values in rows.map(partial(_chunk_terms, job, frame, arguments)):
        if result is None:
            result = jax.tree.map(lambda part: np.empty((*part.shape[:-1], rows.n_rows)), values)
        for target, part in zip(jax.tree.leaves(result), jax.tree.leaves(values), strict=True):
            target[..., positions] = part
    return result
