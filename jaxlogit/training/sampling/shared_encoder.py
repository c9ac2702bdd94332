"""One set of encodings for all imputed copies, so that a coefficient means the same in each."""

from collections.abc import Sequence
from copy import copy
from functools import partial

from jaxlogit.design.encoder import FormulaEncoder, learn_encoder
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError, listing
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.table import Table
from jaxlogit.training.outcome import learn_outcome


def learn_shared_encoder(recipe: Recipe, copies: Sequence[Batches[Table]]) -> FormulaEncoder:
    """Learn the encodings from all the copies together, so that their order does not matter."""
    outcome, family, _ = learn_outcome(recipe, copies[0])
    places = [(batches, number) for batches in copies for number in range(len(batches))]
    sizes = [batches.sizes[number] for batches, number in places]
    stacked = Batches(places, copies[0].streamed).map(lambda place: place[0][place[1]], sizes)
    intercept, class_codes = family.likelihood.intercept, partial(outcome.codes, recipe)
    counting = _counting_copies(recipe, len(copies))
    learned = learn_encoder(counting, stacked, intercept, outcome.classes, class_codes)
    if terms := [learned.names[column] for column in learned.supervised_columns]:
        raise InputError(
            f"the values of {listing(terms)} are learned from the outcome, and Rubin's rules cannot "
            "pool such a term. Enter its levels or bins as dummies.",
            "encodings",
        )
    return FormulaEncoder(recipe, learned.encodings, intercept)


def _counting_copies(recipe: Recipe, n_copies: int) -> Recipe:
    """Return a recipe whose `min_count` asks of the stack what the user's asks of one copy."""
    encodings = {
        name: chosen.model_copy(update={"min_count": chosen.min_count * n_copies})
        for name, chosen in recipe.settings.encodings.items()
        if chosen.min_count
    }
    counting, settings = copy(recipe), recipe.settings
    counting.settings = settings.model_copy(update={"encodings": settings.encodings | encodings})
    return counting
