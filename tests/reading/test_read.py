"""Files as people save them give the same table, or an error that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest

from jaxlogit.errors import InputError
from jaxlogit.reading.read import read_tables
from jaxlogit.settings import DataSettings
from jaxlogit.tables.table import Labels, Needs

ROWS = [
    [str(i), f"{1000.25 + 37 * i}", ["None", "NA", "b c"][i % 3], str(i % 2)] for i in range(300)
]
HEADER = ["id", "x", "g", "y"]
EXPECTED = {
    "x": [float(row[1]) for row in ROWS],
    "g": [row[2] for row in ROWS],
    "y": [row[3] for row in ROWS],
    "row": list(range(1, 301)),
}


def cells(column):
    if isinstance(column, Labels):
        return column.lookup(np.array(column.levels, object), None).tolist()
    return [None if cell != cell else cell for cell in column.tolist()]


def read(path, names="xgy", batch_bytes=None, needs=None, **keys):
    wanted = dict.fromkeys(names, "model.formula")
    needs = Needs(wanted, labels=frozenset("y"), outcome="y", **needs or {})
    data = DataSettings(path=str(path), **keys)
    found = {}
    for table in read_tables(data, needs, batch_bytes):
        for name in table.columns:
            found.setdefault(name, []).extend(cells(table[name]))
        found.setdefault("row", []).extend(table.row_numbers().tolist())
    return found


def text(mark=",", end="\n", header=HEADER, cell=str, x=str):
    rows = [header, *([i, x(value), g, y] for i, value, g, y in ROWS)]
    return "".join(mark.join(map(cell, row)) + end for row in rows if row)


def grouped(thousands, decimal):
    return lambda x: f"{float(x):,}".translate({ord(","): thousands, ord("."): decimal})


def quoted(cell):
    return f'"{cell}"'


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


SAME = {
    "comma": text(),
    "semicolon": text(";"),
    "tab": text("\t"),
    "pipe": text("|"),
    "aligned": text("  ", cell=lambda c: (quoted(c) if " " in c else c).rjust(9)),
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "bom": "\ufeff" + text(header=["x0", "x", "g", "y"]),
    "hint": "sep=;\n" + text(";"),
    "title": "Loans, by x\nx\n\n" + text(),
    "padded title": "Loans,,,\n,,,\n" + text(),
    "empty rows": text().replace("\n7,", "\n\n  \n,,,\n7,") + ",,,\n\n",
    "padding": text(" , "),
    "padded quotes": text(", ", cell=quoted),
    "names": text(header=["ID", " X", "G ", "Y"]),
    "trailing": text(end=",\n"),
    "trailing on rows": "id,x,g,y\n" + text(end=",\n", header=None),
    "trailing on header": "id,x,g,y,\n" + text(header=None),
    "write.csv": text(header=["", "x", "g", "y"], cell=quoted),
    "write.table": text(" ", header=["x", "g", "y"], cell=quoted),
    "decimal comma": text(";", x=grouped("", ",")),
    "thousands": text(cell=quoted, x=grouped(",", ".")),
    "thousands points": text(";", x=grouped(".", ",")),
    "thousands spaces": text(";", x=grouped("\u00a0", ",")),
    "currency": text(cell=quoted, x=lambda x: "$" + grouped(",", ".")(x)),
    "line breaks in cells": text(
        cell=lambda c: quoted(c + "\n" * 3 * (c.isdigit() and len(c) > 1))
    ),
    "wrapped heading": text(header=['"loan\nnumber"', "x", "g", "y"]),
    "no last line end": text().rstrip(),
}


@pytest.mark.parametrize("batch_bytes", [None, 1000])
@pytest.mark.parametrize("form", SAME)
def test_saved_another_way(form, batch_bytes, saved):
    assert read(saved(SAME[form]), batch_bytes=batch_bytes) == EXPECTED


@pytest.mark.parametrize("batch_bytes", [None, 1000])
@pytest.mark.parametrize("suffix", ["parquet", "feather", "XLSX", "dta", "csv.gz"])
def test_formats(suffix, batch_bytes, tmp_path):
    frame = pd.DataFrame({name: EXPECTED[name] for name in "xgy"})
    path = tmp_path / f"a.{suffix.lower()}"
    write = {"XLSX": "excel", "dta": "stata", "csv.gz": "csv"}.get(suffix, suffix)
    getattr(frame, f"to_{write}")(path)
    path = path.rename(tmp_path / f"b.{suffix}")
    assert read(path, batch_bytes=batch_bytes) == EXPECTED
    path.write_bytes(path.read_bytes()[:-300] if suffix != "dta" else path.read_bytes()[:900])
    with pytest.raises(InputError, match=f"b.{suffix}"):
        read(path, batch_bytes=batch_bytes)


FAULTS = {
    "stray": (
        text().replace("290,11730.25", "290,approx 3"),
        "a.csv, row 291: column 'x' holds 'approx 3'",
    ),
    "stray class": (text() + "9,1,NA,?\n", r"row 301: column 'y' holds '\?'.*data.missing"),
    "units": (text().replace("\n", "\n,USD,,\n", 1), "row 1: column 'x' holds 'USD'.*units"),
    "totals": (text() + "Total,5,,\n", "row 301.*'Total'.*data.footer"),
    "bare totals": (text() + f",{sum(EXPECTED['x'])},,150\n", "row 301.*sum of.*data.footer"),
    "subtotals": (
        text()
        .replace("\n5,", "\nEast Total,5371.25,,2\n5,")
        .replace("\n8,", "\nWest Total,3666.75,,2\n8,"),
        "row 6.*'East Total'.*subtotal",
    ),
    "width": (text() + "1,2,\uff2eone,0\n", "row 301.*'None'.*letter_case"),
    "short row": (text() + "300,12", "line 302.*2 cells"),
    "long row": (text().replace("\n250,", "\n250,1,"), "line 252.*5 cells"),
    "filled spare": (text(end=",\n").replace(",\n", "\n", 1) + "1,2,3,0,1\n", "line 302"),
    "open quote": (text().replace(",1\n298", ',"1\n298'), "line 299: a quote"),
    "repeated name": (text(header=["x", "x", "g", "y"]), "2 columns named 'x'"),
    "ambiguous": (text(cell=quoted, x=lambda _: "1,234"), "row 1.*'1,234'.*data.decimal"),
    "ambiguous point": (text(";", x=lambda _: "1.234"), "'1.234'.*data.decimal"),
    "two marks": (text(";") + "1;2,5;NA;0\n", "row 301.*'2,5'"),
    "two units": (text() + "1,5%,NA,0\n", "row 301.*another unit"),
    "case": (text() + "1,2,none,0\n", "row 301.*'none'.*'None'.*letter_case"),
    "period": (text() + "1,2,None.,0\n", r"row 301.*'None\.'"),
    "encoding": (text().encode() + b"1,2,\xe9,0\n", "data.encoding: a.csv, line 302"),
    "utf-16": (text().encode("utf-16"), "data.encoding"),
    "empty": ("", "a.csv has no rows"),
    "no header": (text(header=None), "data.names"),
    "absent": (text(header=["id", "xx", "g", "y"]), "no column 'x'. Did you mean 'xx'"),
}


@pytest.mark.parametrize("batch_bytes", [None, 1000])
@pytest.mark.parametrize("form", FAULTS)
def test_faults(form, batch_bytes, saved):
    content, message = FAULTS[form]
    with pytest.raises(InputError, match=message):
        read(saved(content), batch_bytes=batch_bytes)


@pytest.mark.parametrize("batch_bytes", [None, 1000])
@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (text() + "Total,5,,\n\nSource: us\n", {"footer": 2}),
        (text().encode("utf-16"), {"encoding": "utf-16"}),
        (text(":"), {"separator": ":"}),
        ("x,g,y\n" + text(), {"skip": 1}),
    ],
    ids=["footer", "encoding", "separator", "skip"],
)
def test_keys_that_settle(content, keys, batch_bytes, saved):
    assert read(saved(content), batch_bytes=batch_bytes, **keys) == EXPECTED


@pytest.mark.parametrize("header", [None, HEADER])
def test_names(header, saved):
    data = DataSettings(path=str(saved(text(header=header))), names=HEADER)
    (table,) = read_tables(data, Needs({"x": ""}))
    assert cells(table["x"]) == EXPECTED["x"]


def test_a_key_that_does_not_apply_is_refused(saved):
    with pytest.raises(InputError, match=r"data\.sheet"):
        read(saved(text()), sheet="a")


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("1,234", "0,5", (1.234, 0.5)),
        ("1,234", "1,000,000", (1234, 1e6)),
        ("1.234", "2,5", (1234, 2.5)),
        ("", "word", (None, "word")),
        ("NA", "FR", ("NA", "FR")),
        ("NA", "3", (None, 3)),
        ("03/04/2020", "25/04/2020", (pd.Timestamp(2020, 4, 3), pd.Timestamp(2020, 4, 25))),
        ("03/04/2020", "4/25/2020", (pd.Timestamp(2020, 3, 4), pd.Timestamp(2020, 4, 25))),
    ],
)
@pytest.mark.parametrize("batch_bytes", [None, 1000])
def test_the_last_row_settles_the_first(first, last, expected, batch_bytes, saved):
    found = read(saved("x;y\n" + f"{first};0\n" * 400 + f"{last};1\n"), "xy", batch_bytes)["x"]
    assert (found[0], found[-1]) == expected


def test_a_level_called_total_is_no_subtotal(saved):
    assert read(saved(text().replace("b c", "Total loss")))["g"][2] == "Total loss"
    claims = [0] * 90 + [1, 1, 2] * 3 + [0, 0, 5] * 5  # some add up, as may happen by chance
    rows = (f"{x},{'Total' if n % 3 == 2 else 'Part'},{n % 2}\n" for n, x in enumerate(claims))
    assert read(saved("x,g,y\n" + "".join(rows)))["x"] == claims


@pytest.mark.parametrize("batch_bytes", [None, 1000])
@pytest.mark.parametrize(("late", "value"), [("NA", None), ("Null", None), ('"1,000.5"', 1000.5)])
def test_a_late_odd_cell_loses_and_repeats_no_row(late, value, batch_bytes, saved):
    found = read(saved(text().replace(",10250.25,", f",{late},")), batch_bytes=batch_bytes)
    assert found == EXPECTED | {"x": [*EXPECTED["x"][:250], value, *EXPECTED["x"][251:]]}


def test_codes_keep_their_spelling_in_a_column_that_turns_out_to_be_text(saved):
    found = read(saved("x,y\n" + "01,0\n1.50,1\n" * 100 + "none,1\n" * 300), "xy")["x"]
    assert found[:2] == ["01", "1.50"]


def test_a_later_file_of_plain_numerals_is_read_as_the_first_was(saved):
    saved("x\ty\n" + "1.000,5\t0\n" * 3)
    assert read(saved("x\ty\n2.500\t1\n", "b.csv").with_name("*.csv"), "xy")["x"][-1] == 2500


def test_a_streamed_column_that_starts_as_text_is_still_mostly_numbers(saved):
    path = saved("x,y\n" + "?,0\n" * 300 + "".join(f"{i},1\n" for i in range(700)))
    with pytest.raises(InputError, match=r"row 1: column 'x' holds '\?'"):
        read(path, "xy", 1000)


@pytest.mark.parametrize(
    "spelling",
    [
        *("2020-01-31", "2020/01/31", "31.01.2020", "1/31/2020", "31 Jan 2020", "31-Jan-20"),
        *("January 31, 2020", "31jan2020", "20200131", "2020-01-31T00:00:00+05:30"),
        "1/31/2020 12:00 AM",
    ],
)
def test_dates(spelling, saved):
    found = read(saved(f'x\n"{spelling}"\n'), "x", needs={"dates": frozenset("x")})
    assert found["x"] == [pd.Timestamp(2020, 1, 31)]


def test_an_ambiguous_date_needs_its_key(saved):
    path = saved("x\n03/04/2020\n")
    with pytest.raises(InputError, match=r"'03/04/2020'.*data.dates"):
        read(path, "x")
    assert read(path, "x", dates="day_first")["x"] == [pd.Timestamp(2020, 4, 3)]


def test_missing_values(saved):
    path = saved("x,g,y\n-999.0,?,1.0\n n/a ,  ,1\n?,None,NA\n2,a,0\n")
    found = read(path, missing=["?", "-999"])
    assert found["x"] == [None, None, None, 2]
    assert found["g"] == [None, None, "None", "a"]
    assert found["y"] == ["1.0", "1.0", None, "0"]


def test_a_row_that_has_only_unused_cells_counts(saved):
    assert read(saved("id,x\n1,\n,\n2,5\n"), "x") == {"x": [None, 5], "row": [1, 2]}


def test_globs(tmp_path):
    folder, lines = tmp_path / "parts [1]", text().splitlines(keepends=True)
    folder.mkdir()
    (folder / "a.csv").write_text("".join(lines[:101]))
    (folder / "b.csv.gz").write_bytes(
        gzip.compress("".join([lines[0].upper(), *lines[101:]]).encode())
    )
    assert read(folder / "*.csv*") == read(folder / "*.csv*", batch_bytes=1000) == EXPECTED
    (folder / "c.csv").write_text("id,x,g,y,z\n")
    with pytest.raises(InputError, match=r"c\.csv has 'z', and a\.csv does not"):
        read(folder / "*.csv*")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_batches_have_about_the_size_asked_for(suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    getattr(pd.DataFrame({"x": np.arange(50_000.0)}), f"to_{suffix}")(path, index=False)
    tables = list(read_tables(DataSettings(path=str(path)), Needs({"x": ""}), 40_000))
    assert 8 <= len(tables) <= 25
    assert max(table["x"].nbytes for table in tables) <= 60_000


def test_a_header_alone_is_one_empty_table(saved):
    assert read(saved("x,g,y\n")) == {"x": [], "g": [], "y": [], "row": []}


def test_a_workbooks_numbers_do_not_depend_on_the_decimal_mark(tmp_path):
    pd.DataFrame({"x": [1.234, "2,5"]}).to_excel(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx", "x", decimal=",")["x"] == [1.234, 2.5]


def test_a_workbooks_text_can_be_ambiguous_and_its_numbers_cannot(tmp_path):
    pd.DataFrame({"x": [1.234, 100.125], "g": ["100.000", "25.000"]}).to_excel(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx", "x")["x"] == [1.234, 100.125]
    with pytest.raises(InputError, match="two ways"):
        read(tmp_path / "a.xlsx", "g")


def test_one_column(saved):
    assert read(saved("x\n1,5\n2 000,25\n"), "x")["x"] == [1.5, 2000.25]


def test_a_repeated_header_is_no_level(saved):
    with pytest.raises(InputError, match="row 3: this row repeats the header"):
        read(saved("x,y\na,u\nb,v\nx,y\na,u\n"), "xy")


def test_a_partly_labelled_stata_column_is_no_category(tmp_path):
    path, labels = tmp_path / "a.dta", {"x": {99: "refused"}, "y": {0: "no", 1: "yes"}}
    pd.DataFrame({"x": [1, 2, 99], "y": [0, 1, 1]}).to_stata(path, value_labels=labels)
    assert read(path, "xy")["x"] == [1, 2, 99]
    found = read(path, "xy", missing=["refused"])
    assert (found["x"], found["y"]) == ([1, 2, None], ["no", "yes", "yes"])


def test_classes_that_are_mostly_numbers(saved):
    path = saved("y\n0\n1\n2a\n")
    with pytest.raises(InputError, match=r"data\.formats: {y: text}"):
        read(path, "y")
    assert read(path, "y", formats={"y": "text"})["y"] == ["0", "1", "2a"]


def test_sheets(tmp_path):
    path, frame = tmp_path / "a.xlsx", pd.DataFrame({name: EXPECTED[name] for name in "xgy"})
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["hello"]}).to_excel(book, sheet_name="notes")
        frame.to_excel(book, sheet_name="2020", startrow=3)
    assert read(path) == EXPECTED
    with pd.ExcelWriter(path, mode="a") as book:
        frame[:5].to_excel(book, sheet_name="2021")
    with pytest.raises(InputError, match=r"data\.sheet"):
        read(path)
    assert read(path, sheet="2020") == EXPECTED


def test_damaged_text_gives_a_table_or_our_error(saved):
    random, clean = np.random.default_rng(0), text()[:400].rpartition("\n")[0].encode()
    outcomes = set()
    for _ in range(200):
        content = bytearray(clean)
        for place in random.integers(len(content), size=random.integers(1, 4)):
            content[place] = random.choice(list(b',;"\n\r\t \0\xff-.e1'))
        try:
            outcomes.add(len({len(column) for column in read(saved(bytes(content))).values()}))
        except InputError:
            outcomes.add("refused")
    assert outcomes == {1, "refused"}
