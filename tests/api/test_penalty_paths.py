"""A penalty's path on its own."""

import numpy as np

from jaxlogit.api.penalty_paths import penalty_path
from tests.estimation.test_penalties import assert_lasso_optimum
from tests.r_fits import FITS, ROWS, TERMS
from tests.simulate import arrays


def test_the_path_is_glmnets():
    path = penalty_path(f"y ~ {TERMS}", ROWS, penalty={"kind": "lasso", "steps": 12})
    np.testing.assert_allclose(path.index, FITS["path"]["strengths"], rtol=1e-7)
    np.testing.assert_allclose(path, FITS["path"]["estimates"], rtol=1e-4, atol=1e-9)
    assert not path.iloc[0, 1:].any()


def test_a_path_that_reuses_its_hessian_stays_at_the_optimum():
    X, y = arrays(2000, 150)
    path = penalty_path(X, y, strengths=np.geomspace(0.05, 1e-3, 40))
    for strength, beta in path.iloc[::13].iterrows():
        assert_lasso_optimum(X, y, beta.to_numpy(), strength, 0.02)
