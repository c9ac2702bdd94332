"""Ridge, lasso, elastic net and bounds, against glmnet and the conditions for an optimum."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

import jaxlogit as jl
from jaxlogit.api.fitting import prepare_frame, settings_from_keywords
from jaxlogit.design.splits import inner_folds_of
from jaxlogit.model.model import result_of
from jaxlogit.solvers.proximal import ProximalStepper, Regulariser
from tests.r_fits import FITS, ROWS, TERMS, estimates
from tests.simulate import arrays

FREQUENCY = {"column": "w", "kind": "frequency"}


def lasso(strength, **more):
    return {"kind": "lasso", "strength": strength, **more}


def fit(outcome="y", rows=ROWS, **keywords):
    return jl.fit(f"{outcome} ~ {TERMS}", rows, **keywords)


GLMNET = {
    "lasso": {"penalty": lasso(0.03)},
    "ridge": {"penalty": {"kind": "ridge", "strength": 0.1}},
    "elastic_net": {
        "penalty": {"kind": "elastic_net", "strength": 0.08, "l1_ratio": 0.3},
        "weights": FREQUENCY,
    },
    "raw": {"penalty": lasso(0.02, standardize=False)},
    "exempt": {"penalty": lasso(0.05, exempt=["g"])},
    "bounded": {"penalty": lasso(0.005), "bounds": {"x": {"max": 0.5}}},
    "probit_lasso": {"penalty": lasso(0.04), "likelihood": "probit"},
    "multinomial_lasso": {"penalty": lasso(0.02), "outcome": "k"},
    "multinomial_ridge": {"penalty": {"kind": "ridge", "strength": 0.05}, "outcome": "k"},
}


@pytest.mark.parametrize("method", ["auto", "lbfgs", "adam"])
@pytest.mark.parametrize("name", GLMNET)
def test_glmnets_estimates_with_exact_zeros(name, method):
    model, expected = fit(**GLMNET[name], solver={"method": method}), np.array(FITS[name])
    np.testing.assert_allclose(estimates(model), expected, rtol=1e-5)
    assert model.coefficients[["std_error", "p_value"]].isna().all(axis=None)
    assert model.statistics.aic is None


def test_the_log_likelihood_is_unpenalised_and_survives_saving(tmp_path):
    model = fit("k", penalty=lasso(0.02), baseline="2")
    chances = model.predict_proba(ROWS)
    assert model.log_likelihood == pytest.approx(np.log(chances[ROWS.index, ROWS["k"]]).sum())
    np.testing.assert_allclose(chances, fit("k", penalty=lasso(0.02)).predict_proba(ROWS), 1e-7)
    model.save(tmp_path / "model.json")
    np.testing.assert_array_equal(jl.load(tmp_path / "model.json").predict_proba(ROWS), chances)


def test_two_classes_share_a_lassos_coefficients_equally():
    both = estimates(fit(penalty=lasso(0.03), likelihood="multinomial")).reshape(2, -1)
    np.testing.assert_allclose(both, np.outer([-0.5, 0.5], FITS["lasso"]), rtol=1e-5)


@pytest.mark.parametrize(
    "keywords",
    [{"likelihood": "ordinal", "outcome": "k"}, {"likelihood": "conditional", "group": "set"}],
)
def test_other_likelihoods_run_from_no_slopes_to_the_plain_fit(keywords):
    assert not estimates(fit(penalty=lasso(10), **keywords))[:5].any()
    expected = FITS[keywords["likelihood"]]["estimates"]
    np.testing.assert_allclose(estimates(fit(penalty=lasso(1e-10), **keywords)), expected, 1e-4)


def test_a_ridge_splits_equal_columns_and_only_exempt_or_constant_ones_are_aliased():
    rows = ROWS.assign(twin=ROWS["x"], double=2 * ROWS["z"], one=7.1)
    penalty = {"kind": "ridge", "strength": 0.1, "exempt": ["z", "double"]}
    table = jl.fit("y ~ x + twin + z + double + one", rows, penalty=penalty).coefficients
    assert table["status"].tolist() == ["ok", "ok", "ok", "ok", "aliased", "aliased"]
    assert table["estimate"][1] == pytest.approx(table["estimate"][2], rel=1e-9)


def test_only_exempt_terms_can_separate():
    rows = ROWS.assign(noise=(ROWS["y"] * (ROWS.index < 30)).astype(float))
    assert np.isfinite(estimates(fit(rows=rows, penalty=lasso(0.01)))).all()
    model = fit(rows=rows, penalty=lasso(0.01, exempt="noise"))
    assert model.coefficients["status"].tolist() == ["ok", "ok", "separated", "ok", "ok", "ok"]


def assert_lasso_optimum(X, y, beta, strength, tolerance):
    X = sparse.csr_array(X)
    sizes = np.sqrt((X**2).mean(axis=0) - X.mean(axis=0) ** 2)
    residuals = (y - expit(beta[0] + X @ beta[1:])) / len(y)
    pulls, used = (X.T @ residuals)[sizes > 0] / sizes[sizes > 0] / strength, beta[1:][sizes > 0]
    assert abs(residuals.sum()) < tolerance * strength
    assert np.abs(pulls).max() < 1 + tolerance
    np.testing.assert_allclose(pulls[used != 0], np.sign(used[used != 0]), atol=tolerance)


def test_more_columns_than_rows():
    X, y = arrays(40, 150)
    beta = estimates(jl.fit_arrays(X, y, penalty=lasso(0.005)))
    assert_lasso_optimum(X, y, beta, 0.005, 1e-6)
    assert np.count_nonzero(beta) <= 40


def test_a_wide_sparse_lasso_needs_no_hessian():
    random = np.random.default_rng(0)
    X = sparse.random_array((2000, 20_000), density=5e-4, rng=random, format="csr")
    y = X @ random.normal(size=20_000) > random.logistic(size=2000)
    model = jl.fit_arrays(X, y, penalty=lasso(0.01))
    assert model.statistics.method == "lbfgs" and model.statistics.n_nonzero > 0
    assert_lasso_optimum(X, y, np.nan_to_num(estimates(model)), 0.01, 1e-4)


def test_a_bound_equals_an_offset():
    model = fit(bounds={"x": {"max": 0.5}, "noise": {"min": -9}})
    held = jl.fit("y ~ noise + z + g", ROWS.assign(o=0.5 * ROWS["x"]), offset="o")
    table, columns = model.coefficients, ["estimate", "std_error", "p_value"]
    assert table.loc[1, ["estimate", "status"]].tolist() == [0.5, "bound"]
    assert table.loc[1, ["std_error", "p_value"]].isna().all()
    np.testing.assert_allclose(table.drop(1)[columns], held.coefficients[columns], rtol=1e-6)


def test_the_intercept_and_whole_terms_take_bounds():
    model = fit(bounds={"Intercept": {"max": 0}, "g": {"min": 2}})
    assert estimates(model)[[0, 4, 5]].tolist() == [0, 2, 2]
    held = jl.fit("y ~ 0 + x + noise + z", ROWS.assign(o=2.0 * (ROWS["g"] != "a")), offset="o")
    np.testing.assert_allclose(estimates(model)[1:4], estimates(held), rtol=1e-6)


@pytest.mark.parametrize(
    ("bound", "estimate", "status"),
    [({"max": 3}, 3, "bound"), ({"max": 25}, 25, "bound"), ({"min": 0}, np.inf, "separated")],
)
def test_a_bound_holds_a_separated_term_on_its_own_side_only(bound, estimate, status):
    rows = ROWS.assign(noise=(ROWS["y"] * (ROWS.index < 30)).astype(float))
    table = fit(rows=rows, bounds={"noise": bound}).coefficients
    assert table.loc[2, ["estimate", "status"]].tolist() == [estimate, status]


def test_cross_validation_equals_refits_on_its_folds():
    penalty = {"kind": "lasso", "folds": 3, "steps": 8, "min_ratio": 0.01}
    model = fit(penalty=penalty, weights=FREQUENCY)
    path = pd.DataFrame(model.tables["path"])
    prepared = prepare_frame(settings_from_keywords(f"y ~ {TERMS}", {"weights": FREQUENCY}), ROWS)
    strata = partial(result_of(model).scorer.outcome.codes, prepared.recipe)
    folds = inner_folds_of(prepared.recipe, prepared.batches, 3, strata).masks(prepared.batches[0])
    refit = partial(fit, penalty=lasso(path["strength"][4]), weights=FREQUENCY)
    losses = np.array([refit(rows=ROWS[a]).evaluate(ROWS[b])["log_loss"] for a, b in folds])
    weights = [ROWS["w"][test].sum() for _, test in folds]
    mean = np.average(losses, weights=weights)
    assert path["cv_loss"][4] == pytest.approx(mean, rel=1e-6)
    error = np.sqrt(np.average((losses - mean) ** 2, weights=weights) / 2)
    assert path["cv_se"][4] == pytest.approx(error, rel=1e-4)

    best = path["cv_loss"].idxmin()
    assert path["chosen"].tolist() == [int(step == best) for step in range(8)]
    assert model.statistics.strength == path["strength"][best]
    direct = fit(penalty=lasso(path["strength"][best]), weights=FREQUENCY)
    np.testing.assert_allclose(estimates(model), estimates(direct), rtol=1e-6)
    within = path["cv_loss"] <= path["cv_loss"][best] + path["cv_se"][best]
    sparing = fit(penalty=penalty | {"rule": "1se"}, weights=FREQUENCY)
    assert sparing.statistics.strength == path["strength"][within].max()
    assert len(model.tables["path_coefficients"]["estimate"]) == 8 * 5


@pytest.mark.parametrize("seed", range(20))
def test_a_step_minimises_the_model_with_its_kinks(seed):
    random = np.random.default_rng(seed)
    A, b = random.normal(size=(8 + seed, 15)), random.normal(size=8 + seed)
    l1, l2 = random.uniform(0.1, 2, 15), random.choice([0, 0.5], 15)
    regulariser = Regulariser(
        l1, l2, random.choice([-np.inf, -0.1, 0], 15), random.choice([np.inf, 0.2], 15)
    )
    theta = np.clip(random.normal(size=15), regulariser.lower, regulariser.upper)
    stepper = ProximalStepper(regulariser)
    stepper.reset(A.T @ A)

    def value(x):
        return 0.5 * np.sum((A @ x - b) ** 2) + regulariser.value(x)

    limits = [(0, limit) for limit in np.r_[regulariser.upper, -regulariser.lower]]
    best = minimize(
        lambda v: value(v[:15] - v[15:]) + l1 @ (v[:15] + v[15:] - np.abs(v[:15] - v[15:])),
        np.zeros(30),
        bounds=limits,
    )
    assert value(theta + stepper.propose(theta, A.T @ (A @ theta - b))) <= best.fun + 1e-9


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"penalty": lasso(-1)}, "above 0, or `cv`"),
        ({"penalty": lasso(0.1, l1_ratio=0.5)}, "elastic_net"),
        ({"penalty": lasso(0.1, rule="1se")}, "only with `strength: cv`"),
        ({"penalty": {"kind": "firth", "strength": 1}}, "does not apply"),
        ({"penalty": lasso(0.1, exempt=["nois"])}, "Did you mean 'noise'"),
        ({"bounds": {"nois": {"min": 0}}}, "Did you mean 'noise'"),
        ({"bounds": {"x": {"min": 1, "max": 0}}}, "above `max`"),
        ({"outcome": "k", "offset": "w"}, "does not apply"),
    ],
)
def test_faulty_settings(keywords, words):
    with pytest.raises(jl.InputError, match=words):
        fit(**keywords)
