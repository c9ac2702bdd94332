"""The geometry of separation: the cone of directions along which no margin falls.

There may be millions of margins, so programmes are solved on a working set, and the margins that
their solution breaks are added until there are none.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from jaxlogit.arrays import Array
from jaxlogit.errors import ConvergenceError
from jaxlogit.estimation.rank import unexplained_shares
from jaxlogit.solvers.curvature import DenseCurvature

Margins = Callable[[Array, Array], Array]
"""Given directions as columns and the numbers of some margins, gives each margin's values."""

_ZERO = 1e-9
# Of a function of length 1, a part that is shorter than this may be rounding in the cone's span.
_LEAST_TURN = 1e-7
# Rays from the cone's centre pay where more signs than this are unsettled, and all margins fit.
_FEW_SIGNS = 8
_MOST_CELLS = 2e7
_MOST_CENTRING_STEPS = 25
_MOST_MARGINS_FOR_EDGES = 3000


@dataclass(frozen=True, eq=False)
class Cone:
    """The directions that separate, and the margins that they make positive."""

    span: Array
    """An orthonormal basis of the cone's span."""
    strict: Array
    direction: Array
    """The shortest direction that makes each strict margin at least 1, in that basis."""
    distinct: Array
    """The numbers of the strict margins, less repeats."""
    chosen: Array
    """Those of the working set."""
    margins: Margins

    def signs(self, functions: Array) -> Array:
        """Return the sign that each linear function has all over the cone's inside, or else 0."""
        # Coordinates that weigh all entries alike do not magnify rounding in the intercept.
        span, to_plain = np.linalg.qr(self.span)
        functions, chosen = _unit_rows(np.linalg.solve(to_plain.T, functions.T).T), self.chosen
        rows, direction = _unit_rows(self.margins(span, chosen)), to_plain @ self.direction
        along = functions @ direction / np.linalg.norm(direction)
        signs = np.sign(along) * (np.abs(along) > _ZERO)
        functions = functions * signs[:, None]
        # A function that is a margin, as that of a separated level usually is, cannot fall.
        unsettled = (signs != 0) & ((functions @ rows.T).max(axis=1) < 1 - 1e-14)
        if unsettled.sum() > _FEW_SIGNS and len(self.distinct) * len(span) <= _MOST_CELLS:
            every_row = _unit_rows(self.margins(span, self.distinct))
            asked = np.flatnonzero(unsettled)
            turned = asked[_turned_by_rays(functions[asked], every_row, direction)]
            signs[turned], unsettled[turned] = 0.0, False
        while unsettled.any():
            function = functions[unsettled.argmax()]
            turn = _steepest_fall(function, rows)
            if turn is None:
                unsettled &= functions @ function < 1 - 1e-14
                continue
            values = self.margins(span @ turn[:, None], self.distinct)[:, 0]
            broken = np.setdiff1d(self.distinct[_worst(values, -_ZERO, len(turn))], chosen)
            if len(broken):
                chosen = np.concatenate([chosen, broken])
                rows = np.vstack([rows, _unit_rows(self.margins(span, broken))])
            else:  # the direction is in the cone, so every sign that it turns is open
                turned = unsettled & (functions @ turn <= -_LEAST_TURN / 2)
                signs[turned], unsettled[turned] = 0.0, False
        return signs

    def edges(self) -> Array | None:
        """Return the edges as columns, if there are just as many as dimensions, as for levels."""
        rank = self.span.shape[1]
        probe = self.span @ np.random.default_rng(0).normal(size=(rank, 1))
        values = self.margins(probe, self.distinct)[:, 0]
        order = np.argsort(values)  # margins that differ only by rounding count once
        unlike = order[np.diff(values[order], prepend=-np.inf) > _ZERO * np.abs(values).max()]
        if len(unlike) > _MOST_MARGINS_FOR_EDGES:
            return None
        rows = self.margins(self.span, self.distinct[unlike])
        rows = rows[np.argsort(rows @ self.direction)]  # a sum of margins comes after its parts
        units = _unit_rows(rows)
        faces = rows[unexplained_shares(units @ units.T, _ZERO) >= _ZERO]
        if len(faces) != rank:
            return None
        edges = np.linalg.inv(faces)
        return self.span @ edges if (rows @ edges).min() > -_LEAST_TURN else None


def _turned_by_rays(functions: Array, margins: Array, inside: Array) -> Array:
    """Mark the functions that turn negative on one straight way from the cone's centre to its edge.

    That proves a sign open, and settles most of them at once where one term gives the outcome and
    leaves the others free. The centre is the analytic one, which Newton's method nears from `inside`.
    """
    centre = inside / (margins @ inside).mean()
    for _ in range(_MOST_CENTRING_STEPS):  # minimises the sum of margin - log(margin)
        relative = margins / (margins @ centre)[:, None]
        curvature = DenseCurvature(relative.T @ relative)
        step = curvature.solve((relative - margins).sum(axis=0))
        changes = relative @ step
        centre = centre + step * 0.7 / max(0.7, -changes.min())  # no margin loses over 70%
        if np.abs(changes).max() < 0.5:
            break
    rays = -curvature.solve(functions.T)
    falls = -(margins @ rays / (margins @ centre)[:, None]).min(axis=0)
    ends = centre[:, None] + rays / np.maximum(falls, _ZERO)
    return np.einsum("fr,rf->f", functions, ends) < -_LEAST_TURN * np.linalg.norm(ends, axis=0)


