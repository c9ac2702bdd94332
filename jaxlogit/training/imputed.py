"""The training rows of imputed copies, which share one set of encodings and classes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, JaxlogitError, listing
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.threads import parallel_map
from jaxlogit.training.prepared import Prepared
from jaxlogit.training.sampling.copies import KEY
from jaxlogit.training.sampling.shared_encoder import learn_shared_encoder
from jaxlogit.training.training import Training, learn_training


@contextmanager
def naming_imputation(name: str) -> Iterator[None]:
    """Say in any error which copy it arose in."""
    try:
        yield
    except JaxlogitError as error:
        error.message = f"in imputation {name}, {error.message}"
        raise


def learn_copies(prepared: Prepared) -> Training:
    """Return the training of the first copy, which holds those of all."""
    rows = _training_copies(prepared)
    encoder = learn_shared_encoder(prepared.recipe, [each.batches for each in rows.values()])
    first_name, *other_names = rows

    def learned(name: str) -> Training:
        with naming_imputation(name):
            return learn_training(replace(rows[name], recipe=prepared.recipe, encoder=encoder))

    # A fault of the first copy is likely one of all, so its message names none.
    first = learn_training(replace(rows[first_name], recipe=prepared.recipe, encoder=encoder))
    others = dict(zip(other_names, parallel_map(learned, other_names), strict=True))
    for name, other in others.items():
        if other.outcome.classes != first.outcome.classes:
            raise InputError(
                f"the outcome {first.outcome.name!r} has the classes {listing(other.outcome.classes)} "
                f"in imputation {name}, and {listing(first.outcome.classes)} in imputation "
                f"{first_name}. Impute it as a category, or merge its rare classes.",
                KEY,
            )
    return replace(first, copies={first_name: first} | others)


def copies_like(training: Training) -> dict[str, Training]:
    """Return each copy's training, changed as `training` has been since `learn_copies` made it.

    So a model that is derived from a pooled one, as a crude model is, is pooled too.
    """
    first = next(iter(training.copies.values()))
    changes = {
        field.name: value
        for field in fields(training)
        if (value := getattr(training, field.name)) is not getattr(first, field.name)
    }
    if "batches" in changes:
        raise InputError("this is of one set of rows. Fit a single imputation.", KEY)
    del changes["copies"]
    return {name: replace(each, **changes) for name, each in training.copies.items()}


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
