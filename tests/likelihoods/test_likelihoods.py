"""The built-in likelihoods, users' own, and the check that both must pass."""

import re
import shutil
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_ndtr

import jaxlogit as jl
from jaxlogit.estimation.null import null_log_likelihood
from jaxlogit.likelihoods import Likelihood, Parameter, check_likelihood, conditional, ordinal
from jaxlogit.likelihoods.builtin import BUILT_IN, symmetric_multinomial
from jaxlogit.model.model import result_of
from jaxlogit.model.new_rows import rows_to_evaluate
from tests.conftest import ROOT, command
from tests.r_fits import FITS, ROWS, TERMS, estimates

LINKS = """\
import jax.numpy as jnp

def cauchit(eta, y):
    return jnp.log(0.5 + jnp.arctan(jnp.where(y == 1, eta[0], -eta[0])) / jnp.pi)
"""


def own_logit(eta, y):
    return jax.nn.log_sigmoid(jnp.where(y == 1, eta[0], -eta[0]))


def poisson(eta, y, exposure):
    log_mean = eta[0] + jnp.log(exposure)
    return y * log_mean - jnp.exp(log_mean) - jax.scipy.special.gammaln(y + 1)


POISSON = Likelihood(poisson, outcomes=None, columns="exposure")


def fit(outcome="y", rows=ROWS, **keywords):
    return jl.fit(f"{outcome} ~ {TERMS}", rows, **keywords)


def assert_as_in_r(model, name, errors=True):
    np.testing.assert_allclose(estimates(model), FITS[name]["estimates"], rtol=2e-5)
    assert model.log_likelihood == pytest.approx(FITS[name]["loglik"], rel=1e-9)
    if errors:
        np.testing.assert_allclose(model.coefficients["std_error"], FITS[name]["errors"], 1e-3)


@pytest.mark.parametrize(
    "likelihood", [*BUILT_IN.values(), symmetric_multinomial], ids=lambda f: f.name
)
def test_every_built_in_conforms(likelihood):
    assert check_likelihood(replace(likelihood, domain=(-200, 200)), n_classes=4) is None


def test_the_built_ins_give_rs_answers():
    for name in ("probit", "cloglog"):  # glm's errors are from the expected information
        assert_as_in_r(fit(likelihood=name), name, errors=False)
    assert_as_in_r(fit("k", likelihood="ordinal"), "ordinal")
    assert_as_in_r(fit(likelihood="conditional", group="set"), "conditional")


def kinked(eta, y):
    return y * eta[0] - jnp.maximum(eta[0], 0) - jnp.log1p(jnp.exp(-jnp.abs(eta[0])))


def counts_padding(eta, y, present):
    return jnp.where(y * present == 1, jax.nn.log_softmax(eta[:, 0]), 0.0).sum()


@pytest.mark.parametrize(
    ("likelihood", "words"),
    [
        (kinked, r"wrong slope at eta = \[0\]"),
        (lambda eta, y: y * eta - jnp.logaddexp(0, eta), "one real number"),
        (lambda eta, y: -own_logit(eta, y), "sum to"),
        (lambda eta, y: own_logit(eta[0:1] * eta[1], y), "past the end"),
        (lambda eta, y: jnp.log(jnp.abs(1 - y - jax.scipy.stats.norm.cdf(eta[0]))), "is -inf"),
        (lambda eta, y: own_logit(jnp.where(eta > 9, jnp.sqrt(eta), eta), y), "not finite"),
        (
            lambda eta, y: own_logit(eta if y == 1 else -eta, 1),
            r"test_likelihoods.py:\d+.*jnp.where",
        ),
        (lambda eta, y, shape: own_logit(eta, y), "shape"),
        (lambda eta, y: jnp.log(0.5) + 0 * y, "no slope"),
        (Likelihood(counts_padding, grouped=True, relative=True), "pad a group"),
    ],
)
def test_faults_are_caught_before_the_fit(likelihood, words):
    with pytest.raises(jl.InputError, match=words) as caught:
        fit(likelihood=likelihood, group="set" if isinstance(likelihood, Likelihood) else None)
    assert caught.value.key == "model.likelihood"