def _steepest_fall(function: Array, margins: Array) -> Array | None:
    """Return the unit direction along which `function` falls most while no margin does, if any.

    By Farkas's lemma there is none if the function is a sum of margins with weights of 0 or more.
    Otherwise the direction is what the nearest such sum leaves over. Unlike a linear programme's
    solution, that is exact to rounding, and breaks no margin by a solver's tolerance.
    """
    from scipy.optimize import lsq_linear, nnls

    weights, _ = nnls(margins.T, function, maxiter=50 * max(margins.shape))
    left_over = weights @ margins - function
    fall, slopes = np.linalg.norm(left_over), margins @ left_over
    if fall <= _LEAST_TURN:
        return None
    # Where margins depend on one another nnls can stop short of the nearest sum. BVLS is slower.
    if max(-slopes.min(), slopes[weights > 0].max(initial=0.0)) > _ZERO * fall:
        weights = lsq_linear(margins.T, function, (0, np.inf), method="bvls", tol=1e-14).x
        left_over = weights @ margins - function
        fall = np.linalg.norm(left_over)
    return left_over / fall if fall > _LEAST_TURN else None


def find_cone(
    margins: Margins, n_margins: int, span: Array, measured: Callable[[Array], Array]
) -> Cone | None:
    """Return the cone within `span`, or None if it is only the origin.

    A direction's length is that of what `measured` makes of it.
    """
    everything, random = np.arange(n_margins), np.random.default_rng(0)
    while span.shape[1]:
        rank = span.shape[1]
        plain = np.linalg.qr(span)[0]
        span = solve_triangular(np.linalg.qr(measured(plain), "r"), plain.T, trans="T").T
        # Margins that agree on random directions are the same margin, and zero ones cannot rise.
        probes = margins(plain @ random.normal(size=(rank, 2)), everything)
        strict = np.abs(probes).max(axis=1) > _ZERO
        if not strict.any():
            return None
        distinct = everything[strict][np.unique(probes[strict, 0], return_index=True)[1]]
        chosen = distinct[np.unique(np.linspace(0, len(distinct) - 1, 500 + 4 * rank).astype(int))]
        while True:
            working = margins(span, chosen)
            direction = _shortest_direction(working)
            if direction is None:
                rows = _unit_rows(margins(plain, chosen))
                rising, witness = _rising_margins(rows)
                if not rising.all():
                    span = plain @ _null_space(rows[~rising])
                    break
                direction = np.linalg.lstsq(span, plain @ witness)[0]
                direction /= (working @ direction).min()
            values = margins(span @ direction[:, None], distinct)[:, 0]
            broken = np.setdiff1d(distinct[_worst(values, 1 - 1e-6, rank)], chosen)
            if not len(broken):
                return Cone(span, strict, direction, distinct, chosen, margins)
            chosen = np.concatenate([chosen, broken])
    return None


def _worst(values: Array, below: float, rank: int) -> Array:
    low = np.flatnonzero(values < below)
    return low[np.argsort(values[low])[: 200 + 2 * rank]]


def _unit_rows(matrix: Array) -> Array:
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def _null_space(matrix: Array) -> Array:
    _, values, vectors = np.linalg.svd(matrix, full_matrices=len(matrix) < matrix.shape[1])
    return vectors[np.count_nonzero(values > _ZERO * values[0]) :].T


def _shortest_direction(margins: Array) -> Array | None:
    """Return the shortest u with margins @ u >= 1, or None if none is found and verified."""
    from scipy.optimize import nnls

    lengths = np.linalg.norm(margins, axis=1)
    # Lawson and Hanson's least-distance programme.
    system = np.vstack([margins.T, np.full(len(margins), lengths.min())]) / lengths
    target = np.eye(len(system))[-1]
    shares, distance = nnls(system, target, maxiter=50 * max(system.shape))
    if distance < 1e-10:
        return None
    # Solving for the binding margins is more accurate than scaling up the small residual.
    binding = margins[shares > 0]
    direction = np.linalg.lstsq(binding, np.ones(len(binding)), rcond=1e-12)[0]
    return direction if (margins @ direction).min() > 1 - 1e-6 else None


def _rising_margins(margins: Array) -> tuple[Array, Array]:
    """Return the margins that can rise while none falls, and a direction that raises them all."""
    from scipy import sparse

    count, rank = margins.shape
    solution = _solved(
        np.r_[np.zeros(rank), -np.ones(count)],
        sparse.hstack([sparse.csr_array(-margins), sparse.eye_array(count)]),
        np.zeros(count),
        [(None, None)] * rank + [(0, 1)] * count,
    )
    return solution[rank:] > 0.5, solution[:rank]


def _solved(costs: Array, matrix: Any, limits: Array, bounds: Any) -> Array:
    """Return the x within `bounds` that minimises costs @ x, with matrix @ x <= limits."""
    from scipy.optimize import linprog

    for options in ({"primal_feasibility_tolerance": _ZERO}, {"presolve": False}):
        solved = linprog(costs, matrix, limits, bounds=bounds, options=options)
        if solved.success:
            return solved.x
    raise ConvergenceError(
        "the data are so nearly separated that rounding cannot tell. Set `penalty: firth`, or "
        "leave out the terms that almost give the outcome.",
        "model.formula",
    )
