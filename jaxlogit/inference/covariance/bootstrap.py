"""The bootstrap. A draw only changes the rows' weights, so the data and the kernels stay in place."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.methods import stepper_for
from jaxlogit.estimation.optimum import Optimum, find_optimum
from jaxlogit.estimation.problem import Problem
from jaxlogit.settings import SolverSettings
from jaxlogit.solvers.blas import one_thread
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.result import Status
from jaxlogit.threads import parallel_map

# A last step of 3% of an error leaves a draw far closer to its optimum than that.
_ENOUGH = 1e-3
_QUICK_STEPS = 6
# Along a direction of separation steps stay near 1, however little the value still falls.
_SETTLED_STEP = 0.02
_MOST_COPIES = 2**22


@dataclass(frozen=True, eq=False)
class Units:
    """What a draw samples with replacement: rows, groups or clusters."""

    count: int
    of_row: Array | None = None
    """Each row's unit, where the units are not the rows."""
    frequencies: Array | None = None
    """How many equal units each one stands for, as whole numbers."""

    @cached_property
    def _owners(self) -> Array | None:
        """The unit behind each copy, where there are few enough copies to list."""
        assert self.frequencies is not None
        if self.frequencies.sum() > max(_MOST_COPIES, 2 * self.count):
            return None
        return np.repeat(np.arange(self.count), self.frequencies.astype(np.int64))

    def multiplicity(self, random: np.random.Generator) -> Array:
        """Return the factor by which one draw multiplies each row's weight."""
        factors: Array
        if self.frequencies is None:
            factors = np.bincount(random.integers(self.count, size=self.count), None, self.count)
        elif (owners := self._owners) is not None:  # the very draw that repeated rows would get
            chosen = owners[random.integers(len(owners), size=len(owners))]
            factors = np.bincount(chosen, None, self.count) / self.frequencies
        else:
            total = self.frequencies.sum()
            factors = random.multinomial(int(total), self.frequencies / total) / self.frequencies
        return factors if self.of_row is None else factors[self.of_row]


def bootstrap_estimates(
    problem: Problem, optimum: Optimum, units: Units, draws: int, seed: int, fragile: bool
) -> Array:
    """Return each draw's estimates on the user's columns, and NaN where a draw has none.

    `fragile` says that a draw may miss all the rows behind some direction.
    """
    plain = len(optimum.free) and not (optimum.limit or optimum.firth or len(optimum.at_bound))

    def fitted(number: int) -> Array:
        draw = problem.reweighted(units.multiplicity(np.random.default_rng([seed, number])))
        estimates = _quick_fit(draw, optimum, fragile) if plain else None
        return _careful_fit(draw, optimum) if estimates is None else estimates

    # A draw to each core spares them waiting for each other on every pass, at a weight a row each.
    rows = problem.rows
    side_by_side = rows.pieces.is_local_in_memory and rows.placement.on_cpu and not fragile
    with one_thread(side_by_side):
        return np.array(list((parallel_map if side_by_side else map)(fitted, range(draws))))


def _quick_fit(draw: Problem, optimum: Optimum, fragile: bool) -> Array | None:
    """Take a few steps from the full fit. Return None unless they plainly settle."""
    objective = draw.objective(optimum.free, optimum.theta)
    fit = newton(
        objective,
        optimum.theta[optimum.free],
        hessian=None if fragile else optimum.hessian,  # only its own shows what a draw has lost
        stepper=stepper_for(draw, optimum.free),
        max_iterations=_QUICK_STEPS,
        optimum_exists=True,
        decrement_tolerance=_ENOUGH * objective.unit,
    )
    if fit.status != Status.CONVERGED or fit.singular or np.abs(fit.step).max() > _SETTLED_STEP:
        return None
    return draw.basis.to_user(objective.whole(fit.theta))


def _careful_fit(draw: Problem, optimum: Optimum) -> Array:
    """Fit a draw as if it were new data, with its own aliased columns and its own separation."""
    examined = draw.restricted(draw.used)
    newly_aliased = examined.aliased.keys() - draw.aliased.keys()
    start = None if optimum.limit or newly_aliased else examined.basis.from_user(optimum.estimates)
    fit = find_optimum(examined, SolverSettings(), firth=optimum.firth, start=start)
    if fit.status != Status.CONVERGED:
        return np.full(draw.basis.size, np.nan)
    columns = [c for column in newly_aliased for c in (column, *examined.aliased[column].columns)]
    layout = draw.layout
    lost = np.isin(layout.column, columns) & layout.join(
        draw.used, layout.ancillary(layout.is_cutpoint)
    )
    return np.where(lost | fit.limit.infinite if fit.limit else lost, np.nan, fit.estimates)


def draws_root(estimates: Array) -> Array:
    """Return a square root of the draws' covariance. A variance is of the draws that have the entry."""
    present = np.isfinite(estimates)
    counts, filled = present.sum(axis=0), np.where(present, estimates, 0.0)
    deviations = (filled - filled.sum(axis=0) / np.maximum(counts, 1)) * present
    deviations /= np.sqrt(np.maximum(counts - 1, 1))
    return deviations.T
