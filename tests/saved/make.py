"""Writes the samples of the current format version: `python -m tests.saved.make`.

Run it once for a new version. Samples of a released version are never written again.
"""

import json
from pathlib import Path

import numpy as np

import jaxlogit as jl
from jaxlogit.model.saved.migrations import FORMAT_VERSION
from tests import simulate

FITS = {
    "encoded": {
        "formula": "y ~ x + z + v * k + g + h + site + total",
        "derive": {"total": "v + log(w)"},
        "encodings": {
            "x": {"kind": "spline", "df": 3, "missing": "indicator"},
            "z": {"kind": "bins", "bins": 3},
            "g": {"reference": "b"},
            "h": {"kind": "woe"},
            "site": {"kind": "dummy", "min_count": 17},
        },
        "evaluation": {"threshold": 0.4},
    },
    "inferred": {
        "formula": "y ~ z + I(2 * z) + g",
        "offset": "v",
        "inference": {"intervals": "profile", "effects": True, "term_tests": True},
    },
    "collinear": {"formula": "y ~ year + I(year**2)", "derive": {"year": "2010 + 3 * z"}},
    "separated": {"formula": "tier ~ z + rare", "baseline": 1},
    "ordinal": {"formula": "tier ~ z + g", "likelihood": "ordinal"},
    "conditional": {"formula": "y ~ z + g", "likelihood": "conditional", "group": "site"},
    "lasso": {"formula": "tier ~ z + g", "penalty": {"kind": "lasso", "strength": 0.02}},
}


def main():
    frame = simulate.frame(400).assign(tier=simulate.frame(400, 3)["y"], rare="no")
    frame.loc[frame.index[frame["tier"] > 0][:9], "rare"] = "yes"
    frame.loc[::10, "x"] = np.nan
    folder = Path(__file__).parent / f"v{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    frame[:20].to_csv(folder / "rows.csv", index=False)
    scores = {}
    for name, keywords in FITS.items():
        model = jl.fit(frame=frame, **keywords)
        model.save(folder / f"{name}.json")
        scores[name] = {
            "probabilities": model.predict_proba(frame[:20]).tolist(),
            "coefficients": model.coefficients.to_csv(index=False),
        }
    (folder / "results.json").write_text(json.dumps(scores) + "\n")


if __name__ == "__main__":
    main()
