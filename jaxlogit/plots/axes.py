"""Draws a chart on matplotlib's axes. No text is read as mathematics, so `$` stays a dollar."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from jaxlogit.arrays import Array
from jaxlogit.display.text import count
from jaxlogit.errors import printable
from jaxlogit.plots.chart import Chart, Series, log_ticks, shortened

_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_LOOKS: dict[str, dict[str, Any]] = {
    "line": {"linewidth": 1.6},
    "guide": {"linewidth": 1, "linestyle": "--"},
    "points": {"marker": "o", "markersize": 4, "linestyle": ""},
    "dots": {"marker": "o", "markersize": 3, "linestyle": "", "alpha": 0.3, "markeredgewidth": 0},
}
_MOST_CLASSES_WITH_COUNTS = 12


def _new_axes(n_names: int = 0) -> Axes:
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(6.4, max(4.4, 1 + 0.22 * n_names)), layout="constrained")[1]


def _label(ax: Axes, title: str, x: str, y: str) -> None:
    ax.set_title(printable(title), **_PLAIN)
    ax.set_xlabel(printable(x), **_PLAIN)
    ax.set_ylabel(printable(y), **_PLAIN)


def _draw_series(ax: Axes, series: Series, chart: Chart) -> Any:
    if series.interval is not None:
        if chart.y.names:
            ax.hlines(series.y, *np.clip(series.interval, *chart.limits("x")), color=series.colour)
        elif series.style == "line":
            ax.fill_between(
                series.x, *series.interval, color=series.colour, alpha=0.15, linewidth=0
            )
        else:
            ax.vlines(series.x, *series.interval, color=series.colour)
    return ax.plot(series.x, series.y, color=series.colour, **_LOOKS[series.style])[0]


def draw(chart: Chart, ax: Axes | None) -> Axes:
    ax = ax or _new_axes(len(chart.y.names))
    ax.set(xscale="log" if chart.x.log else "linear", yscale="log" if chart.y.log else "linear")
    ax.set(xlim=chart.limits("x"), ylim=chart.limits("y"))
    lines = {series: _draw_series(ax, series, chart) for series in chart.series}
    _label(ax, chart.title, chart.x.label, chart.y.label)
    if chart.y.names:
        ax.set_yticks(range(len(chart.y.names)), map(shortened, chart.y.names), **_PLAIN)
    if chart.x.whole:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if chart.x.log:  # 0.5 and 2, not powers of ten
        ax.set_xticks(log_ticks(*chart.limits("x")))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    if named := chart.legend():
        # Labels are set afterwards, since matplotlib hides one that starts with an underscore.
        legend = ax.legend([lines[series] for series in named.values()], ["-"] * len(named))
        for text, label in zip(legend.get_texts(), named, strict=True):
            text.set(text=shortened(label), **_PLAIN)
    return ax


def draw_confusion(classes: list[str], counts: Array, ax: Axes | None) -> Axes:
    ax = ax or _new_axes(len(classes))
    proportions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    ax.imshow(proportions, cmap="Blues", vmin=0, vmax=1)
    names = [shortened(name, 24) for name in classes]
    ax.set_xticks(range(len(names)), names, rotation=90 * (len("".join(names)) > 40), **_PLAIN)
    ax.set_yticks(range(len(names)), names, **_PLAIN)
    _label(ax, "Confusion matrix", "Predicted class", "True class")
    for cell, value in np.ndenumerate(counts) if len(names) <= _MOST_CLASSES_WITH_COUNTS else ():
        colour = "white" if proportions[cell] > 0.6 else "black"
        ax.text(cell[1], cell[0], count(value), ha="center", va="center", color=colour)
    return ax
