"""Which rows are held back for testing.

A row's part follows from the seed and its row number, group or time, and from a few cuts that are
found once. So it is the same however the rows are batched.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.design.binning.quantiles import Weighted, quantiles
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError, counted
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Labels, Table, as_labels

OfRows = Callable[[Table], Array]
_GroupCounts = tuple[Array, Array]
_EXACT_FLOATS = 2**53

# This many groups are placed one by one. Any further ones are too small to upset the proportions.
_PLACED_SINGLY = 2000
_CANDIDATE_TIMES = 512
_BIN_BITS = 20


@dataclass(frozen=True, eq=False)
class Folds:
    """Rows divided into parts, and the folds that those make."""

    parts: OfRows
    n_parts: int
    forward: bool = False
    """Each fold tests one part and trains on those before it, not on all the others."""

    @property
    def n_folds(self) -> int:
        return self.n_parts - self.forward

    def sides(self, parts: Array, fold: int) -> tuple[Array, Array]:
        """Return which entries of `parts` train in a fold, and which test."""
        test = parts == fold + self.forward
        return parts <= fold if self.forward else ~test, test

    def masks(self, rows: Table) -> list[tuple[Array, Array]]:
        """Return, for each fold, which of `rows` train and which test."""
        parts = self.parts(rows)
        return [self.sides(parts, fold) for fold in range(self.n_folds)]


def _draws(numbers: Array, seed: int) -> Array:
    """Return 32 random bits for each number, the same wherever they are computed (SplitMix64)."""
    bits = numbers.astype(np.uint64) + np.uint64(seed * 0x632BE59BD9B4E019 % 2**64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return (bits >> np.uint64(32)).astype(np.uint32)


def group_keys(rows: Table, group: Expression) -> Array:
    """Return an integer for each row's group, which depends on nothing but its label."""
    column = Scope(rows).column(group)
    if not isinstance(column, Labels):
        values = _seconds(column) if column.dtype.kind == "M" else column.astype(np.float64)
        if column.dtype != np.float32 and np.abs(values).max(initial=0) < _EXACT_FLOATS:
            return pd.util.hash_array(values + 0.0)
        column = as_labels(column)
    codes, present = pd.factorize(column.codes)
    texts = np.array([column.levels[code] for code in present.tolist()], object)
    # A frame's 7 and a file's "7" are one group, so that both are split alike. A number that is too
    # long for a float goes by its digits.
    numbers = pd.to_numeric(texts, errors="coerce").astype(np.float64) + 0.0
    exact = np.abs(numbers) < _EXACT_FLOATS
    return np.where(exact, pd.util.hash_array(numbers), pd.util.hash_array(texts))[codes]


def _seconds(dates: Array) -> Array:
    return (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _no_strata(rows: Table) -> Array:
    return np.zeros(len(rows), np.int8)


def _quotas(first: int, count: int, proportions: Array) -> Array:
    """Return each part's rows of a stratum. Remainders carry over from the `first` rows before."""
    if (proportions == proportions[0]).all():
        return count // len(proportions) + np.roll(
            np.arange(len(proportions)) < count % len(proportions), first
        )
    before, after = np.floor(np.array([first, first + count]) * proportions[1] + 0.5)
    return np.array([count - (after - before), after - before], int)


def _ranked(keys: Batches[Array], counts: Array, ranks: Array) -> Array:
    """Return the keys of the given ranks. `counts` by bin say which few keys have to be kept."""
    ends = np.cumsum(counts)
    bins, wanted = np.searchsorted(ends, ranks, "right"), np.zeros(len(counts), bool)
    wanted[bins] = True
    kept = np.sort(np.concatenate(keys.collect(lambda some: some[wanted[some >> _BIN_BITS]])))
    return kept[ranks - np.cumsum(counts * ~wanted)[bins]]


def _by_rows(batches: Batches[Table], proportions: Array, seed: int, strata: OfRows) -> OfRows:
    def keys_of(rows: Table) -> Array:
        return _draws(rows.row_numbers(), seed) + (strata(rows).astype(np.int64) << 32)

    def added(first: Array, second: Array) -> Array:
        size = max(len(first), len(second))
        return np.pad(first, (0, size - len(first))) + np.pad(second, (0, size - len(second)))

    keys = batches.map(keys_of).kept()
    counts = keys.reduce(lambda some: np.bincount(some >> _BIN_BITS), added)
    sizes = np.add.reduceat(counts, range(0, len(counts), 2 ** (32 - _BIN_BITS)))
    firsts = np.cumsum(sizes) - sizes
    ends = np.cumsum(
        [_quotas(*pair, proportions) for pair in zip(firsts, sizes, strict=True)], axis=1
    )
    inside = ends < sizes[:, None]
    cuts = np.repeat((np.arange(len(sizes))[:, None] + 1) << 32, len(proportions), axis=1)
    cuts[inside] = _ranked(keys, counts, (firsts[:, None] + ends)[inside])
    part_after = np.tile(np.arange(len(proportions), dtype=np.int16), len(cuts))

    def parts(rows: Table) -> Array:
        return part_after[np.searchsorted(cuts.ravel(), keys_of(rows), "right")]

    return parts


