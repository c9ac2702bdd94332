"""The likelihood away from its maximum: profile limits and likelihood ratios.

Under Firth's penalty it is the penalised likelihood, with the penalty of the whole model.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.firth import Firth
from jaxlogit.core.kernels import Order
from jaxlogit.core.objective import Objective, Point
from jaxlogit.estimation.constraints import regulariser_of
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.solvers.elimination import BorderedCurvature
from jaxlogit.solvers.lockstep import T, Walk, in_lockstep
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.result import Result, Status
from jaxlogit.solvers.steps import DenseCurvature, SmoothStepper, curvature_of

# A step is measured by its square in units of the errors, and leaves an error of about that size.
_LAST_STEP = 1e-6
_LAST_CHEAP_STEP = 1e-7
# In errors, the distance between a limit and the Wald limit.
_FAR_FROM_QUADRATIC = 0.3
_MOST_STEPS = 25
_MOST_DOUBLINGS = 30
# Ridges far from the first one take nearly separated data, and each start there costs a whole fit.
_ROWS_WITH_RIDGES = 200
_JOLTS = 8


def _released(optimum: Optimum) -> Optimum:
    """Free the parameters at the end of their range, since they may leave it along a profile."""
    free = np.union1d(optimum.free, optimum.at_bound)
    point = optimum.problem.objective(free, optimum.theta)(optimum.theta[free], Order.EXACT)
    return replace(optimum, free=free, hessian=point.hessian)


class Profile:
    """Holds linear functions of the free entries at given values, and maximises over the rest."""

    def __init__(self, optimum: Optimum) -> None:
        optimum = _released(optimum) if len(optimum.at_bound) else optimum
        self.optimum, self.theta = optimum, optimum.theta[optimum.free]
        self.likelihood = optimum.objective
        self.objective: Objective = Firth(self.likelihood) if optimum.firth else self.likelihood
        regulariser = regulariser_of(optimum.problem, optimum.free)
        self._range = np.array([regulariser.lower, regulariser.upper])
        self._last_step = _LAST_STEP if self.likelihood.hessian_cost else _LAST_CHEAP_STEP
        self.least = optimum.penalty - optimum.log_likelihood

    @cached_property
    def functions(self) -> Array:
        """Each of the user's coefficients as a linear function of the free entries, one a row."""
        basis = self.optimum.problem.basis
        return basis.to_user(np.eye(basis.size)[:, self.optimum.free])

    @cached_property
    def _factor(self) -> DenseCurvature | BorderedCurvature:
        assert self.optimum.hessian is not None
        return curvature_of(self.optimum.hessian)

    def ratio(self, constraints: Array) -> float:
        """Return twice the fall in log-likelihood when `constraints` are 0; NaN if no fit is found."""
        if not len(constraints):
            return 0.0
        constraints = constraints / np.linalg.norm(constraints, axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            fit = self._held(constraints, np.zeros(len(constraints)), self.theta)
        return max(0.0, 2 * (fit.point.value - self.least)) if fit else np.nan

    def _outside(self, theta: Array) -> Array:
        """Return the entries that have left the range of a likelihood's parameter."""
        return np.flatnonzero(np.abs(np.clip(theta, *self._range) - theta) > 1e-9)

    def _held(self, constraints: Array, values: Array, near: Array) -> Result | None:
        """Return the optimum at which `constraints` have `values`, and each entry is in its range."""
        fit = self._held_anywhere(constraints, values, near)
        reached = fit.theta if fit else near
        # Past the end of a range there may be no optimum at all.
        at_end = (np.abs(near - self._range) < 1e-9).any(axis=0) & ~constraints.any(axis=0)
        outside = self._outside(reached) if fit else np.flatnonzero(at_end)
        if not len(outside):
            return fit
        ends = np.clip(reached, *self._range)[outside]
        more = np.vstack([constraints, np.eye(len(near))[outside]])
        return self._held(more, np.append(values, ends), near)

    def _held_anywhere(self, constraints: Array, values: Array, near: Array) -> Result | None:
        normals = self._factor.solve(constraints.T)
        start = near + normals @ np.linalg.solve(constraints @ normals, values - constraints @ near)
        decrement_tolerance = self._last_step if self.optimum.firth else 1e-3 * _LAST_STEP
        if fit := self._minimum(constraints, start, decrement_tolerance):
            return fit
        # Far from the optimum the quadratic guess may lie where the likelihood is flat or undefined.
        plain = self.optimum.problem.start[self.optimum.free]
        plain = plain + np.linalg.lstsq(constraints, values - constraints @ plain)[0]
        return self._minimum(constraints, plain, decrement_tolerance)

    def _minimum(
        self, constraints: Array, start: Array, decrement_tolerance: float
    ) -> Result | None:
        objective = self.objective
        fit = newton(
            objective,
            start,
            hessian=self.optimum.hessian,
            stepper=SmoothStepper(constraints),
            optimum_exists=True,
            decrement_tolerance=decrement_tolerance * min(1.0, objective.unit),
        )
        return fit if fit.status == Status.CONVERGED else None

    def limits(self, functions: Array, z: float) -> Array:
        """Return the two values of each function at which the likelihood ratio is `z` squared."""
        return np.reshape(self._together(self._limits(row, z) for row in functions), (-1, 2))

    def ratios(self, functions: Array) -> Array:
        """Return the `ratio` of each function alone."""
        return np.array(self._together(map(self._ratio, functions)))

    def _together(self, walks: Iterable[Walk[T]]) -> list[T]:
        objective = self.objective
        order = Order.GRADIENT if objective.hessian_cost else Order.EXACT
        with np.errstate(all="ignore"):  # a trial may land where the likelihood overflows
            if isinstance(objective, Firth):
                return in_lockstep(walks, objective.at_each, objective.points_at_once)
            return in_lockstep(walks, lambda thetas: [objective(thetas[0], order)], 1)

    def _limits(self, function: Array, z: float) -> Walk[list[float]]:
        toward = self._factor.solve(function)
        error = float(np.sqrt(function @ toward))
        function, limits, bend = function / error, [], np.zeros_like(toward)
        for side in (-z, z):
            guess = self.theta + side * toward / error
            found = yield from self._walk(function, side, guess + bend)
            if found is None or len(self._outside(found)):
                limit, found = self._search(function, side, self.theta)
            else:
                limit = float(function @ found)
            if abs(limit - function @ guess) < _FAR_FROM_QUADRATIC:
                bend = found - guess  # to second order, both sides bend the same way
            elif self.optimum.firth:
                while np.isfinite(limit) and (higher := self._passing(function, z, limit, found)):
                    limit, found = self._search(function, side, higher.theta)
            limits.append(error * limit)
        return limits

    def _ratio(self, function: Array) -> Walk[float]:
        """Take whole steps while each lowers the value, and otherwise leave it to `ratio`."""
        toward, stepper = self._factor.solve(function), SmoothStepper(function[None])
        theta = self.theta - toward * (function @ self.theta) / (function @ toward)
        before: tuple[Array, Point] | None = None
        for _ in range(_MOST_STEPS):
            point = yield theta
            if point.hessian is None or not point.value < (before[1].value if before else np.inf):
                break
            if before:
                stepper.learn(before[0], point.gradient - before[1].gradient)
            stepper.reset(point.hessian, keep_pairs=not self.objective.true_hessian)
            step = stepper.propose(theta, point.gradient)
            theta, before, decrement = theta + step, (step, point), -float(point.gradient @ step)
            if stepper.singular or len(self._outside(theta)):
                break
            if decrement < self._last_step * min(1.0, self.objective.unit):
                return max(0.0, 2 * (point.value - self.least) - decrement)
        return self.ratio(function[None])

    def _passing(self, function: Array, z: float, limit: float, found: Array) -> Result | None:
        """Return a point on a higher ridge that passes a limit, as Firth's penalty can make one."""
        for fit in self._ridges(function[None], np.array([limit]), found):
            if fit and 2 * (fit.point.value - self.least) < z * z - 1e-3:
                return fit
        return None

    def _ridges(self, constraint: Array, value: Array, found: Array) -> Iterator[Result | None]:
        """Yield fits that hold `value`: one led there from the optimum, and some from far off."""
        fit, centre = None, constraint @ self.theta
        for share in (0.4, 0.7, 1.0):
            fit = self._held(
                constraint, centre + share * (value - centre), fit.theta if fit else self.theta
            )
        yield fit
        if self.likelihood.rows.n_rows > _ROWS_WITH_RIDGES:
            return
        jolts = np.random.default_rng(0).normal(0, 0.5, (_JOLTS, len(found))) * np.abs(found).max()
        for start in (2 * self.theta, *(found + jolts)):
            gap = (value - constraint @ start) / (constraint @ constraint.T)[0]
            yield self._minimum(constraint, start + gap @ constraint, self._last_step)

    def _walk(self, function: Array, z: float, theta: Array) -> Walk[Array | None]:
        """Solve for the limit and the other entries at once, as Venzon and Moolgavkar do.

        Each step goes to where the quadratic model is least for its value of `function`, and has
        the wanted height. Returns None if the steps do not settle.
        """
        objective, stepper = self.objective, SmoothStepper()
        stepper.factor = self._factor
        before: tuple[Array, Array] | None = None
        for _ in range(_MOST_STEPS):
            point = yield theta
            if not np.isfinite(point.value):
                return None
            if point.hessian is not None and (objective.true_hessian or before is None):
                stepper.reset(point.hessian, keep_pairs=not objective.true_hessian)
            elif before is not None:
                stepper.learn(before[0], point.gradient - before[1])
            downhill, along = (
                stepper.propose(theta, point.gradient),
                -stepper.propose(theta, function),
            )
            room = z * z - 2 * (point.value - self.least) - point.gradient @ downhill
            if room <= 0 or stepper.singular:
                return None
            z_direction = np.copysign(np.sqrt(room / (function @ along)), z)
            step = downhill + z_direction * along
            theta, before = theta + step, (step, point.gradient)
            # The model's own curvature may have faded, so the optimum's has a say too.
            size = max(step @ (z_direction * function - point.gradient), (function @ step) ** 2)
            if size < self._last_step:
                return theta if z * (function @ (theta - self.theta)) > 0 else None
        return None

    def _search(self, function: Array, z: float, near: Array) -> tuple[float, Array]:
        """Return the limit beyond the point `near`, which is inside it, and a point close to it.

        It brackets the limit and closes in on it, with a whole fit at each trial.
        """
        from scipy.optimize import brentq

        centre, unit = float(function @ self.theta), np.linalg.norm(function)

        @cache  # fits that start elsewhere may differ in rounding, and the bracket must hold
        def excess(distance: float) -> float:
            nonlocal near
            value = np.array([(centre + distance * z) / unit])
            if (fit := self._held(function[None] / unit, value, near)) is None:
                return abs(z)  # the likelihood is zero there, so the limit lies before it
            root = float(np.sqrt(max(0.0, 2 * (fit.point.value - self.least))))
            # Starting from inside the interval follows one ridge, where a penalty makes several.
            near = fit.theta if root < abs(z) else near
            return root - abs(z)

        used = function != 0
        ends = (function[used] * self._range[:, used] - centre) / z
        farthest = ends.max() if used.sum() == 1 else np.inf
        inside = (function @ near - centre) / z
        outside = inside + 0.25
        for _ in range(_MOST_DOUBLINGS):
            outside = min(outside, farthest)
            if excess(outside) <= 0:
                if outside == farthest:  # the end of a parameter's range
                    return centre + farthest * z, near
                inside, outside = outside, 2 * outside
                continue
            distance = brentq(excess, inside, outside, xtol=1e-8)
            if abs(excess(distance)) < 1e-3:
                return centre + distance * z, near
            # That was a jump between ridges. Go on from just before it, with fresh fits.
            if distance <= inside + 1e-6:
                return np.nan, near
            excess.cache_clear()
            inside, outside = distance - 1e-7, distance * 1.1
            if excess(inside) > 0:
                return np.nan, near
        return float(np.copysign(np.inf, z)) if outside > 1e6 else np.nan, near
