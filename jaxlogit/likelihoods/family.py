"""A likelihood bound to an outcome, as a function of one flat vector for each row.

That vector, `z`, is the linear predictors followed by the ancillary parameters, which are those
that are not coefficients.
"""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogit.errors import InputError
from jaxlogit.likelihoods.latent.random_effects import RandomEffects
from jaxlogit.likelihoods.partial_odds import PartialOdds, folded
from jaxlogit.likelihoods.record import Likelihood, Parameter
from jaxlogit.likelihoods.responses import TRIALS, Response, response_of
from jaxlogit.likelihoods.units import Unit, unit_of


@dataclass(frozen=True)
class Family:
    """Everything about a likelihood that fixes the shapes in a compiled kernel."""

    likelihood: Likelihood
    n_classes: int = 2
    """0 where the outcome is a number."""
    trials: bool = False
    most_events: int = 1
    """An upper bound on the events of any group."""
    random: RandomEffects | None = None
    """Their parameters follow the likelihood's own, and `row` averages over them."""

    segments: int = 0
    """Latent classes. Each has all the plain predictors, and then come those of membership."""

    partial_odds: PartialOdds = None
    """Some terms vary by cutpoint, so a row has one more predictor for each cutpoint."""

    @cached_property
    def plain(self) -> "Family":
        """The family of a row whose random effects, or whose segment, are known."""
        return replace(self, random=None, segments=0) if self.is_latent else self

    @property
    def is_latent(self) -> bool:
        """Whether the likelihood sums over something unobserved that rows may share."""
        return bool(self.random or self.segments)

    @cached_property
    def segment_entries(self) -> np.ndarray:
        """The entries of `z` that are each segment's plain `z`: (segments, plain size)."""
        own = (
            np.arange(self.segments * self.plain.n_predictors),
            np.arange(self.n_predictors, self.size),
        )
        return np.hstack([part.reshape(self.segments, len(part) // self.segments) for part in own])

    @property
    def membership_entries(self) -> slice:
        return slice(self.n_predictors - self.segments + 1, self.n_predictors)

    @property
    def offset_entries(self) -> Any:
        return self.segment_entries[:, 0] if self.segments else 0

    @cached_property
    def response(self) -> Response:
        return response_of(self.likelihood, self.trials)

    @cached_property
    def unit(self) -> Unit:
        return unit_of(self.likelihood)

    @cached_property
    def n_predictors(self) -> int:
        if self.segments:
            return self.segments * (self.plain.n_predictors + 1) - 1
        own = self.n_classes if self.partial_odds else 1
        if self.likelihood.per_class:
            own = self.n_classes if self.likelihood.symmetric else self.n_classes - 1
        return own + len(self.likelihood.predictors)

    @cached_property
    def parameter_slices(self) -> dict[Parameter, slice]:
        """Where each parameter lies among the ancillary ones."""
        slices, start = {}, 0
        for parameter in self.likelihood.parameters:
            cutpoints = parameter.constraint == "cutpoints"
            size = self.n_classes - 1 if cutpoints else np.size(np.asarray(parameter.start))
            slices[parameter] = slice(start, start + size)
            start += size
        return slices

    @cached_property
    def n_ancillary(self) -> int:
        own = sum(part.stop - part.start for part in self.parameter_slices.values())
        return own * max(self.segments, 1) + (self.random.n_parameters if self.random else 0)

    @property
    def size(self) -> int:
        return self.n_predictors + self.n_ancillary

    @cached_property
    def cutpoints(self) -> slice | None:
        """The ancillary parameters that stand in for the intercept."""
        parts = (s for p, s in self.parameter_slices.items() if p.constraint == "cutpoints")
        return next(parts, None)

    @cached_property
    def replaces_intercept(self) -> bool:
        """Whether cutpoints stand in for the intercept, or conditioning on groups removes it."""
        return self.cutpoints is not None or self.likelihood.relative

    @property
    def concave(self) -> bool:
        return self.likelihood.margins is not None

    @cached_property
    def counts_events(self) -> bool:
        """Whether a grouped likelihood takes the keyword `most_events`."""
        return "most_events" in inspect.signature(self.likelihood.log_prob).parameters

    @cached_property
    def limits(self) -> np.ndarray:
        """The least and the greatest value of each ancillary parameter, as two rows."""
        limits = np.empty((2, self.n_ancillary))
        for parameter, part in self.parameter_slices.items():
            limits[:, part] = np.array(parameter.limits)[:, None]
        return limits

    def _in_order(self, value: Array, ancillary: Array) -> Array:
        """Return `value`, made impossible where ordered parameters do not rise.

        A line search then steps back. A concave likelihood is undefined there of itself.
        """
        for parameter, part in self.parameter_slices.items():
            if parameter.constraint in ("ordered", "cutpoints") and not self.concave:
                value = value + jnp.where((jnp.diff(ancillary[part]) > 0).all(), 0.0, -jnp.inf)
        return value

    def parameters(self, ancillary: Any) -> dict[str, Any]:
        """Return the ancillary parameters as keyword arguments."""
        return {
            p.name: ancillary[part] if p.is_vector else ancillary[part][0]
            for p, part in self.parameter_slices.items()
        }

    def start(self, proportions: np.ndarray) -> np.ndarray:
        """Return the starting `z`, given the proportion of each class."""
        z = np.zeros(self.size)
        if self.likelihood.start is not None:
            values = np.ravel(self.likelihood.start(proportions))
            own = self.n_predictors - len(self.likelihood.predictors)
            z[: self.n_predictors if len(values) > own else own] = values
        for parameter, part in self.parameter_slices.items():
            below = np.cumsum(proportions)[:-1]
            value = np.log(below / (1 - below)) if part == self.cutpoints else parameter.start
            z[self.n_predictors :][part] = value
        return z

    def start_information(self, proportions: np.ndarray) -> np.ndarray:
        """Return about what a row tells of the predictors at the start, as it would in a logit."""
        k = self.n_predictors
        if not len(proportions):
            return np.eye(k) / 4
        information = np.eye(k) * (proportions * (1 - proportions)).mean()
        if self.likelihood.per_class:
            own = proportions[len(proportions) - (k - len(self.likelihood.predictors)) :]
            information[: len(own), : len(own)] = np.diag(own) - np.outer(own, own)
        return information

    def row(self, z: Array, y: Array, columns: Mapping[str, Array]) -> Array:
        """Return one row's log-probability. Under trials it lacks the binomial coefficient."""
        if self.partial_odds:
            z = folded(z, self.n_predictors, self.cutpoints, self.partial_odds)
            return replace(self, partial_odds=None).row(z, y, columns)
        eta, ancillary = z[: self.n_predictors], z[self.n_predictors :]
        if self.segments:
            each = jax.vmap(lambda own: self.plain.row(own, y, columns))(z[self.segment_entries])
            priors = jax.nn.log_softmax(jnp.pad(z[self.membership_entries], (1, 0)))
            return jax.nn.logsumexp(each + priors)
        if self.random:
            plain, own = self.plain, z[self.n_predictors : self.plain.size]
            return self.random.averaged(
                lambda eta: plain.row(jnp.concatenate([eta, own]), y, columns), eta, z[plain.size :]
            )
        keywords = self.parameters(ancillary) | {n: columns[n] for n in self.likelihood.columns}
        if self.likelihood.grouped:  # on its own, a row is a group of one
            alone = jax.tree.map(lambda value: value[None], (z, y, jnp.array(True), dict(columns)))
            return self.group(*alone)
        if not self.trials:
            return self._in_order(self.likelihood(eta, y, **keywords), ancillary)
        event, other = (self.likelihood(eta, jnp.int32(value), **keywords) for value in (1, 0))
        return self._in_order(y * event + (columns[TRIALS] - y) * other, ancillary)

    def group(self, z: Array, y: Array, present: Array, columns: Mapping[str, Array]) -> Array:
        """Return one group's log-probability, for `z` of shape (members, size)."""
        eta, ancillary = z[:, : self.n_predictors], z[0, self.n_predictors :]
        keywords = self.parameters(ancillary) | {n: columns[n] for n in self.likelihood.columns}
        if self.counts_events:
            keywords["most_events"] = self.most_events_among(len(y))
        return self._in_order(self.likelihood(eta, y, present, **keywords), ancillary)

    def require_row_probabilities(self, wanted: str, key: str | None = None) -> None:
        """Refuse a result that is made of single rows' class probabilities, if there are none."""
        self.unit.require_row_probabilities(wanted, key)
        self.response.require_classes(wanted, key)

    def most_events_among(self, n_members: int) -> int:
        """Return a bound on a group's events, which keeps small groups cheap beside a large one."""
        return min(self.most_events, n_members)

    def with_most_events(self, count: int) -> "Family":
        """Return the family for groups of up to `count` events. Few sizes are ever compiled."""
        if self.counts_events:
            return replace(self, most_events=1 << max(0, count - 1).bit_length())
        if self.likelihood.relative and count > 1:
            raise InputError(
                f"a group has {count} events, and the likelihood {self.likelihood.name!r} takes one "
                "in each. Correct the groups, or give it the keyword `most_events`.",
                "model.group",
            )
        return self

    @cached_property
    def contrasts(self) -> np.ndarray:
        """The margins of each class as a matrix on `z`, of shape (classes, margins, size)."""
        return _contrasts(self)


@lru_cache(maxsize=64)  # each fit makes a new, equal Family, and this compiles
def _contrasts(family: Family) -> np.ndarray:
    def margins(z: Array, y: Array) -> Array:
        assert family.likelihood.margins is not None
        k = family.n_predictors
        if family.partial_odds:
            z, k = folded(z, k, family.cutpoints, "fitting"), 1
        return family.likelihood.margins(z[:k], y, **family.parameters(z[k:]))

    jacobians = jax.jit(jax.vmap(jax.jacfwd(margins), (None, 0)))
    with jax.enable_x64():
        return np.asarray(jacobians(np.zeros(family.size), np.arange(family.n_classes)))
