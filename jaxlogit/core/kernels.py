"""Compiled loops over the blocks of a chunk, which sum rows' terms over the coefficients."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import Thread
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogit.blas import one_thread
from jaxlogit.core import terms
from jaxlogit.core.chunks import LARGEST_CPU_BLOCK, Chunk, ColumnTransform, Rowset, read_block
from jaxlogit.core.compiling import jitted, kernel
from jaxlogit.core.job import Job, Order, TermsOfRows, job_for
from jaxlogit.core.matrix import Block, finish_gram, finish_product
from jaxlogit.core.packing.packer import power_of_two
from jaxlogit.core.rows import Rows
from jaxlogit.core.terms import Arguments, RowTerms
from jaxlogit.likelihoods import logit
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.shortcuts import gram_family


class Sums(NamedTuple):
    """Totals over the coefficients, by predictor and then column, then ancillary parameters."""

    value: Any
    vector: np.ndarray
    matrix: np.ndarray | None
    fourth_powers: np.ndarray | None
    """Each column's weighted sum of fourth powers, from an exact pass."""


def _block(job: Job, chunk: Chunk, transform: ColumnTransform, number: Any) -> Rowset:
    rows = read_block(chunk, transform, number, job.block_size(chunk), job.on_cpu)
    if job.points:  # they can share products of dense columns, and no scattering
        block, width = rows.block, job.shape.width
        varying, positions = block.varying, block.positions
        if job.spelt_out:
            varying, positions = block.times(jnp.eye(width)[:, 1:]), jnp.arange(width)
        rows = rows._replace(block=Block(varying, positions, None, None, by_pairs=job.by_pairs))
    varying = job.family.unit.identified_columns(rows.block.varying, chunk.group_size)
    return rows._replace(block=replace(rows.block, varying=varying))


def _over_blocks(
    job: Job, chunk: Chunk, transform: ColumnTransform, add: Callable[..., Any], total: Any
) -> Any:
    size = job.block_size(chunk)
    if size == chunk.capacity:
        return add(total, _block(job, chunk, transform, 0), 0)
    return jax.lax.fori_loop(
        jnp.int32(0),
        (chunk.extent[0] + size - 1) // size,
        lambda number, total: add(total, _block(job, chunk, transform, number), number * size),
        total,
    )


@kernel(1)
def add_chunk(job: Job, total: Any, chunk: Chunk, inputs: tuple[ColumnTransform, Arguments]) -> Any:
    """Add a chunk's terms to `total`, which is None before the only chunk of a small fit."""
    transform, arguments = inputs
    family, k = job.family, job.family.n_predictors

    def add_point(rows: Rowset, first: Any, total: Any, arguments: Arguments) -> Any:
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
            result["gram"] = total["gram"] | block.add_gram(
                total["gram"], weights, job.product_type, job.panel, job.shape.diagonal_block
            )
            if job.by_blas:
                rooted = (block.varying * jnp.sqrt(jnp.maximum(weights, 0.0))).astype(
                    job.product_type
                )
                result["rooted"] = jax.lax.dynamic_update_slice_in_dim(
                    total["rooted"], rooted.T, first, 0
                )
        result["product"] = block.add_product(total["product"], vectors)
        if job.order == Order.EXACT:
            result["fourth"] = _add_fourth_powers(total["fourth"], block, rows.weights)
        return result

    def add(total: Any, rows: Rowset, first: Any) -> Any:
        of_block = partial(add_point, rows, first)
        return (jax.vmap(of_block) if job.points else of_block)(total, arguments)

    return _over_blocks(
        job, chunk, transform, add, _zeros(job, jnp.zeros) if total is None else total
    )


def _add_fourth_powers(total: dict[str, Array], block: Block, weights: Array) -> dict[str, Array]:
    measured = replace(block, index=None) if block.values is None else block  # not indicators
    return total | measured.power(4).add_product(total, weights[None])


def _information(job: Job, rows: Rowset, arguments: Arguments, chunk: Chunk) -> Array:
    split = arguments.coefficients.size

    def value(flat: Array, family: Family) -> Array:
        coefficients = flat[:split].reshape(family.n_predictors, -1).T
        z = terms.row_inputs(rows, Arguments(coefficients, flat[split:]))
        return terms.grouped_value(family, rows, z, chunk.group_size)

    ancillary = jnp.zeros(0) if arguments.ancillary is None else arguments.ancillary
    flat = jnp.concatenate([arguments.coefficients.T.ravel(), ancillary])
    hessian = partial(jax.hessian(value), flat)
    return -terms.sparing_single_events(hessian, job.family, rows, chunk.group_size)


