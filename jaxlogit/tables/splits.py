"""Which rows are held back for testing."""

from collections.abc import Sequence

import numpy as np

from jaxlogit.errors import InputError
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.recipe import Recipe
from jaxlogit.tables.table import Array, Table


def _draws(numbers: Array, seed: int) -> Array:
    """Return a uniform number for each row number, the same wherever it is computed (SplitMix64)."""
    bits = (numbers.astype(np.uint64) + np.uint64(seed * 0x632BE59BD9B4E019 % 2**64)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits ^ (bits >> np.uint64(31))) / 2.0**64


def held_out(recipe: Recipe, batches: Sequence[Table]) -> list[Array]:
    """Return which rows of each batch are test rows."""
    split = recipe.settings.split
    assert split is not None
    if recipe.rule:
        masks = [Scope(batch).numbers(recipe.rule) != 0 for batch in batches]
    else:
        draws = [_draws(batch.row_numbers(), split.seed) for batch in batches]
        limit = np.quantile(np.concatenate(draws), float(split.test or 0.3))
        masks = [draw < limit for draw in draws]
    if not any(mask.any() for mask in masks) or all(mask.all() for mask in masks):
        raise InputError("this leaves no test rows or no training rows. Change it.", "split.test")
    return masks


def inner_folds(recipe: Recipe, rows: Table, n_folds: int) -> list[tuple[Array, Array]]:
    """Return, for each fold inside the training rows, which of `rows` train and which test.

    It depends on each row alone, so batches can be assigned one at a time.
    """
    seed = recipe.settings.split.seed if recipe.settings.split else 0
    fold = (_draws(rows.row_numbers(), seed + 1) * n_folds).astype(int)
    return [(fold != number, fold == number) for number in range(n_folds)]
