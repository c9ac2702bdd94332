"""How the training rows were spread over bins, as plain data. Later rows are compared with it."""

from typing import Literal, Self

from pydantic import ConfigDict, NonNegativeFloat, NonNegativeInt, model_validator

from jaxlogit.design.encodings import Learned


class Distribution(Learned):
    """The training rows' weight in each bin of one variable or score."""

    model_config = ConfigDict(allow_inf_nan=False)

    name: str
    kind: Literal["score", "number", "category"]
    key: str
    """The score's column, the column or factor that is a number, or the category's factor."""
    bins: list[str]
    counts: list[NonNegativeFloat]
    edges: list[float]
    """Of a score or a number: the upper edge of each bin but the highest. Missing values come last."""
    bin_of_level: list[NonNegativeInt]
    """Of a category: the bin of each level, then of an unseen one, then of a missing value."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        highest = max(self.bin_of_level) if self.kind == "category" else len(self.edges) + 1
        if not len(self.counts) == len(self.bins) > highest or self.edges != sorted(self.edges):
            raise ValueError(f"the reference counts of {self.name!r} do not match their bins")
        return self


class Reference(Learned):
    n_rows: NonNegativeInt
    """The rows that were counted: all the training rows, or a sample of very many."""
    distributions: list[Distribution]
