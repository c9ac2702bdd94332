"""Each way to store a value gives that value."""

from datetime import datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from jaxlogit.design.encodings import LevelCounts
from jaxlogit.errors import InputError
from jaxlogit.reading.files.layout import Request
from jaxlogit.reading.frames import to_column
from jaxlogit.reading.read import read_batches, read_tables
from jaxlogit.settings import DataSettings
from jaxlogit.tables.table import Labels, Needs, as_labels, is_text
from tests.reading.test_read import cells, read

LONG = 10**17 + 1
# Each file as a batch of its own, and all of them joined.
batch_sizes = pytest.mark.parametrize("batch_bytes", [8, None])


def parts(folder, *columns):
    """Save a column in parts: text as CSV, and Arrow arrays as Parquet."""
    for number, column in enumerate(columns):
        if isinstance(column, str):
            rows = "".join(f"{cell};1\n" for cell in column.split("|"))
            (folder / f"{number}.csv").write_text("x;other\n" + rows)
        else:
            table = pa.table({"x": column, "other": np.ones(len(column))})
            pq.write_table(table, folder / f"{number}.parquet")
    return folder / "*"


def column_of(path, needs=None, **keys):
    (table,) = read_tables(DataSettings(path=str(path), **keys), Needs({"x": ""}, **needs or {}))
    return table["x"]


def digits(values):
    return [None if value is None else str(value) for value in values]


@batch_sizes
def test_booleans_are_one_category_in_all_parts(batch_bytes, tmp_path):
    stored = pa.array([True]), pa.array([None, False]), "TRUE|NA|false", pa.array([1.0, None])
    found = read(parts(tmp_path, *stored), "x", batch_bytes)["x"]
    assert found == ["True", None, "False", "True", None, "False", "True", None]


@pytest.mark.parametrize(
    "values", [[True, False], pa.array([True, False, None]), ["true", "false"], pl.Series([True])]
)
def test_a_boolean_is_a_category_that_has_numbers(values):
    column = to_column(values, "x", Needs())
    assert is_text(column)
    assert column.lookup(column.numbers, np.nan)[0] == 1


@pytest.mark.parametrize("values", [[True, False], ["true", "false"], [1, 0], ["1.0", "0"]])
def test_new_booleans_are_read_as_the_model_took_them(values):
    as_levels = Needs(labels=frozenset("x"), levels={"x": ("FALSE", "TRUE")})
    assert cells(to_column(values, "x", as_levels)) == ["TRUE", "FALSE"]
    assert cells(to_column(values, "x", Needs(numbers=frozenset("x")))) == [1, 0]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([LONG, LONG + 1, None]),
        pa.array([Decimal(LONG), Decimal(LONG + 1), None], pa.decimal128(38, 2)),
        pd.array([LONG, LONG + 1, None], "UInt64"),
        pl.Series([LONG, LONG + 1, None], dtype=pl.Int128),
        np.array([LONG, LONG + 1, -9]),
        np.array([LONG, LONG + 1, LONG + 2]),
        [f"{LONG}.0", f" {LONG + 1}", "NA"],
        [f"{LONG:,}", f"{LONG + 1:,}", ""],
    ],
)
def test_long_numbers_with_a_gap_keep_their_digits(values):
    column = to_column(values, "x", Needs(), ["-9", str(LONG + 2)])
    assert cells(column) == digits([LONG, LONG + 1, None])
    assert not is_text(column)


@batch_sizes
@pytest.mark.parametrize("last", [LONG, -LONG, 2**64 - 1, 10**30 + 1])
def test_a_late_long_number_in_a_text_file_is_exact(last, batch_bytes, tmp_path):
    path = parts(tmp_path, "1|2", "3|" * 300 + str(last))
    found = read(path, "x", batch_bytes and 1000, decimal=".")["x"]
    assert [int(value) for value in found] == [1, 2, *[3] * 300, last]


def test_floats_that_are_merely_large_stay_floats(tmp_path):
    assert column_of(parts(tmp_path, "1e20|0.5")).tolist() == [1e20, 0.5]


