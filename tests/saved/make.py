"""Writes the samples of the current format version: `python -m tests.saved.make`.

Run it once for a new version. Samples of a released version are never written again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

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
    "slopes": {"formula": "grouped ~ z + (1 + z | site)"},
    "nested_effects": {"formula": "grouped ~ z + (1 | site/g)"},
    "crossed": {"formula": "grouped ~ z + (1 | site) + (1 | h)"},
    "segments": {"formula": "grouped ~ z", "segments": {"count": 2, "by": "site"}},
    "absorbed": {
        "formula": "y ~ z | site + g:h",
        "inference": {"covariance": "cluster", "cluster": ["site", "w"]},
    },
    "partial_odds": {"formula": "tier ~ z + v", "likelihood": "ordinal", "non_proportional": "z"},
    "survey": {"formula": "y ~ z", "inference": {"survey": {"strata": "g", "psu": "site"}}},
    "imputed": {"formula": "y ~ z + g", "imputation": "copy"},
    "scorecard": {
        "formula": "y ~ x + z + g",
        "encodings": {"*": {"kind": "woe", "bins": "optimal", "missing": "level"}},
        "select": {"by": "aic"},
        "scorecard": {"grades": 3, "reasons": 2},
    },
    "nested_logit": {
        "formula": "chosen ~ z + v",
        "likelihood": "nested",
        "group": "set",
        "alternative": "mode",
        "nests": {"land": [0, 1]},
    },
    "mixed_logit": {
        "formula": "chosen ~ z + v + (0 + z | person)",
        "likelihood": "conditional",
        "group": "set",
        "distributions": {"z": "lognormal"},
    },
}


def main():
    frame = simulate.frame(400).assign(tier=simulate.frame(400, 3)["y"], rare="no")
    frame.loc[frame.index[frame["tier"] > 0][:9], "rare"] = "yes"
    frame.loc[::10, "x"] = np.nan
    random, place = np.random.default_rng(0), np.arange(400)
    effects = random.normal(0, 1.5, (2, 400))[:, frame["site"].factorize()[0]]
    frame["grouped"] = (random.logistic(size=400) < effects[0] + effects[1] * frame["z"]) * 1
    frame = frame.assign(set=place // 4, mode=place % 4, person=place // 20)
    utility = frame["z"] * random.lognormal(0, 1, 20)[frame["person"]] + random.gumbel(size=400)
    frame["chosen"] = (utility.groupby(frame["set"]).rank() == 4) * 1
    copies = [frame.assign(copy=n, z=frame["z"] + random.normal(0, 0.2, 400)) for n in (1, 2, 3)]
    folder = Path(__file__).parent / f"v{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    frame[:20].to_csv(folder / "rows.csv", index=False)
    scores = {}
    for name, keywords in FITS.items():
        model = jl.fit(frame=pd.concat(copies) if "imputation" in keywords else frame, **keywords)
        model.save(folder / f"{name}.json")
        scores[name] = {
            "probabilities": model.predict_proba(frame[:20]).tolist(),
            "coefficients": model.coefficients.to_csv(index=False),
        }
    (folder / "results.json").write_text(json.dumps(scores) + "\n")


if __name__ == "__main__":
    main()
