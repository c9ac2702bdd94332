"""Whether an ordinal model's odds are proportional, and whether cutpoints that vary cross."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import Term
from jaxlogit.design.matrix import Observations
from jaxlogit.errors import InputError, counted, listing
from jaxlogit.inference.covariance.estimators import estimator_of
from jaxlogit.inference.hypotheses.nested import dense_matrix
from jaxlogit.inference.hypotheses.term_tests import LEARNED
from jaxlogit.inference.result import FitResult
from jaxlogit.inference.wald import HypothesisTest
from jaxlogit.likelihoods import ordinal
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.partial_odds import NON_PROPORTIONAL, row_cutpoints
from jaxlogit.records import Note, ResultTable
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.table import Table
from jaxlogit.training.solution import Solution
from jaxlogit.training.training import Training

PROPORTIONAL_ODDS = "proportional_odds"
SCORE, ALL_TERMS = "score", "(all)"
_MOST_PARAMETERS = 1500
_BLOCK_CELLS = 2**17
# A direction that keeps less of its information than this has none but rounding.
_UNINFORMED = 1e-10
_CROSSED = 1e-7
_IMPOSSIBLE = 1e-300


def proportional_terms(result: FitResult) -> list[Term]:
    """Return the terms that have one coefficient for all cutpoints."""
    layout, indices = result.scorer.layout, result.estimates.indices
    common = set(layout.column[indices[layout.predictor[indices] == 0]].tolist())
    return [term for term in result.scorer.encoder.terms if common.issuperset(term.positions)]


def has_score_test(result: FitResult) -> bool:
    """Say whether the fit is the maximum of a plain ordinal likelihood that is taken to be true."""
    settings, family = result.settings, result.scorer.family
    plain = Family(ordinal, family.n_classes, partial_odds=family.partial_odds)
    if family != plain or family.n_classes < 3 or result.estimates.covariance is None:
        return False
    if result.scorer.recipe.absorbed or settings.model.segments or settings.model.select:
        return False
    trusted = estimator_of(settings).trusts_likelihood and result.estimates.df is None
    free = not (settings.model.penalty or settings.model.bounds or result.statistics.separated)
    size = (family.n_classes - 1) * result.scorer.layout.width
    return trusted and free and size <= _MOST_PARAMETERS and bool(proportional_terms(result))


def _block_sums(scorer: Scorer, origin: Array, rows: Observations) -> tuple[Array, Array, Array]:
    """Return the score and the information of a model in which every column varies by cutpoint.

    A class informs only the two cutpoints beside it, so the information is block tridiagonal. They
    come as (cutpoints, width), the diagonal blocks, and the blocks beside those. The information is
    the expected one: with the observed, a rare level makes the test reject too often.
    """
    family = scorer.family
    z = scorer.layout.row_inputs(rows.design, scorer.estimates)
    log_odds = row_cutpoints(z, family.n_predictors, family.cutpoints)
    if rows.offset is not None:
        log_odds -= rows.offset
    below, above = expit(log_odds), expit(-log_odds)
    density = below * above
    # F(b) - F(a) = F(b) F(-a) (1 - exp(a - b)), which loses no digits in either tail.
    between = below[1:] * above[:-1] * -np.expm1(-np.diff(log_odds, axis=0))
    chances = np.vstack([below[:1], between, above[-1:]])
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    # A class whose cutpoints cross cannot occur, and so tells nothing.
    inverse = np.divide(weights, chances, out=np.zeros_like(chances), where=chances > _IMPOSSIBLE)
    observed = inverse * (rows.y == np.arange(family.n_classes)[:, None])
    x = dense_matrix(rows.design) - origin
    diagonal = _grams(x, density**2 * (inverse[:-1] + inverse[1:]))
    beside = -_grams(x, density[:-1] * density[1:] * inverse[1:-1])
    return (density * (observed[:-1] - observed[1:])) @ x, diagonal, beside


def _grams(x: Array, weights: Array) -> Array:
    """Return X'WX for each row of weights."""
    scaled = (x * root[:, None] for root in np.sqrt(weights))
    return np.array([part.T @ part for part in scaled])


