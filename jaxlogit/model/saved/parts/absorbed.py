"""The absorbed factors of a model that has some. Each list has an entry for each level."""

from jaxlogit.model.saved.format_1 import Numbers, Part


class Column(Part):
    texts: list[str] | None
    whole_numbers: list[int] | None
    """Where the column held those. A float could not tell long ones apart."""
    numbers: Numbers | None


class Factor(Part):
    columns: list[Column]
    pairs: list[list[int]]
    """Of an interaction: for each column after the first, the combinations so far."""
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
