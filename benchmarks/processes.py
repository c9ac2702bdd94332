"""Times `jaxlogit run` as a whole process: against scripts, and streamed against in memory.

python benchmarks/processes.py [scripts] [streaming] [--scale 0.1]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

ROOT = Path(__file__).parent.parent
GLUM = """
import sys, pandas as pd
from glum import GeneralizedLinearRegressor
X = pd.read_csv(sys.argv[1], dtype={f"g{j}": "category" for j in range(8)})
y = X.pop("y")
model = GeneralizedLinearRegressor(family="binomial", alpha=0, drop_first=True).fit(X, y)
print(model.coef_table(X, y, robust=False))
"""
STATSMODELS = """
import sys, pandas as pd, statsmodels.formula.api as smf
print(smf.logit(sys.argv[2], pd.read_csv(sys.argv[1])).fit(disp=False).summary())
"""


def measure(*arguments):
    """Return the seconds and the peak megabytes of a Python process."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0, arguments
    return time.perf_counter() - started, usage.ru_maxrss / 1e3


def run(data, formula, *overrides):
    config = data.with_name("config.yaml")
    config.write_text(f"data: {{path: {data.name}}}\nmodel: {{formula: {formula}}}\n")
    out = data.with_name("run")
    return measure("-m", "jaxlogit", "run", config, *overrides, "--out", out, "--overwrite")


def show(work, ours, peer="", theirs=None):
    other = f"{theirs[0]:.2f} | {theirs[0] / ours[0]:.1f}x" if theirs else " | "
    print(f"| {work} | {ours[0]:.2f} | {ours[1]:.0f} | {peer} | {other} |", flush=True)


def write_data(path, n_rows):
    """This runs in a process of its own, since a child's peak memory starts from its parent's."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from workloads import dense, with_factors

    if path.suffix == ".csv":
        work = with_factors(n_rows)
        work.X.assign(y=work.y).to_csv(path, index=False, float_format="%.6g")
    else:
        work = dense(n_rows, 24)
        columns = {f"x{j}": np.ascontiguousarray(x) for j, x in enumerate(work.X.T)}
        pq.write_table(pa.table(columns | {"y": work.y}), path, use_dictionary=False)


def made(path, n_rows):
    process = get_context("spawn").Process(target=write_data, args=(path, int(n_rows)))
    process.start()
    process.join()
    return path


def scripts(folder, scale):
    show("`--help`", min(measure("-m", "jaxlogit", "--help") for _ in range(3)))
    small = folder / "anes96.csv"
    small.write_bytes((ROOT / "data" / small.name).read_bytes())
    formula = "vote ~ selfLR + age + educ + income"
    show("A small CSV, first run", run(small, formula, "report=false"))
    ours = min(run(small, formula, "report=false") for _ in range(3))
    theirs = min(measure("-c", STATSMODELS, small, formula) for _ in range(3))
    show("A small CSV, later runs", ours, "pandas, statsmodels", theirs)
    show("The same with the report", min(run(small, formula) for _ in range(3)))
    large = made(folder / "factors.csv", 1e6 * scale)
    theirs = min(measure("-c", GLUM, large) for _ in range(2))
    for which in ("first run", "later runs"):
        show(f"A 1M-row CSV, {which}", run(large, "y ~ .", "report=false"), "pandas, glum", theirs)


def streaming(folder, scale):
    for n_rows in (2e6 * scale, 2e7 * scale):
        data = made(folder / "wide.parquet", n_rows)
        streamed = run(data, "y ~ .", "solver.memory_limit=500MB")
        held = run(data, "y ~ .", "solver.memory_limit=1000GB")
        show(
            f"{n_rows / 1e6:g}M x 24 from Parquet under 500 MB, with the report",
            streamed,
            f"in memory, {held[1]:.0f} MB",
            held,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["scripts", "streaming"])
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    print("| Work | Time, s | Peak, MB | Against | Its time, s | Ratio |")
    with tempfile.TemporaryDirectory() as name:
        os.environ["XDG_CACHE_HOME"] = name  # so that a first run really is one
        for part in arguments.parts:
            {"scripts": scripts, "streaming": streaming}[part](Path(name), arguments.scale)
