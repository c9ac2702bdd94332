"""The levels of an absorbed or a grouping factor."""

from jaxlogit.model.saved.format_1 import Numbers, Part


class Column(Part):
    texts: list[str] | None
    whole_numbers: list[int] | None
    """Where the column held those. A float could not tell long ones apart."""
    numbers: Numbers | None


class Levels(Part):
    columns: list[Column]
    pairs: list[list[int]]
    """Of an interaction: for each column after the first, the combinations so far."""
