"""From later rows to the tables of their stability, metrics and calibration."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from jaxlogit.errors import InputError, counted
from jaxlogit.inference.result import FitResult
from jaxlogit.metrics.evaluation import Curves, curve_tables, threshold_entry
from jaxlogit.monitoring.later_rows import LaterRows
from jaxlogit.monitoring.measures import SCORE, with_unscored
from jaxlogit.monitoring.reference import with_reference
from jaxlogit.monitoring.segments import Segment, Segments
from jaxlogit.monitoring.stability import stability
from jaxlogit.scorecard.backtest import card_curves
from jaxlogit.scoring.reference import Reference
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.table import Table

ALL_ROWS = "rows"
NO_REFERENCE = (
    "This model has no reference counts, so stability cannot be measured. A model that version 0.1 "
    "saved (format 1) has none, and nor has one whose training rows were changed before it was "
    "saved. Fit it again to get them."
)
_SEGMENT_METRICS = (
    *("auc", "auc_low", "auc_high", "gini", "ks", "log_loss", "brier"),
    *("calibration_slope", "calibration_intercept"),
)


@dataclass(frozen=True, eq=False)
class Findings:
    source: str
    n_read: int
    n_scored: int
    notes: list[str]
    metrics: dict[str, Any] | None
    tables: dict[str, pd.DataFrame]


def monitor(
    result: FitResult, later: LaterRows, tables: Iterable[Table], bounded: bool
) -> Findings:
    """Go through the rows once. With `bounded`, in memory that does not grow with them."""
    scorer, reference = later.scorer, with_reference(result).reference
    if reference is None and later.absent_outcome:
        raise InputError(
            f"there is no column {later.absent_outcome[0]!r}, which metrics need. {NO_REFERENCE}"
        )
    segments = Segments(later, reference.distributions if reference else [], bounded)
    for table in scorer.evaluable(tables):
        later.check_choices(table)
        segments.add(table)
    whole, named = segments.whole(), segments.by_name()
    notes = [*_row_notes(result, segments, whole), *later.notes]
    if not whole.n_scored:
        raise InputError(
            " ".join([f"no row of {segments.source} can be scored.", *notes, "Check the rows."])
        )
    found = _stability_tables(scorer, reference, whole) if reference else {}
    metrics, curves = _metrics(scorer, whole)
    curves |= card_curves(scorer, whole.card_counts)
    found |= {
        name: pd.DataFrame(table).drop(columns="part")
        for name, table in curve_tables({ALL_ROWS: curves}).items()
    }
    if named:
        found |= _segment_tables(scorer, reference, named)
    notes += _outcome_notes(later, whole) + ([] if reference else [NO_REFERENCE])
    return Findings(segments.source, segments.n_read, whole.n_scored, notes, metrics, found)


def _row_notes(result: FitResult, segments: Segments, whole: Segment) -> list[str]:
    notes = []
    if n_filtered := segments.n_read - whole.n_rows:
        notes.append(
            f"The training filter, `{result.settings.data.filter}`, leaves out {n_filtered:,} of "
            f"{counted(segments.n_read, 'row')}. To keep them, evaluate with no filter (--no-filter)."
        )
    if n_incomplete := whole.n_rows - whole.n_complete:
        causes = "; ".join(f"{n:,} miss {name!r}" for name, n in whole.missing.most_common(5))
        notes.append(f"{n_incomplete:,} of {counted(whole.n_rows, 'row')} have no score: {causes}.")
    if n_undetermined := whole.n_complete - whole.n_scored:
        notes.append(
            f"{n_undetermined:,} of {counted(whole.n_rows, 'row')} have no score, and are left out, "
            "since the training rows do not determine their prediction."
        )
    if whole.unseen:
        where = ", ".join(f"{name!r} in {counted(n, 'row')}" for name, n in whole.unseen.items())
        notes.append(
            f"There are levels that training did not see: {where}. Unless a column has an `unseen` "
            "policy, they get its average effect here, and `predict` stops at them."
        )
    return notes


def _outcome_notes(later: LaterRows, whole: Segment) -> list[str]:
    if later.absent_outcome:
        return [f"There is no column {later.absent_outcome[0]!r}, so there are no metrics yet."]
    n_judged = whole.evaluation.n_rows + whole.evaluation.n_not_estimable
    if not n_judged:
        return ["No row has an outcome to judge by, so there are no metrics yet."]
    notes = []
    if n_judged < whole.n_scored:
        notes.append(
            f"The metrics are of the {counted(n_judged, 'row')} with an outcome to judge by."
        )
    if (rate := later.scorer.recipe.settings.model.event_rate) is not None:
        notes.append(
            f"The model was set to an event rate of {100 * rate:.3g}%, and these rows are taken as its "
            "portfolio. If they were sampled by outcome, the calibration and the rates do not hold."
        )
    return notes


def _stability_tables(
    scorer: Scorer, reference: Reference, segment: Segment
) -> dict[str, pd.DataFrame]:
    variables, bins = [], []
    per_row = {name: count / segment.n_complete for name, count in segment.missing.items()}
    for distribution, counts in zip(reference.distributions, segment.counts, strict=True):
        if not counts.any():  # no row has any weight
            continue
        counts = with_unscored(scorer, distribution, counts, per_row)
        found = stability(np.array(distribution.counts), reference.n_rows, counts, segment.n_scored)
        name = distribution.name
        variables.append((name, found.psi, found.shift, found.chance, distribution.kind))
        by_bin = zip(
            distribution.bins,
            found.reference_shares,
            found.shares,
            found.contributions,
            strict=True,
        )
        bins += [
            (name, label, before, now, psi) for label, before, now, psi in by_bin if before or now
        ]
    return {
        "stability": pd.DataFrame(
            variables, columns=["variable", "psi", "shift", "psi_by_chance", "kind"]
        ),
        "stability_bins": pd.DataFrame(
            bins, columns=["variable", "bin", "reference_share", "share", "psi"]
        ),
    }


def _metrics(scorer: Scorer, segment: Segment) -> tuple[dict[str, Any] | None, Curves]:
    if not segment.evaluation.n_rows:
        return None, {}
    metrics, curves = segment.evaluation.results()
    return metrics | threshold_entry(scorer) | _event_rates(scorer, segment), curves


def _event_rates(scorer: Scorer, segment: Segment) -> dict[str, float]:
    """Return the predicted and the observed rate, and a two-sided test that they agree."""
    if not scorer.uses_threshold:
        return {}
    ranking = segment.evaluation.tally.ranking()
    weight, observed, expected = ranking.called[-1], ranking.hits[-1], ranking.expected_hits[-1]
    variance = (ranking.events + ranking.others) @ (expit(ranking.scores) * expit(-ranking.scores))
    # Sampling weights do not say how many cases there were.
    testable = variance > 0 and not scorer.recipe.settings.model.sampled
    z = (observed - expected) / np.sqrt(variance) if testable else np.nan
    return {
        "predicted_rate": float(expected / weight),
        "observed_rate": float(observed / weight),
        "rate_p_value": float(2 * ndtr(-abs(z))),
    }


def _segment_tables(
    scorer: Scorer, reference: Reference | None, named: dict[str, Segment]
) -> dict[str, pd.DataFrame]:
    rows, stabilities, curves = [], {}, {}
    for name, segment in named.items():
        row: dict[str, Any] = {"segment": name, "n_rows": segment.n_scored}
        total, weight = segment.score_sums.get(SCORE, (0.0, 0.0))
        if weight:
            row["mean_score"] = total / weight
        if reference and segment.n_scored:
            stabilities[name] = table = _stability_tables(scorer, reference, segment)["stability"]
            row["score_psi"] = table["psi"][table["kind"] == "score"].max()
        metrics, own_curves = _metrics(scorer, segment)
        row["n_outcomes"] = segment.evaluation.n_rows
        if metrics:
            keys = ("predicted_rate", "observed_rate", "rate_p_value", *_SEGMENT_METRICS)
            row |= {key: metrics[key] for key in keys if key in metrics}
            curves[name] = {"calibration": own_curves.get("calibration", {})}
        rows.append(row)
    tables = {"segments": pd.DataFrame(rows)}
    if stabilities:
        tables["segment_stability"] = (
            pd.concat(stabilities, names=["segment"]).reset_index(0).reset_index(drop=True)
        )
    if calibration := curve_tables(curves).get("calibration"):
        tables["segment_calibration"] = pd.DataFrame(calibration).rename(
            columns={"part": "segment"}
        )
    return tables
