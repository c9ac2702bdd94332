"""Brings a saved model of any released format to the current one, a version at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlogit.model.saved import format_1, format_2

FORMAT_VERSION = 2
Content = dict[str, Any]


def _whole_encoding_of_format_1(given: Content) -> Content:
    """Format 1 always smoothed and cross-fitted an encoding that is learned from the outcome."""
    added = dict.fromkeys(("cross_fit", "max_bins", "min_share", "monotone", "special"))
    encoding: Content = format_1.DEFAULT_ENCODING | given | added
    if smoothing := {"woe": 1.0, "target": 20.0}.get(encoding["kind"]):
        encoding |= {"cross_fit": True, "smoothing": encoding["smoothing"] or smoothing}
    return encoding


def _whole_settings_of_format_1(given: Content) -> Content:
    settings: Content = {"split": None, "report": True, "choice": None, "scorecard": None} | given
    for section, defaults in format_1.DEFAULT_SETTINGS.items():
        settings[section] = defaults | given.get(section, {})
    settings["data"]["percentages"] = "points"  # format 1 read `12.5%` as 12.5
    settings["data"] |= dict.fromkeys(("imputation", "wide"))
    settings["inference"] |= {"at": {}, "by": [], "survey": None}
    settings["model"] |= {
        **dict.fromkeys(("alternative", "available", "characteristics", "nests")),
        **dict.fromkeys(("event_rate", "segments", "select")),
        "bias_correction": False,
        "distributions": {},
        "integration": "auto",
        "new_levels": "empty",
        "non_proportional": [],
        "start": {},
        "without_intercept": [],
    }
    if penalty := settings["model"]["penalty"]:
        settings["model"]["penalty"] = format_1.DEFAULT_PENALTY | penalty
    settings["encodings"] = {
        name: _whole_encoding_of_format_1(chosen)
        for name, chosen in given.get("encodings", {}).items()
    }
    return settings


def _from_format_1(content: Content) -> Content:
    """Keep all that the model said: it scores every row, and its intervals use the normal."""
    old = format_1.Model.model_validate(content)
    estimates, covariance = old.estimates, old.estimates.covariance
    if covariance is not None:  # format 1 has NaN for parameters that do not vary
        fixed = np.isin(estimates.status, ["aliased", "bound"])
        rows, columns = np.tril_indices(len(fixed))
        covariance = np.where(fixed[rows] | fixed[columns], 0.0, covariance)
    count = len(estimates.entries)
    added = {
        "withheld": [False] * count,
        "has_interval": [True] * count,
        "df": None,
        "unmeasured": None,
    }
    return content | {
        "settings": _whole_settings_of_format_1(old.settings),
        "null_space": None,
        "edges": None,
        "estimates": content["estimates"] | added | {"covariance": covariance},
        "statistics": content["statistics"] | {"df_denominator": None, "filled": {}},
    }


_FROM_VERSION: dict[int, Callable[[Content], Content]] = {1: _from_format_1}


def in_current_format(content: Content) -> format_2.Model:
    """Return the parsed JSON of a saved model, migrated and checked against the current schema."""
    for version in range(content["format_version"], FORMAT_VERSION):
        content = _FROM_VERSION[version](content)
    return format_2.Model.model_validate(content)
