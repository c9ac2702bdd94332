"""The note on the bias that levels of few rows leave, whether they are absorbed or have dummies."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import FormulaEncoder, Term
from jaxlogit.design.matrix import Observations
from jaxlogit.errors import listing
from jaxlogit.estimation.absorbed.bias import expectations, inverse_or_zero, rough_bias
from jaxlogit.estimation.absorbed.optimum import AbsorbedOptimum
from jaxlogit.likelihoods.units import Row
from jaxlogit.records import Note
from jaxlogit.training.solution import Solution

# The bias is about one part in the cases of a level, so with more it is not worth a pass to find.
_MANY_CASES = 50
# With fewer dummies than this, a factor is an ordinary term of a small study.
_FEWEST_LEVELS = 20
_NOTABLE_BIAS = 0.02
_MOST_SLOPES_SHOWN = 3


class _Bias(NamedTuple):
    factors: list[str]
    """Those whose levels have few rows."""
    rows_a_level: float
    """In the factor that has the fewest."""
    slopes: Array
    """The parameters of the other terms."""
    amounts: Array
    """The bias of the whole vector, on the user's columns."""


def bias_notes(solution: Solution) -> Iterator[Note]:
    optimum, family = solution.optimum, solution.problem.family
    if isinstance(optimum, AbsorbedOptimum) and optimum.uncorrected is not None:
        yield from _correction_notes(solution, optimum.problem.basis.to_user(optimum.uncorrected))
        return
    applies = family.n_classes and family.n_predictors == 1 and isinstance(family.unit, Row)
    if not applies or optimum.hessian is None or optimum.firth or not len(optimum.free):
        return
    absorbs = isinstance(optimum, AbsorbedOptimum)
    bias = (
        _of_absorbed(solution, optimum)
        if isinstance(optimum, AbsorbedOptimum)
        else _of_dummies(solution)
    )
    if bias is None or not len(bias.slopes):
        return
    estimates = optimum.estimates
    share = _share(solution, bias.slopes, estimates, bias.amounts)
    if not abs(share) >= _NOTABLE_BIAS:
        return
    correction = "set `bias_correction: true`"
    if not absorbs:
        correction = f"absorb the levels, as in `y ~ x | {bias.factors[0]}`, and {correction}"
    shown = _examples(solution, bias.slopes, estimates, estimates - bias.amounts)
    message = (
        f"The levels of {listing(bias.factors)} have few rows each ({bias.rows_a_level:.1f} on "
        f"average), which biases the slopes {'away from' if share > 0 else 'towards'} zero by about "
        f"{abs(share):.0%} of their estimates. Without that bias, {shown}. For corrected estimates, "
        f"{correction}. For a logit with one such factor, `likelihood: conditional` with "
        f"`group: {bias.factors[0]}` has no such bias."
    )
    yield Note(kind="short_panel", message=message, terms=bias.factors)


def _correction_notes(solution: Solution, before: Array) -> Iterator[Note]:
    slopes, after = _finite_slopes(solution), solution.optimum.estimates
    if len(slopes):
        share = _share(solution, slopes, before, before - after)
        message = (
            "The estimates and any average effects are corrected for the bias of levels with few "
            f"rows. That made the slopes about {abs(share):.0%} {'smaller' if share > 0 else 'larger'}"
            f": {_examples(solution, slopes, before, after)}. The log-likelihood is the maximum."
        )
        yield Note(kind="bias_corrected", message=message)


def _finite_slopes(solution: Solution) -> Array:
    finite = np.intersect1d(solution.finite_indices, solution.optimum.free)
    return finite[solution.problem.layout.is_slope[finite]]


def _covariance(solution: Solution, slopes: Array) -> Array:
    optimum = solution.optimum
    return optimum.to_user(optimum.inverse_information)[np.ix_(slopes, slopes)]


def _share(solution: Solution, slopes: Array, estimates: Array, bias: Array) -> float:
    """Return the bias as a share of the estimates, each weighted by its precision."""
    weighted = estimates[slopes] / _covariance(solution, slopes).diagonal()
    total = weighted @ estimates[slopes]
    return float(weighted @ bias[slopes] / total) if total > 0 else 0.0


