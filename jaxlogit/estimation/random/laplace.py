"""The likelihood of any factors, crossed or not, by Laplace's approximation.

It is the joint density at its mode over the root of the curvature's determinant. The gradient is
exact: it follows the mode and the determinant as they move. The Hessian is its finite difference.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.derivatives import derivatives, hessian_slopes
from jaxlogit.estimation.random.adapt import Parameters
from jaxlogit.estimation.random.crossed import EffectCurvature, Pattern
from jaxlogit.estimation.random.points import summed_by
from jaxlogit.estimation.random.quadrature import Integral
from jaxlogit.estimation.random.sums import whole_hessians
from jaxlogit.estimation.random.tiles import Tile
from jaxlogit.likelihoods.family import Family
from jaxlogit.threads import parallel_map

# The last step to the mode. A gradient that is to be differenced needs the smaller one.
_MODE_TOLERANCE, _ROUGH_MODE_TOLERANCE = 1e-9, 1e-5
_MOST_STEPS = 100
_DIFFERENCE = 1e-4


class _Part(NamedTuple):
    """Units with one number of inputs, along the last axis."""

    jacobian: Array
    """Of shape (inputs, any, units)."""
    offset: Array | float
    weights: Array
    observed: tuple[Array, dict[str, Array], Array | None]
    rows: Array


def _part(tiles: Sequence[Tile]) -> _Part:
    real = np.concatenate([(tile.weights > 0).ravel() for tile in tiles])

    def joined(arrays: Sequence[Array]) -> Array:
        flat = [array.reshape(*array.shape[:-2], -1) for array in arrays]
        return np.concatenate(flat, axis=-1).compress(real, axis=-1)

    offsets = [np.zeros(t.jacobian.shape[:3]) if t.offset is None else t.offset for t in tiles]
    presents = [tile.present for tile in tiles if tile.present is not None]
    observed = (
        joined([tile.y for tile in tiles]),
        {name: joined([tile.columns[name] for tile in tiles]) for name in tiles[0].columns},
        joined(presents) if presents else None,
    )
    return _Part(
        joined([tile.jacobian.transpose(1, 3, 0, 2) for tile in tiles]),
        joined([offset.swapaxes(0, 1) for offset in offsets]),
        joined([tile.weights for tile in tiles]),
        observed,
        joined([tile.rows for tile in tiles]),
    )


def parts_of(tiles: Sequence[Tile]) -> list[_Part]:
    sizes = sorted({tile.n_inputs for tile in tiles})
    parts = [_part([tile for tile in tiles if tile.n_inputs == size]) for size in sizes]
    return [part for part in parts if len(part.weights)]


class _Local(NamedTuple):
    """A part's weighted derivatives in its inputs."""

    z: Array
    value: Array
    gradient: Array
    hessian: Array


@dataclass(frozen=True, eq=False)
class _Joint:
    """The log-density of the outcomes and the standardised effects `u`, at given parameters."""

    family: Family
    parts: list[_Part]
    pattern: Pattern
    at: Parameters

    @cached_property
    def loadings(self) -> list[Array]:
        n_linear = len(self.at.linear)
        return [self.at.root.T @ part.jacobian[:, n_linear:] for part in self.parts]

    @cached_property
    def _fixed(self) -> list[Array]:
        fixed = self.at.theta[self.at.linear]
        return [fixed @ part.jacobian[:, : len(fixed)] + part.offset for part in self.parts]

    def of_units(self, values: Array) -> list[Array]:
        """Return the entries of each unit's effects, by part."""
        ends = np.cumsum([len(part.weights) for part in self.parts])[:-1]
        return np.split(values.take(self.pattern.places), ends, axis=1)

    def moved(self, u: Array) -> list[Array]:
        return [_times(a, own) for a, own in zip(self.loadings, self.of_units(u), strict=True)]

    def back(self, of_inputs: Sequence[Array]) -> Array:
        """Carry derivatives in the inputs over to the effects."""
        pairs = zip(self.loadings, of_inputs, strict=True)
        return self.pattern.summed(np.hstack([_times(a.swapaxes(0, 1), g) for a, g in pairs]))

    def local(self, u: Array) -> list[_Local]:
        found = []
        for part, fixed, moved in zip(self.parts, self._fixed, self.moved(u), strict=True):
            (y, columns, present), z = part.observed, fixed + moved
            value, gradient, pairs = derivatives(self.family, z, y, columns, 2, present)
            weighted = (
                part.weights * of for of in (value, gradient, whole_hessians(pairs, len(z)))
            )
            found.append(_Local(z, *weighted))
        return found

    def curvature(self, local: list[_Local]) -> EffectCurvature:
        pairs = zip(self.loadings, local, strict=True)
        blocks = [_product(a.swapaxes(0, 1), _product(own.hessian, a)) for a, own in pairs]
        return EffectCurvature(self.pattern, -np.concatenate(blocks, axis=2))

    def mode(
        self, u: Array, curvature: EffectCurvature | None, tolerance: float
    ) -> tuple[Array, list[_Local]]:
        """Take Newton steps, keeping a curvature for as long as they shrink fast with it."""
        local, last_size = self.local(u), np.inf
        for _ in range(_MOST_STEPS):
            gradient = self.back([own.gradient for own in local]) - u
            step = curvature.solve(gradient) if curvature else gradient
            if curvature is None or np.abs(step).max() > max(0.5 * last_size, tolerance):
                curvature = self.curvature(local)
                step = curvature.solve(gradient)
            if (last_size := np.abs(step).max()) < tolerance:
                break
            value = _joint_value(local, u)
            for _ in range(_MOST_STEPS):
                local = self.local(u + step)
                if _joint_value(local, u + step) >= value - 1e-12 * abs(value):
                    break
                step = step / 3
            u = u + step
        return u, local


