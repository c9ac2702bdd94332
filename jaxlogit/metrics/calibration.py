"""Cox's calibration slope and intercept: logits of the outcome on the predicted log-odds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.core.objective import Point
from jaxlogit.metrics.ranking import CERTAINTY, Ranking
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.result import Status

_BINS = 1024


class Points(NamedTuple):
    """Weighted log-odds that stand for the events, or for the other rows."""

    log_odds: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class _Line:
    """The objective of an intercept and a slope, or of the intercept under a slope of one."""

    x: Array
    signs: Array
    """1 for an event, and -1 for another row."""
    weights: Array
    hessian_cost = 0.0
    unit = 1e-6
    true_hessian = True

    def __call__(self, theta: Array, order: Order) -> Point:
        # In NumPy, since tracing so small a kernel would be a twelfth of a small run.
        if len(theta) == 1:
            columns, lead = self.signs[None], self.signs * (theta[0] + self.x)
        else:
            columns = np.array([self.signs, self.signs * self.x])
            lead = theta @ columns
        pull = self.weights * expit(-lead)
        hessian = (columns * pull * expit(lead)) @ columns.T
        return Point(-float(self.weights @ log_expit(lead)), -columns @ pull, hessian)


def _points(x: Array, weights: Array) -> Points:
    """Return a bounded number of weighted points that stand for the falling values `x`.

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
    return Points(x, weights)


def merged_points(parts: Sequence[Points]) -> Points:
    x, weights = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-x)
    return _points(x[order], weights[order])


def calibration_points(ranking: Ranking) -> tuple[Points, Points]:
    """Return the other rows and the events. Infinite log-odds count as the furthest finite ones."""
    scores = ranking.scores
    if np.isinf(scores[[0, -1]]).any():
        furthest = np.abs(scores[np.isfinite(scores)]).max(initial=CERTAINTY)
        scores = scores.clip(-furthest, furthest)
    return _points(scores, ranking.others), _points(scores, ranking.events)


def fitted_line(others: Points, events: Points, slope: bool = True) -> dict[str, float]:
    """Return the slope, and the intercept under a slope of one. Calibrated, they are 1 and 0."""
    result = {"calibration_slope": np.nan, "calibration_intercept": np.nan}
    of_others, of_events = others.log_odds, events.log_odds
    if not (len(of_others) and len(of_events)):
        return result
    weights = np.r_[others.weights, events.weights]
    signs = np.repeat([-1.0, 1.0], [len(of_others), len(of_events)])
    line = _Line(np.r_[of_others, of_events], signs, weights / weights.sum())
    fit = newton(line, np.zeros(1), tolerance=1e-6, optimum_exists=True)
    if fit.status == Status.CONVERGED:
        result["calibration_intercept"] = float(fit.theta[0])
    overlap = of_others.max() > of_events.min() and of_events.max() > of_others.min()
    if slope and overlap:  # without overlap, the slope has no finite estimate
        # From a slope of one, log-odds in the hundreds would leave no curvature to steer by.
        start = np.append(fit.theta, 1.0) if np.abs(line.x).max() < CERTAINTY else np.zeros(2)
        fit = newton(line, start, tolerance=1e-6, optimum_exists=True)
        if fit.status == Status.CONVERGED:
            result["calibration_slope"] = float(fit.theta[1])
    return result


def calibration_line(ranking: Ranking) -> dict[str, float]:
    return fitted_line(*calibration_points(ranking))
