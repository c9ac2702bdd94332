"""Sums of the rows' scores, from the kernels of a model whose rows are scored one by one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core import terms
from jaxlogit.core.job import Order
from jaxlogit.core.kernels import cluster_scores
from jaxlogit.core.objective import NegativeLogLikelihood
from jaxlogit.core.packing.packer import PackedChunk, power_of_two

_MOST_CELLS = 2**24


def cluster_totals(
    objective: NegativeLogLikelihood, theta: Array, clusters: Array | None, count: int
) -> Iterator[Array]:
    """Yield the clusters' total scores, as many at a time as memory allows.

    A row whose cluster has a negative number is left out.
    """
    basis, rows, arguments = objective.basis, objective.rows, objective.arguments(theta)
    if clusters is not None:
        numbers = clusters.astype(np.int32, copy=False)
        rows = rows.changed(lambda packed: {"clusters": packed.padded(numbers[packed.index])})
    # Rounding the count up lets other numbers of clusters use the same compiled kernel.
    size = max(256, power_of_two(count))
    size = min(size, max(1, _MOST_CELLS // (basis.kernel_width * basis.family.size)))
    for first in range(0, count, size):
        totals = cluster_scores(rows, basis.family, basis.transform, arguments, first, size)
        yield objective.restrict(totals[: count - first])


def row_score_squares(
    objective: NegativeLogLikelihood,
    theta: Array,
    sampling: bool,
    *,
    scales: Array | None = None,
    inverse_information: Array | None = None,
) -> Array:
    """Return the sum of the rows' squared scores, in one pass that forms no row's score.

    A sampling weight is squared with the score, as is each row's entry in `scales`. Given the
    `inverse_information`, each square is divided by (1 - leverage)^2.
    """
    if scales is not None:
        assert sampling

        def scaled(packed: PackedChunk) -> dict[str, Any]:
            weights = np.asarray(packed.chunk.weights)[: len(packed.cut.rows)]
            return {"weights": packed.padded(weights * scales[packed.index])}

        objective = replace(objective, rows=objective.rows.changed(scaled))
    arguments = objective.arguments(theta, inverse_information)
    arguments = arguments._replace(sampling=np.float64(sampling))
    matrix = objective.total(terms.score_squares, arguments, Order.EXACT).matrix
    assert matrix is not None
    return matrix
