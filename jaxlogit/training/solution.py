"""A solved problem together with the names that users know its parts by."""

from dataclasses import dataclass, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import ConvergenceError, InputError, counted, listing
from jaxlogit.estimation.aliasing import NotFiniteError
from jaxlogit.estimation.constraints import ConstrainedProblem
from jaxlogit.estimation.identification import main_parts
from jaxlogit.estimation.nests import failure_advice
from jaxlogit.estimation.optimum import Optimum, find_optimum
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.segments.fit import SegmentProblem
from jaxlogit.likelihoods.nested import is_nested
from jaxlogit.settings import Settings
from jaxlogit.solvers.result import Status
from jaxlogit.training.starting_values import starting_values
from jaxlogit.training.training import Training
from jaxlogit.training.tuning import PenaltyPath, cross_validated


@dataclass(frozen=True, eq=False)
class Solution:
    """`problem` has all the training rows, and `optimum.problem` those left by any separation."""

    training: Training
    problem: Problem
    optimum: Optimum
    path: PenaltyPath | None = None
    """Where cross-validation chose the penalty's strength."""

    @property
    def settings(self) -> Settings:
        return self.training.settings

    @property
    def is_separated(self) -> Array:
        """Whether each parameter is infinite."""
        limit = self.optimum.limit
        return limit.infinite if limit else np.zeros(self.problem.layout.size, bool)

    @property
    def finite_indices(self) -> Array:
        """The parameters that are neither aliased nor separated."""
        return self.problem.free[~self.is_separated[self.problem.free]]


def check_solver(settings: Settings) -> None:
    """Refuse a solver that does not exist, before any row is read."""
    solver = settings.solver
    if solver.is_optax:
        from jaxlogit.solvers.optimisers import make_optimiser  # optax is slow to import

        make_optimiser(solver.method, solver.options)


def packed(training: Training, in_fold: bool = False) -> Problem:
    """Return the problem of the training rows, with the user's starting values."""
    try:
        problem = training.problem()
    except NotFiniteError:
        raise NotFiniteInputError(
            "a term has values beyond 1e75, whose squares cannot be summed. Rescale it, or correct "
            "the data.",
            "model.formula",
        ) from None
    if training.settings.model.start:
        problem = replace(problem, starting_values=starting_values(training, problem, in_fold))
    if training.segments:
        return SegmentProblem.of(problem, training.segments.units, training.used)
    return training.random.problem(problem) if training.random else problem


def solve(training: Training, start: Array | None = None, in_fold: bool = False) -> Solution:
    """Fit the training rows, from the user-scale estimates `start` if they are given."""
    settings, problem, path = training.recipe.settings, packed(training, in_fold), None
    if settings.model.penalty and settings.model.penalty.strength == "cv":
        assert isinstance(problem, ConstrainedProblem)
        path = cross_validated(training, problem)
        problem = problem.at(float(path.strengths[path.chosen]))
        if settings.solver.name in ("auto", "newton") and not settings.model.penalty.exempt:
            start = path.estimates[[path.chosen]].toarray()[0]
    optimum = find_optimum(
        problem,
        settings.solver,
        firth=settings.model.firth,
        start=None if start is None else problem.basis.from_user(start),
    )
    solution = Solution(training, problem, optimum, path)
    if optimum.status != Status.CONVERGED:
        raise _failure(solution)
    return solution


class NotFiniteInputError(InputError):
    """The rows are not finite. Arrays are only searched for missing values once this is raised."""


def _failure(solution: Solution) -> Exception:
    optimum, concave = solution.optimum, solution.problem.is_convex
    solver = solution.settings.solver
    if optimum.status == Status.UNDEFINED and solution.settings.model.start:
        return NotFiniteInputError(
            "the log-likelihood or its derivatives are not finite at these starting values. Give "
            "milder ones, and make cutpoints and ordered parameters rise.",
            "model.start",
        )
    if optimum.status == Status.UNDEFINED:
        own = "" if concave else ", and that the likelihood takes every row's outcome"
        return NotFiniteInputError(
            "the log-likelihood or its derivatives are not finite at the starting values. Check "
            f"the offset and the terms for enormous values{own}.",
            "model",
        )
    flat = _flat_parameters(optimum)
    entries = flat if len(flat) else optimum.free[main_parts(optimum.step[:, None])]
    terms, last = listing(solution.training.describe(entries), 5), optimum.trace[-1].solver
    family, is_usual = solution.problem.family, solver.name == "auto" and not solver.max_iterations
    if is_nested(family.likelihood) and not family.is_latent and is_usual:
        advice = failure_advice(solution.problem, optimum.estimates)
        return ConvergenceError(f"no maximum was found in {terms}. {advice}", "model.nests")
    if optimum.status == Status.OUT_OF_ITERATIONS:
        count = sum(line.solver == last for line in optimum.trace) - 1
        other = ", or use `method: auto`" if solver.name != "auto" else ""
        return ConvergenceError(
            f"{last} did not converge in {counted(count, 'iteration')}; {terms} still moved. Raise "
            f"`max_iterations`{other}.",
            "solver.max_iterations",
        )
    if solver.is_optax and last == solver.name:
        return ConvergenceError(
            f"{last} stopped short of the optimum in {terms}. Change its learning rate or its "
            "schedule, or use `method: auto`.",
            "solver.method",
        )
    if optimum.status == Status.STALLED and not (len(flat) or concave or family.is_latent):
        return ConvergenceError(
            f"no step in {terms} raises the likelihood, though its slope is not zero. It may have a "
            "corner there, or end: smooth it, or add a constraint or `bounds`.",
            "model.likelihood",
        )
    cause = "its Hessian is singular or indefinite" if len(flat) else "the estimates diverge"
    advice = "Leave such terms out, pool their levels, or add a penalty."
    if not concave:
        advice += " If it may have a maximum elsewhere, give starting values under `model.start`."
    layout = solution.problem.layout
    if layout.family.random:
        advice = (
            "Within nearly every group the outcome may follow from the terms with certainty, or the "
            "groups may be too few or too small for these random effects. Fit fewer of them."
        )
    if layout.family.segments:
        advice = (
            "No start reached one: two segments may be alike, or one's outcomes certain. Fit fewer "
            "segments, raise `segments.starts`, or name units of several rows under `segments.by`."
        )
    for intercept in np.intersect1d(entries, layout.indices_of([0])):
        if not layout.family.is_latent and (
            predictor := layout.formulas[layout.predictor[intercept]]
        ):
            advice += (
                f" If other parameters can do the work of the intercept of {predictor!r}, set "
                f"`without_intercept: [{predictor}]`."
            )
    return ConvergenceError(
        f"the likelihood has no single finite maximum in {terms}: {cause}. {advice}",
        "model.formula",
    )


def _flat_parameters(optimum: Optimum) -> Array:
    """Return the parameters that move along directions in which the objective does not curve up."""
    hessian = optimum.hessian
    if len(optimum.unidentified) or optimum.status == Status.OUT_OF_ITERATIONS:
        return optimum.unidentified
    if hessian is None or not len(hessian) or not np.isfinite(hessian).all():
        return optimum.unidentified
    values, vectors = np.linalg.eigh(hessian)
    flat = values <= 1e-12 * max(values[-1], optimum.problem.unit)
    return optimum.free[main_parts(vectors[:, flat])]
