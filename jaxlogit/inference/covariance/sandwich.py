"""Covariance of the estimates: the inverse information, and sandwiches around it."""

from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core import terms
from jaxlogit.core.kernels import Order, cluster_scores
from jaxlogit.core.packing import PackedChunk, power_of_two
from jaxlogit.core.rows import Rows
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.inference.covariance.matrix import square_root

_MOST_CELLS = 2**24


def sandwich(optimum: Optimum, middle: Array) -> Array:
    # The plain product of the three would square the condition number.
    half = optimum.inverse_information @ square_root(middle)
    return half @ half.T


def score_squares(optimum: Optimum, sampling: bool, inflated: bool = False) -> Array:
    """Return the sum of the rows' squared scores, which `inflated` divides by (1 - leverage)^2."""
    objective = optimum.objective
    inverse = optimum.inverse_information if inflated else None
    arguments = objective.arguments(optimum.theta[optimum.free], inverse)
    sums = objective.total(
        terms.score_squares, arguments._replace(sampling=np.float64(sampling)), Order.EXACT
    )
    assert sums.matrix is not None
    return sums.matrix


def group_score_squares(optimum: Optimum, n_groups: int, sampling: bool) -> Array:
    """Return the sum of the groups' squared scores, where the rows' clusters are their groups."""

    def square_roots(piece: PackedChunk) -> dict[str, Any]:
        weights = np.asarray(piece.chunk.weights)[: len(piece.cut.rows)]
        return {"weights": piece.padded(np.sqrt(weights))}

    # A frequency weight stands for separate groups, so it multiplies the square only once.
    rows = optimum.problem.rows
    return cluster_score_squares(
        optimum, n_groups, rows if sampling else rows.changed(square_roots)
    )


def cluster_score_squares(optimum: Optimum, n_clusters: int, rows: Rows | None = None) -> Array:
    """Return the sum of the clusters' squared scores, taking as many at a time as memory allows."""
    objective, basis = optimum.objective, optimum.problem.basis
    arguments = objective.arguments(optimum.theta[optimum.free])
    # Rounding the count up lets other numbers of clusters use the same compiled kernel.
    count = max(256, power_of_two(n_clusters))
    count = min(count, max(1, _MOST_CELLS // (basis.kernel_width * basis.family.size)))
    middle = np.zeros((len(optimum.free),) * 2)
    for first in range(0, n_clusters, count):
        totals = cluster_scores(
            rows or objective.rows, basis.family, basis.frame, arguments, first, count
        )
        scores = objective.restrict(totals[: n_clusters - first])
        middle += scores.T @ scores
    return middle
