"""A list of frames, each of which is one imputed copy of the data."""

from typing import Any

from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError
from jaxlogit.reading.frames import named_columns, table_from_frame
from jaxlogit.reading.memory import source_in_memory
from jaxlogit.tables.batches import Batches
from jaxlogit.training.prepared import Prepared, prepare_copies
from jaxlogit.training.sampling.copies import KEY, require_equal_lengths


def are_frames(frames: Any) -> bool:
    """Say whether this is a list of tables. A list of dicts of single values is one table."""
    if not (isinstance(frames, list | tuple) and frames):
        return False
    if isinstance(frames[0], dict):
        return all(hasattr(v, "__len__") and not isinstance(v, str) for v in frames[0].values())
    return hasattr(frames[0], "columns") or named_columns(frames[0]) is not None


def prepare_frames(recipe: Recipe, frames: Any) -> Prepared:
    settings, needs = recipe.settings, recipe.training_needs()
    if settings.data.imputation:
        raise InputError("each frame in a list is one imputation already. Remove this.", KEY)
    if len(frames) < 2:
        raise InputError(
            "a list of frames stands for imputed copies, and pooling needs at least two. Give them "
            "all, or give the one frame by itself."
        )
    copies = {}
    for number, frame in enumerate(frames, 1):
        table = table_from_frame(frame, needs, settings.data.missing, f"imputation {number}")
        source = source_in_memory(table, settings)
        copies[str(number)] = Batches(list(source.tables), source.streamed)
    require_equal_lengths(copies)
    return prepare_copies(recipe, copies)
