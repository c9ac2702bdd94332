"""Finds the columns that the absorbed factors and earlier columns explain."""

from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.absorbed.elimination import Elimination
from jaxlogit.estimation.absorbed.panel import Panel, State, TermsOfBlock
from jaxlogit.estimation.rank import residual_vectors, unexplained_shares

# Shares of a column's square. Less than the first is rounding in the Gram matrix, and less than the
# second, of the square with its means, is R's rule in glm().
_ROUNDING, _ALIASED = 1e-11, 1e-22
# Where each column keeps this share after rough solves, exact ones would not find it aliased.
_CLEARLY_FREE, _ROUGH_SOLVE, _TIGHT_SOLVE = 0.05, 1e-3, 1e-10


class FreeColumns(NamedTuple):
    kept: Array
    """The parameters that the rows determine."""
    null: dict[int, State]
    """For each of the others, a change that raises it by 1 and moves no row."""
    elimination: Elimination
    """That of all the parameters that were examined."""


def examine(
    panel: Panel, slopes: Array, squares: Array, terms: TermsOfBlock | None = None
) -> FreeColumns:
    """Examine the parameters `slopes` in order. `squares` are as in `LoadedPanel`.

    Any `terms` will do whose information is nowhere tiny. By default it is the rows' weights.
    """
    sums = panel.sums(terms or panel.unit_terms, slopes)
    own = sums.information.diagonal()
    with_means = squares[panel.layout.column[slopes]] * sums.diagonal[panel.factors.slices[0]].sum()
    least = np.maximum(_ROUNDING * own, _ALIASED * with_means)
    elimination = Elimination.of(panel.factors, sums, _ROUGH_SOLVE)
    left = _left_over(elimination.information, least)
    if (left <= np.maximum(_CLEARLY_FREE * own, least)).any():
        elimination = elimination.refined(_TIGHT_SOLVE)
        left = _left_over(elimination.information, least)
    is_kept = left > least
    if is_kept.all():
        return FreeColumns(slopes, {}, elimination)
    gram = elimination.information.copy()
    alone = gram.diagonal() <= least  # the effects explain these with no help from other columns
    gram[alone] = gram[:, alone] = 0.0
    vectors = residual_vectors(gram, np.flatnonzero(is_kept), np.flatnonzero(~is_kept))
    sizes = np.abs(vectors) * np.sqrt(own)[:, None]
    vectors[is_kept] *= (sizes > 1e-6 * sizes.max(axis=0))[is_kept]
    thetas = np.zeros((panel.layout.size, vectors.shape[1]))
    thetas[slopes] = vectors
    changes = map(State, thetas.T, -elimination.projections(vectors).T)
    return FreeColumns(
        slopes[is_kept], dict(zip(slopes[~is_kept].tolist(), changes, strict=True)), elimination
    )


def _left_over(gram: Array, least: Array) -> Array:
    """Return the square that earlier columns leave of each. One with under `least` explains none."""
    gram = gram.copy()
    lost = gram.diagonal() <= least
    while len(gram):
        gram[lost] = gram[:, lost] = 0.0
        left = unexplained_shares(gram, _ROUNDING) * gram.diagonal()
        newly = np.flatnonzero((left <= least) & (left >= _ROUNDING * gram.diagonal()) & ~lost)
        if not len(newly):
            return np.where(left >= _ROUNDING * gram.diagonal(), left, 0.0)
        lost[newly[0]] = True
    return np.zeros(0)


def explaining_factors(panel: Panel, null: State, size: float) -> list[int]:
    """Return the factors that take part in a dependence, whose parts have about this `size`.

    The list is empty if the columns alone add up to a constant.
    """
    factors, effects = panel.factors, panel.user_effects(null)
    counted = np.ones(factors.n_rows, bool) if panel.weights is None else panel.weights > 0
    # The columns' own combination, with their means put back, has none of the solves' error.
    means = -panel.user_effects(State(null.theta, np.zeros(factors.n_levels)))
    values, tolerance = panel.predictor(State(null.theta, means), slice(None))[counted], 1e-6 * size
    if np.ptp(values) <= tolerance:
        return []
    for number in reversed(range(len(factors.sizes))):
        codes, one_value = factors.codes[number][counted], np.empty(factors.sizes[number])
        one_value[codes] = values
        if np.abs(values - one_value[codes]).max() <= tolerance:
            return [number]
    return [
        number
        for number, levels in enumerate(factors.slices)
        if np.ptp(effects[levels][factors.codes[number][counted]]) > tolerance
    ]
