"""The data and the expected values that inference.R made."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

DATA = pd.read_csv(Path(__file__).with_suffix(".csv"))
R = json.loads(Path(__file__).with_suffix(".json").read_text())
REPEATED = DATA.loc[DATA.index.repeat(DATA.f)]

MAIN = "y ~ x + log(u) + g + s"
CROSSED = MAIN + " + x:g"
FREQUENCY = {"column": "f", "kind": "frequency"}
SAMPLING = {"column": "w", "kind": "sampling"}
ORDINAL = {"likelihood": "ordinal", "order": ["p", "q", "r"]}
CONDITIONAL = {"likelihood": "conditional", "group": "set"}

close = partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-9)
