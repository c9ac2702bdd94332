"""Cox's calibration slope and intercept: logits of the outcome on the predicted log-odds."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from jaxlogit.arrays import Array
from jaxlogit.core.kernels import Order
from jaxlogit.core.objective import Point
from jaxlogit.metrics.ranking import Ranking, log_odds
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.result import Status

_BINS = 1024
_SIGNS = np.repeat([-1.0, 1.0], 2 * _BINS)


@dataclass(frozen=True, eq=False)
class _Line:
    """The objective of an intercept and a slope, or of the intercept under a slope of one."""

    x: Array
    weights: Array
    hessian_cost = 0.0
    unit = 1e-6
    true_hessian = True

    def __call__(self, theta: Array, order: Order) -> Point:
        # In NumPy, since tracing so small a kernel would be a twelfth of a small run.
        columns = (_SIGNS * [np.ones_like(self.x), self.x])[: len(theta)]
        lead = _SIGNS * (theta[0] + np.append(theta, 1.0)[1] * self.x)
        pull = self.weights * expit(-lead)
        hessian = (columns * pull * expit(lead)) @ columns.T
        return Point(-float(self.weights @ log_expit(lead)), -columns @ pull, hessian)


def _points(x: Array, weights: Array) -> tuple[Array, Array]:
    """Return a fixed number of weighted points that stand for the falling values `x`.

    Where there are too many, each narrow bin becomes two points with its mean and variance. That
    moves the line by less than 1e-7, and makes the solver's work independent of the rows.
    """
    kept = np.flatnonzero(weights)
    x, weights = x[kept], weights[kept]
    if len(x) > 2 * _BINS:
        edges = np.sinh(np.linspace(np.arcsinh(x[0]), np.arcsinh(x[-1]), _BINS, endpoint=False))
        first = np.unique(np.searchsorted(-x[:-1], -np.append(x[0], edges[1:])))
        moment = weights * x
        total, sums, squares = (np.add.reduceat(v, first) for v in (weights, moment, moment * x))
        mean = sums / total
        spread = np.sqrt(np.maximum(squares / total - mean**2, 0))
        x, weights = np.r_[mean - spread, mean + spread], np.tile(total / 2, 2)
    padding = np.zeros(2 * _BINS - len(x))
    return np.append(x, padding), np.append(weights, padding)


def calibration_line(ranking: Ranking) -> dict[str, float]:
    """Return the slope, and the intercept under a slope of one. Calibrated, they are 1 and 0."""
    result = {"calibration_slope": np.nan, "calibration_intercept": np.nan}
    if not ranking.has_both:
        return result
    scores = log_odds(ranking.scores)
    sides = [_points(scores, weights) for weights in (ranking.others, ranking.events)]
    x, weights = map(np.concatenate, zip(*sides, strict=True))
    line = _Line(x, weights / weights.sum())
    others, events = (points[present > 0] for points, present in sides)
    overlap = others.max() > events.min() and events.max() > others.min()
    fit = newton(line, np.zeros(1), tolerance=1e-6, optimum_exists=True)
    if fit.status == Status.CONVERGED:
        result["calibration_intercept"] = float(fit.theta[0])
    if overlap:  # or else the slope has no finite estimate
        fit = newton(line, np.append(fit.theta, 1.0), tolerance=1e-6, optimum_exists=True)
        if fit.status == Status.CONVERGED:
            result["calibration_slope"] = float(fit.theta[1])

    return result
