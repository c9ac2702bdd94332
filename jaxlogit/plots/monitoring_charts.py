"""Charts of later rows, from the tables of `evaluate`."""

import numpy as np
import pandas as pd

from jaxlogit.plots.chart import COLOURS, GREY, Axis, Chart, Series


def shares_chart(title: str, bins: pd.DataFrame) -> Chart:
    """Return the share of the rows in each of one variable's bins, in training and now."""
    places = np.arange(len(bins), dtype=float)
    before, now = (100 * bins[name].to_numpy() for name in ("reference_share", "share"))
    moves = np.minimum(before, now), np.maximum(before, now)
    series = [
        Series("points", before, places, "training", GREY, moves),
        Series("points", now, places, "these rows"),
    ]
    across = Axis("Share of the rows, %", (0.0, float(moves[1].max())))
    return Chart(title, across, Axis("", names=list(bins["bin"])), series)


def _by_segment(title: str, label: str, segments: pd.DataFrame, series: list[Series]) -> Chart:
    return Chart(title, Axis(label), Axis("", names=list(segments["segment"])), series)


def rates_chart(segments: pd.DataFrame) -> Chart | None:
    if "observed_rate" not in segments:
        return None
    places = np.arange(len(segments), dtype=float)
    predicted, observed = (
        100 * segments[f"{n}_rate"].to_numpy() for n in ("predicted", "observed")
    )
    gaps = np.minimum(predicted, observed), np.maximum(predicted, observed)
    series = [
        Series("points", predicted, places, "predicted", GREY, gaps),
        Series("points", observed, places, "observed", COLOURS[1]),
    ]
    return _by_segment("Event rate by segment", "Event rate, %", segments, series)


def gini_chart(segments: pd.DataFrame) -> Chart | None:
    if "gini" not in segments or segments["gini"].isna().all():
        return None
    low, high = (2 * segments[end].to_numpy() - 1 for end in ("auc_low", "auc_high"))
    places = np.arange(len(segments), dtype=float)
    series = [Series("points", segments["gini"].to_numpy(), places, interval=(low, high))]
    label = "Gini" if np.isnan(low).all() else "Gini, with its 95% interval"
    return _by_segment("Discrimination by segment", label, segments, series)
