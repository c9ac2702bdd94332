"""Scales the columns, finds the aliased ones, and repairs those that are only nearly so."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.basis import Basis
from jaxlogit.core.gram import gram_of
from jaxlogit.core.kernels import power_sums
from jaxlogit.core.rows import Rows
from jaxlogit.estimation.rank import residual_vectors, unexplained_shares

# A column with less than this share of its square unexplained would cost standard errors their digits.
_WEAK = 1e-7
# R's rule in glm(): what is left of an aliased column is under 1e-11 of its length.
_ALIASED = 1e-22
# Among indicators the Gram matrix holds counts, so a share is either rounding or well above this.
_ROUNDING = 1e-12
UNREPAIRED = 10 * _ROUNDING
"""A column that is not repaired is aliased if less than this of its square is unexplained."""
_ROUNDS = 5
_WIDEST_KEPT = 2000


class NotFiniteError(ArithmeticError):
    """The design holds a missing, infinite or enormous value."""


class Dependence(NamedTuple):
    """How an aliased column equals a combination of the user's other columns in the fitted rows."""

    columns: Array
    coefficients: Array
    size: float
    """The typical size of the combination's parts, against which what is left is rounding."""


class ColumnAnalysis(NamedTuple):
    basis: Basis
    aliased: dict[int, Dependence]
    squares: Array
    """Each column's weighted sum of squares, in the basis."""
    independence: float = 1.0
    """The least share of a dense column's square that the columns before it leave unexplained."""
    gram: Array | None = None
    """X'X in the basis, kept where it can spare a fit its first Hessian."""
    one_sided: Array | None = None
    """1 or -1 for each indicator whose rows are all events or all not, where all rows were seen."""


def _typical_sizes(squares: Array, fourth_powers: Array) -> Array:
    """Return sizes that are 1 for an indicator however rare, and a few deviations for a number."""
    if not np.isfinite(fourth_powers).all():
        raise NotFiniteError
    measured = (fourth_powers > 0) & (squares > 0)
    return np.sqrt(np.divide(fourth_powers, squares, out=np.ones_like(squares), where=measured))


def scale_columns(rows: Rows, basis: Basis) -> ColumnAnalysis:
    """Scale the columns, and no more, where there are too many for a Gram matrix."""
    _, squares, fourth_powers = power_sums(rows, basis.transform, basis.width)
    scale = _typical_sizes(squares, fourth_powers)
    return ColumnAnalysis(replace(basis, scale=scale), {}, squares / scale**2)


def examine_columns(
    rows: Rows, sample: Rows | None, basis: Basis, sets: list[Array], weight: float, repair: bool
) -> ColumnAnalysis:
    """Examine each of `sets`, the columns of one predictor, in order.

    Without `repair` columns keep their meaning, as bounds and penalties need, and one that is
    aliased to within the precision of the Gram matrix counts as aliased.
    """
    if sample is not None:  # columns that are independent in some rows are so in all
        gram, fourth_powers, _ = gram_of(sample, basis, few_rows=True)
        scale = _typical_sizes(gram.diagonal(), fourth_powers)
        unexplained = np.ones(basis.width)
        for members in sets:
            unexplained[members] = _shares(gram, basis, members, scale, weight, _WEAK)
        left = unexplained * gram.diagonal()
        if (unexplained >= _WEAK).all() and (left >= _ALIASED * _lengths(gram, basis)).all():
            return _found(replace(basis, scale=scale), {}, gram, unexplained)
    aliased: dict[int, Dependence] = {}
    lengths = None
    for round_ in range(_ROUNDS):
        gram, fourth_powers, signed_sums = gram_of(rows, basis)
        scale = _typical_sizes(gram.diagonal(), fourth_powers)
        lengths = _lengths(gram, basis) if lengths is None else lengths
        unexplained = np.ones(basis.width)
        last = round_ == _ROUNDS - 1 or not repair
        threshold = UNREPAIRED if last else _WEAK
        weak_columns, weak_vectors = [], []
        for members in sets:
            members = members[[column not in aliased for column in members]] if aliased else members
            shares = _shares(gram, basis, members, scale, weight, threshold)
            left = shares * gram.diagonal()[members]
            lost = (shares >= threshold) & (left < _ALIASED * lengths[members])
            lost |= gram.diagonal()[members] < _ALIASED * lengths[members]
            if lost.any():  # these must explain no others
                gram = gram.copy()
                gram[members[lost], members[lost]] = 0.0
                shares = _shares(gram, basis, members, scale, weight, threshold)
            unexplained[members] = np.where(shares < threshold, 1.0, shares)
            weak = members[shares < threshold]
            if not len(weak):
                continue
            vectors = residual_vectors(gram, members[shares >= threshold], weak)
            indicator = ~np.isin(weak, [*basis.dense_positions, *basis.replaced]) & (
                scale[weak] == 1
            )
            settled = last | (gram.diagonal()[weak] <= 0)
            settled |= indicator & (shares[shares < threshold] < _ROUNDING)
            for column, vector in zip(weak[settled], vectors.T[settled], strict=True):
                aliased[int(column)] = dependence_of(basis, column, vector, lengths / weight)
            weak_columns.append(weak[~settled])
            weak_vectors.append(vectors[:, ~settled])
        if not sum(map(len, weak_columns)):
            break
        basis = basis.with_replacements(np.concatenate(weak_columns), np.hstack(weak_vectors))
    needed = ~np.isin(basis.replaced, list(aliased)) if aliased else slice(None)
    basis = replace(
        basis,
        scale=scale,
        replaced=basis.replaced[needed],
        combinations=basis.combinations[:, needed],
    )
    found = _found(basis, aliased, gram, unexplained)
    if not rows.n_slots:
        return found
    one_sided = (scale == 1) & (np.abs(signed_sums) > (1 - 1e-12) * gram.diagonal())
    one_sided[np.r_[0, basis.dense_positions, basis.replaced]] = False  # these are no indicators
    return found._replace(one_sided=np.sign(signed_sums) * one_sided)


def _lengths(gram: Array, basis: Basis) -> Array:
    """Return the sums of squares of the user's own columns, from the Gram matrix of centred ones."""
    return gram.diagonal() + basis.centre * (2 * gram[0] + basis.centre * gram[0, 0])


def _found(
    basis: Basis, aliased: dict[int, Dependence], gram: Array, unexplained: Array
) -> ColumnAnalysis:
    scale, independence = basis.scale, unexplained[basis.dense_positions].min(initial=1.0)
    kept = gram / scale / scale[:, None] if len(gram) <= _WIDEST_KEPT else None
    return ColumnAnalysis(basis, aliased, gram.diagonal() / scale**2, float(independence), kept)


def _shares(
    gram: Array, basis: Basis, members: Array, scale: Array, weight: float, threshold: float
) -> Array:
    part = gram if len(members) == len(gram) else gram[np.ix_(members, members)]
    informed = basis.family.unit.has_information(part.diagonal(), weight * scale[members] ** 2)
    if not informed.all():
        part = part * informed * informed[:, None]
    return unexplained_shares(part, threshold) if len(members) else np.zeros(0)


def dependence_of(basis: Basis, column: int, null_vector: Array, mean_squares: Array) -> Dependence:
    """Solve a combination of the basis's columns that is zero for one of the user's."""
    weights = basis.on_user_columns(null_vector[None, :, None])[0, :, 0]
    parts = np.abs(weights) * np.sqrt(np.abs(mean_squares))
    involved = parts > 1e-9 * parts.max()
    involved[column] = False
    own = weights[column]
    return Dependence(np.flatnonzero(involved), -weights[involved] / own, parts.sum() / abs(own))
