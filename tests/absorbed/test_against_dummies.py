"""Absorbing a factor gives what its dummies give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlogit as jl
from jaxlogit.estimation.absorbed import connections, level_system, linear
from jaxlogit.estimation.absorbed import panel as panels
from jaxlogit.likelihoods import Likelihood, Parameter
from tests.absorbed.panels import assert_same_slopes, by_term, note, panel, with_dummies
from tests.likelihoods import kinds

FACTORS = ["person", "person + year", "year + firm + person", "person + firm:half"]
OPTIONS = [
    {},
    {"likelihood": "probit", "offset": "off"},
    {"likelihood": "cloglog", "weights": {"column": "w", "kind": "frequency"}},
    {"trials": "w"},
]


@pytest.mark.parametrize("seed", range(16))
def test_any_factors_and_likelihood(seed):
    random = np.random.default_rng(seed)
    frame = panel(seed, people=int(random.integers(30, 40)), stay=random.choice([0, 0.5]))
    frame["half"] = frame.year > 2003
    options = OPTIONS[seed // 4]
    formula = f"{'events' if 'trials' in options else 'y'} ~ x + z + g | {FACTORS[seed % 4]}"
    model, dummies = jl.fit(formula, frame, **options), with_dummies(formula, frame, **options)
    assert_same_slopes(model, dummies)
    assert "Intercept" not in by_term(model).index
    ours, theirs = (fit.predict_proba(frame)[:, 1] for fit in (model, dummies))
    fitted = ~np.isnan(ours)
    np.testing.assert_allclose(ours[fitted], theirs[fitted], atol=1e-7)
    assert np.isin(theirs[~fitted], [0, 1]).all()
    assert model.statistics.n_coefficients == np.linalg.matrix_rank(_matrix(frame[fitted], formula))


def _matrix(frame, formula):
    factors = [[p.strip() for p in f.split(":")] for f in formula.split("|")[1].split("+")]
    codes = [frame.groupby(parts).ngroup().to_numpy() for parts in [["g"], *factors]]
    return np.column_stack([frame.x, frame.z, *(np.eye(c.max() + 1)[c] for c in codes)])


@pytest.mark.parametrize(
    "limits",
    [
        {"_STEPS_BEFORE_FORMING": 1000},
        {"_STEPS_BEFORE_FORMING": 1, "_STEPS_BEFORE_FACTORING": 1000},
        {"_STEPS_BEFORE_FORMING": 1, "_STEPS_BEFORE_FACTORING": 1},
        {"_STEPS_BEFORE_FORMING": 1, "_STEPS_BEFORE_FACTORING": 1, "_MOST_FACTORING_WORK": 0},
    ],
    ids=["products", "formed", "factored", "too dear to factor"],
)
def test_each_way_to_solve_for_large_factors(monkeypatch, limits):
    frame, formula = panel(3, people=150, firms=25, stay=0.85), "y ~ x + z | person + firm + year"
    inference = {"covariance": "cluster", "cluster": "firm"}
    dense = jl.fit(formula, frame, inference=inference)
    for name, value in (limits | {"MOST_DENSE_LEVELS": 0, "_ROWS_WORTH_THREADS": 0}).items():
        monkeypatch.setattr(linear if "WORK" in name else level_system, name, value)
    monkeypatch.setattr(connections, "MOST_DENSE_LEVELS", 0)
    monkeypatch.setattr(panels, "_BLOCK_ROWS", 300)
    model = jl.fit(formula, frame, inference=inference)
    assert_same_slopes(model, dense)
    np.testing.assert_allclose(model.predict_proba(frame), dense.predict_proba(frame), atol=1e-7)
    assert model.statistics.n_absorbed == dense.statistics.n_absorbed


@pytest.fixture(scope="module")
def mixed():
    """A panel in which every person has both outcomes."""
    frame = panel(1, people=36)
    return frame[frame.groupby("person").y.transform("nunique") == 2]


@pytest.mark.parametrize(
    "options",
    [
        {"inference": {"covariance": "HC0"}},
        {"inference": {"covariance": "HC1"}},
        {"inference": {"covariance": "cluster", "cluster": "firm"}},
        {"inference": {"covariance": "HC0"}, "weights": {"column": "w", "kind": "frequency"}},
        {"weights": {"column": "w", "kind": "sampling"}},
    ],
)
def test_sandwiches(mixed, options):
    formula = "y ~ x + z | person + year"
    assert_same_slopes(jl.fit(formula, mixed, **options), with_dummies(formula, mixed, **options))


def test_profile_intervals_and_tests_of_terms(mixed):
    formula, inference = "y ~ x * g | person + year", {"intervals": "profile"}
    model = jl.fit(formula, mixed, inference=inference)
    dummies = with_dummies(formula, mixed, inference=inference)
    ours, limits = by_term(model), ["ci_low", "ci_high"]
    np.testing.assert_allclose(ours[limits], by_term(dummies).loc[ours.index, limits], atol=1e-5)
    tests, theirs = (fit.term_tests().set_index("term") for fit in (model, dummies))
    np.testing.assert_allclose(tests.statistic, theirs.statistic[tests.index], rtol=1e-6)
    smaller = jl.fit("y ~ 1 | person + year", mixed)
    assert model.statistics.null_log_likelihood == pytest.approx(smaller.log_likelihood, abs=1e-6)
    assert model.nested_test(smaller).statistic == pytest.approx(model.statistics.lr_statistic)
    assert model.statistics.aic == pytest.approx(dummies.statistics.aic)
    assert model.statistics.df_residual == dummies.statistics.df_residual


def test_bootstrap_by_person(mixed):
    inference = {"covariance": "bootstrap", "cluster": "person", "draws": 20}
    formula = "y ~ x + z | person + year"
    model, dummies = (f(formula, mixed, inference=inference) for f in (jl.fit, with_dummies))
    ours = by_term(model).std_error
    np.testing.assert_allclose(ours, by_term(dummies).std_error[ours.index], rtol=1e-3)


@pytest.mark.parametrize("likelihood", ["logit", "probit"])
def test_average_effects_count_the_dropped_rows_as_dummies_do(likelihood):
    frame, formula = panel(2, people=36), "y ~ x + I(x**2) + z + g | person + year"
    model, dummies = (f(formula, frame, likelihood=likelihood) for f in (jl.fit, with_dummies))
    assert model.statistics.n_rows < len(frame)
    ours, theirs = (fit.effects().set_index(["variable", "level"]) for fit in (model, dummies))
    columns = ["estimate", "std_error"]
    np.testing.assert_allclose(ours[columns], theirs.loc[ours.index, columns], rtol=1e-5)
    columns = ["risk", "risk_std_error", "ratio_low"]
    np.testing.assert_allclose(model.risks("g")[columns], dummies.risks("g")[columns], rtol=1e-5)


def test_ordinal_cutpoints_are_measured_from_the_first():
    frame, formula = panel(4, people=36), "grade ~ x + z | person + year"
    frame.loc[frame.person == 2, "grade"], frame.loc[frame.person == 1, "grade"] = 3, 1
    model, dummies = (f(formula, frame, likelihood="ordinal") for f in (jl.fit, with_dummies))
    assert_same_slopes(model, dummies, ["x", "z"])
    ours, theirs = by_term(model), by_term(dummies).estimate
    assert ours.status["0|1"] == "aliased"
    assert "take its place" in note(model, "aliased")
    np.testing.assert_allclose(
        ours.estimate[["1|2", "2|3"]], theirs[["1|2", "2|3"]] - theirs["0|1"]
    )
    effects = model.fixed_effects().set_index(["factor", "level"]).estimate["person"]
    assert effects["2"] == np.inf and np.isfinite(effects["1"])


def _poisson(eta, y):
    return y * eta[0] - jnp.exp(eta[0]) - jax.scipy.special.gammaln(y + 1)


def _student(eta, y, scale):
    return -3 * jnp.log1p(((y - eta[0]) / scale) ** 2 / 5) - jnp.log(scale)


def test_a_users_counts_lose_the_levels_of_zeros():
    frame, formula = panel(5, people=36), "count ~ x + z | person + year"
    frame.loc[frame.person < 3, "count"] = 0
    likelihood = Likelihood(_poisson, outcomes=None)
    model = jl.fit(formula, frame, likelihood=likelihood)
    some = frame[frame.groupby("person")["count"].transform("max") > 0]
    assert model.statistics.n_rows == len(some) < len(frame)
    assert_same_slopes(model, with_dummies(formula, some, likelihood=likelihood))


def test_a_users_likelihood_that_is_not_concave_and_has_a_parameter():
    frame, formula = panel(6, people=36), "amount ~ x + z | person + year"
    scale = Parameter("scale", 1.0, constraint="positive")
    likelihood = Likelihood(_student, outcomes=None, parameters=(scale,))
    model, dummies = (f(formula, frame, likelihood=likelihood) for f in (jl.fit, with_dummies))
    assert_same_slopes(model, dummies)


@pytest.mark.parametrize("kind", ["binary", "column", "numeric", "ordered", "falling"])
def test_a_users_copy_of_a_built_in_likelihood(kind):
    frame, ordered = panel(2, people=36).assign(shift=0.0), kind == "ordered"
    formula = f"{'grade' if ordered else 'y'} ~ x + z | person + year"
    expected = jl.fit(formula, frame, likelihood="ordinal" if ordered else "logit")
    if kind == "falling":
        likelihood, frame = (
            (lambda eta, y: kinds.binary(-eta, y)),
            frame.assign(x=-frame.x, z=-frame.z),
        )
    else:
        likelihood = getattr(kinds, kind)
    model = jl.fit(
        formula, frame, likelihood=likelihood, columns=["shift"] if kind == "column" else []
    )
    assert model.statistics.n_rows == expected.statistics.n_rows
    assert_same_slopes(model, expected, ["x", "z"])
