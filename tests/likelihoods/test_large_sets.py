"""Large matched sets, against the recursion and against closed forms."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import nchypergeom_fisher
from scipy.stats.contingency import odds_ratio

import jaxlogit as jl
from jaxlogit.likelihoods import conditional
from jaxlogit.likelihoods.family import Family
from jaxlogit.scoring.within_groups import by_group, event_chances


def by_recursion(scores, columns, n_events):
    """Return the log of the sum over all choices, and the mean and variance of their total column."""
    log_sums = np.r_[0, np.full(n_events, -1e30)].astype(np.longdouble)
    means, variances = np.zeros_like(log_sums), np.zeros_like(log_sums)
    for score, column in zip(scores, columns, strict=True):
        either = np.logaddexp(log_sums[1:], log_sums[:-1] + score)
        within = np.exp(log_sums[:-1] + score - either).clip(0, 1)
        gain = means[:-1] + column - means[1:]
        variances[1:] += within * (variances[:-1] - variances[1:] + (1 - within) * gain**2)
        means[1:] += within * gain
        log_sums[1:] = either
    return log_sums[-1], means[-1], variances[-1]


@partial(jax.jit, static_argnums=4)
def with_derivatives(scores, column, y, present, most_events):
    def value(slope):
        return conditional((scores + slope * column)[:, None], y, present, most_events=most_events)

    return value(0.0), jax.grad(value)(0.0), jax.grad(jax.grad(value))(0.0)


@pytest.mark.parametrize(("size", "most_events"), [(64, 64), (1024, 4), (1024, 1024)])
def test_values_and_derivatives_are_those_of_the_recursion(size, most_events):
    random = np.random.default_rng(size)
    n_members = size - 7
    present, column = np.arange(size) < n_members, random.normal(size=size)
    most = min(most_events, n_members)
    for n_events in (0, 1, most // 2, most - 1, most):
        for spread, separated in [(0, False), (1, False), (40, False), (3000, False), (40, True)]:
            y = np.zeros(size, np.int32)
            y[random.permutation(n_members)[:n_events]] = 1
            scores = spread * (random.normal(size=size) + 10 * (y if separated else 1))
            log_sum, mean, variance = by_recursion(scores[present], column[present], n_events)
            expected = [y @ scores.astype(np.longdouble) - log_sum, y @ column - mean, -variance]
            with jax.enable_x64():
                found = np.array(with_derivatives(scores, column, y, present, most_events))
            np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-10, atol=1e-10)


def test_one_large_set_gives_the_conditional_odds_ratio_of_its_table():
    table = np.array([[1400, 1100], [1100, 1400]])  # by outcome and exposure
    cells = pd.DataFrame({"y": [1, 1, 0, 0], "x": [1.0, 0.0, 1.0, 0.0], "set": 0})
    frame = cells.loc[cells.index.repeat(table.ravel())].reset_index(drop=True)
    model = jl.fit("y ~ x", frame, likelihood="conditional", group="set")
    ratio = odds_ratio(table).statistic
    exposed_events = nchypergeom_fisher(5000, 2500, 2500, ratio)
    found = model.coefficients.loc[0, ["estimate", "std_error"]].astype(float)
    np.testing.assert_allclose(found, [np.log(ratio), 1 / exposed_events.std()], rtol=1e-6)
    shares = np.where(frame["x"], ratio, 1) / (2500 * (1 + ratio))
    np.testing.assert_allclose(model.predict_proba(frame)[:, 1], shares, rtol=1e-7)
    assert model.evaluate(frame)["log_loss"] > 0


def working_memory(family, size):
    def curvature(z, y, present):
        return jax.hessian(lambda slope: family.group(slope * z, y, present, {}))(1.0)

    with jax.enable_x64():
        inputs = np.zeros((size, 1)), np.zeros(size, np.int32), np.ones(size, bool)
        return jax.jit(curvature).lower(*inputs).compile().memory_analysis().temp_size_in_bytes


def test_memory_grows_with_the_members_of_each_set_alone():
    family = Family(conditional).with_most_events(2500)
    assert working_memory(family, 8192) < 8192 * 1000
    assert working_memory(family, 4) < 4 * 1000


@pytest.mark.parametrize("most_events", [1, 30])
def test_chances_under_a_likelihood_of_ones_own(most_events):
    """Doubling `eta` inside the likelihood must equal doubling it outside."""

    def doubled(eta, y, present, most_events):
        return conditional(2 * eta, y, present, most_events=most_events)

    random = np.random.default_rng(0)
    codes, z = np.repeat([0, 1, 2], [3, 100, 4]), random.normal(size=(107, 1))
    y = np.zeros(107, int)
    y[[0, 106]] = y[3 : 3 + most_events] = 1
    own = Family(replace(conditional, log_prob=doubled, name="doubled"))
    np.testing.assert_allclose(
        by_group(event_chances, own, z, y, {}, codes),
        by_group(event_chances, Family(conditional), 2 * z, y, {}, codes),
        rtol=1e-9,
    )


def test_pairs_beside_a_large_set_add_their_own_likelihood():
    """Pairs in which only the case, or only the control, is exposed give McNemar's likelihood."""
    large = pd.DataFrame({"y": [1, 0] * 50, "x": [1.0, 0.0] * 30 + [0.0, 1.0] * 20, "set": -1})
    pairs = large.assign(set=np.arange(100) // 2)
    model = jl.fit("y ~ x", pd.concat([pairs, large]), likelihood="conditional", group="set")
    slope, standard_error = model.coefficients.loc[0, ["estimate", "std_error"]]
    exposed_events, chance = nchypergeom_fisher(100, 50, 50, np.exp(slope)), expit(slope)
    assert exposed_events.mean() + 50 * chance == pytest.approx(60, rel=1e-8)
    information = exposed_events.var() + 50 * chance * (1 - chance)
    assert standard_error == pytest.approx(information**-0.5, rel=1e-6)
