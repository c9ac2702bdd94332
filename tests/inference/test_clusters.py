"""Inference with few clusters, with sampling weights, and on values that were learned."""

import numpy as np
import pytest
from scipy import stats

import jaxlogit as jl
from tests import simulate

ROWS = simulate.frame(600).assign(site=np.arange(600) % 12)
BY_SITE = {"covariance": "cluster", "cluster": "site"}


@pytest.mark.parametrize("covariance", ["cluster", "bootstrap"])
def test_intervals_and_tests_use_t_and_f(covariance, tmp_path):
    model = jl.fit("y ~ x + g", ROWS, inference=BY_SITE | {"covariance": covariance})
    model.save(tmp_path / "model.json")
    reach = stats.t.ppf(0.975, 11)
    for table in (
        jl.load(tmp_path / "model.json").coefficients,
        model.effects(),
        model.contrast("x"),
    ):
        np.testing.assert_allclose(table.ci_high, table.estimate + reach * table.std_error)
        p_values = 2 * stats.t.sf(abs(table.estimate / table.std_error), 11)
        np.testing.assert_allclose(table.p_value, p_values)
    assert (model.coefficients.df == 11).all()
    values, matrix = model.coefficients.estimate[2:], model.covariance.to_numpy()[2:, 2:]
    f, test = values @ np.linalg.solve(matrix, values) / 3, model.term_tests().iloc[1]
    np.testing.assert_allclose([test.statistic, test.p_value], [f, stats.f.sf(f, 3, 11)])
    assert "on 4 and 11 degrees of freedom" in model.summary()


@pytest.mark.parametrize("n_clusters", [3, 12])  # fewer than the coefficients, and more
@pytest.mark.parametrize("keywords", [{}, {"likelihood": "ordinal"}], ids=str)
def test_a_dummy_inside_one_cluster_has_no_standard_error(n_clusters, keywords, tmp_path):
    rows = ROWS.assign(site=ROWS.site % n_clusters, pilot=lambda d: (d.site == 1) * (d.z > 0) * 1)
    rows["y"] += (rows.w == 1) * bool(keywords)
    jl.fit("y ~ x + g + pilot", rows, inference=BY_SITE, **keywords).save(tmp_path / "model.json")
    model = jl.load(tmp_path / "model.json")
    table = model.coefficients.set_index("term")
    assert table.index[table.std_error.isna()].tolist() == ["pilot"]
    assert table.loc["pilot", ["z", "p_value", "ci_low"]].isna().all()
    assert model.contrast("x + pilot", "2 * x").std_error.isna().tolist() == [True, False]
    assert "single cluster of 'site'" in " ".join(model.summary().split())


@pytest.mark.parametrize("reference", [0, 5])
def test_a_dummy_for_every_cluster_leaves_the_slopes_their_standard_errors(reference):
    model = jl.fit(
        "y ~ x + site", ROWS, inference=BY_SITE, encodings={"site": {"reference": reference}}
    )
    table = model.coefficients
    assert table.term[table.std_error.notna()].tolist() == ["x"]
    assert model.term_tests().reason.tolist() == ["", "a coefficient has no standard error"]
    assert model.effects().std_error[1:].isna().all()


def test_the_only_row_of_a_level_has_no_robust_standard_error():
    rows = ROWS[:60].assign(n=10, events=lambda d: d.w + 2 * d.y, first=np.arange(60) == 0)
    model = jl.fit("events ~ x + I(first * 1)", rows, trials="n", inference={"covariance": "HC0"})
    assert model.coefficients.std_error.isna().tolist() == [False, False, True]


@pytest.mark.parametrize("keywords", [{}, {"likelihood": "conditional", "group": "site"}], ids=str)
def test_sampling_weights_have_no_scale(keywords):
    weights = {"column": "w", "kind": "sampling"}
    small, large = (
        jl.fit("y ~ x", ROWS.assign(w=(1 + ROWS.site) * scale), weights=weights, **keywords)
        for scale in (1e-3, 1e4)
    )
    assert small.summary() == large.summary()


def test_learned_values_get_no_test_and_no_interval():
    model = jl.fit("y ~ x + g", ROWS, encodings={"g": {"kind": "woe"}})
    assert model.coefficients.ci_low.isna().tolist() == [False, False, True]
    assert model.statistics.lr_p_value is None
    assert model.risks("g").risk_low.isna().all() and model.risks("g").risk.notna().all()
    assert model.effects().ci_low.notna().tolist() == [True, False, False, False]
    assert model.predict_interval(ROWS[:5]).ci_low.isna().all()
    assert "learned from the outcome" in model.term_tests().reason[1]
    with pytest.raises(jl.InputError, match="learned from the outcome"):
        model.nested_test(jl.fit("y ~ x", ROWS))


def test_a_column_of_proportions_is_not_classes():
    with pytest.raises(jl.InputError, match="trials"):
        jl.fit("rate ~ x", ROWS.assign(rate=ROWS.w / 4))
