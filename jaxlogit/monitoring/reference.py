"""Counts the training rows by bin, for later rows to be compared with."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import MatrixEncoder
from jaxlogit.design.encodings import MISSING, Category, Supervised
from jaxlogit.inference.result import FitResult
from jaxlogit.monitoring.measures import (
    MOST_MATRIX_COLUMNS,
    Measures,
    bins_of,
    case_weights,
    expression_of,
    scores_of,
    with_unscored,
)
from jaxlogit.scoring.points import class_amounts
from jaxlogit.scoring.portfolio import portfolio_weights
from jaxlogit.scoring.reference import Distribution, Reference
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.checksum import checksum
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.intervals import bin_names
from jaxlogit.tables.table import Table
from jaxlogit.tables.values import as_numbers

UNSEEN = "(unseen)"
RARE = "(rare levels)"
N_BINS = 10
# Of more rows than this a sample is counted, which adds about 9 / MOST_ROWS to an index.
MOST_ROWS = 50_000
_MOST_CELLS = 5_000_000
_MOST_CATEGORY_BINS = 60
# An edge may move by this share of the rows, to be a round number and no one row's own value.
_LEEWAY = 0.005


class _Variable(NamedTuple):
    kind: Literal["score", "number", "category"]
    key: str


def with_reference(result: FitResult) -> FitResult:
    """Return a fit with its reference counts, if it has them or still has its rows as fitted.

    A fit in Python counts only when it is saved or evaluated, so most fits never pay for it.
    """
    if result.reference is not None or result.training is None:
        return result
    batches = result.training.batches
    if result.rows_checksum and checksum(batches) != result.rows_checksum:
        return result
    dropped = result.statistics.dropped
    n_usable = dropped.n_read - dropped.filtered - dropped.missing - dropped.zero_weight
    unscored = {name: count / n_usable for name, count in dropped.by_column.items()}
    return replace(result, reference=_reference(result.scorer, batches, unscored))


def _variables(scorer: Scorer, batch: Table) -> dict[str, _Variable]:
    """Return the variables by name, in the formula's order. A category's own bins come first."""
    if isinstance(scorer.encoder, MatrixEncoder):
        names = scorer.encoder.names[1 : 1 + MOST_MATRIX_COLUMNS]
        return {name: _Variable("number", name) for name in names}
    scope, not_numbers = Scope(next(batch.slices(100))), scorer.needs.labels | scorer.needs.dates

    def is_number(name: str) -> bool:
        expression = expression_of(scorer, name)
        if expression.source_column in not_numbers:
            return False
        return as_numbers(scope.column(expression)) is not None

    variables: dict[str, _Variable] = {}
    for name, factor in scorer.recipe.factors.items():
        expression = factor.expression
        if name not in scorer.encoder.encodings:
            continue
        if name in scorer.encoder.categories:
            variables[expression.column or name] = _Variable("category", name)
        else:
            # A column of text could be an identifier, so its levels are never kept.
            keys = expression.names if all(map(is_number, expression.names)) else [name]
            for key in keys:
                variables.setdefault(key, _Variable("number", key))
    return variables


def _is_sampled(row_numbers: Array, share: float) -> Array:
    """Choose rows by a hash of their numbers, so that it does not matter how they are batched."""
    mixed = row_numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(32)
    mixed *= np.uint64(0xD6E8FEB86659FD93)
    return mixed >> np.uint64(32) < share * 2**32


def _reference(scorer: Scorer, batches: Batches[Table], unscored: dict[str, float]) -> Reference:
    variables = _variables(scorer, batches[0])
    most_rows = min(MOST_ROWS, _MOST_CELLS // (len(variables) + len(scorer.outcome.classes) + 1))
    share = most_rows / batches.n_rows

    def of_batch(batch: Table) -> tuple[dict[str, Array], list[Array], Array | None]:
        chosen = _is_sampled(batch.row_numbers(), share) if share < 1 else np.ones(len(batch), bool)
        sample = batch.take(chosen).compact()
        if "group" in scorer.recipe.roles:  # a row's score may depend on the rest of its group
            scores = {name: own[chosen] for name, own in scores_of(scorer, batch).items()}
        else:
            scores = scores_of(scorer, sample)
        measures = Measures(scorer, sample)
        values = [measures.values(*variable) for variable in variables.values()]
        if scorer.sampling_offset:  # rows that were sampled by outcome stand for the portfolio
            return scores, values, portfolio_weights(scorer) @ class_amounts(scorer, sample)
        return scores, values, case_weights(scorer, sample)

    scores, values, weights = zip(*batches.collect(of_batch), strict=True)
    weight = None if weights[0] is None else np.concatenate(weights)
    distributions = []
    for key in scores[0]:
        name = f"({key})" if key in variables else key
        joined = np.concatenate([part[key] for part in scores])
        distributions.append(_counted(scorer, name, _Variable("score", key), joined, weight, {}))
    for (name, variable), parts in zip(variables.items(), zip(*values, strict=True), strict=True):
        joined = np.concatenate(parts)
        distributions.append(_counted(scorer, name, variable, joined, weight, unscored))
    return Reference(n_rows=len(joined), distributions=distributions)


def _counted(
    scorer: Scorer,
    name: str,
    variable: _Variable,
    values: Array,
    weights: Array | None,
    unscored: dict[str, float],
) -> Distribution:
    edges, bin_of_level = list[float](), list[int]()
    if variable.kind == "category":
        bins, bin_of_level = _category_bins(scorer.encoder.categories[variable.key])
    else:
        edges = decile_edges(values, weights)
        bins = [*bin_names(edges), MISSING]
    empty = Distribution(
        name=name,
        **variable._asdict(),
        bins=bins,
        counts=[0.0] * len(bins),
        edges=edges,
        bin_of_level=bin_of_level,
    )
    counts = np.bincount(bins_of(empty, values), weights, len(bins)).astype(float)
    counts = with_unscored(scorer, empty, counts, unscored)
    return empty.model_copy(update={"counts": counts.tolist()})


def _category_bins(encoding: Category) -> tuple[list[str], list[int]]:
    """Return the bins' names, and the bin of each level, of an unseen one and of a missing value."""
    grouped = encoding.groups if isinstance(encoding, Supervised) else None
    groups = np.array(grouped or range(len(encoding.levels)))
    members: dict[int, list[str]] = {}
    for level, group in zip(encoding.levels, groups.tolist(), strict=True):
        members.setdefault(group, []).append(level)
    names = {group: ", ".join(members[group]) for group in sorted(members)}
    if encoding.edges is None and len(names) > _MOST_CATEGORY_BINS:
        # Bins with a handful of rows each would show nothing but chance.
        by_weight = np.argsort(-np.bincount(groups, encoding.weights), kind="stable")
        common = sorted(by_weight[: _MOST_CATEGORY_BINS // 2].tolist())
        groups = np.where(np.isin(groups, common), groups, -1)
        names = {group: names[group] for group in common} | {-1: RARE}
    places = {group: place for place, group in enumerate(names)}
    bins, bin_of_level = [*names.values(), UNSEEN], [places[group] for group in groups.tolist()]
    if MISSING not in bins:
        bins.append(MISSING)
    return bins, [*bin_of_level, len(places), bins.index(MISSING)]


def decile_edges(values: Array, weights: Array | None) -> list[float]:
    """Return round numbers that cut the weight in about tenths, or that part a few values."""
    finite = np.isfinite(values)
    if weights is None:
        distinct, counts = np.unique(values[finite], return_counts=True)
    else:
        distinct, codes = np.unique(values[finite], return_inverse=True)
        counts = np.bincount(codes, weights[finite])
    if len(distinct) <= N_BINS:
        first = last = np.arange(len(distinct) - 1)
    else:
        running, tenths = np.cumsum(counts) / counts.sum(), np.arange(1, N_BINS) / N_BINS
        # If the highest value has over a tenth of the weight, the cut goes below it.
        first, last = (
            np.minimum(np.searchsorted(running, tenths + shift), len(distinct) - 2)
            for shift in (-_LEEWAY, _LEEWAY)
        )
    edges = {
        _roundest(low, high) for low, high in zip(distinct[first], distinct[last + 1], strict=True)
    }
    # A constant has the one edge, so that a rise shows.
    return sorted(edges) or distinct.tolist()


def _roundest(low: float, high: float) -> float:
    """Return a number with the fewest digits that is at least `low`, and below `high`."""
    low, high = float(low), float(high)
    coarsest = -math.ceil(math.log10(max(abs(low), abs(high)))) - 1
    for decimals in range(coarsest, coarsest + 17):
        for candidate in (round(low, decimals), round(low / 2 + high / 2, decimals)):
            if low <= candidate < high:
                return candidate + 0.0
    return low
