"""A user's likelihood of matched sets that is no product of its members' odds."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.special import gammaln

import jaxlogit as jl
from jaxlogit.likelihoods import Likelihood


def by_sum_of_odds(eta, y, present, most_events):
    """A choice of members is as likely as the sum of their odds."""
    odds = jnp.where(present, jnp.exp(eta[:, 0]), 0.0)
    n, k = present.sum(), (y * present).sum()
    choices_with_a_member = gammaln(n) - gammaln(k) - gammaln(n - k + 1)
    return jnp.log((odds * y).sum() / odds.sum()) - choices_with_a_member


def test_members_are_not_scored_as_if_it_were_one():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=400), "set": np.arange(400) // 5})
    frame["y"] = (frame["x"] + random.logistic(size=400)).groupby(frame["set"]).rank() > 3
    likelihood = Likelihood(by_sum_of_odds, grouped=True, relative=True)
    model = jl.fit("y ~ x", frame, likelihood=likelihood, group="set")
    assert model.coefficients["estimate"].iloc[0] > 0
    with pytest.raises(jl.InputError, match="product of their odds"):
        model.evaluate(frame)
