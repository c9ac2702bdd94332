"""Probabilities of rows that compete with the other members of their group."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.compiling import jitted
from jaxlogit.core.devices import on_host, place
from jaxlogit.core.packing.packer import Packer
from jaxlogit.design.matrix import Design, Observations
from jaxlogit.estimation.separation.margins import FAR
from jaxlogit.likelihoods.builtin import is_built_in
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.nested import is_nested, log_chances_and_log_sum

_ROWS_AT_ONCE = 2048
_EVENTS_AT_ONCE = 64

OfGroup = Callable[[Family, jax.Array, jax.Array, jax.Array, Any], jax.Array]
"""Gives a value for each member, from the arguments of `Family.group`."""


def event_chances(
    family: Family, z: jax.Array, y: jax.Array, present: jax.Array, columns: Any
) -> jax.Array:
    """Return each member's probability of being an event, given that there are as many as in `y`."""
    if is_nested(family.likelihood):
        return jnp.exp(log_chances_and_log_sum(z[:, 0], present, columns["nest"], z[0, 1:])[0])
    if is_built_in(family.likelihood):  # its score is the outcome less its expectation
        return y - jax.grad(family.group)(z, y, present, columns)[:, 0]
    if family.most_events > 1:
        return _chances_from_scores(family, z, y, present, columns)
    members = jnp.arange(len(y))

    def as_only_event(member: jax.Array) -> jax.Array:
        return family.group(z, (members == member).astype(y.dtype), present, columns)

    return jnp.exp(jax.lax.map(as_only_event, members, batch_size=min(len(y), _EVENTS_AT_ONCE)))


def _chances_from_scores(
    family: Family, z: jax.Array, y: jax.Array, present: jax.Array, columns: Any
) -> jax.Array:
    """Return the chances of several events, without listing every way to choose them.

    Where a choice is as likely as the product of its members' odds, a member's score is some
    multiple of its outcome less its chance. Its scores under both outcomes then give the chance.
    Under any other model the results do not add up to the number of events, and are NaN.
    """
    n_members, n_events = present.sum(), y.sum()
    # Turning the events round the group by this many places shows every member both outcomes.
    stride = jnp.maximum(jnp.minimum(n_events, n_members - n_events), 1)
    places = jnp.cumsum(present) - 1

    def turn(number: jax.Array, scores: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        events = present & ((places + number * stride) % n_members < n_events)
        score = jax.grad(family.group)(z, events.astype(y.dtype), present, columns)[:, 0]
        return jnp.where(events, score, scores[0]), jnp.where(events, scores[1], score)

    zeros = jnp.zeros(len(y))
    as_event, as_other = jax.lax.fori_loop(0, n_members // stride + 1, turn, (zeros, zeros))
    is_certain = ~present | (n_events == 0) | (n_events == n_members)
    chances = jnp.where(is_certain, y, as_other / (as_other - as_event))
    return jnp.where(jnp.abs(chances.sum() - n_events) < 1e-6, chances, jnp.nan)


def shared_log_probability(
    family: Family, z: jax.Array, y: jax.Array, present: jax.Array, columns: Any
) -> jax.Array:
    """Give each member an equal part of the log-probability of its group."""
    return jnp.full(len(y), family.group(z, y, present, columns) / present.sum())


@jitted(0, 1)
def _of_groups(of: OfGroup, family: Family, *arguments: Any) -> jax.Array:
    return jax.vmap(partial(of, family))(*arguments)


def by_group(
    of: OfGroup, family: Family, z: Array, y: Array, columns: dict[str, Array], codes: Array
) -> Array:
    """Return the value that `of` gives each row. `codes` number the rows' groups."""
    result, placement = np.empty(len(y)), place("cpu", 0)
    if not len(y):
        return result
    family = family.with_most_events(
        int(np.bincount(codes, y == 1).max()) if family.n_classes else 1
    )
    batch = Observations(Design(len(y), 1, [], np.zeros(0, int)), y, groups=codes)
    y = y.astype(np.int32 if family.n_classes else np.float64)
    with on_host():
        for cut in Packer(placement, _ROWS_AT_ONCE, False).cuts(batch):
            assert cut.present is not None
            shape = (max(1, _ROWS_AT_ONCE // cut.group_size), cut.group_size)
            rows, present = np.resize(np.asarray(cut.rows), shape), np.resize(cut.present, shape)
            own = {name: column[rows].astype(np.float64) for name, column in columns.items()}
            values = _of_groups(of, family, z[rows], y[rows] * present, present, own)
            result[rows[present]] = np.asarray(values)[present]
    return result


def ranks(codes: Array, values: Array, tie: float | None = None) -> Array:
    """Return each row's rank in its group, 0 for the largest. With `tie`, equal values share one."""
    order = np.lexsort((-values, codes))
    steps = np.ones(len(order), bool) if tie is None else np.diff(-values[order], prepend=0) > tie
    running, result = np.cumsum(steps), np.empty(len(order), int)
    result[order] = running - running[np.searchsorted(codes[order], codes[order])]
    return result


def limit_offsets(codes: Array, z_direction: Array, tie: float) -> Array:
    """Return offsets that act as an infinite multiple of `z_direction` does within each group."""
    return -FAR * ranks(codes, z_direction, tie)
