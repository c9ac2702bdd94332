"""The counts of training rows by bin, with which `evaluate` compares later rows."""

from typing import Literal

from jaxlogit.model.saved.format_1 import Part


class Distribution(Part):
    name: str
    kind: Literal["score", "number", "category"]
    key: str
    bins: list[str]
    counts: list[float]
    edges: list[float]
    bin_of_level: list[int]


class Reference(Part):
    n_rows: int
    distributions: list[Distribution]
