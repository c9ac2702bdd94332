"""The part of format 2 that holds random effects. Arrays are flat, with the last axis fastest."""

from pydantic import Field

from jaxlogit.model.saved.format_1 import Numbers, Part
from jaxlogit.model.saved.parts.levels import Levels


class Segments(Part):
    """The levels of `segments.by`, with each one's posterior probability of each segment."""

    levels: Levels
    posterior: Numbers


class Shape(Part):
    """A posterior as weights on the points of an adaptive Gauss-Hermite rule.

    It is the product of one-dimensional rules. From 15 points on, it lacks those that lie further from
    the centre than the last point on an axis.
    """

    points: int = Field(ge=3, le=1000)
    centres: Numbers
    slopes: Numbers
    roots: Numbers
    shares: Numbers


class Factor(Part):
    name: str
    levels: Levels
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
