"""Every solver ends where Newton's method does, and says what ran."""

from unittest import mock

import numpy as np
import optax
import pytest

import jaxlogit as jl
from tests.r_fits import ROWS, TERMS, estimates
from tests.simulate import assert_same_fit

COSINE = {"schedule": "cosine_decay", "init_value": "0.1", "decay_steps": "500", "alpha": "1e-2"}


def fit(outcome="y", rows=ROWS, **keywords):
    return jl.fit(f"{outcome} ~ {TERMS}", rows, **keywords)


@pytest.mark.parametrize(
    "solver",
    [
        *({"method": name} for name in ("lbfgs", "adam", "sgd", "rmsprop", "adagrad", "lion")),
        {"method": "adam", "options": {"learning_rate": COSINE}},
        {"method": "sgd", "options": {"learning_rate": 1e4}},
        {"method": "sgd", "options": {"momentum": "0.9", "nesterov": "true"}},
        {"method": "adam", "batch_size": 40},
        {"method": "sgd", "batch_size": 40},
        {"method": optax.chain(optax.clip(1.0), optax.adam(1e-2))},
        {"method": optax.lbfgs()},
    ],
    ids=lambda solver: str(solver)[:60],
)
def test_same_answer_as_newton(solver, tmp_path):
    model, name = fit(solver=solver), solver["method"]
    name = name if isinstance(name, str) else "optax"
    assert_same_fit(model, fit())
    own = model.trace[model.trace["solver"] == name]
    assert own["objective"].iloc[-1] == pytest.approx(-model.log_likelihood, abs=1e-3)
    assert model.statistics.finishing_steps == len(model.trace) - len(own) <= 3
    model.save(tmp_path / "model.json")
    assert jl.load(tmp_path / "model.json").statistics.method == name


@pytest.mark.parametrize(
    "keywords",
    [
        {"outcome": "k"},
        {"outcome": "k", "likelihood": "ordinal"},
        {"likelihood": "conditional", "group": "set"},
        {"weights": {"column": "w", "kind": "frequency"}, "bounds": {"x": {"max": 0.5}}},
    ],
)
@pytest.mark.parametrize("solver", [{"method": "lbfgs"}, {"method": "adam", "batch_size": 60}])
def test_other_models(keywords, solver):
    assert_same_fit(fit(**keywords, solver=solver), fit(**keywords))


@pytest.mark.parametrize("method", ["lbfgs", "adam"])
def test_separation_is_found_after_any_solver(method):
    rows = ROWS.assign(noise=(ROWS["y"] * (ROWS.index < 30)).astype(float))
    assert_same_fit(fit(rows=rows, solver={"method": method}), fit(rows=rows))


def test_minibatches_follow_the_seed():
    traces = [
        fit(solver={"method": "sgd", "batch_size": 80, "seed": seed}).trace for seed in (1, 1, 2)
    ]
    assert traces[0].equals(traces[1]) and not traces[0].equals(traces[2])


@pytest.mark.parametrize("method", ["newton", "lbfgs", "adam"])
def test_running_out_of_iterations_is_an_error(method):
    with pytest.raises(jl.ConvergenceError, match=f"{method} did not converge in 1 iteration;"):
        fit(solver={"method": method, "max_iterations": 1})


def test_an_optimiser_that_stops_short_is_an_error():
    with pytest.raises(jl.ConvergenceError, match="stopped short"):
        fit(solver={"method": "sgd", "options": {"learning_rate": 0}})


@pytest.fixture
def no_hessian():
    with (
        mock.patch("jaxlogit.training.constraints.MAX_COEFFICIENTS", 3),
        mock.patch("jaxlogit.core.kernels.finish_gram", side_effect=AssertionError),
    ):
        yield


def test_too_many_coefficients_are_fitted_without_a_hessian(request):
    expected = fit("k")
    request.getfixturevalue("no_hessian")
    model = fit("k")
    np.testing.assert_allclose(estimates(model), estimates(expected), rtol=1e-5, atol=1e-6)
    assert model.statistics.method == "lbfgs" and model.covariance is None
    assert [note.kind for note in model.notes] == ["matrix_free"]
    assert fit(penalty={"kind": "lasso", "strength": "cv", "steps": 4, "folds": 2}).tables["path"]


@pytest.mark.usefixtures("no_hessian")
def test_without_a_hessian_divergence_and_requests_for_errors_are_errors():
    rows = ROWS.assign(noise=(ROWS["y"] * (ROWS.index < 30)).astype(float))
    with pytest.raises(jl.ConvergenceError, match="in 'noise': the estimates diverge"):
        fit(rows=rows)
    with pytest.raises(jl.InputError, match="needs a Hessian"):
        fit(inference={"covariance": "HC1"})


@pytest.mark.parametrize(
    ("solver", "words"),
    [
        ({"method": "adaam"}, "Did you mean 'adam'"),
        ({"method": "sophia"}, "no solver 'sophia'"),
        ({"method": "dpsgd"}, "no solver 'dpsgd'"),
        (
            {"method": "sgd", "options": {"nesterov": "nope"}},
            "nesterov: .* true or false, not 'nope'",
        ),
        ({"method": "sgd", "options": {"momentum": "yes"}}, "momentum: .* Give a number"),
        ({"method": "adafactor", "options": {"weight_decay_rate": 0.1}}, "ridge"),
        ({"method": 3}, "solver's name"),
        ({"method": "adam", "options": {"learning_rat": 1}}, "Did you mean 'learning_rate'"),
        ({"method": "adam", "options": {"learning_rate": "fast"}}, "its options"),
        ({"method": "adam", "options": {"learning_rate": {"schedule": "cosin_decay"}}}, "cosine"),
        ({"method": "adamw", "options": {"weight_decay": 0.1}}, "ridge"),
        ({"options": {"learning_rate": 1}}, "for an optax optimiser"),
        ({"method": "lbfgs", "batch_size": 10}, "for an optax optimiser"),
        ({"method": "adam", "seed": 1}, "batch_size"),
    ],
)
def test_faulty_settings(solver, words):
    with pytest.raises(jl.InputError, match=words):
        fit(solver=solver)
