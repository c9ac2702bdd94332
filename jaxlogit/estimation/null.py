"""The log-likelihood of the model with no slopes."""

from functools import singledispatch

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.design.matrix import Design, Observations
from jaxlogit.estimation.problem import Problem, Totals, build_problem
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.nested import is_nested
from jaxlogit.likelihoods.shortcuts import depends_on_class_alone
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.result import Status
from jaxlogit.tables.batches import Batches


def null_indices(problem: Problem) -> Array:
    """Return the entries that the null model keeps: the intercepts and the ancillary parameters."""
    if is_nested(problem.family.likelihood):  # its null model has no nests, and so equal shares
        return problem.free[:0]
    return problem.free[~problem.layout.is_slope[problem.free]]


@singledispatch
def null_log_likelihood(problem: Problem) -> float | None:
    if problem.family.is_latent:  # it would take as long as the fit itself
        return None
    family, weights, entries = problem.family, problem.totals.class_weights, null_indices(problem)
    alike = depends_on_class_alone(family) and not problem.rows.has_offset
    if alike and problem.start_fits_null_model and problem.has_constant:
        return float(weights @ np.log(weights / weights.sum()))  # it gives each class its share
    if is_nested(family.likelihood):
        return -problem.objective(entries, problem.start)(np.zeros(0), Order.GRADIENT).value
    start, stepper = problem.feasible(problem.start)[entries], problem.proximal_stepper(entries)
    if alike:
        problem = _one_row_a_class(problem)
        entries = problem.free
    # With no slopes a likelihood's parameters are often not identified, so only the value settles.
    result = newton(
        problem.objective(entries, np.zeros(problem.basis.size)),
        start,
        stepper=stepper,
        optimum_exists=True,
        decrement_tolerance=1e-12 * problem.totals.weight,
    )
    return -result.point.value if result.status == Status.CONVERGED else None


def _one_row_a_class(problem: Problem) -> Problem:
    weights = problem.totals.class_weights
    count = len(weights)
    rows = Observations(Design(count, 1, [], np.zeros(0, int)), np.arange(count), weights)
    totals, family = (
        Totals(count, weights.sum(), weights, None),
        Family(problem.family.likelihood, count),
    )
    return build_problem(
        Batches([rows]),
        totals,
        family,
        problem.used[: family.n_predictors, :1],
        device="cpu",
        examine=False,
    )