@batch_sizes
def test_a_float32_is_the_decimal_that_it_prints_as(batch_bytes, tmp_path):
    path = parts(tmp_path, pa.array([0.1, -99.9, None], pa.float32()), pa.array([0.1, -99.9]))
    data = DataSettings(path=str(path), missing=["-99.9"])
    labels = [as_labels(table["x"]) for table in read_tables(data, Needs({"x": ""}), batch_bytes)]
    assert [cell for part in labels for cell in cells(part)] == ["0.1", None, None, "0.1", None]
    assert {number for part in labels for number in part.numbers} == {0.1}


def test_float32_keeps_its_type_and_its_levels():
    values = np.array([0.1, -9], np.float32)
    assert to_column(pa.array(values, mask=values < 0), "x", Needs()).dtype == np.float32
    assert to_column(values, "x", Needs(), ["-9"]).dtype == np.float32
    for category in (pd.Categorical(values), pa.array(values).dictionary_encode()):
        assert cells(to_column(category, "x", Needs())) == ["0.1", "-9"]
        widened = Needs(levels={"x": ("0.10000000149011612", "-9")})  # as format 1 saved them
        assert cells(to_column(category, "x", widened))[0] == "0.10000000149011612"


def test_percentages(tmp_path):
    path = parts(tmp_path, "12.3%|0|-999%")
    assert read(path, "x", missing=["-999"])["x"] == [0.123, 0, None]
    assert read(path, "x", percentages="points")["x"] == [12.3, 0, -999]
    assert read(path, "x", needs={"percentages": "points"})["x"][0] == 12.3
    assert column_of(path, {"labels": frozenset("x")}).numbers[0] == 0.123


@batch_sizes
def test_int96_dates_and_a_date_that_means_none(batch_bytes, tmp_path):
    dates = [datetime(1500, 1, 2), datetime(9999, 12, 31)]
    pq.write_table(
        pa.table({"x": dates}), path := tmp_path / "a.parquet", use_deprecated_int96_timestamps=True
    )
    assert read(path, "x", batch_bytes)["x"] == dates
    assert read(path, "x", batch_bytes, missing=["9999-12-31"])["x"] == [dates[0], None]


@batch_sizes
@pytest.mark.parametrize("empty", [pa.nulls(2), pa.array([np.nan, None]), "|"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array(["a"]), "a"),
        (pa.array(["1"]).dictionary_encode(), "1"),
        (pa.array([True]), "True"),
        (pa.array([2.5]), 2.5),
        (pa.array([datetime(2020, 1, 2)]), datetime(2020, 1, 2)),
    ],
)
def test_a_part_with_no_value_takes_the_others_kind(values, expected, empty, batch_bytes, tmp_path):
    path = parts(tmp_path, empty, values, empty)
    assert read(path, "x", batch_bytes)["x"] == [None, None, expected, None, None]


def test_uuids_are_text(tmp_path):
    ids = [UUID(int=2**127 + 200), None]
    stored = pa.array([ids[0].bytes, None], pa.binary(16))
    assert cells(to_column(ids, "x", Needs())) == digits(ids)
    assert read(parts(tmp_path, stored.cast(pa.uuid())), "x")["x"] == digits(ids)
    assert cells(to_column(stored, "x", Needs())) == [ids[0].hex, None]


@pytest.mark.parametrize("writer", ["write_parquet", "write_ipc"])
def test_kept_columns_can_be_written(writer, tmp_path):
    path = tmp_path / ("a.parquet" if writer == "write_parquet" else "a.arrow")
    frame = pl.DataFrame(
        {
            "category": pl.Series(["z", None], dtype=pl.Categorical),
            "enum": pl.Series(["z", None], dtype=pl.Enum(["z", "a"])),
            "text": ["z", None],
            "whole": [LONG, None],
            "bytes": [b"\xff\x01", None],
        }
    )
    getattr(frame, writer)(path)
    request = Request(DataSettings(path=str(path)), Needs(), scoring=True, kept=frame.columns)
    ((_, kept),) = read_batches(request)
    assert pd.DataFrame(kept).to_csv(index=False).split()[1:] == [f"z,z,z,{LONG},ff01", ",,,,"]


