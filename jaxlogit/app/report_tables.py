"""The report's words and tables, cut to a size that stays readable."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from jaxlogit.display.metric_tables import (
    class_grid,
    headline_figures,
    main_part,
    part_name,
    threshold_remark,
)
from jaxlogit.display.publication.report import coefficient_line_grid, coefficient_lines
from jaxlogit.display.summary import FURTHER_TABLES, strongest
from jaxlogit.display.text import Grid, count, fixed
from jaxlogit.errors import counted
from jaxlogit.plots.chart import shortened
from jaxlogit.validation.study import Study

_SHOWN_WHOLE = 100
_SHOWN_OF_MANY = 40
_MOST_ROWS = 1500
_MOST_CLASSES = 30
_LONGEST_LABEL = 120
_FOLD_COLUMNS = (
    "repeat",
    "fold",
    "n_train",
    "n_rows",
    "auc",
    "ks",
    "log_loss",
    "brier",
    "accuracy",
)


@dataclass(frozen=True)
class Listing:
    """A table as it shows at first, and all of it for a reader who asks."""

    shown: Grid
    remark: str = ""
    whole: Grid | None = None


def _listing(
    name: str, table: pd.DataFrame, grid: Callable[[pd.DataFrame], Grid], ranked: bool = False
) -> Listing:
    labels = table.columns.intersection(["class", "term", "variable", "level"])
    table = table.assign(
        **{
            c: [shortened(v, _LONGEST_LABEL) if isinstance(v, str) else "" for v in table[c]]
            for c in labels
        }
    )
    if len(table) <= _SHOWN_WHOLE:
        return Listing(grid(table))
    some = strongest(table, _SHOWN_OF_MANY) if ranked else table.head(_SHOWN_OF_MANY)
    which = f"{len(some)} strongest" if ranked else f"first {len(some)}"
    remark = f"These are the {which} of {len(table):,} rows. All are in {name}.csv."
    return Listing(grid(some), remark, grid(table) if len(table) <= _MOST_ROWS else None)


def coefficient_listing(study: Study) -> Listing:
    level = study.result.settings.inference.level
    table, notes = coefficient_lines(study.result)
    listing = _listing("coefficients", table, lambda rows: coefficient_line_grid(rows, level), True)
    return replace(listing, remark=" ".join(filter(None, [listing.remark, *notes])))


def further_listings(study: Study) -> dict[str, Listing]:
    """Return the tables that the settings asked for, such as the effects and the folds."""
    listings = {}
    for name, columns in (study.result.tables | study.tables).items():
        if name in (*FURTHER_TABLES, "folds") and len(table := pd.DataFrame(columns)):
            table = table.filter(_FOLD_COLUMNS) if name == "folds" else table
            listings[name] = _listing(
                name, table, lambda rows: Grid.of_results(rows.to_dict("list")), name == "effects"
            )
    return listings


def verdict(study: Study) -> str:
    """Return how the fit ended, and how well it predicts."""
    statistics, name = study.result.statistics, main_part(study.metrics)
    size = f"{counted(statistics.n_coefficients, 'coefficient')} on {counted(statistics.n_rows, 'row')}"
    ending = f"The fit converged, with {size}."
    if statistics.separated:
        ending = f"The data are separated: of {size}, some have no finite estimate."
    part = study.metrics[name]
    where = {
        "train": "The metrics are in-sample, so they flatter the model: add a split to test it.",
        "test": f"The metrics are from {counted(part['n_rows'], 'test row')} that it did not see.",
        "cv": f"The metrics are cross-validated, over {counted(len(part.get('folds', ())), 'fold')}.",
    }
    return f"{ending} {where[name]}"


def tiles(study: Study) -> dict[str, str]:
    """Return the few figures that head the page."""
    figures = headline_figures(study.metrics, study.tables)
    return figures | {"rows fitted": count(study.result.statistics.n_rows)}


def confusion(study: Study) -> dict[str, Any] | None:
    """Return the main part's counts, each with its proportion of the true class."""
    name = main_part(study.metrics)
    part = study.metrics[name]
    if not part.get("confusion"):
        return None
    remark = "Shading shows each cell's proportion of its true class."
    cells = [[(count(n), n / (sum(row) or 1)) for n in row] for row in part["confusion"]]
    if len(cells) > _MOST_CLASSES:
        cells, remark = [], f"The counts for {len(cells)} classes are in metrics.json."
    elif len(cells) == 2 and not part.get("within_groups") and fixed(part.get("threshold")):
        remark += (
            f" {part['classes'][1]!r} is predicted above a probability of {part['threshold']:.3g}."
        )
    return {
        "part": part_name(name),
        "classes": [shortened(label, 24) for label in part["classes"]],
        "cells": cells,
        "remark": f"{remark} {threshold_remark(part)}".strip(),
        "per_class": class_grid(part, confusion=False),
    }
