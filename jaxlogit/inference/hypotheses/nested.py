"""The test between two fits of the same rows, one of which is a special case of the other."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import null_space, solve_triangular

from jaxlogit.arrays import Array
from jaxlogit.design.matrix import Design, Observations
from jaxlogit.errors import InputError, listing
from jaxlogit.inference.covariance.estimators import estimator_of
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.hypotheses.term_tests import wald_test
from jaxlogit.inference.profile import Profile
from jaxlogit.inference.wald import PENALISED_RATIO, RATIO, HypothesisTest
from jaxlogit.training.solution import Solution
from jaxlogit.training.training import Training

_BLOCK_CELLS = 2**21
_OUTSIDE = 1e-7


def nested_test(
    larger: Solution, smaller: Solution, covariance: Covariance | None
) -> HypothesisTest:
    """Test whether `larger`, whose covariance this is, fits better."""
    _check_alike(larger, smaller)
    constraints = _constraints(larger, smaller)
    if not len(constraints):
        raise InputError("the two models are the same model. Add a term to one of them.")
    optimum, df = larger.optimum, len(constraints)
    if (learned := constraints.any(axis=0) & larger.training.learned).any():
        raise InputError(
            f"the values of {listing(larger.training.describe(np.flatnonzero(learned)))} were learned "
            "from the outcome, so a test of them would find an effect in pure noise. Enter the levels "
            "as dummies, or compare the models on held-out rows."
        )
    if not estimator_of(larger.settings).trusts_likelihood:
        return wald_test(larger, covariance, constraints)
    if optimum.firth:  # each model has a penalty of its own, so their values cannot be compared
        profile = Profile(optimum)
        return HypothesisTest.of(
            PENALISED_RATIO, df, profile.ratio(constraints @ profile.functions)
        )
    rise = optimum.log_likelihood - smaller.optimum.log_likelihood
    return HypothesisTest.of(RATIO, df, max(0.0, 2 * rise))


def _check_alike(larger: Solution, smaller: Solution) -> None:
    def traits(solution: Solution) -> dict[str, object]:
        training = solution.training
        settings = training.recipe.settings
        return {
            "numbers of fitted rows": training.totals.n_rows,
            "likelihoods": training.family,
            "classes or baselines": (training.outcome.classes, training.outcome.baseline),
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
    others, waiting = _blocks(smaller, size), None
    for block in _blocks(larger, size):
        while len(block):
            waiting = waiting or next(others)
            count = min(len(block), len(waiting))
            ours, theirs = block.take(slice(count)), waiting.take(slice(count))
            for name in ("y", "weights", "offset", "groups"):
                if not np.array_equal(getattr(ours, name), getattr(theirs, name)):
                    raise _unlike({"y": "outcomes", "offset": "offsets"}.get(name, name))
            if not all(map(np.array_equal, ours.columns.values(), theirs.columns.values())):
                raise _unlike("trials or further columns")
            yield ours.design, theirs.design
            block, waiting = block.take(slice(count, None)), waiting.take(slice(count, None))


def _estimated_columns(solution: Solution) -> Array:
    """Return whether each predictor has each column, counting a constant that it has by other means."""
    problem = solution.problem
    used = problem.layout.with_constant(problem.used)
    used[:, list(problem.aliased)] = False
    return used


def _constraints(larger: Solution, smaller: Solution) -> Array:
    """Return the linear functions of the larger model's vector that the smaller one holds at 0."""
    ours, theirs = _estimated_columns(larger), _estimated_columns(smaller)
    layout, width = larger.problem.layout, ours.shape[1]
    # The triangular factor of both designs side by side has their lengths and angles, in few rows.
    factor = np.zeros((0, width + theirs.shape[1]))
    for designs in _paired_designs(larger.training, smaller.training):
        rows = np.hstack([dense_matrix(design) for design in designs])
        factor = np.asarray(np.linalg.qr(np.vstack([factor, rows]), mode="r"))
    lengths = np.linalg.norm(factor, axis=0)
    factor /= np.where(lengths > 0, lengths, 1.0)
    blocks = []
    for predictor, (own, other) in enumerate(zip(ours, theirs, strict=True)):
        basis, triangle = np.linalg.qr(factor[:, :width][:, own])
        wanted = factor[:, width:][:, other]
        outside = np.linalg.norm(wanted - basis @ (basis.T @ wanted), axis=0) > _OUTSIDE
        if outside.any():
            names = np.array(smaller.training.encoder.names)[other][outside]
            raise InputError(
                f"the models are not nested: the larger one cannot express {listing(names)}. Check "
                "that they have the same rows, or compare them by AIC or on held-out rows."
            )
        combinations = solve_triangular(triangle, basis.T @ wanted)
        held = null_space(combinations.T).T if other.any() else np.eye(own.sum())
        held[np.abs(held) < 1e-10] = 0.0
        block = np.zeros((layout.size, len(held)))
        layout.coefficients(block)[predictor, own] = (held * lengths[:width][own]).T
        blocks.append(block.T)
    return np.vstack(blocks)


def dense_matrix(design: Design) -> Array:
    """Return the design as a matrix."""
    matrix = replace(design, slots=()).times(np.eye(design.width))
    for slot in design.slots:
        matrix[np.arange(design.n_rows), slot.index] += 1.0 if slot.values is None else slot.values
    matrix[:, 0] = 1.0
    return matrix