def _examples(solution: Solution, slopes: Array, before: Array, after: Array) -> str:
    """Describe the slopes that change most, in their standard errors."""
    changes = np.abs(after - before)[slopes] / np.sqrt(_covariance(solution, slopes).diagonal())
    shown = slopes[np.argsort(-changes, kind="stable")[:_MOST_SLOPES_SHOWN]]
    return ", ".join(
        f"{name!r} goes from {before[index]:.3g} to {after[index]:.3g}"
        for name, index in zip(solution.training.describe(shown), shown, strict=True)
    )


def _cases(solution: Solution) -> float:
    """Return the number of cases, counting trials and the rows that frequency weights stand for."""
    return float(solution.problem.totals.class_weights.sum())


def _of_absorbed(solution: Solution, optimum: AbsorbedOptimum) -> _Bias | None:
    absorbed, problem, cases = solution.training.absorbed, optimum.problem, _cases(solution)
    assert absorbed
    counts = sorted((factor.counts for factor in absorbed.factors), key=lambda own: -own.fitted)
    short = [own.factor for own in counts if cases < _MANY_CASES * own.fitted]
    if not short:
        return None
    state, entries, elimination = optimum.reached
    amounts = np.zeros(problem.layout.size)
    amounts[entries] = rough_bias(problem.panel, state, entries, elimination)
    slopes = _finite_slopes(solution)
    return _Bias(short, cases / counts[0].fitted, slopes, problem.basis.to_user(amounts))


def _terms_of_few_rows(solution: Solution) -> list[Term]:
    encoder, cases = solution.training.encoder, _cases(solution)
    if not isinstance(encoder, FormulaEncoder):
        return []
    of_levels = {name for name, e in encoder.categories.items() if e.kind in ("dummy", "onehot")}
    short = [
        term
        for term in encoder.terms
        if len(term.positions) + 1 >= max(_FEWEST_LEVELS, cases / _MANY_CASES)
        and of_levels.issuperset(term.factors)
    ]
    return sorted(short, key=lambda term: -len(term.positions))


def _of_dummies(solution: Solution) -> _Bias | None:
    problem, optimum, training = solution.problem, solution.optimum, solution.training
    terms, layout = _terms_of_few_rows(solution), problem.layout
    if not terms or not problem.has_plain_scores:
        return None
    of_levels = np.concatenate([term.positions for term in terms])
    slopes = np.setdiff1d(_finite_slopes(solution), layout.indices_of(of_levels))
    if not len(slopes):
        return None

    def expected(batch: Observations) -> tuple[Array, Array]:
        z = layout.row_inputs(batch.design, optimum.estimates)
        z[0] += 0.0 if batch.offset is None else batch.offset
        weights = np.ones(len(batch)) if batch.weights is None else batch.weights
        if optimum.limit:  # a separated row has no information
            along = layout.row_inputs(batch.design, optimum.limit.direction)[0]
            weights = weights * (np.abs(along) < 0.5)
        information, skew = expectations(problem.family, z, batch.columns)
        return weights * information[0, 0], weights * skew

    by_column = problem.batches.sum(
        lambda batch: batch.design.transposed_times(expected(batch)[0][:, None])[:, 0]
    )
    # A row at a reference level has no column, so its level's variance goes with the constant.
    variances = np.zeros(layout.width)
    for term in terms:
        left = by_column[0] - by_column[term.positions].sum()
        of_reference = 1 / left if left > 1e-9 * by_column[0] else 0.0
        variances[term.positions] = inverse_or_zero(by_column[term.positions]) - of_reference
        variances[0] += of_reference

    def score_shift(batch: Observations) -> Array:
        shifts = -0.5 * batch.design.times(variances[:, None])[:, 0] * expected(batch)[1]
        return layout.join(
            batch.design.transposed_times(shifts[:1].T)[:, 0], shifts[1:].sum(axis=1)
        )

    shift = problem.batches.sum(score_shift)
    amounts = optimum.to_user(optimum.inverse_information) @ shift
    names = [
        ":".join(training.recipe.factors[name].expression.column or name for name in term.factors)
        for term in terms
    ]
    return _Bias(names, _cases(solution) / (len(terms[0].positions) + 1), slopes, amounts)
