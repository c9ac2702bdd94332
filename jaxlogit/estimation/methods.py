"""Runs the solver that the settings choose on a problem."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.firth import Firth
from jaxlogit.core.gram import gram_of
from jaxlogit.core.job import Order
from jaxlogit.core.objective import NegativeLogLikelihood, Objective
from jaxlogit.core.packing.packer import Packer
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.separation.limit import Attempt
from jaxlogit.likelihoods.shortcuts import classes_share_columns
from jaxlogit.settings import SolverSettings
from jaxlogit.solvers.lbfgs import lbfgs
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.proximal import Regulariser
from jaxlogit.solvers.result import Result, Status
from jaxlogit.solvers.scaling import ClassScaling, Preconditioner, Scaling
from jaxlogit.tables.batches import Batches

# Under Firth's penalty steps shrink by a constant factor, so the last one bounds what is left.
_FIRTH_TOLERANCE = 1e-9
# A first-order method has converged within about a hundredth of a standard error.
_NEAR = 1e-4
_WIDEST_GRAM = 2_500


def diagonal_scaling(problem: Problem, free: Array, regulariser: Regulariser) -> Scaling:
    """Return a scaling from the columns' sizes, and a logit's curvature at the classes' shares."""
    curvatures = problem.family.start_information(problem.totals.class_shares).diagonal()
    ancillary = problem.totals.weight * curvatures[0]
    diagonal = problem.layout.join(np.outer(curvatures, problem.squares), ancillary)
    return Scaling(diagonal[free], regulariser)


def preconditioner(problem: Problem, free: Array, regulariser: Regulariser) -> Preconditioner:
    """Return the best scaling that needs no Hessian. Many classes share one of their columns."""
    family, basis = problem.family, problem.basis
    wide = basis.width > _WIDEST_GRAM
    if wide or not classes_share_columns(family) or regulariser.nonsmooth.any():
        return diagonal_scaling(problem, free, regulariser)
    gram = gram_of(problem.rows, basis).matrix / basis.scale / basis.scale[:, None]
    ridge = problem.layout.coefficients(problem.regulariser.l2)[0]
    return ClassScaling(family.start_information(problem.totals.class_shares), gram, ridge, free)


@dataclass(frozen=True)
class Method:
    """The ways to move a problem's whole vector `theta` in its entries `free`."""

    solver: SolverSettings
    firth: bool

    def _objective(self, likelihood: NegativeLogLikelihood) -> Objective:
        return Firth(likelihood) if self.firth else likelihood

    def newton(
        self,
        problem: Problem,
        free: Array,
        theta: Array,
        optimum_exists: bool,
        hessian: Array | None = None,
    ) -> Attempt:
        likelihood, solver = problem.objective(free, theta), self.solver
        result = newton(
            self._objective(likelihood),
            theta[free],
            tolerance=solver.tolerance or (_FIRTH_TOLERANCE if self.firth else None),
            max_iterations=solver.max_iterations if solver.name in ("auto", "newton") else None,
            hessian=hessian,
            independence=problem.independence,
            stepper=problem.stepper(free),
            optimum_exists=optimum_exists,
        )
        return Attempt(problem, free, likelihood.whole(result.theta), result)

    def matrix_free(self, problem: Problem, free: Array, theta: Array, most: int | None) -> Attempt:
        likelihood, regulariser = problem.objective(free, theta), problem.regulariser.take(free)
        scaling, tolerance = preconditioner(problem, free, regulariser), self.solver.tolerance
        result = lbfgs(
            likelihood, theta[free], scaling, regulariser, tolerance=tolerance, max_iterations=most
        )
        return Attempt(problem, free, likelihood.whole(result.theta), result)

    def approach(self, problem: Problem, free: Array, theta: Array) -> Attempt:
        """Come near the optimum with L-BFGS or an optax optimiser."""
        likelihood, solver = problem.objective(free, theta), self.solver
        objective, regulariser = self._objective(likelihood), problem.regulariser.take(free)
        scaling = diagonal_scaling(problem, free, regulariser)
        if not problem.matrix_free:
            point = likelihood(theta[free], Order.EXACT)
            assert point.hessian is not None
            if not np.isfinite(point.value + point.hessian.trace()):
                undefined = Result(Status.UNDEFINED, theta[free], point, np.zeros(len(free)), [])
                return Attempt(problem, free, theta, undefined)
            scaling = Scaling(point.hessian, regulariser)
        run: Callable[..., Result] = lbfgs
        if solver.is_optax:
            from jaxlogit.solvers.descent import descend  # optax is slow to import
            from jaxlogit.solvers.optimisers import make_optimiser

            minibatches = partial(_minibatches, problem, likelihood, solver)
            run = partial(
                descend,
                optimiser=make_optimiser(solver.method, solver.options),
                name=solver.name,
                weight=problem.totals.weight,
                minibatches=minibatches if solver.batch_size else None,
            )
        near, most = _NEAR * problem.unit, solver.max_iterations
        result = run(
            objective,
            theta[free],
            scaling,
            regulariser,
            decrement_tolerance=near,
            max_iterations=most,
        )
        return Attempt(problem, free, likelihood.whole(result.theta), result)


def _minibatches(
    problem: Problem, likelihood: NegativeLogLikelihood, solver: SolverSettings, epoch: int
) -> Iterator[Objective]:
    """Yield all the rows once, in random sets of whole groups that each stand for all the rows."""
    assert solver.batch_size is not None
    random, rows = np.random.default_rng([solver.seed, epoch]), problem.rows
    device = rows.placement.devices[0]
    placement = replace(rows.placement, devices=(device,))
    for number in random.permutation(len(problem.batches)).tolist():
        batch = problem.batches[number]
        units = np.arange(len(batch))
        units = units if batch.groups is None else np.unique(batch.groups, return_inverse=True)[1]
        n_units = units.max() + 1
        n_sets = min(n_units, math.ceil(len(batch) / solver.batch_size))
        sets = random.permutation(n_units)[units] % n_sets
        order = np.argsort(sets, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(sets[order])) + 1):
            part, factor = batch.take(members), np.full(len(members), rows.n_rows / len(members))
            if problem.multiplicity is not None:
                factor *= problem.multiplicity[problem.batches.first_rows[number] + members]
            part = replace(part, weights=factor if part.weights is None else factor * part.weights)
            if rows.padding:
                packer = Packer.small(placement, rows.padding)
            else:
                packer = Packer.suited_to(placement, part.design, len(part), streamed=False)
            chunks = [packer.pack(part, cut, 0, device) for cut in packer.cuts(part)]
            few = replace(
                rows, chunks=Batches(chunks), placement=placement, n_rows=len(part), changes=()
            )
            yield replace(likelihood, rows=few)
