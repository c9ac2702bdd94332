"""From the settings' penalty, bounds and solver to what they mean for each coefficient."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import INTERCEPT, Encoder
from jaxlogit.errors import InputError, listing, suggest
from jaxlogit.estimation.aliasing import Dependence
from jaxlogit.estimation.constraints import ConstrainedProblem
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.wide_aliasing import TooManyDependentError, aliased_columns
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.layout import layout_of
from jaxlogit.settings import Settings

# Its Hessian then takes 1.2 GB, and a fit holds a few of those.
MAX_COEFFICIENTS = 12_000
# Where no standard errors are wanted, a Hessian stops paying well before that.
_MOST_WITHOUT_ERRORS = 2_500


def goes_matrix_free(settings: Settings, encoder: Encoder, n_coefficients: int) -> bool:
    """Say whether the fit has to do without a Hessian, and refuse the settings that need one."""
    model, inference = settings.model, settings.inference
    needing = {
        "solver.method": settings.solver.name == "newton",
        "model.penalty": model.firth,
        "inference.covariance": inference.covariance not in ("model", "none"),
        "inference.intervals": inference.intervals == "profile",
        "inference.term_tests": inference.term_tests,
    }
    if n_coefficients <= MAX_COEFFICIENTS:
        wanted = any(needing.values()) or not (model.shrunk or inference.covariance == "none")
        return not wanted and n_coefficients > _MOST_WITHOUT_ERRORS
    if key := next(filter(needing.get, needing), None):
        widest = max(encoder.terms, key=lambda term: len(term.positions))
        raise InputError(
            f"this needs a Hessian, which holds at most {MAX_COEFFICIENTS:,} coefficients, and the "
            f"model has {n_coefficients:,}. Remove the key, or pool levels or leave out terms: the "
            f"widest is {widest.name!r}, with {len(widest.positions):,} columns.",
            key,
        )
    return True


def _columns_named(name: str, encoder: Encoder, key: str, others: Sequence[str] = ()) -> Array:
    """Return the columns of a term, or the one column that has this name."""
    named = [place for place, column in enumerate(encoder.names) if column == name]
    for term in encoder.terms:
        if name in (term.name, term.name.removeprefix("C(").removesuffix(")")) or (
            sorted(name.split(":")) == sorted(term.factors)
        ):
            named += term.positions.tolist()
    if not named:
        choices = [*(term.name for term in encoder.terms), *encoder.names, *others]
        raise InputError(f"the model has no term {name!r}. {suggest(name, choices)}", key)
    return np.array(named)


def _limits(settings: Settings, encoder: Encoder, family: Family, used: Array) -> Array:
    """Return the least and the greatest value of each entry of the whole vector."""
    layout = layout_of(family, used.shape[1])
    slopes = np.multiply.outer([-np.inf, np.inf], np.ones(used.shape))
    ancillary = family.limits.copy()
    parameters = {
        p.name: s for p, s in family.parameter_slices.items() if p.constraint != "cutpoints"
    }
    for name, bound in settings.model.bounds.items():
        key = f"model.bounds.{name}"
        if name in parameters:
            limits, places = ancillary, np.arange(family.n_ancillary)[parameters[name]]
        else:
            limits, places = slopes, _columns_named(name, encoder, key, list(parameters))
            if not used[:, places].any():
                raise InputError(f"the model has no {name!r}. Remove this bound.", key)
        low, high = limits[0][..., places], limits[1][..., places]
        low = low if bound.min is None else np.maximum(low, bound.min)
        high = high if bound.max is None else np.minimum(high, bound.max)
        limits[0][..., places], limits[1][..., places] = low, high
        if (low > high).any():
            raise InputError("with its other limits, this leaves no value. Widen it.", key)
    slopes[0, ~used], slopes[1, ~used] = -np.inf, np.inf
    return np.array(list(map(layout.join, slopes, ancillary)))


def _aliased_without_gram(problem: Problem, used: Array, encoder: Encoder) -> dict[int, Dependence]:
    try:
        return aliased_columns(problem, used)
    except TooManyDependentError as error:
        involved = np.zeros(len(encoder.names), bool)
        involved[error.columns] = True
        terms = listing((term.name for term in encoder.terms if involved[term.positions].any()), 5)
        raise InputError(
            f"{len(error.columns):,} columns of {terms} depend on one another, or nearly so, which "
            "is too many to tell the estimable ones from the aliased. Leave out a term that the "
            "others determine, or put a ridge penalty on them.",
            "model.formula",
        ) from None


def _penalised(problem: Problem, settings: Settings, encoder: Encoder) -> tuple[Problem, Array]:
    """Return the problem with its aliased columns, and the size of each column in the penalty.

    A penalty settles how dependent columns share their effect, so only exempt ones can be aliased.
    """
    penalty, used = settings.model.penalty, problem.used
    assert penalty is not None
    means, variances = problem.column_moments()
    constant = variances <= 1e-14 * means**2
    sizes = np.where(constant | (not penalty.standardize), 1.0, np.sqrt(variances))
    sizes[0] = 0.0
    for name in penalty.exempt:
        sizes[_columns_named(name, encoder, "model.penalty.exempt")] = 0.0
    if not sizes.any():
        raise InputError("no term is left to penalise. Remove the penalty.", "model.penalty")
    aliased = {}
    if np.count_nonzero(sizes == 0) > 1:
        exempt = used & (sizes == 0)
        if len(sizes) <= MAX_COEFFICIENTS:
            aliased = problem.restricted(exempt).aliased
        else:
            aliased = _aliased_without_gram(problem, exempt, encoder)
    redundant = constant & (sizes > 0) & (problem.has_constant | (means == 0))
    for column in np.flatnonzero(redundant).tolist():
        mean = means[column]
        sources = np.array(
            [0] if mean else [], int
        )  # the constant, or nothing for a column of zeros
        aliased[column] = Dependence(sources, np.full(len(sources), mean), abs(mean))
    return replace(problem, aliased=aliased), sizes


def constrain(problem: Problem, settings: Settings, encoder: Encoder, matrix_free: bool) -> Problem:
    """Return the problem with its penalty and its limits, where it has any."""
    model, family, basis = settings.model, problem.family, problem.basis
    if not (model.shrunk or model.bounds or matrix_free or np.isfinite(family.limits).any()):
        return problem
    lower, upper = _limits(settings, encoder, family, problem.used)
    if matrix_free:
        aliased = {} if model.shrunk else _aliased_without_gram(problem, problem.used, encoder)
        problem = replace(problem, aliased=aliased, matrix_free=True)
    if INTERCEPT in model.bounds:  # centring would mix the slopes into it
        problem = replace(problem, basis=replace(basis, centre=np.zeros(basis.width)))
    sizes, penalty = np.zeros(basis.size), model.penalty
    if model.shrunk:
        problem, by_column = _penalised(problem, settings, encoder)
        sizes = problem.layout.join(by_column * problem.used, 0.0)
    if problem.layout.is_shift.any() and (np.isfinite([lower, upper]) & (sizes == 0)).any():
        raise InputError(
            "in a penalised multinomial, only differences between classes identify a term that is "
            "not penalised, so it cannot be bounded. Remove that bound.",
            "model.bounds",
        )
    return ConstrainedProblem(
        **{field.name: getattr(problem, field.name) for field in fields(Problem)},
        lower=lower,
        upper=upper,
        sizes=sizes,
        weight=problem.totals.weight,
        strength=penalty.strength if penalty and isinstance(penalty.strength, float) else 0.0,
        l1_share=penalty.l1_share if penalty else 0.0,
    )
