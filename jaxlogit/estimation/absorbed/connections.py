"""What the pattern of levels and outcomes alone says: which rows inform a fit, and how many effects.

A row has a side: 1 if its likelihood rises for ever with its predictor, as an event's does, -1 if it
falls for ever, and 0 if it has a peak.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.absorbed.factors import Factors, scipy_sparse
from jaxlogit.estimation.absorbed.level_system import MOST_DENSE_LEVELS, LevelSystem

# This many rows for each level of a factor usually show that all its levels are connected.
_ROWS_FOR_A_LEVEL = 40
_FLAT = 1e-8


def drop_one_sided(
    codes: Sequence[Array], sizes: Sequence[int], sides: Array, kept: Array | None = None
) -> tuple[Array, list[Array], list[int]]:
    """Drop the levels whose rows are all on one side, until there are none.

    Return the rows that are kept, the side of each level that was dropped (otherwise 0), and the
    rows that each factor cost. A level that only loses its rows to other factors has the side 0.
    """
    kept = np.ones(len(sides), bool) if kept is None else kept.copy()

    def tally(factor: int, rows: Array | slice) -> Array:
        cells = codes[factor][rows] * np.intp(3)
        cells += sides[rows] + 1
        return np.bincount(cells, minlength=3 * sizes[factor]).reshape(-1, 3)

    numbers = range(len(codes))
    counts = [tally(k, slice(None) if kept.all() else kept) for k in numbers]
    dropped, costs = [np.zeros(size, np.int8) for size in sizes], [0] * len(sizes)
    factor, n_unchanged = 0, 0
    while n_unchanged < len(codes):
        falling, peaked, rising = counts[factor].T
        one_sided = (peaked == 0) & ((falling == 0) != (rising == 0))
        n_unchanged += 1
        if one_sided.any():
            dropped[factor][one_sided] = np.where(rising[one_sided], 1, -1)
            rows = np.flatnonzero(one_sided.take(codes[factor]) & kept)
            kept[rows], n_unchanged = False, 1
            costs[factor] += len(rows)
            counts = [counts[k] - tally(k, rows) for k in numbers]
        factor = (factor + 1) % len(codes)
    return kept, dropped, costs


class Sets(NamedTuple):
    """The connected set of each level of two factors. Within one, effects can shift between them."""

    larger: Array
    smaller: Array


def _strong_sets(larger: Array, smaller: Array, sizes: tuple[int, int], sides: Array) -> Sets:
    """Return the sets of levels within which no effects can move apart without some row losing.

    A row on the rising side keeps its two effects' sum from falling, which is an arrow from one
    level to the other, and one on the falling side is the opposite arrow.
    """
    from scipy.sparse.csgraph import connected_components

    smaller, rising, falling = smaller + sizes[0], sides >= 0, sides <= 0
    tails = np.concatenate([larger[rising], smaller[falling]])
    heads = np.concatenate([smaller[rising], larger[falling]])
    arrows = scipy_sparse().csr_array((np.ones(len(tails)), (tails, heads)), (sum(sizes),) * 2)
    labels = connected_components(arrows, connection="strong")[1]
    return Sets(labels[: sizes[0]], labels[sizes[0] :])


def _sets_of(factors: Factors, pair: tuple[int, int], sides: Array, kept: Array) -> Sets:
    """Return the sets of two factors, none of whose levels is one-sided."""
    larger, smaller = (factors.codes[k] for k in pair)
    sizes, all_kept = (factors.sizes[pair[0]], factors.sizes[pair[1]]), kept.all()
    # The first rows hold whole levels only of the largest factor.
    few = _ROWS_FOR_A_LEVEL * sizes[1] + (4 * sizes[0] if pair[0] else 0)
    if all_kept and 3 * few < factors.n_rows:
        # Once the smaller factor's levels are one set, every level of the larger one joins it.
        found = _strong_sets(larger[:few], smaller[:few], sizes, sides[:few]).smaller
        if (found == found[0]).all():
            return Sets(np.zeros(sizes[0], np.int32), np.zeros(sizes[1], np.int32))
    rows = slice(None) if all_kept else kept
    return _strong_sets(larger[rows], smaller[rows], sizes, sides[rows])


@dataclass(frozen=True, eq=False)
class Connections:
    informative: Array
    """The rows whose outcome the effects alone cannot make certain."""
    live: Array
    """The levels that have such rows."""
    sets: dict[tuple[int, int], Sets]
    rank: int
    """The number of effects that those rows determine."""
    shift: Array | None
    """A random change of the effects that moves none of those rows. None if it would move no
    combination of levels at all, as where all levels are connected."""


def connections_of(factors: Factors, sides: Array, present: Array | None = None) -> Connections:
    """Examine the `present` rows. Without that mask, no level may be one-sided."""
    kept = np.ones(factors.n_rows, bool) if present is None else present
    pairs, settled = list(combinations(range(len(factors.sizes)), 2)), False
    may_be_one_sided, sets = present is not None, {}
    while not settled:
        if may_be_one_sided:
            kept = drop_one_sided(factors.codes, factors.sizes, sides, kept)[0]
        settled = may_be_one_sided = True
        for pair in pairs:
            sets[pair] = found = _sets_of(factors, pair, sides, kept)
            if not (found.larger.any() or found.smaller.any()):
                continue
            larger, smaller = (factors.codes[k] for k in pair)
            between = kept & (found.larger.take(larger) != found.smaller.take(smaller))
            if between.any():
                kept, settled = kept & ~between, False
                break
    live = np.ones(factors.n_levels, bool) if kept.all() else factors.sums(kept.astype(float)) > 0
    rank, shift = _rank_by_pairs(factors, live, sets)
    if len(pairs) > 1 and factors.n_levels - factors.sizes[0] <= MOST_DENSE_LEVELS:
        rank, shift = _exact_rank(factors, kept, live) or (rank, shift)
    all_connected = rank == factors.n_levels - len(factors.sizes) + 1
    return Connections(kept, live, sets, rank, None if all_connected else shift)


def _rank_by_pairs(
    factors: Factors, live: Array, sets: dict[tuple[int, int], Sets]
) -> tuple[int, Array]:
    """Count for each factor the most sets that it makes with a larger one. Two are exact so."""
    random, slices = np.random.default_rng(0), factors.slices
    shift, redundant = random.uniform(1, 2, len(live)) * ~live, [0] * len(slices)
    for (first, second), found in sets.items():
        count = len(np.unique(found.smaller[live[slices[second]]]))
        redundant[second] = max(redundant[second], count)
        amounts = random.uniform(1, 2, max(found.larger.max(), found.smaller.max()) + 1)
        shift[slices[first]] += amounts[found.larger]
        shift[slices[second]] -= amounts[found.smaller]
    return int(live.sum()) - sum(redundant), shift


def _exact_rank(factors: Factors, kept: Array, live: Array) -> tuple[int, Array] | None:
    """Count what three factors or more determine, as age, period and cohort need."""
    weights = kept.astype(float)
    system = LevelSystem(factors, weights, factors.sums(weights))
    if system.matrix is None:
        return None
    roots, random = np.sqrt(system.diagonal), np.random.default_rng(0)
    values, vectors = np.linalg.eigh(system.matrix / roots / roots[:, None])
    flat = vectors[:, values < _FLAT] / roots[:, None]
    others = flat @ random.normal(size=(flat.shape[1], 1)) * np.sqrt(system.diagonal.sum())
    shift = system.completed(np.zeros((len(live), 1)), others)[:, 0]
    shift[~live] = random.uniform(1, 2, np.count_nonzero(~live))
    return int(live.sum()) - flat.shape[1], shift
