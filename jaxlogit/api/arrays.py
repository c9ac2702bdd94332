"""Prepares a matrix, an outcome and further arrays for a fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from jaxlogit.api.keywords import DATA_KEYS, settings_from_keywords
from jaxlogit.design.encoder import MATRIX
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError
from jaxlogit.model.arrays import OUTCOME, table_from_arrays
from jaxlogit.training.prepared import Prepared, prepare
from jaxlogit.training.solution import NotFiniteInputError

T = TypeVar("T")


def _arrays_named(keywords: dict[str, Any], y: Any) -> dict[str, Any]:
    """Put a name in the place of each array among `keywords`, and return the arrays by name."""
    for key in ("encodings", *DATA_KEYS, "predictors"):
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
