"""The test between two fits of the same rows, one of which is a special case of the other."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space, solve_triangular

from jaxlogit.arrays import Array
from jaxlogit.design.matrix import Design, Observations
from jaxlogit.errors import InputError, listing
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.hypotheses.special_cases import added_variances, special_case
from jaxlogit.inference.hypotheses.term_tests import tests_by_ratio, wald_test
from jaxlogit.inference.profile import Profile
from jaxlogit.inference.random.likelihood_ratios import boundary_test
from jaxlogit.inference.wald import PENALISED_RATIO, RATIO, WALD, HypothesisTest
from jaxlogit.training.solution import Solution
from jaxlogit.training.training import Training

_BLOCK_CELLS = 2**21
_OUTSIDE = 1e-7
_NO_RISE = 1e-6


def nested_test(
    larger: Solution, smaller: Solution, covariance: Covariance | None
) -> HypothesisTest:
    """Test whether `larger`, whose covariance this is, fits better."""
    _check_alike(larger, smaller)
    optimum, size = larger.optimum, larger.problem.layout.size
    constraints, vector = _restriction(larger, smaller)
    if _likelihoods_differ(larger.training, smaller.training):
        indices, values, n_at_limit = special_case(larger, smaller, vector)
    else:
        indices, values, n_at_limit = added_variances(larger.training, smaller.training)
    held_values = np.append(np.zeros(len(constraints)), values)
    constraints = np.vstack([constraints, indices[:, None] == np.arange(size)])
    if not (df := len(constraints)):
        raise InputError("the two models are the same model. Add a term to one of them.")
    if (learned := constraints.any(axis=0) & larger.training.learned).any():
        raise InputError(
            f"the values of {listing(larger.training.describe(np.flatnonzero(learned)))} were learned "
            "from the outcome, so a test of them would find an effect in pure noise. Enter the levels "
            "as dummies, or compare the models on held-out rows."
        )
    if not tests_by_ratio(larger.settings):
        if n_at_limit:
            return HypothesisTest.impossible(
                WALD, df, "a parameter is tested at the end of its range"
            )
        test = wald_test(larger, covariance, constraints)
        if test.reason or covariance is None or not held_values.any():
            return test
        return covariance.wald_test(constraints, constraints @ optimum.estimates - held_values)
    if optimum.firth:  # each model has a penalty of its own, so their values cannot be compared
        profile = Profile(optimum)
        return HypothesisTest.of(
            PENALISED_RATIO, df, profile.ratio(constraints @ profile.functions)
        )
    rise = optimum.log_likelihood - smaller.optimum.log_likelihood
    if n_at_limit:  # with several at their limits, this errs on the side of a large p-value
        return boundary_test(df, 2 * rise if rise > _NO_RISE else 0.0)
    return HypothesisTest.of(RATIO, df, max(0.0, 2 * rise))


def _likelihoods_differ(larger: Training, smaller: Training) -> bool:
    return larger.family.likelihood != smaller.family.likelihood


def _check_alike(larger: Solution, smaller: Solution) -> None:
    def traits(solution: Solution) -> dict[str, object]:
        training = solution.training
        settings = training.recipe.settings
        return {
            "numbers of fitted rows": training.totals.n_rows,
            "trials": training.family.trials,
            "classes or baselines": (training.outcome.classes, training.outcome.baseline),
            "absorbed factors": {f.counts.factor for f in training.absorbed.factors}
            if training.absorbed
            else None,
            "bias corrections": settings.model.bias_correction,
            "segments": settings.model.segments
            and (training.family.segments, settings.model.segments.by),
            "penalties": settings.model.penalty,
            "kinds of weights": settings.model.weight_kind,
            "covariances": settings.inference.covariance,
        }

    ours, theirs = traits(larger), traits(smaller)
    if differing := [name for name in ours if ours[name] != theirs[name]]:
        raise _unlike(differing[0])


def _unlike(what: str) -> InputError:
    return InputError(
        f"the two models have different {what}, so no test compares them. Fit both to the same "
        "complete rows, with the same settings but for the formula."
    )


def _blocks(training: Training, size: int) -> Iterator[Observations]:
    for batch in training.batches:
        observations = training.observe(batch)
        for start in range(0, len(batch), size):
            yield observations.take(slice(start, start + size))


def _paired_designs(larger: Training, smaller: Training) -> Iterator[tuple[Design, Design]]:
    """Yield both designs of the same rows, however each fit cut its rows into batches."""
    size = max(1024, _BLOCK_CELLS // (len(larger.encoder.names) + len(smaller.encoder.names)))
    differ = _likelihoods_differ(larger, smaller)
    others, waiting = _blocks(smaller, size), None
    for block in _blocks(larger, size):
        while len(block):
            waiting = waiting or next(others)
            count = min(len(block), len(waiting))
            ours, theirs = block.take(slice(count)), waiting.take(slice(count))
            for name in ("y", "weights", "offset", "groups"):
                if name == "groups" and differ and (ours.groups is None or theirs.groups is None):
                    continue
                if not np.array_equal(getattr(ours, name), getattr(theirs, name)):
                    raise _unlike({"y": "outcomes", "offset": "offsets"}.get(name, name))
            names = ours.columns.keys() & theirs.columns.keys()
            if not all(np.array_equal(ours.columns[n], theirs.columns[n]) for n in names):
                raise _unlike("trials or further columns")
            yield ours.design, theirs.design
            block, waiting = block.take(slice(count, None)), waiting.take(slice(count, None))


def _estimated_columns(solution: Solution) -> Array:
    """Return whether each predictor has each column, counting a constant that it has by other means."""
    problem = solution.problem
    used = problem.layout.with_constant(problem.used)
    used[:, list(problem.aliased)] = False
    return used


class _Restriction(NamedTuple):
    constraints: Array
    """The linear functions of the larger model's vector that the smaller one holds at 0."""
    vector: Array
    """The smaller model's coefficients, as a vector of the larger one's."""


