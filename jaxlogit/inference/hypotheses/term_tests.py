"""Tests of whole terms. Each is of type II: made in the model that lacks the terms containing it."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import Term
from jaxlogit.estimation.optimum import find_optimum
from jaxlogit.inference.covariance.estimators import (
    estimate_covariance,
    estimator_of,
    require_information,
)
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.profile import Profile
from jaxlogit.inference.random.likelihood_ratios import variance_tests
from jaxlogit.inference.wald import PENALISED_RATIO, RATIO, WALD, HypothesisTest
from jaxlogit.records import ResultTable
from jaxlogit.settings import Settings, SolverSettings
from jaxlogit.solvers.result import Status
from jaxlogit.training.solution import Solution

Terms = frozenset[Term]
LEARNED = "its values were learned from the outcome"
_NO_FIT = "a model with fewer terms has no single maximum, or it was not found"


def estimated_indices(solution: Solution, terms: Iterable[Term]) -> Array:
    """Return the parameters of `terms`, in any class, that are not aliased."""
    columns = [column for term in terms for column in term.positions.tolist()]
    return np.intersect1d(solution.problem.layout.indices_of(columns), solution.problem.free)


def tests_by_ratio(settings: Settings) -> bool:
    """Say whether likelihood ratios are valid tests. They share any bias that was corrected."""
    return estimator_of(settings).trusts_likelihood and not settings.model.bias_correction


def term_label(term: Term) -> str:
    return f"{term.name} ({term.predictor})" if term.predictor else term.name


def wald_test(
    solution: Solution, covariance: Covariance | None, functions: Array
) -> HypothesisTest:
    """Test that linear functions of the whole vector are 0."""
    if covariance is None:
        return HypothesisTest.impossible(WALD, len(functions), "there are no standard errors")
    if functions[:, solution.is_separated].any():
        return HypothesisTest.impossible(WALD, len(functions), "a coefficient is separated")
    return covariance.wald_test(functions, functions @ solution.optimum.estimates)


def _wald_test_of_terms(
    solution: Solution, covariance: Covariance | None, terms: Iterable[Term]
) -> HypothesisTest:
    picking = estimated_indices(solution, terms)[:, None] == np.arange(solution.problem.layout.size)
    return wald_test(solution, covariance, picking.astype(float))


def overall_test(solution: Solution, covariance: Covariance | None) -> HypothesisTest | None:
    """Return the test of all slopes, where the plain likelihood ratio would not be valid."""
    optimum, settings, encoder = solution.optimum, solution.settings, solution.training.encoder
    if solution.training.learned.any():
        return HypothesisTest.impossible(RATIO, 0, LEARNED)
    if not tests_by_ratio(settings) or solution.training.family.is_latent:
        return _wald_test_of_terms(solution, covariance, encoder.terms)
    if not optimum.firth:
        return None
    if covariance is None or settings.model.bounds:
        return HypothesisTest.impossible(PENALISED_RATIO, 0, "no profile is valid or wanted")
    profile, slopes = Profile(optimum), estimated_indices(solution, encoder.terms)
    return HypothesisTest.of(PENALISED_RATIO, len(slopes), profile.ratio(profile.functions[slopes]))


def fit_without(solution: Solution, without: Terms) -> Solution:
    """Return the fit of the same rows with some terms left out."""
    if not without:
        return solution
    used = solution.problem.used.copy()
    for term in without:
        used[:, term.positions] = False
    problem = solution.problem.restricted(used)
    optimum = find_optimum(problem, SolverSettings(), firth=solution.optimum.firth)
    return Solution(solution.training, problem, optimum)


class _Tester:
    """Fits the smaller models that the tests compare, each of them once."""

    def __init__(self, solution: Solution, covariance: Covariance | None) -> None:
        self.solution, self.covariance = solution, covariance
        self.refit, self.loss = cache(partial(fit_without, solution)), cache(self._loss)
        self.covariance_without = cache(
            lambda terms: estimate_covariance(self.refit(terms)).covariance
        )

    @cached_property
    def profile(self) -> Profile:
        return Profile(self.solution.optimum)

    def test(self, term: Term, containing: Terms) -> HypothesisTest:
        trusted = tests_by_ratio(self.solution.settings)
        test = self._by_ratio(term, containing) if trusted else self._by_wald(term, containing)
        if np.isin(term.positions, self.solution.training.encoder.supervised_columns).any():
            return HypothesisTest.impossible(test.kind, test.df, LEARNED)
        return test

    def _by_ratio(self, term: Term, containing: Terms) -> HypothesisTest:
        kind = PENALISED_RATIO if self.solution.optimum.firth else RATIO
        rank_with, loss_with = self.loss(containing)
        rank_without, loss_without = self.loss(containing | {term})
        if np.isnan(loss_without - loss_with):
            return HypothesisTest.impossible(kind, rank_with - rank_without, _NO_FIT)
        return HypothesisTest.of(kind, rank_with - rank_without, max(loss_without - loss_with, 0.0))

    def _by_wald(self, term: Term, containing: Terms) -> HypothesisTest:
        larger = self.refit(containing)
        if larger.optimum.status != Status.CONVERGED:
            return HypothesisTest.impossible(WALD, len(estimated_indices(larger, [term])), _NO_FIT)
        covariance = self.covariance_without(containing) if containing else self.covariance
        return _wald_test_of_terms(larger, covariance, [term])

    def _loss(self, without: Terms) -> tuple[int, float]:
        """Return the rank of the model without some terms, and its rise in deviance."""
        problem, optimum = self.solution.problem, self.solution.optimum
        # A smaller model may regain aliased columns and separated rows, and so needs its own fit.
        if optimum.firth or not (problem.aliased or optimum.limit or problem.family.is_latent):
            indices = estimated_indices(self.solution, without)
            ratio = self.profile.ratio(self.profile.functions[indices])
            if optimum.firth or not np.isnan(ratio):
                return len(problem.free) - len(indices), ratio
        if np.isin(estimated_indices(self.solution, without), problem.layout.lognormal_means).any():
            return len(problem.free) - 1, np.nan  # such a coefficient is never zero
        smaller = self.refit(without)
        rise = 2 * (optimum.log_likelihood - smaller.optimum.log_likelihood)
        converged = smaller.optimum.status == Status.CONVERGED
        return len(smaller.problem.free), rise if converged else np.nan


def term_tests(solution: Solution, covariance: Covariance | None) -> ResultTable:
    """Return the columns of `term_tests.csv`."""
    require_information(solution)
    terms, tester = solution.training.encoder.terms, _Tester(solution, covariance)
    tests = [tester.test(term, others) for term, others in containing_terms(terms).items()]
    of_variances = {}
    if solution.training.random:
        of_variances = variance_tests(solution, tests_by_ratio(solution.settings))
    tests += of_variances.values()
    table = tests_table(terms, tests, [covariance.df if covariance else None] * len(tests))
    table["term"] += of_variances
    return table


def containing_terms(terms: Sequence[Term]) -> dict[Term, Terms]:
    """Return, for each term, the interactions that it is a part of."""
    interactions = [(term, set(term.factors)) for term in terms if len(term.factors) > 1]
    return {
        term: frozenset(
            other
            for other, factors in interactions
            if other.predictor == term.predictor and factors > set(term.factors)
        )
        for term in terms
    }


def tests_table(
    terms: Sequence[Term], tests: list[HypothesisTest], denominators: list[float | None]
) -> ResultTable:
    table: ResultTable = {
        "term": list(map(term_label, terms)),
        "df": [test.df for test in tests],
        "statistic": [test.statistic for test in tests],
        "p_value": [test.p_value for test in tests],
        "test": [test.kind for test in tests],
    }
    if any(denominators):
        table["df_denominator"] = [df or np.nan for df in denominators]
    if any(test.reason for test in tests):
        table["reason"] = [test.reason for test in tests]
    return table
