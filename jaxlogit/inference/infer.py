"""Standard errors, intervals and tests, as the `inference` settings ask for them."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import chdtrc

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, listing
from jaxlogit.inference.covariance.estimators import (
    COVARIANCE,
    CovarianceEstimate,
    estimate_covariance,
    is_sampled,
    require_information,
    trusts_likelihood,
)
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.diagnostics import influential_rows, require_own_rows, variance_inflation
from jaxlogit.inference.effects.tables import Effects, columns_of, require_row_probabilities
from jaxlogit.inference.hypotheses.contrasts import Coefficients, coefficient_names
from jaxlogit.inference.hypotheses.term_tests import entries_of, selection, term_tests, wald_test
from jaxlogit.inference.hypotheses.wald import PENALISED_RATIO, WALD, normal_quantile
from jaxlogit.inference.profile import Profile
from jaxlogit.likelihoods import Likelihood
from jaxlogit.records import Note, ResultTable
from jaxlogit.settings import Settings
from jaxlogit.training.solution import Solution

_INTERVALS = "inference.intervals"


@dataclass(frozen=True, eq=False)
class Inference:
    """Arrays are over the whole vector, on the user's columns."""

    covariance: Covariance | None
    intervals: Array | None = None
    p_values: Array | None = None
    overall_test: tuple[str, float | None] | None = None
    """The name and the statistic of a test of all slopes, where that is not the likelihood ratio."""
    notes: list[Note] = field(default_factory=list)
    tables: dict[str, ResultTable] = field(default_factory=dict)


def check_inference(settings: Settings) -> None:
    """Refuse combinations of settings that make no statistical sense, before any fitting."""
    model, chosen = settings.model, settings.inference
    if model.firth and is_sampled(settings):
        raise InputError(
            "Firth's penalty depends on the scale of the weights, which for sampling weights is "
            "arbitrary. Remove the penalty or the weights.",
            "model.penalty",
        )
    if chosen.covariance not in ("model", "none"):
        _refuse_shrunk(settings, "standard errors", COVARIANCE)
    if chosen.covariance == "bootstrap":
        _refuse_bounded(settings, "the bootstrap", COVARIANCE)
    if chosen.intervals:
        _refuse_shrunk(settings, "intervals", _INTERVALS)
        _refuse_no_errors(settings, "intervals", _INTERVALS)
    if chosen.intervals == "profile":
        _check_profile(settings)
    if chosen.term_tests:
        check_tests(settings, "inference.term_tests")
    if chosen.diagnostics:
        _refuse_shrunk(settings, "leverage or variance inflation", "inference.diagnostics")


def _check_likelihood(settings: Settings, likelihood: Likelihood) -> None:
    chosen = settings.inference
    if chosen.covariance == "HC3" and likelihood.grouped:
        raise InputError(
            f"HC3 needs each row's leverage, and the rows of a {likelihood.name} model share their "
            "group's likelihood. Use `HC1` or `bootstrap`, which go by groups.",
            COVARIANCE,
        )
    if chosen.effects:
        require_row_probabilities(likelihood, "effects", "inference.effects")
    if chosen.diagnostics:
        require_own_rows(likelihood, "inference.diagnostics")


def _check_information(solution: Solution) -> None:
    """Refuse what needs the information matrix, if the solver formed none."""
    chosen = solution.training.recipe.settings.inference
    wanted = [key for key in ("intervals", "term_tests", "diagnostics") if getattr(chosen, key)]
    wanted += [] if chosen.covariance in ("model", "none") else ["covariance"]
    if wanted:
        require_information(solution, f"inference.{wanted[0]}")


def _check_profile(settings: Settings) -> None:
    _refuse_bounded(settings, "a profile interval", _INTERVALS)
    if not trusts_likelihood(settings):
        kind = settings.inference.covariance
        doubt = "sampling weights" if is_sampled(settings) else f"`covariance: {kind}`"
        raise InputError(
            f"profile intervals take the likelihood to be that of the data, and with {doubt} it is "
            "not taken to be. Use `intervals: wald`.",
            _INTERVALS,
        )


def check_tests(settings: Settings, key: str | None = None) -> None:
    """Refuse tests of terms, or between models, where no chi-squared distribution holds."""
    _refuse_shrunk(settings, "tests", key)
    _refuse_bounded(settings, "a chi-squared test", key)
    _refuse_no_errors(settings, "tests", key)


def _refuse_shrunk(settings: Settings, what: str, key: str | None) -> None:
    if settings.model.shrunk:
        assert settings.model.penalty is not None
        raise InputError(
            f"the {settings.model.penalty.kind} penalty biases the estimates on purpose, so they "
            f"have no valid {what}. Remove the penalty, or use `penalty: firth`.",
            key,
        )


def _refuse_bounded(settings: Settings, what: str, key: str | None) -> None:
    if settings.model.bounds:
        raise InputError(
            f"{what} is not valid where an estimate may rest on a bound. Remove `model.bounds`, or "
            "do without it.",
            key,
        )


