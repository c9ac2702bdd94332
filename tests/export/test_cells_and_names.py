"""Cells of every type and names of every kind, as databases hold them."""

import sqlite3

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest

import jaxlogit as jl
from jaxlogit.export.syntax import numeral
from jaxlogit.tables.functions import FUNCTIONS
from tests.conftest import command
from tests.export.databases import opened
from tests.export.expected import assert_same, check, predicted
from tests.export.test_models import ROWS, N
from tests.export.test_random_formulas import CONDITIONS, OF_NUMBERS

TEXTS = [
    "it's",
    'a "b"',
    "c:\\",
    "\\'); DROP TABLE rows; --",
    "$$ %s ? :x",
    "two\n  lines",
    "\x1b[2J",
    "/* é",
]


def test_names_levels_and_classes_stay_text(database):
    name, other, table = 'order "by"; --', "x\\\n  y", "my.table's"
    rows = pd.DataFrame({name: np.resize(TEXTS, N), other: ROWS["x"], "select": ROWS["k"]})
    model = jl.fit("y ~ .", rows.assign(y=np.take(TEXTS, ROWS["k"] % 5)))
    database.load(rows, table)
    scores = database.scores(model, table)
    assert list(scores) == ["prediction", *(f"p_{text}" for text in sorted(TEXTS[:5]))]
    assert_same(scores, predicted(model, rows))
    assert "\x1b" not in model.to_sql("rows", database.dialect)


def test_an_absent_column_is_an_error_and_never_a_constant(database):
    database.load(ROWS[["x"]])
    with pytest.raises((sqlite3.Error, duckdb.Error, psycopg.Error), match="g"):
        database.scores(jl.fit("y ~ x + g", ROWS, encodings={"g": {"unseen": "average"}}))


def test_kept_columns_and_tables_may_have_the_names_that_the_query_uses(database):
    database.load(ROWS[:5].assign(p_1=7, x_1=8), "step_1")
    model = jl.fit("y ~ x", ROWS)
    scores = database.query(model.to_sql("step_1", database.dialect, ["p_1", "x_1"]))
    assert list(scores) == ["p_1_input", "x_1", "prediction", "p_0", "p_1"]
    assert scores.iloc[0, :2].tolist() == [7, 8]
    assert_same(scores.iloc[:, 2:], predicted(model, ROWS[:5]))


@pytest.mark.parametrize("kind", ["INTEGER", "DECIMAL(9, 2)", "DOUBLE PRECISION", "TEXT"])
def test_numbers_of_any_type_divide_and_match_levels_alike(database, kind):
    model = jl.fit("y ~ k + I(k / (three + 2)) + C(three)", ROWS)
    check(database, model, ROWS[:40], {"k": kind, "three": kind})


def test_padding_case_and_marks_of_missing_values(database):
    rows = ROWS.assign(g=ROWS["g"].replace({"a": "été", "d": "?"}), k=ROWS["k"].replace(0, -99))
    encodings = {"g": {"missing": "level"}, "k": {"missing": "indicator"}}
    model = jl.fit(
        "y ~ g + k", rows, encodings=encodings, missing=["?", -99], letter_case={"g": "lower"}
    )
    later = pd.DataFrame(
        {"g": ["ÉTÉ", "e\u0301te\u0301", " B\t", "", "?", None], "k": [1, -99, 2, np.nan, 3, 4]}
    )
    assert check(database, model, later)["p_1"].notna().all()


def test_a_stray_cell_is_not_taken_for_a_missing_one_or_for_zero(database):
    model = jl.fit("y ~ log(k + 1)", ROWS, encodings={"k": {"missing": "mean"}})
    database.load(pd.DataFrame({"k": ["3", "", "NA", "three", "12 kg"]}))
    expected = model.predict_proba({"k": [3, np.nan, np.nan]})[:, 1]
    np.testing.assert_allclose(
        database.scores(model)["p_1"].astype(float), [*expected, np.nan, np.nan]
    )


def test_rows_at_which_predict_stops_are_empty_and_the_others_are_scored(database):
    rows = ROWS.assign(k=ROWS["k"] + 1.0)
    encodings = {"log(k)": {"missing": "mean"}, "x": {"missing": "error"}}
    model = jl.fit("y ~ log(k) + x + g", rows, encodings=encodings)
    later = pd.DataFrame(
        {
            "k": [2, np.nan, 0, -1, 2, 2, 2],
            "x": [0, 0, 0, 0, np.nan, np.inf, 0],
            "g": [*"aaaaaa", "z"],
        }
    )
    assert check(database, model, later)["p_1"].notna().tolist() == [True] * 2 + [False] * 5


def test_nan_is_missing():
    model = jl.fit("y ~ x + I(k > 3)", ROWS, encodings={"x": {"missing": "mean"}})
    with opened("duckdb") as database:
        cells = "(0, 'nan'::DOUBLE, 5.0), (1, 1, 'nan'::DOUBLE)"
        database.connection.execute(f"CREATE TABLE rows AS FROM (VALUES {cells}) t(id, x, k)")
        assert_same(
            database.scores(model),
            predicted(model, pd.DataFrame({"x": [np.nan, 1], "k": [5, np.nan]})),
        )


