"""Two ways to solve a large, sparse, positive definite system for several right-hand sides."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlogit.arrays import Array

Product = Callable[[Array], Array]

# In multiply-adds.
_MOST_FACTORING_WORK = 2e10


def _lower_upper(matrix: Any, ordering: str) -> Any:
    from scipy.sparse.linalg import splu

    return splu(matrix.T, ordering, diag_pivot_thresh=0.0, options={"SymmetricMode": True})


def _banded_work(matrix: Any, n_full_rows: int) -> float:
    """Return the work of a factor in a banded order, which a better order only lowers."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    ranks = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    earliest = np.minimum.reduceat(ranks[matrix.indices], matrix.indptr[:-1])
    return float(np.square(ranks - earliest + n_full_rows, dtype=float).sum() + n_full_rows**3 / 3)


def factoring_order(matrix: Any) -> Array | None:
    """Return an order that keeps a factor sparse, or None if it may cost too much in any.

    Long chains of levels, which slow conjugate gradients most, are what makes a factor cheap.
    """
    degrees = np.diff(matrix.indptr)
    is_full = degrees > 10 * np.sqrt(len(degrees))  # as years are. They would stall the search
    ordinary, full = np.flatnonzero(~is_full), np.flatnonzero(is_full)
    if not len(ordinary):
        return full if len(full) ** 3 / 3 <= _MOST_FACTORING_WORK else None
    inner = matrix[ordinary][:, ordinary]
    if _banded_work(inner, len(full)) > _MOST_FACTORING_WORK:
        return None
    return np.concatenate([ordinary[np.argsort(_lower_upper(inner, "MMD_AT_PLUS_A").perm_c)], full])


def factored(matrix: Any, order: Array) -> Product:
    """Return the product with a sparse matrix's inverse."""
    factors, places = _lower_upper(matrix[order][:, order], "NATURAL"), np.argsort(order)
    return lambda right: factors.solve(right[order])[places]


def conjugate_gradients(
    times: Product, diagonal: Array, right: Array, start: Array | None, tolerances: Array, most: int
) -> tuple[Array, Array, bool]:
    """Return the solutions for all columns, their residuals, and whether all met their tolerance."""
    solution = np.zeros(right.shape) if start is None else start.copy()
    residual = right - times(solution) if solution.any() else right.copy()
    inverse = 1 / diagonal[:, None]
    squares = np.einsum("lc,lc->c", residual, residual * inverse)
    active = np.flatnonzero(squares > tolerances**2)
    own, left, squares = solution.take(active, 1), residual.take(active, 1), squares[active]
    direction = left * inverse
    for _ in range(most):
        if not len(active):
            break
        moved = times(direction)
        curvatures = np.einsum("lc,lc->c", direction, moved)
        lengths = np.divide(squares, curvatures, out=np.zeros(len(active)), where=curvatures > 0)
        own += direction * lengths
        left -= moved * lengths
        scaled, before = left * inverse, squares
        squares = np.einsum("lc,lc->c", left, scaled)
        direction *= squares / before
        direction += scaled
        going = (squares > tolerances[active] ** 2) & (curvatures > 0)
        if not going.all():
            solution[:, active], residual[:, active] = own, left
            own, left, direction = (part.compress(going, 1) for part in (own, left, direction))
            active, squares = active[going], squares[going]
    solution[:, active], residual[:, active] = own, left
    return solution, residual, not len(active)
