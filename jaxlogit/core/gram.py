"""The Gram matrix X'X of a fit's rows, with their weights."""

from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core import terms
from jaxlogit.core.basis import Basis
from jaxlogit.core.job import Order
from jaxlogit.core.kernels import sum_terms
from jaxlogit.core.rows import Rows
from jaxlogit.likelihoods.shortcuts import gram_family


class Gram(NamedTuple):
    """Sums over the basis's columns, before they are scaled."""

    matrix: Array
    fourth_powers: Array
    signed_sums: Array
    """X'(2y - 1), which means something only for a binary outcome."""


def gram_of(rows: Rows, basis: Basis, few_rows: bool = False) -> Gram:
    family, factor = gram_family(basis.family, few_rows)
    if rows.has_offset:
        rows = rows.changed(lambda packed: {"offset": None})
    zero = terms.Arguments(np.zeros((basis.kernel_width, family.n_predictors)), None)
    sums = sum_terms(rows, terms.log_likelihood, family, basis.transform, zero, Order.EXACT)
    assert sums.matrix is not None and sums.fourth_powers is not None
    own, matrix = basis.kernel_columns, sums.matrix
    if len(matrix) > len(own):
        matrix = matrix[np.ix_(own, own)]
    matrix = np.multiply(matrix, factor, out=matrix if matrix.flags.writeable else None)
    return Gram(matrix, sums.fourth_powers[own], 2 * sums.vector[own])
