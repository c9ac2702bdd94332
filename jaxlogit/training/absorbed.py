"""What a fit learns of its absorbed factors: their levels, and the rows that those leave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.groups.levels import ColumnLevels, FactorLevels
from jaxlogit.design.matrix import Observations
from jaxlogit.design.recipe import FORMULA, Recipe
from jaxlogit.errors import InputError, listing
from jaxlogit.estimation.absorbed.connections import drop_one_sided
from jaxlogit.estimation.absorbed.loading import row_sides
from jaxlogit.estimation.absorbed.optimum import build_absorbed_problem
from jaxlogit.estimation.absorbed.problem import AbsorbedProblem
from jaxlogit.estimation.problem import Totals
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.units import Row
from jaxlogit.reading.memory import memory_limit
from jaxlogit.records import AbsorbedCounts
from jaxlogit.settings import Settings
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.threads import parallel_map
from jaxlogit.training.outcome import Outcome, count_totals
from jaxlogit.training.row_values import outcome_columns, row_columns

_ROWS_WORTH_THREADS = 50_000


@dataclass(frozen=True, eq=False)
class LearnedFactor:
    levels: FactorLevels
    """Those of all training rows, dropped or not."""
    fitted: Array
    """The places among `levels` of those that have fitted rows."""
    codes: Array
    """Each fitted row's place in `fitted`."""
    dropped: Array
    """For each of `levels`, 1 or -1 if it was dropped for an infinite effect of that sign."""
    counts: AbsorbedCounts


@dataclass(frozen=True, eq=False)
class Absorbed:
    factors: Sequence[LearnedFactor]
    sides: Array
    """Of the fitted rows, as `estimation.absorbed.connections` defines them."""
    dropped_rows: Batches[Table]
    """They still count in averages over the training rows, with their outcomes certain."""

    def problem(
        self,
        settings: Settings,
        batches: Batches[Observations],
        totals: Totals,
        family: Family,
        used: Array,
    ) -> AbsorbedProblem:
        if batches.streamed:
            _require_room(settings, totals.n_rows, batches[0], len(self.factors))
        codes, corrects = [factor.codes for factor in self.factors], settings.model.bias_correction
        return build_absorbed_problem(batches, totals, family, used, codes, self.sides, corrects)


def _require_room(settings: Settings, n_rows: int, batch: Observations, n_factors: int) -> None:
    design = batch.design
    needed = 8 * n_rows * (len(design.dense_positions) + len(design.slots) + n_factors + 4)
    if needed > (limit := memory_limit(settings)):
        raise InputError(
            f"a fit with absorbed factors keeps its rows in memory, sorted by level. These need "
            f"about {needed / 1e6:,.4g} MB, and the limit is {limit / 1e6:,.4g} MB. Raise it, or "
            "fit fewer rows or terms.",
            "solver.memory_limit",
        )


def _check_model(recipe: Recipe, family: Family) -> None:
    name, settings = family.likelihood.name, recipe.settings
    if recipe.random_terms:
        raise InputError(
            "random terms and absorbed factors are not fitted together. Write a factor of few levels "
            "as `C(name)`, or make every factor random, or absorb them all.",
            FORMULA,
        )
    if not isinstance(family.unit, Row):
        raise InputError(
            f"the {name} likelihood is of whole groups, and absorbed effects need one of single "
            "rows. Write the factors as `C(name)` before the `|`, and remove the `|`.",
            FORMULA,
        )
    if family.n_predictors > 1 or family.likelihood.per_class:
        raise InputError(
            f"absorbed effects are added to one linear predictor, and the {name} likelihood has one "
            "for each class or several of its own. Write the factors as `C(name)`, and remove the `|`.",
            FORMULA,
        )
    if settings.model.bias_correction and not family.n_classes:
        raise InputError(
            f"the bias is an expectation over the outcome's classes, and the {name} likelihood takes "
            "its outcome as a number. Remove this key.",
            "model.bias_correction",
        )


