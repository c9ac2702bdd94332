"""The manual's random intercept runs as written, and predicts a row as a group of one."""

import re

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

import jaxlogit as jl
from jaxlogit.likelihoods import Likelihood, Parameter
from tests.conftest import ROOT


def test_the_random_intercept_of_the_manual():
    random = np.random.default_rng(0)
    clinic, dose = np.arange(1600) // 4, random.normal(size=1600)
    recovered = dose + random.normal(size=400)[clinic] > random.logistic(size=1600)
    frame = pd.DataFrame({"clinic": clinic, "dose": dose, "recovered": recovered})
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/likelihoods.md").read_text("utf-8"), re.DOTALL
    )
    (example,) = (block for block in blocks if "random_intercept" in block)
    names = {"jax": jax, "jnp": jax.numpy, "np": np, "jl": jl, "frame": frame}
    names |= {"Likelihood": Likelihood, "Parameter": Parameter}
    exec(example, names)
    model = names["model"]
    estimates, standard_errors = model.coefficients[["estimate", "std_error"]].to_numpy().T
    assert (np.abs(estimates - [0, 1, 1]) < 3 * standard_errors).all()
    intercept, slope, sd = estimates
    averaged = norm.expect(lambda u: expit(intercept + slope * dose[0] + sd * u))
    assert model.predict_proba(frame)[0, 1] == pytest.approx(averaged, rel=1e-7)
    with pytest.raises(jl.InputError, match="leverage"):
        model.diagnostics()
