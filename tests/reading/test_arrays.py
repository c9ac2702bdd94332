"""`fit_arrays` and its models read any table by name, and keep what is missing missing."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from jax.nn import log_sigmoid
from numpy.testing import assert_allclose

import jaxlogit as jl
from jaxlogit.likelihoods import Likelihood

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(200, 2)), columns=["a", "b"])
Y = (X.a - X.b > RANDOM.logistic(size=200)).to_numpy().astype(int)
GAP = np.arange(200) < 10
TABLES = {
    "pandas": pd.DataFrame,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "stream": lambda frame: pa.table(frame).to_reader(),
    "dict": lambda frame: frame.to_dict("list"),
    "structured": lambda frame: frame.to_records(index=False),
}


def estimates(model):
    return model.coefficients.set_index("term").estimate


@pytest.fixture(scope="module")
def model():
    return jl.fit_arrays(X.to_numpy(), Y, names=["a", "b"])


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_tables_go_by_name(table, model):
    pd.testing.assert_series_equal(estimates(jl.fit_arrays(table(X), Y)), estimates(model))
    shuffled = X[["b", "a"]].assign(other="text")
    assert_allclose(model.predict_proba(table(shuffled)), model.predict_proba(X.to_numpy()))
    assert_allclose(
        estimates(jl.fit_arrays(table(shuffled), Y, names=["a", "b"])), estimates(model)
    )
    for wrong in (["a", "c"], ["c", "d"]):
        with pytest.raises(jl.InputError, match="has no column"):
            model.predict_proba(table(X.set_axis(wrong, axis=1)))


def test_columns_that_no_one_named_go_by_order(model):
    expected = model.predict_proba(X)
    assert_allclose(model.predict_proba(pd.DataFrame(X.to_numpy())), expected)
    assert_allclose(jl.fit_arrays(X.to_numpy(), Y).predict_proba(X), expected)


@pytest.mark.parametrize(
    "masked", [np.ma.array, pa.array, lambda v, mask: pl.Series(pa.array(v, mask=mask))]
)
def test_masks_are_kept(masked):
    expected, zeros = estimates(jl.fit_arrays(X[~GAP], Y[~GAP])), np.zeros(200)
    fits = [
        jl.fit_arrays({"a": masked(X.a.to_numpy(), mask=GAP), "b": X.b}, Y),
        jl.fit_arrays(np.ma.array(X.to_numpy(), mask=np.outer(GAP, [0, 1])), Y),
        jl.fit_arrays(X, masked(Y, mask=GAP)),
        jl.fit_arrays(X, masked(Y == 1, mask=GAP)),
        jl.fit_arrays(X, Y, offset=masked(zeros, mask=GAP)),
    ]
    for fit in fits:
        assert_allclose(estimates(fit), expected, rtol=1e-6)
    scores = fits[-1].predict_proba(X, offset=masked(zeros, mask=GAP))
    assert np.isnan(scores[:, 1]).tolist() == GAP.tolist()


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("start", [pd.Timestamp("2020-01-01"), pd.Timedelta(0)])
def test_dates_and_durations_are_refused(name, start):
    times = start + pd.to_timedelta(np.arange(200), "D")
    for rows in (TABLES[name](X.assign(b=times)), np.ma.array(times.to_numpy(), mask=GAP)):
        with pytest.raises(jl.InputError, match="not dates or durations"):
            jl.fit_arrays(rows, Y)


@pytest.mark.parametrize(
    ("rows", "y", "keywords", "message"),
    [
        (X.assign(b="text"), Y, {}, "only numbers.*'b' holds 'text'"),
        (X, Y.astype("datetime64[D]"), {}, "y must hold real numbers"),
        (X, Y, {"names": [X.a, X.b]}, "one name for each column"),
        (X, Y, {"columns": [Y]}, "reads no further columns"),
    ],
)
def test_refusals(rows, y, keywords, message):
    with pytest.raises(jl.InputError, match=message):
        jl.fit_arrays(rows, y, **keywords)


def test_a_keyword_that_the_model_would_ignore_is_refused(model):
    with pytest.raises(jl.InputError, match="fitted without 'offset'"):
        model.predict_proba(X, offset=Y)


def test_a_likelihoods_columns_go_by_their_keys(model):
    def scaled(eta, y, scale, shift):
        return log_sigmoid((2 * y - 1) * (scale * eta[0] + shift))

    likelihood = Likelihood(scaled, columns=["scale", "shift"])
    columns = {"shift": np.full(200, 0.4), "scale": np.full(200, 2.0)}
    fit = jl.fit_arrays(X, Y, likelihood=likelihood, columns=columns)
    assert_allclose(2 * estimates(fit) + [0.4, 0, 0], estimates(model), rtol=1e-6)
    assert_allclose(fit.predict_proba(X, **columns), model.predict_proba(X), rtol=1e-6)
    with pytest.raises(jl.InputError, match="reads 'scale', 'shift', and this has 'scale', 'sift'"):
        jl.fit_arrays(X, Y, likelihood=likelihood, columns={"scale": Y, "sift": Y})
