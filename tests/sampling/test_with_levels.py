"""Designs and imputations together with random effects and absorbed factors."""

import numpy as np
import pytest

import jaxlogit as jl
from tests.reference.inference import close
from tests.reference.sampling import COPIES, DATA, DESIGN, WEIGHTS
from tests.sampling.test_replicates import with_replicates

ABSORBED, DUMMIES = "y ~ x + z | stratum + year", "y ~ x + z + C(stratum) + C(year)"
RANDOM = "y ~ x + (1 | unit)"
KNOWN_OUTCOMES = [copy.assign(y=DATA.y, year=DATA.year) for copy in COPIES]


@pytest.mark.parametrize(
    "keywords",
    [
        {"inference": {"covariance": "HC1"}},
        {"inference": {"survey": DESIGN}, "weights": WEIGHTS},
        {"inference": {"survey": {"strata": "stratum"}}, "weights": WEIGHTS},
        {"inference": {"survey": {"replicates": "w*", "kind": "fay"}}, "weights": WEIGHTS},
    ],
)
def test_absorbed_factors_have_the_standard_errors_of_dummies(keywords):
    rows = with_replicates("fay")
    absorbed, dummies = (jl.fit(formula, rows, **keywords) for formula in (ABSORBED, DUMMIES))
    close(absorbed.covariance, dummies.covariance.loc[["x", "z"], ["x", "z"]], rtol=1e-5)


def test_absorbed_factors_pool_as_dummies_do(tmp_path):
    absorbed, dummies = (jl.fit(formula, KNOWN_OUTCOMES) for formula in (ABSORBED, DUMMIES))
    columns = ["estimate", "std_error", "df"]
    close(absorbed.coefficients[columns], dummies.coefficients[columns][1:3], rtol=1e-5)
    close(absorbed.effects()[columns], dummies.effects()[columns][:2], rtol=1e-5)
    absorbed.save(tmp_path / "model.json")
    close(jl.load(tmp_path).predict_proba(DATA), dummies.predict_proba(DATA))
    with pytest.raises(jl.InputError, match="different absorbed factors"):
        absorbed.nested_test(jl.fit("y ~ x | stratum", KNOWN_OUTCOMES))
    with pytest.raises(jl.InputError, match="drops other levels"):
        jl.fit("y ~ x | set", [copy.assign(set=DATA.set) for copy in COPIES])


def test_random_effects_pool_their_own_fits(tmp_path):
    jl.fit(RANDOM, KNOWN_OUTCOMES).save(tmp_path / "model.json")
    model, each = jl.load(tmp_path), [jl.fit(RANDOM, copy) for copy in KNOWN_OUTCOMES]
    for name in ("coefficients", "random_effects"):
        pooled, tables = getattr(model, name), [getattr(fit, name) for fit in each]
        estimates = np.array([table.estimate for table in tables])
        within = np.mean([table.std_error**2 for table in tables], axis=0)
        # Each fit stops within a thousandth of a standard error, from a start of its own.
        close(pooled.estimate, estimates.mean(axis=0), atol=1e-3)
        close(pooled.std_error**2, within + 1.2 * estimates.var(axis=0, ddof=1), rtol=1e-2)


def test_a_variance_that_is_zero_in_some_copies_has_no_standard_error():
    model = jl.fit("y ~ x + z + (1 | unit)", KNOWN_OUTCOMES)
    deviation = model.coefficients.iloc[-1]
    assert deviation.estimate > 0
    assert np.isnan(deviation.std_error)
    assert model.notes[-1].kind == "bound_in_some"


def test_a_design_of_one_stratum_is_clusters_of_random_groups():
    clustered = jl.fit(RANDOM, DATA, inference={"covariance": "cluster", "cluster": "stratum"})
    surveyed = jl.fit(RANDOM, DATA, inference={"survey": {"psu": "stratum"}})
    # The two differ by the square of the gradient that the solver left.
    close(surveyed.covariance, clustered.covariance, rtol=1e-4)
    with pytest.raises(jl.InputError, match="Name the PSUs"):
        jl.fit(RANDOM, DATA, inference={"survey": {"strata": "stratum"}})
