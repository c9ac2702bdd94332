"""Objectives in plain NumPy whose optima are known."""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import rosen, rosen_der, rosen_hess
from scipy.special import expit

from jaxlogit.core.job import Order
from jaxlogit.core.objective import Point
from jaxlogit.solvers.proximal import Regulariser
from jaxlogit.solvers.scaling import Scaling


@dataclass
class Plain:
    """An objective from a function that gives its value, gradient and Hessian. It records each pass."""

    function: object
    hessian_cost: float = 0.0
    unit: float = 1.0
    true_hessian: bool = True
    orders: list = field(default_factory=list)

    def __call__(self, theta, order):
        self.orders.append(order)
        value, gradient, hessian = self.function(theta)
        reach = np.ones(len(theta)) if order == Order.EXACT else None
        return Point(float(value), gradient, None if order == Order.GRADIENT else hessian, reach)


def quadratic(hessian, optimum):
    def function(theta):
        gradient = hessian @ (theta - optimum)
        return gradient @ (theta - optimum) / 2, gradient, hessian

    return function


def rosenbrock(theta):
    return rosen(theta), rosen_der(theta), rosen_hess(theta)


def binomials(events, trials):
    """One log-odds for each count. Its optimum is that of the observed proportion."""
    events, trials = np.asarray(events, float), np.asarray(trials, float)

    def function(theta):
        p, q, failures = expit(theta), expit(-theta), trials - events
        value = events @ np.logaddexp(0, -theta) + failures @ np.logaddexp(0, theta)
        return value, failures * p - events * q, np.diag(trials * p * q)

    return function


def barrier(theta):
    """x - log x, which is least at 1 and not defined at 0 or below."""
    if (theta <= 0).any():
        return np.inf, np.zeros_like(theta), np.eye(len(theta))
    return (theta - np.log(theta)).sum(), 1 - 1 / theta, np.diag(theta**-2.0)


def positive_definite(size, seed=0):
    root = np.random.default_rng(seed).normal(size=(2 * size, size))
    return root.T @ root


def regulariser(size, **parts):
    filled = {name: np.full(size, value, float) for name, value in parts.items()}
    return Regulariser.none(size)._replace(**filled)


def unscaled(size):
    return Scaling(np.ones(size), Regulariser.none(size))
