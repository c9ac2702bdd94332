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
    """An ancillary parameter: one that is not a coefficient, such as a dispersion or a cutpoint.

    Parameters
    ----------
    name : the keyword by which `log_prob` receives it, and its name among the estimates.
    start : the starting value: by default 0, or 1 if `positive`, or 0.1 if `unit`. A tuple
        makes the parameter a vector.
    constraint : `positive`, `unit` for between 0 and 1, `ordered` for a rising vector, or
        `cutpoints`. Cutpoints are ordered, lie between adjacent classes, start from the
        classes' proportions, and take the place of the intercept.

    Examples
    --------
    >>> dispersion = Parameter("dispersion", start=2.0, constraint="positive")
    """

    name: str
    start: float | tuple[float, ...] | None = None
    constraint: Literal["positive", "unit", "ordered", "cutpoints"] | None = None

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
        outside = ((values < low) | (values > high)).any()
        rising = start.ndim > 0 and all(a < b for a, b in pairwise(values))
        if outside or (self.constraint == "ordered" and not rising):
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
    """A model of the outcome, given as the log-probability of one row or of one group.

    Parameters
    ----------
    log_prob : a JAX function `log_prob(eta, y, **parameters, **columns)`, where `eta` is the
        vector of a row's linear predictors. It returns one number.
    name : what summaries call the model. The default is the function's name.
    outcomes : what `y` is: 0 or 1 if `binary`; a class's number, with the baseline 0, if
        `classes`; a rank from 0 if `ordered`; the number in the data if None.
    per_class : `eta` has one entry for each class but the baseline, all with the model's formula.
    symmetric : with `per_class`, the first class has an entry too. Only a penalty identifies
        such a model.
    predictors : the names of further entries of `eta`, each with a formula of its own.
    parameters : the `Parameter`s that are not coefficients.
    columns : the keywords by which `log_prob` receives further row data.
    intercept : whether the model's own formula has one.
    start : a function from the classes' proportions to the starting intercepts, which are
        otherwise zero.
    grouped : the call is `log_prob(eta, y, present, ...)` for a whole group. Its arguments have
        a leading axis of members, and `present` is false for padding. It may take
        `most_events`, a Python integer that no group's number of events exceeds.
    relative : only the differences of `eta` within a group matter.
    log_odds : slopes are log odds ratios, so odds ratios are reported.
    margins : linear functions of `eta` and the parameters, such that the probability rises with
        each and tends to 1 as all grow. Giving them declares the likelihood concave, and lets
        separation be decided exactly.
    domain : the least and the greatest value of `eta`. The conformance check stays inside them.

    Examples
    --------
    >>> def poisson(eta, y):
    ...     return y * eta[0] - jnp.exp(eta[0]) - jax.scipy.special.gammaln(y + 1)
    >>> counts = Likelihood(poisson, outcomes=None)
    >>> model = jl.fit("claims ~ age", frame, likelihood=counts)
    """

    log_prob: Callable[..., Array]
    name: str = ""
    outcomes: Literal["binary", "classes", "ordered"] | None = "binary"
    per_class: bool = False
    symmetric: bool = False
    predictors: tuple[str, ...] = ()
    parameters: tuple[Parameter, ...] = ()
    columns: tuple[str, ...] = ()
    intercept: bool = True
    start: Callable[[Any], Any] | None = None
    grouped: bool = False
    relative: bool = False
    log_odds: bool = False
    margins: Callable[..., Array] | None = None
    domain: tuple[float, float] = (-30.0, 30.0)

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
        if len(self.domain) != 2 or not self.domain[0] < self.domain[1]:
            raise InputError(
                f"`domain` is the least and then the greatest value of `eta`, not {self.domain}.",
                KEY,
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
