import json
import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from jaxlogit.model.model import result_of
from jaxlogit.monitoring import reference
from jaxlogit.monitoring.stability import stability
from tests.conftest import ROOT
from tests.monitoring.rows import EARLY, LATER, indices, loans, psi

FORMULA = "y ~ x + log(income) + g"


@pytest.fixture(scope="module")
def model():
    return jl.fit(FORMULA, EARLY)


def saved_reference(model, path):
    model.save(path / "model.json")
    return json.loads((path / "model.json").read_text())["reference"]


def test_indices_match_the_closed_form(model, tmp_path):
    edges = {d["name"]: d["edges"] for d in saved_reference(model, tmp_path)["distributions"]}
    found = indices(jl.evaluate(tmp_path, LATER))
    assert list(found.index) == ["score", "x", "income", "g"]
    frames = [rows.assign(score=model.predict_proba(rows)[:, 1]) for rows in (EARLY, LATER)]
    for name in ("score", "x", "income"):
        counts = [
            pd.cut(f[name], [-np.inf, *edges[name], np.inf]).value_counts(sort=False)
            for f in frames
        ]
        assert found[name] == pytest.approx(psi(*counts))
        np.testing.assert_allclose(counts[0] / len(EARLY), np.full(10, 0.1), atol=0.014)
    assert found["g"] == pytest.approx(psi(*(f["g"].value_counts().sort_index() for f in frames)))


def test_a_variable_with_bins_uses_its_own():
    encodings = {"x": {"kind": "woe", "edges": [-0.5, 1]}, "k": {"kind": "woe", "bins": "optimal"}}
    rows = [frame.assign(k="level " + frame["k"].astype(str)) for frame in (EARLY, LATER)]
    model = jl.fit("y ~ x + k", rows[0], encodings=encodings)
    found = jl.evaluate(model, rows[1])
    counts = [np.bincount(np.searchsorted([-0.5, 1], frame["x"])) for frame in rows]
    assert indices(found)["x"] == pytest.approx(psi(*counts))
    # The levels of one group have one weight of evidence, and so one prediction.
    groups = [pd.Series(model.predict_proba(frame.assign(x=0))[:, 1].round(12)) for frame in rows]
    assert groups[0].nunique() < 25
    assert indices(found)["k"] == pytest.approx(
        psi(*(g.value_counts().sort_index() for g in groups))
    )


def with_gaps(rows):
    return rows.assign(
        x=rows["x"].mask(rows.index % 7 == 0), g=rows["g"].mask(rows.index % 11 == 0)
    )


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        (FORMULA, {}),
        (FORMULA, {"encodings": {"x": {"missing": "indicator"}, "g": {"missing": "level"}}}),
        (FORMULA, {"weights": {"column": "w", "kind": "sampling"}}),
        ("y ~ I(x * (g == 'a')) + d", {"derive": {"d": "k / income"}, "filter": "k > 3"}),
        ("cbind(y, w) ~ x + g", {}),
        ("three ~ x + g", {}),
        ("y ~ x + g | w", {}),
        ("y ~ x + (1 | k)", {}),
    ],
)
def test_the_training_rows_have_not_shifted(formula, keywords):
    rows = with_gaps(EARLY)
    model = jl.fit(formula, rows, **keywords)
    found = jl.evaluate(model, rows)
    assert len(found.stability) >= 2 and indices(found).max() < 1e-12
    assert found.metrics["log_loss"] == pytest.approx(model.evaluate(rows)["log_loss"])


def test_a_broken_feed_and_a_new_level_show(model):
    later = EARLY.assign(
        income=EARLY["income"].mask(EARLY.index < 150), g=EARLY["g"].replace("c", "z")
    )
    found = jl.evaluate(model, later)
    shifts = found.stability.set_index("variable")["shift"]
    assert shifts[["x", "income", "g"]].tolist() == ["stable", "large", "large"]
    shares = found.tables["stability_bins"].set_index(["variable", "bin"])["share"]
    assert shares["income", "(missing)"] == pytest.approx(0.25)
    assert shares["g", "(unseen)"] == pytest.approx((later["g"][150:] == "z").mean())
    assert "150 miss 'income'" in found.notes[0] and "did not see: 'g'" in found.notes[1]


def test_an_empty_bin_has_half_a_row():
    found = stability(np.array([50.0, 50, 0, 0]), 100, np.array([0.0, 8, 2, 0]), 10)
    expected = 0.45 * np.log(0.5 / 0.05) + 0.3 * np.log(0.8 / 0.5) + 0.195 * np.log(0.2 / 0.005)
    assert found.psi == pytest.approx(expected)


def test_chance_alone_seldom_counts_as_a_shift():
    random = np.random.default_rng(0)
    pairs = (random.multinomial([2000, 80], np.full(10, 0.1)) for _ in range(1000))
    found = [stability(before, 2000, now, 80) for before, now in pairs]
    assert np.mean([each.psi >= 0.1 for each in found]) > 0.4
    assert 0.03 < np.mean([each.shift in ("moderate", "large") for each in found]) < 0.1


