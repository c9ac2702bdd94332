"""The data and the expected values that sampling.R made."""

import json
from pathlib import Path

import pandas as pd

from tests.reference.inference import close

DATA = pd.read_csv(Path(__file__).with_suffix(".csv"))
R = json.loads(Path(__file__).with_suffix(".json").read_text())
STACKED = pd.read_csv(Path(__file__).with_name("sampling_imputed.csv"))
STACKED = STACKED.join(DATA[["stratum", "psu", "unit", "w"]].set_axis(DATA.index + 1), on=".id")
COPIES = [rows.reset_index(drop=True) for number, rows in STACKED.groupby(".imp") if number]

MAIN = "y ~ x + z + g"
WEIGHTS = {"column": "w", "kind": "sampling"}
DESIGN = {"strata": "stratum", "psu": "psu"}


def check_columns(table, expected, **tolerance):
    """Compare each of R's figures with the column, or the cell, of that name."""
    for name in expected.keys() - {"factors", "chosen"}:
        close(table[name], expected[name], err_msg=name, **tolerance)
