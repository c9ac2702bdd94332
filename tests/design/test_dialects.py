"""Formulas as R, patsy and Stata spell them, and comparisons by a stated order."""

import pickle
from math import log

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose

import jaxlogit as jl
from jaxlogit.api.keywords import settings_from_keywords
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError
from jaxlogit.model.model import result_of


def recipe(formula, **keywords):
    return Recipe(settings_from_keywords(formula, keywords))


@pytest.mark.parametrize(
    ("written", "meant", "keywords"),
    [
        ("factor(y) ~ factor(g) * as.factor(a.b)", "y ~ C(g) * C(`a.b`)", {}),
        ("y ~ np.log(Q('a b')) + I(g == 'np.log(')", "y ~ log(`a b`) + I(g == 'np.log(')", {}),
        ("y ~ C(g, Treatment(reference=2))", "y ~ C(g)", {"encodings": {"g": {"reference": 2}}}),
        ("y ~ relevel(factor(g), ref='b')", "y ~ C(g)", {"encodings": {"g": {"reference": "b"}}}),
        ("y ~ scale(x+1)", "y ~ I(x+1)", {"encodings": {"I(x + 1)": {"kind": "standardize"}}}),
        ("y ~ splines::ns(x, 3):g", "y ~ x:g", {"encodings": {"x": {"kind": "spline", "df": 3}}}),
        (
            "y ~ ns(x, knots=c(1, 2), Boundary.knots=c(0, 5))",
            "y ~ x",
            {"encodings": {"x": {"kind": "spline", "knots": [1, 2], "boundary": [0, 5]}}},
        ),
        ("y ~ poly(x, 3, raw=TRUE)", "y ~ (x + I(x**2) + I(x**3))", {}),
        ("y ~ C(g,) + x - scale(x)", "y ~ C(g,) + x - scale(x)", {}),
        ("y ~ offset(z)", "y ~ 1", {"offset": "z"}),
        ("y ~ offset(z) + x - 1", "y ~ x - 1", {"offset": "z"}),
        ("y ~ x + offset(log(n))", "y ~ x", {"offset": "log(n)", "derive": {"log(n)": "log(n)"}}),
        ("y ~ x + strata(id) + z", "y ~ x + z", {"group": "id", "likelihood": "conditional"}),
        ("cbind(a, n - a) ~ x", "a ~ x", {"trials": "n"}),
        ("cbind(a, b) ~ x", "a ~ x", {"trials": "a + b", "derive": {"a + b": "a + b"}}),
    ],
)
def test_other_spellings_become_our_settings(written, meant, keywords):
    settings = recipe(written).settings
    assert settings.model_dump() == settings_from_keywords(meant, keywords).model_dump()
    assert Recipe(settings).settings is settings


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ bs(x, df=5)", r"ns\(x, df=4\)"),
        ("y ~ poly(x, 2)", r"I\(x\*\*2\)"),
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ cut(x, 3)", "kind: bins"),
        ("y ~ factor(g, levels=c('b', 'a'))", "reference"),
        ("y ~ C(g, Sum)", "reference"),
        ("y ~ scale(x, scale=FALSE)", "standardize"),
        ("y ~ scale(x) + x:g", "in every term"),
        ("y ~ ns(x, 2) + ns(x, 3):g", "another encoding"),
        ("y ~ ns(x, 0)", "df"),
        ("y ~ x * offset(z)", "model.offset"),
        ("y ~ x + cluster(g)", "inference.cluster"),
        ("y ~ i.g##c.x", r"C\(g\)"),
        ("y ~ is.na(x)", "isnull"),
        ("y ~ I(1 - is.na(x))", "isnull"),
        ("cbind(a, b, c) ~ x", "frequency weight"),
    ],
)
def test_the_rest_name_our_equivalent(formula, advice):
    with pytest.raises(InputError, match=advice):
        recipe(formula)


@pytest.mark.parametrize("outcome", ["a + b", "a / n", "I(a / (a + b))", "a / 20"])
def test_a_sum_or_a_proportion_is_refused_for_a_fit_but_not_for_a_saved_model(outcome):
    saved = recipe(f"{outcome} ~ x")
    with pytest.raises(InputError, match="trials"):
        saved.training_needs()


