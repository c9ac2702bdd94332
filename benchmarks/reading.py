"""Reading clean CSV files, beside a bare `pandas.read_csv`."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import Row, warm_times

from jaxlogit.reading.read import read_tables
from jaxlogit.settings import DataSettings
from jaxlogit.tables.table import Needs

LOANS = Path(__file__).parent.parent / "data" / "lending_club.csv"


def frames(scale):
    n_rows, random = int(1e6 * scale), np.random.default_rng(0)
    frame = pd.DataFrame({f"x{j}": random.normal(size=n_rows).round(5) for j in range(10)})
    for size in (3, 5, 8, 12, 20, 50, 200, 600):
        frame[f"g{size}"] = random.choice([f"level {k}" for k in range(size)], n_rows)
    yield "1M rows, 10 numbers, 8 factors", frame
    yield (
        "200k x 50, to 17 digits",
        pd.DataFrame(random.normal(size=(n_rows // 5, 50))).add_prefix("x"),
    )
    yield (
        "the loans, drawn 1M times",
        pd.read_csv(LOANS).sample(n_rows, replace=True, random_state=0),
    )


def read_all(path, names):
    return list(read_tables(DataSettings(path=str(path)), Needs(dict.fromkeys(names, ""))))


def rows(scale):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        for name, frame in frames(scale):
            frame.to_csv(path, index=False)
            ours, theirs = warm_times(
                partial(read_all, path, frame), partial(pd.read_csv, path), seconds=0.6
            )
            yield Row(f"Reading a CSV: {name}", ours, "`pandas.read_csv`", theirs)
