"""Each kind of model that is exported, with the rows at which it is hardest."""

import io
import json
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
import pytest
import sqlglot
from scipy.special import expit, ndtr

import jaxlogit as jl
from jaxlogit.export.sql import select_statement
from jaxlogit.model.model import result_of
from jaxlogit.scoring.scorer import Scorer
from tests.conftest import ROOT, command
from tests.export.databases import opened
from tests.export.expected import assert_same, check, predicted

RANDOM = np.random.default_rng(0)
N = 300
ROWS = pd.DataFrame(
    {
        "x": RANDOM.normal(size=N),
        "g": RANDOM.choice(list("abcd"), N),
        "h": RANDOM.choice(list("uvw"), N),
        "k": RANDOM.integers(0, 30, N),
        "y": RANDOM.integers(0, 2, N),
        "three": RANDOM.integers(0, 3, N),
    }
)
GRID = pd.MultiIndex.from_product(
    [[-1.0, 2.0], list("abcd"), list("uvw")], names=list("xgh")
).to_frame(False)


@pytest.mark.parametrize(
    ("likelihood", "link"),
    [
        ("logit", expit),
        ("probit", ndtr),
        ("cloglog", lambda eta: -np.expm1(-np.exp(eta.clip(max=99)))),
    ],
)
def test_links_keep_their_digits_far_into_both_tails(database, likelihood, link):
    model = jl.fit("y ~ x", ROWS.assign(o=0.0), likelihood=likelihood, offset="o")
    far = pd.DataFrame({"x": 0.0, "o": [*np.linspace(-30, 30, 121), -1e5, -720, 720, 1e5]})
    database.load(far)
    eta = model.coefficients["estimate"][0] + far["o"].to_numpy()
    np.testing.assert_allclose(database.scores(model)["p_1"], link(eta), rtol=1e-9, atol=1e-300)


@pytest.mark.parametrize(
    ("outcome", "likelihood"), [("y", "logit"), ("three", "multinomial"), ("three", "ordinal")]
)
def test_separation_gives_certain_classes_and_leaves_open_rows_empty(database, outcome, likelihood):
    top = ROWS[outcome].max()
    rows = ROWS[(ROWS["g"] != "d") | (ROWS["h"] != "w")].copy()
    rows.loc[rows["g"] == "d", outcome] = top
    rows.loc[rows["h"] == "w", outcome] = 0
    model = jl.fit(f"{outcome} ~ x + g + h", rows, likelihood=likelihood)
    scores = check(database, model, GRID)
    is_d, is_w = GRID["g"] == "d", GRID["h"] == "w"
    assert (scores[f"p_{top}"][is_d & ~is_w] == 1).all()
    assert scores["p_0"].isna().tolist() == (is_d & is_w).tolist()


@pytest.mark.parametrize("likelihood", ["multinomial", "ordinal"])
def test_a_level_that_lacks_one_class_shares_the_others(database, likelihood):
    rows = ROWS[(ROWS["g"] != "d") | (ROWS["three"] != 0)]
    check(database, jl.fit("three ~ x + g", rows, likelihood=likelihood), GRID)


@pytest.mark.parametrize("separated", [False, True])
def test_partial_proportional_odds_whose_cutpoints_cross(database, separated):
    rows = ROWS.assign(four=ROWS["k"] % 4)
    rows = rows[(rows["g"] != "d") | (rows["four"] != 0)] if separated else rows
    model = jl.fit("four ~ x + g", rows, likelihood="ordinal", non_proportional=["x", "g"])
    scores = check(
        database, model, pd.concat([GRID, GRID.assign(x=GRID["x"] * 20)], ignore_index=True)
    )
    np.testing.assert_allclose(scores.filter(regex="^p_").dropna().sum(axis=1), 1)
    assert scores["p_0"].isna().any() == separated and scores["p_0"][: len(GRID)].notna().all()


def test_a_combination_that_training_lacks_is_empty(database):
    model = jl.fit("y ~ x + g * h", ROWS[(ROWS["g"] != "d") | (ROWS["h"] != "w")])
    empty = check(database, model, GRID)["p_1"].isna()
    assert empty.tolist() == ((GRID["g"] == "d") & (GRID["h"] == "w")).tolist()


def test_a_model_of_arrays_reads_its_columns_by_name(database):
    frame = ROWS[["x", "k"]].assign(offset=ROWS["three"] / 4)
    model = jl.fit_arrays(frame[["x", "k"]], ROWS["y"], offset=frame["offset"])
    database.load(frame)
    expected = model.predict_proba(frame[["x", "k"]], offset=frame["offset"])
    np.testing.assert_allclose(database.scores(model)[["p_0", "p_1"]], expected, atol=1e-12)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 0 + g:x", "cbind(y, three) ~ x"])
def test_no_terms_no_intercept_and_trials(database, formula):
    check(database, jl.fit(formula, ROWS), GRID)


@pytest.mark.parametrize("spell", [int, "shop {}".format])
def test_hundreds_of_levels(database, spell):
    rows = ROWS.assign(shop=[spell(n % 150) for n in range(N)])
    encodings = {"shop": {"kind": "target", "unseen": "average"}}
    model = jl.fit("y ~ shop", rows, encodings=encodings)
    check(database, model, pd.DataFrame({"shop": list(map(spell, range(-2, 153)))}))


