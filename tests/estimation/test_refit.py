"""A refit with new weights is the fit of rows that have those weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlogit as jl
from jaxlogit.core.job import Order
from jaxlogit.core.objective import NegativeLogLikelihood
from jaxlogit.estimation.refit import fit_as_new_data, refit
from jaxlogit.model.model import result_of
from tests import simulate

X, Y = simulate.arrays(2000)
KEPT = np.arange(2000) % 50 > 0


def optimum_of(X):
    return result_of(jl.fit_arrays(X, Y)).solution().optimum


@pytest.mark.parametrize(("rough", "tolerance"), [(False, 1e-7), (True, 1e-3)])
def test_weights_count_rows(rough, tolerance):
    counts, optimum = np.arange(2000) % 3, optimum_of(X)
    expected = jl.fit_arrays(X.repeat(counts, axis=0), Y.repeat(counts)).coefficients["estimate"]
    found = refit(optimum, counts, hessian=optimum.hessian, rough=rough)
    assert_allclose(found, expected, atol=tolerance)


def test_known_derivatives_spare_every_hessian(monkeypatch):
    optimum, expected = optimum_of(X), jl.fit_arrays(X[KEPT], Y[KEPT]).coefficients["estimate"]
    objective = optimum.problem.reweighted(KEPT).objective(optimum.free, optimum.theta)
    point, orders = objective(optimum.theta, Order.EXACT), []
    evaluate = NegativeLogLikelihood.__call__

    def counting(self, theta, order):
        orders.append(order)
        return evaluate(self, theta, order)

    monkeypatch.setattr(NegativeLogLikelihood, "__call__", counting)
    found = refit(optimum, KEPT, hessian=point.hessian, gradient=point.gradient)
    assert_allclose(found, expected, atol=1e-6)
    assert set(orders) == {Order.GRADIENT} and len(orders) <= 3


def test_a_column_that_loses_its_rows_has_no_estimate():
    optimum = optimum_of(np.column_stack([X[:, :-1], ~KEPT]))
    assert refit(optimum, KEPT) is None
    assert refit(optimum, KEPT, rough=True) is None
    found = fit_as_new_data(optimum.problem, optimum, KEPT)
    expected = jl.fit_arrays(X[KEPT, :-1], Y[KEPT]).coefficients["estimate"]
    assert_allclose(found, [*expected, np.nan], atol=1e-7)