def test_frequency_weights_count_as_rows_and_later_rows_need_none():
    weighted = jl.fit(FORMULA, EARLY, weights={"column": "w", "kind": "frequency"})
    repeated = jl.fit(FORMULA, EARLY.loc[EARLY.index.repeat(EARLY["w"])])
    found, expected = (jl.evaluate(each, LATER.drop(columns="w")) for each in (weighted, repeated))
    pd.testing.assert_series_equal(indices(found), indices(expected))
    assert found.metrics["auc_low"] == pytest.approx(expected.metrics["auc_low"])
    assert found.notes == ["There are no weights 'w' here, so each row counts once."]


def test_rows_that_were_sampled_by_outcome_stand_for_the_portfolio():
    portfolio = pd.concat([EARLY, *[EARLY[EARLY["y"] == 0]] * 4])
    model = jl.fit(FORMULA, EARLY, event_rate=portfolio["y"].mean())
    found = jl.evaluate(model, portfolio)
    assert indices(found).max() < 1e-12
    assert found.metrics["observed_rate"] == pytest.approx(portfolio["y"].mean())


def test_a_fit_counts_nothing_and_what_is_saved_holds_no_rows(tmp_path):
    rows = EARLY.assign(name=[f"person {n}" for n in range(len(EARLY))])
    with mock.patch.object(reference, "_reference", side_effect=AssertionError):
        model = jl.fit("y ~ x + income + I(name < 'person 3')", rows)
    saved = saved_reference(model, tmp_path)
    assert len(json.dumps(saved)) < 2500 and "person 4" not in json.dumps(saved)
    edges = [edge for each in saved["distributions"] for edge in each["edges"]]
    assert not np.isin(edges, rows[["x", "income"]]).any()
    assert indices(jl.evaluate(pickle.loads(pickle.dumps(model)), rows)).max() == 0


def test_a_sample_of_many_rows_does_not_depend_on_their_batches(tmp_path):
    rows = loans(2, 3000)
    with mock.patch.object(reference, "MOST_ROWS", 1000):
        whole = saved_reference(jl.fit(FORMULA, rows), tmp_path)
        with mock.patch("jaxlogit.tables.table.SLICE_ROWS", 700):
            assert saved_reference(jl.fit(FORMULA, rows), tmp_path) == whole
    assert 900 < whole["n_rows"] < 1100
    assert indices(jl.evaluate(tmp_path, rows)).max() < 0.02


def test_rows_that_were_changed_after_the_fit_are_not_counted():
    columns = {name: EARLY[name].to_numpy().copy() for name in ("x", "y")}
    model = jl.fit("y ~ x", columns)
    columns["x"] += 5
    found = jl.evaluate(model, LATER)
    assert found.stability is None and "changed before it was saved" in found.notes[0]


def test_a_model_of_format_1_says_that_it_has_no_counts_and_gives_metrics():
    folder = ROOT / "tests/saved/v1"
    model, rows = jl.load(folder / "encoded.json"), pd.read_csv(folder / "rows.csv")
    found = jl.evaluate(model, folder / "rows.csv")
    assert found.stability is None and "no reference counts" in found.notes[-1]
    assert found.metrics["auc"] == pytest.approx(model.evaluate(rows)["auc"])
    with pytest.raises(jl.InputError, match=r"no column .* no reference counts"):
        jl.evaluate(model, rows.drop(columns=result_of(model).scorer.outcome.name))


def test_damaged_counts_are_found_on_loading(model, tmp_path):
    model.save(tmp_path / "model.json")
    content = json.loads((tmp_path / "model.json").read_text())
    content["reference"]["distributions"][1]["counts"].pop()
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(jl.InputError, match=r"damaged.*counts of 'x'"):
        jl.load(tmp_path)


def test_a_model_of_arrays_and_a_variable_that_is_called_score():
    early, later = (rows.rename(columns={"x": "score"}) for rows in (EARLY, LATER))
    of_arrays = jl.evaluate(jl.fit_arrays(early[["score", "k"]], early["y"]), later)
    of_formula = jl.evaluate(jl.fit("y ~ score + k", early), later)
    assert list(indices(of_arrays).index) == ["(score)", "score", "k"]
    pd.testing.assert_series_equal(indices(of_arrays), indices(of_formula))
    assert of_arrays.metrics["auc"] == pytest.approx(of_formula.metrics["auc"])


def test_rare_levels_share_a_bin():
    rows = EARLY.assign(shop=[f"s{n}" for n in np.arange(len(EARLY)) ** 2 // 3000])
    model = jl.fit("y ~ shop", rows, encodings={"shop": {"kind": "target"}})
    bins = jl.evaluate(model, rows).tables["stability_bins"].query("variable == 'shop'")
    assert len(bins) == 31 and bins["bin"].iloc[-1] == "(rare levels)"
    assert bins["share"].iloc[:-1].sum() == pytest.approx(
        rows["shop"].value_counts()[:30].sum() / len(rows)
    )
