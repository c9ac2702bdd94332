"""A sparse matrix as slots: the first entry of each row, the second, and so on."""

from typing import Any

import numpy as np

from jaxlogit.arrays import Array

# An entry costs a row about as much in the gradient passes as this many pairs do in the Hessian.
_PAIRS_PER_ENTRY = 25


def usual_lengths(matrix: Any) -> tuple[int, ...]:
    """Return one or two numbers of slots to pad rows to. Each has kernels to compile."""
    lengths = np.diff(matrix.indptr)
    ordinary = max(1, int(np.quantile(lengths[:: 1 + len(lengths) // 2**14], 0.95)))
    top = max(1, int(min(lengths.max(), 4 * ordinary)))
    sizes = np.arange(top + 1)
    costs = sizes * (sizes + _PAIRS_PER_ENTRY)
    within = np.cumsum(np.bincount(np.minimum(lengths, top), minlength=top + 1)) / len(lengths)
    shorter = int((within * (costs[-1] - costs))[1:].argmax()) + 1
    saving = within[shorter] * (costs[-1] - costs[shorter]) * len(lengths)
    return (shorter, top) if saving > max(1e6, 0.2 * costs[-1] * len(lengths)) else (top,)


def padded_lengths(matrix: Any, usual: tuple[int, ...]) -> Array:
    """Return the slots for each row, so that one long row does not pad all the others."""
    lengths, sizes = np.diff(matrix.indptr), list(usual)
    while sizes[-1] < lengths.max():
        sizes.append(4 * sizes[-1])
    return np.array(sizes)[np.searchsorted(sizes, np.arange(lengths.max() + 1))][lengths]


def as_slots(matrix: Any, positions: Array, n_slots: int) -> tuple[Array, Array]:
    """Return the columns and the values of a CSR matrix, each of shape (slots, rows)."""
    stored = np.arange(n_slots) < np.diff(matrix.indptr)[:, None]
    index, values = np.zeros(stored.shape, positions.dtype), np.zeros(stored.shape)
    index[stored], values[stored] = positions[matrix.indices], matrix.data
    return index.T, values.T
