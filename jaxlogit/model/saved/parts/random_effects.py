"""The part of format 2 that holds random effects. Arrays are flat, with the last axis fastest."""

from pydantic import Field

from jaxlogit.model.saved.format_1 import Numbers, Part


class Column(Part):
    levels: list[str]
    values: list[float] | None


class Shape(Part):
    """A posterior as weights on the points of an adaptive Gauss-Hermite rule."""

    points: int = Field(ge=3, le=1000)
    centres: Numbers
    slopes: Numbers
    roots: Numbers
    shares: Numbers


class Factor(Part):
    name: str
    columns: list[Column]
    combinations: list[int] | None
    parents: list[int] | None
    means: Numbers
    covariances: Numbers
    shape: Shape | None


class RandomEffects(Part):
    effects: list[tuple[int, int, int, int, int, int]]
    """Each one's factor, block, predictor and column, and a lognormal one's sign and fixed column."""
    spread: int = Field(ge=1, le=40)
    root: Numbers
    """The effects are this matrix times the standardised ones, which the posteriors are of."""
    factors: list[Factor]