def _learn_levels(recipe: Recipe, batches: Batches[Table]) -> list[tuple[FactorLevels, Array]]:
    parts = {part.text: part for factor in recipe.absorbed for part in factor.parts}

    def of_column(text: str) -> tuple[ColumnLevels, Array]:
        return ColumnLevels.learn([Scope(batch).column(parts[text]) for batch in batches])

    each = parallel_map if batches.n_rows > _ROWS_WORTH_THREADS else map
    columns = dict(zip(parts, each(of_column, parts), strict=True))
    return [FactorLevels.learn([columns[p.text] for p in f.parts]) for f in recipe.absorbed]


def learn_absorbed(
    recipe: Recipe, batches: Batches[Table], outcome: Outcome, family: Family, totals: Totals
) -> tuple[Batches[Table], Totals, Absorbed]:
    """Return the rows that are left when no level has only one outcome, and their totals."""
    _check_model(recipe, family)
    start = family.start(totals.class_shares)

    def sides_of(batch: Table) -> Array:
        scope = Scope(batch)
        columns = row_columns(recipe, family, scope) | outcome_columns(recipe, scope)
        return row_sides(family, outcome.observed(recipe, batch), columns, start)

    learned, sides = _learn_levels(recipe, batches), np.concatenate(batches.collect(sides_of))
    sizes = [len(levels) for levels, _ in learned]
    kept, dropped, costs = drop_one_sided([codes for _, codes in learned], sizes, sides)
    if not kept.any():
        raise InputError(
            f"no row is left once the levels of {listing(f.name for f in recipe.absorbed)} that have "
            "only one outcome are dropped. Absorb factors whose levels have several rows each.",
            FORMULA,
        )
    factors = []
    for factor, (levels, codes), signs, cost in zip(
        recipe.absorbed, learned, dropped, costs, strict=True
    ):
        own, is_fitted = codes[kept], np.zeros(len(levels), bool)
        is_fitted[own] = True
        fitted = np.flatnonzero(is_fitted)
        if len(fitted) < len(levels):
            own = (np.cumsum(is_fitted, dtype=np.int32) - 1).take(own)
        own = own.astype(np.min_scalar_type(len(fitted)))
        counts = AbsorbedCounts(
            factor=factor.name,
            fitted=len(fitted),
            dropped=len(levels) - len(fitted),
            dropped_rows=cost,
        )
        factors.append(LearnedFactor(levels, fitted, own, signs, counts))
    absorbed = Absorbed(factors, sides[kept], _chosen_rows(batches, ~kept))
    if not kept.all():
        batches = _chosen_rows(batches, kept)
        totals = _totals(recipe, batches, outcome, family)
    return batches, totals, absorbed


def _chosen_rows(batches: Batches[Table], chosen: Array) -> Batches[Table]:
    masks = np.split(chosen, batches.first_rows[1:])
    pairs = zip(batches, masks, strict=True)
    return batches.storing(_narrowed(batch.take(mask)) for batch, mask in pairs if mask.any())


def _narrowed(rows: Table) -> Table:
    """Return the same rows, with their positions in half the memory."""
    positions = rows.selection
    if not isinstance(positions, np.ndarray) or positions.max() >= 2**31:
        return rows
    return replace(rows, selection=positions.astype(np.int32))


def _totals(recipe: Recipe, batches: Batches[Table], outcome: Outcome, family: Family) -> Totals:
    totals = count_totals(recipe, batches, outcome, family)
    if not totals.class_weights.all():
        lost = np.array(outcome.baseline_first)[totals.class_weights == 0]
        raise InputError(
            f"the class {listing(lost)} occurs only in absorbed levels that have no other, and "
            "those are dropped. Merge it with its neighbour, or filter it out.",
            FORMULA,
        )
    if not outcome.strata(recipe):
        return totals
    if "weights" not in recipe.roles:
        return replace(totals, class_rows=totals.class_weights.astype(int))
    count = family.n_classes
    rows = batches.sum(lambda batch: np.bincount(outcome.observed(recipe, batch), minlength=count))
    return replace(totals, class_rows=rows)
