"""Brings a saved model of any released format to the current one, a version at a time."""

from collections.abc import Callable
from typing import Any

from jaxlogit.model.saved import format_1, format_2

FORMAT_VERSION = 2
Content = dict[str, Any]


def _whole_settings_of_format_1(given: Content) -> Content:
    settings: Content = {"split": None, "report": True} | given
    for section, defaults in format_1.DEFAULT_SETTINGS.items():
        settings[section] = defaults | given.get(section, {})
    if penalty := settings["model"]["penalty"]:
        settings["model"]["penalty"] = format_1.DEFAULT_PENALTY | penalty
    settings["encodings"] = {
        name: format_1.DEFAULT_ENCODING | chosen
        for name, chosen in given.get("encodings", {}).items()
    }
    return settings


def _from_format_1(content: Content) -> Content:
    old = format_1.Model.model_validate(content)
    return content | {"settings": _whole_settings_of_format_1(old.settings)}


_FROM_VERSION: dict[int, Callable[[Content], Content]] = {1: _from_format_1}


def in_current_format(content: Content) -> format_2.Model:
    """Return the parsed JSON of a saved model, migrated and checked against the current schema."""
    for version in range(content["format_version"], FORMAT_VERSION):
        content = _FROM_VERSION[version](content)
    return format_2.Model.model_validate(content)