def _joint_value(local: list[_Local], u: Array) -> float:
    return float(sum(own.value.sum() for own in local) - 0.5 * u @ u)


def _times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("abn,bn->an", matrices, vectors)


def _product(left: Array, right: Array) -> Array:
    return np.einsum("abn,bcn->acn", left, right)


@dataclass(eq=False)
class Laplace:
    """Remembers the last mode, and starts from there."""

    parts: list[_Part]
    pattern: Pattern
    outermost: Array
    """For each effect, its independent cluster. Crossed factors make one of all the rows."""
    weights: Array
    """Of each cluster."""
    u: Array
    curvature: EffectCurvature | None = None

    def __call__(self, at: Parameters, order: int) -> Integral:
        """With an `order` of 1, the Hessian is an approximation that is cheap and definite."""
        if order == 1:
            return self._first_order(at, with_information=True)
        found = self._first_order(at)

        def slope(index: int) -> Array:
            theta = at.theta.copy()
            theta[index] += _DIFFERENCE
            moved = replace(self)._first_order(replace(at, theta=theta))
            return (moved.gradient - found.gradient) / _DIFFERENCE

        hessian = np.array(list(parallel_map(slope, [*at.linear, *at.basis.own])))
        return found._replace(hessian=(hessian + hessian.T) / 2)

    def for_own_use(self, weights: Array) -> "Laplace":
        return replace(self, weights=weights)

    def find_mode(
        self, at: Parameters, rough: bool = False
    ) -> tuple[_Joint, list[_Local], EffectCurvature]:
        joint = _Joint(at.basis.family.plain, self.parts, self.pattern, at)
        tolerance = _ROUGH_MODE_TOLERANCE if rough else _MODE_TOLERANCE
        self.u, local = joint.mode(self.u, self.curvature, tolerance)
        self.curvature = joint.curvature(local)
        return joint, local, self.curvature

    def _first_order(self, at: Parameters, with_information: bool = False) -> Integral:
        joint, local, curvature = self.find_mode(at, rough=with_information)
        clusters, count = self.outermost[self.pattern.places[0]], len(self.weights)
        values = np.bincount(clusters, np.concatenate([own.value for own in local]), count)
        values -= np.bincount(self.outermost, 0.5 * self.u**2 + curvature.log_pivots, count)
        of_units = np.hstack(self._scores(joint, local, curvature))
        scores = summed_by(clusters, of_units.T, count) if count > 1 else of_units.sum(axis=1)[None]
        information = self._information(joint, local, curvature) if with_information else None
        hessian = None if information is None else -information * self.weights.mean()
        return Integral(float(self.weights @ values), self.weights @ scores, hessian, scores)

    def _scores(
        self, joint: _Joint, local: list[_Local], curvature: EffectCurvature
    ) -> list[Array]:
        """Return each unit's part of the gradient."""
        ends = np.cumsum([len(part.weights) for part in self.parts])[:-1]
        covariances = np.split(curvature.unit_covariances(), ends, axis=2)
        spreads = list(map(_product, joint.loadings, covariances))
        of_determinant = []
        for part, own, a, spread in zip(self.parts, local, joint.loadings, spreads, strict=True):
            (y, columns, present), (first, second) = part.observed, np.triu_indices(len(a))
            by = _product(spread, a.swapaxes(0, 1))[first, second]
            by *= np.where(first == second, 0.5, 1.0)[:, None] * part.weights
            of_determinant.append(hessian_slopes(joint.family, own.z, y, columns, by, present))
        # The determinant also moves with the mode, which moves as this multiplier says.
        multiplier = curvature.solve(joint.back(of_determinant))
        basis, n_linear, scores = joint.at.basis, len(joint.at.linear), []
        rows, sources = basis.entries
        for part, own, spread, direct, pushed, u, pull in zip(
            self.parts,
            local,
            spreads,
            of_determinant,
            joint.moved(multiplier),
            joint.of_units(self.u),
            joint.of_units(multiplier),
            strict=True,
        ):
            of_z = own.gradient + direct + _times(own.hessian, pushed)
            of_loadings = of_z[:, None] * u + own.gradient[:, None] * pull
            of_loadings += _product(own.hessian, spread)
            directions = basis.whitening[:, rows].T @ part.jacobian[:, n_linear:]
            of_fixed = _times(part.jacobian[:, :n_linear].swapaxes(0, 1), of_z)
            scores.append(np.vstack([of_fixed, (directions * of_loadings[:, sources]).sum(axis=0)]))
        return scores

    def _information(self, joint: _Joint, local: list[_Local], curvature: EffectCurvature) -> Array:
        """Return the average information of the working linear model, as AI-REML uses it."""
        basis, n_linear = joint.at.basis, len(joint.at.linear)
        (rows, sources), weighted = basis.entries, []
        total = np.zeros((n_linear + len(rows),) * 2)
        for part, own, u in zip(self.parts, local, joint.of_units(self.u), strict=True):
            directions = basis.whitening[:, rows].T @ part.jacobian[:, n_linear:]
            columns = np.hstack([part.jacobian[:, :n_linear], np.sqrt(2) * directions * u[sources]])
            weighted.append(-_product(own.hessian, columns))
            total += (columns @ weighted[-1].mT).sum(axis=0)
        cross = np.array(
            [joint.back([w[:, place] for w in weighted]) for place in range(len(total))]
        )
        information = total - cross @ np.array(list(map(curvature.solve, cross))).T
        information[n_linear:, n_linear:] += 0.1 * np.eye(len(rows))  # it vanishes with a variance
        return np.asarray(information)
