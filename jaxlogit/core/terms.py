"""What each row adds to a sum, all by automatic differentiation of the likelihood.

A row's `z` is its linear predictors and the ancillary parameters, so these are derivatives with
respect to `z`. The kernels carry them over to the coefficients.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogit.core.chunks import Rowset
from jaxlogit.core.elimination import solve_each
from jaxlogit.core.matrix import pair_numbers
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.units import Group

# Up to this size, a product of each row's matrices is quicker when written out over the rows.
_LARGEST_WRITTEN_OUT = 8
# Up to this many events in a group, a second form of a kernel saves less than it takes to compile.
_FEW_EVENTS = 16


class Arguments(NamedTuple):
    """The point at which a kernel is evaluated, in the kernel's own columns."""

    coefficients: Any
    ancillary: Any
    covariance: Any = None
    """For leverage: the inverse information, over coefficients and then ancillary parameters."""
    sampling: Any = None
    """For the sandwich: 1 if weights are sampling weights, and 0 if they are frequencies."""


class RowTerms(NamedTuple):
    """A value, a vector and a matrix for each row, with rows along the last axis."""

    value: Array
    vector: Array
    matrix: Array | None = None


def row_inputs(rows: Rowset, arguments: Arguments) -> Array:
    """Return `z`, of shape (size, rows). An offset may cover only its first entries."""
    z = rows.block.times(arguments.coefficients)
    if arguments.ancillary is not None:
        z = jnp.concatenate([z, jnp.repeat(arguments.ancillary[:, None], z.shape[1], axis=1)])
    return z if rows.offset is None else z.at[: len(rows.offset)].add(rows.offset)


def _each_row(function: Callable[..., Any], rows: Rowset, *inputs: Array) -> Any:
    return jax.vmap(function, in_axes=-1, out_axes=-1)(*inputs, rows.y, rows.columns)


def _weighted(weights: Array, values: Array) -> Array:
    return jnp.where(weights > 0, weights * values, 0.0)


def grouped_value(family: Family, rows: Rowset, z: Array, group_size: int) -> Array:
    """Return the block's log-likelihood. All the members of a group have one weight."""

    def members(array: Array) -> Array:
        return array.reshape(-1, group_size, *array.shape[1:])

    weights = members(rows.weights)
    # A group that only pads the block is scored as one of all its rows, and then left out.
    present = (weights > 0) | (weights.max(1, keepdims=True) == 0)
    values = jax.vmap(family.group)(
        members(z.T), members(rows.y), present, jax.tree.map(members, rows.columns)
    )
    return _weighted(weights.max(1), values).sum()


def sparing_single_events(
    compute: Callable[[Family], Any], family: Family, rows: Rowset, group_size: int
) -> Any:
    """Return `compute(family)`, in the cheaper form for one event a group if the block allows it.

    One group of many events would otherwise make every matched pair of the same data costly.
    """
    if family.most_events <= _FEW_EVENTS:
        return compute(family)
    events = ((rows.y == 1) & (rows.weights > 0)).reshape(-1, group_size).sum(axis=1)
    single = replace(family, most_events=1)
    return jax.lax.cond(events.max() <= 1, lambda: compute(single), lambda: compute(family))


def log_likelihood(family: Family, rows: Rowset, arguments: Arguments, group_size: int) -> RowTerms:
    """Return the log-likelihood, the score and the observed information.

    XLA drops whichever of them the kernel leaves unused.
    """
    z = row_inputs(rows, arguments)
    if isinstance(family.unit, Group):

        def of_groups(family: Family) -> RowTerms:
            return RowTerms(*jax.value_and_grad(grouped_value, 2)(family, rows, z, group_size))

        return sparing_single_events(of_groups, family, rows, group_size)
    return RowTerms(*(_weighted(rows.weights, part) for part in _derivatives(family, rows, z)))


