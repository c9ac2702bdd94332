"""Fits a fold on the rows as the whole fit packed them, with its test rows' weights at zero."""

from dataclasses import dataclass, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.kernels import Order
from jaxlogit.core.objective import NegativeLogLikelihood, Point
from jaxlogit.estimation.loading import load_rows
from jaxlogit.inference.result import FitResult
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.solvers.curvature import DenseCurvature
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.result import Status
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.table import Table
from jaxlogit.training.solution import Solution
from jaxlogit.validation.folds import FoldAssignment, has_one_optimum

# A column that keeps less of its information than this in a fold's training rows is in doubt there.
_LEAST_INFORMATION = 1e-4
_MOST_NEWTON_STEPS = 25
_MOST_CHEAP_STEPS = 4
# In log-odds for a typical value of a column, as the solver's tolerance is.
_ERROR = 1e-7


@dataclass(frozen=True, eq=False)
class WarmFolds:
    """What a fit of all the rows can lend to its folds."""

    whole: Scorer
    solution: Solution
    hessian: Array
    pivots: Array
    """The information that each column has beyond those before it."""

    @classmethod
    def of(cls, model: FitResult, solution: Solution) -> "WarmFolds | None":
        """Return the shortcut, unless folds would differ in more than their rows."""
        optimum, settings = solution.optimum, model.settings.model
        plain = not (settings.penalty or settings.bounds or settings.group) and has_one_optimum(
            model
        )
        hessian = optimum.hessian
        plain = plain and not solution.problem.batches.distributed
        if not (plain and solution.training.encoder.fixed) or hessian is None or not len(hessian):
            return None
        if np.abs(optimum.step).max() > 0.01 * _LEAST_INFORMATION:  # it is from before that step
            hessian = optimum.objective(optimum.theta[optimum.free], Order.EXACT).hessian
            assert hessian is not None
        return cls(model.scorer, solution, hessian, DenseCurvature(hessian).lower.diagonal() ** 2)

    def scorer(self, assignment: FoldAssignment, fold: int, test: Batches[Table]) -> Scorer | None:
        """Return the fit of a fold's training rows, or None if it leaves any estimate in doubt."""
        optimum, trains = self.solution.optimum, assignment.trains(fold)
        share = assignment.n_rows(fold, test=False) / len(trains)
        objective = optimum.problem.reweighted(trains).objective(optimum.free, optimum.theta)
        theta, hessian, settled = optimum.theta[optimum.free], share * self.hessian, False
        if objective.hessian_cost and not test.streamed and not assignment.folds.forward:
            # All rows have a gradient of zero here, so the test rows alone give a Newton step.
            left_out = self._of_rows(test)
            assert left_out.hessian is not None
            hessian = self.hessian - left_out.hessian
            if not (factor := self._informed(hessian, share)):
                return None
            theta, settled = self._cheap_steps(objective, factor, theta, -left_out.gradient)
        if not settled:
            result = newton(
                objective,
                theta,
                tolerance=self.whole.recipe.settings.solver.tolerance,
                max_iterations=_MOST_NEWTON_STEPS,
                hessian=hessian,
            )
            theta, exact = result.theta, result.point.hessian
            if result.status != Status.CONVERGED or not self._informed(exact, share):
                return None
        return replace(self.whole, estimates=optimum.problem.basis.to_user(objective.whole(theta)))

    def _informed(self, hessian: Array | None, share: float) -> DenseCurvature | None:
        """Factor a fold's Hessian. A column that only test rows inform would keep their estimate."""
        factor = None if hessian is None else DenseCurvature(hessian)
        if factor is None or factor.singular:
            return None
        enough = factor.lower.diagonal() ** 2 >= _LEAST_INFORMATION * share * self.pivots
        return factor if enough.all() else None

    def _of_rows(self, batches: Batches[Table]) -> Point:
        """Return the objective of some rows alone, at the optimum of all."""
        optimum = self.solution.optimum
        observed = batches.map(self.solution.training.observe, batches.sizes).kept()
        rows = load_rows(observed, observed[0], optimum.problem.rows.placement, None).rows
        return replace(optimum.objective, rows=rows)(optimum.theta[optimum.free], Order.EXACT)

    def _cheap_steps(
        self,
        objective: NegativeLogLikelihood,
        factor: DenseCurvature,
        theta: Array,
        gradient: Array,
    ) -> tuple[Array, bool]:
        """Step with one Hessian while steps shrink fast, which under separation they do not."""
        wanted = min(_ERROR, self.whole.recipe.settings.solver.tolerance or _ERROR)
        step = -factor.solve(gradient)
        for _ in range(_MOST_CHEAP_STEPS):
            following = -factor.solve(objective(theta + step, Order.GRADIENT).gradient)
            before, size = np.abs(step).max(), np.abs(following).max()
            if not size <= 0.1 * before:
                break
            theta, step = theta + step, following
            if 2 * size**2 <= wanted * before:  # the next step would be about this long
                return theta + step, True
        return theta, False