def _zeros(job: Job, zeros: Callable[[Any], Any]) -> Any:
    return jax.tree.map(
        lambda shape: zeros(job.points + shape),
        job.shapes(),
        is_leaf=lambda n: isinstance(n, tuple),
    )


def _empty_total(job: Job, rows: Rows, device: Any) -> Any:
    """Return the total before any chunk. One small chunk makes its own, which saves transfers."""
    if (rows.n_rows <= LARGEST_CPU_BLOCK or rows.padding) and not job.by_blas:
        return None
    total = jax.device_put(_zeros(job, np.zeros), device, may_alias=False)
    if job.by_blas:
        shape = (rows.chunks[0].chunk.capacity, job.shape.n_dense - 1)
        total["rooted"] = _room(shape, np.dtype(job.product_type).name, total["value"])
    return total


@jitted(0, 1)
def _room(shape: tuple[int, ...], dtype: str, zero: Array) -> Array:
    return jnp.full(shape, zero, dtype)


def _sum_with_blas(job: Job, rows: Rows, inputs: tuple[ColumnTransform, Arguments]) -> Any:
    """Return the sum of all chunks, each of which hands BLAS its rows times their weights' roots."""

    def zeros(device: Any) -> Any:
        return _empty_total(job, rows, device), np.zeros((job.shape.n_dense - 1,) * 2)

    def add(totals: Any, chunk: Chunk, inputs: Any) -> Any:
        total, product = totals
        total = add_chunk(job, total, chunk, inputs)
        rooted = np.asarray(total["rooted"])[: np.asarray(chunk.extent)[0]]
        product += rooted.T @ rooted
        return total, product

    def finish(totals: Any) -> Any:
        return {name: part for name, part in totals[0].items() if name != "rooted"}, totals[1]

    with one_thread():
        total, product = rows.sum(add, zeros, inputs, finish)
    total["gram"]["dense"] = total["gram"]["dense"] + np.pad(product, (1, 0))
    return total


def _padded(
    rows: Rows, transform: ColumnTransform, arguments: Arguments
) -> tuple[ColumnTransform, Arguments]:
    padding = rows.padding
    return (
        (padding.transform(transform), padding.arguments(arguments))
        if padding
        else (transform, arguments)
    )


_begun: set[Any] = set()


def compile_ahead(
    rows: Rows, family: Family, transform: ColumnTransform, arguments: Arguments
) -> None:
    """Start to compile the log-likelihood's kernels on another core, once for each shape."""
    examined = gram_family(family, few_rows=True)[0] == family  # which compiles the exact kernel
    orders = [Order.GRADIENT] if examined else [Order.EXACT, Order.GRADIENT]
    width, chunk = len(arguments.coefficients), rows.chunks[0].chunk
    jobs = [
        job_for(rows, transform, width, terms.log_likelihood, family, order) for order in orders
    ]

    def compile_all() -> None:
        with suppress(Exception):  # the fit itself will meet the fault, and report it
            for job in jobs:
                zeros = partial(_empty_total, job, rows)
                rows.compile(partial(add_chunk, job), zeros, (transform, arguments))

    if (key := (jobs[0], chunk.capacity, chunk.row_major)) not in _begun:
        _begun.add(key)
        Thread(target=compile_all).start()


def sum_terms(
    rows: Rows,
    of: TermsOfRows,
    family: Family,
    transform: ColumnTransform,
    arguments: Arguments,
    order: Order,
) -> Sums:
    """Return the sum over `rows` of the terms that `of` gives.

    Arguments with a leading axis are of several points, which then share one pass.
    """
    k, (*points, width, _) = family.n_predictors, arguments.coefficients.shape
    transform, arguments = _padded(rows, transform, arguments)
    padded_width = arguments.coefficients.shape[-2]
    job = job_for(rows, transform, padded_width, of, family, order, *points)
    if job.by_blas:
        total = _sum_with_blas(job, rows, (transform, arguments))
    else:
        zeros = partial(_empty_total, job, rows)
        total = rows.sum(partial(add_chunk, job), zeros, (transform, arguments))
    positions = np.arange(width) if job.spelt_out else transform.positions
    product = finish_product(total["product"], positions, padded_width)[..., :width]
    matrix, fourth = total.get("direct"), None
    if "gram" in total:
        grams = finish_gram(total["gram"], positions, job.shape)[..., :width, :width]
        matrix = _assemble(family, grams, product[..., family.size :, :])
    elif matrix is not None and rows.padding:
        places = rows.padding.places(width, k, k * width + family.n_ancillary)
        matrix = matrix[..., places[:, None], places]
    if "fourth" in total:
        fourth = finish_product(total["fourth"], positions, padded_width)[..., 0, :width]
        fourth = rows.padding.without_indicators(fourth) if rows.padding else fourth
    value = total["value"] if points else float(total["value"])
    return Sums(value, _flatten(product[..., : family.size, :], k), matrix, fourth)


