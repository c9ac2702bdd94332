"""The plots draw the model's own numbers, on the caller's axes, with labels as they are."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.metrics import confusion_matrix, roc_auc_score

import jaxlogit as jl
from jaxlogit import plots
from tests.app.test_report import people


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def frame():
    return people()


@pytest.fixture(scope="module")
def model(frame):
    return jl.fit("y ~ x + g", frame)


def test_forest_shows_odds_ratios_and_their_intervals(model, ax):
    assert plots.forest(model, ax=ax) is ax
    slopes = model.coefficients[1:]
    assert [label.get_text() for label in ax.get_yticklabels()] == list(slopes["term"])
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), np.exp(slopes["estimate"]))
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, slopes[["or_low", "or_high"]])
    assert ax.get_xscale() == "log"


def test_forest_keeps_the_strongest(model, ax):
    plots.forest(model, most=1, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x"]


def test_the_area_under_the_roc_curve_of_given_rows_is_their_auc(model, frame, ax):
    rows = frame[:150]
    x, y = plots.roc(model, rows, ax=ax).lines[-1].get_data()
    assert np.trapezoid(y, x) == pytest.approx(
        roc_auc_score(rows["y"], model.predict_proba(rows)[:, 1])
    )


def test_precision_at_full_recall_is_the_event_rate(model, frame, ax):
    recall, precision = plots.precision_recall(model, ax=ax).lines[-1].get_data()
    assert (recall[-1], precision[-1]) == pytest.approx((1, frame["y"].mean()))


def test_calibration_and_lift_average_out_on_training_rows(model, frame):
    predicted, observed = plots.calibration(model, ax=Figure().subplots()).lines[-1].get_data()
    assert (predicted.mean(), observed.mean()) == pytest.approx([frame["y"].mean()] * 2)
    assert plots.lift(model, ax=Figure().subplots()).lines[-1].get_ydata().mean() == pytest.approx(
        1
    )


def test_confusion_has_true_classes_as_rows(model, frame, ax):
    counts = [int(text.get_text()) for text in plots.confusion(model, ax=ax).texts]
    assert counts == confusion_matrix(frame["y"], model.predict(frame)).ravel().tolist()


def test_the_logistic_curve_of_one_predictor_is_drawn_against_it(frame, ax):
    model = jl.fit("y ~ x", frame)
    dots, curve = plots.logistic_curve(model, ax=ax).lines
    intercept, slope = model.coefficients["estimate"]
    np.testing.assert_allclose(curve.get_ydata(), expit(intercept + slope * curve.get_xdata()))
    np.testing.assert_array_equal(dots.get_xdata(), frame["x"])
    np.testing.assert_array_equal(dots.get_ydata().round(), frame["y"])
    assert ax.get_xlabel() == "x"


def test_the_logistic_curve_of_several_predictors_is_drawn_against_the_log_odds(model, frame, ax):
    dots = plots.logistic_curve(model, ax=ax).lines[0]
    np.testing.assert_allclose(expit(dots.get_xdata()), model.predict_proba(frame)[:, 1])


def test_a_model_of_arrays_takes_its_outcome_as_a_keyword(frame, ax):
    X, y = frame[["x"]].to_numpy(), frame["y"].to_numpy()
    dots = plots.logistic_curve(jl.fit_arrays(X, y), X[:100], y=y[:100], ax=ax).lines[0]
    np.testing.assert_array_equal(dots.get_ydata().round(), y[:100])


def test_an_effect_is_the_average_prediction_at_each_value(model, frame, ax):
    values, heights = plots.effect(model, "x", [-1, 2], ax=ax).lines[0].get_data()
    expected = [model.predict_proba(frame.assign(x=value))[:, 1].mean() for value in values]
    np.testing.assert_allclose(heights, expected)


def test_paths_mark_the_chosen_strength(frame):
    model = jl.fit(
        "y ~ x + g", frame, penalty={"kind": "lasso", "strength": "cv", "folds": 3, "steps": 10}
    )
    for plot in (plots.penalty_path, plots.coefficient_path):
        mark = plot(model, ax=Figure().subplots()).lines[-1]
        assert list(mark.get_xdata()) == [model.statistics.strength] * 2


def test_convergence_falls(model, ax):
    heights = plots.convergence(model, ax=ax).lines[0].get_ydata()
    assert len(heights) > 1
    assert (np.diff(heights) < 0).all()


def test_dollars_are_not_mathematics(frame):
    broken = {0: r"$\frac$", 1: "_under $1$", 2: "$5 to $^"}
    rows = pd.DataFrame(
        {"$x^$": frame["x"], "g": frame["g"] + r"$\bad$", "$y_$": frame["grade"].map(broken)}
    )
    model = jl.fit("`$y_$` ~ `$x^$` + g", rows)
    axes = Figure().subplots(5)
    for plot, ax in zip((plots.forest, plots.roc, plots.confusion), axes, strict=False):
        plot(model, ax=ax)
    plots.effect(model, "$x^$", ax=axes[3])
    plots.effect(model, "g", ax=axes[4])
    axes[0].figure.savefig(io.BytesIO(), format="png")  # any of these labels fails as mathematics
    assert {text.get_text() for text in axes[1].get_legend().get_texts()} == set(broken.values())


def test_with_no_axes_a_new_figure_is_made(model):
    from matplotlib import pyplot

    ax = plots.forest(model)
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


def test_what_cannot_be_drawn_says_why(model, tmp_path, ax):
    model.save(tmp_path / "model.json")
    with pytest.raises(jl.InputError, match="Give `rows`"):
        plots.roc(jl.load(tmp_path / "model.json"), ax=ax)
    with pytest.raises(jl.InputError, match="no penalty path"):
        plots.penalty_path(model, ax=ax)


def test_the_caterpillar_ranks_the_levels_effects(model, ax):
    with pytest.raises(jl.InputError, match="no random effect that varies"):
        plots.caterpillar(model)
    random = np.random.default_rng(0)
    clinic = np.arange(600) % 12
    rows = {"clinic": clinic, "y": random.normal(size=12)[clinic] > random.logistic(size=600)}
    grouped = jl.fit("y ~ 1 + (1 | clinic)", rows)
    ranked = grouped.random_effects.sort_values("estimate")
    plots.caterpillar(grouped, "Intercept | clinic", ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(ranked["level"])
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), ranked["estimate"])
    with pytest.raises(jl.InputError, match=r"Give 'Intercept \| clinic'"):
        plots.caterpillar(grouped, "clinic")
