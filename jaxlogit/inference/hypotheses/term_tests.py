"""Type II tests: each term is tested in the model that lacks the terms containing it."""

from functools import cache

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import Term
from jaxlogit.estimation.optimum import find_optimum
from jaxlogit.inference.covariance.estimators import (
    estimate_covariance,
    require_information,
    trusts_likelihood,
)
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.hypotheses.wald import PENALISED_RATIO, RATIO, WALD, HypothesisTest
from jaxlogit.inference.profile import Profile
from jaxlogit.records import ResultTable
from jaxlogit.settings import SolverSettings
from jaxlogit.solvers.result import Status
from jaxlogit.training.solution import Solution

Terms = frozenset[Term]


def entries_of(solution: Solution, terms: Terms | list[Term]) -> Array:
    """Return the estimated entries of the whole vector that belong to `terms`, in any class."""
    problem = solution.problem
    chosen = np.zeros(problem.basis.width, bool)
    for term in terms:
        chosen[term.positions] = True
    slopes = problem.free[problem.free < problem.basis.n_coefficients]
    return slopes[chosen[slopes % problem.basis.width]]


def selection(solution: Solution, entries: Array) -> Array:
    """Return the linear functions that pick `entries` from the whole vector."""
    return (entries[:, None] == np.arange(solution.problem.basis.size)) * 1.0


def term_label(term: Term) -> str:
    return f"{term.name} ({term.predictor})" if term.predictor else term.name


def wald_test(
    solution: Solution, covariance: Covariance | None, functions: Array
) -> HypothesisTest:
    """Test that linear functions of the whole vector are 0. None may use a separated entry."""
    optimum, statistic = solution.optimum, np.nan
    if covariance and not (optimum.limit and functions[:, optimum.limit.infinite].any()):
        statistic = covariance.wald(functions, functions @ optimum.estimates)
    training = solution.training
    if "cluster" in training.recipe.roles and len(functions) >= len(training.clusters[0]):
        statistic = np.nan  # the covariance has a lower rank, whatever rounding says
    return HypothesisTest.of(WALD, len(functions), statistic)


class _Tester:
    """Fits the smaller models that the tests compare, each of them once."""

    def __init__(self, solution: Solution, covariance: Covariance | None) -> None:
        self.solution, self.covariance = solution, covariance
        self.profile = Profile(solution.optimum)
        self.refit, self.fall = cache(self._refit), cache(self._fall)
        self.covariance_without = cache(
            lambda terms: estimate_covariance(self.refit(terms)).covariance
        )

    def test(self, term: Term, containing: Terms) -> HypothesisTest:
        if trusts_likelihood(self.solution.training.recipe.settings):
            (rank, fall), (less, more) = self.fall(containing), self.fall(containing | {term})
            kind = PENALISED_RATIO if self.solution.optimum.firth else RATIO
            return HypothesisTest.of(kind, rank - less, np.maximum(more - fall, 0.0))
        larger = self.refit(containing)
        covariance = self.covariance_without(containing) if containing else self.covariance
        if larger.optimum.status != Status.CONVERGED:
            covariance = None
        return wald_test(larger, covariance, selection(larger, entries_of(larger, [term])))

    def _refit(self, without: Terms) -> Solution:
        solution = self.solution
        if not without:
            return solution
        used = solution.problem.used.copy()
        for term in without:
            used[:, term.positions] = False
        problem = solution.problem.restricted(used)
        optimum = find_optimum(problem, SolverSettings(), firth=solution.optimum.firth)
        return Solution(solution.training, problem, optimum)

    def _fall(self, without: Terms) -> tuple[int, float]:
        """Return the rank of the model without some terms, and its rise in deviance."""
        problem, optimum = self.solution.problem, self.solution.optimum
        # A smaller model may regain aliased columns and separated rows, and so needs its own fit.
        if optimum.firth or not (problem.aliased or optimum.limit):
            entries = entries_of(self.solution, without)
            return len(problem.free) - len(entries), self.profile.ratio(
                self.profile.functions[entries]
            )
        smaller = self.refit(without)
        fall = 2 * (optimum.log_likelihood - smaller.optimum.log_likelihood)
        converged = smaller.optimum.status == Status.CONVERGED
        return len(smaller.problem.free), fall if converged else np.nan


def term_tests(solution: Solution, covariance: Covariance | None) -> ResultTable:
    """Return the columns of `term_tests.csv`."""
    require_information(solution)
    encoder, tester = solution.training.encoder, _Tester(solution, covariance)
    interactions = [(term, set(term.factors)) for term in encoder.terms if len(term.factors) > 1]
    tests = []
    for term in encoder.terms:
        containing = frozenset(
            other
            for other, factors in interactions
            if other.predictor == term.predictor and factors > set(term.factors)
        )
        test = tester.test(term, containing)
        if np.isin(term.positions, encoder.supervised_columns).any():
            test = HypothesisTest.of(test.kind, test.df, np.nan)
        tests.append(test)
    return {
        "term": list(map(term_label, encoder.terms)),
        "df": [test.df for test in tests],
        "statistic": [test.statistic for test in tests],
        "p_value": [test.p_value for test in tests],
        "test": [test.kind for test in tests],
    }
