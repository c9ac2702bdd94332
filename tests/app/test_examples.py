"""The configs that ship with the project, the helpers for odds, and the compile cache."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import jaxlogit as jl
from jaxlogit.model.model import result_of
from tests.conftest import ROOT, SHARED, needs_shared


def test_the_loans_config_agrees_with_statsmodels_and_runs_again_as_saved(tmp_path):
    run = jl.run(ROOT / "configs/loans.yaml", "report=false", out=tmp_path / "run")
    predictions = pd.read_parquet(run.folder / "predictions.parquet")
    loans = pd.read_csv(ROOT / "data/lending_club.csv")
    loans["loan_to_income"] = loans["funded_amnt"] / loans["annual_inc"].clip(10000)
    train = loans.iloc[predictions.query("split == 'train'")["row"] - 1]
    formula = result_of(run.model).settings.model.formula.replace("Class", "bad").strip()
    expected = sm.Logit.from_formula(formula, train.assign(bad=(train["Class"] == "bad") * 1)).fit(
        disp=0
    )
    table = run.model.coefficients.set_index("term").loc[expected.params.index]
    np.testing.assert_allclose(table["estimate"], expected.params, rtol=1e-7)
    np.testing.assert_allclose(table["std_error"], expected.bse, rtol=1e-6)
    again = jl.run(run.folder / "config.yaml", out=tmp_path / "again")
    assert again.metrics == run.metrics


def test_the_multinomial_config_agrees_with_statsmodels(tmp_path):
    model = jl.run(ROOT / "configs/anes.yaml", "report=false", out=tmp_path / "run").model
    data = sm.datasets.anes96.load_pandas()
    expected = sm.MNLogit(data.endog, sm.add_constant(data.exog)).fit(disp=0)
    np.testing.assert_allclose(model.coefficients["estimate"], expected.params.T.stack(), rtol=1e-7)
    np.testing.assert_allclose(model.coefficients["std_error"], expected.bse.T.stack(), rtol=1e-6)
    for ours, theirs in {
        "aic": "aic",
        "bic": "bic",
        "pseudo_r2": "prsquared",
        "lr_statistic": "llr",
    }.items():
        assert getattr(model.statistics, ours) == pytest.approx(getattr(expected, theirs))


@needs_shared
@pytest.mark.parametrize(
    ("config", "data", "log_likelihood_in_r"),
    [
        ("sba", "sba_7a_sample2000.csv", -106.847885394118),
        ("ncaa", "ncaa_2005.txt", -20.5384241206332),
        ("ncaa_tiers", "ncaa_2005.txt", -32.373513775184335),
        ("instagram", "instagram.csv", -10.3850968258252),
    ],
)
def test_the_textbook_configs(config, data, log_likelihood_in_r, tmp_path):
    path = f"data.path={SHARED / 'data' / data}"
    run = jl.run(ROOT / f"configs/{config}.yaml", path, out=tmp_path / "run")
    assert run.model.log_likelihood == pytest.approx(log_likelihood_in_r)


def test_odds():
    odds = jl.odds
    assert round(odds.apply_coefficient(0.3, 2), 2) == 0.76
    assert odds.apply_coefficient(0.5, np.log(3), change=-1) == pytest.approx(0.25)
    np.testing.assert_allclose(odds.probability_to_odds([0, 0.75, 1]), [0, 3, np.inf])
    np.testing.assert_allclose(odds.odds_to_probability([0, 3, np.inf]), [0, 0.75, 1])
    assert odds.log_odds_to_probability(odds.odds_to_log_odds(4)) == pytest.approx(0.8)
    with pytest.raises(jl.InputError, match="between 0 and 1, and 30 was given"):
        odds.apply_coefficient(30, 2)


@pytest.mark.skipif(os.name != "posix", reason="the cache relies on POSIX permissions")
def test_a_second_run_compiles_nothing_and_the_cache_is_private_and_repaired(tmp_path):
    def run(name):
        arguments = ["run", ROOT / "configs/anes.yaml", "report=false", "--out", tmp_path / name]
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "jaxlogit", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        assert "Warning" not in done.stderr
        return done.stdout, sorted((tmp_path / "jaxlogit").rglob("*"))

    printed, entries = run("first")
    assert len(entries) > 2
    assert run("second") == (printed, entries)
    assert (tmp_path / "jaxlogit").stat().st_mode & 0o077 == 0

    kernels = [entry for entry in entries if entry.is_file()]
    kernels[0].write_bytes(kernels[0].read_bytes()[:100])
    kernels[1].write_bytes(b"")
    assert run("repairing") == (printed, entries)
    assert min(kernel.stat().st_size for kernel in kernels) > 100
