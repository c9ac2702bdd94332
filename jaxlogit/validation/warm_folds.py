"""Fits a fold on the rows as the whole fit packed them, with its test rows' weights at zero."""

from dataclasses import dataclass, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.core.objective import Point
from jaxlogit.estimation.loading import load_rows
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.estimation.refit import LEAST_INFORMATION, can_refit_side_by_side, refit
from jaxlogit.inference.result import FitResult
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.table import Table
from jaxlogit.training.solution import Solution
from jaxlogit.training.training import Training
from jaxlogit.validation.folds import FoldAssignment, has_one_optimum


@dataclass(frozen=True, eq=False)
class WarmFolds:
    """What a fit of all the rows can lend to its folds."""

    whole: Scorer
    training: Training
    optimum: Optimum
    """Its Hessian is accurate enough for that of a fold's test rows to be subtracted."""

    @classmethod
    def of(cls, model: FitResult, solution: Solution) -> "WarmFolds | None":
        """Return None if folds would differ from the whole fit in more than their rows."""
        optimum, settings = solution.optimum, model.settings.model
        if settings.penalty or settings.bounds or settings.group or not has_one_optimum(model):
            return None
        if solution.problem.batches.distributed or not solution.training.encoder.fixed:
            return None
        if solution.training.absorbed:  # its effects would know the test rows
            return None
        if settings.select or settings.event_rate or model.scorer.card:
            return None
        if optimum.hessian is None or not len(optimum.hessian):
            return None
        if np.abs(optimum.step).max() > 0.01 * LEAST_INFORMATION:  # it is from before that step
            hessian = optimum.objective(optimum.theta[optimum.free], Order.EXACT).hessian
            optimum = replace(optimum, hessian=hessian)
        return cls(model.scorer, solution.training, optimum)

    @property
    def side_by_side(self) -> bool:
        """Whether several folds can be fitted at once."""
        return can_refit_side_by_side(self.optimum.problem)

    def scorer(self, assignment: FoldAssignment, fold: int, test: Batches[Table]) -> Scorer | None:
        """Return the fit of a fold's training rows, or None if it leaves any estimate in doubt."""
        optimum, trains = self.optimum, assignment.trains(fold)
        assert optimum.hessian is not None
        gradient: Array | None = None
        if optimum.objective.hessian_cost and not test.streamed and not assignment.folds.forward:
            # All rows have a gradient of zero here, so the test rows alone give a Newton step.
            left_out = self._of_rows(test)
            assert left_out.hessian is not None
            hessian, gradient = optimum.hessian - left_out.hessian, -left_out.gradient
        else:
            hessian = trains.mean() * optimum.hessian
        tolerance = self.training.settings.solver.tolerance
        estimates = refit(optimum, trains, hessian=hessian, gradient=gradient, tolerance=tolerance)
        return None if estimates is None else replace(self.whole, estimates=estimates)

    def _of_rows(self, batches: Batches[Table]) -> Point:
        """Return the objective of some rows alone, at the optimum of all."""
        optimum = self.optimum
        observed = batches.map(self.training.observe, batches.sizes).kept()
        problem = optimum.problem
        placement, n_predictors = problem.rows.placement, problem.family.n_predictors
        rows = load_rows(observed, observed[0], placement, n_predictors).rows
        return replace(optimum.objective, rows=rows)(optimum.theta[optimum.free], Order.EXACT)
