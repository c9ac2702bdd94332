"""Moves each group's points to where its posterior lies, for new values of the parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.random.coordinates import RandomBasis
from jaxlogit.estimation.random.points import (
    Level,
    Points,
    inverse_roots,
    summed_by,
    transposed_product,
)
from jaxlogit.estimation.random.sums import Conditional, GroupSums, in_pieces
from jaxlogit.estimation.random.tiles import Stack
from jaxlogit.likelihoods.latent.quadrature import Rule, adaptive_rule
from jaxlogit.tables.batches import Batches

# Squared steps, in posterior standard deviations. The step itself is taken, and leaves far less.
_SETTLED, _SETTLED_ABOVE = 0.05, 0.05
_MOST_STEPS, _MOST_ROUNDS = 60, 30
_LONGEST_STEP = 3.0
_LARGEST_EXPONENT = 50.0


@dataclass(frozen=True, eq=False)
class Parameters:
    """A solver's whole vector, as the sums over a group take it."""

    basis: RandomBasis
    theta: Array
    linear: Array
    """The parameters that the tiles have columns for."""

    @cached_property
    def root(self) -> Array:
        return self.basis.root(self.theta)

    @cached_property
    def lognormal(self) -> Array:
        return np.flatnonzero(self.basis.effects.signs)

    def conditional(self, stack: Stack) -> Conditional:
        return Conditional(self.basis.family.plain, stack, self.theta[self.linear])

    def effects(self, u: Array) -> Array:
        """Return the coefficients that standardised effects give, with points along the last axis."""
        effects = transposed_product(self.root.T, u)
        if len(which := self.lognormal):
            logs = effects[:, which] + self.theta[self.basis.means, None]
            signs = self.basis.effects.signs[which, None]
            effects[:, which] = signs * np.exp(np.minimum(logs, _LARGEST_EXPONENT))
        return effects

    def in_normal_effects(self, sums: GroupSums, effects: Array, exact: bool = True) -> GroupSums:
        """Carry derivatives from lognormal coefficients over to their logarithms.

        Unless it is `exact`, the Hessian stays negative definite, as Gauss and Newton's does.
        """
        value, score, cross = sums
        for effect in self.lognormal if score.size else ():
            place, slope = effect - effects.shape[1], effects[:, effect]
            score[:, place] *= slope
            if cross.size:
                cross[:, place] *= slope[:, None]
                cross[:, :, place] *= slope[:, None]
                cross[:, place, place] += (
                    score[:, place] if exact else np.minimum(score[:, place], 0)
                )
        return GroupSums(value, score, cross)

    def in_u(self, stack: Stack, u: Array) -> GroupSums:
        """Return the sums with derivatives in the standardised effects, and the points first."""
        effects = self.effects(u)
        sums = self.conditional(stack).sums(effects, 2, with_fixed=False)
        value, score, cross = self.in_normal_effects(sums, effects, exact=False)
        size, root = len(self.root), self.root
        score = score.mT.reshape(-1, size) @ root
        cross = np.moveaxis(cross, 3, 1).reshape(-1, size, size)
        cross = cross * root**2 if size == 1 else root.T @ cross @ root
        return GroupSums(
            value, score.reshape(*value.shape, -1), cross.reshape(*value.shape, size, size)
        )


def _newton_step(gradient: Array, curvature: Array) -> tuple[Array, Array, Array]:
    """Return each group's step, its square in standard deviations, and the covariance's root."""
    roots = inverse_roots(curvature)
    standardised = transposed_product(roots, gradient[..., None])
    return transposed_product(roots.mT, standardised)[..., 0], (standardised**2).sum((1, 2)), roots


def _slopes(roots: Array, cross: Array) -> Array:
    return transposed_product(roots.mT, transposed_product(roots, cross))


def _find_modes(at: Parameters, stack: Stack, level: Level, above: Array) -> None:
    """Set the level's centres for these groups to their modes, given the effects `above`."""
    groups, n_above = stack.groups, above.shape[1]
    trial = level.centres[groups]
    best, highest, step = trial, np.full(len(groups), -np.inf), np.zeros_like(trial)
    for _ in range(_MOST_STEPS):
        sums = at.in_u(stack, np.hstack([above, trial])[..., None])
        value = sums.value[:, 0] - 0.5 * (trial**2).sum(axis=1)
        hessian = sums.cross[:, 0, n_above:]
        curvature = np.eye(trial.shape[1]) - hessian[:, :, n_above:]
        newton, squares, roots = _newton_step(sums.score[:, 0, n_above:] - trial, curvature)
        # With no curvature left in its tail, a group would leap far past its mode.
        newton *= _LONGEST_STEP / np.maximum(
            np.abs(newton).max(axis=1, keepdims=True), _LONGEST_STEP
        )
        rose = value >= highest - 1e-9 * np.abs(value)
        best, highest = np.where(rose[:, None], trial, best), np.where(rose, value, highest)
        step = np.where(rose[:, None], newton, 0.4 * step)
        trial = best + step
        if rose.all() and squares.max() < _SETTLED:
            break
    level.centres[groups], level.roots[groups] = trial, roots
    if n_above:
        level.slopes[groups] = _slopes(roots, hessian[:, :, :n_above])


