"""Effects within subgroups and at held values, their differences, and additive interaction."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import jaxlogit as jl
from tests.conftest import command
from tests.reference.inference import CONDITIONAL, SAMPLING, close
from tests.reference.subgroups import DATA, R

CROSSED = "y ~ x + g * s"
FIGURES = ["estimate", "std_error"]
SURVEY = R["survey"]


@pytest.fixture(scope="module")
def survey():
    return jl.fit(CROSSED, DATA, weights=SAMPLING, inference={"survey": {"psu": "site"}})


def of_b(table):
    return table[(table.variable == "g") & (table.level == "b")]


def limits(estimate, std_error):
    return stats.t.interval(0.95, SURVEY["df"], estimate, std_error)


def test_effects_by_subgroup_and_at_values_are_those_of_survey(survey):
    table = of_b(survey.effects(by="s"))
    assert table.subgroup.tolist() == ["s = 0", "s = 1"]
    close(table[FIGURES], SURVEY["by"])
    close(table[["ci_low", "ci_high"]].iloc[1], limits(*SURVEY["by"][1]))
    close(of_b(survey.risks(by="s"))[["difference", "difference_std_error"]], SURVEY["by"])
    close(of_b(survey.risks("g", by=["s"])).difference, table.estimate)
    held = survey.effects(at={"x": 1, "s": 1})
    close(of_b(held)[FIGURES], [SURVEY["at"]])
    assert held.variable.tolist() == ["x", "g", "g"]


def test_differences_between_subgroups_are_those_of_survey(survey):
    (row,) = of_b(survey.subgroup_differences(by="s")).itertuples()
    assert (row.subgroup, row.against) == ("s = 1", "s = 0")
    close([row.estimate, row.std_error], SURVEY["difference"])
    close(np.log([row.ratio_low, row.ratio_high]), limits(*SURVEY["log_ratio"]))


def test_additive_interaction_is_that_of_survey(survey):
    table = survey.additive_interaction("g", "s").set_index(["first", "scale"])
    risks, odds = table.loc["g = b", "risk ratio"], table.loc["g = b", "odds ratio"]
    close([risks.reri, risks.reri_std_error], SURVEY["reri"])
    reri, attributable, log_synergy = SURVEY["of_odds"]
    close([odds.reri_low, odds.reri_high], limits(*reri))
    close([odds.attributable, odds.attributable_std_error], attributable)
    close(np.log([odds.synergy_low, odds.synergy_high]), limits(*log_synergy))
    assert (odds.second, odds.against) == ("s = 1", "g = a, s = 0")


def test_a_saturated_model_gives_the_cells_own_risks():
    model, cells = jl.fit("y ~ g * s", DATA), DATA.groupby(["s", "g"]).y.mean()
    close(model.risks("g", by="s").risk, cells)
    close(model.effect_curve("g", at={"s": [0, 1]}).estimate, cells)
    excess = cells[1, "c"] - cells[1, "a"] - cells[0, "c"] + cells[0, "a"]
    close(model.additive_interaction("g", "s").reri[1], excess / cells[0, "a"])
    close(model.subgroup_differences(at={"s": [0, 1]}).estimate[1], excess)


def test_odds_ratios_are_left_out_where_a_third_variable_changes_them_unless_it_is_held():
    model = jl.fit("y ~ g * s + s * x", DATA)
    assert set(model.additive_interaction("g", "s").scale) == {"risk ratio"}
    found = model.additive_interaction("g", "s", at={"x": 2}).iloc[2]
    both = "exp(g[T.b] + s + g[T.b]:s + 2 * s:x)"
    expected = model.contrast(f"{both} - exp(g[T.b]) - exp(s + 2 * s:x) + 1")
    close([[found.reri, found.reri_std_error]], expected[FIGURES])


def test_matched_sets_and_several_classes_have_additive_interaction():
    matched = jl.fit("chosen ~ x * s", DATA, **CONDITIONAL)
    found = matched.additive_interaction("x", "s", at={"x": [0, 2]})
    expected = matched.contrast("exp(2 * x + s + 2 * x:s) - exp(2 * x) - exp(s) + 1")
    close(found[["reri", "reri_std_error"]], expected[FIGURES])
    several = jl.fit("k ~ x * s", DATA)
    found = several.additive_interaction("x", "s", at={"x": [0, 1]})
    assert found["class"].tolist() == ["p", "q", "r", "q", "r"]
    close(
        found.reri[4],
        several.contrast("exp(r[x] + r[s] + r[x:s]) - exp(r[x]) - exp(r[s]) + 1").estimate,
    )


def test_a_held_value_reaches_splines_steps_and_derived_columns():
    derive = {"lu": "log(u)", "high": "where(m > 3, 'yes', 'no')"}
    model = jl.fit("y ~ ns(x, 3) * s + lu + high + I(o > 0)", DATA, derive=derive)
    held = DATA.assign(x=0.5, u=np.exp(1), m=5, o=1)
    risks = [model.predict_proba(held.assign(s=s))[:, 1].mean() for s in (0, 1)]
    at = {"x": 0.5, "lu": 1, "high": "yes", "o": 1}
    close(model.risks("s", at=at).risk, risks)
    low, high = (model.predict_proba(held.assign(x=0.5 + h))[:, 1].mean() for h in (-1e-5, 1e-5))
    close(model.effects(at=at).set_index("variable").estimate["x"], (high - low) / 2e-5)


def test_a_subgroups_column_need_not_be_in_the_model_and_costs_it_no_rows():
    rows = DATA.assign(area=DATA.k.mask(DATA.index < 30))
    model = jl.fit(CROSSED, rows, inference={"by": ["area"]})
    assert model.statistics.n_rows == len(DATA)
    risks = pd.Series(model.predict_proba(rows.assign(s=1))[:, 1]).groupby(rows.area, dropna=False)
    table = model.risks("s", [1], by="area")
    assert table.subgroup.tolist() == [f"area = {name}" for name in ("p", "q", "r", "(missing)")]
    close(table.risk, risks.mean())


def test_subgroups_follow_bins_and_references_and_share_a_grid():
    encodings = {"u": {"kind": "bins", "edges": [2]}, "g": {"reference": "c"}}
    model = jl.fit("y ~ x + u + g", DATA, encodings=encodings)
    curves = model.effect_curve("x", by=["g", "u"]).groupby("subgroup", sort=False).value.agg(tuple)
    assert curves.index[:2].tolist() == ["g = c, u = (-inf, 2]", "g = c, u = (2, inf)"]
    assert (len(curves), curves.nunique()) == (6, 1)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_arrays_have_the_subgroups_of_the_same_formula(form):
    names = ["x", "u", "s"]
    model = jl.fit_arrays(form(DATA[names].to_numpy()), DATA.y, names=names)
    expected = jl.fit("y ~ x + u + s", DATA).effects(by="s", at={"u": [1, 3]})
    pd.testing.assert_frame_equal(model.effects(by="s", at={"u": [1, 3]}), expected, rtol=1e-6)


def test_a_separated_level_leaves_its_comparisons_without_standard_errors():
    model = jl.fit("apart ~ x + g + s", DATA)
    table = model.additive_interaction("s", "g").set_index(["second", "scale"]).reri_std_error
    assert table["g = c"].isna().all()
    assert table["g = b"].notna().all()


def test_imputations_are_pooled_by_rubins_rules():
    random = np.random.default_rng(0)
    copies = [DATA.assign(x=DATA.x + random.normal(size=len(DATA)) / 2) for _ in range(3)]
    pooled, each = jl.fit(CROSSED, copies), [jl.fit(CROSSED, copy) for copy in copies]
    for table, names in (
        (lambda model: model.subgroup_differences(by="s"), FIGURES),
        (lambda model: model.additive_interaction("g", "s"), ["reri", "reri_std_error"]),
    ):
        values, std_errors = np.array([table(model)[names] for model in each]).T
        total = (std_errors**2).mean(axis=1) + 4 / 3 * values.var(axis=1, ddof=1)
        close(table(pooled)[names].T, [values.mean(axis=1), np.sqrt(total)])


def test_a_run_writes_them_and_its_saved_model_has_them(tmp_path):
    DATA.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "job.yaml").write_text(
        f"data: {{path: rows.csv}}\nmodel: {{formula: {CROSSED}, weights: {SAMPLING}}}\n"
        "inference: {survey: {psu: site}, by: [s]}\n"
    )
    done = command("run", tmp_path / "job.yaml", "--out", tmp_path / "run")
    assert "Differences between subgroups" in done.stdout
    assert "Differences between subgroups" in (tmp_path / "run/report.html").read_text("utf-8")
    close(of_b(pd.read_csv(tmp_path / "run/subgroup_effects.csv"))[FIGURES], SURVEY["by"])
    close(pd.read_csv(tmp_path / "run/additive_interaction.csv").reri[0], SURVEY["reri"][0])
    loaded = jl.load(tmp_path / "run")
    close(of_b(loaded.effects(by="s"))[FIGURES], SURVEY["by"])
    close(of_b(loaded.subgroup_differences())[FIGURES], [SURVEY["difference"]])
    with pytest.raises(jl.InputError, match="training rows"):
        loaded.effects(by="g")


@pytest.mark.parametrize(
    ("ask", "reason"),
    [
        (lambda model: model.effects(by="k"), "did not keep the column 'k'.*inference="),
        (lambda model: model.effects(by="x"), "over 200 values"),
        (lambda model: model.effects(by="s", at={"s": 1}), "named twice"),
        (lambda model: model.effects(at={"g": "z"}), "inference.at.g.*no 'z'"),
        (lambda model: model.effects(at={"xx": 1}), "Did you mean 'x'"),
        (lambda model: model.effects(at={"x": "high"}), "finite numbers"),
        (lambda model: model.effects(at=["x"]), "by name"),
        (lambda model: model.effects(by=DATA.s), "name of a column"),
        (lambda model: model.risks("g", at={"g": "a"}), "both vary and be held"),
        (lambda model: model.subgroup_differences(at={"x": 1}), "only one subgroup"),
        (lambda model: model.additive_interaction("g", "x"), "Give its values"),
        (lambda model: model.additive_interaction("g", "g"), "two different"),
    ],
)
def test_what_is_refused(survey, ask, reason):
    with pytest.raises(jl.InputError, match=reason):
        ask(survey)