def row_derivatives(
    family: Family, z: Array, y: Array, columns: dict[str, Array]
) -> tuple[Array, Array, Array]:
    """Return one row's log-probability, score and information, from one evaluation."""

    def score(z: Array) -> tuple[Array, tuple[Array, Array]]:
        value, gradient = jax.value_and_grad(family.row)(z, y, columns)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(score, has_aux=True)(z)
    return value, gradient, -hessian


def _derivatives(family: Family, rows: Rowset, z: Array) -> tuple[Array, Array, Array]:
    return _each_row(partial(row_derivatives, family), rows, z)


def input_covariance(family: Family, rows: Rowset, arguments: Arguments) -> Array:
    """Return the covariance of each row's `z`, of shape (size, size, rows)."""
    k, size = family.n_predictors, family.size
    width = len(arguments.coefficients)
    covariance, split = arguments.covariance, k * width
    first, second = np.triu_indices(k)
    blocks = covariance[:split, :split].reshape(k, width, k, width)[first, :, second]
    result = rows.block.quadratic((blocks + blocks.swapaxes(1, 2)) / 2)[pair_numbers(k)]
    if size == k:
        return result
    against = covariance[:split, split:].reshape(k, width, -1).swapaxes(0, 1).reshape(width, -1)
    cross = rows.block.times(against).reshape(k, size - k, -1)
    corner = jnp.repeat(covariance[split:, split:, None], cross.shape[-1], axis=-1)
    lower = jnp.concatenate([cross.swapaxes(0, 1), corner], axis=1)
    return jnp.concatenate([jnp.concatenate([result, cross], axis=1), lower])


def jeffreys(family: Family, rows: Rowset, arguments: Arguments, group_size: int) -> RowTerms:
    """Return the rows' contributions to the gradient of half the log determinant of the information.

    That gradient is half the trace of (inverse information x its derivative), which is a sum over
    rows of the row's covariance against the derivative of its own information.
    """

    def half_trace(z: Array, covariance: Array, y: Array, columns: dict[str, Array]) -> Array:
        return -0.5 * (covariance * jax.hessian(family.row)(z, y, columns)).sum()

    z, covariance = row_inputs(rows, arguments), input_covariance(family, rows, arguments)
    parts = _each_row(jax.value_and_grad(half_trace), rows, z, covariance)
    return RowTerms(*(_weighted(rows.weights, part) for part in parts))


def leverage(family: Family, rows: Rowset, arguments: Arguments, group_size: int) -> RowTerms:
    """Return each row's leverage, its score without its weight, and its hat matrix.

    A frequency weight stands for several rows, and these are the values of one of them.
    """
    _, score, information = _derivatives(family, rows, row_inputs(rows, arguments))
    covariance = input_covariance(family, rows, arguments)
    own_weight = rows.weights**arguments.sampling
    if family.size <= _LARGEST_WRITTEN_OUT:
        hat = own_weight * (information[:, :, None] * covariance[None]).sum(1)
    else:
        hat = own_weight * jnp.einsum("abn,bcn->acn", information, covariance)
    return RowTerms(jnp.trace(hat), score, hat)


def deleted_scores(score: Array, hat: Array | None) -> tuple[Array, Array]:
    """Return each row's score at the fit without that row, to first order, and det(I - hat).

    The determinant is the part of the information's own that is left without the row.
    """
    assert hat is not None
    return solve_each(jnp.eye(len(score))[:, :, None] - hat, score)


def score_squares(family: Family, rows: Rowset, arguments: Arguments, group_size: int) -> RowTerms:
    """Return the middle of the sandwich. Given a covariance, scores are inflated as in HC3."""
    if arguments.covariance is None:
        _, score, _ = _derivatives(family, rows, row_inputs(rows, arguments))
    else:
        _, score, hat = leverage(family, rows, arguments, group_size)
        score, _ = deleted_scores(score, hat)
    squares = _weighted(rows.weights ** (1 + arguments.sampling), score[:, None] * score)
    return RowTerms(jnp.zeros(()), jnp.zeros_like(score), squares)
