"""The tests of proportional odds that suit a fit: score tests, or else Wald tests of larger fits."""

import numpy as np

from jaxlogit.design.encoder import Term
from jaxlogit.errors import ConvergenceError, InputError
from jaxlogit.inference.hypotheses.proportional_odds import (
    ALL_TERMS,
    PROPORTIONAL_ODDS,
    has_score_test,
    odds_test_table,
    proportional_terms,
    score_tests,
)
from jaxlogit.inference.hypotheses.term_tests import LEARNED
from jaxlogit.inference.result import FitResult
from jaxlogit.inference.wald import WALD, HypothesisTest
from jaxlogit.likelihoods.partial_odds import NON_PROPORTIONAL, partial_odds_of
from jaxlogit.model.refitting import refitted, with_keys
from jaxlogit.records import ResultTable
from jaxlogit.settings.conflicts import check_tests_allowed
from jaxlogit.training.training import Training


def _wald_test(training: Training, terms: list[Term]) -> HypothesisTest:
    """Give the terms a coefficient at each cutpoint, and test that those are equal."""
    columns = np.concatenate([term.positions for term in terms])
    df = len(columns) * (training.family.n_classes - 2)
    if np.isin(columns, training.encoder.supervised_columns).any():
        return HypothesisTest.impossible(WALD, df, LEARNED)
    names = [*training.settings.model.non_proportional, *(term.name for term in terms)]
    try:
        larger = refitted(with_keys(training, non_proportional=names))
    except (ConvergenceError, InputError) as error:
        if isinstance(error, InputError) and error.key != NON_PROPORTIONAL:
            raise
        return HypothesisTest.impossible(WALD, df, "the larger model has no single maximum")
    layout, estimates = larger.scorer.layout, larger.estimates
    status = np.full(layout.size, "aliased", object)
    status[estimates.indices] = estimates.status
    indices = layout.coefficients(np.arange(layout.size))[1:, columns]
    indices = indices[:, status[indices[0]] != "aliased"]
    if estimates.covariance is None or (status[indices] != "ok").any():
        return HypothesisTest.impossible(WALD, df, "a coefficient has no standard error")
    picked = (indices[..., None] == np.arange(layout.size)).astype(float)
    steps = np.diff(picked, axis=0).reshape(-1, layout.size)
    return estimates.covariance.wald_test(steps, steps @ larger.scorer.estimates)


def proportional_odds_tests(result: FitResult) -> ResultTable:
    if PROPORTIONAL_ODDS in result.tables:
        return result.tables[PROPORTIONAL_ODDS]
    family, settings = result.scorer.family, result.settings
    try:
        partial_odds_of(family.likelihood, family.n_classes, ["any"])
    except InputError:
        raise InputError(
            "this tests an ordinal model of three or more classes. Fit with `likelihood: ordinal`."
        ) from None
    check_tests_allowed(settings)
    if (
        result.scorer.recipe.random_terms
        or result.scorer.recipe.absorbed
        or settings.model.segments
    ):
        raise InputError(
            "the test needs a model whose terms vary by cutpoint, which does not go with random "
            "effects, segments or absorbed factors. Leave those out, and set `inference.cluster`."
        )
    if not (terms := proportional_terms(result)):
        raise InputError("the model has no term whose odds are proportional, so none to test.")
    if has_score_test(result):
        return score_tests(result)
    training = result.training_rows()
    tests = {term.name: _wald_test(training, [term]) for term in terms}
    return odds_test_table(
        tests | ({ALL_TERMS: _wald_test(training, terms)} if len(terms) > 1 else {})
    )
