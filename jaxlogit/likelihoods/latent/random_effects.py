"""Which effects of a model are random, and the parameters of their normal distribution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.likelihoods.latent.quadrature import population_rule

# Keeps the square root of a variance of zero differentiable.
_LEAST_VARIANCE = 1e-12


class Effect(NamedTuple):
    """One coefficient that varies between the levels of a factor."""

    factor: int
    block: int
    """Effects are correlated within a block, and independent of all others."""
    predictor: int
    column: int
    sign: int = 0
    """1 or -1 for a lognormal coefficient, which is that sign times exp(mean + effect)."""
    mean_column: int = 0
    """The column of the fixed part whose parameter is that mean."""


@dataclass(frozen=True)
class RandomEffects:
    """The effects come by factor, outermost first, and within it by block.

    Their parameters are a standard deviation for each, and then a correlation for each of `pairs`.
    """

    factors: tuple[str, ...]
    effects: tuple[Effect, ...]
    spread: int = 1
    """About the largest standard deviation that they give a fitted row's predictor."""

    def __len__(self) -> int:
        return len(self.effects)

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        blocks = [effect.block for effect in self.effects]
        return [(a, b) for a, b in combinations(range(len(self)), 2) if blocks[a] == blocks[b]]

    @property
    def n_parameters(self) -> int:
        return len(self) + len(self.pairs)

    @cached_property
    def columns(self) -> Array:
        return np.array([effect.column for effect in self.effects])

    @cached_property
    def signs(self) -> Array:
        return np.array([effect.sign for effect in self.effects])

    @cached_property
    def of_factors(self) -> list[slice]:
        """The effects of each factor."""
        ends = np.cumsum(np.bincount([effect.factor for effect in self.effects])).tolist()
        return [slice(start, stop) for start, stop in zip([0, *ends], ends, strict=False)]

    @cached_property
    def blocks(self) -> list[Array]:
        numbers = np.array([effect.block for effect in self.effects])
        return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]

    @cached_property
    def predictors(self) -> Array:
        """Those that some effect is added to."""
        return np.unique([effect.predictor for effect in self.effects])

    @property
    def n_points(self) -> int:
        return population_rule(len(self.predictors), self.spread).size

    def on_predictors(self, n_predictors: int) -> Array:
        """Return 1 where an effect is added to a predictor: (predictors, effects)."""
        return np.equal.outer(np.arange(n_predictors), [e.predictor for e in self.effects]) * 1.0

    def covariance(self, parameters: Any) -> Any:
        """Return the effects' covariance matrix, from a vector of NumPy or JAX."""
        deviations, placed = (
            parameters[: len(self)],
            np.zeros((len(self),) * 2 + (len(self.pairs),)),
        )
        for place, (a, b) in enumerate(self.pairs):
            placed[a, b, place] = placed[b, a, place] = 1.0
        correlations = (placed * parameters[len(self) :]).sum(axis=2) + np.eye(len(self))
        return correlations * deviations * deviations[:, None]

    def labels(self, classes: Sequence[str], columns: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the class and the term of each parameter, given each predictor's class."""
        owners = [classes[effect.predictor] for effect in self.effects]
        names = [columns[effect.column] for effect in self.effects]
        factors = [self.factors[effect.factor] for effect in self.effects]
        terms = [f"sd({name} | {factor})" for name, factor in zip(names, factors, strict=True)]
        for a, b in self.pairs:
            other = names[b] if owners[a] == owners[b] else f"{owners[b]}[{names[b]}]"
            terms.append(f"cor({names[a]}, {other} | {factors[a]})")
        return [*owners, *(owners[a] for a, _ in self.pairs)], terms

    def averaged(
        self, log_probability: Callable[[jax.Array], jax.Array], eta: jax.Array, own: jax.Array
    ) -> jax.Array:
        """Return the logarithm of a row's probability, averaged over the population of groups.

        `own` are the parameters, with each standard deviation times the row's value of its column.
        """
        moved = self.predictors
        loadings = self.on_predictors(len(eta))[moved]
        root = _cholesky(loadings @ self.covariance(own) @ loadings.T)
        points, log_weights = (part[0] for part in population_rule(len(moved), self.spread))
        etas = eta[:, None] + np.eye(len(eta))[:, moved] @ root @ points
        return jax.nn.logsumexp(jax.vmap(log_probability, 1)(etas) + log_weights)


def _cholesky(matrix: jax.Array) -> jax.Array:
    """Factor a small matrix, written out, since no kernel may call LAPACK."""
    columns, places = [], np.arange(len(matrix))
    for place in places:
        pivot = jnp.sqrt(jnp.maximum(matrix[place, place], 0.0) + _LEAST_VARIANCE)
        column = jnp.where(places > place, matrix[:, place] / pivot, pivot * (places == place))
        matrix = matrix - column * column[:, None]
        columns.append(column)
    return jnp.stack(columns, axis=1)
