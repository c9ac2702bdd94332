"""Average effects and risks of a model with absorbed factors.

An average depends on the effects as well as on the parameters, so its gradient has an entry for
each level too, after those of the whole vector. The covariance here takes such gradients.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.matrix import Design
from jaxlogit.estimation.absorbed.bias import Bias, leading_bias
from jaxlogit.estimation.absorbed.elimination import EXACT
from jaxlogit.estimation.absorbed.loading import row_sides
from jaxlogit.estimation.absorbed.optimum import AbsorbedOptimum
from jaxlogit.estimation.estimability import NullSpace
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.effects.averages import Averages, FittedRows, Slice, averages_of
from jaxlogit.inference.estimates import Estimates
from jaxlogit.scoring.absorbed import AbsorbedScorer
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.training.row_values import outcome_columns
from jaxlogit.training.solution import Solution, solve
from jaxlogit.training.training import Training

Jobs = Sequence[Callable[[Slice], Averages]]

# Predictors at which an outcome is certain to within rounding. A user's likelihood may not be
# defined as far out as ours are.
_CERTAIN, _NEARLY_CERTAIN = 200.0, 30.0
# The step of a second difference in the predictor, and the variance past which rounding swamps it.
_STEP, _LARGEST_VARIANCE = 1e-3, 1e6
_MOST_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class _AveragingScorer(AbsorbedScorer):
    """A scorer that still has the fit behind it."""

    optimum: AbsorbedOptimum = field(kw_only=True)
    places: Sequence[Array] = field(kw_only=True)
    """Of each factor's levels in a vector of effects. A dropped level has any."""

    @cached_property
    def bias(self) -> Bias:
        optimum = self.optimum
        return leading_bias(optimum.problem.panel, optimum.reached.state, optimum.free[:0])


