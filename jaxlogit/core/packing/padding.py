"""Gives small designs one of a few shapes, so that a new formula compiles no new kernel.

A small fit takes milliseconds, and a compilation a good part of a second. So its indicators are
spelt out as dense columns, and columns of zeros are added up to a standard width.
"""

from dataclasses import dataclass

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.chunks import ColumnTransform
from jaxlogit.core.terms import Arguments
from jaxlogit.design.matrix import Design

WIDTHS = (16, 24, 32, 48, 64, 96, 128)
MOST_ROWS = 2**13
# A Hessian of this many multiply-adds takes about a millisecond.
_MOST_WORK = 2e7
# Below this many the zeros cost less than the call, so even a narrow design gets the usual width.
_SLIGHT_WORK, _USUAL_WIDTH = 3e6, 32


@dataclass(frozen=True, eq=False)
class Padding:
    """The columns of zeros come last in a kernel's vectors, after any combinations of columns."""

    width: int
    n_spare: int
    dense_positions: Array
    has_only_indicators: bool
    """No column that is spelt out has other values than 0 and 1."""

    @classmethod
    def of(cls, design: Design, n_rows: int, n_predictors: int) -> "Padding | None":
        """Return None unless the fit is small enough for the zeros to cost next to nothing."""
        products = n_rows * n_predictors * (n_predictors + 1) / 2  # for each pair of columns
        least = _USUAL_WIDTH if products * _USUAL_WIDTH**2 <= _SLIGHT_WORK else 0
        padded = next((width for width in WIDTHS if width >= max(design.width, least)), None)
        if padded is None or n_rows > MOST_ROWS or not isinstance(design.dense, list | np.ndarray):
            return None
        if products * padded**2 > _MOST_WORK:
            return None
        plain = all(slot.values is None for slot in design.slots)
        return cls(design.width, padded - design.width, design.dense_positions, plain)

    def columns(self, design: Design) -> Array:
        """Return all columns but the constant, of shape (columns, rows)."""
        matrix, rows = (
            np.zeros((self.width + self.n_spare, design.n_rows)),
            np.arange(design.n_rows),
        )
        if len(design.dense_positions):
            dense = design.dense
            matrix[design.dense_positions] = dense if isinstance(dense, list) else dense.T
        for slot in design.slots:
            matrix[slot.index, rows] = 1.0 if slot.values is None else slot.values
        return matrix[1:]

    def transform(self, transform: ColumnTransform) -> ColumnTransform:
        centre, combinations = np.zeros(self.width + self.n_spare), transform.combinations
        centre[self.dense_positions] = transform.centre
        positions = np.arange(len(centre), dtype=np.int32)
        if combinations is not None:
            count = combinations.shape[1]
            positions[self.width :] += count
            positions = np.append(positions, np.arange(count, dtype=np.int32) + self.width)
            combinations = np.pad(combinations, ((0, count + self.n_spare), (0, 0)))
        return ColumnTransform(centre[1:], positions, combinations)

    def arguments(self, arguments: Arguments) -> Arguments:
        *points, width, k = arguments.coefficients.shape
        coefficients, covariance = np.zeros((*points, width + self.n_spare, k)), None
        coefficients[..., :width, :] = arguments.coefficients
        if arguments.covariance is not None:
            size = arguments.covariance.shape[-1]
            places = self.places(width, k, size)
            covariance = np.zeros((*points, size + k * self.n_spare, size + k * self.n_spare))
            covariance[..., places[:, None], places] = arguments.covariance
        return Arguments(coefficients, arguments.ancillary, covariance, arguments.sampling)

    def places(self, width: int, n_predictors: int, size: int) -> Array:
        """Return where the `size` parameters lie in a padded vector."""
        indices = np.arange(size)
        return indices + self.n_spare * np.minimum(indices // width, n_predictors)

    def without_indicators(self, values: Array) -> Array:
        """Return values by column with zeros for the indicators, as a pass over slots gives them."""
        if not self.has_only_indicators or len(self.dense_positions) == self.width - 1:
            return values
        result = values.copy()
        result[..., 1 : self.width] = 0.0
        result[..., self.dense_positions] = values[..., self.dense_positions]
        return result
