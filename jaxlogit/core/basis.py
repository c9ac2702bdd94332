"""The coordinates that solvers work in, and the way back to the user's columns.

A solver's vector is laid out as `ParameterLayout` says.
Its columns are the user's, centred and scaled. A column that is nearly a combination of earlier
ones is replaced by what is left of it, so that no digits are lost in X'WX.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.chunks import ColumnTransform
from jaxlogit.core.terms import Arguments
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.layout import ParameterLayout, layout_of


@dataclass(frozen=True, eq=False)
class Basis:
    """A triangular change of columns."""

    family: Family
    dense_positions: Array
    centre: Array
    """Of every column; zero for those that are not dense."""
    scale: Array
    """A typical size of each column, which leans towards its large values."""
    replaced: Array
    combinations: Array
    """What stands in for each replaced column, on the centred ones: (width, replaced)."""

    @classmethod
    def centred(cls, family: Family, width: int, positions: Array, centres: Array) -> "Basis":
        centre = np.zeros(width)
        centre[positions] = centres
        return cls(family, positions, centre, np.ones(width), positions[:0], np.zeros((width, 0)))

    @property
    def width(self) -> int:
        return len(self.centre)

    @cached_property
    def layout(self) -> ParameterLayout:
        return layout_of(self.family, self.width)

    @property
    def size(self) -> int:
        return self.layout.size

    @cached_property
    def kernel_layout(self) -> ParameterLayout:
        return layout_of(self.family, self.kernel_width)

    @property
    def kernel_width(self) -> int:
        """Kernels see the replacements as further columns, after the stored ones."""
        return self.width + len(self.replaced)

    @cached_property
    def transform(self) -> ColumnTransform:
        added = np.arange(self.width, self.kernel_width)
        return ColumnTransform(
            self.centre[self.dense_positions],
            np.concatenate([[0], self.dense_positions, added]).astype(np.int32),
            self.combinations if len(added) else None,
        )

    @cached_property
    def kernel_columns(self) -> Array:
        columns = np.arange(self.width)
        columns[self.replaced] = np.arange(self.width, self.kernel_width)
        return columns

    @cached_property
    def kernel_index(self) -> Array:
        """Where each entry of a solver's vector lies in a kernel's."""
        layout, indices = self.kernel_layout, np.arange(self.kernel_layout.size)
        coefficients = layout.coefficients(indices)[:, self.kernel_columns]
        return self.layout.join(coefficients, layout.ancillary(indices))

    @cached_property
    def units(self) -> Array:
        """What each entry of a solver's vector is divided by to give a kernel's."""
        return self.layout.join(self.scale, 1.0)

    def arguments(self, theta: Array) -> Arguments:
        """Return a solver's vector, or several along a leading axis, as a kernel takes it."""
        layout, points = self.kernel_layout, theta.shape[:-1]
        flat, split = np.zeros((*points, layout.size)), layout.n_coefficients
        flat[..., self.kernel_index] = theta / self.units
        coefficients = flat[..., :split].reshape(*points, -1, self.kernel_width).mT.copy()
        return Arguments(coefficients, flat[..., split:] if self.family.n_ancillary else None)

    def with_replacements(self, columns: Array, combinations: Array) -> "Basis":
        """Replace `columns` by `combinations` of this basis's own unscaled columns."""
        kept = ~np.isin(self.replaced, columns)
        stacked = np.hstack([self.combinations[:, kept], self._on_centred(combinations[None])[0]])
        return replace(self, replaced=np.r_[self.replaced[kept], columns], combinations=stacked)

    def _on_centred(self, coefficients: Array) -> Array:
        if not len(self.replaced):
            return coefficients
        result = coefficients.copy()
        result[:, self.replaced] = 0.0
        return result + self.combinations @ coefficients[:, self.replaced]

    def on_user_columns(self, combinations: Array) -> Array:
        """Return combinations of the unscaled columns, (any, width, any), as ones of the user's."""
        result = self._on_centred(combinations).copy(order="K")
        result[:, 0] -= self.centre @ result
        return result

    def to_user(self, theta: Array) -> Array:
        """Return vectors, along the first axis, as coefficients of the user's columns."""
        result = theta.reshape(self.size, -1) / self.units[:, None]
        coefficients = self.layout.coefficients(result)
        coefficients[:] = self.on_user_columns(coefficients)
        self.layout.absorb_intercept(result)
        return result.reshape(theta.shape)

    def from_user(self, estimates: Array) -> Array:
        """Return the solver's vector for the user's coefficients: the inverse of `to_user`."""
        result = estimates.copy()
        coefficients = self.layout.coefficients(result)
        coefficients[:, 0] += coefficients @ self.centre
        if len(self.replaced):
            own = np.linalg.solve(
                self.combinations[self.replaced], coefficients[:, self.replaced].T
            )
            coefficients -= (self.combinations @ own).T
            coefficients[:, self.replaced] = own.T
        self.layout.absorb_intercept(result)
        return result * self.units