def _score_and_information(training: Training, scorer: Scorer) -> tuple[Array, Array]:
    batches, width = training.batches, scorer.layout.width
    # Columns are measured from one row's values, so that a large mean costs no digits.
    first_row = dense_matrix(training.observe(next(batches[0].slices(1))).design)[0]
    origin = batches.holding([first_row]).collect(np.array)[0]
    origin[0] = 0.0

    def of_batch(batch: Table) -> tuple[Array, ...]:
        rows, size = training.observe(batch), max(256, _BLOCK_CELLS // width)
        blocks = (rows.take(slice(start, start + size)) for start in range(0, len(rows), size))
        sums = map(partial(_block_sums, scorer, origin), blocks)
        total = next(sums)
        for more in sums:
            total = tuple(map(np.add, total, more))  # type: ignore[assignment]
        return total

    score, diagonal, beside = batches.sum(of_batch)
    above = np.pad(block_diag(*beside), [(0, width), (width, 0)])
    return score.ravel(), block_diag(*diagonal) + above + above.T


def score_tests(result: FitResult) -> ResultTable:
    """Test each term against one with a coefficient at each cutpoint, and then all of them at once.

    Score tests need only the fit that there is, and so one pass over the rows.
    """
    if not has_score_test(result):
        raise InputError("this model has no score test of proportional odds.")
    scorer, estimates = result.scorer, result.estimates
    layout, n_cutpoints = scorer.layout, scorer.family.n_classes - 1
    score, information = _score_and_information(result.training_rows(), scorer)
    places = np.arange(len(score)).reshape(n_cutpoints, layout.width)
    fitted = estimates.indices[estimates.status == "ok"]
    common = layout.column[fitted[layout.predictor[fitted] == 0]]
    varying = np.unique(layout.column[fitted[layout.predictor[fitted] != 0]])
    identity = np.eye(len(score))
    model = np.vstack(
        [identity[places[:, common]].sum(axis=0), identity[places[:, varying].ravel()]]
    )
    # What is left of the score and of the information once the model's own parameters are fitted.
    lengths = np.sqrt(np.einsum("ij,ij->i", model @ information, model))
    model /= lengths[:, None]
    cross = model @ information
    explained = np.linalg.solve(cross @ model.T, cross).T
    left, efficient = information - explained @ cross, score - explained @ (model @ score)

    def test(terms: list[Term]) -> HypothesisTest:
        columns = np.intersect1d(np.concatenate([term.positions for term in terms]), common)
        added = places[1:, columns].ravel()
        if np.isin(columns, scorer.encoder.supervised_columns).any():
            return HypothesisTest.impossible(SCORE, len(added), LEARNED)
        scale = np.sqrt(np.maximum(information.diagonal()[added], np.finfo(float).tiny))
        values, vectors = np.linalg.eigh(left[np.ix_(added, added)] / scale / scale[:, None])
        informed = values > _UNINFORMED
        parts = (efficient[added] / scale) @ vectors[:, informed]
        return HypothesisTest.of(SCORE, informed.sum(), (parts**2 / values[informed]).sum())

    terms = proportional_terms(result)
    tests = {term.name: test([term]) for term in terms}
    return odds_test_table(tests | ({ALL_TERMS: test(terms)} if len(terms) > 1 else {}))


def odds_test_table(tests: dict[str, HypothesisTest]) -> ResultTable:
    """Return the columns of `proportional_odds.csv`, which are those of the tests of terms."""
    table: ResultTable = {"term": list(tests)}
    for column, field in (("df",) * 2, ("statistic",) * 2, ("p_value",) * 2, ("test", "kind")):
        table[column] = [getattr(test, field) for test in tests.values()]
    if any(test.df_denominator for test in tests.values()):
        table["df_denominator"] = [test.df_denominator or np.nan for test in tests.values()]
    if any(test.reason for test in tests.values()):
        table["reason"] = [test.reason for test in tests.values()]
    return table


def crossing_notes(solution: Solution, scorer: Scorer) -> Iterator[Note]:
    """Count the fitted rows whose cutpoints cross, and refuse a separated fit in which any do."""
    training, family = solution.training, scorer.family
    if not family.partial_odds:
        return

    def steps(rows: Observations, vector: Array) -> Array:
        z = scorer.layout.row_inputs(rows.design, vector)
        return np.diff(row_cutpoints(z, family.n_predictors, family.cutpoints), axis=0)

    def crossed(rows: Observations) -> int:
        gaps = steps(rows, scorer.estimates)
        if (
            scorer.direction is not None
        ):  # where a cutpoint is infinite, its finite part says nothing
            along = steps(rows, scorer.direction)
            gaps = np.where(np.abs(along) > _CROSSED, along, gaps)
        return int(np.count_nonzero((gaps < -_CROSSED).any(axis=0)))

    if not (count := solution.problem.batches.sum(crossed)):
        return
    if scorer.direction is not None:
        slopes = np.flatnonzero(solution.is_separated & scorer.layout.is_slope)
        raise InputError(
            f"{listing(training.describe(slopes), 4)} cannot be estimated: some rows have none of a "
            "class, and the cutpoints then cross. Merge that class "
            "with a neighbour, pool rare levels, or keep the term proportional.",
            NON_PROPORTIONAL,
        )
    terms = training.settings.model.non_proportional
    message = (
        f"The cutpoints cross in {counted(count, 'fitted row')}, where the model would give a class "
        "a negative probability. Predictions put such cutpoints back in order. If that is more than "
        f"a few extreme rows, merge classes, or keep {listing(terms)} proportional."
    )
    yield Note(kind="crossing", message=message, terms=terms, n_rows=count)
