"""Weight of evidence over optimal bins: intervals of a number, or groups of a category's levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.binning.evidence import bin_evidence
from jaxlogit.design.binning.histogram import Histogram, spread_cuts
from jaxlogit.design.binning.search import Search
from jaxlogit.design.encodings import MISSING, OTHER, Category
from jaxlogit.settings import EncodingSettings, label_of
from jaxlogit.tables.intervals import bin_names

_MIN_SHARE = 0.05
# Risk gathers at the ends of a range. So by default the outer bins may be smaller, for as long as
# they would hold this many of the rarer class at the overall rate.
_EVENTS_AT_AN_END, _LEAST_END_SHARE = 50, 0.01

Fields = dict[str, Any]
"""Those of a `Supervised` encoding."""


def _starts(
    cells: Array, totals: Array, one_row: float, settings: EncodingSettings, trend: str | None
) -> Array:
    min_share, end_share = settings.min_share, None
    if min_share is None:
        enough = _EVENTS_AT_AN_END * one_row / totals.min()
        min_share, end_share = _MIN_SHARE, float(np.clip(enough, _LEAST_END_SHARE, _MIN_SHARE))
    if len(cells) < 2:
        return np.zeros(1, int)
    return Search(cells, totals, one_row, min_share, settings.max_bins, end_share).starts(trend)


def _learned(counts: Array, groups: Array, one_row: float) -> Fields:
    """Return what follows from each level's counts and bin."""
    by_bin = np.column_stack([np.bincount(groups, of_class) for of_class in counts.T])
    evidence = bin_evidence(by_bin, by_bin.sum(axis=0), one_row)
    return {
        "kind": "woe",
        "scores": [evidence[groups].tolist()],
        "weights": counts.sum(axis=1).tolist(),
        "counts": counts.tolist(),
    }


def optimal_intervals(histogram: Histogram, settings: EncodingSettings, one_row: float) -> Fields:
    """Return the bins of a number. Each special code has one, whether or not it has rows."""
    cells, special = histogram.weights, settings.special or []
    totals = cells.sum(axis=0) + histogram.apart.sum(axis=0)
    starts = _starts(cells, totals, one_row, settings, settings.monotone)
    edges = histogram.edges[starts[1:] - 1].tolist()
    levels = [*bin_names(edges, special), *([MISSING] if settings.keeps_missing else [])]
    counts = np.vstack([np.add.reduceat(cells, starts), histogram.apart])[: len(levels)]
    return _learned(counts, np.arange(len(levels)), one_row) | {
        "levels": levels,
        "edges": edges,
        "special": special,
        "keeps_missing": settings.keeps_missing,
        "unseen": settings.unseen,
    }


def _stand_alone(category: Category, special: Sequence[float], in_order: bool) -> Array:
    """Return which levels are bins of their own."""
    names = {*map(label_of, special), *([MISSING] if category.keeps_missing else [])}
    if in_order and category.pooled:
        names.add(OTHER)  # it has no place in the order
    alone = np.array([level in names for level in category.levels])
    if category.values:
        n_ordinary = len(category.values) - len(category.pooled)
        alone[:n_ordinary] |= np.isin(category.values[:n_ordinary], special)
    return alone


def optimal_groups(
    category: Category, counts: Array, settings: EncodingSettings, one_row: float, in_order: bool
) -> Fields:
    """Return groups of levels that are neighbours by their event rates, or else in their own order."""
    if category.keeps_missing and category.levels[-1] != MISSING:
        category = category.model_copy(update={"levels": [*category.levels, MISSING]})
        counts = np.vstack([counts, np.zeros(2)])
    alone = _stand_alone(category, settings.special or [], in_order)
    joined, groups = counts[~alone], np.zeros(len(counts), int)
    if len(joined):
        rates = np.round(joined[:, 1] / joined.sum(axis=1), 12)
        rates = -rates if settings.monotone == "decreasing" else rates
        places = np.arange(len(joined)) if in_order else np.unique(rates, return_inverse=True)[1]
        fine = np.column_stack([np.bincount(places, of_class) for of_class in joined.T])
        firsts = np.append(0, spread_cuts(fine.sum(axis=1), np.zeros(len(fine))) + 1)
        trend = settings.monotone if in_order else "auto"
        starts = _starts(
            np.add.reduceat(fine, firsts), counts.sum(axis=0), one_row, settings, trend
        )
        groups[~alone] = np.searchsorted(firsts[starts], places, "right") - 1
    groups[alone] = groups[~alone].max(initial=-1) + 1 + np.arange(alone.sum())
    fields = {name: getattr(category, name) for name in Category.model_fields}
    return fields | _learned(counts, groups, one_row) | {"groups": groups.tolist()}