@pytest.mark.parametrize("form", ["I({})", "C({} > 0)", "{{{}}}"])
def test_a_term_may_be_a_sum_of_thousands(form):
    names = [f"x{number}" for number in range(4000)]
    (factor,) = recipe("y ~ " + form.format(" + ".join(names))).factors.values()
    assert list(pickle.loads(pickle.dumps(factor)).expression.sources) == names


COUNTS = pd.DataFrame({"x": [0, 1] * 4, "dead": [1, 4, 2, 3, 0, 5, 1, 4], "alive": [4, 1] * 4})
LOG_ODDS = [log(4 / 16), log(16 / 4) - log(4 / 16)]


def test_cbind_fits_saves_scores_and_folds(tmp_path):
    model = jl.fit("cbind(dead, alive) ~ .", COUNTS)
    assert_allclose(model.coefficients.estimate, LOG_ODDS, rtol=1e-6)
    model.save(tmp_path / "model.json")
    loaded = jl.load(tmp_path / "model.json")
    assert_allclose(np.asarray(loaded.predict_proba({"x": [0, 1]}))[:, 1], [0.2, 0.8], rtol=1e-6)
    rows = COUNTS.assign(n=COUNTS.dead + COUNTS.alive)
    assert loaded.evaluate(COUNTS) == jl.fit("dead ~ x", rows, trials="n").evaluate(rows)
    pd.testing.assert_frame_equal(
        jl.cross_validate("cbind(dead, alive) ~ x", COUNTS, folds=4).predictions,
        jl.cross_validate("dead ~ x", rows, trials="n", folds=4).predictions,
    )


def test_a_run_from_a_file_saves_the_rewritten_settings(tmp_path):
    COUNTS.to_csv(tmp_path / "rows.csv", index=False)
    model = {"formula": "cbind(dead, alive) ~ x"}
    config = {"data": {"path": "rows.csv"}, "model": model, "report": False}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    jl.run(tmp_path / "config.yaml", out=tmp_path / "run")
    loaded = jl.load(tmp_path / "run")
    assert result_of(loaded).settings.model.trials == "dead + alive"
    assert_allclose(loaded.coefficients.estimate, LOG_ODDS, rtol=1e-6)


def test_counts_that_cancel_are_not_dropped_as_an_empty_row():
    with pytest.raises(InputError, match="row 1: 1 events out of 0"):
        jl.fit("cbind(dead, alive) ~ x", COUNTS.assign(alive=-COUNTS.dead))


LEVELS = ["low", "medium", "high"]
TEXT = COUNTS.assign(grade=["low", "medium", "low", "high"] * 2)
STATED = TEXT.astype({"grade": pd.CategoricalDtype(LEVELS, ordered=True)})
BY_GRADE = "cbind(dead, alive) ~ I(grade >= 'medium')"


def test_a_stated_order_is_saved_and_holds_for_plain_text(tmp_path):
    jl.fit(BY_GRADE, STATED).save(tmp_path / "model.json")
    model = jl.load(tmp_path / "model.json")
    chances = np.asarray(model.predict_proba({"grade": LEVELS}))[:, 1]
    assert_allclose(chances, [0.2, 0.8, 0.8], rtol=1e-6)
    with pytest.raises(InputError, match=r"'top'.*row 1.*no place"):
        model.predict_proba({"grade": ["top"]})


@pytest.mark.parametrize(
    ("rows", "high"),
    [
        (TEXT, f"ordered(grade, {LEVELS}) > 'low'"),
        (STATED, "where(isnull(grade), 'low', grade) > 'low'"),
        (COUNTS.assign(grade=pd.Categorical([3, 2, 3, 1] * 2, [3, 2, 1], True)), "grade >= 2"),
    ],
)
def test_ways_to_state_an_order(rows, high):
    model = jl.fit("cbind(dead, alive) ~ high", rows, derive={"high": high})
    assert_allclose(model.coefficients.estimate, LOG_ODDS, rtol=1e-6)


def test_no_order_is_guessed():
    with pytest.raises(InputError, match="no stated order"):
        jl.fit(BY_GRADE, TEXT.astype({"grade": "category"}))
    with pytest.raises(InputError, match="'mid' has no place"):
        jl.fit(BY_GRADE.replace("medium", "mid"), STATED)
    with pytest.raises(InputError, match="no one order"):
        jl.fit(BY_GRADE, STATED, filter="where(x, grade, 'other') > 'low'")