def _group_counts(
    batches: Batches[Table], group: Expression, strata: OfRows
) -> tuple[Array, Array]:
    """Return the sorted keys of the groups, and each one's rows in each stratum."""

    def of_batch(batch: Table) -> list[_GroupCounts]:
        keys, place = np.unique(group_keys(batch, group), return_inverse=True)
        codes = strata(batch)
        width = int(codes.max()) + 1
        counts = np.bincount(place * width + codes, minlength=len(keys) * width)
        return [(keys, counts.reshape(-1, width))]

    def merge(first: list[_GroupCounts], second: list[_GroupCounts]) -> list[_GroupCounts]:
        # Adding up sorts all the groups so far, so it waits for as many new ones.
        parts = first + second
        due = sum(len(keys) for keys, _ in parts) >= 2 * len(parts[0][0])
        return [_added_up(parts)] if due else parts

    return _added_up(batches.reduce(of_batch, merge))


def _added_up(parts: list[_GroupCounts]) -> _GroupCounts:
    keys = np.unique(np.concatenate([own for own, _ in parts]))
    counts = np.zeros((len(keys), max(rows.shape[1] for _, rows in parts)), np.int64)
    for own, rows in parts:
        counts[np.searchsorted(keys, own), : rows.shape[1]] += rows
    return keys, counts


def _place_groups(counts: Array, draws: Array, proportions: Array) -> Array:
    """Return a part for each group, so that each part gets about its proportion of each stratum."""
    sizes = counts.sum(axis=1)
    loads = np.column_stack([counts, sizes]) / np.maximum([*counts.sum(axis=0), sizes.sum()], 1)
    # Bulky groups go first, while small ones are left to even things out. The seed blurs the order.
    order = np.argsort(-loads.max(axis=1) * (0.25 + draws / 2**32), kind="stable")
    parts, small = np.empty(len(counts), np.int16), order[_PLACED_SINGLY:]
    filled = np.zeros((len(proportions), loads.shape[1]))
    for index in order[:_PLACED_SINGLY]:
        load = loads[index]
        parts[index] = part = ((filled + load / 2) @ load / proportions).argmin()
        filled[part] += load
    small = small[np.argsort(draws[small], kind="stable")]
    main_stratum = loads[small, :-1].argmax(axis=1)
    for stratum in np.unique(main_stratum):
        members = small[main_stratum == stratum]
        middles = (np.cumsum(sizes[members]) - sizes[members] / 2) / sizes[members].sum()
        parts[members] = np.searchsorted(np.cumsum(proportions)[:-1], middles)
    return parts


def _by_groups(
    keys: Array, counts: Array, group: Expression, proportions: Array, seed: int
) -> OfRows:
    placed = _place_groups(counts, _draws(keys, seed), proportions)
    return lambda rows: placed[np.searchsorted(keys, group_keys(rows, group))]


def _times(rows: Table, expression: Expression) -> Array:
    column = Scope(rows).column(expression)
    if not isinstance(column, Labels):
        return _seconds(column) if column.dtype.kind == "M" else column.astype(np.float64)
    if column.numbers is not None:
        return column.lookup(column.numbers, np.nan)
    codes, present = pd.factorize(column.codes)
    texts = [column.levels[code] for code in present.tolist()]
    numbers = pd.to_numeric(np.array(texts, object), errors="coerce").astype(np.float64)
    if not np.isnan(numbers).any():
        return numbers[codes]
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).tz_localize(None)
    if dates.hasnans:
        row = int(dates.isna()[codes].argmax())
        raise InputError(
            f"{rows.locate(row)}: {texts[codes[row]]!r} in {expression.text!r} is neither a number "
            "nor a date written as 2020-12-31. Derive a column that is.",
            expression.key,
        )
    return _seconds(dates.to_numpy())[codes]


