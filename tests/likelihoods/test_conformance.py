"""The conformance check stays inside the domain, and takes every kind of grouped likelihood."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlogit as jl
from jaxlogit.likelihoods import (
    Likelihood,
    Parameter,
    check_likelihood,
    logit,
    multinomial,
    ordinal,
)
from jaxlogit.likelihoods.conformance import fingerprint
from jaxlogit.likelihoods.family import Family


def independent(of_row, masked=True):
    """Return a grouped likelihood whose members have nothing in common."""

    def log_prob(eta, y, present, **parameters):
        values = jax.vmap(lambda eta, y: of_row(eta, y, **parameters))(eta, y)
        return (jnp.where(present, values, 0.0) if masked else values).sum()

    return replace(of_row, log_prob=log_prob, grouped=True, margins=None)


@pytest.mark.parametrize("domain", [(0, 1), (-np.inf, 0), (5, 5.001)])
@pytest.mark.parametrize("grouped", [False, True])
def test_nothing_outside_the_domain_is_tried(domain, grouped):
    def log_prob(eta, y, spread):
        inside = ((eta > domain[0]) & (eta < domain[1])).all() & (spread > 0)
        return logit(eta[:1] + spread * eta[1], y) + jnp.where(inside, 0.0, jnp.nan)

    spread = Parameter("spread", 1e-7, "positive")
    likelihood = Likelihood(log_prob, predictors=["other"], parameters=[spread], domain=domain)
    assert check_likelihood(independent(likelihood) if grouped else likelihood) is None


def test_a_fault_inside_the_domain_is_found():
    def risk(eta, y):
        return jnp.log(jnp.where(y == 1, eta[0], 1 - eta[0]))

    assert check_likelihood(Likelihood(risk, domain=(0, 1))) is None
    with pytest.raises(jl.InputError, match=r"is -inf at eta = \[1\]"):
        check_likelihood(Likelihood(risk, domain=(0, 2)))
    with pytest.raises(jl.InputError, match="least and then the greatest"):
        Likelihood(risk, domain=(1, 0))


@pytest.mark.parametrize(("of_row", "n_classes"), [(ordinal, 3), (ordinal, 26), (multinomial, 26)])
def test_groups_of_classes(of_row, n_classes):
    assert check_likelihood(independent(of_row), n_classes=n_classes) is None


def test_faults_of_groups_of_many_classes_are_found():
    with pytest.raises(jl.InputError, match="pad a group"):
        check_likelihood(independent(multinomial, masked=False), n_classes=9)
    halved = replace(multinomial, log_prob=lambda eta, y: multinomial(eta, y) / 2)
    with pytest.raises(jl.InputError, match="sum to"):
        check_likelihood(independent(halved), n_classes=9)


def test_groups_of_numbers_with_a_column():
    def fixed_effects_poisson(eta, y, present, years):
        scores = jnp.where(present, eta[:, 0] + jnp.log(years), -1e30)
        return jnp.where(present, y * jax.nn.log_softmax(scores), 0.0).sum()

    likelihood = Likelihood(
        fixed_effects_poisson, outcomes=None, columns=["years"], grouped=True, relative=True
    )
    assert check_likelihood(likelihood, outcomes=range(200), columns={"years": 2.5}) is None


def test_the_points_of_a_fingerprint_never_change():
    """Saved models hold them. They ignore the domain, but for two that are drawn at random."""
    echo = Likelihood(lambda eta, y: eta[0] + 100 * y, outcomes=None, domain=(0.2, 9))
    drawn = np.random.default_rng(0).uniform(-1.5, 1.5, 2).clip(0.3)
    points, outcomes = np.r_[0, 0, drawn], np.array([0.5, 1])
    np.testing.assert_allclose(
        fingerprint(Family(echo, 0)), (points[:, None] + 100 * outcomes).ravel()
    )
    totals = 100 * np.array([1.5, 2, 2, 2.5])
    np.testing.assert_allclose(
        fingerprint(Family(independent(echo), 0)), (1.7 * points[:, None] + totals).ravel()
    )
