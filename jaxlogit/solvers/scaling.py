"""Preconditioners: changes of coordinates that even out curvature, for first-order solvers."""

from typing import Protocol

import numpy as np
from scipy.linalg import eigh, solve_triangular

from jaxlogit.arrays import Array
from jaxlogit.blas import one_thread
from jaxlogit.solvers.curvature import DenseCurvature
from jaxlogit.solvers.proximal import Regulariser

# Keeps a direction that is flat at the start, and may not stay so, from getting enormous steps.
_FLOOR = 1e-3


class Preconditioner(Protocol):
    def solve(self, gradient: Array) -> Array:
        """Apply about the inverse of the Hessian."""


class Scaling:
    """A matrix T such that T T' is about the inverse of `curvature`: a Hessian, or its diagonal.

    A parameter with a lasso penalty or a bound is only rescaled, so that it can stop on its own.
    """

    def __init__(self, curvature: Array, regulariser: Regulariser) -> None:
        is_matrix = curvature.ndim == 2
        diagonal = np.abs(curvature.diagonal() if is_matrix else curvature) + regulariser.l2
        self.sizes = np.sqrt(np.where(diagonal > 0, diagonal, max(diagonal.max(), 1e-300)))
        self.joint = np.flatnonzero(~regulariser.nonsmooth & (diagonal > 0) & is_matrix)
        if len(self.joint):
            block = curvature[np.ix_(self.joint, self.joint)] + np.diag(regulariser.l2[self.joint])
            factor = DenseCurvature(block)
            self.lower = np.tril(factor.lower)
            if factor.singular:
                floor = np.diag(_FLOOR * diagonal[self.joint])
                self.lower = np.linalg.cholesky(self.lower @ self.lower.T + floor)

    def _apply(self, vector: Array, trans: str) -> Array:
        result = vector / self.sizes
        if len(self.joint):
            result[self.joint] = solve_triangular(
                self.lower, vector[self.joint], trans, lower=True, check_finite=False
            )
        return result

    def of_gradient(self, gradient: Array) -> Array:
        """Return T'g, the gradient in the scaled coordinates."""
        return self._apply(gradient, "N")

    def to_step(self, update: Array) -> Array:
        """Return T u, the step that a move in the scaled coordinates stands for."""
        return self._apply(update, "T")

    def solve(self, gradient: Array) -> Array:
        return self.to_step(self.of_gradient(gradient))


class ClassScaling:
    """Inverts a multinomial's Hessian as it is with no slopes, without forming it.

    That Hessian is `between` the classes times the columns' `gram`, plus each column's `ridge`, and
    one pair of eigenvector bases makes both parts diagonal. Only the parameters `free` take part.
    """

    @one_thread()
    def __init__(self, between: Array, gram: Array, ridge: Array, free: Array) -> None:
        of_classes, self.classes = np.linalg.eigh(between)
        typical, diagonal = of_classes.mean(), gram.diagonal()
        ridge = ridge + 1e-6 * typical * np.where(diagonal > 0, diagonal, diagonal.max())
        ridged, self.columns = eigh(np.diag(ridge), typical * gram + np.diag(ridge))
        # All classes can shift alike at no cost. Treating that as any other move keeps steps out of it.
        of_classes = np.where(of_classes > 1e-9 * typical, of_classes, typical)
        self.curvatures, self.free = np.outer(of_classes / typical, 1 - ridged) + ridged, free

    def solve(self, gradient: Array) -> Array:
        whole = np.zeros(self.curvatures.shape)
        whole.ravel()[self.free] = gradient
        rotated = self.classes.T @ whole @ self.columns / self.curvatures
        return (self.classes @ rotated @ self.columns.T).ravel()[self.free]
