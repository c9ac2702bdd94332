"""A fit without a Hessian finds the aliased columns that a fit with one does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlogit as jl

random = np.random.default_rng(1)
town = random.integers(6, size=600)
ROWS = pd.DataFrame(
    {
        "x": 50 + random.normal(size=600),
        "town": np.array(list("abcdef"))[town],
        "region": np.where(town < 3, "north", "south"),
        "w": random.integers(1, 4, 600),
        "y": random.integers(2, size=600),
        "k": random.integers(3, size=600),
        "set": np.arange(600) // 6,
    }
).assign(twice=lambda rows: 2 * rows["x"] + 1, same=3.0, none=0.0, of_set=lambda rows: rows["set"])
TERMS = "x + twice + same + none + region + town"


def without_a_hessian(monkeypatch):
    monkeypatch.setattr("jaxlogit.training.constraints.MAX_COEFFICIENTS", 3)
    monkeypatch.setattr("jaxlogit.core.kernels.finish_gram", None)


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        (f"y ~ {TERMS}", {"weights": {"column": "w", "kind": "frequency"}}),
        (f"k ~ {TERMS}", {}),
        (f"k ~ {TERMS}", {"likelihood": "ordinal"}),
        (f"y ~ {TERMS} + of_set", {"likelihood": "conditional", "group": "set"}),
        (f"y ~ {TERMS}", {"penalty": {"kind": "ridge", "strength": 1, "exempt": ["x", "twice"]}}),
    ],
)
def test_the_same_columns_are_aliased(formula, keywords, monkeypatch):
    expected = jl.fit(formula, ROWS, **keywords).coefficients
    without_a_hessian(monkeypatch)
    found = jl.fit(formula, ROWS, **keywords).coefficients
    assert "aliased" in set(found["status"])
    assert found["status"].tolist() == expected["status"].tolist()
    assert_allclose(found["estimate"], expected["estimate"], rtol=1e-4, atol=1e-5)


def test_what_is_not_estimable_is_not_predicted(monkeypatch):
    without_a_hessian(monkeypatch)
    model = jl.fit("y ~ region + town", ROWS)
    found = model.predict_proba({"region": ["north", "south"], "town": ["a", "a"]})
    assert_allclose(np.asarray(found)[:, 1], [ROWS["y"][town == 0].mean(), np.nan], 1e-5)


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_a_matrix_of_all_the_indicators_loses_its_last(stored, monkeypatch):
    without_a_hessian(monkeypatch)
    model = jl.fit_arrays(stored(np.eye(7)[town]), ROWS["y"])
    assert model.coefficients["status"].tolist() == ["ok"] * 6 + ["aliased"] * 2


def test_too_many_dependent_columns_are_refused(monkeypatch):
    without_a_hessian(monkeypatch)
    monkeypatch.setattr("jaxlogit.estimation.wide_aliasing._MOST_INVOLVED", 3)
    with pytest.raises(jl.InputError, match="4 columns of 'region', 'town' depend on one another"):
        jl.fit("y ~ x + region + town", ROWS)
