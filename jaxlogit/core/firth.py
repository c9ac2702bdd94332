"""The likelihood under Firth's penalty."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from jaxlogit.arrays import Array
from jaxlogit.core import terms
from jaxlogit.core.job import Order
from jaxlogit.core.objective import NegativeLogLikelihood, Point

# Below this many multiply-adds a Hessian, two more kernels take far longer to compile than they save.
_WORTH_SHARING = 2e4
_MOST_POINTS = 32
# A shared pass turns categories into dense columns, which pays up to about this many.
_MOST_SPELT_OUT = 60
_MOST_CELLS = 2**19


@dataclass(frozen=True, eq=False)
class Firth:
    """The negative log-likelihood less half the log determinant of the information.

    Its Hessian is the information alone, which leaves out the penalty's own curvature.
    """

    inner: NegativeLogLikelihood
    hessian_cost = 0.0
    true_hessian = False

    @property
    def unit(self) -> float:
        return self.inner.unit

    @property
    def points_at_once(self) -> int:
        """How many points should share a pass, in which they share the products of columns."""
        rows, size = self.inner.rows, len(self.inner.free)
        most = min(_MOST_POINTS, _MOST_CELLS // self.inner.basis.size**2, 8 * -(-size // 8))
        coded = self.inner.basis.kernel_width - len(self.inner.basis.transform.positions)
        worth = rows.placement.on_cpu and coded <= _MOST_SPELT_OUT and most >= 8
        return most if worth and rows.n_rows * size**2 >= _WORTH_SHARING else 1

    def __call__(self, theta: Array, order: Order) -> Point:
        return self._points(theta)[0]

    def at_each(self, thetas: list[Array]) -> list[Point]:
        """Return the objective at no more than `points_at_once` points."""
        spare = self.points_at_once - len(thetas)
        if 5 * len(thetas) <= spare or len(thetas) == 1:
            return [self(theta, Order.EXACT) for theta in thetas]
        return self._points(np.array(thetas + thetas[:1] * spare))[: len(thetas)]

    def _points(self, theta: Array) -> list[Point]:
        inner, size = self.inner, theta.shape[-1]
        sums = inner.total(terms.log_likelihood, inner.arguments(theta), Order.EXACT)
        assert sums.matrix is not None
        count, identity = np.size(sums.value), np.eye(size)
        hessians = sums.matrix.reshape(count, size, size)
        inverses, pivots = np.zeros_like(hessians), np.full((count, size), np.nan)
        for point, hessian in enumerate(hessians):
            factor, failed = lapack.dpotrf(hessian, lower=True)
            if not failed:
                inverses[point] = lapack.dpotrs(factor, identity, lower=True)[0]
                pivots[point] = factor.diagonal()
        if np.isnan(pivots).all():  # a line search often overshoots, and needs no gradient there
            return [Point(np.inf, np.zeros(size), hessian) for hessian in hessians]
        arguments = inner.arguments(theta, inverses.reshape(sums.matrix.shape))
        penalty_gradient = inner.total(terms.jeffreys, arguments, Order.GRADIENT).vector
        gradients = -(sums.vector + penalty_gradient).reshape(count, size)
        penalties = -np.log(pivots).sum(1)
        values = penalties - sums.value
        values[~(np.isfinite(values) & np.isfinite(gradients).all(axis=1))] = np.inf
        return [
            Point(value, gradient, hessian, penalty=penalty)
            for value, gradient, hessian, penalty in zip(
                values.tolist(), gradients, hessians, penalties.tolist(), strict=True
            )
        ]
