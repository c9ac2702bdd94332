"""The nested logit, in the form that agrees with utility maximisation.

Utilities in a nest are divided by its dissimilarity. The log of the sum of their exponentials is
the nest's inclusive value, and that times the dissimilarity is the utility of the nest as a whole.
"""

from collections.abc import Iterable, Sequence
from functools import reduce

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from jaxlogit.likelihoods.matched_sets import IMPOSSIBLE
from jaxlogit.likelihoods.record import Likelihood, Parameter


def log_chances_and_log_sum(
    utilities: Array, present: Array, nest: Array, dissimilarities: Iterable[Array]
) -> tuple[Array, Array]:
    """Return each alternative's log-probability, and the expected utility of the best of them.

    `nest` numbers the alternatives' nests from 0, and is negative for one that stands alone.
    With no dissimilarities, this is the conditional logit.
    """
    # Those that stand alone act as one more nest, whose dissimilarity is 1.
    scales = [*dissimilarities, jnp.ones((), utilities.dtype)]
    members = [present & (nest == number) for number in range(len(scales) - 1)]
    members.append(present & ~reduce(jnp.logical_or, members, jnp.zeros_like(present)))

    def of_own_nest(values: Sequence[Array]) -> Array:
        result = values[-1]
        for is_member, value in zip(members[:-1], values, strict=False):
            result = jnp.where(is_member, value, result)
        return result

    # All nests share one exponential of each utility, which is most of the work.
    scaled = utilities * of_own_nest([1 / scale for scale in scales])
    tops = [stop_gradient(jnp.where(own, scaled, IMPOSSIBLE).max()) for own in members]
    powers = jnp.exp(jnp.where(present, scaled - of_own_nest(tops), 0.0))
    inclusive = [
        jnp.where(own.any(), top, 0.0) + jnp.log(jnp.where(own, powers, 0.0).sum() + ~own.any())
        for own, top in zip(members, tops, strict=True)
    ]
    of_nests = [
        jnp.where(own.any(), scale * value, IMPOSSIBLE)
        for own, scale, value in zip(members, scales, inclusive, strict=True)
    ]
    highest = stop_gradient(reduce(jnp.maximum, of_nests))
    log_sum = highest + jnp.log(sum(jnp.exp(utility - highest) for utility in of_nests))
    rests = [whole - value - log_sum for whole, value in zip(of_nests, inclusive, strict=True)]
    return jnp.where(present, scaled + of_own_nest(rests), IMPOSSIBLE), log_sum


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
