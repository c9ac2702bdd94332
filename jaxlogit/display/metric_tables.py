"""The contents of `metrics.json` as tables and warnings."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxlogit.display.text import Grid, count, fixed, note_lines, number, paragraphs
from jaxlogit.errors import counted

Part = Mapping[str, Any]
Metrics = Mapping[str, Part]

METRIC_NAMES = {
    "accuracy": "accuracy",
    "auc": "AUC",
    "log_loss": "log loss",
    "brier": "Brier score",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
}
_FURTHER_NAMES = {
    "average_precision": "average precision",
    "ks": "KS",
    "gini": "Gini",
    "calibration_slope": "calibration slope",
    "calibration_intercept": "calibration intercept",
}
_PART_NAMES = {"train": "train (in-sample)", "cv": "cross-validation"}
_MOST_CLASSES_SHOWN = 12


def part_name(name: str) -> str:
    return _PART_NAMES.get(name, name)


def main_part(metrics: Metrics) -> str:
    """Return the part that says most about new rows."""
    return next((name for name in ("cv", "test") if name in metrics), "train")


def metric_rows(parts: Sequence[Part], every: bool = False) -> list[list[str]]:
    """Return each metric's name and its value in each part. `every` adds the less usual ones."""
    rows = [["rows", *(count(part["n_rows"]) if "n_rows" in part else "" for part in parts)]]
    for key, name in (METRIC_NAMES | (_FURTHER_NAMES if every else {})).items():
        rows.append([name, *(fixed(part.get(key), 4) for part in parts)])
        if key == "auc":
            ends = [[fixed(part.get(end)) for end in ("auc_low", "auc_high")] for part in parts]
            rows.append(["AUC, 95% interval", *(" to ".join(filter(None, pair)) for pair in ends)])
    return [row for row in rows if any(row[1:])]


def metric_grid(metrics: Metrics, every: bool = False) -> Grid:
    """Return a row for each metric, a column for each part, and one for the spread over folds."""
    header, parts = ["Metrics", *map(part_name, metrics)], list(metrics.values())
    if spread := metrics.get("cv", {}).get("std"):
        header.append("sd of folds")
        parts.append({key: spread.get(key) for key in METRIC_NAMES | _FURTHER_NAMES})
    return Grid(header, metric_rows(parts, every))


def class_grid(part: Part, confusion: bool = True) -> Grid:
    """Return a row for each true class: what it was called, if that fits, and its own metrics."""
    classes, keys = part["classes"], ["precision", "recall", "f1"]
    if len(classes) > 2:
        keys.append("auc")
    called = classes if confusion and len(classes) <= _MOST_CLASSES_SHOWN else []
    rows = []
    for label, counts in zip(classes, part["confusion"], strict=True):
        own = part["per_class"][label]
        figures = [*(fixed(own[key], 4) for key in keys), count(own["support"])]
        rows.append([label, *map(count, counts[: len(called)]), *figures])
    names = [*(METRIC_NAMES[key] for key in keys), "support"]
    return Grid(["True class", *(f"called {label}" for label in called), *names], rows)


def metric_notes(metrics: Metrics) -> list[str]:
    """Return what a reader must know before trusting the metrics."""
    notes = []
    for name, part in metrics.items():
        if wrong := part.get("n_certain_and_wrong"):
            without = number(part.get("log_loss_without_certain"), 4)
            notes.append(
                f"In {part_name(name)}, {counted(wrong, 'row')} got a certain and wrong prediction. "
                f"Log loss is {number(part['log_loss'], 4)} with them"
                + (f", and {without} without them." if without else ".")
            )
        if left_out := part.get("n_not_estimable"):
            notes.append(
                f"In {part_name(name)}, the metrics leave out {counted(left_out, 'row')} whose "
                "prediction the training rows do not determine, since some columns are aliased there."
            )
        if unseen := part.get("unseen_levels"):
            columns = ", ".join(f"{c!r} in {counted(n, 'row')}" for c, n in unseen.items())
            notes.append(
                f"In {part_name(name)}, levels that training did not see got their column's average "
                f"effect: {columns}."
            )
    return notes


def write_metrics(metrics: Metrics) -> str:
    """Return the warnings, the metrics of each part, and the classes of the main part, as text."""
    parts = [note_lines(metric_notes(metrics)), metric_grid(metrics).lines()]
    name = main_part(metrics)
    if metrics[name].get("confusion"):
        parts.append([f"Classes in {part_name(name)}", *class_grid(metrics[name]).lines()])
    return paragraphs(parts)
