"""Covariance of the estimates: the inverse information, and sandwiches around it."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import eigh

from jaxlogit.arrays import Array
from jaxlogit.core import terms
from jaxlogit.core.job import Order
from jaxlogit.core.kernels import cluster_scores
from jaxlogit.core.packing.packer import PackedChunk, power_of_two
from jaxlogit.core.rows import Rows
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.estimation.problem import Problem
from jaxlogit.inference.covariance.matrix import square_root
from jaxlogit.solvers.curvature import DenseCurvature

_MOST_CELLS = 2**24
# A variance that is this small a share of the model-based one is what the solver left.
_VANISHING = 1e-9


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
            rows or objective.rows, basis.family, basis.transform, arguments, first, count
        )
        scores = objective.restrict(totals[: n_clusters - first])
        middle += scores.T @ scores
    return middle


def unmeasured_directions(optimum: Optimum, middle: Array) -> Array | None:
    """Return the directions that rest on a single unit, such as a dummy inside one cluster.

    That unit's score in such a direction is zero at the optimum, so the sandwich sees no variance
    there. Each direction comes as a column, as long as its model-based standard error.
    """
    hessian, problem = optimum.hessian, optimum.problem
    assert hessian is not None
    if not len(hessian) or not DenseCurvature(middle - _VANISHING * hessian).singular:
        return None
    if optimum.curvature.singular:
        return None
    shares, directions = eigh(middle, hessian)
    directions = directions[:, shares < _VANISHING]
    if not directions.size:
        return None
    # With few units, scores vanish in other directions too. But only a direction within one unit is
    # left as it is, apart from its length, when each unit gets a random weight of its own.
    weights = _random_unit_weights(problem)
    once, twice = (_information(optimum, weights**power) for power in (1, 2))
    moved = once @ directions
    escaping = directions.T @ twice @ directions - moved.T @ optimum.curvature.solve(moved)
    shares, combinations = np.linalg.eigh(escaping)
    within_one = np.abs(shares) < _VANISHING
    return directions @ combinations[:, within_one] if within_one.any() else None


def _random_unit_weights(problem: Problem) -> Array:
    batches = problem.batches

    def of_batch(number: int) -> Array:
        batch = batches[number]
        units = batch.clusters
        if units is None:
            units = np.arange(len(batch)) + ((first_number + number) << 32)
        return 0.5 + pd.util.hash_array(units.astype(np.int64)) / 2.0**64

    first_number = batches.first_number
    return np.concatenate(list(batches.numbers().each(of_batch)))


def _information(optimum: Optimum, weights: Array) -> Array:
    objective = optimum.problem.reweighted(weights).objective(optimum.free, optimum.theta)
    return np.asarray(objective(optimum.theta[optimum.free], Order.EXACT).hessian)
