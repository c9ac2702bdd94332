"""A likelihood bound to an outcome, as a function of one flat vector for each row.

That vector, `z`, is the linear predictors followed by the parameters that are not coefficients.
"""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogit.likelihoods.record import Likelihood, Parameter

TRIALS = "(trials)"
"""The key, among a row's columns, of its number of trials."""


@dataclass(frozen=True)
class Family:
    """Everything about a likelihood that fixes the shapes in a compiled kernel."""

    likelihood: Likelihood
    n_classes: int = 2
    """0 where the outcome is a number."""
    trials: bool = False
    most_events: int = 1

    @cached_property
    def n_predictors(self) -> int:
        own = self.n_classes - (not self.likelihood.symmetric) if self.likelihood.per_class else 1
        return own + len(self.likelihood.predictors)

    @cached_property
    def parameter_slices(self) -> dict[Parameter, slice]:
        """Where each parameter lies among the extras."""
        slices, start = {}, 0
        for parameter in self.likelihood.parameters:
            cutpoints = parameter.constraint == "cutpoints"
            size = self.n_classes - 1 if cutpoints else np.size(parameter.start)
            slices[parameter] = slice(start, start + size)
            start += size
        return slices

    @cached_property
    def n_extras(self) -> int:
        return sum(part.stop - part.start for part in self.parameter_slices.values())

    @property
    def size(self) -> int:
        return self.n_predictors + self.n_extras

    @cached_property
    def cutpoints(self) -> slice | None:
        """The extras that stand in for the intercept."""
        parts = (s for p, s in self.parameter_slices.items() if p.constraint == "cutpoints")
        return next(parts, None)

    @property
    def concave(self) -> bool:
        return self.likelihood.margins is not None

    def parameters(self, extras: Any) -> dict[str, Any]:
        """Return the extras as keyword arguments."""
        return {
            p.name: extras[part] if np.ndim(p.start) or part == self.cutpoints else extras[part][0]
            for p, part in self.parameter_slices.items()
        }

    def start(self, shares: np.ndarray) -> np.ndarray:
        """Return the starting `z`, given the share of each class."""
        z = np.zeros(self.size)
        if self.likelihood.start is not None:
            z[: self.n_predictors] = self.likelihood.start(shares)
        for parameter, part in self.parameter_slices.items():
            below = np.cumsum(shares)[:-1]
            value = np.log(below / (1 - below)) if part == self.cutpoints else parameter.start
            z[self.n_predictors :][part] = value
        return z

    def row(self, z: Array, y: Array, columns: Mapping[str, Array]) -> Array:
        """Return one row's log-probability. Under trials it lacks the binomial coefficient."""
        eta, extras = z[: self.n_predictors], z[self.n_predictors :]
        keywords = self.parameters(extras) | {n: columns[n] for n in self.likelihood.columns}
        if not self.trials:
            return self.likelihood(eta, y, **keywords)
        event, other = (self.likelihood(eta, jnp.int32(value), **keywords) for value in (1, 0))
        return y * event + (columns[TRIALS] - y) * other

    def group(self, z: Array, y: Array, present: Array, columns: Mapping[str, Array]) -> Array:
        """Return one group's log-probability, for `z` of shape (members, size)."""
        keywords = self.parameters(z[0, self.n_predictors :]) | dict(columns)
        if "most_events" in inspect.signature(self.likelihood.log_prob).parameters:
            keywords["most_events"] = self.most_events
        return self.likelihood(z[:, : self.n_predictors], y, present, **keywords)

    @cached_property
    def contrasts(self) -> np.ndarray:
        """The margins of each class as a matrix on `z`, of shape (classes, margins, size)."""

        def margins(z: Array, y: Array) -> Array:
            assert self.likelihood.margins is not None
            extras = self.parameters(z[self.n_predictors :])
            return self.likelihood.margins(z[: self.n_predictors], y, **extras)

        jacobians = jax.jit(jax.vmap(jax.jacfwd(margins), (None, 0)))
        with jax.enable_x64():
            return np.asarray(jacobians(np.zeros(self.size), np.arange(self.n_classes)))
