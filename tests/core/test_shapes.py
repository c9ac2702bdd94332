"""Small designs are padded, and wide ones go through BLAS. Neither changes a result."""

import numpy as np
import pytest

import jaxlogit as jl
from jaxlogit.core import compiling, job
from jaxlogit.core.packing import padding
from tests import simulate
from tests.simulate import assert_same_fit, textbook_fit


def test_a_new_small_formula_compiles_nothing():
    frame = simulate.frame(2400)
    jl.fit("y ~ x", frame).summary()
    before = set(compiling._slots)
    for formula in ("y ~ x + z", "y ~ g", "y ~ x * g + z"):
        jl.fit(formula, frame[:900]).summary()
    assert set(compiling._slots) == before


@pytest.mark.parametrize(
    ("n_classes", "keywords"),
    [
        (3, {"inference": {"covariance": "HC3"}}),
        (3, {"likelihood": "ordinal", "inference": {"covariance": "HC3"}}),
        (2, {"inference": {"covariance": "cluster", "cluster": "site"}}),
        (2, {"penalty": "firth"}),
        (2, {"likelihood": "conditional", "group": "set"}),
    ],
)
def test_padding_changes_no_result(n_classes, keywords, monkeypatch):
    frame = simulate.frame(600, n_classes).assign(set=np.arange(600) // 4)
    frame["near"] = frame["x"] + 1e-4 * np.random.default_rng(5).normal(size=600)
    padded = jl.fit("y ~ x + near + z * g", frame, **keywords)
    monkeypatch.setattr(padding, "WIDTHS", ())
    assert_same_fit(padded, jl.fit("y ~ x + near + z * g", frame, **keywords))


@pytest.mark.parametrize("n_rows", [1500, 30_000])
def test_a_wide_fit_equals_the_textbooks(n_rows):
    X, y = simulate.arrays(n_rows, job._WORTH_BLAS + 2)
    assert_same_fit(jl.fit_arrays(X, y), textbook_fit(X, y))
