"""A problem with random effects: the rows of an ordinary one, and the groups that they fall in."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.core.objective import Point
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.random.adapt import Parameters
from jaxlogit.estimation.random.coordinates import RandomBasis
from jaxlogit.estimation.random.grouping import Grouping
from jaxlogit.estimation.random.laplace import Laplace
from jaxlogit.estimation.random.latent import LatentLikelihood, LatentProblem, field_values
from jaxlogit.estimation.random.quadrature import Integral, Quadrature

Integrator = Quadrature | Laplace
_UNDEFINED = -1e90


@dataclass(frozen=True, eq=False)
class IntegratedLikelihood(LatentLikelihood):
    integrator: Integrator
    basis: RandomBasis
    linear: Array
    hessian_cost = 1.0

    def differentiated(self) -> Array:
        return np.concatenate([self.linear, self.basis.own, self.basis.means])

    def parameters(self, theta: Array) -> Parameters:
        return Parameters(self.basis, self.whole(theta), self.linear)

    def integral(self, theta: Array, order: int) -> Integral:
        with np.errstate(all="ignore"):  # a trial may land where the likelihood overflows
            return self.integrator(self.parameters(theta), order)

    def __call__(self, theta: Array, order: Order) -> Point:
        """A rough Hessian is definite, and costs little more than the gradient."""
        value, gradient, hessian, scores = self.integral(theta, 2 if order == Order.EXACT else 1)
        if hessian is None and scores is not None and order == Order.ROUGH:
            # The scores' covariance is the information (Berndt, Hall, Hall and Hausman, 1974).
            weights = self.integrator.weights
            deviations = scores - gradient / weights.sum()
            hessian = -(deviations.T * weights) @ deviations
            # Scores vanish with a variance, but its curvature keeps about this size.
            own = len(self.linear) + np.arange(len(self.basis.own))
            hessian[own, own] -= np.sqrt(weights.sum() * self.unit)
        defined = value > _UNDEFINED and np.isfinite(gradient).all()
        if hessian is not None and order != Order.GRADIENT:
            hessian = -hessian[np.ix_(self.index, self.index)]
        else:
            hessian = None
        reach = np.ones(len(theta)) if order == Order.EXACT else None
        return Point(-value if defined else np.inf, -gradient[self.index], hessian, reach)


@dataclass(frozen=True, eq=False)
class RandomProblem(LatentProblem):
    basis: RandomBasis
    grouping: Grouping = field(kw_only=True)
    points: int | None = field(kw_only=True)
    """As the settings ask: 1 for Laplace's approximation, and None to choose them."""
    integrator: Integrator | None = field(default=None, kw_only=True)
    """That of the fit, once there is one."""
    linear: Array | None = field(default=None, kw_only=True)
    """The fixed parameters that the integrator has columns for."""

    held: Array = field(default_factory=lambda: np.zeros(0, int), kw_only=True)
    """Entries of the triangular factor that are held at zero."""

    @classmethod
    def of(cls, fixed: Problem, grouping: Grouping, points: int | None) -> "RandomProblem":
        values = field_values(fixed, Problem)
        values["basis"] = RandomBasis.of(fixed.basis, grouping.effects, grouping.moments)
        return cls(**values, fixed=fixed, grouping=grouping, points=points)

    def in_whole(self, plain: Array, others: float) -> Array:
        return np.append(plain, np.full(len(self.basis.own), others))

    def of_units(self, values: Array, what: str) -> Array:
        return self.grouping.of_clusters(values, what)

    @cached_property
    def start(self) -> Array:
        return self.basis.starting(self.fixed.start)

    def objective(self, free: Array, held: Array) -> IntegratedLikelihood:  # type: ignore[override]
        assert self.integrator is not None and self.linear is not None
        own = self.integrator.for_own_use(self.grouping.cluster_weights(self.multiplicity))
        return IntegratedLikelihood(
            own,
            self.basis,
            self.linear,
            free=free,
            held=held,
            regulariser=self.regulariser,
            unit=self.unit,
        )

    def restricted(self, used: Array) -> "RandomProblem":
        return self.of(self.fixed.restricted(used), self.grouping, self.points)

    def without(self, effect: int) -> "RandomProblem":
        """Return the problem in which one effect does not vary."""
        moments, alone = self.grouping.moments, np.arange(len(self.basis.effects)) == effect
        grouping = replace(self.grouping, moments=moments * (alone == alone[:, None]))
        smaller = self.of(self.fixed, grouping, self.points)
        return replace(
            smaller, held=self.basis.own[alone[np.array(self.basis.entries)].any(axis=0)]
        )

    def unit_scores(self, free: Array, theta: Array) -> Array:
        objective = self.objective(free, theta)
        scores = objective.integral(theta[free], 1).scores
        assert scores is not None
        return scores[:, objective.index] * objective.integrator.weights[:, None]
