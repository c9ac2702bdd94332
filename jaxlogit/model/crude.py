"""Crude estimates: each variable in a model of its own, on the rows of the whole model."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import partial

from jaxlogit.design.encoder import MATRIX, FormulaEncoder, MatrixEncoder
from jaxlogit.design.recipe import Dropped, Recipe
from jaxlogit.errors import ConvergenceError, InputError
from jaxlogit.inference.infer import infer
from jaxlogit.inference.result import FitResult
from jaxlogit.settings import Settings
from jaxlogit.tables.table import Table
from jaxlogit.training.fallback import with_room
from jaxlogit.training.solution import solve
from jaxlogit.training.training import Training

_MOST_VARIABLES = 500


def plain_settings(settings: Settings, **model_keys: object) -> Settings:
    """Return settings with the same covariance, that ask for no further results."""
    inference = settings.inference.model_copy(
        update={"effects": False, "term_tests": False, "diagnostics": False}
        | {"contrasts": [], "by": [], "at": {}}
    )
    model = settings.model.model_copy(update=model_keys)
    return settings.model_copy(update={"inference": inference, "model": model})


def plain_recipe(recipe: Recipe, **model_keys: object) -> Recipe:
    """Return the recipe of another model of the same rows, which has other coefficients."""
    plain = copy(recipe)
    plain.settings = plain_settings(recipe.settings, start={}, **model_keys)
    return plain


def refitted(training: Training) -> FitResult:
    return with_room(lambda rows: infer(solve(rows), Dropped()), training)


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


def _crude_trainings(training: Training) -> Iterator[Training]:
    encoder, batches = training.encoder, training.batches
    training = replace(training, recipe=plain_recipe(training.recipe, bounds={}))
    if isinstance(encoder, FormulaEncoder):
        for factors in _factors_by_variable(encoder):
            yield replace(training, encoder=encoder.of_main_effects(factors))
        return
    for position, name in enumerate(encoder.names[1:]):
        narrow = MatrixEncoder([name], not training.family.replaces_intercept)
        column = batches.map(partial(_one_column, position), batches.sizes).kept()
        yield replace(training, encoder=narrow, batches=column)


def check_crude_allowed(result: FitResult) -> None:
    if result.settings.model.shrunk:
        raise InputError(
            "a penalty shrinks the adjusted estimates, so a crude one beside them would show the "
            "penalty as if it were confounding. Leave out `crude`, or the penalty."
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
