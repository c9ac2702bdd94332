"""Fitting from Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from jaxlogit import progress
from jaxlogit.errors import InputError
from jaxlogit.model.arrays import OUTCOME, table_from_arrays
from jaxlogit.model.fit import Prepared, fit_prepared, prepare
from jaxlogit.model.fitted import Model
from jaxlogit.model.solution import NotFiniteInputError
from jaxlogit.settings import Settings, validated
from jaxlogit.tables.encoder import MATRIX
from jaxlogit.tables.frames import table_from_frame
from jaxlogit.tables.memory import source_in_memory
from jaxlogit.tables.recipe import Recipe

T = TypeVar("T")

_SECTIONS = ("encodings", "solver", "inference", "evaluation")
_DATA_KEYS = ("derive", "filter", "missing", "letter_case")


def settings_from_keywords(formula: str, keywords: Mapping[str, Any], **sections: Any) -> Settings:
    """Return the settings that keywords stand for. Those that name no section are the model's."""
    given = {key: value for key, value in keywords.items() if value is not None}
    sections |= {key: given.pop(key) for key in _SECTIONS if key in given}
    if data := {key: given.pop(key) for key in _DATA_KEYS if key in given}:
        sections["data"] = data
    settings = validated(Settings, {"model": {"formula": formula, **given}, **sections})
    if settings.solver.distributed:
        raise InputError("only a run from files can be shared. Use `run`.", "solver.distributed")
    return settings


def prepare_frame(settings: Settings, frame: Any) -> Prepared:
    recipe = Recipe(settings)
    table = table_from_frame(frame, recipe.training_needs(), settings.data.missing)
    source = source_in_memory(table, settings)
    return prepare(recipe, source.tables, store=source.store)


@progress.showing()
def fit(formula: str, frame: Any, **keywords: Any) -> Model:
    """Fit `formula` to a table of named columns.

    Keywords are the keys under a config's `model:`, its sections `encodings`, `solver`, `inference`
    and `evaluation`, and `derive`, `filter` and `missing` from its `data:`.
    """
    return fit_prepared(prepare_frame(settings_from_keywords(formula, keywords), frame))


@progress.showing()
def fit_arrays(
    X: Any, y: Any, *, names: Sequence[str] | None = None, intercept: bool = True, **keywords: Any
) -> Model:
    """Fit `y` to the columns of a NumPy, JAX or scipy.sparse matrix, and an intercept.

    The keywords are those of `fit`, with an array wherever that takes a column's name. Columns are
    called `names`, or as in a DataFrame, or x1, x2 and so on.
    """
    return on_arrays(fit_prepared, X, y, names, intercept, keywords)


def _arrays_named(keywords: dict[str, Any], y: Any) -> dict[str, Any]:
    """Put a name in the place of each array among `keywords`, and return the arrays by name."""
    for key in ("encodings", *_DATA_KEYS, "predictors"):
        if keywords.get(key):
            raise InputError("this needs named columns. Use `fit` with a formula.", key)
    vectors = {OUTCOME: y}

    def named(values: Any, name: str) -> str:
        vectors[name] = values
        return name

    for key in ("trials", "offset", "group"):
        if keywords.get(key) is not None:
            keywords[key] = named(keywords[key], key)
    if isinstance(columns := keywords.get("columns"), Mapping):
        keywords["columns"] = [named(values, name) for name, values in columns.items()]
    if (weights := keywords.get("weights")) is not None and not isinstance(weights, Mapping):
        raise InputError(
            "say what kind they are: weights={'column': w, 'kind': 'frequency'}, or 'sampling'.",
            "model.weights",
        )
    for section, key, name in (
        ("weights", "column", "weights"),
        ("inference", "cluster", "cluster"),
    ):
        if isinstance(inner := keywords.get(section), Mapping) and inner.get(key) is not None:
            keywords[section] = {**inner, key: named(inner[key], name)}
    return vectors


def on_arrays(
    action: Callable[[Prepared], T],
    X: Any,
    y: Any,
    names: Sequence[str] | None,
    intercept: bool,
    keywords: dict[str, Any],
) -> T:
    """Return `action` of the arrays' usable rows."""
    vectors = _arrays_named(keywords, y)
    recipe = Recipe(settings_from_keywords(f"{OUTCOME} ~ {int(intercept)}", keywords))
    if recipe.settings.solver.memory_limit is not None:
        raise InputError(
            "arrays are already in memory, so they are never streamed. Remove it.",
            "solver.memory_limit",
        )
    table = table_from_arrays(X, vectors)
    width = table[MATRIX].shape[1]
    given = getattr(X, "columns", None) if names is None else names
    labels = [f"x{j + 1}" for j in range(width)] if given is None else [str(name) for name in given]
    if len(labels) != width or len(set(labels)) != width:
        raise InputError(f"X has {width} columns. Give as many different names.", "names")
    prepared = prepare(recipe, [table], labels)
    try:
        return action(prepared)
    except NotFiniteInputError:  # searching X beforehand would cost every fit a pass
        rows = prepared.batches[0]
        missing = rows.missing_in_matrix(MATRIX)
        if not missing.any():
            raise
    if missing.all():
        raise InputError("every row of X has a NaN. Fill or remove the columns that are empty.")
    count = int(np.count_nonzero(missing))
    prepared.dropped.missing += count
    prepared.dropped.by_column["X"] = count
    return action(replace(prepared, batches=[rows.take(~missing).compact()]))
