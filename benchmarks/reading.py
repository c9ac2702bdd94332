"""Reading a clean CSV file, beside a bare `pandas.read_csv`, and converting a frame."""

import argparse
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlogit.settings import DataSettings
from jaxlogit.tables.frames import table_from_frame
from jaxlogit.tables.read import read_tables
from jaxlogit.tables.table import Needs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of 1M rows")
    n_rows, random = int(1e6 * parser.parse_args().scale), np.random.default_rng(0)
    frame = pd.DataFrame({f"x{j}": random.normal(size=n_rows).round(5) for j in range(10)})
    for size in (3, 5, 8, 12, 20, 50, 200, 600):
        frame[f"g{size}"] = random.choice([f"level {k}" for k in range(size)], n_rows)
    needs, row = Needs(dict.fromkeys(frame, "")), frame[:1].copy()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        frame.to_csv(path, index=False)
        data = DataSettings(path=str(path))
        jobs = {
            "pandas.read_csv": lambda: pd.read_csv(path),
            "jaxlogit, whole": lambda: list(read_tables(data, needs)),
            "jaxlogit, 32 MB batches": lambda: sum(map(len, read_tables(data, needs, 2**25))),
            "jaxlogit, from a frame": lambda: table_from_frame(frame, needs),
            "jaxlogit, from one row": lambda: table_from_frame(row, needs),
        }
        print(f"{n_rows:,} rows of 10 numbers and 8 factors; best of 3")
        for name, job in jobs.items():
            print(f"{name:26}{1000 * min(timeit.repeat(job, number=1, repeat=3)):10.2f} ms")


if __name__ == "__main__":
    main()
