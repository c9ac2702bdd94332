"""Caterpillar plots: each level's predicted effect, in rising order."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from jaxlogit.inference.result import FitResult
from jaxlogit.inference.wald import critical_value
from jaxlogit.plots.chart import Axis, Chart, Series, guide

_MOST_NAMED, _MOST_LEVELS = 30, 150


def caterpillar_chart(title: str, table: pd.DataFrame, level: float) -> Chart:
    """Return the chart of one effect, from its rows of `random_effects.csv`."""
    ranks = np.unique(np.linspace(0, len(table) - 1, _MOST_LEVELS).round().astype(int))
    shown = table.sort_values("estimate", kind="stable").iloc[ranks]
    middle, reach = (
        shown["estimate"].to_numpy(),
        critical_value(level) * shown["std_error"].to_numpy(),
    )
    interval = (middle - reach, middle + reach)
    caption = f"Posterior means, with {100 * level:g}% normal intervals. They shrink towards 0."
    if len(shown) < len(table):
        caption += f" These are {len(shown)} evenly ranked levels of {len(table):,}."
    title, effect = f"Predicted effects: {title}", Axis("Departure from the average")
    if len(table) <= _MOST_NAMED:
        points = Series("points", middle, ranks.astype(float), interval=interval)
        series = [guide([0, 0], [-1, len(table)]), points]
        return Chart(title, effect, Axis("", names=list(shown["level"])), series, caption)
    series = [
        guide([1, len(table)], [0, 0]),
        Series("points", ranks + 1.0, middle, interval=interval),
    ]
    return Chart(title, Axis("Rank of the level", whole=True), effect, series, caption)


def caterpillar_charts(result: FitResult) -> dict[str, Callable[[], Chart]]:
    """Return a maker for each random effect that varies, by names such as `Intercept | clinic`."""
    if "random_effects" not in result.tables:
        return {}
    table, level = pd.DataFrame(result.tables["random_effects"]), result.settings.inference.level
    titles = table["term"] + " | " + table["group"]
    if "class" in table:
        titles += " (" + table["class"] + ")"
    return {
        title: partial(caterpillar_chart, title, rows, level)
        for title, rows in table.groupby(titles, sort=False)
        if rows["std_error"].any()
    }
