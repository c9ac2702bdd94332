"""With many rows, replicates and imputed copies take a short cut. It must match separate fits."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jaxlogit as jl
from tests.reference.inference import close

FORMULA = "y ~ " + " + ".join(f"x{number}" for number in range(20))


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(5)
    X = random.normal(size=(60_000, 20))
    y = random.random(len(X)) < expit(X @ random.normal(0, 0.3, 20) - 1)
    return pd.DataFrame(X).add_prefix("x").assign(y=y, w=random.uniform(1, 3, len(X)))


def weighted(rows, column, **keywords):
    return jl.fit(FORMULA, rows, weights={"column": column, "kind": "sampling"}, **keywords)


def test_replicates(rows):
    halves = np.random.default_rng(6).choice([0.0, 2.0], (3, len(rows)))
    rows = rows.assign(**{f"r{number}": rows.w * half for number, half in enumerate(halves)})
    model = weighted(rows, "w", inference={"survey": {"replicates": "r?", "kind": "brr"}})
    each = [weighted(rows, f"r{number}").coefficients.estimate for number in range(3)]
    # The last step leaves an estimate within about 1e-7, and the deviations are about 0.01.
    close(model.coefficients.std_error, np.std(each, axis=0), rtol=0, atol=2e-7)


def test_imputations(rows):
    random = np.random.default_rng(7)
    gaps = random.random(len(rows)) < 0.3
    copies = [rows.assign(x0=rows.x0.mask(gaps, random.normal(size=len(rows)))) for _ in range(3)]
    model, each = jl.fit(FORMULA, copies), [jl.fit(FORMULA, copy) for copy in copies]
    estimates = np.array([fit.coefficients.estimate for fit in each])
    within = np.mean([fit.coefficients.std_error**2 for fit in each], axis=0)
    close(model.coefficients.estimate, estimates.mean(axis=0))
    total = within + 4 / 3 * estimates.var(axis=0, ddof=1)
    close(model.coefficients.std_error, np.sqrt(total), rtol=2e-5)
    close(model.log_likelihood, np.mean([fit.log_likelihood for fit in each]), rtol=1e-10)
