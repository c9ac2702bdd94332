"""The bins, the card, its grades and its cut-offs, as the report shows them."""

import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlogit.display.metric_tables import part_name
from jaxlogit.display.text import Grid, count, fixed, number
from jaxlogit.errors import counted
from jaxlogit.inference.result import FitResult
from jaxlogit.records import ResultTable

_MOST_VARIABLES = 60
_MOST_BINS = 30
_MOST_STEPS = 100
_LONGEST_BIN = 400
_DOUBTFUL, _FAILED = 0.05, 0.01


class VariableBins(NamedTuple):
    name: str
    information_value: str
    grid: Grid
    bars: list[float]
    """Each row's weight of evidence, as a proportion of the largest of any variable."""
    remark: str


def percent(value: float, decimals: int = 1) -> str:
    return "" if np.isnan(value) else f"{value:.{decimals}%}"


def _label(text: str) -> str:
    return (
        text
        if len(text) <= _LONGEST_BIN
        else textwrap.shorten(text, _LONGEST_BIN, placeholder=" …")
    )


def _by_variable(table: pd.DataFrame) -> list[tuple[Any, pd.DataFrame]]:
    return list(table.groupby("variable", sort=False))


def _variable_bins(name: str, rows: pd.DataFrame, widest: float) -> VariableBins:
    shown = rows[rows["count"] > 0].head(_MOST_BINS)
    hidden = int(np.count_nonzero(rows["count"])) - len(shown)
    cells = [
        [
            _label(row["bin"]),
            count(row["count"]),
            percent(row["share"]),
            count(row["events"]),
            percent(row["event_rate"], 2),
            fixed(row["iv"]),
            fixed(row["woe"]),
        ]
        for row in shown.to_dict("records")
    ]
    grid = Grid(["Bin", "rows", "share", "events", "event rate", "IV", "WoE"], cells)
    remark = f"bins.csv has its {counted(hidden, 'further bin')}." if hidden else ""
    return VariableBins(
        name, fixed(rows["iv"].sum()), grid, (shown["woe"] / widest).tolist(), remark
    )


def bin_listings(tables: Mapping[str, ResultTable]) -> tuple[list[VariableBins], str]:
    """Return each variable's bins, the most informative first, and a remark on any left out."""
    if "bins" not in tables:
        return [], ""
    table = pd.DataFrame(tables["bins"])
    variables = sorted(_by_variable(table), key=lambda item: -item[1]["iv"].sum())
    widest, hidden = table["woe"].abs().max() or 1.0, len(variables) - _MOST_VARIABLES
    remark = f"bins.csv has {counted(hidden, 'weaker variable')} too." if hidden > 0 else ""
    return [_variable_bins(*each, widest) for each in variables[:_MOST_VARIABLES]], remark


def selection_grid(tables: Mapping[str, ResultTable]) -> Grid | None:
    steps = pd.DataFrame(tables.get("selection", {})).head(_MOST_STEPS)
    rows = [
        [f"{row['step']}. {row['action']} {row['term']}", row["reason"], fixed(row["change"], 1)]
        for row in steps.to_dict("records")
    ]
    return Grid(["Step", "reason", "change in the criterion"], rows, 2) if rows else None


def _card_grids(result: FitResult) -> list[Grid]:
    """Return the points of each variable. All are shown, since a part of a card scores nobody."""
    return [
        Grid([name, "points"], [[row.bin, number(row.points)] for row in rows.itertuples()])
        for name, rows in _by_variable(pd.DataFrame(result.tables["scorecard"]))
    ]


def _scaling(result: FitResult) -> str:
    settings, card = result.settings.scorecard, result.scorer.card
    assert settings is not None and card is not None
    low, high = (sum(end(v.points) for v in card.variables) for end in (min, max))
    return (
        f"A score is the sum of one line from each table, from {number(low)} to {number(high)}. At "
        f"{number(settings.points)} points the odds against {result.scorer.outcome.classes[-1]!r} are "
        f"{number(settings.odds)} to 1, and every {number(settings.pdo)} points double them. A bin "
        "that had no training rows has the points of average risk."
    )


def _verdict(chance: float) -> str:
    if np.isnan(chance):
        return ""
    return "too low" if chance < _FAILED else "doubtful" if chance < _DOUBTFUL else "holds"


def _grade_grid(grades: pd.DataFrame, limits: list[float]) -> Grid:
    def scores(grade: int) -> str:
        if grade <= len(limits):
            return f"from {number(limits[grade - 1])}"
        return f"under {number(limits[-1])}" if limits and grade == len(limits) + 1 else ""

    rows = [
        [
            str(row["grade"]),
            scores(row["grade"]),
            count(row["count"]),
            percent(row["share"]),
            count(row["events"]),
            fixed(row["expected_events"], 1),
            percent(row["predicted_rate"], 2),
            percent(row["observed_rate"], 2),
            "<0.001" if row["p_value"] < 0.001 else fixed(row["p_value"]),
            _verdict(row["p_value"]),
        ]
        for row in grades.to_dict("records")
    ]
    header = [
        "Grade",
        "scores",
        "rows",
        "share",
        "events",
        "expected",
        "predicted",
        "observed",
        "p",
    ]
    columns = zip([*header, "prediction"], *rows, strict=True)
    return Grid.of_columns([column for column in columns if any(column[1:])], 2 if limits else 1)


def _cutoff_grid(cutoffs: pd.DataFrame) -> Grid:
    """Return the cut-offs that come nearest to approving 100%, 95%, 90%, 80% and so on."""
    wanted = np.array([1, 0.95, *np.arange(0.9, 0.05, -0.1)])
    nearest = np.abs(cutoffs["approval_rate"].to_numpy() - wanted[:, None]).argmin(axis=1)
    rows = [
        [
            number(row.cutoff),
            percent(row.approval_rate),
            percent(row.bad_rate, 2),
            percent(row.declined_bad_rate, 2),
            percent(row.bads_declined),
        ]
        for row in cutoffs.iloc[np.unique(nearest)].itertuples()
    ]
    return Grid(["Cut-off", "approved", "bad rate", "bad rate if declined", "bads declined"], rows)


def rows_of_part(tables: Mapping[str, ResultTable], name: str, part: str) -> pd.DataFrame:
    table = pd.DataFrame(tables.get(name, {"part": []}))
    return table[table["part"] == part]


def card_contents(
    result: FitResult, tables: Mapping[str, ResultTable], part: str
) -> dict[str, Any] | None:
    """Return the card, and from the study's `tables` how it does in the rows of `part`."""
    if (card := result.scorer.card) is None:
        return None
    return {
        "scaling": _scaling(result),
        "points": _card_grids(result),
        "part": part_name(part),
        "by_fold": part == "cv",
        "reweighted": result.settings.model.event_rate is not None,
        "grades": _grade_grid(rows_of_part(tables, "grades", part), card.grade_limits),
        "cutoffs": _cutoff_grid(rows_of_part(tables, "cutoffs", part)),
    }