class _Columns:
    """Expresses columns of the smaller design by those of the larger, all scaled to length 1."""

    def __init__(self, larger: Training, smaller: Training) -> None:
        self.names, width = np.array(smaller.encoder.names), len(larger.encoder.names)
        # The triangular factor of both designs side by side has their lengths and angles, in few rows.
        factor = np.zeros((0, width + len(self.names)))
        for designs in _paired_designs(larger, smaller):
            rows = np.hstack([dense_matrix(design) for design in designs])
            factor = np.asarray(np.linalg.qr(np.vstack([factor, rows]), mode="r"))
        lengths = np.linalg.norm(factor, axis=0)
        lengths[lengths == 0] = 1.0
        self.ours, self.theirs = np.split(factor / lengths, [width], axis=1)
        self.our_lengths, self.their_lengths = np.split(lengths, [width])

    def combinations(self, own: Array, other: Array) -> Array:
        """Return the columns marked `other` in terms of those marked `own`: (width, other)."""
        basis, triangle = np.linalg.qr(self.ours[:, own])
        wanted, result = self.theirs[:, other], np.zeros((len(own), other.sum()))
        outside = np.linalg.norm(wanted - basis @ (basis.T @ wanted), axis=0) > _OUTSIDE
        if outside.any():
            raise InputError(
                f"the models are not nested: the larger one cannot express "
                f"{listing(self.names[other][outside])}. Check that they have the same rows, or "
                "compare them by AIC or on held-out rows."
            )
        if result.size and own.any():
            result[own] = solve_triangular(triangle, basis.T @ wanted)
        return result


def _held(own: Array, spanned: Array) -> Array:
    """Return functions of the `own` coefficients, one a column, that are 0 on all of `spanned`."""
    held = np.zeros((*own.shape, own.sum() - spanned.shape[-1]))
    held[own] = null_space(spanned[own].T) if spanned.size else np.eye(own.sum())
    return np.where(np.abs(held) < 1e-10, 0.0, held)


def _held_at_cutpoints(columns: _Columns, ours: Array, theirs: Array) -> Array:
    """Return `_held` under partial proportional odds, of shape (predictors, width, functions).

    A coefficient that the smaller model has in common goes to every cutpoint that has its column.
    """
    common = columns.combinations(
        np.asarray(ours.any(axis=0)), theirs[0] & (np.arange(theirs.shape[1]) > 0)
    )
    spanned = [common * ours[..., None]]
    for predictor, other in enumerate(theirs[1:], 1):
        own = columns.combinations(ours[predictor], other & (np.arange(len(other)) > 0))
        spanned.append(own * (np.arange(len(ours)) == predictor)[:, None, None])
    slopes = ours & (np.arange(ours.shape[1]) > 0)  # the cutpoints are free in both models
    return _held(slopes, np.concatenate(spanned, axis=2))


def _counterparts(larger: Solution, smaller: Solution) -> list[int | None]:
    """Return the smaller model's predictor that stands for each of the larger one's, if any does."""
    ours, theirs = larger.problem.layout.formulas, smaller.problem.layout.formulas
    if ours.count("") != theirs.count("") or not set(theirs) <= set(ours):
        raise _unlike("likelihoods, neither of which has all the other's linear predictors")
    return [
        place if not name else theirs.index(name) if name in theirs else None
        for place, name in enumerate(ours)
    ]


def _restriction(larger: Solution, smaller: Solution) -> _Restriction:
    ours, theirs = _estimated_columns(larger), _estimated_columns(smaller)
    layout, counterparts = larger.problem.layout, _counterparts(larger, smaller)
    columns, vector = _Columns(larger.training, smaller.training), np.zeros(layout.size)
    fitted = smaller.problem.layout.coefficients(smaller.optimum.estimates) * columns.their_lengths
    parts: dict[Any, Array] = {}  # by the predictors that they are functions of
    if larger.problem.family.partial_odds:
        if _likelihoods_differ(larger.training, smaller.training):
            raise _unlike("likelihoods")
        parts[...] = _held_at_cutpoints(columns, ours, theirs)
    else:
        for predictor, counterpart in enumerate(counterparts):
            other = np.zeros_like(theirs[0]) if counterpart is None else theirs[counterpart]
            combinations = columns.combinations(ours[predictor], other)
            parts[predictor] = _held(ours[predictor], combinations)
            scaled = combinations @ fitted[counterpart or 0, other]
            layout.coefficients(vector)[predictor] = scaled / columns.our_lengths
        layout.absorb_intercept(vector)
    blocks = []
    for predictors, held in parts.items():
        blocks.append(block := np.zeros((layout.size, held.shape[-1])))
        layout.coefficients(block)[predictors] = held * columns.our_lengths[:, None]
    return _Restriction(np.hstack(blocks).T, vector)


def dense_matrix(design: Design) -> Array:
    """Return the design as a matrix."""
    matrix = replace(design, slots=()).times(np.eye(design.width))
    for slot in design.slots:
        matrix[np.arange(design.n_rows), slot.index] += 1.0 if slot.values is None else slot.values
    matrix[:, 0] = 1.0
    return matrix
