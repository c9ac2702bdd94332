"""Sandwiches around the inverse information. Scores come from `Problem.cluster_scores`.

A model with plain scores has a quicker way to the squares of single rows, and to nothing else.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.linalg import eigh

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.scores import row_score_squares
from jaxlogit.inference.covariance.matrix import square_root
from jaxlogit.solvers.curvature import DenseCurvature

# A variance that is this small a share of the model-based one is what the solver left.
_VANISHING = 1e-9
# With fewer clusters of one row, a pass of their own costs more than it saves.
_MANY_SINGLE_ROWS = 10_000


def sandwich(optimum: Optimum, middle: Array) -> Array:
    # The plain product of the three would square the condition number.
    half = optimum.inverse_information @ square_root(middle)
    return half @ half.T


def score_squares(optimum: Optimum, sampling: bool) -> Array:
    """Return the sum of the rows' squared scores."""
    problem = optimum.problem
    if problem.has_plain_scores:
        return row_score_squares(optimum.objective, optimum.theta[optimum.free], sampling)
    batches, count = problem.batches, problem.totals.n_rows
    first = sum(batches.collect(len)[: batches.first_number]) if batches.distributed else 0
    rows = np.arange(first, first + sum(batches.sizes))
    if sampling or batches[0].weights is None:
        return cluster_score_squares(optimum, rows, count)
    # A frequency weight stands for separate rows, so it multiplies the square only once.
    weights = np.concatenate(batches.collect(lambda batch: np.asarray(batch.weights)))
    return cluster_score_squares(optimum, rows, count, 1 / weights)


def inflated_score_squares(optimum: Optimum, sampling: bool) -> Array:
    """Return the sum of the rows' squared scores, each divided by (1 - leverage)^2."""
    theta, inverse = optimum.theta[optimum.free], optimum.inverse_information
    return row_score_squares(optimum.objective, theta, sampling, inverse_information=inverse)


def score_blocks(
    optimum: Optimum, clusters: Array | None, count: int
) -> Iterator[tuple[slice, Array]]:
    """Yield the numbers of some clusters, and their total scores."""
    first = 0
    for scores in optimum.problem.cluster_scores(optimum.free, optimum.theta, clusters, count):
        yield slice(first, first + len(scores)), scores
        first += len(scores)


def cluster_score_squares(
    optimum: Optimum, clusters: Array | None, count: int, factors: Array | None = None
) -> Array:
    """Return the sum of the clusters' squared scores, each times its entry in `factors`.

    `clusters` numbers the rows, and None stands for the observations' own clusters.
    """
    middle, problem = np.zeros((len(optimum.free),) * 2), optimum.problem
    if clusters is not None and count >= _MANY_SINGLE_ROWS and _rows_stand_alone(problem):
        sizes = problem.batches.holding([clusters]).sum(lambda own: np.bincount(own, None, count))
        if np.count_nonzero(sizes == 1) >= _MANY_SINGLE_ROWS:
            scales = (sizes == 1) * (1.0 if factors is None else np.sqrt(factors))
            theta = optimum.theta[optimum.free]
            middle += row_score_squares(optimum.objective, theta, True, scales=scales[clusters])
            larger = sizes > 1
            clusters = np.where(larger, np.cumsum(larger) - 1, -1)[clusters]
            count, factors = int(larger.sum()), None if factors is None else factors[larger]
    for numbers, scores in score_blocks(optimum, clusters, count):
        scaled = scores if factors is None else scores * np.sqrt(factors[numbers, None])
        middle += scaled.T @ scaled
    return middle


def _rows_stand_alone(problem: Problem) -> bool:
    return problem.has_plain_scores and not problem.rows.chunks[0].cut.group_size


def unmeasured_directions(
    optimum: Optimum, middle: Array, units: Array | None = None
) -> Array | None:
    """Return the directions that rest on a single unit, such as a dummy inside one cluster.

    That unit's score in such a direction is zero at the optimum, so the sandwich sees no variance
    there. Each direction comes as a column, as long as its model-based standard error.

    `units` numbers the rows, where the units are not the observations' own.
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
    weights = _random_unit_weights(problem) if units is None else _random_weights(units)
    once, twice = (_information(optimum, weights**power) for power in (1, 2))
    moved = once @ directions
    escaping = directions.T @ twice @ directions - moved.T @ optimum.curvature.solve(moved)
    shares, combinations = np.linalg.eigh(escaping)
    within_one = np.abs(shares) < _VANISHING
    return directions @ combinations[:, within_one] if within_one.any() else None


def _random_weights(units: Array) -> Array:
    return 0.5 + pd.util.hash_array(units.astype(np.int64)) / 2.0**64


def _random_unit_weights(problem: Problem) -> Array:
    batches = problem.batches

    def of_batch(number: int) -> Array:
        batch = batches[number]
        units = batch.clusters
        if units is None:
            units = np.arange(len(batch)) + ((first_number + number) << 32)
        return _random_weights(units)

    first_number = batches.first_number
    return np.concatenate(list(batches.numbers().each(of_batch)))


def _information(optimum: Optimum, weights: Array) -> Array:
    objective = optimum.problem.reweighted(weights).objective(optimum.free, optimum.theta)
    return np.asarray(objective(optimum.theta[optimum.free], Order.EXACT).hessian)
