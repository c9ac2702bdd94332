"""A likelihood of each kind that a user can write. Each is a built-in one in disguise."""

import jax.numpy as jnp
from jax.nn import log_sigmoid, log_softmax, logsumexp, sigmoid

from jaxlogit.likelihoods import Likelihood, Parameter


def _bernoulli(eta, y):
    return log_sigmoid((2 * y - 1) * eta)


def _softmax(eta, y):
    scores = log_softmax(jnp.concatenate([jnp.zeros((*eta.shape[:-1], 1)), eta], axis=-1))
    return jnp.take_along_axis(scores, y[..., None], axis=-1)[..., 0]


def _cumulative(eta, y, cut):
    below = jnp.concatenate([jnp.zeros(1), sigmoid(cut - eta[0]), jnp.ones(1)])
    return jnp.log(jnp.diff(below)[y])


def _over(present, values):
    return jnp.where(present, values, 0.0).sum()


def _one_event(eta, y, present):
    return _over(present & (y == 1), eta[:, 0]) - logsumexp(eta[:, 0], where=present)


def binary(eta, y):
    return _bernoulli(eta[0], y)


column = Likelihood(lambda eta, y, shift: _bernoulli(eta[0] + shift, y), columns=["shift"])
two_predictors = Likelihood(lambda eta, y: _bernoulli(eta[0] + eta[1], y), predictors=["more"])
classes = Likelihood(_softmax, outcomes="classes", per_class=True)
ordered = Likelihood(
    _cumulative,
    outcomes="ordered",
    parameters=[Parameter("cut", constraint="cutpoints")],
    domain=(-8, 8),
)
numeric = Likelihood(lambda eta, y: y * eta[0] - jnp.logaddexp(0.0, eta[0]), outcomes=None)
grouped = Likelihood(
    lambda eta, y, present, shift, level: _over(present, _bernoulli(eta[:, 0] + shift + level, y)),
    grouped=True,
    intercept=False,
    columns=["shift"],
    parameters=[Parameter("level")],
)
grouped_classes = Likelihood(
    lambda eta, y, present: _over(present, _softmax(eta, y)),
    outcomes="classes",
    per_class=True,
    grouped=True,
)
grouped_numeric = Likelihood(
    lambda eta, y, present: _over(present, y * eta[:, 0] - jnp.logaddexp(0.0, eta[:, 0])),
    outcomes=None,
    grouped=True,
)
matched = Likelihood(_one_event, grouped=True, relative=True)
