"""The likelihood away from its maximum: profile limits and likelihood ratios.

Under Firth's penalty it is the penalised likelihood, with the penalty of the whole model.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.firth import Firth
from jaxlogit.core.job import Order
from jaxlogit.core.objective import Objective, Point
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.solvers.curvature import Curvature, curvature_of
from jaxlogit.solvers.lockstep import Walk, in_lockstep, points_of
from jaxlogit.solvers.loop import HessianPolicy, Proposal, T, iterate
from jaxlogit.solvers.moves import whole_step, whole_step_downhill
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.result import Result, Status
from jaxlogit.solvers.steps import SmoothStepper, Stepper

# A step is measured by its square, in standard errors, and what it leaves is about that size.
_LAST_STEP = 1e-6
_LAST_CHEAP_STEP = 1e-7
# The distance between a profile limit and the Wald limit, in standard errors.
_FAR_FROM_QUADRATIC = 0.3
_MOST_STEPS = 24
_MOST_DOUBLINGS = 30
# Local maxima far from the first take nearly separated data, and each start there costs a whole fit.
_MOST_ROWS_FOR_RANDOM_STARTS = 200
_RANDOM_STARTS = 8


class _EveryHessian(HessianPolicy):
    """Takes each Hessian that comes. Under Firth's penalty, BFGS adds the penalty's curvature."""

    def __init__(self, objective: Objective) -> None:
        self.order = Order.GRADIENT if objective.hessian_cost else Order.EXACT
        self.true_hessian = objective.true_hessian

    def update(self, stepper: Stepper, point: Point) -> bool:
        if point.hessian is not None:
            stepper.reset(point.hessian, keep_pairs=not self.true_hessian)
        return True


class _TrueOrFirstHessian(_EveryHessian):
    """Takes only the first of approximate Hessians, and leaves the rest to BFGS."""

    started = False

    def update(self, stepper: Stepper, point: Point) -> bool:
        if self.true_hessian or not self.started:
            super().update(stepper, point)
        self.started = True
        return True


class _LimitStepper(SmoothStepper):
    """Solves for a profile limit and the other parameters at once, as Venzon and Moolgavkar do.

    Each step goes to where the quadratic model is least for its value of `function`, and gives a
    likelihood ratio of `z` squared. The sign of `z` chooses the side.
    """

    def __init__(self, curvature: Curvature, function: Array, z: float, least: float) -> None:
        super().__init__()
        self.curvature, self.function, self.z, self.least = curvature, function, z, least
        self.ratio, self.multiplier = 0.0, 0.0

    def propose(self, theta: Array, gradient: Array) -> Array:
        """Leave `multiplier`, the Lagrange multiplier of `function`, at 0 if there is no such step."""
        downhill, along = -self._solve(gradient), self._solve(self.function)
        room = self.z * self.z - self.ratio - gradient @ downhill
        self.multiplier = 0.0
        if room > 0:
            self.multiplier = np.copysign(np.sqrt(room / (self.function @ along)), self.z)
        return downhill + self.multiplier * along

    def observe(self, value: float) -> None:
        self.ratio = 2 * (value - self.least)


def _released(optimum: Optimum) -> Optimum:
    """Free the parameters at the end of their range, since they may leave it along a profile."""
    free = np.union1d(optimum.free, optimum.at_bound)
    point = optimum.problem.objective(free, optimum.theta)(optimum.theta[free], Order.EXACT)
    return replace(optimum, free=free, hessian=point.hessian)


class Profile:
    """Holds linear functions of the free parameters at given values, and maximises over the rest."""

    def __init__(self, optimum: Optimum) -> None:
        optimum = _released(optimum) if len(optimum.at_bound) else optimum
        self.optimum, self.theta = optimum, optimum.theta[optimum.free]
        self.likelihood = optimum.objective
        self.objective: Objective = Firth(self.likelihood) if optimum.firth else self.likelihood
        regulariser = optimum.problem.regulariser.take(optimum.free)
        self._range = np.array([regulariser.lower, regulariser.upper])
        self._last_step = _LAST_STEP if self.likelihood.hessian_cost else _LAST_CHEAP_STEP
        self.least = optimum.penalty - optimum.log_likelihood

    @cached_property
    def functions(self) -> Array:
        """Each of the user's coefficients as a linear function of the free parameters, one a row."""
        basis = self.optimum.problem.basis
        return basis.to_user(np.eye(basis.size)[:, self.optimum.free])

    @cached_property
    def _curvature(self) -> Curvature:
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
        """Return the indices of the parameters that have left their range."""
        return np.flatnonzero(np.abs(np.clip(theta, *self._range) - theta) > 1e-9)

    def _held(self, constraints: Array, values: Array, near: Array) -> Result | None:
        """Return the optimum at which `constraints` have `values`, within the parameters' ranges."""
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
        normals = self._curvature.solve(constraints.T)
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
            hessian=self._curvature,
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
        order = _EveryHessian(objective).order
        with np.errstate(all="ignore"):  # a trial may land where the likelihood overflows
            if isinstance(objective, Firth):
                return in_lockstep(walks, objective.at_each, objective.points_at_once)
            return in_lockstep(walks, lambda thetas: [objective(thetas[0], order)], 1)

    def _limits(self, function: Array, z: float) -> Walk[list[float]]:
        toward = self._curvature.solve(function)
        standard_error = float(np.sqrt(function @ toward))
        function, limits, bend = function / standard_error, [], np.zeros_like(toward)
        for side in (-z, z):
            guess = self.theta + side * toward / standard_error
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
            limits.append(standard_error * limit)
        return limits

    def _ratio(self, function: Array) -> Walk[float]:
        """Take whole steps while each lowers the value, and otherwise leave it to `ratio`."""
        if self.objective.hessian_cost:  # whole steps need a Hessian at each point
            return self.ratio(function[None])
        toward, stepper = self._curvature.solve(function), SmoothStepper(function[None])
        start = self.theta - toward * (function @ self.theta) / (function @ toward)
        tolerance = self._last_step * min(1.0, self.objective.unit)

        def stop(proposal: Proposal, previous: Proposal | None) -> Status | None:
            if stepper.singular or len(self._outside(proposal.theta + proposal.step)):
                return Status.STALLED
            return Status.CONVERGED if proposal.decrement < tolerance else None

        hessians = _EveryHessian(self.objective)
        fit = yield from points_of(
            iterate(start, stepper, stop, hessians, whole_step_downhill, _MOST_STEPS)
        )
        if fit.status != Status.CONVERGED:
            return self.ratio(function[None])
        return max(0.0, 2 * (fit.point.value - self.least) + float(fit.point.gradient @ fit.step))

    def _passing(self, function: Array, z: float, limit: float, found: Array) -> Result | None:
        """Return a higher local maximum that passes a limit, as Firth's penalty can make one."""
        for fit in self._local_maxima(function[None], np.array([limit]), found):
            if fit and 2 * (fit.point.value - self.least) < z * z - 1e-3:
                return fit
        return None

    def _local_maxima(
        self, constraint: Array, value: Array, found: Array
    ) -> Iterator[Result | None]:
        """Yield fits that hold `value`: one led there from the optimum, and some from far off."""
        fit, centre = None, constraint @ self.theta
        for fraction in (0.4, 0.7, 1.0):
            fit = self._held(
                constraint, centre + fraction * (value - centre), fit.theta if fit else self.theta
            )
        yield fit
        if self.likelihood.rows.n_rows > _MOST_ROWS_FOR_RANDOM_STARTS:
            return
        noise = np.random.default_rng(0).normal(0, 0.5, (_RANDOM_STARTS, len(found)))
        for start in (2 * self.theta, *(found + noise * np.abs(found).max())):
            gap = (value - constraint @ start) / (constraint @ constraint.T)[0]
            yield self._minimum(constraint, start + gap @ constraint, self._last_step)

    def _walk(self, function: Array, z: float, theta: Array) -> Walk[Array | None]:
        """Return the parameters at a limit, from a guess `theta`; None if the steps do not settle."""
        stepper = _LimitStepper(self._curvature, function, z, self.least)

        def stop(proposal: Proposal, previous: Proposal | None) -> Status | None:
            if stepper.multiplier == 0 or stepper.singular:
                return Status.STALLED
            step = proposal.step
            in_model = step @ (stepper.multiplier * function - proposal.gradient)
            # The model's own curvature may have faded, so the optimum's has a say too.
            size = max(in_model, (function @ step) ** 2)
            return Status.CONVERGED if size < self._last_step else None

        hessians = _TrueOrFirstHessian(self.objective)
        fit = yield from points_of(iterate(theta, stepper, stop, hessians, whole_step, _MOST_STEPS))
        found = fit.theta + fit.step
        on_its_side = z * (function @ (found - self.theta)) > 0
        return found if fit.status == Status.CONVERGED and on_its_side else None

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
            # A penalty can make several local maxima. Starting from inside follows one of them.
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
            # That was a jump between local maxima. Go on from just before it, with fresh fits.
            if distance <= inside + 1e-6:
                return np.nan, near
            excess.cache_clear()
            inside, outside = distance - 1e-7, distance * 1.1
            if excess(inside) > 0:
                return np.nan, near
        return float(np.copysign(np.inf, z)) if outside > 1e6 else np.nan, near
