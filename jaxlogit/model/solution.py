"""A solved problem together with the names that users know its parts by."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from jaxlogit.errors import ConvergenceError, InputError, counted, listing
from jaxlogit.model.training import Training
from jaxlogit.solvers.result import Status
from jaxlogit.stats.aliasing import NotFiniteError
from jaxlogit.stats.optimum import Optimum, find_optimum
from jaxlogit.stats.problem import Problem
from jaxlogit.tables.table import Array


@dataclass(frozen=True, eq=False)
class Solution:
    """`problem` has all the training rows, and `optimum.problem` those left by any separation."""

    training: Training
    problem: Problem
    optimum: Optimum

    @cached_property
    def entries(self) -> Array:
        """The entries of the whole vector that are reported."""
        extras = np.ones(self.problem.family.n_extras, bool)
        return np.flatnonzero(np.append(self.training.used, extras))

    @cached_property
    def labels(self) -> tuple[list[str], list[str]]:
        """The class and the term of each entry of the whole vector."""
        training = self.training
        family, outcome, names = training.family, training.outcome, training.encoder.names
        likelihood = family.likelihood
        own = [outcome.classes[place] for place in outcome.order[not likelihood.symmetric :]]
        if not likelihood.per_class:
            own = own[:1] if likelihood.outcomes == "binary" and not likelihood.grouped else [""]
        extras = []
        for parameter, part in family.parameter_slices.items():
            if part == family.cutpoints:
                extras += ["|".join(pair) for pair in pairwise(outcome.classes)]
            elif parameter.is_vector:
                extras += [f"{parameter.name}[{i}]" for i in range(part.stop - part.start)]
            else:
                extras.append(parameter.name)
        classes = [name for name in (*own, *likelihood.predictors) for _ in names]
        return classes + [""] * len(extras), names * family.n_predictors + extras

    def describe(self, entries: Array) -> list[str]:
        """Return entries of the whole vector as a message names them."""
        classes, terms = self.labels
        several = self.problem.family.n_predictors > 1
        return [
            f"{terms[e]} ({classes[e]})" if several and classes[e] else terms[e] for e in entries
        ]


def solve(training: Training, start: Array | None = None) -> Solution:
    """Fit the training rows, from the user-scale estimates `start` if they are given."""
    settings = training.recipe.settings
    try:
        problem = training.problem()
    except NotFiniteError:
        raise NotFiniteInputError(
            "a term has values beyond 1e75, whose squares cannot be summed. Rescale it, or correct "
            "the data.",
            "model.formula",
        ) from None
    optimum = find_optimum(
        problem,
        settings.solver,
        firth=settings.model.firth,
        start=None if start is None else problem.basis.from_user(start),
    )
    solution = Solution(training, problem, optimum)
    if optimum.status != Status.CONVERGED:
        raise _failure(solution)
    return solution


class NotFiniteInputError(InputError):
    """The rows are not finite. Arrays are only searched for missing values once this is raised."""


def _failure(solution: Solution) -> Exception:
    optimum = solution.optimum
    if optimum.status == Status.UNDEFINED:
        return NotFiniteInputError(
            "the log-likelihood or its derivatives are not finite at the starting values. Check "
            "the offset and the terms for enormous values.",
            "model",
        )
    steps = np.abs(optimum.step)
    order = np.argsort(-steps)
    moving = listing(solution.describe(optimum.free[order[steps[order] > 0.1 * steps.max()]]), 5)
    if optimum.status == Status.OUT_OF_ITERATIONS:
        return ConvergenceError(
            f"{optimum.method} did not converge in {counted(len(optimum.trace) - 1, 'iteration')}; "
            f"{moving} still moved. Raise `max_iterations`.",
            "solver.max_iterations",
        )
    return ConvergenceError(
        f"the likelihood has no single finite maximum in {moving}. Leave such terms out, pool "
        "their levels, or add a penalty.",
        "model.formula",
    )
