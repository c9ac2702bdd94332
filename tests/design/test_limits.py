"""Input past a stated limit is refused before any large allocation."""

import subprocess
import sys

import numpy as np
import pytest

import jaxlogit as jl
from tests.conftest import ROOT

# The cap counts what the process writes to. Any of these models, once built, would pass it.
SCRIPT = """
import resource
import numpy as np
import jaxlogit as jl
from jaxlogit.errors import InputError

n = np.arange(60_000)
rows = {"y": n % 2, "amount": n / 7, "id": n, "a": n % 601, "b": n % 599, "c": n % 150}
jl.fit("y ~ amount", rows)
pages = int(open("/proc/self/statm").read().split()[5])
cap = pages * resource.getpagesize() + 2**30
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for formula in ("amount ~ y", "y ~ C(id)", "y ~ C(a):C(b)", "c ~ C(a)", "y ~ I(9**9**9)"):
    try:
        jl.fit(formula, rows, solver={"method": "newton"})
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are those of Linux")
def test_limits_hold_under_a_cap_on_memory_and_time():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, cwd=ROOT)
    expected = ["200 classes", "20,000 levels", "200,000 columns", "12,000", "is inf"]
    assert done.returncode == 0, done.stderr
    for words, message in zip(expected, done.stdout.splitlines(), strict=True):
        assert words in message


def test_a_penalty_lifts_the_limit_on_levels():
    n = np.arange(62_000)
    rows = {"y": (n % 31_000 % 3 == 0) & (n % 7 > 0), "g": n % 31_000}
    with pytest.raises(jl.InputError, match=r"20,000 levels.*`y ~ x \| g`.*`\(1 \| g\)`"):
        jl.fit("y ~ C(g)", rows)
    model = jl.fit("y ~ C(g)", rows, penalty={"kind": "ridge", "strength": 1.0})
    assert len(model.coefficients) == 31_000
    # With a free intercept, the fitted probabilities add up to the events.
    assert model.predict_proba(rows)[:, 1].sum() == pytest.approx(rows["y"].sum(), rel=1e-4)
