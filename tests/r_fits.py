"""Simulated rows and R's fits to them, as reference/likelihoods.R wrote them."""

import json
from pathlib import Path

import pandas as pd

_STORED = json.loads((Path(__file__).parent / "reference" / "likelihoods.json").read_text())
ROWS = pd.DataFrame(_STORED["rows"])
FITS = _STORED["fits"]
TERMS = "x + noise + z + g"


def estimates(model):
    return model.coefficients["estimate"].to_numpy()
