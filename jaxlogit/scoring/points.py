"""Makes the points card of a fitted logit, and gives new rows their scores."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import FormulaEncoder, Term, Unseen
from jaxlogit.design.encodings import Supervised
from jaxlogit.errors import InputError, listing
from jaxlogit.likelihoods import logit
from jaxlogit.plain_data import plain_data
from jaxlogit.scoring.card import Card, CardVariable
from jaxlogit.scoring.portfolio import portfolio_weights
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.settings.scorecard import ScorecardSettings
from jaxlogit.tables.batches import merged
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.training.row_values import outcome_columns, row_weights
from jaxlogit.training.solution import Solution
from jaxlogit.training.training import Training

KEY = "scorecard"


@plain_data
class KeyedSums:
    """Sums of some amounts over the rows that share a whole number, such as a score."""

    def __init__(self, keys: Array, amounts: Array) -> None:
        """`amounts` has the shape (kinds, rows)."""
        places, self.keys = pd.factorize(keys, sort=True)
        self.sums = np.array([np.bincount(places, kind, len(self.keys)) for kind in amounts])

    def merge(self, other: "KeyedSums") -> None:
        both = KeyedSums(np.append(self.keys, other.keys), np.hstack([self.sums, other.sums]))
        self.keys, self.sums = both.keys, both.sums


def scores_per_point(settings: ScorecardSettings) -> float:
    """Return how finely scores are counted: in whole points, unless those double the odds too fast."""
    return 1.0 if settings.round else 10.0 ** max(0, np.ceil(np.log10(20 / settings.pdo)))


def class_amounts(scorer: Scorer, rows: Table) -> Array:
    """Return the weight of the non-events and of the events in each row, of shape (2, rows)."""
    recipe, scope = scorer.recipe, Scope(rows)
    y = scorer.outcome.observed(recipe, rows)
    counts = scorer.family.response.class_counts(y, outcome_columns(recipe, scope), 2)
    weights = row_weights(recipe, scope)
    return np.asarray(counts if weights is None else counts * weights, np.float64)


def variable_name(encoder: FormulaEncoder, factor: str) -> str:
    """Return a factor as a card names it: `region` for `C(region)`, unless both are terms."""
    column = encoder.recipe.factors[factor].expression.column
    return column if column and column not in encoder.recipe.factors else factor


def _unbinned_message(encoder: FormulaEncoder, unbinned: list[str]) -> str:
    advice = (
        'Set `encodings: {"*": {kind: woe, bins: optimal}}`, or give each `kind: bins` or `woe`.'
    )
    if with_entries := [name for name in unbinned if name in encoder.recipe.settings.encodings]:
        advice = (
            "Give each `{kind: woe, bins: optimal}` under `encodings`, which also puts missing "
            'values in a bin. `"*"` does not reach a column with an entry of its own, as '
            f"{with_entries[0]!r} has."
        )
    return f"a card gives points to bins, and there are none of {listing(unbinned)}. {advice}"


def check_card(training: Training) -> None:
    """Refuse a model whose log-odds are not a sum of one value for each variable's bin."""
    encoder = training.encoder
    if training.family.likelihood is not logit:
        raise InputError(
            "points are log-odds, so a card needs the logit of two classes, and this model is "
            f"{training.family.likelihood.name}. Fit a logit, or remove this.",
            KEY,
        )
    if not isinstance(encoder, FormulaEncoder):
        raise InputError("this needs named columns. Use `fit` with a formula.", KEY)
    if "offset" in training.recipe.roles:
        raise InputError("an offset has no bins to give points to. Remove one of the two.", KEY)
    if interactions := [term.name for term in encoder.terms if len(term.factors) > 1]:
        raise InputError(
            "a card gives points to one variable at a time, so it cannot hold "
            f"{listing(interactions)}. Derive a column of the combinations, or leave it out.",
            KEY,
        )
    if unbinned := [term.name for term in encoder.terms if term.name not in encoder.categories]:
        raise InputError(_unbinned_message(encoder, unbinned), KEY)
    if not encoder.terms:
        cause = "selection left no term" if training.selection else "the formula has no term"
        raise InputError(
            f"{cause}, so there is nothing to give points to. Add stronger predictors.", KEY
        )


def _log_odds(encoder: FormulaEncoder, term: Term, coefficients: Array) -> Array:
    """Return what each level adds to the log-odds, and last the average of that."""
    category, own = encoder.categories[term.name], coefficients[term.positions]
    if isinstance(category, Supervised):
        effects = own[0] * np.array(category.scores[0])
    elif len(own) < len(category.levels):
        effects = np.insert(own, category.reference, 0.0)
    else:
        effects = own
    return np.append(effects, np.average(effects, weights=category.weights))


