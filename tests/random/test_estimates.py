"""Random effects against R, and against likelihoods that are summed by brute force."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, logsumexp
from scipy.stats import chi2

import jaxlogit as jl
from jaxlogit.estimation.random import sums, tiles
from jaxlogit.likelihoods import Likelihood, Parameter
from jaxlogit.likelihoods.latent.quadrature import adaptive_rule
from tests.random.brute_force import (
    FITS,
    ROWS,
    bernoulli,
    by_group,
    check_maximum,
    choices,
    grid,
    of_choices,
    root,
)

ONE = "y ~ x + g + (1 | clinic)"
SETS = {"likelihood": "conditional", "group": "set"}
X = ROWS.x.to_numpy()[:, None]
poisson = Likelihood(
    lambda eta, y: y * eta[0] - jnp.exp(eta[0]) - jax.scipy.special.gammaln(y + 1), outcomes=None
)


@pytest.mark.parametrize(
    ("name", "formula", "keys"),
    [
        ("logit", ONE, {}),
        ("logit", ONE, {"integration": {"points": 25}}),
        ("probit", ONE, {"likelihood": "probit"}),
        ("cloglog", ONE, {"likelihood": "cloglog"}),
        ("offset", "y ~ x + g + offset(v) + (1 | clinic)", {}),
        ("trials", "cbind(events, w - events) ~ x + g + (1 | clinic)", {}),
        ("ordinal", "k ~ x + g + (1 | clinic)", {"likelihood": "ordinal"}),
        ("crossed", "y ~ x + g + (1 + x | clinic) + (1 | item)", {}),
        ("three_factors", "y ~ x + (1 | item) + (1 | region/clinic)", {}),
        ("nested", "y ~ x + g + (1 | region) + (1 | clinic)", {"integration": "laplace"}),
        ("poisson", "count ~ x + (1 | item) + (1 | clinic)", {"likelihood": poisson}),
    ],
)
def test_against_r(name, formula, keys):
    model, expected = jl.fit(formula, ROWS, **keys), FITS[name]
    table, count = model.coefficients, len(expected["estimates"])
    estimates = np.append(expected["estimates"], expected["deviations"])
    np.testing.assert_allclose((table.estimate - estimates) / table.std_error, 0, atol=0.01)
    np.testing.assert_allclose(table.std_error[:count], expected["errors"], rtol=0.005)
    if name != "trials":  # with several points, lme4 subtracts the saturated model's
        assert model.log_likelihood == pytest.approx(expected["loglik"], abs=0.005)
    if "modes" in expected:
        first = model.random_effects.estimate[: len(expected["modes"])]
        np.testing.assert_allclose(first, expected["modes"], atol=0.002)


def test_likelihood_ratios_against_r():
    tests = jl.fit(ONE, ROWS).term_tests().set_index("term")
    of_g, of_variance = (
        2 * (FITS["logit"]["loglik"] - FITS[n]["loglik"]) for n in ("without_g", "plain")
    )
    np.testing.assert_allclose(
        tests.statistic[["g", "sd(Intercept | clinic)"]], [of_g, of_variance], atol=0.01
    )
    assert tests.p_value.iloc[-1] == pytest.approx(chi2.sf(of_variance, 1) / 2, rel=0.01)


def test_profile_limits_against_r():
    keys = {"integration": "laplace", "inference": {"intervals": "profile"}}
    table = jl.fit("y ~ x + (1 | clinic)", ROWS, **keys).coefficients
    expected = np.array(FITS["profile"])
    expected[2] = np.exp(expected[2])
    np.testing.assert_allclose(table[["ci_low", "ci_high"]], expected, atol=0.002)


@pytest.mark.parametrize("bar", ["|", "||"])
def test_intercepts_and_slopes(bar):
    points, log_weights = grid(2, 31)

    def log_likelihood(p):
        effects = root(p[2], p[3], p[4] if bar == "|" else 0) @ points
        values = bernoulli(ROWS.y, p[0] + effects[0] + (p[1] + effects[1]) * X)
        return logsumexp(by_group(values, ROWS.clinic) + log_weights, axis=1).sum()

    check_maximum(jl.fit(f"y ~ x + (1 + x {bar} clinic)", ROWS), log_likelihood)


def test_three_nested_factors():
    random, wards = np.random.default_rng(4), np.arange(540) // 5
    levels = {"region": wards // 9, "clinic": wards // 3, "ward": wards}
    eta = sum(random.normal(0, 1.1, 108)[codes] for codes in levels.values())
    frame = pd.DataFrame(levels).assign(y=(random.logistic(size=540) < eta).astype(int))
    (points,), log_weights = grid(1, 23)

    def log_likelihood(p):
        eta = p[0] + p[1] * points[:, None, None] + p[2] * points[:, None] + p[3] * points
        events = by_group(frame.y, wards)[:, 0, None, None, None]
        values = events * eta - 5 * np.logaddexp(0, eta)
        for _ in range(2):
            values = logsumexp(values + log_weights, axis=-1)
            values = values.reshape(-1, 3, *values.shape[1:]).sum(axis=1)
        return logsumexp(values + log_weights, axis=-1).sum()

    check_maximum(jl.fit("y ~ (1 | region/clinic/ward)", frame), log_likelihood)


def test_few_regions_of_many_small_groups():
    """The mode of all effects together lies far from where a region's effect is."""
    random, pairs = np.random.default_rng(0), np.arange(8000) // 2
    eta = np.array([-3.0, -1.0, 0.5, 2.5])[pairs // 1000] + random.normal(0, 3, 4000)[pairs]
    frame = pd.DataFrame({"region": pairs // 1000, "pair": pairs})
    frame["y"] = (random.logistic(size=8000) < eta).astype(int)
    counts = pd.crosstab(frame.region[::2].to_numpy(), by_group(frame.y, pairs)[:, 0]).to_numpy()
    ((outer,), outer_weights), ((inner,), inner_weights) = grid(1, 801), grid(1, 61)

    def log_likelihood(p):
        eta = p[0] + p[1] * outer[:, None] + p[2] * inner
        values = np.arange(3)[:, None, None] * eta - 2 * np.logaddexp(0, eta)
        return logsumexp(
            counts @ logsumexp(values + inner_weights, axis=2) + outer_weights, 1
        ).sum()

    check_maximum(jl.fit("y ~ (1 | region/pair)", frame), log_likelihood)


@pytest.mark.parametrize(("size", "n_groups", "deviation"), [(4, 500, 10.0), (3000, 8, 2.0)])
def test_tiny_groups_that_differ_hugely_and_huge_groups(size, n_groups, deviation):
    random, groups = np.random.default_rng(0), np.arange(size * n_groups) // size
    x = np.arange(len(groups)) % 2
    eta = x - 1 + random.normal(0, deviation, n_groups)[groups]
    frame = pd.DataFrame({"g": groups, "x": x, "y": (random.logistic(size=len(x)) < eta) * 1})
    events = frame.pivot_table("y", "g", "x", "sum").to_numpy()[..., None]
    (points,), log_weights = grid(1, 1501)

    def log_likelihood(p):
        eta = p[0] + p[1] * np.arange(2)[:, None] + p[2] * points
        values = (events * eta - size / 2 * np.logaddexp(0, eta)).sum(axis=1)
        return logsumexp(values + log_weights, axis=1).sum()

    check_maximum(jl.fit("y ~ x + (1 | g)", frame), log_likelihood)


def test_each_class_has_its_own_effect():
    points, log_weights = grid(2, 27)

    def log_likelihood(p):
        effects = root(*p[4:]) @ points
        etas = [0 * X + 0 * effects[0], p[0] + p[1] * X + effects[0], p[2] + p[3] * X + effects[1]]
        values = log_softmax(np.array(etas), axis=0)[frame.k, np.arange(len(X))]
        return logsumexp(by_group(values, ROWS.clinic) + log_weights, axis=1).sum()

    random = np.random.default_rng(0)
    utility = (
        random.normal(size=(41, 3))[ROWS.clinic] + X * [0, 1, -1] + random.gumbel(size=(480, 3))
    )
    frame = ROWS.assign(k=utility.argmax(axis=1))
    model = jl.fit("k ~ x + (1 | clinic)", frame)
    assert model.coefficients["class"].tolist() == ["1", "1", "2", "2", "1", "2", "1"]
    check_maximum(model, log_likelihood)


@pytest.mark.parametrize("law", ["normal", "-lognormal"])
def test_correlated_coefficients_of_choices(law):
    def coefficients(p, normal):
        each = np.array(p[:2])[:, None] + root(*p[2:]) @ normal
        return each if law == "normal" else np.array([-np.exp(each[0]), each[1]])

    truth = [0.0, 1.0, 0.7, 1.0, 0.4]
    frame = choices(70, 8, lambda random, n: coefficients(truth, random.normal(size=(2, n))).T)
    points, log_weights = grid(2, 29)
    keys = {"distributions": {"x0": law}, "start": {"x0": 0.5}, **SETS}
    model = jl.fit("y ~ x0 + x1 + (0 + x0 + x1 | person)", frame, **keys)
    check_maximum(
        model,
        lambda p: logsumexp(of_choices(frame, coefficients(p, points)) + log_weights, 1).sum(),
    )
    assert np.isnan(model.coefficients.odds_ratio[0]) == (law != "normal")
    # A new person's probabilities are those of the population.
    new, at = frame[:3].drop(columns="person"), model.coefficients.estimate.to_numpy()
    chances = np.exp(log_softmax(new[["x0", "x1"]].to_numpy() @ coefficients(at, points), axis=0))
    np.testing.assert_allclose(
        model.predict_proba(new)[:, 1], chances @ np.exp(log_weights), atol=0.002
    )


def test_four_coefficients_by_points_on_spheres():
    frame = choices(30, 6, lambda random, n: random.normal(0.5, 1.0, (n, 4)))
    points, log_weights = grid(4, 15)
    points, log_weights = points[:, log_weights > -14], log_weights[log_weights > -14]

    def log_likelihood(p):
        values = of_choices(frame, p[:4, None] + p[4:, None] * points)
        return logsumexp(values + log_weights, axis=1).sum()

    terms = "x0 + x1 + x2 + x3"
    model = jl.fit(f"y ~ {terms} + (0 + {terms} || person)", frame, **SETS)
    check_maximum(model, log_likelihood, within=0.1, value=0.3)


@pytest.mark.parametrize("integration", ["auto", "laplace"])
def test_sets_of_unequal_sizes_equal_a_logit_of_differences(integration):
    frame = choices(60, 8, lambda random, n: random.normal(1.0, 1.0, (n, 1)))
    pairs = frame.sort_values("y").groupby("set").tail(2).sort_index()
    first, second = pairs[::2].reset_index(), pairs[1::2].reset_index()
    expected = jl.fit(
        "y ~ 0 + x0 + (0 + x0 | person)",
        first.assign(x0=first.x0 - second.x0),
        integration=integration,
    )
    # A third member that nobody could choose changes nothing but the sizes.
    hopeless = first[first.set % 3 == 0].assign(y=0, v=-200.0)
    mixed = pd.concat([pairs.assign(v=0.0), hopeless]).sample(frac=1, random_state=0)
    found = jl.fit("y ~ x0 + (0 + x0 | person)", mixed, offset="v", integration=integration, **SETS)
    columns = ["estimate", "std_error"]
    np.testing.assert_allclose(
        found.coefficients[columns], expected.coefficients[columns], rtol=1e-3
    )


def test_a_parameter_of_your_own_keeps_to_its_range():
    def lapsing(eta, y, lapse):
        event = 0.001 + 0.998 * jax.nn.sigmoid(eta[0])
        # With rows as these are, the last term is greatest at a lapse below 0.
        return jnp.log(jnp.where(y == 1, event, 1 - event)) - (lapse + 1) ** 2

    def fit(parameters, **fixed):
        likelihood = Likelihood(partial(lapsing, **fixed), outcomes=None, parameters=parameters)
        return jl.fit("y ~ x + (1 | clinic)", ROWS, likelihood=likelihood).coefficients

    found, expected = fit([Parameter("lapse", constraint="unit")]), fit([], lapse=0.0)
    assert found.status[2] == "bound" and 0 < found.estimate[2] < 1e-9
    columns = ["estimate", "std_error"]
    np.testing.assert_allclose(found.drop(2)[columns], expected[columns], rtol=1e-3)


def test_raw_columns_give_the_same_model():
    centred = jl.fit("y ~ x + I(x**2) + (1 + x | clinic)", ROWS)
    raw = jl.fit("y ~ year + I(year**2) + (1 + year | clinic)", ROWS.assign(year=2000 + 5 * ROWS.x))
    assert raw.log_likelihood == pytest.approx(centred.log_likelihood, abs=1e-3)
    slopes = [model.coefficients.loc[4, ["estimate", "std_error"]] for model in (raw, centred)]
    np.testing.assert_allclose(5 * slopes[0].astype(float), slopes[1].astype(float), rtol=1e-3)
    np.testing.assert_allclose(
        raw.predict_proba(ROWS.assign(year=2000 + 5 * ROWS.x)),
        centred.predict_proba(ROWS),
        atol=1e-3,
    )


@pytest.mark.parametrize("term", ["(1 + x | clinic)", "(1 | region/clinic)"])
def test_groups_that_are_too_long_for_one_tile_and_rows_that_are_not_kept(term, monkeypatch):
    expected = jl.fit(f"y ~ x + {term}", ROWS).coefficients
    monkeypatch.setattr(tiles, "_CELLS_IN_A_TILE", 150)
    monkeypatch.setattr(tiles, "_MOST_CELLS_KEPT", 0)
    monkeypatch.setattr(sums, "_MOST_CELLS", 128)
    found = jl.fit(f"y ~ x + {term}", ROWS.sample(frac=1, random_state=0)).coefficients
    np.testing.assert_allclose(
        found[["estimate", "std_error"]], expected[["estimate", "std_error"]], rtol=1e-3
    )


@pytest.mark.parametrize(("dimensions", "points"), [(4, 64), (6, 500), (15, 64)])
def test_the_spherical_rule_has_the_normals_moments(dimensions, points):
    u, log_weights = adaptive_rule(dimensions, points)
    weights = np.exp(log_weights)
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    np.testing.assert_allclose((u * weights[:, None]) @ u.mT - np.eye(dimensions), 0, atol=1e-12)
    squares = (u**2).sum(axis=1)
    np.testing.assert_allclose((weights * squares**2).sum(axis=1), dimensions * (dimensions + 2))
    # In one direction, a fourth moment is right only on average over the variants.
    assert (weights[:, None] * u**4).sum(axis=2).mean() == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(("n_effects", "deviation"), [(5, 4.0), (8, 1.0)])
def test_many_effects_whose_integral_is_a_product(n_effects, deviation):
    """Each row has one of the effects, so each can be fitted alone, with a rule of one dimension."""
    random, n_groups, size = np.random.default_rng(0), 80, 8
    group, task = np.divmod(np.arange(n_groups * n_effects * size) // size, n_effects)
    effects = random.normal(0.5, deviation, (n_groups, n_effects))[group, task]
    frame = pd.DataFrame(np.eye(n_effects)[task]).add_prefix("x")
    terms = " + ".join(frame)
    frame = frame.assign(g=group, y=random.logistic(size=len(group)) < effects)
    model = jl.fit(f"y ~ 0 + {terms} + (0 + {terms} || g)", frame)
    alone = [jl.fit("y ~ 1 + (1 | g)", frame[task == each]) for each in range(n_effects)]
    expected = pd.concat([fit.coefficients for fit in alone]).sort_index(kind="stable")
    found, std_errors = model.coefficients, expected.std_error.to_numpy()
    assert np.abs((found.estimate - expected.estimate.to_numpy()) / std_errors).max() < 0.1
    np.testing.assert_allclose(found.std_error, std_errors, rtol=0.06)
    assert model.log_likelihood == pytest.approx(sum(fit.log_likelihood for fit in alone), abs=0.5)