@pytest.mark.parametrize(
    ("formula", "new_levels"),
    [("y ~ x | k + h", "empty"), ("y ~ x | g:h + k", "average"), ("y ~ x + I(k / 2) | k", "empty")],
)
def test_absorbed_factors(database, formula, new_levels):
    rows = ROWS.assign(y=ROWS["y"].mask(ROWS["k"] == 3, 1))
    model = jl.fit(formula, rows, new_levels=new_levels)
    later = ROWS[:80].assign(
        k=ROWS["k"] + 1, h=ROWS["h"].mask(ROWS.index < 3), g=ROWS["g"].mask(ROWS["x"] > 1, "e")
    )
    assert 0 < check(database, model, later)["p_1"].isna().sum() < 30


def test_absorbed_levels_that_no_fitted_row_links_are_empty(database):
    rows = ROWS.assign(side=np.where(ROWS["g"] < "c", "left", "right") + ROWS["h"])
    model = jl.fit("y ~ x | g + side", rows)
    scores = check(database, model, GRID.assign(side="left" + GRID["h"]))
    assert scores["p_1"].isna().tolist() == (GRID["g"] >= "c").tolist()


@pytest.fixture(scope="module", params=[True, False], ids=["rounded", "exact"])
def card(request, tmp_path_factory):
    """Return a saved card, later loans, and the output of `predict` for them."""
    folder, loans = tmp_path_factory.mktemp("card"), pd.read_csv(ROOT / "data/lending_club.csv")
    loans["all_util"] = (
        loans["all_util"].mask(loans.index % 9 == 0, -9999).mask(loans.index % 13 == 0)
    )
    woe = {"kind": "woe", "bins": "optimal", "unseen": "average"}
    model = jl.fit(
        "Class ~ int_rate + addr_state + all_util + inq_last_6mths + term",
        loans[:5000],
        event="bad",
        encodings={"*": woe, "all_util": woe | {"special": [-9999]}, "term": {"kind": "dummy"}},
        scorecard={"round": request.param, "reasons": 6},
    )
    model.save(folder / "model.json")
    later = loans[5000:5400].reset_index(drop=True)
    later.loc[:3, "addr_state"], later.loc[4:6, "term"] = "Atlantis", None
    later.to_csv(folder / "later.csv", index=False)
    output = command("predict", folder / "model.json", folder / "later.csv").stdout
    return folder / "model.json", later, pd.read_csv(io.StringIO(output))


def test_the_command_gives_every_column_of_predict_for_a_card(database, card):
    path, later, expected = card
    database.load(later, "select")
    arguments = ["--to", "sql", "--dialect", database.dialect, "--table", "select"]
    scores = database.query(command("export", path, *arguments).stdout)
    assert expected["score"].isna().sum() == 3 and expected["reason_4"].notna().any()
    found = pd.read_csv(io.StringIO(scores.to_csv(index=False)))
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("dialect", ["bigquery", "databricks", "snowflake", "spark", "trino"])
def test_other_dialects_keep_their_meaning_when_translated_back(dialect):
    rows = ROWS.assign(g=ROWS["g"].replace({"a": "it's", "b": "back\\slash"}))
    model = jl.fit("three ~ ns(x, df=2) + g + I(round(k / 4) % 3) + I(x > 0)", rows)
    (query,) = sqlglot.transpile(str(model.to_sql("rows", dialect)), dialect, "duckdb")
    with opened("duckdb") as database:
        database.load(rows)
        assert_same(database.query(query), predicted(model, rows))


@pytest.mark.parametrize("name", ["collinear", "encoded", "lasso", "ordinal", "separated"])
def test_a_model_of_format_1_gives_what_it_gave(name):
    folder = ROOT / "tests/saved/v1"
    expected = json.loads((folder / "results.json").read_text())[name]["probabilities"]
    with opened("sqlite") as database:
        database.load(pd.read_csv(folder / "rows.csv"))
        scores = database.scores(jl.load(folder / f"{name}.json")).drop(columns="prediction")
    np.testing.assert_allclose(scores.astype(float), np.array(expected, float), atol=1e-9)


def _own(eta, y):
    return jl.likelihoods.logit.log_prob(eta, y)


@pytest.mark.parametrize(
    ("formula", "keywords", "words"),
    [
        ("y ~ x", {"likelihood": "conditional", "group": "k"}, "other rows of its group"),
        ("y ~ x + (1 | k)", {}, "random effects cannot be exported"),
        (
            "y ~ x",
            {"likelihood": _own},
            "'_own' cannot be exported to SQL, since it is Python code",
        ),
        (
            "y ~ late",
            {"derive": {"late": "row_number() > 9"}},
            r"data.derive.late: .*row_number\(\)",
        ),
        ("y ~ I(k + 9007199254740993 > 9007199254740999)", {}, "long integer 9007199254740993"),
    ],
)
def test_what_cannot_be_exported_is_named(formula, keywords, words):
    with pytest.raises(jl.InputError, match=words):
        jl.fit(formula, ROWS, **keywords).to_sql("rows", "sqlite")


def test_an_unknown_kind_of_scorer_is_refused():
    @dataclass(frozen=True, eq=False)
    class FutureScorer(Scorer):
        pass

    plain = result_of(jl.fit("y ~ x", ROWS)).scorer
    future = FutureScorer(**{field.name: getattr(plain, field.name) for field in fields(plain)})
    with pytest.raises(jl.InputError, match="FutureScorer cannot be exported"):
        select_statement(future, "rows", "sqlite")