@pytest.mark.parametrize("ordered", [True, False])
def test_only_a_stated_order_is_one(ordered, tmp_path):
    levels = ["low", "medium", "high"]
    pandas = pd.DataFrame({"x": pd.Categorical(["high", "low"] * 2, levels, ordered)})
    polars = pl.DataFrame(
        {"x": pl.Series(["low", "high"], dtype=pl.Enum(levels) if ordered else pl.Categorical)}
    )
    pandas.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    pandas.to_feather(tmp_path / "a.feather")
    polars.write_parquet(tmp_path / "b.parquet")
    polars.write_ipc(tmp_path / "b.feather")
    from_pandas = [to_column(frame["x"], "x", Needs()) for frame in (pandas, pa.table(pandas))]
    from_pandas += map(column_of, tmp_path.glob("a.*"))
    from_polars = [to_column(polars["x"], "x", Needs()), *map(column_of, tmp_path.glob("b.*"))]
    assert {column.ordered for column in from_pandas + from_polars} == {ordered}
    assert all(column.levels == levels for column in from_pandas)
    assert all(column.levels == (levels if ordered else ["high", "low"]) for column in from_polars)


@batch_sizes
def test_an_order_that_a_file_does_not_list_is_none(batch_bytes, tmp_path):
    grades = pd.Categorical(["high", "low"], ["low", "high"], ordered=True)
    pd.DataFrame({"x": grades}).to_parquet(path := tmp_path / "a.parquet", use_dictionary=False)
    tables = list(read_tables(DataSettings(path=str(path)), Needs({"x": ""}), batch_bytes))
    assert [cell for table in tables for cell in cells(table["x"])] == ["high", "low"]
    assert not any(table["x"].ordered for table in tables)


@batch_sizes
def test_the_first_level_may_be_in_a_later_part(batch_bytes, tmp_path):
    path = parts(tmp_path, *(pa.array(pd.Categorical(list(part))) for part in ("cb", "ab")))
    counts = LevelCounts()
    for table in read_tables(DataSettings(path=str(path)), Needs({"x": ""}), batch_bytes):
        counts.add(table["x"])
    assert counts.sorted()[0] == ["a", "b", "c"]


def test_parts_must_agree_on_a_stated_order(tmp_path):
    def ordered(*levels):
        return pa.array(pd.Categorical(levels, levels, ordered=True))

    with pytest.raises(InputError, match=r"1\.parquet: the levels of column 'x' are ordered as"):
        column_of(parts(tmp_path, ordered("low", "high"), ordered("low", "medium", "high")))


SURVEY = pd.DataFrame({"x": [2.0, 1.0, 9.0, np.nan], "age": [20.0, 89.0, 31.0, 45.0]})
LABELS = {"x": {1: "often", 2: "always", 9: "refused"}, "age": {89: "89 or older"}}


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    path = tmp_path / f"a.{request.param}"
    getattr(pyreadstat, f"write_{request.param}")(SURVEY, str(path), variable_value_labels=LABELS)
    return path


def test_value_labels(labelled):
    found = read(labelled, ["x", "age"])
    assert (found["x"], found["age"]) == (["always", "often", "refused", None], [20, 89, 31, 45])
    for missing in ("9", "refused"):
        column = column_of(labelled, missing=[missing])
        assert (column.levels, column.numbers.tolist()) == (["often", "always"], [1, 2])
        assert is_text(column)
        assert column.ordered


def test_value_labels_are_read_as_the_model_took_them(labelled):
    assert cells(column_of(labelled, {"numbers": frozenset("x")})) == [2, 1, 9, None]
    assert cells(column_of(labelled, {"levels": {"x": ("1", "2", "9")}})) == ["2", "1", "9", None]
    with_refusals = {"levels": {"x": ("often", "always", "refused")}}
    assert cells(column_of(labelled, with_refusals, missing=["9"]))[2] == "refused"


