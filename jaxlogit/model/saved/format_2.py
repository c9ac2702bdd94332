"""Format 2 of `model.json`: what differs from format 1."""

from typing import Any

from jaxlogit.model.saved import format_1


class Model(format_1.Model):
    settings: dict[str, Any]
    """All of them, so that a change of a default does not change what a file means."""
