"""Crude estimates: each variable in a model of its own, on the rows of the whole model."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from jaxlogit.design.encoder import MATRIX, Encoder, FormulaEncoder, MatrixEncoder
from jaxlogit.errors import ConvergenceError, InputError
from jaxlogit.inference.result import FitResult
from jaxlogit.model.refitting import refitted, with_keys
from jaxlogit.tables.table import Table
from jaxlogit.training.non_proportional import named_terms
from jaxlogit.training.training import Training

_MOST_VARIABLES = 500


def _factors_by_variable(encoder: FormulaEncoder) -> list[list[str]]:
    """Return the main effects. `x`, `I(x**2)` and `isnull(x)` make sense only together."""
    together: dict[tuple[str, ...], list[str]] = {}
    for term in encoder.terms:
        if len(term.factors) == 1 and not term.predictor:
            columns = encoder.recipe.factors[term.name].expression.names
            together.setdefault(tuple(columns), []).append(term.name)
    return list(together.values())


def _one_column(position: int, table: Table) -> Table:
    rows = table.compact()
    return replace(rows, columns={**rows.columns, MATRIX: rows[MATRIX][:, [position]]})


def _with_encoder(training: Training, encoder: Encoder) -> Training:
    varying = named_terms(training.encoder, training.settings.model.non_proportional)
    names = [term.name for term in encoder.terms if term.name in [t.name for t in varying]]
    return replace(with_keys(training, bounds={}, non_proportional=names), encoder=encoder)


def _crude_trainings(training: Training) -> Iterator[Training]:
    encoder, batches = training.encoder, training.batches
    if isinstance(encoder, FormulaEncoder):
        for factors in _factors_by_variable(encoder):
            yield _with_encoder(training, encoder.of_main_effects(factors))
        return
    for position, name in enumerate(encoder.names[1:]):
        narrow = MatrixEncoder([name], not training.family.replaces_intercept)
        column = batches.map(partial(_one_column, position), batches.sizes).kept()
        yield replace(_with_encoder(training, narrow), batches=column)


def check_crude_allowed(result: FitResult) -> None:
    if result.settings.model.shrunk:
        raise InputError(
            "a penalty shrinks the adjusted estimates, so a crude one beside them would show the "
            "penalty as if it were confounding. Leave out `crude`, or the penalty."
        )

    random = result.scorer.family.random
    if result.settings.model.segments or (random and random.columns.any()):
        raise InputError(
            "a crude model has one variable, and so cannot keep segments or the random slopes of "
            "others. Leave out `crude`, or ask for it of the model without those."
        )
    if len(result.scorer.encoder.terms) > _MOST_VARIABLES:
        raise InputError(
            f"each crude estimate is a fit, and the model has over {_MOST_VARIABLES} terms. Leave "
            "out `crude`."
        )


def crude_fits(result: FitResult) -> list[FitResult]:
    """Return a fit for each variable that has a maximum of its own."""
    check_crude_allowed(result)
    if result.training is None:
        raise InputError(
            "crude estimates need the training rows, which a saved model does not keep. Fit again "
            "with `jaxlogit.fit`, or use `jaxlogit table RUN --crude`, which reads the run's data."
        )
    fits = []
    for training in _crude_trainings(result.training_rows()):
        try:
            fits.append(refitted(training))
        except ConvergenceError:
            continue  # the table leaves its cells empty, and says why
    return fits
