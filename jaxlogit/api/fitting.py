"""Fitting from Python."""

from collections.abc import Sequence
from typing import Any

from jaxlogit import progress
from jaxlogit.api.arrays import on_arrays
from jaxlogit.api.keywords import settings_from_keywords
from jaxlogit.design.recipe import Recipe
from jaxlogit.model.fit import fit_rows
from jaxlogit.model.model import Model
from jaxlogit.reading.frames import table_from_frame
from jaxlogit.reading.memory import source_in_memory
from jaxlogit.settings import Settings
from jaxlogit.training.prepared import Prepared, prepare
from jaxlogit.validation.threshold import with_threshold


def prepare_frame(settings: Settings, frame: Any) -> Prepared:
    recipe = Recipe(settings)
    table = table_from_frame(frame, recipe.training_needs(), settings.data.missing)
    source = source_in_memory(table, settings)
    return prepare(recipe, source.tables, streamed=source.streamed)


def _model_of(prepared: Prepared) -> Model:
    return Model(with_threshold(fit_rows(prepared)[0], prepared))


@progress.showing()
def fit(formula: str, frame: Any, **keywords: Any) -> Model:
    """Fit `formula` to a table of named columns.

    Keywords are the keys under a config's `model:`, its sections `encodings`, `solver`, `inference`
    and `evaluation`, and `derive`, `filter` and `missing` from its `data:`.
    """
    return _model_of(prepare_frame(settings_from_keywords(formula, keywords), frame))


@progress.showing()
def fit_arrays(
    X: Any, y: Any, *, names: Sequence[str] | None = None, intercept: bool = True, **keywords: Any
) -> Model:
    """Fit `y` to the columns of a NumPy, JAX or scipy.sparse matrix, and an intercept.

    The keywords are those of `fit`, with an array wherever that takes a column's name. Columns are
    called `names`, or as in a DataFrame, or x1, x2 and so on.
    """
    return on_arrays(_model_of, X, y, names, intercept, keywords)
