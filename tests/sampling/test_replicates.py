"""Replicate weights, against R's survey package."""

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from tests.conftest import command
from tests.reference.sampling import DATA, MAIN, WEIGHTS, R, check_columns


def with_replicates(name, rows=DATA):
    weights = np.array(R["replicates"][name]["factors"])[rows.unit - 1] * rows[["w"]].to_numpy()
    return rows.join(pd.DataFrame(weights).rename(columns=lambda number: f"w{number + 1}"))


def replicated(rows, survey, formula=MAIN, **keywords):
    inference = {"survey": {"replicates": "w*"} | survey}
    return jl.fit(formula, rows, **{"weights": WEIGHTS, "inference": inference} | keywords)


@pytest.mark.parametrize(
    ("name", "weights", "survey"),
    [
        ("jk1", "jk1", {"kind": "jackknife"}),
        ("jkn", "jkn", {"kind": "jackknife"}),
        ("jk2", "jk2", {"kind": "jackknife"}),
        ("jk2", "jk2", {"kind": "jackknife", "scale": [1.0] * 18}),
        ("brr", "brr", {"kind": "brr"}),
        ("fay", "fay", {"kind": "fay"}),
        ("fay", "fay", {"kind": "fay", "rho": 0.3}),
        ("bootstrap", "bootstrap", {"kind": "bootstrap"}),
        ("differences", "differences", {"kind": "successive_differences"}),
        ("mse", "differences", {"kind": "successive_differences", "mse": True}),
        ("scale", "differences", {"kind": "brr", "scale": 0.07}),
    ],
)
def test_replicates_match_r(name, weights, survey):
    model = replicated(with_replicates(weights), survey)
    check_columns(model.coefficients, R["replicates"][name])
    assert model.notes == []


def test_a_filter_on_a_stream():
    keywords = {"filter": "x > -0.5", "solver": {"memory_limit": 200_000}}
    model = replicated(with_replicates("jkn"), {"kind": "jackknife"}, **keywords)
    assert model.statistics.streamed
    check_columns(model.coefficients, R["replicates"]["jkn_filtered"])


def test_multinomial_model():
    model = replicated(with_replicates("fay"), {"kind": "fay"}, "k ~ x")
    # nnet's optimiser stops short by about this much.
    check_columns(model.coefficients, R["multinomial"], rtol=1e-5)


def test_a_file_with_a_dot_and_arrays(tmp_path):
    rows = with_replicates("brr")
    replicates = rows.filter(regex=r"w\d")
    rows[["y", "x", "z", "g", "w"]].join(replicates).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "config.yaml").write_text(
        "data: {path: rows.csv}\nreport: false\n"
        "model: {formula: y ~ ., weights: {column: w, kind: sampling}}\n"
        "inference: {survey: {replicates: 'W[0-9]*', kind: brr}}\n"
    )
    done = command("run", tmp_path / "config.yaml", "--out", tmp_path / "run")
    assert "20 BRR replicates" in done.stdout, done.stderr
    check_columns(pd.read_csv(tmp_path / "run/coefficients.csv"), R["replicates"]["brr"])
    assert len(jl.load(tmp_path / "run").predict(DATA[["x", "z", "g"]])) == len(DATA)
    model = jl.fit_arrays(
        np.c_[DATA.x, DATA.z, DATA.g == "b", DATA.g == "c"],
        DATA.y,
        weights={"column": DATA.w, "kind": "sampling"},
        inference={"survey": {"replicates": replicates.to_numpy(), "kind": "brr"}},
    )
    check_columns(model.coefficients, R["replicates"]["brr"])


def test_a_level_that_a_replicate_loses_has_no_standard_error():
    model = replicated(with_replicates("jk1"), {"kind": "jackknife"}, "y ~ x + I(unit == 5)")
    assert model.coefficients.std_error.isna().tolist() == [False, False, True]
    assert "'w5'" in model.notes[0].message


def test_weights_of_another_kind_and_negative_ones_are_noted():
    rows = with_replicates("brr")
    rows.loc[rows.w1 == 0, "w1"] = -1e-3
    notes = replicated(rows, {"kind": "successive_differences"}).notes
    assert [note.kind for note in notes] == ["negative_weights", "replicate_scale"]
    check_columns(replicated(rows, {"kind": "brr", "df": 18}).coefficients, R["replicates"]["brr"])


@pytest.mark.parametrize(
    ("survey", "words"),
    [
        ({}, "Add `kind`"),
        ({"kind": "brr", "strata": "stratum"}, "Remove `strata`"),
        ({"kind": "brr", "replicates": "rep*"}, r"no column 'rep\*'"),
        ({"kind": "brr", "replicates": "w1"}, "needs several"),
        ({"kind": "brr", "replicates": ["w1", "holed"]}, "row 4: .* 'holed' is missing"),
        ({"kind": "brr", "scale": [1, 2]}, "there are 20 replicates"),
        ({"kind": "fay", "replicates": ["raked", "w2"]}, "rho: 0.5"),
    ],
)
def test_refusals(survey, words):
    rows = with_replicates("fay")
    rows = rows.assign(holed=rows.w2.mask(rows.index == 3), raked=rows.w1 * (1 + rows.year / 50))
    with pytest.raises(jl.InputError, match=words):
        replicated(rows, survey)