def test_one_file_with_an_unlabelled_value_makes_the_column_numbers(tmp_path):
    for name, value in (("a", 1), ("b", 5)):
        pd.DataFrame({"x": [value]}).to_stata(
            tmp_path / f"{name}.dta", value_labels={"x": {1: "a"}}
        )
    assert column_of(tmp_path / "*.dta").tolist() == [1, 5]


def test_two_codes_with_one_label_stay_apart(tmp_path):
    labels = {"x": {1: "other", 2: "other", 9: "c"}}
    pyreadstat.write_sav(SURVEY, str(tmp_path / "a.sav"), variable_value_labels=labels)
    assert column_of(tmp_path / "a.sav").levels == ["other (1)", "other (2)", "c"]


@pytest.mark.parametrize(("suffix", "writer"), [("sav", "write_sav"), ("xpt", "write_xport")])
def test_spss_and_sas_files(suffix, writer, tmp_path):
    path, day = tmp_path / f"a.{suffix}", datetime(2020, 1, 2)
    frame = pd.DataFrame({"x": [0.0, np.nan], "g": ["a", ""], "d": [day.date(), None]})
    getattr(pyreadstat, writer)(frame, str(path))
    assert read(path, "xgd") == {"x": [0, None], "g": ["a", None], "d": [day, None], "row": [1, 2]}
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=f"a.{suffix} cannot be read"):
        read(path, "x")


def test_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    rows = [[], ["x"], ["g", "x", "y"], [], ["a", 1, 0], [None, 2, 1], ["b", 3, 0], [], ["c", 1]]
    for row in rows:
        book.active.append([None, *row])
    for cells_covered in ("B2:D2", "B3:B4", "C3:C4", "B5:B6", "B7:B8", "C9:D9"):
        book.active.merge_cells(cells_covered)
    book.save(path := tmp_path / "a.xlsx")
    expected = {"g": list("aabc"), "x": [1, 2, 3, 1], "y": list("0101"), "row": [1, 2, 3, 4]}
    assert read(path) == read(path, skip=2) == expected


@pytest.mark.parametrize("pattern", ["", "**/*", "*/*/*.parquet"])
def test_partition_folders_are_columns(pattern, tmp_path):
    root = tmp_path / "run=7"
    table = pa.table({"x": [1.5, 2.5, 3.5], "year": [2020, 2020, 2021], "g": ["a/b", "c", None]})
    pq.write_to_dataset(table, root, partition_cols=["year", "g"])
    (root / "_SUCCESS").touch()
    (found,) = read_tables(DataSettings(path=str(root / pattern)), Needs(everything=True))
    assert {name: cells(found[name]) for name in found.columns} == table.to_pydict()
    assert found.locate(2).startswith("year=2021")
    assert read(root / pattern, ["run"])["run"] == [7, 7, 7]


def test_small_files_are_joined_and_still_named(tmp_path):
    for number in range(30):
        (tmp_path / f"{number:02}.csv").write_text(f"x,g\n{number},a\n0.5,b{number}\n")
    data, needs = DataSettings(path=str(tmp_path / "*.csv")), Needs({"x": "", "g": ""})
    (table,) = read_tables(data, needs)
    assert isinstance(table["g"], Labels)
    assert (cells(table["x"])[-2:], cells(table["g"])[-2:]) == ([29, 0.5], ["a", "b29"])
    assert table.locate(1) == "00.csv, row 2"
    assert (
        table.take(np.array([15])).compact().locate(0) == "07.csv (which starts at row 15), row 16"
    )
    (tmp_path / "20.csv").write_text("x,g\n1,a\nmany,a\n")
    with pytest.raises(InputError, match=r"20\.csv, row 2: column 'x' holds 'many'"):
        list(read_tables(data, needs))


def test_a_later_part_with_a_late_odd_cell_loses_no_row(tmp_path):
    (tmp_path / "a.csv").write_text("x,g\n-1,a\n")
    rows = "".join(f"{number},a\n" for number in range(900))
    (tmp_path / "b.csv").write_text(f"x,g\n{rows}Null,a\n")
    assert read(tmp_path / "*.csv", "x", 1000)["x"] == [*range(-1, 900), None]
