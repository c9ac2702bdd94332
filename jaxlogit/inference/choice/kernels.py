"""Weighted sums over a block's situations under a plain model, and kernels that mix such sums."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlogit.core.compiling import elementwise
from jaxlogit.inference.choice.blocks import Inputs
from jaxlogit.likelihoods.builtin import conditional
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.layout import ParameterLayout
from jaxlogit.likelihoods.matched_sets import IMPOSSIBLE
from jaxlogit.likelihoods.nested import is_nested, log_chances_and_log_sum
from jaxlogit.scoring.within_groups import event_chances

Sum = Callable[..., Array]
"""Takes a layout, a plain model's vector, the situations' weights and inputs of its own."""


def _predictors(layout: ParameterLayout, design: Array, vector: Any) -> Array:
    """Return the linear predictors, of shape (..., slots, predictors, situations)."""
    return jnp.einsum("kw,...wmb->...mkb", layout.coefficients(vector), design)


def _chances(family: Family, ancillary: Array, eta: Array, present: Array, columns: Any) -> Array:
    if family.likelihood == conditional:
        return jax.nn.softmax(jnp.where(present, eta[:, 0], IMPOSSIBLE))
    if is_nested(family.likelihood):
        return jnp.exp(log_chances_and_log_sum(eta[:, 0], present, columns["nest"], ancillary)[0])
    z = jnp.hstack([eta, jnp.broadcast_to(ancillary, (len(eta), len(ancillary)))])
    chances = event_chances(family, z, jnp.zeros(len(eta), jnp.int32), present, columns)
    return jnp.where(present, chances, 0.0)


def _log_sum(ancillary: Array, eta: Array, present: Array, columns: Any) -> Array:
    return log_chances_and_log_sum(eta[:, 0], present, columns.get("nest"), ancillary)[1]


def _of_each_situation(
    function: Callable[..., Array], layout: ParameterLayout, inputs: Inputs, vector: Any
) -> Array:
    eta = _predictors(layout, inputs.design, vector).at[:, 0].add(inputs.offset)
    mapped = jax.vmap(function, in_axes=(None, -1, -1, -1), out_axes=-1)
    return mapped(layout.ancillary(vector), eta, inputs.present, inputs.columns)


def demand(layout: ParameterLayout, vector: Array, weights: Array, inputs: Inputs) -> Array:
    """Sum each slot's probability."""
    return _of_each_situation(partial(_chances, layout.family), layout, inputs, vector) @ weights


def responses(
    layout: ParameterLayout, vector: Array, weights: Array, inputs: Inputs, slopes: Array
) -> Array:
    """Sum, by variable and by the slot in which it changes, the slope of each slot's probability.

    `slopes` are the derivatives of the design in each variable.
    """
    chances = partial(_chances, layout.family)
    of_predictors = _predictors(layout, slopes, vector) * weights
    if layout.family.likelihood == conditional:
        # Its Jacobian is diag(p) - pp', so no situation needs a table of all its pairs.
        p = _of_each_situation(chances, layout, inputs, vector)
        moved = of_predictors[:, :, 0] * p
        return moved.sum(axis=2, keepdims=True) * jnp.eye(len(p)) - moved @ p.T
    of_chances = _of_each_situation(jax.jacfwd(chances, argnums=1), layout, inputs, vector)
    return jnp.einsum("ijkb,vjkb->vji", of_chances, of_predictors)


def surplus(
    layout: ParameterLayout,
    vector: Any,
    weights: Array,
    before: Inputs,
    after: Inputs,
    price_slope: Array,
) -> Array:
    """Sum the rise in the log-sum over the marginal utility of money.

    A second sum is the weight of the situations in which money has no positive utility.
    """
    old, new = (_of_each_situation(_log_sum, layout, inputs, vector) for inputs in (before, after))
    of_money = -layout.coefficients(vector)[0] @ price_slope
    return jnp.stack([(new - old) / of_money, of_money <= 0]) @ weights


def _over_components(of_component: Callable[..., Array], *components: Array) -> Array:
    """Add up what each component gives, in memory that does not grow with their number."""
    one = jax.eval_shape(of_component, *(part[0] for part in components))
    zeros = jnp.zeros(one.shape, one.dtype)
    return jax.lax.scan(lambda total, own: (total + of_component(*own), None), zeros, components)[0]


@elementwise(0, 1, 2)
def mixed(
    family: Family,
    layout: ParameterLayout,
    of: Sum,
    vectors: Array,
    shares: Array,
    weights: Array,
    inputs: Any,
) -> Array:
    """Return a sum over plain models that have these vectors and shares."""
    return _over_components(
        lambda vector, share: of(layout, vector, weights * share, *inputs), vectors, shares
    )


@elementwise(0, 1, 2)
def mixed_with_gradients(
    family: Family,
    layout: ParameterLayout,
    of: Sum,
    vectors: Array,
    shares: Array,
    of_vectors: Array,
    weights: Array,
    inputs: Any,
) -> Array:
    """As `mixed`, and after that along a last axis the gradients, given those of the vectors."""

    def of_component(vector: Array, share: Array, of_vector: Array) -> Array:
        def twice(at: Array) -> tuple[Array, Array]:
            return (sums := of(layout, at, weights * share, *inputs)), sums

        derivatives, values = jax.jacfwd(twice, has_aux=True)(vector)
        return jnp.concatenate([values[..., None], derivatives @ of_vector], axis=-1)

    return _over_components(of_component, vectors, shares, of_vectors)