def _refuse_no_errors(settings: Settings, what: str, key: str | None) -> None:
    if settings.inference.covariance == "none":
        raise InputError(f"with `covariance: none` there are no {what}. Choose a covariance.", key)


def infer(solution: Solution) -> Inference:
    """Return the inference that the settings ask for."""
    settings = solution.training.recipe.settings
    _check_likelihood(settings, solution.problem.family.likelihood)
    _check_information(solution)
    estimated = estimate_covariance(solution)
    covariance, notes = estimated.covariance, estimated.notes
    intervals = p_values = None
    default = "profile" if solution.optimum.firth and _can_profile(solution) else "wald"
    if (settings.inference.intervals or default) == "profile":
        intervals, p_values = _profile(solution)
        notes = notes + _unprofiled_notes(solution, intervals)
    overall = _overall_test(solution, covariance)
    return Inference(covariance, intervals, p_values, overall, notes, _tables(solution, estimated))


def _can_profile(solution: Solution) -> bool:
    settings = solution.training.recipe.settings
    informed = solution.optimum.hessian is not None
    return informed and trusts_likelihood(settings) and not settings.model.bounds


def _finite_entries(solution: Solution) -> Array:
    free, limit = solution.problem.free, solution.optimum.limit
    return free[~limit.infinite[free]] if limit else free


def _inner_entries(solution: Solution) -> Array:
    return np.setdiff1d(_finite_entries(solution), solution.optimum.at_bound)


def _profile(solution: Solution) -> tuple[Array, Array | None]:
    """Return profile limits, and under Firth's penalty the p-values that agree with them."""
    profile, size = Profile(solution.optimum), solution.problem.basis.size
    z = normal_quantile(solution.training.recipe.settings.inference.level)
    intervals, ratios = np.full((size, 2), np.nan), np.full(size, np.nan)
    entries = _inner_entries(solution)
    intervals[entries] = profile.limits(profile.functions[entries], z)
    if not solution.optimum.firth:
        return intervals, None
    ratios[entries] = profile.ratios(profile.functions[entries])
    return intervals, chdtrc(1, ratios)


def _unprofiled_notes(solution: Solution, intervals: Array) -> list[Note]:
    entries = _inner_entries(solution)
    if not (terms := solution.describe(entries[np.isnan(intervals[entries]).any(axis=1)])):
        return []
    message = (
        f"A profile limit of {listing(terms)} is left empty, since the likelihood could not be "
        "followed that far."
    )
    return [Note(kind="profile", message=message, terms=terms)]


def _overall_test(
    solution: Solution, covariance: Covariance | None
) -> tuple[str, float | None] | None:
    """Return the test of all slopes, where the plain likelihood ratio would not be valid."""
    optimum, settings = solution.optimum, solution.training.recipe.settings
    plain = settings.inference.covariance in ("model", "none") and not is_sampled(settings)
    if plain and not optimum.firth:
        return None
    slopes, statistic = entries_of(solution, solution.training.encoder.terms), np.nan
    if not plain:
        statistic = wald_test(solution, covariance, selection(solution, slopes)).statistic
    elif _can_profile(solution):
        profile = Profile(optimum)
        statistic = profile.ratio(profile.functions[slopes])
    return PENALISED_RATIO if plain else WALD, None if np.isnan(statistic) else statistic


def _tables(solution: Solution, estimated: CovarianceEstimate) -> dict[str, ResultTable]:
    chosen, covariance = solution.training.recipe.settings.inference, estimated.covariance
    tables: dict[str, ResultTable] = {}
    if chosen.contrasts:
        tables["contrasts"] = _coefficients(solution, covariance).table(
            chosen.contrasts, chosen.level
        )
    if chosen.effects:
        tables |= Effects.of(solution, covariance).tables()
    if chosen.term_tests:
        tables["term_tests"] = term_tests(solution, covariance)
    if chosen.diagnostics:
        tables["variance_inflation"] = variance_inflation(solution)
        tables["influential_rows"] = influential_rows(solution)
    if estimated.lost_draws is not None:
        free, (classes, terms) = solution.problem.free, solution.labels
        tables["bootstrap"] = {
            "class": [classes[entry] for entry in free],
            "term": [terms[entry] for entry in free],
            "lost_draws": estimated.lost_draws[free].tolist(),
        }
    return tables


def _coefficients(solution: Solution, covariance: Covariance | None) -> Coefficients:
    entries, basis = solution.entries, solution.problem.basis
    finite = np.isin(entries, _finite_entries(solution))
    classes, terms = (np.array(labels, object)[entries].tolist() for labels in solution.labels)
    if covariance:
        covariance = covariance.take(entries, np.isin(entries, solution.optimum.at_bound))
    return Coefficients(
        coefficient_names(classes, terms),
        np.where(finite, solution.optimum.estimates[entries], np.nan),
        covariance,
        np.isin(
            columns_of(entries, basis.family, basis.width),
            solution.training.encoder.supervised_columns,
        ),
    )
