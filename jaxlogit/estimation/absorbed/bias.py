"""The leading bias that effects of few rows each leave in the other estimates.

An effect's error has about the variance v = 1 / (its level's information). It shifts the expected
score of a row by -v/2 times the sum over classes of p'' grad(p) / p, where p'' is the second
derivative of a class's probability in the predictor. The bias is the step of Fisher scoring for
that shift. For a link of two classes this is the formula of Fernandez-Val and Weidner (2016).
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.absorbed.elimination import EXACT, Elimination
from jaxlogit.estimation.absorbed.panel import BlockTerms, Panel, State, block_derivatives
from jaxlogit.likelihoods.family import Family
from jaxlogit.solvers.curvature import DenseCurvature
from jaxlogit.threads import parallel_map

_BLOCKS_FOR_A_GUESS = 8


class Expectations(NamedTuple):
    """Of one case at each row's `z`, over the classes."""

    information: Array
    """Of shape (size, size, rows)."""
    skew: Array
    """The sum of p'' grad(p) / p, of shape (size, rows)."""


def expectations(family: Family, z: Array, columns: Mapping[str, Array]) -> Expectations:
    """Return them for whole rows, which may stand for several trials."""
    one_trial, (size, n_rows) = Family(family.likelihood, family.n_classes), z.shape
    own = {name: columns[name] for name in family.likelihood.columns}
    information, skew = np.zeros((size, size, n_rows)), np.zeros((size, n_rows))
    for outcome in range(family.n_classes):
        value, scores, hessian = block_derivatives(one_trial, z, np.full(n_rows, outcome), own)
        expected = np.exp(value) * scores
        information += expected[:, None] * scores
        skew += expected * (hessian[0] + scores[0] ** 2)
    trials = family.response.trials(columns)
    return (
        Expectations(information, skew)
        if trials is None
        else Expectations(information * trials, skew * trials)
    )


def inverse_or_zero(information: Array) -> Array:
    """Return each level's variance. A level with no information has no rows that it could matter in."""
    return np.divide(1.0, information, out=np.zeros(len(information)), where=information > 1e-290)


class Bias(NamedTuple):
    parameters: Array
    """Of the parameters that were asked for, in the solver's coordinates."""
    effects: Array
    """Of the effects, when the parameters are held at their true values."""
    variances: Array
    """Of each effect."""


def _expected(panel: Panel, state: State, rows: slice) -> Expectations:
    columns = {name: column[rows] for name, column in panel.columns.items()}
    found = expectations(panel.family, panel.inputs(state, rows), columns)
    if panel.weights is None:
        return found
    return Expectations(*(part * panel.weights[rows] for part in found))


def leading_bias(panel: Panel, state: State, entries: Array) -> Bias:
    """Return the bias at `state`, in which the effects are the best for the parameters."""
    parts = panel.each_block(lambda rows: _expected(panel, state, rows).information[0, 0])
    variances = inverse_or_zero(panel.factors.sums(np.concatenate(list(parts))))

    def terms(rows: slice) -> BlockTerms:
        information, skew = _expected(panel, state, rows)
        shifts = -0.5 * panel.factors.times(variances, rows) * skew
        return BlockTerms(0.0, shifts, information[0], information[1:, 1:].sum(axis=2))

    elimination = Elimination.of(panel.factors, panel.sums(terms, entries), EXACT)
    effects = elimination.system.solve(elimination.sums.by_level[:, -1:], EXACT)[:, 0]
    if not len(entries):
        return Bias(np.zeros(0), effects, variances)
    return Bias(
        DenseCurvature(elimination.information).solve(elimination.gradient), effects, variances
    )


def rough_bias(panel: Panel, state: State, entries: Array, at_optimum: Elimination) -> Array:
    """Return about the parameters' bias, from a sample of the blocks of rows.

    The observed information stands in for the expected, which for a logit is the same.
    """
    variances, (columns, places) = inverse_or_zero(at_optimum.sums.diagonal), panel.split(entries)

    def of_block(rows: slice) -> tuple[Array, list[tuple[slice, Array]]]:
        shifts = -0.5 * panel.factors.times(variances, rows) * _expected(panel, state, rows).skew
        own = np.concatenate([shifts[0] @ panel.matrix(rows, columns), shifts[places].sum(axis=1)])
        return own, panel.factors.block_sums(shifts[0], rows)

    shift, by_level = np.zeros(len(entries)), np.zeros(panel.factors.n_levels)
    some = panel.blocks[:: max(1, len(panel.blocks) // _BLOCKS_FOR_A_GUESS)]
    for own, parts in parallel_map(of_block, some):
        shift += own
        for levels, part in parts:
            by_level[levels] += part
    share = sum(len(panel.y[rows]) for rows in some) / len(panel.y)
    return (
        DenseCurvature(at_optimum.information).solve(shift - at_optimum.taken_up(by_level)) / share
    )
