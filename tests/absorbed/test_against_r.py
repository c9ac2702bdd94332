"""Results of fixest and alpaca, from `tests/reference/absorbed.R`, and the bias of short panels."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from tests.absorbed.panels import by_term, note, panel
from tests.conftest import ROOT

ROWS = pd.read_csv(ROOT / "tests/reference/absorbed.csv")
EXPECTED = json.loads((ROOT / "tests/reference/absorbed.json").read_text())


def test_three_factors_and_two_ways_of_clusters():
    inference, expected = (
        {"covariance": "cluster", "cluster": ["person", "firm"]},
        EXPECTED["three"],
    )
    model = jl.fit("y ~ x + b | person + firm + year", ROWS, inference=inference)
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(model.coefficients[column], expected[column], rtol=2e-6)
    assert model.statistics.n_rows == expected["n_rows"]
    assert model.log_likelihood == pytest.approx(expected["log_likelihood"], abs=1e-8)
    risks = model.predict_proba(ROWS)[expected["rows"], 1]
    np.testing.assert_allclose(risks, expected["fitted"], atol=1e-7)


@pytest.mark.parametrize("factors", ["person", "person + year"])
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_corrected_slopes_and_average_effects(link, factors):
    expected = EXPECTED[f"{link} {factors}"]
    model = jl.fit(f"y ~ x + b | {factors}", ROWS, likelihood=link, bias_correction=True)
    np.testing.assert_allclose(model.coefficients.estimate, expected["estimate"], rtol=1e-5)
    np.testing.assert_allclose(model.effects().estimate, expected["effects"], rtol=1e-5)
    if link == "logit":  # for a probit, alpaca takes the expected information
        np.testing.assert_allclose(model.coefficients.std_error, expected["std_error"], rtol=1e-5)
    assert model.statistics.test == "Wald"
    assert "smaller" in note(model, "bias_corrected")


@pytest.mark.parametrize("formula", ["y ~ x + b | person", "y ~ x + b + C(person)"])
def test_the_note_gives_the_size_of_the_bias_and_the_remedies(formula):
    message = note(jl.fit(formula, ROWS), "short_panel")
    corrected = float(re.search(r"'x' goes from [\d.]+ to ([\d.]+\d)", message)[1])
    assert corrected == pytest.approx(EXPECTED["logit person"]["estimate"][0], abs=6e-4)
    assert "`bias_correction: true`" in message and "`likelihood: conditional`" in message


def test_levels_of_many_rows_get_no_note():
    for formula in ("y ~ x | year", "y ~ x + C(year)"):
        assert "short_panel" not in [note.kind for note in jl.fit(formula, ROWS).notes]


def test_counts_are_corrected_as_their_cases_are():
    frame = panel(7, people=36)
    cases = frame.loc[frame.index.repeat(frame.w)]
    cases["y"] = (cases.groupby(level=0).cumcount() < cases.events).astype(int)
    counts = jl.fit("events ~ x + g | person", frame, trials="w", bias_correction=True)
    single = jl.fit("y ~ x + g | person", cases, bias_correction=True)
    for table in (lambda model: model.coefficients, lambda model: model.effects()):
        columns = ["estimate", "std_error"]
        np.testing.assert_allclose(table(counts)[columns], table(single)[columns], rtol=1e-5)


def test_the_correction_removes_most_of_the_bias_of_an_ordinal_model():
    frame, formula = panel(8, people=3000, periods=8, firms=1), "grade ~ x + z + g | person"
    plain, corrected = (
        by_term(jl.fit(formula, frame, likelihood="ordinal", bias_correction=corrects)).estimate
        for corrects in (False, True)
    )
    truth = pd.Series({"x": 0.7, "1|2": 1.3, "2|3": 2.5})
    assert (plain[truth.index] / truth > 1.08).all()
    np.testing.assert_allclose(corrected[truth.index], truth, rtol=0.04)
