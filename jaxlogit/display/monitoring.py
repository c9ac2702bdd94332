"""The results of `evaluate` and `compare` as grids and text."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from jaxlogit.display.metric_tables import METRIC_NAMES, metric_notes, metric_rows
from jaxlogit.display.text import Grid, count, fixed, note_lines, number, p_value, paragraphs

DIFFERENT_THRESHOLDS = "Their thresholds differ, and with them accuracy, precision, recall and F1."
_MOST_VARIABLES = 40


def percent(share: float | None) -> str:
    return "" if share is None or pd.isna(share) else f"{100 * share:.2f}%"


_Columns = dict[str, tuple[str, Callable[[Any], str]]]
_GRADE_COLUMNS: _Columns = {
    "min_score": ("lowest score", number),
    "count": ("rows", count),
    "events": ("events", count),
    "predicted_rate": ("predicted", percent),
    "observed_rate": ("observed", percent),
    "p_value": ("p value", p_value),
}
_SEGMENT_COLUMNS: _Columns = {
    "n_rows": ("rows", count),
    "mean_score": ("mean score", partial(number, digits=4)),
    "score_psi": ("score PSI", fixed),
    "n_outcomes": ("outcomes", count),
    "predicted_rate": ("predicted", percent),
    "observed_rate": ("observed", percent),
    "rate_p_value": ("p value", p_value),
    "gini": ("Gini", fixed),
    "ks": ("KS", fixed),
    "log_loss": ("log loss", fixed),
}


def most_shifted(stability: pd.DataFrame) -> pd.DataFrame:
    """Return the scores, and then the variables from the greatest index down."""
    ranked = stability.assign(is_variable=stability["kind"] != "score")
    return ranked.sort_values(["is_variable", "psi"], ascending=[True, False], kind="stable")


def stability_grid(stability: pd.DataFrame) -> Grid:
    rows = [
        [row["variable"], row["shift"], fixed(row["psi"], 4), fixed(row["psi_by_chance"], 4)]
        for row in most_shifted(stability).head(_MOST_VARIABLES).to_dict("records")
    ]
    if n_more := len(stability) - len(rows):
        rows.append([f"and {n_more:,} more", "", "", ""])
    return Grid(["Stability", "shift", "PSI", "by chance"], rows, n_labels=2)


def later_metric_grid(metrics: Mapping[str, Any]) -> Grid:
    rows = metric_rows([metrics], every=True)
    # Where events are rare, what depends on a threshold says least, so it comes last.
    rows.sort(key=lambda row: row[0] in ("accuracy", "precision", "recall", "F1"))
    if "predicted_rate" in metrics:
        rows[1:1] = [
            ["predicted event rate", percent(metrics["predicted_rate"])],
            ["observed event rate", percent(metrics["observed_rate"])],
            ["p value of their difference", p_value(metrics["rate_p_value"])],
        ]
    return Grid(["Metrics", "these rows"], [row for row in rows if row[1]])


def _grid(first: list[str], table: pd.DataFrame, shown: _Columns) -> Grid:
    columns = [
        [title, *map(show, table[name])]
        for name, (title, show) in shown.items()
        if name in table and table[name].notna().any()
    ]
    return Grid.of_columns([first, *columns])


def segment_grid(segments: pd.DataFrame) -> Grid:
    return _grid(["Segment", *segments["segment"]], segments, _SEGMENT_COLUMNS)


def grade_grid(grades: pd.DataFrame) -> Grid:
    return _grid(["Grade", *map(str, grades["grade"])], grades, _GRADE_COLUMNS)


def all_notes(
    notes: Sequence[str], metrics: Mapping[str, Any] | None, has_stability: bool
) -> list[str]:
    if not metrics:
        return list(notes)
    # A note on all the rows has named any unseen levels, unless the model has no reference counts.
    told: dict[str, Any] = {"unseen_levels": {}} if has_stability else {}
    return [*notes, *metric_notes({"these rows": {**metrics, **told}})]


def findings_text(
    notes: Sequence[str], metrics: Mapping[str, Any] | None, tables: Mapping[str, pd.DataFrame]
) -> str:
    parts = [note_lines(all_notes(notes, metrics, "stability" in tables))]
    if "stability" in tables:
        parts.append(stability_grid(tables["stability"]).lines())
    if metrics:
        parts.append(later_metric_grid(metrics).lines())
    if "grades" in tables:
        parts.append(grade_grid(tables["grades"]).lines())
    if "segments" in tables:
        parts.append(segment_grid(tables["segments"]).lines())
    return paragraphs(parts)


def comparison_text(
    notes: Sequence[str], metrics: Mapping[str, Mapping[str, Any]], tests: pd.DataFrame
) -> str:
    notes = [*notes, *metric_notes(metrics)]
    if len({own.get("threshold") for own in metrics.values()}) > 1:
        notes.append(DIFFERENT_THRESHOLDS)
    rows = [
        [
            row["model"],
            METRIC_NAMES[row["metric"]],
            *(fixed(row[name], 4) for name in ("difference", "std_error", "ci_low", "ci_high")),
            p_value(row["p_value"]),
        ]
        for row in tests.to_dict("records")
    ]
    header = ["metric", "difference", "standard error", "95% low", "95% high", "p value"]
    return paragraphs(
        [
            note_lines(notes),
            Grid(["Metrics", *metrics], metric_rows(list(metrics.values()), every=True)).lines(),
            Grid([f"Paired with {next(iter(metrics))}", *header], rows, n_labels=2).lines(),
        ]
    )
