"""The probability that a matched set's events fall on the members that had them.

It is the exponential of the events' total score, over the sum of that for every way to choose as
many members. That sum, an elementary symmetric polynomial, is found in one of three exact ways.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# Stands in for log(0) where a true infinity would make a derivative NaN.
IMPOSSIBLE = -1e30
# The recursion's derivatives keep members x events numbers, which is little up to this many members.
_LARGEST_RECURSION = 32
# A probability below exp(-this) is lost in rounding.
_NEGLIGIBLE = 45.0
_BISECTIONS = 24


def log_probability_of_events(
    scores: Array, events: Array, present: Array, most_events: int
) -> Array:
    """Return the log-probability of a set's events, given how many there are."""
    scores = jnp.where(present, scores, IMPOSSIBLE)
    if most_events > 1 and len(scores) > _LARGEST_RECURSION:
        return _by_fourier_sum(scores, events, present, most_events)
    if most_events == 1:  # with none of the guards of `logsumexp`, which cost a quarter of the time
        top = jax.lax.stop_gradient(scores.max())
        log_sum = jnp.where(events.any(), top + jnp.log(jnp.exp(scores - top).sum()), 0.0)
    else:
        log_sum = _log_sums_by_recursion(scores, most_events)[events.sum()]
    return jnp.where(events, scores, 0.0).sum() - log_sum


def _log_sums_by_recursion(scores: Array, most_events: int) -> Array:
    """Return, for each k, the log of the sum of exp(total score) over all choices of k members."""

    def add_member(log_sums: Array, score: Array) -> tuple[Array, None]:
        # Not logaddexp: inside a scan, its second derivative is wrong where the two terms tie.
        without, within = log_sums[1:], log_sums[:-1] + score
        top = jax.lax.stop_gradient(jnp.maximum(without, within))
        either = top + jnp.log(jnp.exp(without - top) + jnp.exp(within - top))
        return log_sums.at[1:].set(either), None

    nobody = jnp.full(most_events + 1, IMPOSSIBLE, scores.dtype).at[0].set(0.0)
    return jax.lax.scan(add_member, nobody, scores)[0]


def _by_fourier_sum(scores: Array, events: Array, present: Array, most_events: int) -> Array:
    """Return the log-probability in memory that grows only with the number of members.

    Let the members be independent logits with any common intercept. The result is the probability
    of their outcomes over that of their total, and the intercept cancels. With one that makes the
    observed total the expected one, the total's probability is not small, so a Fourier sum over its
    characteristic function loses no digits.
    """
    sign = jnp.where(events, 1.0, -1.0).astype(scores.dtype)
    lead = jnp.where(present, sign * _centred(scores, events.sum()), -IMPOSSIBLE)
    # One condition picks both branches, so that derivatives are right at 0.
    tail = jnp.exp(jnp.where(lead > 0, -lead, lead))
    independent = jnp.where(lead > 0, 0.0, lead) - jnp.log1p(tail)
    observed = jnp.where(lead > 0, 1.0, tail) / (1 + tail)
    opposite = jnp.where(lead > 0, tail, 1.0) / (1 + tail)

    @jax.checkpoint  # so that derivatives keep nothing for each frequency
    def add_frequency(total: Array, angle: Array) -> tuple[Array, None]:
        # A member's factor is observed + opposite * exp(i * sign * angle).
        log_modulus = jnp.log1p(-4 * observed * opposite * jnp.sin(angle / 2) ** 2).sum() / 2
        phases = jnp.arctan2(opposite * jnp.sin(angle), observed + opposite * jnp.cos(angle))
        return total + 2 * jnp.exp(log_modulus) * jnp.cos((sign * phases).sum()), None

    period = _period(len(scores), most_events)
    angles = 2 * np.pi * np.arange(1, period // 2 + 1) / period  # the others are their conjugates
    total, _ = jax.lax.scan(add_frequency, jnp.ones((), scores.dtype), angles.astype(scores.dtype))
    return independent.sum() - jnp.log(total / period)


def _period(n_members: int, most_events: int) -> int:
    """Return how many frequencies to sum: an odd number, with which no factor is ever 0.

    The sum also counts totals that miss the observed one by a multiple of this. The inequalities of
    Hoeffding and Bernstein each give a distance at which those are negligible.
    """
    hoeffding = math.sqrt(_NEGLIGIBLE * n_members / 2)
    bernstein = _NEGLIGIBLE / 3 + math.sqrt(_NEGLIGIBLE**2 / 9 + 2 * _NEGLIGIBLE * most_events)
    return 2 * math.ceil(min(hoeffding, bernstein, n_members) / 2) + 1


def _centred(scores: Array, n_events: Array) -> Array:
    """Return the scores plus the intercept at which independent logits expect `n_events`."""
    fixed = jax.lax.stop_gradient(scores)  # the intercept cancels, so it needs no derivative
    ends = jnp.full(1, IMPOSSIBLE, scores.dtype)
    falling = jnp.concatenate([-ends, -jnp.sort(-fixed), ends])
    # The intercept is near the gap between the `n_events` highest scores and the rest.
    gap = (falling[n_events] + falling[n_events + 1]) / 2
    reach = math.log(len(scores)) + 1

    def bisect(step: Array, shift: Array) -> Array:
        too_many = jax.nn.sigmoid(fixed - gap + shift).sum() > n_events
        return shift + jnp.where(too_many, -reach, reach) * 0.5 ** (step + 1).astype(shift.dtype)

    return scores - gap + jax.lax.fori_loop(0, _BISECTIONS, bisect, jnp.zeros((), scores.dtype))
