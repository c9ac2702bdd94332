"""The methods of a model that compute further inference."""

from jaxlogit.model.state import ModelState


class InferenceMethods(ModelState):
    """Effects, tests and diagnostics."""
