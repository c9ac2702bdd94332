"""Designs of strata and PSUs, against R's survey package."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxlogit as jl
from tests.reference.inference import close
from tests.reference.sampling import DATA, DESIGN, MAIN, WEIGHTS, R, check_columns

MERGED = DATA.assign(psu=DATA.psu.mask(DATA.stratum.isin([2, 5]), 1))
HOLED = DATA.assign(z=DATA.z.mask(DATA.unit.isin([1, 7]) | ((DATA.index + 1) % 9 == 0)))
FILTER = "x > 0.4 and stratum != 3 and unit != 10"


def surveyed(survey=DESIGN, formula=MAIN, rows=DATA, **keywords):
    return jl.fit(formula, rows, **{"weights": WEIGHTS, "inference": {"survey": survey}} | keywords)


CASES = {
    "full": {},
    "no_strata": {"survey": {"psu": "unit"}},
    "no_psus": {"survey": {"strata": "stratum"}},
    "fpc": {"survey": DESIGN | {"fpc": "N"}},
    "fractions": {"survey": DESIGN | {"fpc": "f"}, "derive": {"f": "1 / N"}},
    "filtered": {"filter": FILTER},
    "filtered_rows": {"survey": {"strata": "stratum"}, "filter": "x > 0.4"},
    "missing": {"rows": HOLED},
    "unweighted": {"weights": None},
    "centre": {"survey": DESIGN | {"lonely": "centre"}, "rows": MERGED},
    "certainty": {"survey": DESIGN | {"lonely": "certainty"}, "rows": MERGED},
}


@pytest.mark.parametrize("name", CASES)
def test_designs_match_r(name):
    check_columns(surveyed(**CASES[name]).coefficients, R["designs"][name])


def test_rows_of_no_weight_stay_in_the_design():
    rows = DATA.assign(w=DATA.w * DATA.eval(FILTER))
    check_columns(surveyed(rows=rows).coefficients, R["designs"]["filtered"])


def test_order_text_streams_and_arrays_change_nothing():
    rows = DATA.assign(stratum="1." + "0" * DATA.stratum.astype(object) + "x").sample(
        frac=1, random_state=0
    )
    streamed = surveyed(
        rows=rows, filter="x > 0.4", survey={"strata": "stratum"}, solver={"memory_limit": 30_000}
    )
    assert streamed.statistics.streamed
    check_columns(streamed.coefficients, R["designs"]["filtered_rows"])
    X = np.c_[DATA.x, DATA.z, DATA.g == "b", DATA.g == "c"]
    survey = {"strata": DATA.stratum, "psu": DATA.psu, "fpc": DATA.N}
    model = jl.fit_arrays(
        X, DATA.y, weights={"column": DATA.w, "kind": "sampling"}, inference={"survey": survey}
    )
    check_columns(model.coefficients, R["designs"]["fpc"])


def test_tests_effects_and_risks_use_the_design():
    model, reach = surveyed(), stats.t.ppf(0.975, 24)
    check_columns(model.term_tests().iloc[2], R["test_of_g"] | {"df_denominator": 24})
    close(model.nested_test(surveyed(formula="y ~ x + z")).p_value, R["test_of_g"]["p_value"])
    risk, expected = model.risks("g").iloc[1], R["risks"]
    close([risk.risk, risk.risk_std_error], list(expected["risk"].values()))
    for name, high in [
        ("difference", risk.difference_high),
        ("log_ratio", np.log(risk.ratio_high)),
    ]:
        close(high, expected[name]["estimate"] + reach * expected[name]["std_error"])
    slope = expected["slope"]
    close(model.effects().ci_low[0], slope["estimate"] - reach * slope["std_error"])


def test_ordinal_model_matches_svyolr():
    model = surveyed(formula="k ~ x + g", likelihood="ordinal", order=["p", "q", "r"])
    # svyolr differentiates numerically.
    check_columns(model.coefficients, R["ordinal"], rtol=1e-4)


def test_conditional_model_matches_svycoxph():
    rows = DATA.assign(
        chosen=R["conditional"]["chosen"], w=DATA.groupby("set").w.transform("first")
    )
    matched = {
        "formula": "chosen ~ x + g",
        "rows": rows,
        "likelihood": "conditional",
        "group": "set",
    }
    check_columns(surveyed(**matched).coefficients, R["conditional"])
    by_sets = surveyed({"strata": "stratum", "psu": "set"}, **matched)
    close(surveyed({"strata": "stratum"}, **matched).covariance, by_sets.covariance)
    with pytest.raises(jl.InputError, match="'year' varies within a group"):
        surveyed({"psu": "year"}, **matched)


def test_a_saved_model_scores_rows_that_have_no_design(tmp_path):
    model = surveyed(formula="y ~ .", rows=DATA[["y", "x", "z", "g", "w", "stratum", "psu"]])
    model.save(tmp_path / "model.json")
    loaded, rows = jl.load(tmp_path), DATA[["x", "z", "g"]]
    check_columns(loaded.coefficients, R["designs"]["full"])
    pd.testing.assert_frame_equal(loaded.predict_interval(rows), model.predict_interval(rows))
    assert "36 PSUs in 12 strata" in loaded.summary()
    assert loaded.evaluate(DATA.drop(columns=["stratum", "psu"]))["n_rows"] == len(DATA)


def test_folds_keep_each_psu_whole():
    result = jl.cross_validate(MAIN, DATA, 3, weights=WEIGHTS, inference={"survey": DESIGN})
    assert (result.predictions.groupby(DATA.unit).fold.nunique() == 1).all()
    assert result.predictions.groupby(DATA.psu).fold.nunique().min() > 1
    check_columns(result.model.coefficients, R["designs"]["full"])


def test_a_stratum_of_one_psu_is_not_lonely_if_it_was_taken_whole():
    rows = MERGED.assign(f=MERGED.stratum.isin([2, 5]) * 1.0)
    check_columns(
        surveyed(DESIGN | {"fpc": "f"}, rows=rows).coefficients, R["designs"]["certainty"]
    )


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"rows": MERGED}, "strata '2', '5' of 'stratum' each have only one PSU"),
        ({"survey": DESIGN | {"fpc": "w"}}, "'w' varies within a stratum"),
        ({"survey": DESIGN | {"fpc": "f"}, "derive": {"f": "N - 2"}}, "the sample has 4 PSUs"),
        ({"filter": "psu == 1"}, "no degrees of freedom"),
        ({"weights": {"column": "few", "kind": "frequency"}}, "kind: sampling"),
        ({"weights": None, "survey": DESIGN | {"fpc": "N"}}, "need weights"),
        ({"penalty": "ridge"}, "no valid standard errors"),
        ({"inference": {"survey": DESIGN, "covariance": "HC1"}}, "Remove `covariance`"),
        ({"inference": {"survey": DESIGN, "intervals": "profile"}, "weights": None}, "independent"),
        ({"survey": DESIGN | {"kind": "brr"}}, "only with `replicates`"),
        ({"survey": {"psu": "PSU number"}}, "inference.survey.psu: .* no column"),
    ],
)
def test_refusals(keywords, words):
    with pytest.raises(jl.InputError, match=words):
        surveyed(**keywords)
