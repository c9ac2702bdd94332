"""Weighted sums over a block's situations under one plain model, with their derivatives in it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlogit.core.compiling import jitted
from jaxlogit.inference.choice.blocks import Inputs
from jaxlogit.likelihoods.builtin import conditional
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.layout import ParameterLayout
from jaxlogit.likelihoods.matched_sets import IMPOSSIBLE
from jaxlogit.likelihoods.nested import is_nested, log_chances_and_log_sum
from jaxlogit.scoring.within_groups import event_chances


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


def _with_derivatives(sums: Callable[[Array], Array], vector: Array) -> Array:
    """Return `sums(vector)`, and along its last axis after that the derivative in each entry."""
    derivatives, values = jax.jacfwd(lambda at: (sums(at),) * 2, has_aux=True)(vector)
    return jnp.concatenate([values[..., None], derivatives], axis=-1)


@jitted(0)
def demand(layout: ParameterLayout, inputs: Inputs, vector: Array, weights: Array) -> Array:
    """Sum each slot's probability."""
    chances = partial(_chances, layout.family)
    return _with_derivatives(
        lambda at: _of_each_situation(chances, layout, inputs, at) @ weights, vector
    )


@jitted(0)
def responses(
    layout: ParameterLayout, inputs: Inputs, slopes: Array, vector: Array, weights: Array
) -> Array:
    """Sum, by variable and by the slot in which it changes, the slope of each slot's probability.

    `slopes` are the derivatives of the design in each variable.
    """
    chances = partial(_chances, layout.family)

    def sums(at: Array) -> Array:
        of_predictors = _predictors(layout, slopes, at) * weights
        if layout.family.likelihood == conditional:
            # Its Jacobian is diag(p) - pp', so no situation needs a table of all its pairs.
            p = _of_each_situation(chances, layout, inputs, at)
            moved = of_predictors[:, :, 0] * p
            return moved.sum(axis=2, keepdims=True) * jnp.eye(len(p)) - moved @ p.T
        of_chances = _of_each_situation(jax.jacfwd(chances, argnums=1), layout, inputs, at)
        return jnp.einsum("ijkb,vjkb->vji", of_chances, of_predictors)

    return _with_derivatives(sums, vector)


@jitted(0)
def surplus(
    layout: ParameterLayout,
    before: Inputs,
    after: Inputs,
    price_slope: Array,
    vector: Array,
    weights: Array,
) -> Array:
    """Sum the rise in the log-sum over the marginal utility of money.

    A second sum is the weight of the situations in which money has no positive utility.
    """

    def sums(at: Any) -> Array:
        old, new = (_of_each_situation(_log_sum, layout, inputs, at) for inputs in (before, after))
        of_money = -layout.coefficients(at)[0] @ price_slope
        return jnp.stack([(new - old) / of_money, of_money <= 0]) @ weights

    return _with_derivatives(sums, vector)
