"""What every solver returns."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from jaxlogit.arrays import Array
from jaxlogit.core.objective import Point


class Status(Enum):
    CONVERGED = auto()
    DIVERGING = auto()
    """The objective is flat while the estimates keep moving, or it has no single optimum."""
    OUT_OF_ITERATIONS = auto()
    STALLED = auto()
    """No step along the chosen direction lowers the value."""
    UNDEFINED = auto()
    """The objective is not finite at the start."""


class Iteration(NamedTuple):
    """One line of a solver's trace."""

    objective: float
    step: float
    solver: str = "newton"


@dataclass(frozen=True, eq=False)
class Result:
    status: Status
    theta: Array
    point: Point
    """The last evaluation. After convergence its value is that at `theta`."""
    step: Array
    """The step that the solver took last, or would take next."""
    trace: list[Iteration]
    singular: bool = False
    """The last Hessian was not safely positive definite."""
