"""The expected values that subgroups.R made, and its outcome of four classes."""

import json
from pathlib import Path

from tests.reference import inference

R = json.loads(Path(__file__).with_suffix(".json").read_text())
DATA = inference.DATA.assign(four=lambda d: d.k.mask((d.k == "r") & (d.y == 1), "s"))
FOUR = {"likelihood": "ordinal", "order": ["p", "q", "r", "s"]}
