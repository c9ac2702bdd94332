"""Levels of one outcome, aliased columns, separation and disconnected sets."""

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from tests.absorbed.panels import assert_same_slopes, by_term, note, panel, with_dummies


def test_levels_are_dropped_until_none_has_one_outcome():
    frame = panel(0, people=30)
    frame = frame[frame.groupby("person").y.transform("nunique") == 2]
    # Person 100 has only events. Without them firm `new` has none, and then nor has person 101.
    chain = {"person": [100, 100, 101, 101], "firm": ["f0", "new", "new", "f0"], "y": [1, 1, 0, 1]}
    longer = pd.concat([frame, pd.DataFrame(chain).assign(x=0.5)])
    model = jl.fit("y ~ x | person + firm", longer)
    assert_same_slopes(model, jl.fit("y ~ x | person + firm", frame))
    counts = [(c.factor, c.dropped, c.dropped_rows) for c in model.statistics.absorbed]
    assert counts == [("person", 2, 3), ("firm", 1, 1)]
    assert model.statistics.n_rows == len(frame)
    assert "of 'person' (3 rows); 1 of 7 of 'firm' (1 row)" in note(model, "levels_dropped")
    assert "4 dropped in levels of one outcome" in model.summary()
    effects = model.fixed_effects().set_index("level")
    assert effects.estimate[["100", "new"]].tolist() == [np.inf, -np.inf]
    assert np.isnan(model.predict_proba(longer)[-4:]).all()


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ("0.1 * person", "does not vary within the levels of the absorbed factor 'person'"),
        ("(year - 1990) ** 2", "does not vary within the levels of the absorbed factor 'year'"),
        ("year - 0.3 * person", "combination of the absorbed effects of 'person', 'year'."),
        ("2 * x + year", "combination of 'x' and the absorbed effects of 'year'."),
        ("x - z + 3", "combination of 'x', 'z'."),
        ("0 * x + 0.7", "is constant in all fitted rows"),
        ("0 * x", "is zero in all fitted rows"),
    ],
)
def test_a_column_that_the_factors_explain_is_aliased(column, cause):
    frame, factors = panel(1), "person + firm + year"
    frame["v"] = frame.eval(column)
    model, without = (jl.fit(f"y ~ x + z{v} | {factors}", frame) for v in (" + v", ""))
    assert by_term(model).status.tolist() == ["ok", "ok", "aliased"]
    assert cause in note(model, "aliased")
    assert_same_slopes(model, without, ["x", "z"])
    np.testing.assert_allclose(model.predict_proba(frame), without.predict_proba(frame), atol=1e-8)
    assert np.isnan(model.predict_proba(frame.assign(v=frame.v + 1))).all()
    effects = model.effects().set_index("variable").estimate
    assert np.isnan(effects["v"])
    if "x" not in column:
        assert effects["x"] == pytest.approx(without.effects().estimate[0])


def test_a_column_that_varies_little_within_levels_keeps_its_digits():
    frame = panel(1)
    model = jl.fit("y ~ x | person + year", frame.assign(x=frame.x + 1e7 * frame.person))
    assert_same_slopes(model, jl.fit("y ~ x | person + year", frame))


@pytest.mark.parametrize("likelihood", ["logit", "probit", "cloglog"])
def test_separation_by_a_term_is_named(likelihood):
    frame = panel(2, people=36)
    frame["rare"] = ((frame.y == 0) & (frame.z > 1)).astype(int)
    formula = "y ~ x + rare | person + year"
    model, dummies = (f(formula, frame, likelihood=likelihood) for f in (jl.fit, with_dummies))
    assert by_term(model).estimate["rare"] == -np.inf
    assert by_term(model).status.tolist() == ["ok", "separated"]
    assert "'rare' has no finite estimate" in note(model, "separated")
    assert_same_slopes(model, dummies, ["x"])
    risks = model.predict_proba(frame)[:, 1]
    fitted = ~np.isnan(risks)
    assert fitted.sum() == model.statistics.n_rows
    np.testing.assert_allclose(risks[fitted], dummies.predict_proba(frame)[fitted, 1], atol=1e-7)


