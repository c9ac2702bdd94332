"""Simulates how often each kind of 95% interval holds the true value.

    python benchmarks/interval_coverage.py [--scale 0.1] [DESIGN ...]

Each design is one that its methods are meant for. Methods marked * are not, and show what ignoring
the design costs. An interval that is missing, as under separation, counts as a miss.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import jaxlogit as jl

SAMPLES = 1000
INTERCEPT, SLOPE, SHIFT = -0.5, 0.8, 0.6
FORMULA = "y ~ x + t"


def rows(random, n_rows, x=None, uniform=None, shift=SHIFT):
    x = random.normal(size=n_rows) if x is None else x
    t = random.integers(2, size=n_rows)
    uniform = random.random(n_rows) if uniform is None else uniform
    y = (uniform < expit(INTERCEPT + SLOPE * x + shift * t)) * 1
    return pd.DataFrame({"y": y, "x": x, "t": t})


def coefficient(data, term="x", truth=SLOPE, formula=FORMULA, **keywords):
    """Return the true value and the limits of the term's last coefficient."""
    table = jl.fit(formula, data, **keywords).coefficients
    return truth, *table[table.term == term].iloc[-1][["ci_low", "ci_high"]]


def independent(random):
    """500 independent rows."""
    data = rows(random, 500)
    yield "Wald", coefficient(data)
    yield "profile", coefficient(data, inference={"intervals": "profile"})
    for kind in ("HC0", "HC1", "HC3", "bootstrap"):
        more = {"draws": 100, "seed": int(random.integers(2**31))} if kind == "bootstrap" else {}
        yield kind, coefficient(data, inference={"covariance": kind, **more})
    model = jl.fit(FORMULA, data)
    yield "contrast", (SLOPE - SHIFT, *model.contrast("x - t").iloc[0][["ci_low", "ci_high"]])
    predicted = model.predict_interval(pd.DataFrame({"x": [1.5], "t": [1]})).iloc[0]
    yield (
        "prediction",
        (expit(INTERCEPT + 1.5 * SLOPE + SHIFT), predicted.ci_low, predicted.ci_high),
    )
    # Effects hold the rows' covariates fixed, so their true values are averages over these rows.
    p0, p1, own = (expit(INTERCEPT + SLOPE * data.x + SHIFT * t) for t in (0, 1, data.t))
    slope, risks = model.effects().iloc[0], model.risks().iloc[1]
    yield "average slope", (SLOPE * (own * (1 - own)).mean(), slope.ci_low, slope.ci_high)
    truths = {"risk": p1.mean(), "difference": (p1 - p0).mean(), "ratio": p1.mean() / p0.mean()}
    for name, truth in truths.items():
        yield f"adjusted {name}", (truth, risks[f"{name}_low"], risks[f"{name}_high"])


def small(random):
    """40 rows and a strong effect, often separated."""
    data = rows(random, 40, shift=3.0)
    yield "Wald *", coefficient(data, "t", 3.0)
    yield "Firth, profile", coefficient(data, "t", 3.0, penalty="firth")
    yield (
        "Firth, Wald",
        coefficient(data, "t", 3.0, penalty="firth", inference={"intervals": "wald"}),
    )


def clustered(random):
    """80 clusters of 10 rows, alike in x and in their luck. Each row still follows the model."""
    site = np.repeat(np.arange(80), 10)
    x, luck = (0.8 * random.normal(size=80)[site] + 0.6 * random.normal(size=800) for _ in "xl")
    data = rows(random, 800, x, ndtr(luck)).assign(site=site)
    yield "Wald *", coefficient(data)
    yield "cluster", coefficient(data, inference={"covariance": "cluster", "cluster": "site"})
    inference = {"covariance": "bootstrap", "cluster": "site", "draws": 100}
    yield "cluster bootstrap", coefficient(data, inference=inference)


def surveyed(random):
    """About 700 rows, drawn with chances that depend on the outcome and on x."""
    data = rows(random, 2000)
    chance = np.where(data.y == 1, np.where(data.x > 0, 0.7, 0.3), 0.2)
    data = data.assign(w=1 / chance)[random.random(2000) < chance]
    yield "unweighted *", coefficient(data)
    yield "sampling weights", coefficient(data, weights={"column": "w", "kind": "sampling"})


