"""Times what a run adds to a fit: report.html, and predictions as CSV.

python benchmarks/output.py [--scale 0.01]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from workloads import with_factors

from jaxlogit.app.output import write_csv
from jaxlogit.display.text import Grid


def report_costs(n, folder):
    workload = with_factors(n, levels=(5, 12))
    workload.X.assign(y=workload.y).to_parquet(folder / "rows.parquet")
    config, out = folder / "config.yaml", folder / "run"
    config.write_text("data: {path: rows.parquet}\nmodel: {formula: y ~ .}\nsplit: {kind: holdout}")
    for _ in range(2):  # the second run finds its kernels compiled
        start = time.perf_counter()
        command = [sys.executable, "-m", "jaxlogit", "run", config, "--out", out, "--overwrite"]
        subprocess.run(command, check=True, capture_output=True)
        whole = time.perf_counter() - start
    report = json.loads((out / "summary.json").read_text())["timings"]["report"]
    size = (out / "report.html").stat().st_size
    return [f"{n:,}", f"{whole:.2f}", f"{report:.2f}", f"{size / 1000:.0f}"]


def csv_costs(n, folder):
    chances = np.random.default_rng(0).random(n)
    called = pd.Categorical.from_codes((chances > 0.5).astype(int), ["good", "bad"])
    frame = pd.DataFrame({"prediction": called, "p_good": 1 - chances, "p_bad": chances})
    seconds = []
    for write in (write_csv, lambda frame, path: frame.to_csv(path, index=False)):
        start = time.perf_counter()
        write(frame, folder / "out.csv")
        seconds.append(f"{time.perf_counter() - start:.2f}")
    return [f"{n:,}", *seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    scale = parser.parse_args().scale
    with tempfile.TemporaryDirectory() as name:
        sizes = (1000, int(10**6 * scale), int(10**7 * scale))
        costs = [report_costs(n, Path(name)) for n in sizes]
        print(*Grid(["rows", "whole run, s", "report, s", "report, kB"], costs).lines(), sep="\n")
        costs = [csv_costs(sizes[1], Path(name))]
        print("", *Grid(["predictions", "write_csv, s", "pandas, s"], costs).lines(), sep="\n")


if __name__ == "__main__":
    main()
