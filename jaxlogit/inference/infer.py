"""From a solved problem to a fit's result, with the inference that the settings ask for."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from jaxlogit.arrays import Array
from jaxlogit.design.usable_rows import Dropped
from jaxlogit.errors import listing
from jaxlogit.estimation.random.fit import RandomOptimum
from jaxlogit.inference.absorbed.effects import rows_to_average
from jaxlogit.inference.covariance.estimators import (
    estimate_covariance,
    estimator_of,
    require_information,
)
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.diagnostics import influential_rows, variance_inflation
from jaxlogit.inference.effects.subgroups import Subgroups
from jaxlogit.inference.effects.tables import Effects
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.hypotheses.contrasts import Contrasts
from jaxlogit.inference.hypotheses.proportional_odds import crossing_notes
from jaxlogit.inference.hypotheses.term_tests import overall_test, term_tests
from jaxlogit.inference.notes import fit_notes, not_estimable_notes
from jaxlogit.inference.pooling.fits import pool_fits
from jaxlogit.inference.profile import Profile
from jaxlogit.inference.random.components import level_table, random_notes, variance_table
from jaxlogit.inference.random.likelihood_ratios import profile_limits
from jaxlogit.inference.random.segments import segment_notes, segment_tables
from jaxlogit.inference.result import FitResult
from jaxlogit.inference.solver_tables import solver_tables
from jaxlogit.inference.statistics import fit_statistics
from jaxlogit.inference.wald import critical_value
from jaxlogit.records import Note, ResultTable
from jaxlogit.scoring.fitted import scorer_of
from jaxlogit.scoring.latent.random_scorers import RandomScorer
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.training.separated_levels import separated_rows
from jaxlogit.training.solution import Solution


def infer(solution: Solution, dropped: Dropped) -> FitResult:
    if solution.training.copies:
        return pool_fits(solution, lambda of_copy: infer(of_copy, dropped))
    _require_information(solution)
    separated, estimated = separated_rows(solution), estimate_covariance(solution)
    scorer, covariance = scorer_of(solution, separated), estimated.covariance
    crossing = list(crossing_notes(solution, scorer))
    intervals, p_values, profile_notes = _profile(solution)
    estimates = _estimates(solution, covariance, intervals, p_values)
    tables = dict(_further_tables(solution, scorer, estimates, covariance))
    notes = (
        *fit_notes(solution, dropped, separated),
        *(random_notes(solution) if solution.training.random else ()),
        *(segment_notes(solution) if solution.training.segments else ()),
        *crossing,
        *estimated.notes,
        *profile_notes,
        *not_estimable_notes(tables),
    )
    return FitResult(
        scorer,
        estimates,
        fit_statistics(solution, overall_test(solution, covariance), estimates.df, dropped),
        notes,
        solver_tables(solution) | tables | estimated.tables,
        solution.training,
    )


def _require_information(solution: Solution) -> None:
    """Refuse what needs the information matrix, if the solver formed none."""
    chosen = solution.settings.inference
    wanted = [key for key in ("intervals", "term_tests", "diagnostics") if getattr(chosen, key)]
    wanted += [] if chosen.covariance in ("model", "none") else ["covariance"]
    wanted += ["survey"] if chosen.survey and chosen.covariance != "none" else []
    if wanted:
        require_information(solution, f"inference.{wanted[0]}")


def _wants_profile(solution: Solution) -> bool:
    """Say whether intervals are profile ones, as they are by default under Firth's penalty."""
    settings = solution.settings
    if settings.inference.intervals:
        return settings.inference.intervals == "profile"
    possible = solution.optimum.hessian is not None and not settings.model.bounds
    valid = estimator_of(settings).trusts_likelihood and settings.inference.covariance != "none"
    return solution.optimum.firth and possible and valid


def _profile(solution: Solution) -> tuple[Array | None, Array | None, list[Note]]:
    """Return any profile limits, under Firth's penalty their p-values, and a note on any gaps."""
    if not _wants_profile(solution):
        return None, None, []
    optimum, size = solution.optimum, solution.problem.layout.size
    indices = np.setdiff1d(solution.finite_indices, optimum.at_bound)
    indices = indices[~solution.training.learned[indices]]
    z = critical_value(solution.settings.inference.level)
    intervals, p_values = np.full((size, 2), np.nan), None
    if isinstance(optimum, RandomOptimum):
        intervals[indices] = profile_limits(optimum, indices, z)
    else:
        profile = Profile(optimum)
        intervals[indices] = profile.limits(profile.functions[indices], z)
    if optimum.firth:
        p_values = np.full(size, np.nan)
        p_values[indices] = chdtrc(1, profile.ratios(profile.functions[indices]))
    terms = solution.training.describe(indices[np.isnan(intervals[indices]).any(axis=1)])
    message = (
        f"A profile limit of {listing(terms)} is left empty, since the likelihood could not be "
        "followed that far."
    )
    return (
        intervals,
        p_values,
        [Note(kind="profile", message=message, terms=terms)] if terms else [],
    )


def _estimates(
    solution: Solution,
    covariance: Covariance | None,
    intervals: Array | None,
    p_values: Array | None,
) -> Estimates:
    optimum, problem, training = solution.optimum, solution.problem, solution.training
    values, status = optimum.estimates.copy(), np.full(problem.layout.size, "aliased", object)
    status[problem.free] = "ok"
    status[optimum.bound_parameters] = "bound"
    values[(status == "bound") & (problem.layout.ranges == -1) & (values == 0)] = np.nan
    values[status == "aliased"] = np.nan
    if limit := optimum.limit:
        signs = limit.signs[limit.infinite]
        status[limit.infinite] = "separated"
        values[limit.infinite] = np.where(signs == 0, np.nan, np.copysign(np.inf, signs))
    indices, (classes, terms) = training.reported, training.labels
    withheld = covariance.lacks_variance if covariance else np.zeros(len(values), bool)
    return Estimates(
        indices,
        [classes[index] for index in indices.tolist()],
        [terms[index] for index in indices.tolist()],
        values[indices],
        status[indices],
        problem.layout.has_odds_ratio[indices],
        training.learned[indices],
        withheld[indices],
        ~training.learned[indices],
        covariance.detached(problem.is_collinear) if covariance else None,
        None if intervals is None else intervals[indices],
        None if p_values is None else p_values[indices],
        problem.layout.ranges[indices] if training.random else None,
    )


def _further_tables(
    solution: Solution, scorer: Scorer, estimates: Estimates, covariance: Covariance | None
) -> Iterator[tuple[str, ResultTable]]:
    chosen, training = solution.settings.inference, solution.training
    if isinstance(scorer, RandomScorer):
        yield "random_effects", level_table(scorer)
        if components := variance_table(solution, estimates):
            yield "variance_components", components
    if training.segments:
        yield from segment_tables(solution, estimates).items()
    if chosen.contrasts:
        yield "contrasts", Contrasts(scorer, estimates).table(chosen.contrasts, chosen.level)
    if chosen.effects or chosen.by or chosen.at:
        effects = Effects.of(
            training, *rows_to_average(training, scorer, estimates, solution), "inference.effects"
        )
        yield from effects.tables().items()
        if chosen.by or chosen.at:
            yield from Subgroups(effects, chosen.by, chosen.at).run_tables().items()
    if chosen.term_tests:
        yield "term_tests", term_tests(solution, covariance)
    if chosen.diagnostics:
        yield "influential_rows", influential_rows(solution, "inference.diagnostics")
        yield "variance_inflation", variance_inflation(solution)