def _graded(
    card: Card, scorer: Scorer, training: Training, exact: list[Array], settings: ScorecardSettings
) -> Card:
    """Return the card with its grades. `exact` has each variable's log-odds, with no rounding."""
    encoder, fineness = scorer.encoder, scores_per_point(settings)
    assert isinstance(encoder, FormulaEncoder)
    if isinstance(settings.grades, list):
        card = card.model_copy(update={"grade_limits": sorted(settings.grades, reverse=True)})

    def of_batch(batch: Table) -> KeyedSums:
        scope, (scores, log_odds) = Scope(batch), np.zeros((2, len(batch)))
        for variable, of_level in zip(card.variables, exact, strict=True):
            codes = encoder.codes(scope, variable.factor).astype(np.intp)
            scores += np.take(variable.points, codes)
            log_odds += of_level.take(codes)
        weights = portfolio_weights(scorer) @ class_amounts(scorer, batch)
        keys = card.grades(scores) if card.grade_limits else np.floor(scores * fineness)
        return KeyedSums(keys, np.array([weights, weights * expit(log_odds)]))

    found = training.batches.reduce(of_batch, merged)
    grades, limits = found.keys.astype(int), card.grade_limits
    if not limits:
        n_grades = settings.grades if isinstance(settings.grades, int) else 1
        limits = (_even_limits(found.keys, found.sums[0], n_grades) / fineness).tolist()
        card = card.model_copy(update={"grade_limits": limits})
        grades = card.grades(found.keys / fineness)
    weights, events = (np.bincount(grades - 1, sums, len(limits) + 1) for sums in found.sums)
    # A stated grade may have no training row. It then has the rate that its limit stands for.
    at_limits = np.array([*limits, limits[-1] if limits else settings.points])
    rates = expit((settings.points - at_limits) * np.log(2) / settings.pdo - np.log(settings.odds))
    np.divide(events, weights, out=rates, where=weights > 0)
    return card.model_copy(update={"grade_rates": rates.tolist()})


def _even_limits(scores: Array, weights: Array, n_grades: int) -> Array:
    """Return the rising `scores` that best divide the weight evenly, from the highest down."""
    if len(scores) < 2:
        return scores[:0]
    below = np.cumsum(weights)[:-1] / weights.sum()
    misses = np.abs(below - np.arange(1, n_grades)[:, None] / n_grades)
    return np.unique(scores[1:][misses.round(12).argmin(axis=1)])[::-1]


def with_card(scorer: Scorer, solution: Solution) -> Scorer:
    """Return the scorer with the card that the settings ask for, if they do."""
    training, encoder = solution.training, scorer.encoder
    if (settings := training.settings.scorecard) is None:
        return scorer
    check_card(training)
    assert isinstance(encoder, FormulaEncoder)
    if solution.is_separated.any():
        terms = listing(training.describe(np.flatnonzero(solution.is_separated)))
        raise InputError(
            f"the data are separated, so {terms} would have infinite points. Check that no column is "
            "known only after the outcome, or nearly repeats another. Then leave such terms out, by "
            "hand or with `select: aic`, or set `penalty: firth`.",
            KEY,
        )
    coefficients = scorer.layout.coefficients(scorer.estimates)[0]
    # Each variable takes an equal part of the intercept, so that a score is nothing but their sum.
    n_terms, per_log_odds = len(encoder.terms), settings.pdo / np.log(2)
    exact = [_log_odds(encoder, t, coefficients) + coefficients[0] / n_terms for t in encoder.terms]
    at_even_odds = (settings.points - per_log_odds * np.log(settings.odds)) / n_terms
    variables = []
    for term, log_odds in zip(encoder.terms, exact, strict=True):
        points = at_even_odds - per_log_odds * log_odds
        points = np.round(points) + 0.0 if settings.round else points
        best = points[np.flatnonzero(encoder.categories[term.name].weights)].max()
        name = variable_name(encoder, term.name)
        variables.append(
            CardVariable(factor=term.name, name=name, points=points.tolist(), best=best)
        )
    card = Card(variables=variables, rounded=settings.round, n_reasons=settings.reasons)
    if solution.problem.aliased.keys() <= set(encoder.supervised_columns):
        # A twin of another variable gives all its bins the same points, so every row has a score.
        scorer = replace(scorer, null_space=None)
    return replace(scorer, card=_graded(card, scorer, training, exact, settings))


def score_frame(
    scorer: Scorer, table: Table, probabilities: Array, unseen: Unseen = "error"
) -> pd.DataFrame:
    """Return `score`, `grade` and the reasons, which are empty where `probabilities` are."""
    if scorer.card is None:
        raise InputError("this model has no card. Fit it with `scorecard`, as in `{pdo: 20}`.")
    assert isinstance(scorer.encoder, FormulaEncoder)
    scored = ~np.isnan(probabilities[:, -1])
    points = scorer.card.points(scorer.encoder, Scope(table.take(scored)), unseen)
    return scorer.card.frame(points, scored)
