"""What a model with random effects gives besides its estimates, and what it refuses."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp, softmax
from scipy.stats import norm

import jaxlogit as jl
from jaxlogit.training.random import checks
from tests.conftest import command
from tests.random.brute_force import ROWS, bernoulli, by_group, grid, root

ONE, SLOPES, NESTED = (
    "y ~ x + (1 | clinic)",
    "y ~ x + (1 + x | clinic)",
    "y ~ x + (1 | region/clinic)",
)
CROSSED = "y ~ x + (1 | clinic) + (1 | item)"
X, FIGURES = ROWS.x.to_numpy()[:, None], ["estimate", "std_error"]


@cache
def fit(formula):
    return jl.fit(formula, ROWS)


def slopes_on_a_grid(p, x):
    points, log_weights = grid(2, 41)
    effects = root(*p[2:]) @ points
    return p[0] + effects[0] + (p[1] + effects[1]) * x, effects, log_weights


def test_posteriors_and_predictions_of_seen_and_unseen_levels():
    model = fit(SLOPES)
    eta, effects, log_weights = slopes_on_a_grid(model.coefficients.estimate.to_numpy(), X)
    posterior = softmax(by_group(bernoulli(ROWS.y, eta), ROWS.clinic) + log_weights, axis=1)
    means = posterior @ effects.T
    expected = np.column_stack(
        [means.ravel(), np.sqrt(posterior @ effects.T**2 - means**2).ravel()]
    )
    np.testing.assert_allclose(model.random_effects[FIGURES], expected, atol=0.005)
    own = posterior[pd.factorize(ROWS.clinic, sort=True)[0]]
    np.testing.assert_allclose(
        model.predict_proba(ROWS)[:, 1], (expit(eta) * own).sum(1), atol=0.002
    )
    np.testing.assert_allclose(model.linear_predictors(ROWS).eta, (eta * own).sum(1), atol=0.01)
    for new in (ROWS.assign(clinic=99), ROWS.assign(clinic=np.nan), ROWS[["x"]]):
        np.testing.assert_allclose(
            model.predict_proba(new)[:, 1], expit(eta) @ np.exp(log_weights), atol=1e-4
        )


def test_a_new_clinic_in_a_known_region():
    model = fit(NESTED)
    p, ((points,), log_weights) = model.coefficients.estimate.to_numpy(), grid(1, 41)
    rows, shifts = ROWS[ROWS.region == 5], p[0] + p[2] * points[:, None] + p[3] * points
    values = bernoulli(rows.y, shifts.ravel() + p[1] * rows[["x"]].to_numpy())
    of_clinics = by_group(values, rows.clinic).reshape(-1, 41, 41) + log_weights
    region = softmax(logsumexp(of_clinics, axis=2).sum(axis=0) + log_weights)
    known = region @ (softmax(of_clinics[0], axis=1) * expit(shifts)).sum(axis=1)
    first = rows.clinic.min()
    new = pd.DataFrame({"x": 0.0, "region": [5, 5, 77], "clinic": [first, 1, first]})
    prior = np.exp(log_weights)
    expected = [known, region @ expit(shifts) @ prior, prior @ expit(shifts) @ prior]
    np.testing.assert_allclose(model.predict_proba(new)[:, 1], expected, atol=0.001)


def delta_method(model, function):
    at = model.coefficients.estimate.to_numpy()
    gradient = (
        np.array([function(at + h) - function(at - h) for h in 1e-5 * np.eye(len(at))]) / 2e-5
    )
    return function(at), np.sqrt(gradient @ model.covariance.to_numpy() @ gradient)


def test_effects_and_intervals_are_population_averages():
    def risk(p, x):
        eta, _, log_weights = slopes_on_a_grid(p, x)
        return (expit(eta) @ np.exp(log_weights)).mean()

    model = fit(SLOPES)
    slope = delta_method(model, lambda p: (risk(p, X + 1e-3) - risk(p, X - 1e-3)) / 2e-3)
    np.testing.assert_allclose(model.effects()[FIGURES].iloc[0], slope, rtol=1e-3)
    at_two = delta_method(model, lambda p: risk(p, np.array([[2.0]])))
    np.testing.assert_allclose(model.effect_curve("x", [2.0])[FIGURES].iloc[0], at_two, rtol=1e-3)
    np.testing.assert_allclose(
        model.predict_interval(ROWS[:1].assign(x=2.0))[FIGURES].iloc[0], at_two, rtol=1e-3
    )


def test_intraclass_correlations_and_median_odds_ratios():
    model = fit(NESTED)
    table, deviations = model.tables["variance_components"], model.coefficients.estimate[2:]
    inner = delta_method(model, lambda p: (p[2:] @ p[2:]) / (p[2:] @ p[2:] + np.pi**2 / 3))
    np.testing.assert_allclose([table["icc"][1], table["icc_std_error"][1]], inner, rtol=1e-5)
    np.testing.assert_allclose(
        table["median_odds_ratio"], np.exp(2**0.5 * norm.ppf(0.75) * deviations)
    )


def test_variance_parameters_have_no_test_and_keep_to_their_range():
    table = fit(SLOPES).coefficients.set_index("term")[2:]
    assert list(table.index) == [
        "sd(Intercept | clinic)",
        "sd(x | clinic)",
        "cor(Intercept, x | clinic)",
    ]
    assert table[["z", "p_value", "odds_ratio"]].isna().all(axis=None)
    assert (table.ci_low[:2] > 0).all() and -1 < table.ci_low.iloc[2] < table.ci_high.iloc[2] < 1


def test_cluster_errors_sum_the_scores_of_whole_groups():
    (points,), log_weights = grid(1, 81)

    def of_clinics(p):
        values = bernoulli(ROWS.y, p[0] + p[1] * X + p[2] * points)
        return logsumexp(by_group(values, ROWS.clinic) + log_weights, axis=1)

    at, bread = fit(ONE).coefficients.estimate.to_numpy(), fit(ONE).covariance.to_numpy()
    scores = np.array([of_clinics(at + h) - of_clinics(at - h) for h in 1e-5 * np.eye(3)]).T / 2e-5
    regions = by_group(scores, ROWS.groupby("clinic").region.first())
    for inference, middle in (
        ({"covariance": "HC0"}, scores.T @ scores),
        ({"covariance": "cluster", "cluster": "region"}, regions.T @ regions * 10 / 9),
        ({"survey": {"psu": "region"}}, regions.T @ regions * 10 / 9),
    ):
        found = jl.fit(ONE, ROWS, inference=inference).covariance
        np.testing.assert_allclose(found, bread @ middle @ bread, rtol=0.01, atol=1e-4)


def test_the_bootstrap_draws_whole_groups():
    robust = jl.fit(SLOPES, ROWS, inference={"covariance": "HC0"}).coefficients.std_error
    drawn = jl.fit(SLOPES, ROWS, inference={"covariance": "bootstrap", "draws": 30}).coefficients
    np.testing.assert_allclose(drawn.std_error / robust, 1, atol=0.5)


def test_a_frequency_repeats_a_row_and_a_sampling_weight_repeats_a_group():
    found = jl.fit(ONE, ROWS, weights={"column": "w", "kind": "frequency"}).coefficients
    expected = jl.fit(ONE, ROWS.loc[ROWS.index.repeat(ROWS.w)]).coefficients
    np.testing.assert_allclose(found[FIGURES], expected[FIGURES], rtol=1e-3)
    twice = ROWS.clinic % 2
    found = jl.fit(ONE, ROWS.assign(w=10 + 10 * twice), weights={"column": "w", "kind": "sampling"})
    copies = ROWS[twice == 1].assign(clinic=lambda rows: rows.clinic + 100)
    expected = jl.fit(ONE, pd.concat([ROWS, copies])).coefficients
    np.testing.assert_allclose(found.coefficients.estimate, expected.estimate, atol=1e-3)


@pytest.mark.parametrize("formula", [SLOPES, NESTED])
def test_streaming(formula):
    streamed = jl.fit(formula, ROWS, solver={"memory_limit": "10kB"})
    assert streamed.statistics.streamed
    np.testing.assert_allclose(
        streamed.coefficients[FIGURES], fit(formula).coefficients[FIGURES], rtol=1e-3
    )


@pytest.mark.parametrize("formula", [SLOPES, NESTED, CROSSED])
def test_saving_and_pickling(formula, tmp_path):
    model = fit(formula)
    pickle.loads(pickle.dumps(model)).save(tmp_path / "model.json")
    loaded, new = jl.load(tmp_path / "model.json"), ROWS.assign(clinic=ROWS.clinic + 3)
    assert loaded.summary() == model.summary()
    np.testing.assert_allclose(loaded.predict_proba(new), model.predict_proba(new), rtol=1e-12)
    pd.testing.assert_frame_equal(loaded.random_effects, model.random_effects)
    content = json.loads((tmp_path / "model.json").read_text())
    content["random_effects"]["factors"][0]["means"].pop()
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(jl.InputError, match="damaged"):
        jl.load(tmp_path / "model.json")


def test_a_run_keeps_the_outermost_groups_whole_and_plots_the_levels(tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    config = {"data": {"path": "rows.csv"}, "split": {"kind": "kfold", "folds": 2}}
    config["model"] = {"formula": "y ~ x + (1 | clinic) + (1 | region)"}
    (tmp_path / "run.yaml").write_text(json.dumps(config))
    done = command("run", tmp_path / "run.yaml", "--out", tmp_path / "run")
    assert "adaptive quadrature" in done.stdout, done.stderr
    predictions = pd.read_parquet(tmp_path / "run" / "predictions.parquet").sort_values("row")
    assert (predictions.fold.groupby(ROWS.region.to_numpy()).nunique() == 1).all()
    page = (tmp_path / "run" / "report.html").read_text()
    assert "Predicted effects: Intercept | clinic" in page and "The report lacks" not in page
    ROWS[["x"]].to_csv(tmp_path / "new.csv", index=False)
    assert command("predict", tmp_path / "run", tmp_path / "new.csv").stdout.count("\n") == 481


@pytest.mark.parametrize("integration", ["auto", "laplace"])
def test_identical_groups_have_a_variance_of_zero(integration):
    frame = pd.concat([ROWS[:40].assign(clinic=number) for number in range(6)])
    model = jl.fit(SLOPES, frame, integration=integration, inference={"term_tests": True})
    table, plain = model.coefficients, jl.fit("y ~ x", frame)
    np.testing.assert_allclose(table[FIGURES][:2], plain.coefficients[FIGURES], rtol=1e-4)
    np.testing.assert_array_equal(table.estimate[2:], [0, 0, np.nan])
    assert set(table.status[2:]) == {"bound"} and table.std_error[2:].isna().all()
    assert "estimated as zero" in model.notes[0].message
    assert model.term_tests().p_value[1:].tolist() == [1.0, 1.0]
    np.testing.assert_allclose(model.predict_proba(frame), plain.predict_proba(frame), atol=1e-5)


def test_effects_that_move_together_have_a_correlation_of_one():
    cells = pd.DataFrame([(g, x) for g in range(12) for x in (-1, 0, 1)], columns=["g", "x"])
    cells = cells.assign(n=400, y=np.round(400 * expit((cells.g - 5.5) / 4 * (1 + cells.x / 2))))
    model = jl.fit("y ~ x + (1 + x | g)", cells, trials="n", inference={"intervals": "profile"})
    table = model.coefficients
    assert (table.estimate[4], table.status[4]) == (1.0, "bound")
    assert table.estimate[3] == pytest.approx(table.estimate[2] / 2, rel=0.01)
    assert (table.ci_low < table.estimate)[:4].all() and (table.estimate < table.ci_high)[:4].all()
    assert "1 or -1" in model.notes[0].message


@pytest.mark.parametrize(("outcome", "keys"), [("y", {}), ("k", {"likelihood": "ordinal"})])
def test_separation_and_aliasing_in_the_fixed_part_are_named(outcome, keys):
    rare = (ROWS[outcome] == ROWS[outcome].max()) & (ROWS.index % 20 == 0)
    frame = ROWS.assign(rare=np.where(rare, "yes", "no"), twice=2 * ROWS.x)
    model = jl.fit(f"{outcome} ~ x + twice + rare + (1 | clinic)", frame, **keys)
    table = model.coefficients.set_index("term")
    assert table.status[["twice", "rare[T.yes]"]].tolist() == ["aliased", "separated"]
    expected = jl.fit(f"{outcome} ~ x + (1 | clinic)", frame[~rare], **keys)
    np.testing.assert_allclose(
        table[table.status == "ok"][FIGURES], expected.coefficients[FIGURES], rtol=1e-3
    )
    np.testing.assert_allclose(
        model.predict_proba(frame[~rare]), expected.predict_proba(frame[~rare]), atol=1e-3
    )
    np.testing.assert_allclose(model.predict_proba(frame[rare])[:, -1], 1)


@pytest.mark.parametrize(
    ("terms", "keys", "message"),
    [
        ("(1 | one)", {}, "'one' has one level"),
        ("(1 | row)", {}, "each level of 'row' has one row"),
        ("(1 | pure)", {}, "never varies within a level of 'pure', so the variance"),
        ("(1 + region | clinic)", {}, "'region' never varies within a level of 'clinic'"),
        ("(1 | clinic) + (x | clinic)", {}, "do the same work"),
        ("(1 | clinic) + (1 | twin)", {}, "do the same work"),
        ("(0 | clinic)", {}, "nothing that could vary"),
        ("(1 | clinic + item)", {}, "names several factors"),
        ("(1 | )", {}, "column of groups after it"),
        ("x:(1 | clinic)", {}, "brackets of its own"),
        ("(1 | klinic)", {}, "no column 'klinic'"),
        ("(1 | clinic) + (1 | item)", {"integration": {"points": 9}}, "are crossed"),
        (
            "(1 | clinic) + (1 | item)",
            {"inference": {"covariance": "HC0"}},
            "no independent groups",
        ),
        ("(1 | clinic) + (1 | item)", {"solver": {"memory_limit": "10kB"}}, "rows in memory"),
        (
            "(1 | clinic)",
            {"inference": {"covariance": "cluster", "cluster": "item"}},
            "vary within",
        ),
        ("(1 | clinic)", {"weights": {"column": "w", "kind": "sampling"}}, "weights vary within"),
        ("(1 | clinic)", {"penalty": "firth"}, "does not go with random effects"),
        ("(1 | clinic)", {"integration": {"points": 2}}, "3 or more"),
        ("(1 | clinic)", {"integration": "exact"}, "`auto`, `laplace`"),
        ("(x | clinic)", {"distributions": {"x": "lognormal"}}, "models of choices"),
        ("(1 | clinic)", {"start": {"sd(Intercept | clinic)": 1}}, "take no starting values"),
        ("g", {"integration": "laplace"}, "no term such as"),
    ],
)
def test_refusals(terms, keys, message):
    frame = ROWS.assign(one=1, row=ROWS.index, pure=2 * ROWS.clinic + ROWS.y, twin=ROWS.clinic + 7)
    with pytest.raises(jl.InputError, match=message):
        jl.fit(f"y ~ x + {terms}", frame, **keys)


def test_too_many_crossed_levels(monkeypatch):
    monkeypatch.setattr(checks, "MOST_CROSSED_EFFECTS", 11)
    with pytest.raises(jl.InputError, match="other than 'clinic' have 12 effects"):
        jl.fit(CROSSED, ROWS)


def test_diagnostics_of_single_rows_are_refused():
    with pytest.raises(jl.InputError, match="random effects"):
        fit(ONE).diagnostics()


def test_outcomes_that_are_certain_within_each_group_have_no_maximum():
    frame = ROWS.assign(y=ROWS.x > (ROWS.clinic - 20) / 15)
    with pytest.raises(jl.ConvergenceError, match="Within nearly every group"):
        jl.fit(ONE, frame)


@pytest.mark.parametrize("formula", [ONE, SLOPES, CROSSED])
def test_starting_values_lead_to_the_same_maximum(formula):
    started = jl.fit(formula, ROWS, start={"x": -1.0, "Intercept": 2.0}).coefficients
    np.testing.assert_allclose(started[FIGURES], fit(formula).coefficients[FIGURES], atol=2e-3)
