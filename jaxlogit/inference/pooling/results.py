"""Makes one result of the fits of all imputed copies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxlogit.design.recipe import Recipe
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.pooling.covariance import D1, pooled_covariance
from jaxlogit.inference.pooling.hypotheses import pooled_test
from jaxlogit.inference.pooling.tables import complete_df, pooled_table
from jaxlogit.inference.result import FitResult
from jaxlogit.inference.wald import HypothesisTest
from jaxlogit.records import Note, ResultTable, Statistics

_OF_THE_FIRST_COPY = ("trace", "survey", "replicates")
_AVERAGED = ("log_likelihood", "null_log_likelihood", "deviance", "null_deviance", "pseudo_r2")


def pooled_estimates(copies: Sequence[FitResult]) -> Estimates:
    """The copies must agree on which parameters are aliased, separated or at a bound."""
    each, covariance = [copy.estimates for copy in copies], None
    if covariances := [estimates.covariance for estimates in each if estimates.covariance]:
        vectors = [copy.scorer.estimates for copy in copies]
        covariance = pooled_covariance(vectors, covariances, complete_df(copies))
    with np.errstate(invalid="ignore"):
        values = np.mean([estimates.values for estimates in each], axis=0)
    withheld = np.any([estimates.withheld for estimates in each], axis=0)
    return replace(each[0], values=values, withheld=withheld, covariance=covariance)


def pooled_result(recipe: Recipe, copies: dict[str, FitResult]) -> FitResult:
    """`recipe` has the user's own settings. The pooled model predicts with the mean coefficients."""
    fits = list(copies.values())
    vector = np.mean([fit.scorer.estimates for fit in fits], axis=0)
    scorer = replace(fits[0].scorer, recipe=recipe, estimates=vector)
    estimates = pooled_estimates(fits)
    slopes = [column for term in scorer.encoder.terms for column in term.positions.tolist()]
    test = pooled_test(scorer, estimates, slopes)
    statistics, notes = _statistics([fit.statistics for fit in fits], test), _notes(copies)
    bare = tuple(replace(fit, tables={}, notes=()) for fit in fits)
    return FitResult(
        scorer,
        estimates,
        statistics,
        notes,
        _tables(fits),
        copies=bare,
    )


def _tables(fits: list[FitResult]) -> dict[str, ResultTable]:
    tables = {}
    for name, table in fits[0].tables.items():
        if name in _OF_THE_FIRST_COPY:
            tables[name] = table
        elif any(column.endswith("_high") for column in table):
            tables[name] = pooled_table([fit.tables[name] for fit in fits], fits)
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


def _notes(copies: dict[str, FitResult]) -> tuple[Note, ...]:
    """Return each note once, and name the imputation of one that the first did not have."""
    notes: dict[tuple[str, ...], Note] = {}
    for number, (name, fit) in enumerate(copies.items()):
        for note in fit.notes:
            message = f"In imputation {name}: {note.message}" if number else note.message
            notes.setdefault((note.kind, *note.terms), note.model_copy(update={"message": message}))
    return tuple(notes.values())
