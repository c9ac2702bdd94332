"""`jaxlogit run` as a whole process: against scripts, and streamed against in memory."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from timing import Row, in_new_process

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
    in_new_process(write_data, path, int(n_rows))
    return path


@contextmanager
def new_folder():
    with tempfile.TemporaryDirectory() as name:
        os.environ["JAXLOGIT_CACHE"] = name  # so that a first run really is one
        yield Path(name)


def medians(*processes, rounds):
    """Return the seconds and the megabytes of each process. They take turns."""
    runs = zip(*([process() for process in processes] for _ in range(rounds)), strict=True)
    return [[statistics.median(values) for values in zip(*own, strict=True)] for own in runs]


def against_script(name, data, formula, peer, script, rounds):
    ours = partial(run, data, formula, "report=false")
    first = ours()[0]
    (seconds, peak), (theirs, _) = medians(
        ours, partial(measure, "-c", script, data, formula), rounds=rounds
    )
    notes = f"The first run takes {first:.3g} s; peak {peak:.0f} MB"
    return Row(f"`jaxlogit run` on {name}", seconds, peer, theirs, notes)


def script_rows(scale):
    yield Row("`jaxlogit --help`", min(measure("-m", "jaxlogit", "--help")[0] for _ in range(3)))
    with new_folder() as folder:
        small, formula = folder / "anes96.csv", "vote ~ selfLR + age + educ + income"
        small.write_bytes((ROOT / "data" / small.name).read_bytes())
        yield against_script("944 rows", small, formula, "pandas, statsmodels", STATSMODELS, 9)
        yield Row("The same with the report", medians(partial(run, small, formula), rounds=3)[0][0])
        large = made(folder / "factors.csv", 1e6 * scale)
        yield against_script("a CSV of 1M rows", large, "y ~ .", "pandas, glum", GLUM, 3)


def streaming_rows(scale):
    with new_folder() as folder:
        for n_rows in (2e6 * scale, 2e7 * scale):
            data = made(folder / "wide.parquet", n_rows)
            runs = (
                partial(run, data, "y ~ .", f"solver.memory_limit={limit}")
                for limit in ("500MB", "1000GB")
            )
            streamed, held = medians(*runs, rounds=3)
            work = f"{n_rows / 1e6:g}M x 24 from Parquet under 500 MB, with the report"
            notes = f"Peak {streamed[1]:.0f} MB, against {held[1]:,.0f}"
            yield Row(work, streamed[0], "in memory", held[0], notes)
