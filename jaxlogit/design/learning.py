"""Learns each factor's encoding from the training rows, and from no others."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

import numpy as np

from jaxlogit.design.binning.quantiles import Weighted, quantiles
from jaxlogit.design.encodings import (
    MISSING,
    OTHER,
    Category,
    Encoding,
    LevelCounts,
    Numeric,
    Spline,
    Standardized,
    find_level,
)
from jaxlogit.design.formula import Factor
from jaxlogit.design.recipe import FORMULA, Recipe
from jaxlogit.design.splits import OfRows
from jaxlogit.design.supervised import CrossFitted, Supervisor
from jaxlogit.design.training_column import TrainingColumn
from jaxlogit.errors import InputError, listing
from jaxlogit.settings import EncodingSettings, label_of
from jaxlogit.tables.batches import Batches, merged
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.intervals import bin_names, binned
from jaxlogit.tables.table import Column, Table, is_missing
from jaxlogit.threads import parallel_map

MAX_LEVELS = 20_000
_MOST_THIN_LEVELS = 200
# Levels that are pooled, that become one column or that a penalty shrinks need no Hessian.
MAX_DISTINCT = 2_000_000
# Past this many levels, optimal groups start by pooling those that expect fewer events than this.
_MOST_UNPOOLED, _LEAST_EVENTS = 20, 5

T = TypeVar("T")


def _fill(column: TrainingColumn, policy: str) -> float:
    if column.is_text() and not column.is_boolean():
        raise column.fault(
            f"{column.name!r} is a category, so a missing value cannot be filled with a number. "
            "Make it a term of its own, with `missing: level`.",
            "missing",
        )
    return column.moments()[0] if policy == "mean" else float(column.quantiles([0.5])[0])


def _spline(column: TrainingColumn, settings: EncodingSettings) -> list[float]:
    """Return the knots. Quantiles that tie give one knot, and so fewer columns."""
    parts = column.numbers()
    if settings.boundary:  # as in R, the quantiles are those of the values inside it
        low, high = settings.boundary

        def inside(part: Weighted) -> Weighted:
            rows = (part[0] >= low) & (part[0] <= high)
            return part[0][rows], None if part[1] is None else part[1][rows]

        parts = parts.map(inside)
    ranges = parts.filter(lambda part: len(part[0])).collect(lambda p: (p[0].min(), p[0].max()))
    if not ranges or np.min(ranges) == np.max(ranges):
        raise column.fault(f"{column.name!r} has too few distinct training values for a spline.")
    low, high = settings.boundary or (float(np.min(ranges)), float(np.max(ranges)))
    if settings.knots is None:
        fractions = np.linspace(0, 1, (settings.df or 4) + 1)[1:-1]
        inner = np.unique(quantiles(parts, fractions, column.repeated))
        return [low, *inner[(inner > low) & (inner < high)].tolist(), high]
    if any(not low < knot < high for knot in settings.knots):
        raise column.fault(
            f"each knot must lie between {low:g} and {high:g}. Move it, or set `boundary`.", "knots"
        )
    return [low, *settings.knots, high]


def _quantile_edges(column: TrainingColumn, n_bins: int) -> list[float]:
    """Return cuts at quantiles, less those that would leave a bin empty."""
    edges = np.unique(column.quantiles(np.linspace(0, 1, n_bins + 1)[1:-1]))
    counts = column.numbers().sum(
        lambda part: np.bincount(np.searchsorted(edges, part[0]), minlength=len(edges) + 1)
    )
    edges = edges[np.flatnonzero(counts)[:-1]]
    if len(edges):
        return edges.tolist()
    # Nearly all rows have the top value, as in a rare 0/1 column. The rest still get a bin.
    top = column.quantiles([1.0])[0]
    below = column.numbers().reduce(lambda part: part[0][part[0] < top].max(initial=-np.inf), max)
    return [float(below)] if np.isfinite(below) else []


def _count_levels(
    column: TrainingColumn, edges: list[float] | None, keeps_missing: bool, most: int
) -> tuple[LevelCounts, float]:
    """Return the levels, and the weight of the rows that miss one."""
    names = bin_names(edges, column.special) if edges is not None else []

    def of_batch(batch: Table) -> tuple[LevelCounts, float]:
        scope, counts, missing_weight = Scope(batch), LevelCounts(), 0.0
        values: Column
        if edges is None:
            values = scope.column(column.expression)
        else:
            values = binned(scope.numbers(column.expression), edges, names, column.special)
        weights = column.weights(scope)
        if keeps_missing and (missing := is_missing(values)).any():
            missing_weight = float(missing.sum() if weights is None else weights[missing].sum())
            values, weights = values[~missing], None if weights is None else weights[~missing]
        counts.add(values, weights)
        return within_limit(counts), missing_weight

    def within_limit(counts: LevelCounts) -> LevelCounts:
        if len(counts.rows) > most:
            raise _too_many(column.name, list(counts.rows), most)
        return counts

    return column.batches.reduce(
        of_batch, lambda a, b: (within_limit(merged(a[0], b[0])), a[1] + b[1])
    )


def _too_many(name: str, levels: list[str], most: int) -> InputError:
    pooling = "Otherwise give it `min_count` or `kind: target` under `encodings`, or a penalty. "
    return InputError(
        f"{name!r} has over {most:,} levels ({listing(levels, 3)}). If it identifies rows, take it "
        f"out of the formula. {pooling if most == MAX_LEVELS else ''}For a fixed effect of each "
        f"level write `y ~ x | {name}`, and for a random one `(1 | {name})`.",
        FORMULA,
    )


def _refuse_identifier(name: str, levels: list[str], n_rows: int) -> None:
    """With under two rows a level, most levels are separated, and the fit says nothing."""
    if len(levels) > max(_MOST_THIN_LEVELS, n_rows / 2):
        raise InputError(
            f"{name!r} has {len(levels):,} levels in {n_rows:,} rows ({listing(levels, 3)}). If it "
            "identifies rows, take it out of the formula. Otherwise give it `min_count` or "
            "`kind: target` under `encodings`, or add a ridge penalty. For a fixed effect of each "
            f"level write `y ~ x | {name}`, and for a random one `(1 | {name})`.",
            FORMULA,
        )


def learn_category(
    column: TrainingColumn, settings: EncodingSettings, cut: bool, fills: dict[str, float]
) -> Category:
    """Learn the levels of a category, or with `cut` the bins of a number."""
    n_bins = settings.bins if isinstance(settings.bins, int) else 10
    edges = (settings.edges or _quantile_edges(column, n_bins)) if cut else None
    keeps_missing, supervised = settings.keeps_missing, settings.supervised
    shrunk = column.recipe.settings.model.shrunk
    most_kept = MAX_DISTINCT if supervised or shrunk else MAX_LEVELS
    most = MAX_DISTINCT if settings.min_count else most_kept
    counts, missing_weight = _count_levels(column, edges, keeps_missing, most)
    seen, numbers = counts.sorted()
    sizes = counts.weights if column.repeated else counts.rows
    codes = set(map(label_of, column.special))
    pooled = []
    if settings.min_count:
        pooled = [
            level for level in seen if sizes[level] < settings.min_count and level not in codes
        ]

    if pooled and OTHER in seen and OTHER not in pooled:
        pooled.append(OTHER)
    if keeps_missing and MISSING in seen:
        raise column.fault(
            f"{column.name!r} has a level {MISSING!r} of its own. List it under `data.missing`."
        )
    rare = set(pooled)
    weights: dict[str, float] = {
        level: counts.weights[level] for level in seen if level not in rare
    }
    if len(weights) > most_kept:
        raise _too_many(column.name, seen, most_kept)
    if not (settings.cross_fitted or shrunk):
        _refuse_identifier(column.name, list(weights), counts.rows.total())
    values = [counts.numbers[level] for level in (*weights, *pooled)] if numbers else None
    if pooled:
        weights[OTHER] = sum(counts.weights[level] for level in pooled)
    if missing_weight:
        weights[MISSING] = missing_weight
    return Category(
        kind="onehot" if settings.kind == "onehot" else "dummy",
        levels=list(weights),
        pooled=pooled,
        values=values,
        edges=edges,
        special=list(column.special) if cut else [],
        keeps_missing=keeps_missing,
        reference=_reference(column, settings.reference, list(weights), counts, rare),
        weights=list(weights.values()),
        unseen=settings.unseen,
        fills=fills,
    )


def _reference(
    column: TrainingColumn,
    wanted: str | None,
    levels: list[str],
    counts: LevelCounts,
    rare: set[str],
) -> int:
    if wanted is None:
        return 0
    if wanted in rare and wanted != OTHER:
        raise column.fault(
            f"{wanted!r} has fewer rows than `min_count`, so it is pooled. Choose another level.",
            "reference",
        )
    numbers = [counts.numbers.get(level, np.nan) for level in levels]
    return find_level(wanted, levels, numbers, f"encodings.{column.name}.reference")


def _by_level(column: TrainingColumn, factor: Factor, settings: EncodingSettings) -> bool:
    """Say whether each distinct value of a factor is a level."""
    if not (factor.categorical or settings.categorical or column.is_text()):
        return False
    if settings.binned or settings.kind in ("standardize", "spline"):
        raise column.fault(
            f"this encoding needs numbers, and {factor.name!r} is a category. Choose another."
        )
    if settings.missing in ("mean", "median"):
        raise column.fault(
            f"{factor.name!r} is a category, which has no {settings.missing}. Use `level`.",
            "missing",
        )
    return True


def _learn_number(
    column: TrainingColumn, settings: EncodingSettings, fills: dict[str, float]
) -> Encoding:
    if settings.missing == "level":
        raise column.fault(
            f"{column.name!r} is a number, which has no levels. Use `missing: indicator`, or "
            "`kind: bins`.",
            "missing",
        )
    if settings.unseen:
        raise column.fault(
            f"{column.name!r} is a number, so no value is unseen. Remove it.", "unseen"
        )
    if settings.kind == "spline":
        return Spline(knots=_spline(column, settings), fills=fills)
    if settings.kind == "standardize":
        mean, deviation = column.moments()
        return Standardized(mean=mean, scale=deviation or 1.0, fills=fills)
    return Numeric(fills=fills)


def _indicators(
    recipe: Recipe, batches: Batches[Table], encodings: Mapping[str, Encoding]
) -> dict[str, Encoding]:
    """Return an indicator for each filled column that training rows miss, and no level marks."""
    filled = {name for encoding in encodings.values() for name in encoding.fills}
    marked = {
        recipe.factors[name].expression.column or name
        for name, encoding in encodings.items()
        if type(encoding) is Category
    }
    return {
        term: Numeric()
        for term, name in recipe.indicators().items()
        if name in filled - marked
        and TrainingColumn(recipe, batches, recipe.encoded(name), name).n_missing()
    }


class Learner:
    """Learns the encodings of a recipe's factors from one set of training rows."""

    def __init__(
        self, recipe: Recipe, batches: Batches[Table], classes: Sequence[str], class_codes: OfRows
    ) -> None:
        self._recipe, self._batches, self._fill_of = recipe, batches, cache(self._fill)
        self.supervisor: Supervisor | None = None
        for factor in recipe.factors.values():
            settings = recipe.encoding_of(factor)
            if settings.supervised:
                column = self._column(factor)
                self.supervisor = self.supervisor or Supervisor(column, classes, class_codes)
                if settings.optimal:
                    self.supervisor.prepare_optimal_bins(column)

    def _fill(self, name: str) -> float:
        recipe = self._recipe
        chosen = recipe.settings.encodings[name]
        column = TrainingColumn(recipe, self._batches, recipe.encoded(name), name)
        return _fill(replace(column, special=chosen.special or ()), chosen.missing)

    def _column(self, factor: Factor) -> TrainingColumn:
        name, special = (
            factor.expression.column or factor.name,
            self._recipe.encoding_of(factor).special,
        )
        return TrainingColumn(self._recipe, self._batches, factor.expression, name, special or ())

    def learn(self, factor: Factor) -> Encoding:
        recipe, column = self._recipe, self._column(factor)
        settings = recipe.encoding_of(factor)
        by_level = _by_level(column, factor, settings)
        has_levels = by_level or settings.binned or settings.kind == "woe"
        # A category's own missing values are a level, and are not filled.
        own = column.name if has_levels and settings.missing == "indicator" else None
        keys = recipe.fills_of(factor) if recipe.settings.encodings else []
        if fills := {key: self._fill_of(key) for key in keys if key != own}:
            column = replace(column, expression=recipe.filled(factor, fills).expression)
        if not has_levels:
            return _learn_number(column, settings, fills)
        if not settings.supervised:
            return learn_category(column, settings, not by_level, fills)
        assert self.supervisor is not None
        if settings.optimal and not by_level:
            return self.supervisor.learn_intervals(factor.name, column, settings, fills)
        category = learn_category(column, settings, not by_level, fills)
        if not settings.optimal:
            return self.supervisor.learn(factor.name, column, category, settings)
        in_order = settings.has_direction and (category.values is not None or column.is_ordered())
        if len(category.levels) > _MOST_UNPOOLED and not (settings.min_count or in_order):
            # Among many small levels, the order of the event rates is mostly chance.
            min_count = math.ceil(self.supervisor.rows_for_events(_LEAST_EVENTS) - 1e-9)
            pooling = settings.model_copy(update={"min_count": min_count})
            category = learn_category(column, pooling, False, fills)
        return self.supervisor.learn_groups(factor.name, column, category, settings, in_order)

    def each(self, of_factor: Callable[[Factor], T]) -> dict[str, T]:
        """Return a result for each factor. The cores share out those that have to be sorted."""
        factors = self._recipe.factors
        chosen = self._recipe.settings.encodings.values()
        side_by_side = self._batches.is_local_in_memory and any(each.optimal for each in chosen)
        results = (parallel_map if side_by_side else map)(of_factor, factors.values())
        return dict(zip(factors, results, strict=True))


def learn_encodings(
    recipe: Recipe, batches: Batches[Table], classes: Sequence[str], class_codes: OfRows
) -> tuple[dict[str, Encoding], CrossFitted | None]:
    """Return each factor's encoding, and the training rows' scores where some are supervised."""
    learner = Learner(recipe, batches, classes, class_codes)
    encodings = learner.each(learner.learn)
    if recipe.settings.encodings:
        encodings |= _indicators(recipe, batches, encodings)
    return encodings, learner.supervisor.cross_fitted() if learner.supervisor else None
