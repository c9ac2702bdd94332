"""The groups that the fitted rows fall in, and the integrators over their effects."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.random.crossed import Pattern
from jaxlogit.estimation.random.laplace import Laplace, parts_of
from jaxlogit.estimation.random.points import Level
from jaxlogit.estimation.random.quadrature import Quadrature
from jaxlogit.estimation.random.tiles import Columns, GroupedRows, Stack, stacks_of
from jaxlogit.estimation.separation.margins import Closed
from jaxlogit.likelihoods.latent.random_effects import RandomEffects
from jaxlogit.tables.batches import Batches


def one_for_each_group(codes: Array, count: int, values: Array, what: str, factor: str) -> Array:
    """Return the one value that the rows of each group have."""
    result = np.zeros(count, values.dtype)
    result[codes] = values
    if (result[codes] != values).any():
        raise InputError(
            f"the {what} vary within a level of {factor!r}, whose rows make one term of the "
            "likelihood together. Give all its rows one value."
        )
    return result


@dataclass(frozen=True, eq=False)
class Grouping:
    """No batch cuts a group of the last factor, which has the most levels."""

    effects: RandomEffects
    moments: Array
    """The mean products of the effects' columns."""
    codes: list[Array]
    """For each factor, the level of each row."""
    counts: list[int]
    parents: list[Array] | None
    """For each factor, each level's level in the factor before. None if the factors are crossed."""
    weights: Array | None = None
    """Sampling weights, which belong to the outermost groups and not to their rows."""

    def of_clusters(self, values: Array, what: str) -> Array:
        """Return the one value that the rows of each outermost group have."""
        factors, codes = self.effects.factors, self.codes[0]
        if self.parents is None:
            raise InputError(
                f"the factors {factors[0]!r} and {factors[-1]!r} are crossed, so the rows fall into no "
                f"independent groups, which {what} need. Use `covariance: model`, with no sampling "
                "weights."
            )
        return one_for_each_group(codes, self.counts[0], values, what, factors[0])

    def cluster_weights(self, multiplicity: Array | None) -> Array:
        count = 1 if self.parents is None else self.counts[0]
        weights = np.ones(count) if self.weights is None else self.weights
        if multiplicity is None:
            return weights
        return weights * self.of_clusters(multiplicity, "resampling weights")

    def stacks(self, fixed: Problem, linear: Array, closed: Closed | None) -> Batches[Stack]:
        batches, family = fixed.batches, fixed.family

        def grouped(number: int) -> GroupedRows:
            rows, first, own = batches[number], batches.first_rows[number], None
            if closed is not None:
                part, positions = closed.within(first, len(rows))
                own = Closed(positions, closed.outcomes[part], closed.mask[part])
            rows = rows if self.weights is None else replace(rows, weights=None)
            return GroupedRows(rows, self.codes[-1][first : first + len(rows)], own)

        on_predictors = self.effects.on_predictors(family.n_predictors)
        columns = Columns(fixed.basis, linear, self.effects.columns, on_predictors)
        return stacks_of(batches.numbers().map(grouped), columns, fixed.totals.n_rows)

    def quadrature(self, stacks: Batches[Stack], points: tuple[int, ...]) -> Quadrature:
        assert self.parents is not None
        levels = [
            Level.at_prior(parents, own.stop - own.start, own.start)
            for parents, own in zip(self.parents, self.effects.of_factors, strict=True)
        ]
        return Quadrature(stacks, levels, self.cluster_weights(None), points)

    @cached_property
    def outermost(self) -> list[Array]:
        """For each factor, the independent cluster of each level."""
        if self.parents is None:
            return [np.zeros(count, int) for count in self.counts]
        clusters = [np.arange(self.counts[0])]
        for parents in self.parents[1:]:
            clusters.append(clusters[-1][parents])
        return clusters

    def laplace(self, stacks: Batches[Stack]) -> Laplace:
        parts = parts_of([tile for stack in stacks for tile in stack.tiles])
        rows, of_factors = np.concatenate([part.rows for part in parts]), self.effects.of_factors
        pattern = Pattern.of([codes[rows] for codes in self.codes], self.counts, of_factors)
        outermost = np.empty(pattern.size, int)
        for clusters, places in zip(self.outermost, pattern.of_factors, strict=True):
            outermost[places] = clusters[:, None]
        return Laplace(
            parts, pattern, outermost, self.cluster_weights(None), np.zeros(pattern.size)
        )
