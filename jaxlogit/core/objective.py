"""Objectives: what a solver minimises, over the entries of the vector that are free."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core import terms
from jaxlogit.core.basis import Basis
from jaxlogit.core.job import Order, TermsOfRows
from jaxlogit.core.kernels import Sums, sum_terms
from jaxlogit.core.rows import Rows
from jaxlogit.core.terms import Arguments

# Up to this many multiply-adds, a Hessian costs little more than the call itself.
_TRIVIAL_WORK = 2e7
# Below this many, float32 saves less time than a further kernel takes to compile.
_WORTH_FLOAT32 = 2e10


class Point(NamedTuple):
    """An objective's value and derivatives. The value is infinite where it is not defined."""

    value: float
    gradient: Array
    hessian: Array | None
    reach: Array | None = None
    """A bound on how far a unit change in each entry moves any row's predictor."""
    penalty: float = 0.0
    """The part of `value` that is not the negative log-likelihood."""


class Objective(Protocol):
    def __call__(self, theta: Array, order: Order) -> Point: ...

    @property
    def hessian_cost(self) -> float:
        """The price of a rough Hessian, in passes that give the gradient; 0 if it is trivial."""

    @property
    def unit(self) -> float:
        """The weight of an ordinary row, which sets what a small change in the value is."""

    @property
    def true_hessian(self) -> bool:
        """False if the Hessian that it returns only approximates the objective's own."""


@dataclass(frozen=True, eq=False)
class NegativeLogLikelihood:
    """The sum over rows, as a function of the entries `free` of the vector `held`."""

    rows: Rows
    basis: Basis
    free: Array
    held: Array
    unit: float = 1.0
    true_hessian = True

    @cached_property
    def _index(self) -> Array:
        return self.basis.kernel_index[self.free]

    @cached_property
    def _columns(self) -> Array:
        """Each free entry's column in the kernel. That of an ancillary parameter is the constant."""
        return self.basis.kernel_layout.column[self._index]

    @cached_property
    def _units(self) -> Array:
        return self.basis.units[self.free]

    @cached_property
    def _work(self) -> tuple[float, float]:
        """A row's work for the gradient and for the Hessian, in multiply-adds of a matrix product.

        Reading a cell or scattering one costs many of those.
        """
        k, n_slots = self.basis.family.n_predictors, self.rows.n_slots
        n_dense, pairs = len(self.basis.transform.positions), k * (k + 1) / 2
        gradient = 20 * n_dense + k * (300 + 2 * n_dense + 60 * n_slots)
        return gradient, pairs * (
            0.4 * n_dense**2 + 10 * n_dense * (1 + 2 * n_slots) + 50 * n_slots**2
        )

    @cached_property
    def hessian_cost(self) -> float:
        (gradient, hessian), n_free = self._work, len(self.free)
        if self.rows.n_rows * hessian < _TRIVIAL_WORK and n_free < 200:
            return 0.0
        factoring = n_free**2 * (n_free / 3 + 400) / self.rows.n_rows
        return (hessian + 50 * len(self.basis.transform.positions) + factoring) / gradient

    def whole(self, theta: Array) -> Array:
        """Return the whole vector, with `theta` in its free entries."""
        whole = np.empty((*theta.shape[:-1], len(self.held)))
        whole[:], whole[..., self.free] = self.held, theta
        return whole

    def arguments(self, theta: Array, covariance: Array | None = None) -> Arguments:
        """Return a kernel's arguments. `covariance` is over the free entries."""
        arguments = self.basis.arguments(self.whole(theta))
        if covariance is None:
            return arguments
        index, size = self._index, self.basis.kernel_layout.size
        in_kernel = np.zeros((*theta.shape[:-1], size, size))
        in_kernel[..., index[:, None], index] = covariance / (self._units[:, None] * self._units)
        return arguments._replace(covariance=in_kernel)

    def restrict(self, vectors: Array) -> Array:
        """Return a kernel's vectors, along the last axis, in the free entries."""
        return vectors[..., self._index] / self._units

    def total(self, of: TermsOfRows, arguments: Arguments, order: Order) -> Sums:
        """Return a sum over rows, in the free entries."""
        basis = self.basis
        sums = sum_terms(self.rows, of, basis.family, basis.transform, arguments, order)
        matrix = sums.matrix
        if matrix is not None:
            if matrix.shape[-1] != len(self._index) or len(basis.replaced):
                matrix = matrix[..., self._index[:, None], self._index]
            matrix = np.divide(matrix, self._units, out=matrix if matrix.flags.writeable else None)
            matrix /= self._units[:, None]
        return sums._replace(vector=self.restrict(sums.vector), matrix=matrix)

    def __call__(self, theta: Array, order: Order) -> Point:
        if order == Order.ROUGH and self.rows.n_rows * self._work[1] < _WORTH_FLOAT32:
            order = Order.EXACT
        sums = self.total(terms.log_likelihood, self.arguments(theta), order)
        defined = np.isfinite(sums.value) and np.isfinite(sums.vector).all()
        reach = None
        if sums.fourth_powers is not None:
            # The fourth root of a sum of fourth powers is at least the largest of them.
            largest = (sums.fourth_powers[self._columns] / self.unit) ** 0.25
            reach = np.maximum(largest / self._units, 1.0)
        return Point(-sums.value if defined else np.inf, -sums.vector, sums.matrix, reach)


@dataclass(frozen=True, eq=False)
class Ridged:
    """An objective plus half of `strengths` times the squared entries."""

    inner: Objective
    strengths: Array

    @property
    def hessian_cost(self) -> float:
        return self.inner.hessian_cost

    @property
    def unit(self) -> float:
        return self.inner.unit

    @property
    def true_hessian(self) -> bool:
        return self.inner.true_hessian

    def __call__(self, theta: Array, order: Order) -> Point:
        point, pull = self.inner(theta, order), self.strengths * theta
        penalty = 0.5 * float(pull @ theta)
        if point.hessian is not None:
            point.hessian[np.diag_indices(len(theta))] += self.strengths
        return point._replace(
            value=point.value + penalty,
            gradient=point.gradient + pull,
            penalty=point.penalty + penalty,
        )
