"""Prepares a matrix, an outcome and further arrays for a fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from jaxlogit.api.keywords import DATA_KEYS, settings_from_keywords
from jaxlogit.api.sampling_arrays import with_arrays_named
from jaxlogit.design.encoder import MATRIX
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError, listing
from jaxlogit.likelihoods.choice import chosen_likelihood
from jaxlogit.model.arrays import OUTCOME, default_names, in_order_of, table_from_arrays
from jaxlogit.reading.frames import named_columns
from jaxlogit.tables.batches import Batches
from jaxlogit.training.prepared import Prepared, prepare
from jaxlogit.training.solution import NotFiniteInputError

T = TypeVar("T")


def _likelihood_columns(columns: Any, choice: Any) -> dict[str, Any]:
    """Return the arrays under `columns` by the likelihood's keywords, and in their order."""
    likelihood = chosen_likelihood(settings_from_keywords("y ~ 1", {"likelihood": choice}).model)
    wanted = list(likelihood.columns) if likelihood else []
    if isinstance(columns, Mapping) and set(columns) == set(wanted):
        return {keyword: columns[keyword] for keyword in wanted}
    if isinstance(columns, list | tuple) and len(columns) == len(wanted):
        return dict(zip(wanted, columns, strict=True))
    if not wanted:
        raise InputError("this likelihood reads no further columns. Remove it.", "model.columns")
    given = f", and this has {listing(columns)}" if isinstance(columns, Mapping) and columns else ""
    raise InputError(
        f"the likelihood reads {listing(wanted)}{given}. Give an array for each, as in "
        f"columns={{{wanted[0]!r}: values}}.",
        "model.columns",
    )


def _term_names(names: Any, width: int) -> list[str]:
    labels = default_names(width) if names is None else [str(name) for name in names]
    if len(labels) != width or len(set(labels)) != width:
        raise InputError(f"X has {width} columns. Give as many different names.", "names")
    return labels


def _arrays_named(keywords: dict[str, Any], y: Any) -> dict[str, Any]:
    """Put a name in the place of each array among `keywords`, and return the arrays by name."""
    for key in ("encodings", *DATA_KEYS, "predictors", "alternative", "available", "nests"):
        if keywords.get(key):
            raise InputError("this needs named columns. Use `fit` with a formula.", key)
    vectors = {OUTCOME: y}

    def named(values: Any, name: str) -> str:
        if name in vectors:
            message = f"two arrays would be called {name!r}. Rename the likelihood's column."
            raise InputError(message, "model.columns")
        vectors[name] = values
        return name

    for key in ("trials", "offset", "group"):
        if keywords.get(key) is not None:
            keywords[key] = named(keywords[key], key)
    if (columns := keywords.get("columns")) is not None:
        by_keyword = _likelihood_columns(columns, keywords.get("likelihood"))
        keywords["columns"] = [named(values, name) for name, values in by_keyword.items()]
    if (weights := keywords.get("weights")) is not None and not isinstance(weights, Mapping):
        raise InputError(
            "say what kind they are: weights={'column': w, 'kind': 'frequency'}, or 'sampling'.",
            "model.weights",
        )
    if weights and weights.get("column") is not None:
        keywords["weights"] = {**weights, "column": named(weights["column"], "weights")}
    if isinstance(inference := keywords.get("inference"), Mapping):
        keywords["inference"] = with_arrays_named(inference, named)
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
    if names is not None and (isinstance(names, str) or any(map(np.ndim, names))):
        raise InputError("give a list with one name for each column of X.", "names")
    header = None
    if named := named_columns(X):
        header = [str(name) for name in named.header]
        X = X if isinstance(X, pd.DataFrame) else named  # a stream can be opened only once
    if names is None:
        names = header
    elif header and set(map(str, names)) <= set(header):
        X = in_order_of(X, [str(name) for name in names])
    table = table_from_arrays(X, vectors)
    prepared = prepare(recipe, [table], _term_names(names, table[MATRIX].shape[1]))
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
    return action(replace(prepared, batches=Batches([rows.take(~missing).compact()])))
