"""Optimal bins through `fit`, and the table of them."""

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from tests.scorecard.applicants import ENCODINGS, FORMULA, OPTIMAL, applicants, in_bin, table

ROWS = applicants()


def bins_of(rows=ROWS, formula=FORMULA, encodings=ENCODINGS, **keywords):
    return table(jl.fit(formula, rows, encodings=encodings, **keywords), "bins")


def test_the_table_has_the_textbook_values_of_the_rows_that_each_label_names():
    bins, bad = bins_of(), ROWS["bad"] == 1
    for line in bins[bins["count"] > 0].itertuples():
        inside = in_bin(ROWS[line.variable], line.bin)
        events, others = (inside & bad).sum() / bad.sum(), (inside & ~bad).sum() / (~bad).sum()
        assert (line.count, line.events) == (inside.sum(), (inside & bad).sum())
        assert line.event_rate == pytest.approx(bad[inside].mean())
        assert line.woe == pytest.approx(np.log(events / others))
        assert line.iv == pytest.approx((events - others) * np.log(events / others))
    assert (bins.groupby("variable")["count"].sum() == len(ROWS)).all()
    bureau = bins[bins["variable"] == "bureau"]
    assert bureau["bin"].tolist()[-2:] == ["-9999", "(missing)"]
    assert (np.diff(bureau["woe"][:-2]) < 0).all()


def test_limits_on_size_and_number_hold():
    bins = bins_of(
        encodings={"*": OPTIMAL | {"min_share": 0.15, "max_bins": 3, "monotone": "none"}}
    )
    ordinary = bins[bins["bin"] != "(missing)"]
    assert ordinary["share"].min() >= 0.15
    assert (ordinary.groupby("variable").size() == 3).all()


def test_order_streaming_weights_and_trials_change_nothing():
    repeated = ROWS.loc[ROWS.index.repeat(ROWS["w"])]
    expected = bins_of(repeated)
    counts = ROWS.assign(bad=ROWS["bad"] * ROWS["w"])
    for bins in (
        bins_of(repeated.sample(frac=1, random_state=0), solver={"memory_limit": "300kB"}),
        bins_of(weights={"column": "w", "kind": "frequency"}),
        bins_of(counts, trials="w"),
        bins_of(repeated.astype({"bureau": "int32", "debt": "float32"})),
    ):
        pd.testing.assert_frame_equal(bins, expected)


def test_the_scale_of_sampling_weights_does_not_matter():
    weights = {"column": "w", "kind": "sampling"}
    first, second = (bins_of(ROWS.assign(w=ROWS["w"] * by), weights=weights) for by in (0.001, 77))
    assert first["bin"].tolist() == second["bin"].tolist()
    assert first["woe"].tolist() == pytest.approx(second["woe"].tolist())


def test_a_value_that_training_lacked_has_average_risk():
    rows = ROWS[ROWS["bureau"] > 0]
    model = jl.fit("bad ~ bureau", rows, encodings=ENCODINGS)
    risks = model.predict_proba({"bureau": [-9999, np.nan]})[:, 1]
    assert risks == pytest.approx(rows["bad"].mean())


def test_a_small_bin_of_one_class_keeps_the_right_sign():
    rows = ROWS.assign(bureau=ROWS["bureau"].mask(ROWS.index == ROWS["bad"].idxmin()))
    line = bins_of(rows).set_index(["variable", "bin"]).loc["bureau", "(missing)"]
    odds = ROWS["bad"].mean() / (1 - ROWS["bad"].mean())
    assert line["woe"] == pytest.approx(np.log(0.5 / (1 + 0.5 / odds) / odds))
    assert line["woe"] < 0


def test_ordered_levels_are_grouped_with_their_neighbours_and_others_by_their_rate():
    rising = {"*": OPTIMAL | {"monotone": "increasing"}}
    ordered = ROWS.assign(region=pd.Categorical(ROWS["region"], ordered=True))
    labels = bins_of(ordered, "bad ~ region", rising)["bin"][:-1]
    assert ", ".join(labels) == ", ".join("abcdefgh")
    by_rate = ROWS.groupby("region")["bad"].mean().sort_values().index
    assert bins_of(ROWS, "bad ~ region", rising)["bin"][:-1].tolist() == by_rate.tolist()


def test_many_small_levels_are_pooled_so_that_chance_does_not_look_like_information():
    rows = ROWS.assign(town=np.arange(len(ROWS)) % 300)
    bins = bins_of(rows, "bad ~ C(town) + debt", {"*": OPTIMAL})
    assert bins[bins["variable"] == "town"]["bin"].tolist() == ["(other)", "(missing)"]


@pytest.mark.parametrize("kind", ["bins", "woe"])
def test_special_codes_stay_out_of_quantile_bins_too(kind, tmp_path):
    encodings = {"bureau": {"kind": kind, "bins": 2, "special": -9999}}
    jl.fit("bad ~ bureau", ROWS, encodings=encodings).save(tmp_path / "model.json")
    bureau = ROWS["bureau"]
    groups = np.where(bureau < 0, 2, bureau > bureau[bureau > 0].median())
    expected = ROWS.groupby(groups)["bad"].transform("mean")
    assert jl.load(tmp_path / "model.json").predict_proba(ROWS)[:, 1] == pytest.approx(expected)


def test_the_star_covers_a_dot_and_yields_to_an_entry():
    encodings = {"*": OPTIMAL, "noise": {}}
    model = jl.fit("bad ~ . - w - bureau", ROWS, encodings=encodings)
    assert model.coefficients["term"].tolist() == ["Intercept", "debt[woe]", "region[woe]", "noise"]


@pytest.mark.parametrize(
    ("formula", "chosen", "words"),
    [
        ("bad ~ debt", {"kind": "woe", "monotone": "auto"}, "only with `bins: optimal`"),
        ("bad ~ debt", {"kind": "bins", "bins": "optimal"}, "only with `kind: woe`"),
        ("bad ~ debt", {"kind": "woe", "bins": "best"}, "or `optimal`, not 'best'"),
        ("bad ~ debt", OPTIMAL | {"cross_fit": True}, "raise `min_share`"),
        ("bad ~ debt", {"special": [-1]}, "applies only with `kind:`"),
        ("region ~ debt", OPTIMAL, "two classes, and this has 8"),
    ],
)
def test_faults(formula, chosen, words):
    with pytest.raises(jl.InputError, match=words):
        jl.fit(formula, ROWS, encodings={"debt": chosen})
