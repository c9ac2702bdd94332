"""Goes on on the CPU when a GPU runs out of memory."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import TypeVar

from jax.errors import JaxRuntimeError

from jaxlogit.errors import InputError
from jaxlogit.training.training import Training

T = TypeVar("T")


def with_room(work: Callable[[Training], T], training: Training) -> T:
    """Return `work` of the training rows. Under `device: auto`, a full card costs only time."""
    solver = training.settings.solver
    try:
        return work(training)
    except JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error) or solver.device == "cpu":
            raise
    # One process of several cannot start again on its own.
    if solver.device == "gpu" or training.batches.distributed:
        raise InputError(
            "the GPU has too little free memory for this fit. Free some, or use `device: cpu`.",
            "solver.device",
        )
    recipe, on_cpu = copy(training.recipe), solver.model_copy(update={"device": "cpu"})
    recipe.settings = training.settings.model_copy(update={"solver": on_cpu})
    return work(replace(training, recipe=recipe))
