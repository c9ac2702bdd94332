"""The built-in likelihoods, written as a user would write them."""

from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlogit.likelihoods.matched_sets import log_probability_of_events
from jaxlogit.likelihoods.nested import is_nested, nested_logit
from jaxlogit.likelihoods.record import Likelihood, Parameter


def _toward_outcome(eta: Array, y: Array) -> Array:
    return jnp.where(y == 1, eta, -eta)


def _log_odds(proportions: np.ndarray) -> np.ndarray:
    return np.log(proportions[1:] / proportions[0])


def _log_proportions(proportions: np.ndarray) -> np.ndarray:
    return np.log(proportions / proportions[0])


def _normal_quantile(proportions: np.ndarray) -> float:
    return NormalDist().inv_cdf(proportions[1])


def _log_hazard(proportions: np.ndarray) -> float:
    return np.log(-np.log(proportions[0]))


def _logit(eta: Array, y: Array) -> Array:
    # One condition picks both branches: with min() and abs(), autodiff gets the slope wrong at 0,
    # where a fit starts. Unlike log_sigmoid's, these derivatives need no further exponentials, and
    # keep their digits in both tails.
    lead = _toward_outcome(eta[0], y)
    return jnp.where(lead > 0, 0.0, lead) - jnp.log1p(jnp.exp(jnp.where(lead > 0, -lead, lead)))


def _probit(eta: Array, y: Array) -> Array:
    return jax.scipy.special.log_ndtr(_toward_outcome(eta[0], y), series_order=8)


def _cloglog(eta: Array, y: Array) -> Array:
    # Outside these limits log(1 - exp(-exp(eta))) is eta, or 0, to within rounding.
    inside = jnp.clip(eta[0], -36.0, 6.5)
    event = jnp.where(eta[0] < -36.0, eta[0], jax.nn.log1mexp(jnp.exp(inside)))
    return jnp.where(y == 1, event, -jnp.exp(jnp.where(y == 1, 0.0, eta[0])))


def _class_margins(eta: Array, y: Array) -> Array:
    scores = jnp.concatenate([jnp.zeros(1), eta])
    return scores[y] - scores


def _multinomial(eta: Array, y: Array) -> Array:
    top = jax.lax.stop_gradient(jnp.maximum(eta.max(), 0.0))
    chosen = jnp.where(jnp.arange(1, len(eta) + 1) == y, eta, 0.0).sum()
    return chosen - top - jnp.log(jnp.exp(-top) + jnp.exp(eta - top).sum())


def _softmax_margins(eta: Array, y: Array) -> Array:
    return eta[y] - eta


def _softmax(eta: Array, y: Array) -> Array:
    return jnp.where(jnp.arange(len(eta)) == y, jax.nn.log_softmax(eta), 0.0).sum()


def _ordinal_margins(eta: Array, y: Array, cutpoints: Array) -> Array:
    """Return how far eta is above the class's lower cutpoint and below its upper one."""
    rank = jnp.arange(len(cutpoints))
    above = jnp.where(rank == y - 1, eta[0] - cutpoints, 0.0).sum()
    return jnp.stack([above, jnp.where(rank == y, cutpoints - eta[0], 0.0).sum()])


def _ordinal(eta: Array, y: Array, cutpoints: Array) -> Array:
    # F(b) - F(a) = F(b) F(-a) (1 - exp(a - b)), which loses no digits in either tail.
    margins = _ordinal_margins(eta, y, cutpoints)
    bounded = jnp.stack([y > 0, y < len(cutpoints)])
    width = jnp.where(bounded.all(), margins.sum(), 1.0)
    gap = jnp.where(bounded.all(), jax.nn.log1mexp(jnp.minimum(width, 700.0)), 0.0)
    return jnp.where(bounded, jax.nn.log_sigmoid(margins), 0.0).sum() + gap


def _conditional(eta: Array, y: Array, present: Array, most_events: int = 1) -> Array:
    """Return the log-probability of the group's events, given how many there are."""
    return log_probability_of_events(eta[:, 0], present & (y == 1), present, most_events)


# Every function here has a name, so that a record that is unpickled equals the one here.
logit = Likelihood(_logit, "logit", start=_log_odds, log_odds=True, margins=_toward_outcome)
probit = Likelihood(
    _probit,
    "probit",
    start=_normal_quantile,
    margins=_toward_outcome,
)
cloglog = Likelihood(_cloglog, "cloglog", start=_log_hazard, margins=_toward_outcome)
multinomial = Likelihood(
    _multinomial,
    "multinomial",
    outcomes="classes",
    per_class=True,
    start=_log_odds,
    log_odds=True,
    margins=_class_margins,
)
symmetric_multinomial = Likelihood(
    _softmax,
    "multinomial",
    outcomes="classes",
    per_class=True,
    symmetric=True,
    start=_log_proportions,
    log_odds=True,
    margins=_softmax_margins,
)
ordinal = Likelihood(
    _ordinal,
    "ordinal",
    outcomes="ordered",
    parameters=(Parameter("cutpoints", constraint="cutpoints"),),
    intercept=False,
    log_odds=True,
    margins=_ordinal_margins,
)
conditional = Likelihood(
    _conditional,
    "conditional",
    intercept=False,
    grouped=True,
    relative=True,
    log_odds=True,
    margins=_toward_outcome,
)

BUILT_IN = {
    item.name: item
    for item in (logit, multinomial, probit, cloglog, ordinal, conditional, nested_logit())
}


def is_built_in(likelihood: Likelihood) -> bool:
    is_listed = likelihood in (BUILT_IN.get(likelihood.name), symmetric_multinomial)
    return is_listed or is_nested(likelihood)
