"""The absorbed factors of a model that has some. Each list has an entry for each level."""

from jaxlogit.model.saved.format_1 import Numbers, Part
from jaxlogit.model.saved.parts.levels import Levels


class Factor(Part):
    levels: Levels
    effects: Numbers
    average: float
    shift: Numbers | None
    aliasing: Numbers | None
    """By level, and then by direction of the model's null space."""
    direction: Numbers | None


class Counts(Part):
    factor: str
    fitted: int
    dropped: int
    dropped_rows: int
