"""The public description of a likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from jax import Array


@dataclass(frozen=True)
class Parameter:
    """A parameter that is not a coefficient. `log_prob` receives it as a keyword argument."""

    name: str
    start: float | tuple[float, ...] = 0.0
    """The starting value. A tuple makes the parameter a vector."""
    constraint: Literal["positive", "unit", "ordered", "cutpoints"] | None = None
    """`unit` lies between 0 and 1, and `ordered` rises. `cutpoints` are ordered, lie between
    adjacent classes, start from the classes' shares, and take the place of the intercept."""


@dataclass(frozen=True)
class Likelihood:
    """A log-probability `log_prob(eta, y, **parameters, **columns)` and what it needs."""

    log_prob: Callable[..., Array]
    name: str = ""
    outcomes: Literal["binary", "classes", "ordered"] | None = "binary"
    """`y` is 0 or 1; or a class's number, the baseline 0; or a rank from 0; or any number."""
    per_class: bool = False
    """`eta` has one entry for each class but the baseline, all with the model's formula."""
    symmetric: bool = False
    """With `per_class`, the first class has an entry too. Only a penalty identifies such a model."""
    predictors: tuple[str, ...] = ()
    """Further entries of `eta`, each with a formula of its own."""
    parameters: tuple[Parameter, ...] = ()
    columns: tuple[str, ...] = ()
    """Keywords for further row data, filled in order from the model's `columns`."""
    intercept: bool = True
    start: Callable[[Any], Any] | None = None
    """Gives the starting intercepts from the classes' shares. They are zero without it."""
    grouped: bool = False
    """`log_prob(eta, y, present, ...)` is of a whole group: its arguments have a leading axis of
    members, and `present` is false for padding. It may take `most_events`, a Python integer."""
    relative: bool = False
    """Only the differences of `eta` within a group matter."""
    log_odds: bool = False
    """Slopes are log odds ratios."""
    margins: Callable[..., Array] | None = None
    """Linear functions of `eta` and the parameters, such that the probability rises with each and
    tends to 1 as all grow. Giving them declares the likelihood concave, and lets separation be
    decided exactly."""

    def __post_init__(self) -> None:
        # The record is a key of the compile cache, so it has to be hashable.
        for name in ("predictors", "parameters", "columns"):
            value = getattr(self, name)
            single = isinstance(value, str | Parameter)
            object.__setattr__(self, name, (value,) if single else tuple(value))
        if not self.name:
            object.__setattr__(self, "name", getattr(self.log_prob, "__name__", "custom"))

    def __call__(self, eta: Array, y: Array, *args: Any, **keywords: Any) -> Array:
        return self.log_prob(eta, y, *args, **keywords)
