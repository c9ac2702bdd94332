"""Fits several sets of replicate weights in the same passes over the rows.

With many rows a replicate's Hessian is close to the full sample's. Steps with that one Hessian then
need only gradients, and those of several replicates come from the same two matrix products.
"""

from dataclasses import dataclass

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.derivatives import derivatives
from jaxlogit.design.matrix import Observations
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.refit import LEAST_INFORMATION, can_refit_from, can_refit_side_by_side

AT_ONCE, _BLOCK_ROWS = 8, 4096
_FEWEST_ROWS_FOR_A_PARAMETER, _MOST_PARAMETERS, _MOST_CELLS = 500, 100, 2**25
_MOST_STEPS, _SLOWEST_SHRINKAGE = 7, 0.25
# What may be left of a replicate's way to its optimum, as a share of that way.
_TOLERANCE = 2e-5


def can_share_passes(optimum: Optimum) -> bool:
    """Say whether the model has one plain predictor, and rows enough for this to pay."""
    problem, n_free = optimum.problem, len(optimum.free)
    if type(problem) is not Problem or not problem.is_convex or problem.family.size > 1:
        return False
    if not (can_refit_from(optimum) and can_refit_side_by_side(problem)) or problem.is_collinear:
        return False
    n_rows = problem.totals.n_rows
    return (
        problem.layout.width <= _MOST_PARAMETERS
        and max(_BLOCK_ROWS, _FEWEST_ROWS_FOR_A_PARAMETER * n_free) <= n_rows
        and n_rows * (n_free + AT_ONCE) <= _MOST_CELLS
        and problem.batches[0].groups is None
    )


@dataclass(frozen=True, eq=False)
class _Block:
    """Some rows at the full sample's optimum. `scores` and `information` include their weights."""

    rows: slice
    matrix: Array
    """The free parameters' columns, in the solver's coordinates."""
    eta: Array
    y: Array
    columns: dict[str, Array]
    weights: Array
    scores: Array
    information: Array


class SharedPasses:
    def __init__(self, optimum: Optimum) -> None:
        problem = optimum.problem
        self.optimum, self.family = optimum, problem.family
        self.to_user = problem.basis.to_user(np.eye(problem.layout.size))[:, optimum.free]
        self.blocks = [
            self._block(batch.take(slice(start, start + _BLOCK_ROWS)), first + start)
            for batch, first in zip(problem.batches, problem.batches.first_rows, strict=False)
            for start in range(0, len(batch), _BLOCK_ROWS)
        ]
        information = sum(b.matrix.T @ (b.matrix * b.information[:, None]) for b in self.blocks)
        # In these coordinates the information is the identity, and a step is a gradient.
        self.whitening = np.linalg.inv(np.linalg.cholesky(information)).T

    def _block(self, part: Observations, first: int) -> _Block:
        matrix = part.design.to_array() @ self.to_user
        eta = matrix @ self.optimum.theta[self.optimum.free]
        if part.offset is not None:
            eta += part.offset
        weights = np.ones(len(part)) if part.weights is None else part.weights
        _, gradient, hessian = derivatives(self.family, eta[None], part.y, part.columns, 2)
        rows, scores, information = slice(first, first + len(part)), gradient[0], -hessian[0]
        return _Block(
            rows,
            matrix,
            eta,
            part.y,
            dict(part.columns),
            weights,
            scores * weights,
            information * weights,
        )

    def _gradients(self, shifts: Array, factors: Array) -> Array:
        """Return each replicate's gradient, at its own shift from the full sample's optimum."""
        total, count = np.zeros(shifts.shape), len(shifts)
        for block in self.blocks:
            scores = block.scores
            if shifts.any():
                eta = shifts @ block.matrix.T + block.eta
                columns = {name: np.tile(own, count) for name, own in block.columns.items()}
                found = derivatives(
                    self.family, eta.reshape(1, -1), np.tile(block.y, count), columns, 1
                )
                scores = found.gradient.reshape(eta.shape) * block.weights
            total += (scores * factors[:, block.rows]) @ block.matrix
        return total

    def _informs_all(self, factors: Array) -> bool:
        """Say whether the rows that a replicate keeps determine every parameter.

        Steps cannot show that: a parameter that has no rows left never moves.
        """
        left_out, lost = factors < LEAST_INFORMATION, np.zeros(self.whitening.shape)
        if not left_out.any():
            return True
        for block in self.blocks:
            rows = np.flatnonzero(left_out[block.rows])
            matrix = block.matrix.take(rows, axis=0)
            lost += matrix.T @ (matrix * block.information[rows, None])
        return bool(np.linalg.eigvalsh(self.whitening.T @ lost @ self.whitening)[-1] < 0.9)

    def estimates(self, factors: Array) -> list[Array | None]:
        """Return the estimates for each row of `factors`, or None where steps shrink too slowly."""
        # The optimum does not depend on the weights' scale, but the length of a step does.
        factors = factors / np.maximum(factors.mean(axis=1, keepdims=True), np.finfo(float).tiny)
        shifts = np.zeros((len(factors), len(self.whitening)))
        going = np.array(list(map(self._informs_all, factors)))
        done, lengths = np.zeros(len(factors), bool), list[Array]()
        while going.any() and len(lengths) < _MOST_STEPS:
            steps = self._gradients(shifts, factors) @ self.whitening
            shifts[going] += steps[going] @ self.whitening.T
            lengths.append(np.maximum(np.linalg.norm(steps, axis=1), np.finfo(float).tiny))
            if len(lengths) > 1:
                shrinkage = lengths[-1] / lengths[-2]
                going &= shrinkage <= _SLOWEST_SHRINKAGE
                # One ratio says too little of the next, since the slowest direction shows last.
                if len(lengths) > 2:
                    done |= going & (shrinkage * lengths[-1] <= _TOLERANCE * lengths[0])
                going &= ~done
        estimates = self.optimum.estimates + shifts @ self.to_user.T
        return [own if found else None for own, found in zip(estimates, done, strict=True)]