def classes(random):
    """600 rows of three classes."""
    x = random.normal(size=600)
    scores = np.outer(x, [0, -0.4, SLOPE]) + random.gumbel(size=(600, 3))
    data = pd.DataFrame({"y": scores.argmax(axis=1), "x": x})
    yield "Wald", coefficient(data, formula="y ~ x")
    yield "profile", coefficient(data, formula="y ~ x", inference={"intervals": "profile"})
    yield "HC3", coefficient(data, formula="y ~ x", inference={"covariance": "HC3"})
    yield "Firth, profile", coefficient(data, formula="y ~ x", penalty="firth")


def of_terms(model, truths):
    table = model.coefficients.set_index("term")
    for term, truth in truths.items():
        yield term.replace("|", "by"), (truth, table.ci_low[term], table.ci_high[term])


def with_effects(random, groups, effects):
    """Return rows whose log-odds have `effects` added, given as a function of x."""
    data = rows(random, len(groups["g"])).assign(**groups)
    eta = INTERCEPT + SLOPE * data.x + SHIFT * data.t + effects(data.x)
    return data.assign(y=(random.logistic(size=len(data)) < eta) * 1)


def intercepts(random):
    """200 groups of 4 rows, whose intercepts have a standard deviation of 2."""
    g = np.arange(800) // 4
    data = with_effects(random, {"g": g}, lambda x: random.normal(0, 2, 200)[g])
    truths, formula = {"x": SLOPE, "sd(Intercept | g)": 2}, f"{FORMULA} + (1 | g)"
    yield from of_terms(jl.fit(formula, data), truths)
    for name, found in of_terms(jl.fit(formula, data, integration="laplace"), truths):
        yield f"Laplace, {name} *", found


def slopes(random):
    """60 groups of 20 rows, with an intercept and a slope that are correlated."""
    g = np.arange(1200) // 20
    first, second = random.normal(size=(2, 60))[:, g]
    data = with_effects(random, {"g": g}, lambda x: first + (0.48 * first + 0.64 * second) * x)
    truths = {"x": SLOPE, "sd(x | g)": 0.8, "cor(Intercept, x | g)": 0.6}
    yield from of_terms(jl.fit(f"{FORMULA} + (1 + x | g)", data), truths)


def two_factors(random):
    """1,000 rows: 200 groups nested in 40, and 40 groups crossed with 25."""
    g, inner, item = np.arange(1000) // 25, np.arange(1000) // 5, np.arange(1000) % 25
    for name, h in (("nested", inner), ("crossed", item)):
        effects = random.normal(size=40)[g] + random.normal(size=200)[h]
        data = with_effects(random, {"g": g, "h": h}, lambda x, effects=effects: effects)
        truths = {"x": SLOPE, "sd(Intercept | g)": 1, "sd(Intercept | h)": 1}
        for term, found in of_terms(jl.fit(f"{FORMULA} + (1 | g) + (1 | h)", data), truths):
            yield f"{name}, {term}", found


_DESIGNS = (independent, small, clustered, surveyed, classes, intercepts, slopes, two_factors)
DESIGNS = {design.__name__: design for design in _DESIGNS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", metavar="DESIGN", help=", ".join(DESIGNS))
    parser.add_argument("--scale", type=float, default=1.0, help=f"multiplies {SAMPLES} samples")
    options = parser.parse_args()
    count = max(1, round(SAMPLES * options.scale))
    print(f"{count} samples: chance alone moves 95% by up to {1.96 * np.sqrt(0.0475 / count):.1%}")
    for name in options.designs or DESIGNS:
        hits = defaultdict(list)
        for seed in range(count):
            for method, (truth, low, high) in DESIGNS[name](np.random.default_rng(seed)):
                hits[method].append(low <= truth <= high)
        print(f"{name}: {DESIGNS[name].__doc__}")
        for method, found in hits.items():
            print(f"  {method:<34}{np.mean(found):>7.1%}", flush=True)


if __name__ == "__main__":
    main()
