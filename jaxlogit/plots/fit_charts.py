"""Charts of what was estimated, and of how the solver got there."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxlogit.display.summary import strongest
from jaxlogit.errors import counted
from jaxlogit.inference.result import FitResult
from jaxlogit.plots.chart import COLOURS, GREY, Axis, Chart, Series, guide

# Beyond this log odds ratio, one term in tiny units would flatten all the others.
_WIDEST = np.log(1e6)
_MOST_PATHS = 40


def forest_chart(result: FitResult, most: int = 40) -> Chart | None:
    """Return the slopes with their intervals, as odds ratios where the model has those."""
    estimates, level = result.estimates, result.settings.inference.level
    layout, ratios = result.scorer.layout, bool(estimates.has_odds_ratio.any())
    slopes = layout.is_slope[estimates.indices]
    table = estimates.table(level).assign(column=layout.column[estimates.indices])
    table = table[estimates.has_odds_ratio if ratios else slopes]
    finite = table[table["estimate"].abs() < (_WIDEST if ratios else np.inf)]
    if finite.empty:
        return None
    shown = strongest(finite, most).sort_values("column", kind="stable")
    values = shown[["estimate", "ci_low", "ci_high"]].to_numpy().T
    middle, low, high = np.exp(values.clip(-_WIDEST, _WIDEST)) if ratios else values
    classes = list(dict.fromkeys(table["class"]))
    names = shown["term"] + (" · " + shown["class"] if len(classes) > 1 else "")
    places, null = np.arange(len(shown), dtype=float), float(ratios)
    series = [guide([null, null], [-1, len(shown)])]
    for place, name in enumerate(classes):
        rows = (shown["class"] == name).to_numpy()
        colour = COLOURS[place if len(classes) <= len(COLOURS) else 0]
        series.append(
            Series("points", middle[rows], places[rows], "", colour, (low[rows], high[rows]))
        )

    remarks = ["A numeric term's value is for one unit of it, so sizes depend on the units."]
    if not np.isnan(low).all():
        remarks.insert(0, f"Lines are {100 * level:g}% intervals.")
    if len(shown) < len(finite):
        remarks.append(f"These are the {len(shown)} strongest of {len(finite):,} slopes.")
    if off := len(table) - len(finite):
        remarks.append(f"Not drawn: {counted(off, 'slope')} aliased, separated or off the scale.")
    return Chart(
        "Odds ratios" if ratios else "Slopes",
        Axis("Odds ratio (log scale)", log=True) if ratios else Axis("Estimate"),
        Axis("", names=list(names)),
        series,
        " ".join(remarks),
    )


def _chosen_strength(result: FitResult, values: pd.Series) -> list[Series]:
    path = pd.DataFrame(result.tables.get("path", {"strength": [], "chosen": []}))
    chosen = path["strength"][path["chosen"].astype(bool)]
    return [guide([value] * 2, [values.min(), values.max()], "chosen") for value in chosen]


_STRENGTH = Axis("Penalty strength (log scale)", log=True)


def path_chart(result: FitResult) -> Chart | None:
    """Return the cross-validated loss at each strength of the penalty."""
    if "path" not in result.tables:
        return None
    path = pd.DataFrame(result.tables["path"], dtype=float)
    loss, se = path["cv_loss"].to_numpy(), path["cv_se"].to_numpy()
    line = Series("line", path["strength"].to_numpy(), loss, interval=(loss - se, loss + se))
    series = [line, *_chosen_strength(result, pd.Series(np.r_[loss - se, loss + se]))]
    caption = "The band is one standard error on either side."
    return Chart("Penalty path", _STRENGTH, Axis("Cross-validated loss"), series, caption)


def coefficient_path_chart(result: FitResult) -> Chart | None:
    """Return each slope at each strength of the penalty."""
    table = pd.DataFrame(result.tables.get("path_coefficients", {}))
    if table.empty:
        return None
    if table["class"].nunique() > 1:
        table["term"] += " · " + table["class"]
    paths = table.pivot_table("estimate", "strength", "term", fill_value=0.0)
    largest = paths.abs().max().nlargest(_MOST_PATHS).index
    lines = [Series("line", paths.index.to_numpy(), paths[n].to_numpy(), "", GREY) for n in largest]
    for place, (name, colour) in enumerate(zip(largest, COLOURS, strict=False)):
        lines[place] = replace(lines[place], label=name, colour=colour)
    series = [*reversed(lines), *_chosen_strength(result, table["estimate"])]
    caption = f"The {len(largest)} largest slopes." if len(largest) < paths.shape[1] else ""
    return Chart("Slopes along the path", _STRENGTH, Axis("Estimate"), series, caption)


def convergence_chart(result: FitResult) -> Chart | None:
    """Return the solver's objective at each iteration on all rows."""
    trace = result.tables.get("trace", {})
    steps, objective = (np.array(trace.get(name, ()), float) for name in ("iteration", "objective"))
    if len(objective) < 2:
        return None
    gaps, axis = objective - objective.min(), Axis("Objective")
    if np.count_nonzero(gaps > 0) > 1:
        steps, objective = steps[gaps > 0], gaps[gaps > 0]
        axis = Axis("Objective above its optimum", log=True)
    series = [Series("line", steps, objective)]
    series += [Series("points", steps, objective)] if len(steps) <= 50 else []
    return Chart("Convergence", Axis("Iteration on all rows", whole=True), axis, series)