def test_a_file_is_fitted_and_runs_again_only_with_consent_and_unchanged(tmp_path):
    (tmp_path / "links.py").write_text(LINKS)
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    config = (
        f"data: {{path: rows.csv}}\nmodel: {{formula: y ~ {TERMS}, likelihood: links.py:cauchit}}"
    )
    (tmp_path / "config.yaml").write_text(config)
    run = jl.run(tmp_path / "config.yaml", "report=false", out=tmp_path / "run")
    assert_as_in_r(run.model, "cauchit", errors=False)
    predict = ("predict", run.folder, tmp_path / "rows.csv")
    refused = command(*predict)
    assert refused.returncode == 2 and "--trust-code" in refused.stderr
    assert command(*predict, "--trust-code").returncode == 0

    shutil.move(tmp_path / "links.py", run.folder)
    loaded = jl.load(run.folder, trust_code=True)
    np.testing.assert_array_equal(loaded.predict_proba(ROWS), run.model.predict_proba(ROWS))
    (run.folder / "links.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n{LINKS}")
    with pytest.raises(jl.InputError, match="has changed"):
        jl.load(run.folder, trust_code=True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("code", "name", "words"),
    [
        (LINKS, "couchit", "Did you mean 'cauchit'"),
        ("x = 1\ny = x / 0", "f", "links.py:2 .ZeroDivisionError"),
        ("def f(:", "f", "SyntaxError"),
        (None, "f", "cannot be read"),
    ],
)
def test_faulty_files(code, name, words, tmp_path):
    if code:
        (tmp_path / "links.py").write_text(code)
    with pytest.raises(jl.InputError, match=words):
        fit(likelihood=f"{tmp_path / 'links.py'}:{name}")


@pytest.mark.parametrize("choice", [own_logit, f"{__name__}:own_logit"])
def test_a_modules_function_equals_the_built_in_and_is_found_again(choice, tmp_path):
    model = fit(likelihood=choice)
    columns = ["estimate", "std_error"]
    np.testing.assert_allclose(model.coefficients[columns], fit().coefficients[columns], 1e-7)
    model.save(tmp_path / "model.json")
    loaded = jl.load(tmp_path / "model.json", trust_code=True)
    np.testing.assert_array_equal(loaded.predict_proba(ROWS), model.predict_proba(ROWS))


def test_a_likelihood_with_no_file_is_passed_back_in(tmp_path):
    def halved(eta, y):
        return own_logit(eta / 2, y)

    fit(likelihood=halved).save(path := tmp_path / "model.json")
    with pytest.raises(jl.InputError, match="likelihood="):
        jl.load(path, trust_code=True)
    with pytest.raises(jl.InputError, match="other values"):
        jl.load(path, likelihood=own_logit)
    np.testing.assert_allclose(
        result_of(jl.load(path, likelihood=halved)).scorer.estimates, 2 * estimates(fit())
    )


def test_a_numeric_outcome_with_a_further_column():
    model = fit("count", likelihood=POISSON, columns=["w"])
    assert_as_in_r(model, "poisson")
    table = rows_to_evaluate(result_of(model).scorer, ROWS)[0]
    assert result_of(model).scorer.log_probabilities(table).sum() == pytest.approx(
        model.log_likelihood
    )
    means = np.exp(result_of(model).scorer.linear_predictors(table).values[:, 0]) * ROWS["w"]
    assert means.sum() == pytest.approx(ROWS["count"].sum())
    with pytest.raises(jl.InputError, match="no classes"):
        model.predict_proba(ROWS)


def test_a_positive_parameter_has_least_squares_closed_form():
    normal = Likelihood(
        lambda eta, y, sd: jax.scipy.stats.norm.logpdf(y, eta[0], sd),
        outcomes=None,
        parameters=Parameter("sd", constraint="positive"),
    )
    table = jl.fit("z ~ x + noise", ROWS, likelihood=normal).coefficients
    X = np.column_stack([np.ones(len(ROWS)), ROWS[["x", "noise"]]])
    beta, (squares,), *_ = np.linalg.lstsq(X, ROWS["z"])
    sd = np.sqrt(squares / len(X))
    errors = sd * np.sqrt([*np.linalg.inv(X.T @ X).diagonal(), 0.5 / len(X)])
    np.testing.assert_allclose(table[["estimate", "std_error"]].T, [[*beta, sd], errors], 1e-6)


