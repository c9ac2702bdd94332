"""Writes the page of `evaluate`, in the style of a run's report."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from jaxlogit.app.report import REPORT, Gallery, write_template
from jaxlogit.design.term_subsets import fitted_formula
from jaxlogit.display.monitoring import (
    all_notes,
    grade_grid,
    later_metric_grid,
    most_shifted,
    percent,
    segment_grid,
    stability_grid,
)
from jaxlogit.display.text import Grid, count, fixed
from jaxlogit.errors import counted, listing
from jaxlogit.inference.result import FitResult
from jaxlogit.monitoring.monitor import ALL_ROWS, Findings
from jaxlogit.monitoring.stability import LARGE, MODERATE, NO_EVIDENCE
from jaxlogit.plots import metric_charts, monitoring_charts
from jaxlogit.plots.chart import shortened
from jaxlogit.version import __version__

_MOST_CHARTS = 12
_MOST_SEGMENTS_DRAWN = 40
_MOST_VARIABLES_BY_SEGMENT = 8
_LONGEST_FORMULA = 600
_SCORE_VERDICTS = {
    "stable": "is stable",
    "moderate": "has shifted moderately",
    "large": "has shifted a long way",
    NO_EVIDENCE: "has too few rows to judge by",
}


def _stability_verdict(stability: pd.DataFrame) -> str:
    ranked = most_shifted(stability)
    score, variables = ranked.iloc[0], ranked[ranked["is_variable"]]
    verdict = f"The score {_SCORE_VERDICTS[score['shift']]} (PSI {score['psi']:.3f})."
    shifted = variables["variable"][variables["shift"].isin(["moderate", "large"])]
    if len(shifted):
        names = listing(map(shortened, shifted), 4)
        return (
            f"{verdict} {len(shifted)} of {counted(len(variables), 'variable')} shifted: {names}."
        )
    return f"{verdict} No variable has clearly shifted." if len(variables) else verdict


def _verdict(findings: Findings) -> str:
    sentences, metrics = [], findings.metrics or {}
    if len(findings.tables.get("stability", ())):
        sentences.append(_stability_verdict(findings.tables["stability"]))
    if "observed_rate" in metrics:
        rates = f"The event rate is {percent(metrics['observed_rate'])}"
        rates += f", against {percent(metrics['predicted_rate'])} predicted"
        is_off = metrics["rate_p_value"] < 0.05
        sentences.append(f"{rates}: further apart than chance explains." if is_off else f"{rates}.")
    return " ".join(sentences)


def _tiles(findings: Findings) -> dict[str, str]:
    metrics, stability = findings.metrics or {}, findings.tables.get("stability", pd.DataFrame())
    figures = {
        "rows scored": count(findings.n_scored),
        "PSI of the score": fixed(most_shifted(stability)["psi"].iloc[0]) if len(stability) else "",
        "Gini": fixed(metrics.get("gini")),
        "KS": fixed(metrics.get("ks")),
        "calibration slope": fixed(metrics.get("calibration_slope")),
        "log loss": fixed(metrics.get("log_loss")),
    }
    return {label: text for label, text in figures.items() if text}


def _facts(result: FitResult, findings: Findings, given: dict[str, Any]) -> dict[str, str]:
    rows = counted(findings.n_read, "row")
    fitted = f"{result.statistics.likelihood}, fitted to {counted(result.statistics.n_rows, 'row')}"
    facts = {
        "Data": f"{given['data']}, {rows}" if given["data"] else rows,
        "Model": f"{given['model']}: {fitted}" if given["model"] else fitted,
        "Formula": shortened(fitted_formula(result.scorer.recipe), _LONGEST_FORMULA),
        "Not selected": shortened(", ".join(result.scorer.recipe.unselected), _LONGEST_FORMULA),
        "Date": given["date"],
    }
    return {label: text for label, text in facts.items() if text}


def _stability_by_segment(tables: dict[str, pd.DataFrame]) -> Grid:
    """Return each segment's index of the variables that have moved most in any segment."""
    table = tables["segment_stability"]
    names = most_shifted(table)["variable"].unique()[:_MOST_VARIABLES_BY_SEGMENT]
    marks = {"moderate": "* ", "large": "** "}
    cells = {
        (row["segment"], row["variable"]): marks.get(row["shift"], "") + fixed(row["psi"])
        for row in table.to_dict("records")
    }
    segments = table["segment"].unique()
    rows = [[segment, *(cells.get((segment, name), "") for name in names)] for segment in segments]
    return Grid(["Segment", *(shortened(name, 20) for name in names)], rows)


def _figures(tables: dict[str, pd.DataFrame], gallery: Gallery) -> dict[str, Any]:
    curves = {
        name: tables[name].assign(part=ALL_ROWS).to_dict("list")
        for name in tables.keys() & {"roc", "calibration", "lift"}
    }
    of_curves = (metric_charts.calibration_chart, metric_charts.roc_chart, metric_charts.lift_chart)
    shares, of_segments = [], []
    if "stability" in tables:
        bins = tables["stability_bins"].groupby("variable")
        for row in most_shifted(tables["stability"]).head(_MOST_CHARTS).to_dict("records"):
            title = f"{shortened(row['variable'])}: PSI {row['psi']:.3f}"
            shares.append(
                partial(monitoring_charts.shares_chart, title, bins.get_group(row["variable"]))
            )
    if 0 < len(tables.get("segments", ())) <= _MOST_SEGMENTS_DRAWN:
        makers = (monitoring_charts.rates_chart, monitoring_charts.gini_chart)
        of_segments = [partial(make, tables["segments"]) for make in makers]
    return {
        "share_figures": gallery.draw(shares),
        "metric_figures": gallery.draw(partial(make, curves) for make in of_curves),
        "segment_figures": gallery.draw(of_segments),
    }


def write_page(result: FitResult, findings: Findings, given: dict[str, Any], folder: Path) -> None:
    """Write the page. `given` names the model, the data, the segments' column and the date."""
    tables, gallery = findings.tables, Gallery()
    contents = _figures(tables, gallery) | {
        "title": f"Monitoring the model of {shortened(result.scorer.outcome.name, 80)}",
        "verdict": _verdict(findings),
        "notes": [
            *all_notes(findings.notes, findings.metrics, "stability" in tables),
            *gallery.failures,
        ],
        "tiles": _tiles(findings),
        "facts": _facts(result, findings, given),
        "stability": stability_grid(tables["stability"]) if "stability" in tables else None,
        "limits": {"moderate": MODERATE, "large": LARGE},
        "metrics": later_metric_grid(findings.metrics) if findings.metrics else None,
        "grades": grade_grid(tables["grades"]) if "grades" in tables else None,
        "by": shortened(given["by"] or "", 80),
        "segments": segment_grid(tables["segments"]) if "segments" in tables else None,
        "segment_stability": _stability_by_segment(tables)
        if "segment_stability" in tables
        else None,
        "version": __version__,
    }
    write_template("evaluation.html", contents, folder / REPORT)
