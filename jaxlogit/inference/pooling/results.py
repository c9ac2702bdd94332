"""Makes one result of the fits of all imputed copies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import listing
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.pooling.covariance import D1, pooled_covariance
from jaxlogit.inference.pooling.hypotheses import pooled_test
from jaxlogit.inference.pooling.scorers import pooled_scorer
from jaxlogit.inference.pooling.tables import complete_df, pooled_table
from jaxlogit.inference.random.components import level_table
from jaxlogit.inference.result import FitResult
from jaxlogit.inference.wald import HypothesisTest
from jaxlogit.records import Note, ResultTable, Statistics
from jaxlogit.scoring.latent.random_scorers import RandomScorer
from jaxlogit.scoring.scorer import Scorer

_OF_THE_FIRST_COPY = ("trace", "survey", "replicates")
_AVERAGED = ("log_likelihood", "null_log_likelihood", "deviance", "null_deviance", "pseudo_r2")


def _differ_in_status(copies: Sequence[FitResult]) -> Array:
    return np.any([copy.estimates.status != copies[0].estimates.status for copy in copies], axis=0)


def pooled_estimates(copies: Sequence[FitResult]) -> Estimates:
    """The copies must agree on which coefficients are aliased, separated or at a bound."""
    each, covariance = [copy.estimates for copy in copies], None
    if covariances := [estimates.covariance for estimates in each if estimates.covariance]:
        vectors = [copy.scorer.estimates for copy in copies]
        covariance = pooled_covariance(vectors, covariances, complete_df(copies))
    with np.errstate(invalid="ignore"):
        values = np.mean([estimates.values for estimates in each], axis=0)
    withheld = np.any([estimates.withheld for estimates in each], axis=0)
    # A random effect's variance may be zero in some copies only. Those give it no standard error.
    mixed = _differ_in_status(copies)
    values[mixed] = np.mean([copy.scorer.estimates for copy in copies], axis=0)[
        each[0].indices[mixed]
    ]
    status, withheld = np.where(mixed, "ok", each[0].status), withheld | mixed
    return replace(each[0], values=values, status=status, withheld=withheld, covariance=covariance)


def pooled_result(recipe: Recipe, copies: dict[str, FitResult]) -> FitResult:
    """`recipe` has the user's own settings. The pooled model predicts with the mean coefficients."""
    fits = list(copies.values())
    scorer = replace(pooled_scorer([fit.scorer for fit in fits]), recipe=recipe)
    estimates = pooled_estimates(fits)
    slopes = [column for term in scorer.encoder.terms for column in term.positions.tolist()]
    test = pooled_test(scorer, estimates, slopes)
    statistics = _statistics([fit.statistics for fit in fits], test)
    notes = (*_notes(copies), *_boundary_notes(fits))
    bare = tuple(replace(fit, tables={}, notes=()) for fit in fits)
    return FitResult(
        scorer,
        estimates,
        statistics,
        notes,
        _tables(fits, scorer),
        copies=bare,
    )


def _tables(fits: list[FitResult], scorer: Scorer) -> dict[str, ResultTable]:
    tables = {}
    for name, table in fits[0].tables.items():
        if name in _OF_THE_FIRST_COPY:
            tables[name] = table
        elif any(column.endswith("_high") for column in table):
            tables[name] = pooled_table([fit.tables[name] for fit in fits], fits)
    if isinstance(scorer, RandomScorer):
        tables["random_effects"] = level_table(scorer)
    return tables


def _statistics(each: list[Statistics], test: HypothesisTest) -> Statistics:
    """Likelihoods are averaged. They are not those of any data, so they give no AIC and no test."""

    def mean(values: list[float | None]) -> float | None:
        return None if None in values else float(np.mean(np.array(values)))

    first, tested = each[0], not np.isnan(test.statistic)
    averaged = (*_AVERAGED, "events_per_coefficient", "strength")
    update = {name: mean([getattr(one, name) for one in each]) for name in averaged}
    weights = {
        name: mean([one.class_weights[name] for one in each]) for name in first.class_weights
    }
    return first.model_copy(
        update=update
        | {
            "class_weights": weights,
            "aic": None,
            "bic": None,
            "n_nonzero": None,
            "test": D1,
            "lr_statistic": test.statistic if tested else None,
            "lr_p_value": test.p_value if tested else None,
            "df_denominator": test.df_denominator,
        }
    )


def _boundary_notes(fits: list[FitResult]) -> list[Note]:
    terms = np.array(fits[0].estimates.terms)[_differ_in_status(fits)].tolist()
    message = (
        f"There is no pooled standard error for {listing(terms)}: in some imputations the estimate "
        "is at the end of its range, where it has none."
    )
    return [Note(kind="bound_in_some", message=message, terms=terms)] if terms else []


def _subject(note: Note) -> tuple[str, ...]:
    return note.kind, *note.terms


def _notes(copies: dict[str, FitResult]) -> tuple[Note, ...]:
    """Return each note once, and name an imputation of one that not all of them have."""
    notes: dict[tuple[str, ...], Note] = {}
    common = set.intersection(*(set(map(_subject, fit.notes)) for fit in copies.values()))
    for name, fit in copies.items():
        for note in fit.notes:
            in_all = _subject(note) in common
            message = note.message if in_all else f"In imputation {name}: {note.message}"
            notes.setdefault(_subject(note), note.model_copy(update={"message": message}))
    return tuple(notes.values())
