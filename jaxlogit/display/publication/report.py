"""The report's table of coefficients: the lines of a publication table, with standard errors."""

import math

import pandas as pd

from jaxlogit.display.publication.cells import Counts, estimate_text
from jaxlogit.display.publication.layout import count_key, event_class, level_text, subject_text
from jaxlogit.display.publication.lines import LineWriter
from jaxlogit.display.publication.notes import NoteWriter
from jaxlogit.display.publication.options import TableOptions
from jaxlogit.display.text import Grid, number, p_value
from jaxlogit.inference.result import FitResult

_OPTIONS = TableOptions.model_construct()
_DIGITS = 3


def coefficient_lines(result: FitResult) -> tuple[pd.DataFrame, list[str]]:
    """Return a row for each estimate and reference level, and the notes on how to read them."""
    counts = Counts.of(result)
    writer = LineWriter(result, counts.zero_one, {})
    has_ratios = result.estimates.has_odds_ratio.any()
    lines, records = writer.lines(), []
    for line in lines:
        figures, place = line.figures, count_key(line)
        text = estimate_text(figures, _DIGITS)
        records.append(
            {
                "class": line.predictor,
                "variable": subject_text(line, _OPTIONS),
                "level": level_text(line, _OPTIONS),
                "n": counts.total_text(place) if place else "",
                "events": counts.class_text(place, event_class(result, line)) if place else "",
                "estimate": figures.estimate,
                "std_error": figures.std_error,
                "has_interval": not (math.isnan(figures.low) and math.isnan(figures.high)),
                "p_value": figures.p_value,
                "interval": ""
                if figures.is_log_ratio or (has_ratios and line.role == "intercept")
                else text,
                "ratio": text if figures.is_log_ratio else "",
            }
        )
    return pd.DataFrame(records), NoteWriter(writer, lines, _OPTIONS).reading_notes()


def coefficient_line_grid(rows: pd.DataFrame, level: float) -> Grid:
    """Return some rows of `coefficient_lines`, without the columns that are empty."""
    names = rows[["class", "variable"]]
    repeated = (names == names.shift()).all(axis=1)
    interval = f" ({100 * level:.6g}% CI)" if rows["has_interval"].any() else ""
    labels = [
        ["class", *rows["class"]],
        ["variable", *rows["variable"].mask(repeated, "")],
        ["level", *rows["level"]],
    ]
    figures = [
        ["N", *rows["n"]],
        ["events (%)", *rows["events"]],
        ["estimate", *map(number, rows["estimate"])],
        ["std error", *map(number, rows["std_error"])],
        [f"odds ratio{interval}", *rows["ratio"]],
        [f"estimate{interval}", *rows["interval"]],
        ["p", *map(p_value, rows["p_value"])],
    ]
    labels, figures = ([c for c in part if any(c[1:])] for part in (labels, figures))
    return Grid.of_columns(labels + figures, len(labels))
