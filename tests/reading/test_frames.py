"""Tables in memory follow the rules of files."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxlogit.errors import InputError
from jaxlogit.reading.frames import table_from_frame, to_column
from jaxlogit.tables.table import Labels, Needs
from tests.reading.test_read import cells

NEEDS = Needs({"x": "", "g": ""})
COLUMNS = {" X": [1.5, None, 3.0], "g": ["a ", "NA", None]}


@pytest.mark.parametrize(
    "make",
    [dict, pd.DataFrame, pl.DataFrame, pa.table, lambda c: pd.DataFrame(c).convert_dtypes()],
)
def test_kinds_of_frame(make):
    table = table_from_frame(make(COLUMNS), NEEDS)
    assert (cells(table["x"]), cells(table["g"])) == ([1.5, None, 3], ["a", "NA", None])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Series([1, None], dtype="Int64"), [1, None]),
        (pd.Series([True, None], dtype="boolean"), ["True", None]),
        (pd.Series([1, None], dtype="int32[pyarrow]"), [1, None]),
        (pd.Series([Decimal("0.1"), None]), [0.1, None]),
        (pd.Series([1, "2.5", None, "NA"]), [1, 2.5, None, None]),
        (pd.Series([-999, 2]), [None, 2]),
        (pd.Series(pd.to_timedelta(["36h"])), [1.5]),
        (
            pd.Series(pd.to_datetime(["2020-01-01"]).tz_localize("Asia/Tokyo")),
            [pd.Timestamp("2020")],
        ),
        (pd.Series(pd.period_range("2020Q1", periods=1, freq="Q")), ["2020Q1"]),
        (np.array(["a", "?", ""]), ["a", None, None]),
        (np.array([b"a", b"b"]), ["a", "b"]),
        (np.array(["a", np.nan, 1, "b"], object), ["a", None, "1", "b"]),
        (np.array(["e\u0301", "\u00e9"]), ["\u00e9", "\u00e9"]),
        (np.ma.array([1, 2], mask=[True, False]), [None, 2]),
    ],
)
def test_types(values, expected):
    assert cells(to_column(values, "x", Needs(), ["?", "-999"])) == expected


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (pd.Series(pd.Categorical(["a", "z"], ["z", "a"])), ["z", "a"]),
        (pd.Series(pd.Categorical([1, 2], [2, 1])), ["2", "1"]),
        (pl.Series(["a", "z"], dtype=pl.Enum(["z", "a"])), ["z", "a"]),
        (pl.Series(["z", "a"], dtype=pl.Categorical), ["a", "z"]),
    ],
)
def test_categoricals_keep_their_order(values, levels):
    column = to_column(values, "x", Needs())
    assert (column.categorical, list(column.levels)) == (True, levels)
    assert cells(column) == [str(value) for value in values]


def test_numbers_are_not_copied():
    frame = pd.DataFrame({"x": np.arange(5.0), "g": np.arange(5, dtype=np.int8)})
    table = table_from_frame(frame, NEEDS, ["-999"])
    assert all(np.shares_memory(table[name], frame[name].to_numpy()) for name in frame)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ({"x": [1, 2, "two"], "g": list("aab")}, "row 3: column 'x' holds 'two'"),
        ({"x": [1, 2], "g": ["Yes", "yes"]}, "'yes'.*'Yes'"),
        ({"x": [1, 2], "g": pd.Categorical(["Yes", "yes"])}, "'yes'.*'Yes'"),
        ({"x": np.array([1j]), "g": ["a"]}, "column 'x' holds values of type"),
        ({"x": [1, 2], "g": ["a"]}, "differ in length"),
        (pd.DataFrame([[1, 2, "a"]], columns=["x", "x", "g"]), "2 columns named 'x'"),
        (np.zeros((2, 2)), "no named columns"),
    ],
)
def test_faults(frame, message):
    with pytest.raises(InputError, match=message):
        table_from_frame(frame, NEEDS)


@pytest.mark.parametrize(
    ("rule", "expected"), [("lower", ["yes", "yes"]), ("keep", ["Yes", "yes"])]
)
def test_letter_case(rule, expected):
    assert cells(to_column(["Yes", "yes"], "g", Needs(letter_case={"g": rule}))) == expected


def test_codes_keep_their_spelling():
    assert cells(to_column(["01", "1", "NA"], "g", Needs(labels=frozenset("g")))) == [
        "01",
        "1",
        None,
    ]


@pytest.mark.parametrize(
    "cells", [["b", None, " a", "a", np.nan], ["1.5", "NA", "02"], [1.5, None, 2], ["x", 1, None]]
)
def test_a_long_column_of_objects_is_read_as_a_short_one_is(cells):
    short, long = (
        table_from_frame({"x": np.array(cells * times, object)}, Needs({"x": ""}))["x"]
        for times in (1, 10_000)
    )
    if isinstance(short, Labels):
        assert (long.levels, long.ordered) == (short.levels, False)
        short, long = short.codes, long.codes
    np.testing.assert_array_equal(long, np.tile(short, 10_000))
