"""Covariance of the estimates: the inverse information, and sandwiches around it."""

import numpy as np

from jaxlogit.core import terms
from jaxlogit.core.kernels import Order, cluster_scores
from jaxlogit.stats.optimum import Optimum
from jaxlogit.tables.table import Array

_MOST_CELLS = 2**24


def sandwich(optimum: Optimum, middle: Array) -> Array:
    return optimum.inverse_information @ middle @ optimum.inverse_information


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


def cluster_score_squares(optimum: Optimum, n_clusters: int) -> Array:
    """Return the sum of the clusters' squared scores, taking as many at a time as memory allows."""
    objective, basis = optimum.objective, optimum.problem.basis
    arguments = objective.arguments(optimum.theta[optimum.free])
    count = min(n_clusters, max(1, _MOST_CELLS // (basis.kernel_width * basis.family.size)))
    middle = np.zeros((len(optimum.free),) * 2)
    for first in range(0, n_clusters, count):
        totals = cluster_scores(objective.rows, basis.family, basis.frame, arguments, first, count)
        scores = objective.restrict(totals)
        middle += scores.T @ scores
    return middle
