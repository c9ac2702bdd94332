"""What aliased columns leave undetermined is empty and counted, however the model is written."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import jaxlogit as jl
from tests import simulate
from tests.conftest import command

EVENTS = {("a", "s"): 3, ("a", "t"): 9, ("b", "s"): 6, ("b", "t"): 4, ("c", "s"): 8}
CELLS = pd.DataFrame(
    [{"g": g, "h": h, "y": int(row < n)} for (g, h), n in EVENTS.items() for row in range(12)]
)
NEW = pd.DataFrame({"g": ["c", "b", None], "h": ["t", "t", "s"]})


@pytest.mark.parametrize("formula", ["y ~ g * h", "y ~ h * g", "y ~ 0 + g:h"])
@pytest.mark.parametrize("reference", "abc")
def test_an_empty_cell(formula, reference, tmp_path):
    model = jl.fit(formula, CELLS, encodings={"g": {"reference": reference}})
    model.save(tmp_path / "model.json")
    for each in (model, jl.load(tmp_path / "model.json")):
        np.testing.assert_allclose(each.predict_proba(NEW)[:, 1], [np.nan, 4 / 12, np.nan])
        assert each.predict(NEW).tolist() == [None, 0, None]
        assert each.predict_interval(NEW).ci_low.isna().tolist() == [True, False, True]
        assert each.linear_predictors(NEW).eta.isna().tolist() == [True, False, True]
    risks = model.risks("g").set_index("level").loc[list("abc")]
    # Three fifths of the rows have h = s.
    np.testing.assert_allclose(risks.risk, [5.4 / 12, 5.2 / 12, np.nan])
    assert risks.not_estimable.tolist() == [0, 0, 24]


def test_empty_results_are_counted(tmp_path):
    model = jl.fit("y ~ g * h", CELLS, inference={"effects": True})
    assert "Of the effects, 2 are empty" in model.summary()
    metrics = model.evaluate(pd.concat([CELLS, NEW.assign(y=1)]))
    assert (metrics["n_rows"], metrics["n_not_estimable"], metrics["n_dropped"]) == (61, 1, 1)
    model.save(tmp_path / "model.json")
    NEW.to_csv(tmp_path / "new.csv", index=False)
    said = command("predict", tmp_path / "model.json", tmp_path / "new.csv").stderr
    assert "Left 2 of 3 rows empty: 1 for a missing input; 1 as not estimable" in said


def test_contrasts():
    model = jl.fit("y ~ g * h", CELLS, encodings={"g": {"reference": "c"}})
    table = model.contrast("h[T.t]", "h[T.t] + g[T.b]:h[T.t]", "h[T.t] + g[T.a]:h[T.t]")
    expected = [np.nan, logit(4 / 12) - logit(6 / 12), logit(9 / 12) - logit(3 / 12)]
    np.testing.assert_allclose(table.estimate, expected)
    np.testing.assert_allclose(table.std_error[1], np.sqrt(1 / 4 + 1 / 8 + 1 / 6 + 1 / 6))
    assert "not estimable" in model.wald_test("h[T.t]").reason


@pytest.mark.parametrize("keywords", [{}, {"likelihood": "ordinal"}], ids=str)
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_number_that_is_the_sum_of_others(scale, keywords):
    rows = simulate.frame(300, 3).assign(total=lambda d: scale * (d.x + d.z + 2020))
    model, plain = (jl.fit(f, rows, **keywords) for f in ("y ~ x + z + total", "y ~ x + z"))
    new = rows[:4].assign(total=rows.total[:4] + scale * np.array([0, 0.01, 0, -5]))
    expected = plain.predict_proba(new) * np.array([[1], [np.nan], [1], [np.nan]])
    np.testing.assert_allclose(model.predict_proba(new), expected, rtol=1e-6)
    assert not np.isnan(model.predict_proba(rows)).any()


def test_a_variable_that_moves_both_aliased_columns_has_an_effect():
    rows = simulate.frame(300)
    found, expected = (jl.fit(f, rows).effects() for f in ("y ~ x + I(2 * x)", "y ~ x"))
    np.testing.assert_allclose(*(t[["estimate", "std_error"]] for t in (found, expected)), 1e-6)


def test_a_column_that_was_constant_within_matched_sets():
    rows = simulate.frame(300).assign(age=lambda d: 30.0 + d.site)
    model = jl.fit("y ~ x + age", rows, likelihood="conditional", group="site")
    new = {"x": [1, 1, 0, 1], "age": [99, 99, 40, 41], "site": [1, 1, 2, 2]}
    np.testing.assert_allclose(model.predict_proba(new)[:, 1], [0.5, 0.5, np.nan, np.nan])


def test_a_penalty_determines_what_the_data_do_not():
    model = jl.fit("y ~ g * h", CELLS, penalty={"kind": "ridge", "strength": 0.1})
    assert np.isfinite(model.predict_proba(NEW[:2])).all()
