"""The contents of `metrics.json` as tables and warnings."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxlogit.display.text import Grid, count, fixed, note_lines, number, paragraphs
from jaxlogit.errors import counted
from jaxlogit.records import ResultTable

Part = Mapping[str, Any]
Metrics = Mapping[str, Part]

# Those of the probabilities come first. The last ones say little where an event is rare.
METRIC_NAMES = {
    "log_likelihood": "log-likelihood",
    "hit_rate": "hit rate",
    "auc": "AUC",
    "gini": "Gini",
    "ks": "KS",
    "log_loss": "log loss",
    "brier": "Brier score",
    "calibration_slope": "calibration slope",
    "calibration_intercept": "calibration intercept",
    "average_precision": "average precision",
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
}
_LESS_USUAL = ("calibration_slope", "calibration_intercept", "average_precision")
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
    two_classes = len(parts[0].get("classes", ())) == 2
    left_out = () if every else _LESS_USUAL if two_classes else (*_LESS_USUAL, "gini", "ks")
    for key, name in METRIC_NAMES.items():
        if key in left_out:
            continue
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
        parts.append({key: spread.get(key) for key in METRIC_NAMES})
    return Grid(header, metric_rows(parts, every))


def headline_figures(metrics: Metrics, tables: Mapping[str, ResultTable]) -> dict[str, str]:
    """Return the few figures that say most about new rows, each after its label."""
    name = main_part(metrics)
    part = metrics[name]
    where = {"train": "in-sample", "cv": "cross-validated"}.get(name, name)
    if len(part["classes"]) != 2 or part.get("within_groups"):
        figures = {
            METRIC_NAMES[key]: fixed(part.get(key))
            for key in ("auc", "log_loss", "hit_rate" if "hit_rate" in part else "accuracy")
        }
    else:
        keys = ("gini", "ks", "auc", "calibration_slope")
        figures = {METRIC_NAMES[key]: fixed(part.get(key)) for key in keys}
        figures["predicted / observed rate"] = _overall_rates(tables.get("calibration", {}), name)
    return {f"{label}, {where}": text for label, text in figures.items() if text}


def _overall_rates(calibration: ResultTable, part: str) -> str:
    rows = np.array(calibration.get("part", []), object) == part
    if not rows.any():
        return ""
    weights = np.array(calibration["weight"])[rows]
    both = [np.array(calibration[key])[rows] for key in ("predicted", "observed")]
    return " / ".join(f"{100 * np.average(rates, weights=weights):#.3g}%" for rates in both)


def threshold_remark(part: Part) -> str:
    """Say so where no row is predicted to be the event, since accuracy then means nothing."""
    confusion = part.get("confusion") or []
    if len(confusion) != 2 or part.get("within_groups") or any(row[1] for row in confusion):
        return ""
    other, event = part["classes"]
    return (
        f"No row is predicted to be {event!r} at this threshold, so the accuracy is only the share "
        f"of {other!r}. Judge the model by its Gini, KS and calibration."
    )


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
        parts.append(note_lines(filter(None, [threshold_remark(metrics[name])])))
    return paragraphs(parts)