def test_several_predictors():
    def scaled(eta, y):
        return jax.scipy.special.log_ndtr((2 * y - 1) * eta[0] / jnp.exp(eta[1]))

    likelihood = Likelihood(scaled, predictors="scale")
    model = jl.fit("y ~ x", ROWS, likelihood=likelihood, predictors={"scale": "~ 0 + noise"})
    y, x, noise = ROWS[["y", "x", "noise"]].to_numpy().T
    best = minimize(
        lambda b: -log_ndtr((2 * y - 1) * (b[0] + b[1] * x) / np.exp(b[2] * noise)).sum(), [0, 0, 0]
    )
    assert model.coefficients["class"].tolist() == ["1", "1", "scale"]
    np.testing.assert_allclose(estimates(model), best.x, atol=1e-5)
    with pytest.raises(jl.ConvergenceError, match=r"'Intercept \(scale\)'"):
        jl.fit("y ~ x", ROWS, likelihood=likelihood, predictors={"scale": "~ noise"})


def test_ordered_parameters_and_groups_of_a_users_own():
    cuts = Parameter("cutpoints", (-1, 1), "ordered")
    ordered = Likelihood(ordinal.log_prob, outcomes="ordered", parameters=cuts, intercept=False)
    assert_as_in_r(fit("k", likelihood=ordered), "ordinal")
    grouped = Likelihood(conditional.log_prob, grouped=True, relative=True)
    assert_as_in_r(fit(likelihood=grouped, group="set"), "conditional")


def test_divergence_names_the_term():
    rows = ROWS.assign(noise=(ROWS["y"] * (ROWS.index < 30)).astype(float))
    with pytest.raises(jl.ConvergenceError, match="in 'noise':"):
        fit(rows=rows, likelihood=own_logit)


def test_the_tutorial_recovers_the_rate_of_wrong_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    text, names = (ROOT / "docs" / "own-likelihood.md").read_text(), {}
    first, *blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    (tmp_path / "noisy.py").write_text(first)
    for block in blocks:
        exec(block, names)
    table = names["model"].coefficients.set_index("term")
    truth = {"Intercept": -1.0, "score": 3.0, "flip": 0.1}
    for term, value in truth.items():
        assert (
            abs(table["estimate"][term] - value) < 3 * table["std_error"][term] < 0.3 * abs(value)
        )
    assert estimates(names["naive"])[1] < 2
    assert names["clean"].coefficients["estimate"].iloc[-1] < 0.01
    names["frame"].to_csv("labels.csv", index=False)
    (tmp_path / "noisy.yaml").write_text(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
    run = jl.run("noisy.yaml", "report=false")
    np.testing.assert_allclose(estimates(run.model), table["estimate"], rtol=1e-6)


def test_a_rate_that_the_data_push_below_zero_stops_at_its_constraint():
    def floored(eta, y, floor):
        event = jnp.logaddexp(jnp.log(floor), jnp.log1p(-floor) + own_logit(eta, 1))
        return jnp.where(y == 1, event, jnp.log1p(-floor) + own_logit(eta, 0))

    likelihood = Likelihood(floored, parameters=Parameter("floor", constraint="unit"))
    rows = ROWS.assign(y=ROWS["y"] * (ROWS["x"] > -0.3))
    model, plain = fit(rows=rows, likelihood=likelihood), fit(rows=rows)
    assert model.coefficients["status"].iloc[-1] == "bound"
    columns = ["estimate", "std_error"]
    np.testing.assert_allclose(model.coefficients[columns][:-1], plain.coefficients[columns], 1e-6)


@pytest.mark.parametrize("keywords", [{}, {"trials": "w"}, {"offset": "noise"}])
def test_a_users_null_model_is_the_built_ins(keywords):
    own, built_in = (
        result_of(fit(likelihood=f, **keywords)).solution() for f in (own_logit, "logit")
    )
    assert null_log_likelihood(own.problem) == pytest.approx(null_log_likelihood(built_in.problem))