def _marginal(
    at: Parameters, stack: Stack, level: Level, above: Points, rule: Rule
) -> tuple[Array, Array, Array]:
    """Integrate out the groups' own effects. Return the value and derivatives in those above."""
    points, n_above = above.below(level, rule, stack.groups), above.u.shape[1]
    value, score, cross = at.in_u(stack, points.u)
    value, shares = points.posterior(value)
    score, cross = score[..., :n_above], cross[..., :n_above, :n_above]
    mean = shares @ score
    second = cross + score[..., None] * score[..., None, :]
    hessian = (shares[:, 0, :, None, None] * second).sum(axis=1) - mean * mean.mT
    return value[:, 0], mean[:, 0], hessian


def _centres_above(levels: list[Level]) -> Points:
    points = Points.above_all()
    for level in levels[:-1]:
        centre = adaptive_rule(level.centres.shape[1], 1)
        points = points.below(level, centre, np.arange(len(level.parents)))
    return points


def _steps_above(levels: list[Level], gradient: Array, hessian: Array) -> tuple[list[Array], Array]:
    """Return Newton's step for each outer level, and its square for each outermost group.

    The derivatives are those of the innermost groups' integrals. Levels are eliminated upwards.
    """
    own_steps, squares, below = [], np.zeros(len(gradient)), levels[-1]
    for level in reversed(levels[:-1]):
        count, n_above = len(level.parents), level.slopes.shape[2]
        gradient, hessian, squares = (
            summed_by(below.parents, part, count) for part in (gradient, hessian, squares)
        )
        own = gradient[:, n_above:] - level.centres
        curvature = np.eye(own.shape[1]) - hessian[:, n_above:, n_above:]
        step, own_squares, level.roots = _newton_step(own, curvature)
        cross = hessian[:, n_above:, :n_above]
        level.slopes = _slopes(level.roots, cross)
        own_steps.append(step)
        gradient = gradient[:, :n_above] + (cross * step[..., None]).sum(axis=1)
        hessian = hessian[:, :n_above, :n_above] + cross.mT @ level.slopes
        squares, below = np.maximum(squares / np.bincount(below.parents), own_squares), level
    return own_steps[::-1], squares


def adapt(at: Parameters, stacks: Batches[Stack], levels: list[Level], rule: Rule) -> None:
    """Move the levels' points. `rule` is that of the innermost factor.

    An outer group is centred by the likelihood with its inner groups integrated out. The mode of all
    effects together can lie many standard deviations from that, where the inner groups are many.
    """
    leaves, width = levels[-1], len(at.root) ** 2
    count, n_above = len(leaves.parents), leaves.slopes.shape[2]
    gradient, hessian = np.empty((count, n_above)), np.empty((count, n_above, n_above))
    shortening, last_steps = np.ones(len(levels[0].parents)), None
    for _ in range(_MOST_ROUNDS):
        above = _centres_above(levels)

        def find_modes(stack: Stack, above: Points = above) -> None:
            _find_modes(at, stack, leaves, above.centres[leaves.parents[stack.groups]])

        def integrate(stack: Stack, above: Points = above) -> None:
            found = _marginal(at, stack, leaves, above, rule)
            gradient[stack.groups], hessian[stack.groups] = found[1:]

        in_pieces(stacks, 1, width).collect(lambda some: list(map(find_modes, some)))
        if len(levels) == 1:
            return
        in_pieces(stacks, rule.size, width).collect(lambda some: list(map(integrate, some)))
        steps, squares = _steps_above(levels, gradient, hessian)
        if last_steps is not None:  # a group that turns back has overshot its mode
            turned = (steps[0] * last_steps).sum(axis=1) < -0.5 * (last_steps**2).sum(axis=1)
            shortening = np.where(turned, 0.5 * shortening, np.minimum(1.0, 1.5 * shortening))
        longest = np.abs(at.root[:, : steps[0].shape[1]] @ steps[0].T).max(axis=0)
        factors, last_steps = shortening / np.maximum(1.0, longest / _LONGEST_STEP), steps[0]
        moved = np.zeros((len(factors), 0))
        for place, level in enumerate(levels):
            if place:
                moved, factors = moved[level.parents], factors[level.parents]
            own = (level.slopes * moved[:, None]).sum(axis=2)
            own += steps[place] * factors[:, None] if place < len(steps) else 0.0
            level.centres += own
            moved = np.hstack([moved, own])
        if squares.max() < _SETTLED_ABOVE:
            return