@kernel()
def _add_powers(job: Job, total: Any, chunk: Chunk, transform: ColumnTransform) -> Any:
    def add(total: Any, rows: Rowset, first: Any) -> Any:
        return {p: rows.block.power(p).add_product(t, rows.weights[None]) for p, t in total.items()}

    return _over_blocks(job, chunk, transform, add, total)


def power_sums(rows: Rows, transform: ColumnTransform, width: int) -> list[np.ndarray]:
    """Return each column's weighted sums of its first, second and fourth powers."""
    transform, arguments = _padded(rows, transform, Arguments(np.zeros((width, 1)), None))
    padded_width = len(arguments.coefficients)
    job = job_for(
        rows, transform, padded_width, terms.log_likelihood, Family(logit), Order.GRADIENT
    )
    shapes = job.shape.product_shapes(1)
    zeros = {
        power: {part: np.zeros(shape) for part, shape in shapes.items()} for power in (1, 2, 4)
    }
    total = rows.sum(partial(_add_powers, job), partial(jax.device_put, zeros), transform)
    return [
        finish_product(total[power], transform.positions, padded_width)[0, :width]
        for power in zeros
    ]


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
def _add_scores(job: Job, total: Array, chunk: Chunk, inputs: Any) -> Array:
    transform, arguments, first_cluster = inputs

    def add(total: Array, rows: Rowset, first: Any) -> Array:
        score = job.terms(job.family, rows, arguments, chunk.group_size).vector
        clusters = rows.clusters - first_cluster
        # A negative index would count from the end.
        return rows.block.add_by_cluster(
            total, jnp.where(clusters < 0, len(total), clusters), score
        )

    return _over_blocks(job, chunk, transform, add, total)


def cluster_scores(
    rows: Rows,
    family: Family,
    transform: ColumnTransform,
    arguments: Arguments,
    first: int,
    count: int,
) -> np.ndarray:
    """Return the total scores of `count` clusters from `first` on, one row for each."""
    width = len(arguments.coefficients)
    transform, arguments = _padded(rows, transform, arguments)
    padded_width = len(arguments.coefficients)
    job = job_for(rows, transform, padded_width, terms.log_likelihood, family, Order.GRADIENT)
    # The number of clusters is a shape too.
    shape = (power_of_two(count) if rows.padding else count, padded_width, family.size)
    total = rows.sum(
        partial(_add_scores, job),
        lambda device: jax.device_put(np.zeros(shape), device, may_alias=False),
        (transform, arguments, np.int32(first)),
    )
    return _flatten(total[:count, :width].swapaxes(1, 2), family.n_predictors)


@kernel()
def _chunk_terms(
    job: Job, transform: ColumnTransform, arguments: Arguments, chunk: Chunk
) -> RowTerms:
    def of_block(rows: Rowset) -> RowTerms:
        return job.terms(job.family, rows, arguments, chunk.group_size)

    def write(outputs: RowTerms, rows: Rowset, first: Any) -> RowTerms:
        update = partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=-1)
        return jax.tree.map(update, outputs, of_block(rows))

    shapes = jax.eval_shape(lambda: of_block(_block(job, chunk, transform, 0)))
    outputs = jax.tree.map(lambda part: jnp.zeros((*part.shape[:-1], chunk.capacity)), shapes)
    return _over_blocks(job, chunk, transform, write, outputs)


def row_terms(
    rows: Rows, of: TermsOfRows, family: Family, transform: ColumnTransform, arguments: Arguments
) -> RowTerms:
    """Return the terms that `of` gives each row, in the rows' own order."""
    transform, arguments = _padded(rows, transform, arguments)
    job = job_for(rows, transform, len(arguments.coefficients), of, family, Order.EXACT)
    result: Any = None
    for positions, values in rows.map(partial(_chunk_terms, job, transform, arguments)):
        if result is None:
            result = jax.tree.map(lambda part: np.empty((*part.shape[:-1], rows.n_rows)), values)
        for target, part in zip(jax.tree.leaves(result), jax.tree.leaves(values), strict=True):
            target[..., positions] = part
    return result
