"""Charts of how well probabilities match outcomes, from the tables of `evaluation.curves`."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from jaxlogit.display.card_tables import rows_of_part
from jaxlogit.display.metric_tables import part_name
from jaxlogit.plots.chart import (
    COLOURS,
    GREY,
    N_PICKED,
    PALE,
    Axis,
    Chart,
    Series,
    class_looks,
    guide,
)
from jaxlogit.records import ResultTable

Tables = Mapping[str, ResultTable]

_UNIT = (0.0, 1.0)
_MOST_CLASSES = 40


def curves_in(tables: Tables, name: str) -> Iterator[tuple[pd.DataFrame, str, str]]:
    """Yield the rows, label and colour of each curve: one for each part, or else each class."""
    table = pd.DataFrame(tables.get(name, {}))
    if table.empty:
        return
    parts, classes = (list(dict.fromkeys(table[key])) for key in ("part", "class"))
    if len(classes) == 1:
        for part in parts:
            label = part_name(part) if part != "rows" else ""
            yield table[table["part"] == part], label, COLOURS[0] if part == parts[-1] else GREY
        return
    by_class = dict(iter(table[table["part"] == parts[-1]].groupby("class", sort=False)))
    areas = _areas(tables, parts[-1])
    looks = class_looks(list(by_class), lambda label: -areas.get(label, 1.0))
    for label, look in list(looks.items())[-_MOST_CLASSES:]:
        yield by_class[label], *look


def _areas(tables: Tables, part: str) -> dict[str, float]:
    """Return the area under each class's ROC curve."""
    table = pd.DataFrame(tables.get("roc", {"part": [], "class": []}))
    return {
        label: np.trapezoid(rows["true_positive_rate"], rows["false_positive_rate"])
        for label, rows in table[table["part"] == part].groupby("class")
    }


def _chart(
    title: str, tables: Tables, name: str, x: tuple[str, Axis], y: tuple[str, Axis], *more: Series
) -> Chart | None:
    series = []
    for rows, label, colour in curves_in(tables, name):
        across, up = (rows[column].to_numpy(float) for column, _ in (x, y))
        series.append(Series("line", across, up, label, colour))
        if name != "roc" and colour != PALE:
            series.append(Series("points", across, up, "", colour))
    if not series:
        return None
    n_classes, caption = len(set(tables[name]["class"])), ""
    if n_classes > 1:
        caption = f"Each class against the rest, in {part_name(tables[name]['part'][-1])}."
    if n_classes > len(COLOURS):
        caption += f" The {N_PICKED} with the lowest AUC are coloured."
    if n_classes > _MOST_CLASSES:
        caption += f" {_MOST_CLASSES} of {n_classes} are drawn."
    return Chart(title, x[1], y[1], [*more, *series], caption)


def roc_chart(tables: Tables) -> Chart | None:
    x = "false_positive_rate", Axis("False positive rate", _UNIT)
    y = "true_positive_rate", Axis("True positive rate", _UNIT)
    return _chart("ROC curve", tables, "roc", x, y, guide(_UNIT, _UNIT))


def precision_recall_chart(tables: Tables) -> Chart | None:
    x, y = ("true_positive_rate", Axis("Recall", _UNIT)), ("precision", Axis("Precision", _UNIT))
    return _chart("Precision-recall curve", tables, "roc", x, y)


def calibration_chart(tables: Tables) -> Chart | None:
    table = tables.get("calibration", {})
    proportions = np.array([0.01, *table.get("predicted", ()), *table.get("observed", ())], float)
    limits = (
        0.0,
        float(np.nanmax(proportions)),
    )  # rare events would fill one corner of the unit square
    x = "predicted", Axis("Mean predicted probability", limits)
    y = "observed", Axis("Observed proportion", limits)
    return _chart("Calibration", tables, "calibration", x, y, guide(limits, limits))


def lift_chart(tables: Tables) -> Chart | None:
    x = "decile", Axis("Decile of predicted probability, highest first", whole=True)
    return _chart("Lift", tables, "lift", x, ("lift", Axis("Lift")), guide([1, 10], [1, 1]))


def grade_chart(tables: Tables, part: str) -> Chart | None:
    rows = rows_of_part(tables, "grades", part)
    if len(rows) < 2:
        return None
    grades, predicted, observed = (
        rows[name].to_numpy(float) for name in ("grade", "predicted_rate", "observed_rate")
    )
    series = [
        Series("line", grades, 100 * predicted, "predicted", GREY),
        Series("points", grades, 100 * observed, "observed"),
    ]
    return Chart("Event rate by grade", Axis("Grade", whole=True), Axis("Percent"), series)


def cutoff_chart(tables: Tables, part: str) -> Chart | None:
    rows = rows_of_part(tables, "cutoffs", part)
    # The last few applicants would make the curve jump.
    rows = rows[rows["approval_rate"] >= 0.05] if len(rows) else rows
    if len(rows) < 2:
        return None
    approved, bad = (100 * rows[name].to_numpy(float) for name in ("approval_rate", "bad_rate"))
    x, y = Axis("Percent approved", (0, 100)), Axis("Percent bad", (0, float(bad.max()) or 1.0))
    return Chart("Bad rate among the approved", x, y, [Series("line", approved, bad)])