EDGES = {
    "round(a) + round(a, 1) + round(a * 10, -1)": [0.5, 1.5, 2.5, -0.5, -2.5, 0.25, 0.35],
    "a // 0.1 + a % 0.1 + a % -3": [1, 0.3, -1, 7, 0],
    "floor(log10(a)) + ceil(log2(a))": [1000, 1e15, 0.001, 8, 2**29],
    "clip(1 / a, -3, 3) + clip(a ** -1, -3, 3) + maximum(log(abs(a)), -2)": [0, 1, -2, np.inf],
    "minimum(exp(a), 9) + minimum(0.5 ** a, 9) + log1p(minimum(abs(a), 1))": [-5000, 5000, 1e-9],
    "where(a > 0, sqrt(a), 0) + where(a < 0, None, I(a ** 0.5))": [-1, 0, 4, np.nan],
}


@pytest.mark.parametrize("expression", EDGES)
def test_arithmetic_is_that_of_numpy(database, expression):
    derive = {"shift": f"({expression}) / 50"}
    model = jl.fit("y ~ 1", ROWS.assign(a=ROWS["k"] + 1.0), derive=derive, offset="shift")
    scores = check(database, model, pd.DataFrame({"a": np.array(EDGES[expression], float)}))
    assert scores["p_1"].notna().sum() >= 2


def test_dates_of_either_type(database):
    days = pd.Timestamp("2020-12-20") + pd.to_timedelta(ROWS["k"], "D")
    rows = ROWS.assign(a=days, b=days[::-1].to_numpy())
    model = jl.fit("y ~ I(a - b) + I(a > '2021-01-01') + month(b) + I(b - '2020-01-01')", rows)
    check(database, model, rows[:30], {"a": "DATE"})


def test_every_function_of_expressions_is_in_these_tests():
    tried = " ".join([*EDGES, *OF_NUMBERS, *CONDITIONS])
    assert [name for name in FUNCTIONS if f"{name}(" not in tried] == ["row_number"]


def test_a_constant_is_read_back_to_the_last_bit(database):
    values = np.random.default_rng(0).lognormal(size=1500).round(12).tolist()
    constants = ", ".join(f"CAST({numeral(v).sql()} AS DOUBLE PRECISION)" for v in values)
    assert database.query(f"SELECT {constants}").iloc[0].tolist() == values


def test_a_long_chain_of_derived_columns_gives_a_short_query(database):
    derive = {f"d{n}": f"minimum(d{n - 1}, d{n - 1} * 0.9 + 0.01)" for n in range(1, 25)}
    model = jl.fit("y ~ d24", ROWS, derive={"d0": "x"} | derive)
    assert len(model.to_sql("rows", database.dialect)) < 30_000
    check(database, model, ROWS[:5])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--dialect", "postgress"], "Did you mean 'postgres'?"),
        (["--to", "pmml"], "--to: a model is exported as `sql`"),
        (["--table", "a..b"], "'a..b' is not a table's name"),
        (["--keep", "k" * 64], "at most 63 bytes"),
        (["--out", "model.json"], "is not a .sql file"),
    ],
)
def test_bad_arguments_get_one_message(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    jl.fit("y ~ x", ROWS).save("model.json")
    done = command("export", "model.json", "--dialect", "postgres", "--table", "t", *arguments)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr
    jl.load("model.json")


def test_the_command_writes_a_file(tmp_path):
    model = jl.fit("y ~ x", ROWS)
    model.save(tmp_path / "model.json")
    command(
        "export", tmp_path, "--dialect", "duckdb", "--table", "main.t", "--out", tmp_path / "q.sql"
    )
    assert (tmp_path / "q.sql").read_text() == model.to_sql("main.t", "duckdb") + "\n"
    assert 'FROM "main"."t"' in model.to_sql("main.t", "duckdb")


def test_na_is_a_level_among_words(database):
    rows = ROWS.assign(g=ROWS["g"].replace("a", "NA"), h=ROWS["h"].replace("u", "NA"))
    derive, encodings = {"either": "where(x > 0, g, h)"}, {"either": {"missing": "level"}}
    model = jl.fit("y ~ either + I(g == h)", rows, derive=derive, encodings=encodings)
    assert check(database, model, rows[:60])["p_1"].notna().all()


@pytest.mark.parametrize("kind", ["REAL", "DOUBLE PRECISION"])
def test_single_precision_meets_edges_as_its_decimal(database, kind):
    rows = ROWS.assign(a=np.resize([0.1, 0.2, 0.3, -99.9], N), b=np.resize([0.1, 0.3, 0.7], N))
    encodings = {"a": {"kind": "bins", "edges": [0.1, 0.2], "special": [-99.9]}}
    model = jl.fit("y ~ a + I(b > 0.1)", rows, encodings=encodings)
    check(database, model, rows[:12], {"a": kind, "b": kind})


def test_the_command_does_not_ask_to_trust_code_that_it_cannot_export(tmp_path):
    def own(eta, y):
        return jl.likelihoods.logit.log_prob(eta, y)

    jl.fit("y ~ x", ROWS, likelihood=own).save(tmp_path / "model.json")
    done = command("export", tmp_path, "--dialect", "sqlite", "--table", "t")
    assert done.returncode == 2 and "'own' cannot be exported to SQL" in done.stderr
