"""What the problems of random effects and of latent classes share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.random.points import summed_by
from jaxlogit.solvers.proximal import Regulariser


def field_values(instance: Any, kind: Any) -> dict[str, Any]:
    """Return what `instance` has as a dataclass of `kind`, for making one of a subclass."""
    return {item.name: getattr(instance, item.name) for item in fields(kind)}


@dataclass(frozen=True, eq=False, kw_only=True)
class LatentLikelihood(ABC):
    """A negative log-likelihood, as a function of the entries `free` of the vector `held`."""

    free: Array
    held: Array
    regulariser: Regulariser
    """The limits of the whole vector."""
    unit: float
    true_hessian = True

    @abstractmethod
    def differentiated(self) -> Array:
        """Return the whole vector's entries in the order in which their derivatives are computed."""

    @cached_property
    def index(self) -> Array:
        """Where each free entry lies among those."""
        listed, places = self.differentiated(), np.zeros(len(self.held), int)
        places[listed] = np.arange(len(listed))
        return places[self.free]

    def whole(self, theta: Array) -> Array:
        whole = self.held.copy()
        whole[self.free] = theta
        return whole


@dataclass(frozen=True, eq=False)
class LatentProblem(Problem):
    """The likelihood is a sum over independent units, each of which sums over what is unobserved.

    `rows` are those of `fixed`, and serve only for the start.
    """

    fixed: Problem = field(kw_only=True)
    """The plain model of the same rows. It shows what is aliased or separated."""

    @abstractmethod
    def in_whole(self, plain: Array, others: float) -> Array:
        """Return a whole vector that has the plain model's entries wherever they belong."""

    @abstractmethod
    def of_units(self, values: Array, what: str) -> Array:
        """Return the one value that the rows of each unit have, or refuse them as `what`."""

    @abstractmethod
    def unit_scores(self, free: Array, theta: Array) -> Array:
        """Return each unit's weighted score at the whole vector `theta`."""

    @property
    def is_convex(self) -> bool:
        return False

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        lower, upper = self.fixed.limits
        return self.in_whole(lower, -np.inf), self.in_whole(upper, np.inf)

    @cached_property
    def regulariser(self) -> Regulariser:
        # Only a likelihood's own parameters have limits, and solvers do not rescale those.
        lower, upper = self.limits
        return Regulariser.none(self.layout.size)._replace(lower=lower, upper=upper)

    def reweighted(self, multiplicity: Array) -> Self:
        fixed = self.fixed.reweighted(multiplicity)
        return replace(self, fixed=fixed, multiplicity=fixed.multiplicity)

    def cluster_scores(
        self, free: Array, theta: Array, clusters: Array | None, count: int
    ) -> Iterator[Array]:
        if clusters is None:
            clusters = np.concatenate(self.batches.collect(lambda batch: batch.clusters))
        yield summed_by(self.of_units(clusters, "clusters"), self.unit_scores(free, theta), count)

    def inside_limits(self, free: Array, theta: Array) -> Array:
        """Mark those of `free` that the whole vector `theta` has not brought to a limit."""
        return ~np.logical_or(*self.regulariser.take(free).touching(theta[free]))
