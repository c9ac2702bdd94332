"""Equations of models whose predictors hold more than coefficients, against their own scores."""

import re

import numpy as np
from scipy.special import expit

import jaxlogit as jl
from tests.reference.inference import DATA, close


def right_side(text, start):
    (line,) = [line.strip() for line in text.splitlines() if line.strip().startswith(start)]
    return line.rpartition(" = ")[2]


def test_absorbed_effects_are_named():
    model = jl.fit("y ~ x | g", DATA)
    effects = model.fixed_effects().set_index("level").estimate
    log_odds = right_side(model.equations(12), "log(")
    found = eval(log_odds, {"x": DATA.x, "g": DATA.g, "effect": lambda g: g.map(effects)})
    close(expit(found), model.predict_proba(DATA)[:, 1])


def test_segments_are_averaged_by_their_shares():
    random, person = np.random.default_rng(0), np.arange(240) // 8
    y = random.random(240) < expit(np.where(person < 20, 2, -2) * DATA.x)
    model = jl.fit("y ~ x", DATA.assign(y=y, id=person), segments={"count": 2, "by": "id"})
    text = model.equations(12)
    first, second = (eval(right_side(text, f"in segment {n}"), {"x": DATA.x}) for n in (1, 2))
    share = expit(float(right_side(text, "log(P(segment 2)")))
    expected = model.predict_proba(DATA.assign(id=-1))[:, 1]
    close((1 - share) * expit(first) + share * expit(second), expected)
    slopes = [
        float(re.sub(r".* ([+-]) (\S+) \* x", r"\1\2", right_side(text, f"in segment {n}")))
        for n in (1, 2)
    ]
    close(model.contrast("segment 1[x] / segment 2[x]").estimate, slopes[0] / slopes[1])
