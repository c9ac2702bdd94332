"""What a chart shows, apart from how it is drawn: on matplotlib's axes, or as SVG in the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import printable

# After Okabe and Ito, whose colours stay apart under the common kinds of colour blindness.
COLOURS = ("#0b69a3", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5e3c99", "#222222")
GREY, PALE = "#8a939c", "#c9cfd6"
N_PICKED = 4


@dataclass(frozen=True, eq=False)
class Series:
    """A `line`, a dashed `guide`, `points` that are estimates, or faint `dots` that are rows."""

    style: Literal["line", "guide", "points", "dots"]
    x: Array
    y: Array
    label: str = ""
    colour: str = COLOURS[0]
    interval: tuple[Array, Array] | None = None
    """A band around a line, or whiskers on points. It runs along x where y is a list of names."""


@dataclass(frozen=True)
class Axis:
    label: str
    limits: tuple[float, float] | None = None
    log: bool = False
    whole: bool = False
    """Only whole numbers get a tick."""
    names: Sequence[str] = ()
    """For a y axis of categories: the names at 0, 1 and so on, from the top down."""


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    caption: str = ""

    def legend(self) -> dict[str, Series]:
        return {series.label: series for series in self.series if series.label}

    def limits(self, name: Literal["x", "y"]) -> tuple[float, float]:
        """Return an axis's own limits, or those of the data, with a margin."""
        axis: Axis = getattr(self, name)
        if axis.names:
            return len(axis.names) - 0.4, -0.6
        values = np.array(axis.limits) if axis.limits else self._values(name)
        with np.errstate(all="ignore"):
            values = np.log10(values) if axis.log else values
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
        flat = high - low <= 1e-12 * abs(high)
        margin = (
            0.05 * (abs(high) or 1.0) if flat else (high - low) * (0.02 if axis.limits else 0.04)
        )
        low, high = float(low - margin), float(high + margin)
        return (10 ** max(low, -300), 10 ** min(high, 300)) if axis.log else (low, high)

    def _values(self, name: str) -> Array:
        parts = [getattr(series, name) for series in self.series]
        if (name == "x") == bool(self.y.names):
            parts += [end for series in self.series for end in series.interval or ()]
        return np.concatenate([np.empty(0), *parts])


def guide(x: Sequence[float], y: Sequence[float], label: str = "") -> Series:
    return Series("guide", np.array(x, float), np.array(y, float), label, GREY)


def class_looks(classes: Sequence[str], rank: Callable[[str], float]) -> dict[str, tuple[str, str]]:
    """Return each class's label and colour, in the order to draw them.

    Where there are too few colours, only the classes of the highest `rank` get a label and a colour.
    """
    picked = classes if len(classes) <= len(COLOURS) else sorted(classes, key=rank)[-N_PICKED:]
    others = {name: ("", PALE) for name in classes if name not in picked}
    return others | {name: (name, colour) for name, colour in zip(picked, COLOURS, strict=False)}


def shortened(text: str, most: int = 44) -> str:
    """Return a label that fits. Both ends stay, since a term's level is at its end."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


def linear_ticks(low: float, high: float, whole: bool = False) -> Array:
    """Return about five round values between two limits."""
    rough = max((high - low) / 6, float(whole))
    steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    step = steps[np.argmax(steps >= rough)]
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0


def log_ticks(low: float, high: float) -> Array:
    """Return round values between two limits of a logarithmic axis."""
    if high / low < 5:
        return linear_ticks(low, high)
    if high / low > 2000:
        return 10 ** linear_ticks(np.log10(low), np.log10(high), whole=True)
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high))
    ticks = np.outer(decades, [1, 2, 5]).ravel()
    return ticks[(ticks >= low) & (ticks <= high)]
