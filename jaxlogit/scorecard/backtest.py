"""How a card does on rows whose outcome is known: by grade, and at each cut-off."""

from dataclasses import dataclass
from functools import reduce
from itertools import count

import numpy as np
import pandas as pd
from scipy.special import betainc

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import FormulaEncoder
from jaxlogit.metrics.evaluation import Curves, Write
from jaxlogit.plain_data import plain_data
from jaxlogit.scoring.points import KeyedSums, class_amounts, score_frame, scores_per_point
from jaxlogit.scoring.portfolio import portfolio_weights
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.batches import Batches, merged
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table


@plain_data
@dataclass
class ScoreCounts:
    """Rows by score and by grade. Those of several folds merge, each scored by its own card."""

    by_score: KeyedSums
    """The non-events and the events of the portfolio."""
    by_grade: KeyedSums
    """Non-events, events and expected events: of the rows as they are, and then of the portfolio."""

    def merge(self, other: "ScoreCounts") -> None:
        self.by_score.merge(other.by_score)
        self.by_grade.merge(other.by_grade)


def count_scores(scorer: Scorer, batches: Batches[Table]) -> ScoreCounts | None:
    """Return the counts of complete rows, if the model has a card. Unseen levels get the average."""
    card, encoder, settings = scorer.card, scorer.encoder, scorer.recipe.settings.scorecard
    if card is None or settings is None:
        return None
    assert isinstance(encoder, FormulaEncoder)
    weights, rates = portfolio_weights(scorer), np.array(card.grade_rates)
    sample_rates = rates / (rates + (1 - rates) * weights[1])

    def of_batch(batch: Table) -> ScoreCounts:
        rows = scorer.estimable(batch, "average")
        scores = card.points(encoder, Scope(rows), "average").sum(axis=0)
        grades, own = card.grades(scores), class_amounts(scorer, rows)
        weighted = own * weights[:, None]
        expected = own.sum(axis=0) * sample_rates[grades - 1]
        weighted_expected = weighted.sum(axis=0) * rates[grades - 1]
        return ScoreCounts(
            KeyedSums(np.floor(scores * scores_per_point(settings)), weighted),
            KeyedSums(grades, np.vstack([own, expected, weighted, weighted_expected])),
        )

    def of_process(own: Batches[Table]) -> list[ScoreCounts]:
        return [own.reduce(of_batch, merged)] if own else []

    counts = batches.reduce_by_process(of_process, list.__add__)
    return reduce(merged, counts) if counts else None


def _cutoffs(by_score: KeyedSums, fineness: float) -> dict[str, Array]:
    """A row is approved if its score is at least the cut-off."""
    good, bad = by_score.sums[:, ::-1].cumsum(axis=1)[:, ::-1]
    declined_good, declined_bad = good[0] - good, bad[0] - bad
    with np.errstate(invalid="ignore"):
        return {
            "cutoff": by_score.keys / fineness,
            "approval_rate": (good + bad) / (good[0] + bad[0]),
            "bad_rate": bad / (good + bad),
            "declined_bad_rate": declined_bad / (declined_good + declined_bad),
            "bads_declined": declined_bad / bad[0],
        }


def _grades(by_grade: KeyedSums, scorer: Scorer, repeats: int) -> dict[str, Array]:
    assert scorer.card is not None
    good, bad, expected, weighted_good, weighted_bad, weighted_expected = by_grade.sums / repeats
    grades, rows, weights = by_grade.keys, good + bad, weighted_good + weighted_bad
    # The binomial chance of at least so many events. Sampling weights count none.
    p_values = np.where(bad > 0, betainc(np.maximum(bad, 1e-300), good + 1, expected / rows), 1.0)
    limits = np.array([*scorer.card.grade_limits, *[np.nan] * grades.max()])
    return {
        "grade": grades,
        "min_score": limits[grades - 1],
        "count": rows,
        "share": weights / weights.sum(),
        "events": bad,
        "expected_events": expected,
        "predicted_rate": weighted_expected / weights,
        "observed_rate": weighted_bad / weights,
        "p_value": np.where(scorer.recipe.settings.model.sampled, np.nan, p_values),
    }


def card_curves(scorer: Scorer, parts: list[ScoreCounts | None], repeats: int = 1) -> Curves:
    """Return the tables `grades` and `cutoffs` of rows that were each scored `repeats` times."""
    settings, counted = scorer.recipe.settings.scorecard, list(filter(None, parts))
    if settings is None or not counted:
        return {}
    counts, event = reduce(merged, counted), scorer.outcome.classes[-1]
    if not len(counts.by_grade.keys):
        return {}
    return {
        "grades": {event: _grades(counts.by_grade, scorer, repeats)},
        "cutoffs": {event: _cutoffs(counts.by_score, scores_per_point(settings))},
    }


def adding_scores(write: Write | None, scorer: Scorer, batches: Batches[Table]) -> Write | None:
    """Return `write` with the card's columns added to the predictions of each batch in turn."""
    if write is None or scorer.card is None:
        return write
    numbers = count()

    def with_scores(frame: pd.DataFrame) -> None:
        probabilities = frame[[f"p_{scorer.outcome.classes[-1]}"]].to_numpy()
        scores = score_frame(scorer, batches[next(numbers)], probabilities, "average")
        # Each fold's card has reasons of its own, and one file has one type for them.
        reasons = [name for name in scores if name.startswith("reason")]
        write(pd.concat([frame, scores.astype(dict.fromkeys(reasons, "string"))], axis=1))

    return with_scores
