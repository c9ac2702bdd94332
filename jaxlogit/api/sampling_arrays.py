"""The clusters and the survey design of `fit_arrays`, which are arrays where `fit` has names."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.errors import InputError

Naming = Callable[[Any, str], str]
"""Keeps an array under a name, and returns the name."""


def _several_columns(values: Any) -> list[Any] | None:
    """Return the columns of a list of arrays, a frame or a matrix, and None for a single array."""
    if isinstance(values, pd.DataFrame):
        return [column for _, column in values.items()]
    if isinstance(values, list | tuple):
        return list(values) if values and np.ndim(values[0]) == 1 else None
    return list(np.asarray(values).T) if len(getattr(values, "shape", ())) == 2 else None


def with_arrays_named(inference: Mapping[str, Any], named: Naming) -> dict[str, Any]:
    """Return the `inference` keyword with a name in the place of each array."""
    result = dict(inference)
    if (clusters := inference.get("cluster")) is not None:
        first, *others = _several_columns(clusters) or [clusters]
        result["cluster"] = [named(first, "cluster")]
        result["cluster"] += [named(each, f"cluster{n}") for n, each in enumerate(others, 2)]
    if isinstance(survey := inference.get("survey"), Mapping):
        result["survey"] = dict(survey)
        for key in ("strata", "psu", "fpc"):
            if survey.get(key) is not None:
                result["survey"][key] = named(survey[key], key)
        if survey.get("replicates") is not None:
            if not (columns := _several_columns(survey["replicates"])):
                message = "give a matrix with a column for each set of replicate weights."
                raise InputError(message, "inference.survey.replicates")
            names = [named(each, f"replicate{n}") for n, each in enumerate(columns, 1)]
            result["survey"]["replicates"] = names
    return result
