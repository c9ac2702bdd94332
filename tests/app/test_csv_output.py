import csv
import io

import numpy as np
import pandas as pd
import pytest

from jaxlogit.app.output import write_csv


def written(frame, target=None):
    target = target or io.StringIO()
    write_csv(frame, target)
    return list(csv.reader(io.StringIO(target.getvalue(), newline="")))


def as_header_text_and_category(text):
    frame = pd.DataFrame({text: [text] * 2, "category": pd.Categorical([text] * 2)})
    header, row, _ = written(frame)
    return [header[0], *row]


@pytest.mark.parametrize(
    "text",
    ["=1+1", "+1+1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "-A1", '=T("a,b")', "-1|a!b"],
)
def test_a_formula_gets_an_apostrophe(text):
    assert as_header_text_and_category(text) == [f"'{text}"] * 3


@pytest.mark.parametrize(
    "text",
    [
        *("-1", "-1.5", "+3", "-inf", "-1e-5", "-1,5", "-.5", "-5%", "-1|0", "+", "-"),
        *("a=b", 'say "no"', "a,b", "a;=b", "two\nlines", "naïve 年", "010", "None"),
    ],
)
def test_other_text_stays_as_it_is(text):
    assert as_header_text_and_category(text) == [text] * 3


def test_numbers_read_back_exactly_across_blocks(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=70_000) * 10.0 ** rng.integers(-300, 300, 70_000)
    values[:4] = np.nan, np.inf, -np.inf, -1.5
    frame = pd.DataFrame({"x": values, "n": np.arange(len(values)) - 5})
    write_csv(frame, tmp_path / "out.csv")
    back = np.genfromtxt(tmp_path / "out.csv", delimiter=",", skip_header=1)
    np.testing.assert_array_equal(back, frame.to_numpy())


def test_missing_values_are_empty():
    frame = pd.DataFrame(
        {
            "text": ["a", None, "a"],
            "category": pd.Categorical([None, "b", "b"]),
            "flag": [True, False, True],
            "nothing": [None] * 3,
            "whole": pd.array([2**60 + 1, None, 1], "Int64"),
        }
    )
    assert written(frame)[1:3] == [
        ["a", "", "True", "", str(2**60 + 1)],
        ["", "b", "False", "", ""],
    ]


def test_a_frame_with_no_rows_has_its_header():
    assert written(pd.DataFrame({"a": [], "b": []})) == [["a", "b"]]


def test_escape_codes_reach_a_file_and_not_a_terminal():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    frame = pd.DataFrame({"\x1b[2J": ["\x1b[31mred"]})
    assert written(frame) == [["\x1b[2J"], ["\x1b[31mred"]]
    assert written(frame, Terminal()) == [[r"\x1b[2J"], [r"\x1b[31mred"]]