def test_separation_that_shows_only_within_levels():
    frame = panel(2, people=36)
    frame["v"] = frame.person + (frame.y == 1) * (frame.z > 1.2)
    model = jl.fit("y ~ x + v | person", frame)
    assert by_term(model).estimate["v"] == np.inf
    assert_same_slopes(model, jl.fit("y ~ x | person", frame[frame.v == frame.person]), ["x"])


def test_a_term_that_gives_every_outcome_leaves_the_others_signs_open():
    frame = panel(2, people=36)
    model = jl.fit("y ~ x + leak | person", frame.assign(leak=frame.y + frame.person))
    assert by_term(model).status.tolist() == ["separated", "separated"]
    assert by_term(model).estimate.tolist() == pytest.approx([np.nan, np.inf], nan_ok=True)


def _two_markets():
    first, second = panel(3, people=20, firms=3), panel(4, people=20, firms=3)
    return first, second.assign(person=second.person + 100, firm="other " + second.firm)


def test_disconnected_sets_each_cost_a_degree_of_freedom():
    first, second = _two_markets()
    frame, formula = pd.concat([first, second]), "y ~ x + z | person + firm"
    model = jl.fit(formula, frame)
    assert_same_slopes(model, with_dummies(formula, frame))
    assert model.statistics.n_absorbed == sum(c.fitted for c in model.statistics.absorbed) - 2
    assert "sets that share no row" in note(model, "disconnected")
    fitted = first[~np.isnan(model.predict_proba(first)[:, 1])]
    assert not np.isnan(model.predict_proba(fitted.assign(firm="f0"))).any()
    assert np.isnan(model.predict_proba(fitted.assign(firm="other f0"))).all()


def test_effects_that_separate_together():
    first, second = _two_markets()
    frame, formula = pd.concat([first, second]), "y ~ x + z | person + firm"
    both = first[first.groupby("person").y.transform("nunique") == 2]
    movers = both.head(5).assign(firm="other f1", y=1)
    model = jl.fit(formula, pd.concat([frame, movers]))
    apart = jl.fit(formula, frame)
    assert_same_slopes(model, apart)
    assert model.statistics.n_rows == apart.statistics.n_rows + 5
    assert "5 further rows" in note(model, "levels_separated")
    assert np.isnan(model.predict_proba(movers)).all()


def test_age_period_and_cohort_lose_one_more_degree_of_freedom():
    frame = panel(5, people=60)
    frame["age"] = frame.year - frame.person % 4
    formula = "y ~ x + z | person + year + age"
    model = jl.fit(formula, frame)
    assert_same_slopes(model, with_dummies(formula, frame))
    assert model.statistics.n_absorbed == sum(c.fitted for c in model.statistics.absorbed) - 3


def test_nothing_left():
    with pytest.raises(jl.InputError, match="no row is left once the levels of 'row'"):
        jl.fit("y ~ x | row", panel().assign(row=lambda frame: frame.index))


@pytest.mark.parametrize("seed", range(12))
def test_tiny_panels_that_are_often_separated(seed):
    random = np.random.default_rng(seed)
    frame = panel(seed, people=20, periods=4, stay=0.5)
    frame["rare"] = (random.random(len(frame)) < 0.06).astype(int)
    frame["y"] = (random.choice([1, 3]) * frame.x + random.logistic(size=len(frame)) > 0).astype(
        int
    )
    formula = "y ~ x + z + rare | person + firm"
    model, dummies = jl.fit(formula, frame), with_dummies(formula, frame)
    ours, theirs = by_term(model), by_term(dummies).loc[["x", "z", "rare"]]
    finite = theirs.status == "ok"
    assert (ours.status == "ok").tolist() == finite.tolist()
    np.testing.assert_allclose(ours.estimate[finite], theirs.estimate[finite], rtol=1e-5)
    assert model.log_likelihood == pytest.approx(dummies.log_likelihood, abs=1e-7)
    risks, expected = (fit.predict_proba(frame)[:, 1] for fit in (model, dummies))
    given = ~np.isnan(risks)
    np.testing.assert_allclose(risks[given], expected[given], atol=1e-6)
    assert np.isin(expected[~given], [0, 1]).all()
