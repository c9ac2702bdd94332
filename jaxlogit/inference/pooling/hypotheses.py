"""Joint tests in a pooled model: of terms, and against a smaller model."""

from collections.abc import Sequence

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, listing
from jaxlogit.inference.covariance.estimators import estimate_covariance
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.hypotheses import term_tests
from jaxlogit.inference.hypotheses.term_tests import Terms
from jaxlogit.inference.pooling.covariance import D1, pooled_covariance
from jaxlogit.inference.pooling.tables import complete_df
from jaxlogit.inference.result import FitResult
from jaxlogit.inference.wald import HypothesisTest
from jaxlogit.records import ResultTable
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.solvers.result import Status
from jaxlogit.training.solution import Solution


def pooled_test(scorer: Scorer, estimates: Estimates, columns: Sequence[int]) -> HypothesisTest:
    """Test that the coefficients of some columns of the design are all 0."""
    chosen = np.isin(estimates.indices, scorer.layout.indices_of(columns))
    chosen &= estimates.status != "aliased"
    if (estimates.status[chosen] == "separated").any():
        return HypothesisTest.impossible(D1, chosen.sum(), "a coefficient is separated")
    return _test(estimates.covariance, scorer.estimates, estimates.indices[chosen])


def _test(covariance: Covariance | None, vector: Array, indices: Array) -> HypothesisTest:
    if covariance is None:
        return HypothesisTest.impossible(D1, len(indices), "there are no standard errors")
    functions = (indices[:, None] == np.arange(len(vector))).astype(float)
    return covariance.wald_test(functions, vector[indices])


class _SmallerFits:
    """What tests need of the fits, one for each copy, of a model that lacks some terms."""

    def __init__(self) -> None:
        self.vectors: list[Array] = []
        self.covariances: list[Covariance] = []
        self.free: list[Array] = []
        self.lacking = np.zeros(0, int)
        """The parameters that have no finite estimate in some copy."""

    def add(self, solution: Solution) -> None:
        optimum, free = solution.optimum, solution.problem.free
        self.free.append(free)
        covariance = None
        if optimum.status == Status.CONVERGED:
            covariance = estimate_covariance(solution).covariance
        if covariance is None or not np.array_equal(free, self.free[0]):
            self.lacking = np.union1d(self.lacking, np.r_[free, self.free[0]])
            return
        self.lacking = np.union1d(self.lacking, np.flatnonzero(solution.is_separated))
        self.vectors.append(optimum.estimates)
        self.covariances.append(covariance.detached(solution.problem.is_collinear))

    def test(self, indices: Array, df: float) -> HypothesisTest:
        indices = np.intersect1d(indices, self.free[0])
        if np.isin(indices, self.lacking).any() or not self.vectors:
            reason = "in some imputation, a model with fewer terms has no estimate of it"
            return HypothesisTest.impossible(D1, len(indices), reason)
        covariance = pooled_covariance(self.vectors, self.covariances, df)
        return _test(covariance, np.mean(self.vectors, axis=0), indices)


def pooled_term_tests(result: FitResult) -> ResultTable:
    """Test each term by D1, in the model that lacks the terms containing it."""
    scorer, copies = result.scorer, result.copies
    containing = term_tests.containing_terms(scorer.encoder.terms)
    smaller: dict[Terms, _SmallerFits] = {t: _SmallerFits() for t in containing.values() if t}
    for copy in copies if smaller else ():
        solution = copy.solution()  # only one copy is packed at a time
        for without, fits in smaller.items():
            fits.add(term_tests.fit_without(solution, without))
    tests = []
    for term, without in containing.items():
        if without:
            fits, df = smaller[without], complete_df(copies)
            if copies[0].estimates.df is None:  # the rows have fewer coefficients to pay for
                df += result.statistics.n_coefficients - len(fits.free[0])
            tests.append(fits.test(scorer.layout.indices_of(term.positions.tolist()), df))
        else:
            tests.append(pooled_test(scorer, result.estimates, term.positions.tolist()))
    return term_tests.tests_table(scorer.encoder.terms, tests, [t.df_denominator for t in tests])


def pooled_nested_test(larger: FitResult, smaller: FitResult) -> HypothesisTest:
    """Test by D1 the columns that the larger model adds."""

    def traits(result: FitResult) -> dict[str, object]:
        statistics, outcome, recipe = result.statistics, result.scorer.outcome, result.scorer.recipe
        model = recipe.settings.model
        return {
            "numbers of imputations": len(result.copies),
            "numbers of fitted rows": statistics.n_rows,
            "likelihoods": (
                statistics.likelihood,
                model.group,
                model.nests,
                model.non_proportional,
            ),
            "offsets or penalties": (model.offset, model.penalty),
            "random terms": [(term.factor, term.formula.terms) for term in recipe.random_terms],
            "absorbed factors": [factor.name for factor in recipe.absorbed],
            "outcomes": (outcome, statistics.class_weights),
            "weights": model.weights,
        }

    ours, theirs = traits(larger), traits(smaller)
    if differing := [name for name in ours if ours[name] != theirs[name]]:
        raise InputError(
            f"the two models have different {differing[0]}, and pooled models are compared only by "
            "the terms that one adds. Fit both to the same imputations, alike in all else."
        )
    names, kept = larger.scorer.encoder.names, smaller.scorer.encoder.names
    own, other = (getattr(fit.scorer.encoder, "encodings", {}) for fit in (larger, smaller))
    lacking = [name for name in kept if name not in names]
    if lacking := lacking or [name for name in other if own.get(name) != other[name]]:
        raise InputError(
            f"pooled models are compared by the terms that one adds, and the larger one does not "
            f"have {listing(lacking)} as the smaller does. Write it as the smaller one plus terms."
        )
    added = [column for column, name in enumerate(names) if name not in kept]
    if not added:
        raise InputError("the two models have the same terms. Add a term to one of them.")
    return pooled_test(larger.scorer, larger.estimates, added)
