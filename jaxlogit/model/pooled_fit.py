"""Fits each imputed copy, and pools the fits."""

from copy import copy
from dataclasses import replace

import numpy as np

from jaxlogit import progress
from jaxlogit.arrays import Array
from jaxlogit.blas import one_thread
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError, JaxlogitError, listing
from jaxlogit.estimation.nearby import optimum_of_other_rows
from jaxlogit.estimation.refit import can_refit_side_by_side
from jaxlogit.inference.infer import infer
from jaxlogit.inference.pooling.hypotheses import pooled_term_tests
from jaxlogit.inference.pooling.results import pooled_result
from jaxlogit.inference.result import FitResult
from jaxlogit.records import Note
from jaxlogit.tables.checksum import checksum
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.threads import n_cores, parallel_map
from jaxlogit.training.fallback import with_room
from jaxlogit.training.prepared import Prepared
from jaxlogit.training.sampling.copies import KEY
from jaxlogit.training.sampling.shared_encoder import learn_shared_encoder
from jaxlogit.training.solution import Solution, solve
from jaxlogit.training.training import Training, learn_training

_HELD_OUT = Note(
    kind="imputed_holdout",
    message="The test rows are a fair test only if they took no part in making the imputations, and "
    "their own outcomes were not used to fill them in.",
)


def fit_pooled(prepared: Prepared) -> tuple[FitResult, Solution]:
    """Return the pooled result, and the solution of the first copy."""
    recipe, rows = _for_one_copy(prepared.recipe), _training_copies(prepared)
    encoder = learn_shared_encoder(recipe, [each.batches for each in rows.values()])
    first_name, *other_names = rows
    first: Solution | None = None

    def fitted(name: str) -> tuple[FitResult, Solution]:
        try:
            training = learn_training(replace(rows[name], recipe=recipe, encoder=encoder))
            if first:
                _require_same_classes({first_name: first.training, name: training})
            solution = with_room(lambda rows: _solved(rows, first), training)
            result = infer(solution, rows[name].dropped)
        except JaxlogitError as error:
            if first and error.key != KEY:  # a fault of the first copy is likely one of all
                error.message = f"in imputation {name}, {error.message}"
            raise
        if prepared.borrowed:
            result = replace(result, rows_checksum=checksum(training.batches))
        return result, solution

    result, first = fitted(first_name)
    if not first.problem.has_plain_scores:
        raise InputError(
            "random effects and absorbed factors cannot be pooled over imputations, since only "
            "coefficients are. Use dummies, or `inference.cluster`.",
            KEY,
        )
    copies, at_once = (
        {first_name: result},
        n_cores() if can_refit_side_by_side(first.problem) else 1,
    )
    with one_thread(at_once > 1):
        fits = parallel_map(lambda name: fitted(name)[0], other_names, at_once)
        for name, fit in zip(other_names, fits, strict=True):
            progress.report(f"imputation {name}")
            _require_same_status({first_name: result, name: fit})
            copies[name] = fit
    pooled = pooled_result(prepared.recipe, copies)
    if pooled.settings.inference.term_tests:
        pooled = replace(pooled, tables=pooled.tables | {"term_tests": pooled_term_tests(pooled)})
    return replace(pooled, notes=(*pooled.notes, *_split_notes(prepared.recipe))), first


def _split_notes(recipe: Recipe) -> list[Note]:
    return [_HELD_OUT] if recipe.rule else []


def _for_one_copy(recipe: Recipe) -> Recipe:
    """Return the recipe less what is not pooled copy by copy: profiles, and tests of terms."""
    settings, own = recipe.settings, copy(recipe)
    has_std_errors = settings.inference.covariance != "none"
    changes = {
        "term_tests": False,
        "intervals": "wald" if settings.model.firth and has_std_errors else None,
    }
    own.settings = settings.model_copy(
        update={"inference": settings.inference.model_copy(update=changes)}
    )
    return own


