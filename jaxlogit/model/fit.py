"""The steps from tables to a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit.design.encoder import Encoder, FormulaEncoder
from jaxlogit.design.recipe import Dropped
from jaxlogit.inference.fit_notes import amended, fit_notes, path_tables
from jaxlogit.inference.infer import Inference, infer
from jaxlogit.inference.notes import (
    LevelTable,
    aliasing_notes,
    dropped_notes,
    separated_levels,
    separation_note,
)
from jaxlogit.inference.statistics import fit_statistics
from jaxlogit.model.model import Model
from jaxlogit.records import Estimates
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.solvers.blas import FASTER_ON_ONE_THREAD, one_thread
from jaxlogit.training.prepared import Prepared
from jaxlogit.training.solution import Solution, solve
from jaxlogit.training.training import Training, learn_training
from jaxlogit.validation.threshold import choose_threshold


def fit_prepared(prepared: Prepared, warm: Model | None = None) -> Model:
    """Fit all the rows of `prepared`. `warm` is a fit of similar rows, to start from."""
    training = learn_training(
        prepared.recipe, prepared.batches, prepared.matrix_columns, prepared.store
    )
    with one_thread(training.used.size in FASTER_ON_ONE_THREAD):
        model = model_of(solve(training, _warm_start(training, warm)), prepared.dropped)
    model.scorer = replace(model.scorer, threshold=choose_threshold(model.scorer, training))
    return model


def _warm_start(training: Training, warm: Model | None) -> np.ndarray | None:
    if warm is None or warm.scorer.direction is not None:
        return None
    alike = (warm.scorer.encoder.names, warm.scorer.outcome) == (
        training.encoder.names,
        training.outcome,
    )
    return warm.scorer.estimates if alike else None


def model_of(solution: Solution, dropped: Dropped) -> Model:
    """Return the model that a solution gives, with the inference that the settings ask for."""
    training, optimum = solution.training, solution.optimum
    notes, encoder = dropped_notes(training, dropped), training.encoder
    if optimum.limit:
        tables, rows = separated_levels(solution)
        notes.append(separation_note(solution, tables, rows))
        encoder = _averaging_finite_levels(encoder, tables)
    direction = optimum.limit.direction if optimum.limit else None
    scorer = Scorer(
        training.recipe, encoder, training.outcome, training.family, optimum.estimates, direction
    )
    inference = infer(solution)
    return Model(
        scorer,
        _estimates(solution, inference),
        amended(fit_statistics(solution, inference, dropped), solution),
        [*notes, *fit_notes(solution), *aliasing_notes(solution), *inference.notes],
        {"trace": _trace(solution)} | path_tables(solution) | inference.tables,
        training,
    )


def _trace(solution: Solution) -> dict[str, list[Any]]:
    trace = solution.optimum.trace
    return {
        "iteration": list(range(len(trace))),
        "objective": [line.objective for line in trace],
        "step": [line.step for line in trace],
        "solver": [line.solver for line in trace],
    }


def _averaging_finite_levels(encoder: Encoder, tables: dict[str, LevelTable]) -> Encoder:
    """Return `encoder` with separated levels left out of the average for an unseen level."""
    if not isinstance(encoder, FormulaEncoder):
        return encoder
    encodings = dict(encoder.encodings)
    for name, table in tables.items():
        if not table.wholly_separated.all():
            weights = np.where(table.wholly_separated, 0.0, encoder.categories[name].weights)
            encodings[name] = encodings[name].model_copy(update={"weights": weights.tolist()})
    return encoder.with_encodings(encodings)


def _estimates(solution: Solution, inference: Inference) -> Estimates:
    optimum, basis, entries = solution.optimum, solution.problem.basis, solution.entries
    values, status = optimum.estimates.copy(), np.full(basis.size, "aliased", object)
    status[solution.problem.free] = "ok"
    status[optimum.at_bound] = "bound"
    values[status == "aliased"] = np.nan
    if limit := optimum.limit:
        status[limit.infinite] = "separated"
        values[limit.infinite] = np.array([np.nan, np.inf, -np.inf])[
            limit.signs[limit.infinite].astype(int)
        ]
    spread, undefined = inference.covariance, status[entries] != "ok"
    covariance = root = None
    if spread:
        if solution.problem.is_collinear and spread.ill_conditioned:
            root = spread.root[entries]
        covariance = spread.matrix
        covariance = (
            covariance if len(entries) == basis.size else covariance[np.ix_(entries, entries)]
        )
        covariance[undefined] = covariance[:, undefined] = np.nan
    classes, terms = solution.labels
    own = basis.n_coefficients - basis.width * len(basis.family.likelihood.predictors)
    return Estimates(
        entries,
        [classes[entry] for entry in entries.tolist()],
        [terms[entry] for entry in entries.tolist()],
        values[entries],
        status[entries],
        (entries % basis.width > 0) & (entries < own) & basis.family.likelihood.log_odds,
        covariance,
        None if inference.intervals is None else inference.intervals[entries],
        None if inference.p_values is None else inference.p_values[entries],
        np.isin(entries % basis.width, solution.training.encoder.supervised_columns)
        & (entries < basis.n_coefficients),
        root,
    )
