"""Finds the aliased columns of a design that is too wide for X'X to be formed.

Conjugate gradients remove from a random vector all that X can see, with one pass over the rows a
step. What is left lies in the null space of X, and is zero except in columns that depend on one
another. X'X is then formed for those alone.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxlogit.arrays import Array
from jaxlogit.core import terms
from jaxlogit.core.job import Order
from jaxlogit.core.kernels import sum_terms
from jaxlogit.design.matrix import Design, Observations
from jaxlogit.estimation.aliasing import UNREPAIRED, Dependence, dependence_of
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.rank import residual_vectors, unexplained_shares
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.record import Likelihood
from jaxlogit.likelihoods.units import MatchedSet

# Their X'X is then as large as the largest Hessian.
_MOST_INVOLVED = 12_000
_MOST_PASSES = 1_000
# Of a random vector whose entries are about 1, less than this is what the iteration left behind.
_LEFT_BEHIND = 1e-6


class TooManyDependentError(ArithmeticError):
    """More columns depend on one another than can be sorted into aliased and estimable ones."""

    def __init__(self, columns: Array) -> None:
        self.columns = columns


def _squares(eta: Any, y: Any) -> Any:
    return -0.5 * eta[0] ** 2


def _squared_differences(eta: Any, y: Any, present: Any) -> Any:
    return -0.5 * jnp.where(present, (eta[:, 0] - eta[0, 0]) ** 2, 0.0).sum()


# Their gradient at v is -X'X v.
_OF_ROWS = Family(Likelihood(_squares))
_OF_MATCHED_SETS = Family(Likelihood(_squared_differences, grouped=True, relative=True))


def aliased_columns(problem: Problem, used: Array) -> dict[int, Dependence]:
    """Return each of the columns in `used` that depends on earlier ones of its formula."""
    basis, aliased = problem.basis, {}
    squares = problem.squares * basis.scale**2
    mean_squares = squares / problem.totals.weight + basis.centre**2
    for columns in problem.layout.column_sets(used):
        is_zero = mean_squares[columns] == 0
        for column in columns[is_zero].tolist():
            aliased[column] = Dependence(columns[:0], np.zeros(0), 0.0)
        involved = _in_null_space(problem, columns[~is_zero], squares)
        if not len(involved):
            continue
        if len(involved) > _MOST_INVOLVED:
            raise TooManyDependentError(involved)
        gram = _gram(problem, involved)
        kept = unexplained_shares(gram, UNREPAIRED) >= UNREPAIRED
        vectors = residual_vectors(gram, np.flatnonzero(kept), np.flatnonzero(~kept))
        for column, vector in zip(involved[~kept].tolist(), vectors.T, strict=True):
            whole = np.zeros(basis.width)
            whole[involved] = vector
            aliased[column] = dependence_of(basis, column, whole, mean_squares)
    return aliased


def _in_null_space(problem: Problem, columns: Array, squares: Array) -> Array:
    """Return those of `columns` that are part of a combination which is zero, or nearly so."""
    times_gram = _gram_product(problem, columns, np.sqrt(np.where(squares, squares, 1.0)[columns]))
    vector = np.random.default_rng(0).normal(size=len(columns))
    residual = step = -times_gram(vector)
    square = residual @ residual
    rounding = 1e-25 * square
    for _ in range(_MOST_PASSES):
        if square <= rounding or np.abs(vector).max() < _LEFT_BEHIND:
            break
        change = times_gram(step)
        length = square / (step @ change)
        vector, residual = vector + length * step, residual - length * change
        previous, square = square, residual @ residual
        step = residual + square / previous * step
    return columns[np.abs(vector) >= _LEFT_BEHIND]


def _gram_product(problem: Problem, columns: Array, lengths: Array) -> Callable[[Array], Array]:
    """Return the product with X'X of some columns, centred and divided by their `lengths`."""
    basis, rows = problem.basis, problem.rows
    family = _OF_MATCHED_SETS if isinstance(problem.family.unit, MatchedSet) else _OF_ROWS
    if rows.has_offset:
        rows = rows.changed(lambda packed: {"offset": None})

    def product(vector: Array) -> Array:
        coefficients = np.zeros((basis.kernel_width, 1))
        coefficients[columns, 0] = vector / lengths
        arguments = terms.Arguments(coefficients, None)
        sums = sum_terms(
            rows, terms.log_likelihood, family, basis.transform, arguments, Order.GRADIENT
        )
        return -sums.vector[columns] / lengths

    return product


def _gram(problem: Problem, columns: Array) -> Array:
    """Return X'X of some of the centred columns."""

    def of_batch(batch: Observations) -> Array:
        matrix = _sparse_columns(batch.design, columns, problem.basis.centre)
        matrix = sparse.csr_array(problem.family.unit.identified_part(matrix, batch.groups))
        weighted = matrix if batch.weights is None else sparse.diags_array(batch.weights) @ matrix
        return (matrix.T @ weighted).toarray()

    return problem.batches.sum(of_batch)


def _sparse_columns(design: Design, columns: Array, centre: Array) -> Any:
    """Return some columns of a design, less their centres, as a sparse matrix."""
    every_row, shape = np.arange(design.n_rows), (design.n_rows, design.width)
    ones = np.ones(design.n_rows)
    matrix = sparse.csr_array((ones, (every_row, np.zeros_like(every_row))), shape)
    for slot in design.slots:
        values = (ones if slot.values is None else slot.values) * (slot.index > 0)
        matrix += sparse.csr_array((values, (every_row, slot.index)), shape)
    wanted = np.flatnonzero(np.isin(design.dense_positions, columns))
    if len(wanted):
        positions = design.dense_positions[wanted]
        if sparse.issparse(design.dense):
            stored = design.dense[:, wanted]
        elif isinstance(design.dense, list):
            stored = np.column_stack([design.dense[place] for place in wanted]) - centre[positions]
        else:
            stored = np.asarray(design.dense[:, wanted]) - centre[positions]
        stored = sparse.coo_array(stored)
        matrix += sparse.csr_array((stored.data, (stored.row, positions[stored.col])), shape)
    return matrix[:, columns]