def _by_time(batches: Batches[Table], time: Expression, n_parts: int) -> Folds:
    """Cut between distinct times into parts of about equal size, or as many as there are times."""
    step = max(1, _CANDIDATE_TIMES // n_parts)
    columns: Batches[Weighted] = batches.map(lambda rows: (_times(rows, time), None))
    grid = quantiles(columns, np.linspace(0, 1, step * n_parts + 1), interpolate=False)
    candidates, starts = np.unique(grid, return_index=True)
    n_parts, chosen = min(n_parts, len(candidates)), [0]
    for part in range(1, n_parts):
        nearest = np.abs(starts - part * (len(grid) - 1) / n_parts).argmin()
        chosen.append(np.clip(nearest, chosen[-1] + 1, len(candidates) - n_parts + part))
    cuts = candidates[chosen[1:]]
    return Folds(
        lambda rows: np.searchsorted(cuts, _times(rows, time), "right").astype(np.int16),
        n_parts,
        forward=True,
    )


def _too_few(n_folds: int, count: int, unit: str, more: str = "") -> InputError:
    return InputError(
        f"{n_folds:,} folds cannot be made of {counted(count, unit)}{more}. Ask for fewer.",
        "split.folds",
    )


def outer_folds(recipe: Recipe, batches: Batches[Table], strata: OfRows | None) -> Iterator[Folds]:
    """Yield the folds of each repeat of the `split`. A holdout or a rule is one fold."""
    for folds in _outer_folds(recipe, batches, strata):
        if matched := recipe.roles.get("group"):
            _check_whole(batches, matched, folds)
        yield folds


def _outer_folds(recipe: Recipe, batches: Batches[Table], strata: OfRows | None) -> Iterator[Folds]:
    split, group = recipe.settings.split, recipe.split_group
    assert split is not None
    n_folds = split.folds or 1
    if rule := recipe.rule:
        yield Folds(lambda rows: (Scope(rows).numbers(rule) != 0).view(np.int8), 2, forward=True)
        return
    if recipe.split_time:
        folds = _by_time(batches, recipe.split_time, n_folds + 1)
        if folds.n_folds < n_folds:
            raise _too_few(n_folds, folds.n_parts, "distinct time", ", since the first only train")
        yield folds
        return
    if split.stratify and strata is None:
        raise InputError("these rows have no class to stratify by. Remove it.", "split.stratify")
    strata = _no_strata if strata is None or split.stratify is False else strata
    holdout, test = split.kind == "holdout", float(split.test or 0)
    proportions = np.array([1 - test, test]) if holdout else np.full(n_folds, 1 / n_folds)
    if group:
        keys, counts = _group_counts(batches, group, strata)
    if (count := len(keys) if group else batches.n_rows) < n_folds:
        raise _too_few(n_folds, count, "group" if group else "row")
    for repeat in range(split.repeats or 1):
        seed = (split.seed or 0) + (repeat << 40)
        if group:
            yield Folds(
                _by_groups(keys, counts, group, proportions, seed), len(proportions), holdout
            )
        else:
            yield Folds(_by_rows(batches, proportions, seed, strata), len(proportions), holdout)


def _check_whole(batches: Batches[Table], group: Expression, folds: Folds) -> None:
    """Refuse a split that cuts a matched set."""
    keys, counts = _group_counts(batches, group, folds.parts)
    cut = keys[np.count_nonzero(counts, axis=1) > 1]
    for batch in batches if len(cut) else ():
        if (parted := np.isin(group_keys(batch, group), cut)).any():
            row = int(parted.argmax())
            label = as_labels(Scope(batch).column(group)[row : row + 1])
            raise InputError(
                f"{batch.locate(row)}: the split parts the rows with {group.text} = "
                f"{label.levels[label.codes[0]]!r} ({counted(len(cut), 'such group')} in all). "
                "Split by something that is the same throughout a group.",
                "split",
            )


def inner_folds_of(
    recipe: Recipe, batches: Batches[Table], n_folds: int, strata: OfRows | None = None
) -> Folds:
    """Return folds inside the training rows, which keep the split's groups and time order.

    There are fewer than `n_folds` where there are fewer groups or times.
    """
    split, group = recipe.settings.split, recipe.split_group
    seed = ((split and split.seed) or 0) + (1 << 52)
    if recipe.split_time:
        folds = _by_time(batches, recipe.split_time, n_folds + 1)
        if matched := recipe.roles.get("group"):
            _check_whole(batches, matched, folds)
        if folds.n_folds:
            return folds
        # Rows of a single time have no order to keep.
    strata = _no_strata if strata is None or (split and split.stratify is False) else strata
    if group:
        keys, counts = _group_counts(batches, group, strata)
    n_folds = min(n_folds, len(keys) if group else batches.n_rows)
    if n_folds < 2:
        raise InputError(
            f"the training rows are a single {'group' if group else 'row'}, so they have no inner "
            "folds to choose a setting or cross-fit an encoding on. Train on more.",
            "split",
        )
    proportions = np.full(n_folds, 1 / n_folds)
    if group:
        return Folds(_by_groups(keys, counts, group, proportions, seed), n_folds)
    return Folds(_by_rows(batches, proportions, seed, strata), n_folds)
