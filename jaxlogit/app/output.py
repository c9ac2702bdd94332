"""Tables as CSV, and metrics as text."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from jaxlogit.model.summary import aligned, number

_SHOWN = ("accuracy", "auc", "log_loss", "brier", "precision", "recall", "f1")
_MOST_CLASSES_SHOWN = 12


def write_csv(frame: pd.DataFrame, target: Any, header: bool = True) -> None:
    """Write `frame` to a path or an open text file, at full precision."""
    frame.to_csv(target, index=False, header=header, lineterminator="\n")


def describe_metrics(metrics: Mapping[str, Mapping[str, Any]]) -> str:
    """Return the metrics of each part, and the confusion matrix of the last, as text."""
    rows = [["Metrics", "rows", *(name.replace("_", " ") for name in _SHOWN)]]
    for name, part in metrics.items():
        label = f"{name} (in-sample)" if part["in_sample"] else name
        rows.append([label, f"{part['n_rows']:,}", *(number(part[key], 4) for key in _SHOWN)])
    name, part = list(metrics.items())[-1]
    classes, keys = part["classes"], ("precision", "recall", "f1", "support")
    shown = classes if len(classes) <= _MOST_CLASSES_SHOWN else []
    table = [[f"True class ({name})", *(f"called {other}" for other in shown), *keys]]
    for label, counts in zip(classes, part["confusion"], strict=True):
        cells = [*counts[: len(shown)], *(part["per_class"][label][key] for key in keys)]
        table.append([label, *(number(cell, 4) for cell in cells)])
    return "\n".join([*aligned(rows), "", *aligned(table)])
