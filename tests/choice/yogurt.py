"""The bundled yogurt purchases, wide and long, and mlogit's fits as reference/choice.R wrote them."""

import json

import numpy as np
import pandas as pd

import jaxlogit as jl
from tests.conftest import ROOT

FITS = json.loads((ROOT / "tests/reference/choice.json").read_text())
BRANDS = ["dannon", "hiland", "weight", "yoplait"]
NESTS = {"light": ["hiland", "weight"], "rich": ["dannon", "yoplait"]}
FORMULA = "choice ~ brand + price + feat"

WIDE = pd.read_csv(ROOT / "data/yogurt.csv").assign(size=lambda d: d["id"] % 5)


def lengthened(wide):
    parts = [
        pd.DataFrame(
            {
                "trip": np.arange(1, len(wide) + 1),
                "id": wide["id"].to_numpy(),
                "size": wide["size"].to_numpy(),
                "brand": brand,
                "choice": (wide["choice"] == brand).to_numpy(int),
                "price": wide[f"price.{brand}"].to_numpy(),
                "feat": wide[f"feat.{brand}"].to_numpy(),
            }
        )
        for brand in BRANDS
    ]
    return pd.concat(parts).sort_values(["trip", "brand"], ignore_index=True)


LONG = lengthened(WIDE)
_place = LONG["brand"].map(BRANDS.index)
_is_off = (LONG["choice"] == 0) & (LONG["trip"] % 3 == 0) & (_place == LONG["trip"] % 4)
LONG["offered"] = (~_is_off).astype(int)
WIDE[[f"offered.{brand}" for brand in BRANDS]] = LONG["offered"].to_numpy().reshape(-1, 4)
UNEQUAL = LONG[~_is_off]


def fit_long(rows=LONG, formula=FORMULA, **keywords):
    usual = {"likelihood": "nested" if "nests" in keywords else "conditional"}
    return jl.fit(formula, rows, **usual | {"group": "trip", "alternative": "brand"} | keywords)


def fit_wide(rows=WIDE, formula=FORMULA, wide=None, **keywords):
    return jl.fit(formula, rows, wide={"alternative": "brand", **(wide or {})}, **keywords)


def estimates(model):
    return model.coefficients["estimate"].to_numpy()


def assert_is_rs(model, name):
    np.testing.assert_allclose(estimates(model), FITS[name]["estimates"], rtol=2e-5, atol=1e-6)
    np.testing.assert_allclose(model.log_likelihood, FITS[name]["log_likelihood"], atol=1e-6)


def by_formula(theta, rows):
    """Return the nested logit's probabilities and log-sums, as a textbook writes them."""
    price, feat, offered = (rows[c].to_numpy().reshape(-1, 4) for c in ("price", "feat", "offered"))
    utility = np.r_[0, theta[:3]] + theta[3] * price + theta[4] * feat
    scale = np.array([theta[6], theta[5], theta[5], theta[6]]) if len(theta) > 5 else np.ones(4)
    powers = offered * np.exp(utility / scale)
    of_nest = powers + powers[:, ::-1]  # each brand's partner is its mirror image
    weights = powers * np.where(offered, of_nest, 1) ** (scale - 1)
    return weights / weights.sum(axis=1, keepdims=True), np.log(weights.sum(axis=1))


def jacobian(function, theta, step=1e-5):
    moves = step * np.eye(len(theta))
    return np.array([(function(theta + m) - function(theta - m)) / (2 * step) for m in moves]).T
