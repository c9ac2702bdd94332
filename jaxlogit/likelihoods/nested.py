"""The nested logit, in the form that agrees with utility maximisation.

Utilities in a nest are divided by its dissimilarity. The log of the sum of their exponentials is
the nest's inclusive value, and that times the dissimilarity is the utility of the nest as a whole.
"""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax import Array

from jaxlogit.likelihoods.matched_sets import IMPOSSIBLE
from jaxlogit.likelihoods.record import Likelihood, Parameter


def log_chances_and_log_sum(
    utilities: Array, present: Array, nest: Array, dissimilarities: Iterable[Array]
) -> tuple[Array, Array]:
    """Return each alternative's log-probability, and the expected utility of the best of them.

    `nest` numbers the alternatives' nests from 0, and is negative for one that stands alone.
    With no dissimilarities, this is the conditional logit.
    """
    log_weights = utilities
    for number, dissimilarity in enumerate(dissimilarities):
        is_member = present & (nest == number)
        scaled = utilities / dissimilarity
        inclusive = jax.nn.logsumexp(jnp.where(is_member, scaled, IMPOSSIBLE))
        inclusive = jnp.where(is_member.any(), inclusive, 0.0)
        within_nest = scaled - inclusive
        log_weights = jnp.where(is_member, within_nest + dissimilarity * inclusive, log_weights)
    # The weights of a nest's members add up to the exponential of the nest's own utility.
    log_weights = jnp.where(present, log_weights, IMPOSSIBLE)
    log_sum = jax.nn.logsumexp(log_weights)
    return log_weights - log_sum, log_sum


def _nested(eta: Array, y: Array, present: Array, nest: Array, **dissimilarities: Array) -> Array:
    log_chances, _ = log_chances_and_log_sum(eta[:, 0], present, nest, dissimilarities.values())
    return jnp.where(present & (y == 1), log_chances, 0.0).sum()


def nested_logit(nests: Iterable[str] = ()) -> Likelihood:
    """Return the likelihood that has a dissimilarity for each of the named nests."""
    return Likelihood(
        _nested,
        "nested",
        parameters=tuple(Parameter(f"dissimilarity[{name}]", 1.0, "positive") for name in nests),
        columns=("nest",),
        grouped=True,
        relative=True,
    )


def is_nested(likelihood: Likelihood) -> bool:
    return likelihood.log_prob is _nested
