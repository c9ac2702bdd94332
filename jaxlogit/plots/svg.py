"""Draws a chart as SVG for the report, which would take longer with matplotlib than most fits do."""

from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.display.text import columns_taken
from jaxlogit.errors import printable
from jaxlogit.plots.chart import Axis, Chart, Series, linear_ticks, log_ticks, shortened

_HEIGHT, _ROW_HEIGHT, _LETTER_WIDTH = 230, 18, 6.2
_TOP, _RIGHT, _BOTTOM = 6, 16, 42


@dataclass(frozen=True)
class _Scale:
    """Takes an axis's values to pixels, and holds those beyond its limits at the edge."""

    axis: Axis
    limits: tuple[float, float]
    pixels: tuple[float, float]

    def __call__(self, values: Any) -> Array:
        values, limits = np.clip(values, min(self.limits), max(self.limits)), np.array(self.limits)
        values, (first, last) = (
            (np.log(values), np.log(limits)) if self.axis.log else (values, limits)
        )
        start, end = self.pixels
        return np.round(start + (values - first) / (last - first) * (end - start), 1)


def _text_width(text: str) -> float:
    """Return about how many pixels a label takes, since only the browser knows its font."""
    return (columns_taken(text) + 0.4 * sum(map(str.isupper, text))) * _LETTER_WIDTH


def _fitted(text: str, room: float) -> str:
    """Return a label shortened to `room` pixels."""
    candidates = (shortened(text, most) for most in range(int(room / _LETTER_WIDTH), 3, -2))
    return next((short for short in candidates if _text_width(short) <= room), "…")


def _ticks(axis: Axis, limits: tuple[float, float], room: float = 0) -> list[tuple[float, str]]:
    if axis.names:
        return [(place, _fitted(name, room)) for place, name in enumerate(axis.names)]
    values = log_ticks(*limits) if axis.log else linear_ticks(*limits, axis.whole)
    return [(value, f"{value:{',' * (abs(value) >= 1e4)}.12g}") for value in values.tolist()]


def _add(parent: Element, tag: str, kind: str, text: str | None = None, **values: Any) -> None:
    attributes = {"class": kind} | {name: str(value) for name, value in values.items()}
    SubElement(parent, tag, attributes).text = text


def _through(x: Array, y: Array) -> str:
    points = np.column_stack([x, y])[~np.isnan(x + y)]
    # Points within two pixels of the one before add size and no detail.
    travelled = np.abs(np.diff(points, axis=0, prepend=points[:1])).sum(axis=1).cumsum() // 2
    kept = np.diff(travelled, prepend=-1) > 0
    kept[-1:] = True
    return "M" * bool(len(points)) + " ".join(f"{a:g},{b:g}" for a, b in points[kept].tolist())


def _strokes(x: Array, y: Array, direction: str, ends: Array) -> str:
    """Return lines from each point, level (H) or upright (V). One of no length is a round dot."""
    rows = np.column_stack([x, y, ends])[~np.isnan(x + y + ends)].tolist()
    return "".join(f"M{a:g},{b:g}{direction}{end:g}" for a, b, end in rows)


def _add_series(svg: Element, series: Series, across: _Scale, down: _Scale) -> None:
    x, y, colour = across(series.x), down(series.y), series.colour
    if series.interval is not None:
        low, high = map(across if down.axis.names else down, series.interval)
        if down.axis.names:
            _add(svg, "path", "whisker", d=_strokes(low, y, "H", high), stroke=colour)
        elif series.style == "line":
            _add(
                svg,
                "path",
                "band",
                d=_through(np.r_[x, x[::-1]], np.r_[low, high[::-1]]),
                fill=colour,
            )
        else:
            _add(svg, "path", "whisker", d=_strokes(x, low, "V", high), stroke=colour)
    joined = series.style in ("line", "guide")
    _add(
        svg,
        "path",
        series.style,
        d=_through(x, y) if joined else _strokes(x, y, "H", x),
        stroke=colour,
    )


def chart_svg(chart: Chart, width: int = 440) -> str:
    """Return the chart's frame and marks. The page gives its title, legend and styles."""
    x_limits, y_limits = chart.limits("x"), chart.limits("y")
    y_ticks = _ticks(chart.y, y_limits, 0.45 * width)
    widest = max((_text_width(text) for _, text in y_ticks), default=0)
    left, right = round(widest) + (30 if chart.y.label else 12), width - _RIGHT
    bottom = _TOP + (max(len(chart.y.names) * _ROW_HEIGHT, 60) if chart.y.names else _HEIGHT)
    across, down = (
        _Scale(chart.x, x_limits, (left, right)),
        _Scale(chart.y, y_limits, (bottom, _TOP)),
    )

    svg = Element("svg", viewBox=f"0 0 {width} {bottom + _BOTTOM}", role="img")
    svg.set("aria-label", printable(chart.title))
    x_ticks = _ticks(chart.x, x_limits)
    crowded = sum(_text_width(f" {text} ") for _, text in x_ticks) > right - left
    for value, text in x_ticks[:: 1 + crowded]:
        _add(svg, "path", "grid", d=f"M{across(value)},{_TOP}V{bottom}")
        _add(svg, "text", "x", text, x=across(value), y=bottom + 16)
    for value, text in y_ticks:
        _add(svg, "path", "grid", d=f"M{left},{down(value)}H{right}")
        _add(svg, "text", "y", text, x=left - 6, y=down(value))
    _add(svg, "path", "frame", d=f"M{left},{_TOP}V{bottom}H{right}")
    label = _fitted(chart.x.label, 0.85 * width)
    middle = round(min((left + right) / 2, right - 0.55 * _text_width(label)))
    _add(svg, "text", "label", label, x=middle, y=bottom + 35)
    upright = f"translate(12 {(bottom + _TOP) / 2}) rotate(-90)"
    _add(svg, "text", "label", _fitted(chart.y.label, _HEIGHT), transform=upright)
    for series in chart.series:
        _add_series(svg, series, across, down)
    return tostring(svg, "unicode")