@dataclass(frozen=True, eq=False)
class _JointCovariance(Covariance):
    """The parameters' covariance, with what the effects add to it.

    Given the parameters, the effects' covariance is taken from the model. A sandwich cannot measure
    it, since each level's scores add up to zero.
    """

    optimum: AbsorbedOptimum = field(kw_only=True)
    sampled: bool = field(kw_only=True)

    def std_errors(self, gradients: Array, averaged: bool = False) -> Array:
        problem, reached = self.optimum.problem, self.optimum.reached
        panel, layout = problem.panel, problem.layout
        if gradients.shape[1] == layout.size:
            return super().std_errors(gradients, averaged)
        defined = np.isfinite(gradients.sum(axis=1))
        gradients = np.where(defined[:, None], gradients, 0.0)
        own, by_level = gradients[:, : layout.size], gradients[:, layout.size :].T
        # As the parameters move, the effects move with them.
        taken = np.zeros((layout.size, len(own)))
        taken[reached.entries] = reached.elimination.taken_up(by_level)
        layout.coefficients(taken)[0, panel.dense_positions] += (
            panel.means.T @ by_level[panel.factors.slices[0]]
        )
        total = own - taken.T * problem.basis.units
        total[:, ~np.isin(np.arange(layout.size), reached.entries)] = 0.0
        n_parts = -(-by_level.size // _MOST_CELLS)
        added = np.concatenate(list(map(self._variances, np.array_split(by_level, n_parts, 1))))
        return np.where(defined, np.sqrt(super().std_errors(total, averaged) ** 2 + added), np.nan)

    def _variances(self, by_level: Array) -> Array:
        """Return those of linear functions of the effects, one a column, given the parameters."""
        panel, system = self.optimum.problem.panel, self.optimum.reached.elimination.system
        solved = system.solve(np.ascontiguousarray(by_level), EXACT)
        if not self.sampled:
            return np.einsum("lc,lc->c", by_level, solved).clip(0)

        def of_block(rows: slice) -> Array:  # a sampling weight is squared with the score
            weights = system.weights[rows] * panel.weights_of(rows)
            return weights @ np.square(panel.factors.times(solved, rows))

        return np.sum(list(panel.each_block(of_block)), axis=0).clip(0)


def rows_to_average(
    training: Training, scorer: Scorer, estimates: Estimates, solution: Solution | None = None
) -> tuple[Batches[Table], Scorer, Estimates]:
    """Return the rows, the scorer and the estimates with which to compute average effects.

    Absorbed factors need the `solution` too, which is found again if it is not given.
    """
    if not training.absorbed:
        return training.batches, scorer, estimates
    optimum = (
        solution or solve(training, None if scorer.direction is not None else scorer.estimates)
    ).optimum
    assert isinstance(optimum, AbsorbedOptimum)
    problem, places = optimum.problem, []
    for factor, number in zip(training.absorbed.factors, problem.formula_order, strict=True):
        levels = problem.panel.factors.slices[number]
        places.append(own := np.zeros(len(factor.levels), np.intp))
        own[factor.fitted] = np.arange(levels.start, levels.stop)
    parts: dict[str, Any] = {f.name: getattr(scorer, f.name) for f in fields(AbsorbedScorer)}
    averaging = _AveragingScorer(**parts, optimum=optimum, places=places)
    if covariance := estimates.covariance:
        parts = {f.name: getattr(covariance, f.name) for f in fields(Covariance)}
        joint = _JointCovariance(**parts, optimum=optimum, sampled=training.settings.model.sampled)
        estimates = replace(estimates, covariance=joint)
    rows = training.batches.holding([*training.batches, *training.absorbed.dropped_rows])
    return rows, averaging, estimates


@dataclass(frozen=True, eq=False)
class _NullSpaceOfChanges(NullSpace):
    """The effects make up for whatever the directions do to the rows as they were fitted."""

    fitted: Design

    def moves(self, design: Any) -> Array:
        moves = super().moves(design)
        return np.zeros_like(moves) if design is self.fitted else moves


class _AbsorbedSlice(Slice):
    def __init__(self, fitted: FittedRows, table: Table) -> None:
        super().__init__(fitted, table)
        scorer, training, scope = fitted.scorer, fitted.training, Scope(self.table)
        assert isinstance(scorer, AbsorbedScorer)
        codes, self.places, self.n_levels = scorer.level_codes(scope), list[Array](), 0
        if isinstance(scorer, _AveragingScorer):
            self.places = [places[own] for places, own in zip(scorer.places, codes, strict=True)]
            self.n_levels = scorer.optimum.problem.panel.factors.n_levels
        effects = scorer.effects_at(codes)
        if self.z_direction is not None:
            self.z_direction[0] += scorer.direction_at(codes)
        self.is_open = np.isfinite(effects) & scorer.is_determined(
            codes, self.design, self.z_direction
        )
        y = training.outcome.observed(training.recipe, self.table)
        columns = self.columns | outcome_columns(training.recipe, scope)
        sides = row_sides(self.family, y, columns, self.family.start(training.totals.class_shares))
        far = _CERTAIN if self.family.concave else _NEARLY_CERTAIN
        self.z[0] = np.where(self.is_open, self.z[0] + effects, far * sides)
        if self.z_direction is not None:  # the effects that are infinite outrun any slope
            self.z_direction[0, ~self.is_open] = 1e100 * sides[~self.is_open]
        if scorer.null_space:
            changes = _NullSpaceOfChanges(scorer.null_space.directions, self.design)
            self.scorer = replace(scorer, null_space=changes)

    def _gradient(self, design: Design, derivatives: Array, constant: bool = True) -> Array:
        derivatives = derivatives * self.is_open
        by_level = np.zeros((len(derivatives), self.n_levels))
        if constant:
            for target, slopes in zip(by_level, derivatives[:, 0] * self.weights, strict=True):
                for places in self.places:
                    np.add.at(target, places, slopes)
        return np.hstack([super()._gradient(design, derivatives, constant), by_level])

    def _count(self, rows: Array) -> int:
        return super()._count(rows & self.is_open)

    def displaced(self, step: float, variances: Array) -> "_AbsorbedSlice":
        """Return these rows with their predictors moved, and weighted by their effects' variance."""
        other = object.__new__(_AbsorbedSlice)
        vars(other).update({name: v for name, v in vars(self).items() if name != "_fitted"})
        other.z = self.z.copy()
        other.z[0] += step
        variance = np.sum([variances[places] for places in self.places], axis=0)
        other.weights = self.weights * self.is_open * np.minimum(variance, _LARGEST_VARIANCE)
        other.places, other.n_levels = [], 0
        return other


class _AbsorbedRows(FittedRows):
    def slice_of(self, table: Table) -> Slice:
        return _AbsorbedSlice(self, table)


def _corrected(job: Callable[[Slice], Averages], bias: Bias) -> Callable[[Slice], Averages]:
    """Return the job less its leading bias, which comes from the effects' own bias and variance."""

    def corrected(rows: Slice) -> Averages:
        assert isinstance(rows, _AbsorbedSlice)
        sums = job(rows)
        low, middle, high = (
            job(rows.displaced(step, bias.variances)).values for step in (-_STEP, 0.0, _STEP)
        )
        of_variance = (low - 2 * middle + high) / (2 * _STEP**2)
        of_bias = sums.gradients[..., rows.layout.size :] @ bias.effects
        return sums._replace(values=sums.values - of_variance - of_bias)

    return corrected


@averages_of.register
def _absorbed_averages(scorer: AbsorbedScorer, rows: FittedRows, jobs: Jobs) -> list[Averages]:
    if isinstance(scorer, _AveragingScorer) and scorer.optimum.uncorrected is not None:
        jobs = [_corrected(job, scorer.bias) for job in jobs]
    own = _AbsorbedRows(**{f.name: getattr(rows, f.name) for f in fields(FittedRows)})
    averages = own.summed(jobs)
    if isinstance(scorer, _AveragingScorer):
        return averages
    # Without the fit behind the scorer there are estimates, as a chart needs, but no standard errors.
    return [part._replace(gradients=part.gradients * np.nan) for part in averages]
