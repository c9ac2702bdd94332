"""Profile limits, and the test of each variance, for a likelihood that is integrated."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import chdtrc

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.estimation.optimum import find_optimum
from jaxlogit.estimation.random.fit import RandomOptimum
from jaxlogit.inference.wald import HypothesisTest
from jaxlogit.solvers.curvature import DenseCurvature
from jaxlogit.solvers.result import Status
from jaxlogit.training.solution import Solution

BOUNDARY_RATIO = "likelihood ratio at the boundary"


def boundary_test(df: int, ratio: float) -> HypothesisTest:
    """Test parameters of which one is held at the edge of its range, as a variance of zero is.

    The ratio then follows an even mixture of two chi-squared distributions (Stram and Lee, 1994).
    """
    fewer = chdtrc(df - 1, ratio) if df > 1 else float(ratio == 0)
    return HypothesisTest(BOUNDARY_RATIO, df, ratio, float(fewer + chdtrc(df, ratio)) / 2)


def variance_tests(solution: Solution, trusted: bool) -> dict[str, HypothesisTest]:
    """Test that each variance is zero, and with it the effect's correlations."""
    optimum, tests = solution.optimum, {}
    assert isinstance(optimum, RandomOptimum)
    basis = optimum.problem.basis
    for place, name in enumerate(solution.training.describe(basis.own[: len(basis.effects)])):
        df = 1 + sum(place in pair for pair in basis.effects.pairs)
        if not trusted:
            reason = "a variance has no Wald test, and this covariance allows no likelihood ratio"
            tests[name] = HypothesisTest.impossible(BOUNDARY_RATIO, df, reason)
            continue
        smaller = find_optimum(optimum.problem.without(place), solution.settings.solver)
        if smaller.status != Status.CONVERGED:
            reason = "the model without it has no single maximum, or it was not found"
            tests[name] = HypothesisTest.impossible(BOUNDARY_RATIO, df, reason)
            continue
        ratio = max(0.0, 2 * (optimum.log_likelihood - smaller.log_likelihood))
        ratio *= optimum.estimates[basis.own[place]] > 0
        tests[name] = boundary_test(df, ratio)

    return tests


def profile_limits(optimum: RandomOptimum, indices: Array, z: float) -> Array:
    """Return the least and the greatest value of each parameter whose likelihood ratio is `z` squared.

    A standard deviation is not linear in the solver's coordinates, and its limit may be the end of
    its range. So each limit is found as a constrained optimum.
    """
    from scipy.optimize import minimize

    problem, basis = optimum.problem, optimum.problem.basis
    free = np.union1d(optimum.free, optimum.zero_entries)  # one at its own limit stays there
    objective, centre = problem.objective(free, optimum.theta), optimum.theta[free]
    at_optimum = objective(centre, Order.EXACT)
    assert at_optimum.hessian is not None
    is_zero = np.isin(free, optimum.zero_entries)
    whitening = np.linalg.inv(
        np.tril(DenseCurvature(at_optimum.hessian + np.diag(is_zero)).lower)
    ).T

    @lru_cache(maxsize=1)
    def room(key: bytes) -> tuple[float, Array]:
        point = objective(centre + whitening @ np.frombuffer(key), Order.GRADIENT)
        left = z * z / 2 - (min(point.value, at_optimum.value + 1e6) - at_optimum.value)
        return left, -np.nan_to_num(point.gradient) @ whitening

    def parameter(index: int, x: Array) -> tuple[float, Array]:
        """A standard deviation is squared, so that it is smooth at zero."""
        theta = objective.whole(centre + whitening @ x)
        moves = np.zeros((basis.size, len(free)))
        moves[free] = whitening
        value, slope = (
            basis.estimates(theta)[index],
            replace(basis, around=theta).to_user(moves)[index],
        )
        return (value**2, 2 * value * slope) if index in squared else (value, slope)

    def limit(index: int, side: float) -> float:
        # A variance of zero is stationary, so the search starts beside it.
        near = np.linalg.solve(whitening, is_zero * 0.3 * np.abs(whitening).max(axis=1))
        value, slope = parameter(index, near)
        scale = side / np.linalg.norm(slope)
        found = minimize(
            lambda x: (-scale * ((own := parameter(index, x))[0] - value), -scale * own[1]),
            near + 0.9 * z * scale * slope,
            jac=True,
            method="SLSQP",
            constraints={
                "type": "ineq",
                "fun": lambda x: room(x.tobytes())[0],
                "jac": lambda x: room(x.tobytes())[1],
            },
            options={"ftol": 1e-4, "maxiter": 60},
        )
        left, reached = room(found.x.tobytes())[0], parameter(index, found.x)[0]
        if left < -0.01 or (left < 0.01 and not found.success and found.nit >= 60):
            return np.nan
        if left < 0.01:
            reached = np.sqrt(reached) if index in squared else reached
            return float(np.clip(reached, problem.limits[0][index], problem.limits[1][index]))
        # The likelihood does not fall that far before the range ends.
        if index in squared:
            return 0.0 if side < 0 else np.inf
        return side if index in basis.own else np.nan

    squared = set(basis.own[: len(basis.effects)].tolist())
    with np.errstate(all="ignore"):
        return np.array(
            [[limit(index, side) for side in (-1.0, 1.0)] for index in indices.tolist()]
        )
