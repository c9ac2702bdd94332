"""Which columns of a Gram matrix depend on the ones before them."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from jaxlogit.arrays import Array
from jaxlogit.solvers.curvature import BorderedCurvature

_PANEL = 96


def unexplained_shares(gram: Array, threshold: float) -> Array:
    """Return the share of each column's square that earlier columns do not explain.

    Columns whose share is under `threshold` are not used to explain later ones. Where there is no
    such column in a wide matrix, the shares may be the smaller ones that all other columns leave.
    """
    size = np.sqrt(np.maximum(gram.diagonal(), 0.0))
    inverse = np.divide(1.0, size, out=np.zeros_like(size), where=size > 0)
    scaled = gram * inverse
    scaled *= inverse[:, None]
    empty = np.flatnonzero(size == 0)
    scaled[empty, empty] = 1.0  # with the rest of its row zero, such a column explains nothing
    if elimination := BorderedCurvature.of(scaled, threshold):
        shares = 1 / elimination.inverse_diagonal()
        if (shares >= threshold).all():
            return shares * (size > 0)
    factor, failed = lapack.dpotrf(scaled.T, lower=True, clean=False)
    shares = factor.diagonal() ** 2
    if not failed and (shares >= threshold).all():
        return shares * (size > 0)
    # LAPACK cannot skip a column and keep the order, so this is the same factoring by panels.
    lower = np.zeros_like(scaled)
    for start in range(0, len(size), _PANEL):
        stop = min(start + _PANEL, len(size))
        panel = scaled[start:, start:stop] - lower[start:, :start] @ lower[start:stop, :start].T
        for j in range(start, stop):
            column = panel[j - start :, j - start] - lower[j:, start:j] @ lower[j, start:j]
            shares[j] = column[0]
            if column[0] >= threshold:
                lower[j:, j] = column / np.sqrt(column[0])
    return shares * (size > 0)


def residual_vectors(gram: Array, kept: Array, columns: Array) -> Array:
    """Return each of `columns` less its regression on the earlier `kept` ones, as combinations."""
    vectors = np.zeros((len(gram), len(columns)))
    vectors[columns, range(len(columns))] = 1.0
    if len(kept) and (gram.diagonal()[columns] > 0).any():
        factor = np.linalg.cholesky(gram[np.ix_(kept, kept)])
        half = solve_triangular(factor, gram[np.ix_(kept, columns)], lower=True)
        half *= kept[:, None] < columns
        vectors[kept] = -solve_triangular(factor.T, half)
    return vectors