def _training_copies(prepared: Prepared) -> dict[str, Prepared]:
    """Return each copy less the test rows, which must be the same rows in all."""
    rule = prepared.recipe.rule
    if rule is None:
        return dict(prepared.copies)

    def trains(batch: Table) -> Array:
        return Scope(batch).numbers(rule) == 0

    first = next(iter(prepared.copies.values()))
    copies, of_first = {}, np.concatenate(first.batches.collect(trains))
    for name, whole in prepared.copies.items():
        if not np.array_equal(np.concatenate(whole.batches.collect(trains)), of_first):
            raise InputError(
                f"this holds out other rows in imputation {name} than in the first, so a row would "
                "be both trained on and tested. Use a column that was not imputed.",
                rule.key,
            )
        rows = whole.batches.each(lambda batch: batch.take(trains(batch)))
        copies[name] = replace(whole, batches=whole.batches.storing(filter(len, rows)))
    return copies


def _solved(training: Training, first: Solution | None) -> Solution:
    """Fit a copy, from the first one's optimum where that is known."""
    if first is None:
        return solve(training)
    rows = training.batches.map(training.observe, training.batches.sizes)
    if optimum := optimum_of_other_rows(first.optimum, rows, training.totals):
        return Solution(training, optimum.problem, optimum)
    # A likelihood with several maxima must be led to the same one in every copy.
    return solve(training, None if first.problem.is_convex else first.optimum.estimates)


def _require_same_classes(trainings: dict[str, Training]) -> None:
    (first, ours), (name, theirs) = ((n, each.outcome) for n, each in trainings.items())
    if ours.classes != theirs.classes:
        raise InputError(
            f"the outcome {ours.name!r} has the classes {listing(theirs.classes)} in imputation "
            f"{name}, and {listing(ours.classes)} in imputation {first}. Impute it as a category, or "
            "merge its rare classes.",
            KEY,
        )


def _levels(training: Training, factor: str) -> set[str]:
    """Return the levels of a category that a copy's rows have."""
    category, expression = (
        training.encoder.categories[factor],
        training.recipe.factors[factor].expression,
    )
    found = training.batches.collect(
        lambda batch: np.unique(category.codes(Scope(batch).column(expression)))
    )
    return {category.levels[code] for code in np.concatenate(found)}


def _require_same_status(fits: dict[str, FitResult]) -> None:
    """Refuse two copies unless they estimate the same parameters."""
    (first, ours), (name, theirs) = fits.items()
    status = ours.estimates.status, theirs.estimates.status
    differs = status[0] != status[1]
    if ours.scorer.direction is not None and theirs.scorer.direction is not None:
        signs = (np.sign(np.nan_to_num(fit.estimates.values)) for fit in (ours, theirs))
        differs |= (status[0] == "separated") & np.not_equal(*signs)
    if not differs.any():
        return
    assert ours.training is not None and theirs.training is not None
    for factor in ours.scorer.encoder.categories:
        own, other = _levels(ours.training, factor), _levels(theirs.training, factor)
        if own != other:
            level = min(own ^ other)
            has, lacks = (first, name) if level in own else (name, first)
            raise InputError(
                f"{factor!r} has the level {level!r} in imputation {has} and not in imputation "
                f"{lacks}. Every copy needs the same levels: impute a category as a category, spell "
                "its levels alike, or pool rare ones with `min_count` under `encodings`.",
                KEY,
            )
    place = int(differs.argmax())
    term = ours.training.describe(ours.estimates.indices[[place]])[0]
    words = {"ok": "finite", "bound": "at its bound"}
    states = [words.get(each[place], each[place]) for each in status]
    states[1] += " the other way" if states[0] == states[1] else ""
    raise InputError(
        f"the estimate of {term!r} is {states[0]} in imputation {first} and {states[1]} in imputation "
        f"{name}, so they have no mean. Pool rare levels or leave the term out; for separation, "
        "`penalty: firth` gives finite estimates.",
        KEY,
    )
