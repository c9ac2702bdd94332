"""The public description of a likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from jax import Array

from jaxlogit.errors import InputError

KEY = "model.likelihood"
# A parameter stays this far inside its limits, where logarithms of it are still finite.
_INSIDE = 1e-10
_LIMITS = {"positive": (_INSIDE, np.inf), "unit": (_INSIDE, 1 - _INSIDE)}


@dataclass(frozen=True)
class Parameter:
    """A parameter that is not a coefficient. `log_prob` receives it as a keyword argument."""

    name: str
    start: float | tuple[float, ...] | None = None
    """The starting value: by default 0, or 1 if `positive`, or 0.1 if `unit`. A tuple makes the
    parameter a vector."""
    constraint: Literal["positive", "unit", "ordered", "cutpoints"] | None = None
    """`unit` lies between 0 and 1, and `ordered` rises. `cutpoints` are ordered, lie between
    adjacent classes, start from the classes' shares, and take the place of the intercept."""

    def __post_init__(self) -> None:
        if self.constraint not in (None, "positive", "unit", "ordered", "cutpoints"):
            raise InputError(
                f"the constraint of {self.name!r} is 'positive', 'unit', 'ordered' or 'cutpoints', "
                f"not {self.constraint!r}.",
                KEY,
            )
        usual = {"positive": 1.0, "unit": 0.1}.get(self.constraint or "", 0.0)
        start = np.asarray(usual if self.start is None else self.start, float)
        object.__setattr__(self, "start", tuple(start.tolist()) if start.ndim else float(start))
        values, (low, high) = start.ravel(), self.limits
        rising = start.ndim and all(a < b for a, b in pairwise(values))
        if ((values < low) | (values > high)).any() or (
            self.constraint == "ordered" and not rising
        ):
            raise InputError(
                f"the start of {self.name!r}, {self.start}, is not strictly within its constraint "
                f"{self.constraint!r}. Give one that is.",
                KEY,
            )

    @property
    def is_vector(self) -> bool:
        return isinstance(self.start, tuple) or self.constraint == "cutpoints"

    @property
    def limits(self) -> tuple[float, float]:
        return _LIMITS.get(self.constraint or "", (-np.inf, np.inf))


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
    domain: tuple[float, float] = (-30.0, 30.0)
    """The values of the model's own predictors at which the conformance check tries it."""

    def __post_init__(self) -> None:
        # The record is a key of the compile cache, so it has to be hashable.
        for name in ("predictors", "parameters", "columns", "domain"):
            value = getattr(self, name)
            single = isinstance(value, str | Parameter)
            object.__setattr__(self, name, (value,) if single else tuple(value))
        named = (Parameter(p) if isinstance(p, str) else p for p in self.parameters)
        object.__setattr__(self, "parameters", tuple(named))
        if self.outcomes not in ("binary", "classes", "ordered", None):
            raise InputError(
                f"`outcomes` is 'binary', 'classes', 'ordered' or None, not {self.outcomes!r}.", KEY
            )
        cutpoints = any(parameter.constraint == "cutpoints" for parameter in self.parameters)
        if self.outcomes is None and (self.per_class or cutpoints):
            raise InputError("`per_class` and cutpoints need an outcome of classes.", KEY)
        if self.relative and not self.grouped:
            raise InputError("`relative` applies only with `grouped=True`.", KEY)
        if cutpoints or self.relative:
            object.__setattr__(self, "intercept", False)
        if not self.name:
            object.__setattr__(self, "name", getattr(self.log_prob, "__name__", "custom"))

    def __call__(self, eta: Array, y: Array, *args: Any, **keywords: Any) -> Array:
        return self.log_prob(eta, y, *args, **keywords)
