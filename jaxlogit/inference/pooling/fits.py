"""Fits the other imputed copies once the first is solved, and checks that they can be pooled."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np

from jaxlogit import progress
from jaxlogit.blas import one_thread
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError
from jaxlogit.estimation.nearby import optimum_of_other_rows
from jaxlogit.estimation.refit import can_refit_side_by_side
from jaxlogit.inference.pooling.hypotheses import pooled_term_tests
from jaxlogit.inference.pooling.results import pooled_result
from jaxlogit.inference.result import FitResult
from jaxlogit.records import Note
from jaxlogit.tables.checksum import checksum
from jaxlogit.tables.evaluate import Scope
from jaxlogit.threads import n_cores, parallel_map
from jaxlogit.training.imputed import copies_like, naming_imputation
from jaxlogit.training.sampling.copies import KEY
from jaxlogit.training.solution import Solution, solve
from jaxlogit.training.training import Training

_HELD_OUT = Note(
    kind="imputed_holdout",
    message="The test rows are a fair test only if they took no part in making the imputations, and "
    "their own outcomes were not used to fill them in.",
)


def pool_fits(first: Solution, infer: Callable[[Solution], FitResult]) -> FitResult:
    """Return the pooled result of all copies. `infer` gives the result of a single one."""
    recipe, problem = first.training.recipe, first.problem

    trainings = copies_like(replace(first.training, recipe=_for_one_copy(recipe)))
    first_name, *other_names = trainings

    def fitted(name: str) -> FitResult:
        training = trainings[name]
        if name == first_name:  # a fault of the first copy is likely one of all
            result = infer(replace(first, training=training))
        else:
            with naming_imputation(name):
                result = infer(_solved(training, first))
        if training.batches.streamed:
            return result
        return replace(result, rows_checksum=checksum(training.batches))

    copies = {first_name: fitted(first_name)}
    at_once = n_cores() if problem.has_plain_scores and can_refit_side_by_side(problem) else 1
    with one_thread(at_once > 1):
        for name, fit in zip(other_names, parallel_map(fitted, other_names, at_once), strict=True):
            progress.report(f"imputation {name}")
            _require_same_status({first_name: copies[first_name], name: fit})
            copies[name] = fit
    pooled = replace(pooled_result(recipe, copies), training=first.training)
    if recipe.settings.inference.term_tests:
        pooled = replace(pooled, tables=pooled.tables | {"term_tests": pooled_term_tests(pooled)})
    return replace(pooled, notes=(*pooled.notes, _HELD_OUT)) if recipe.rule else pooled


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


def _solved(training: Training, first: Solution) -> Solution:
    """Fit a copy, starting from the first one's optimum."""
    rows = training.batches.map(training.observe, training.batches.sizes)
    if optimum := optimum_of_other_rows(first.optimum, rows, training.totals):
        return Solution(training, optimum.problem, optimum)
    # A likelihood with several maxima must be led to the same one in every copy.
    led = not (first.problem.is_convex or first.optimum.limit)
    return solve(training, first.optimum.estimates if led else None)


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
    differs = (status[0] != status[1]) & ~ours.scorer.layout.is_variance[ours.estimates.indices]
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
