"""A property: whatever the formula, the query's results are those of `predict`."""

import os
from functools import cache

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from tests.export.expected import assert_same, predicted

N_FORMULAS = int(os.environ.get("JAXLOGIT_SQL_FORMULAS", 18))
LEVELS = ["a", "A b", "it's", 'say "x"', "back\\slash", "NULL; --", "é%s", "two\nlines"]
ODD_NAME = 'from "x"; --'
NUMBERS = ["x", "gappy", "count", "positive", f"`{ODD_NAME}`"]
OF_NUMBERS = [
    *("{0} + {1}", "{0} - {1}", "{0} * {1}", "-{0}", "{0} ** 2", "abs({0}) ** 0.5", "{0} // 0.7"),
    *("{0} % 3", "{0} % -0.1", "clip({0} / count, -4, 4)", "minimum({0}, {1})", "maximum({0}, 0)"),
    *("log(abs({0}) + 1)", "log1p(abs({0}))", "maximum(log2(abs({0})), -3)", "sqrt(abs({0}))"),
    *("floor(log10(count + 1)) + {0}", "exp(-abs({0}))", "floor({0})", "ceil({0})", "round({0})"),
    *("round({0}, 1)", "round({0} * 10, -1)", "clip({0}, None, 1)", "where({c}, {0}, {1})"),
    *("where(isnull({0}), 0, {0})", "({c}) * {0}", "(end - start) / 100 + {0}"),
    "year(end) - 2020 + month(end) / 12 + {0}",
]
CONDITIONS = [
    *("{0} > {1}", "-1 <= {0} < 1", "count in [0, 2]", "flag", "not flag", "isnull(gappy)"),
    *('g == "it\'s"', "g != 'a'", "g not in ['A b', 'back\\\\slash']", "g < 'b'", "g == h"),
    *("{0} > 0 and gappy < 0.5", "{0} > 0 or gappy < 0.5", "end >= '2020-07-01'", "start < end"),
    "ordered(h, ['c', 'a', 'b']) >= 'a'",
]
NUMBER_ENCODINGS = [
    {},
    {"kind": "standardize"},
    {"kind": "spline", "df": 3},
    {"kind": "bins", "bins": 3, "unseen": "average"},
    {"kind": "bins", "edges": [-0.3, 0.5], "special": [0], "unseen": "reference"},
    {"kind": "woe", "bins": 3, "smoothing": 1},
]
CATEGORY_ENCODINGS = [{}, {"kind": "onehot"}, {"min_count": 40}, {"kind": "target"}]
MODELS = [
    ("y", {}),
    ("y", {"likelihood": "probit", "offset": "shift"}),
    ("y", {"likelihood": "cloglog", "evaluation": {"threshold": 0.3}}),
    ("three", {"baseline": "mid"}),
    ("three", {"likelihood": "ordinal", "order": ["low", "mid", "top"]}),
    ("three", {"penalty": {"kind": "ridge", "strength": 0.01}}),
]


def pick(random, items):
    return items[random.integers(len(items))]


def rows(random, n, later=False):
    """Return rows with gaps and ties. Later ones go beyond the range, and have new levels."""

    def with_gaps(values, share=0.06):
        return pd.Series(values).mask(random.random(n) < share)

    x = random.normal(size=n).round(2) * (3 if later else 1)
    start = np.datetime64("2019-06-01", "s") + random.integers(0, 400, n) * 86400
    frame = {
        "x": x,
        "gappy": with_gaps(random.normal(size=n).round(1), 0.15),
        "count": random.integers(0, 5 if later else 4, n),
        "positive": random.lognormal(size=n),
        ODD_NAME: random.normal(size=n),
        "shift": random.normal(size=n) / 4,
        "flag": random.random(n) < 0.5,
        "g": with_gaps(random.choice([*LEVELS, *["new"] * later], n)),
        "h": random.choice(["a", "b", "c"], n),
        "start": start,
        "end": with_gaps(start + random.integers(-50, 400, n) * 86400, 0.03),
        "y": np.where(x / 2 + random.logistic(size=n) > 0, "yes", "no"),
        "three": np.array(["low", "mid", "top"])[np.digitize(random.logistic(x / 2), [-0.7, 0.7])],
    }
    return pd.DataFrame(frame)


def expression(random, names, depth):
    if not depth:
        return pick(random, names)
    parts = [f"({expression(random, names, random.integers(depth))})" for _ in range(4)]
    return pick(random, OF_NUMBERS).format(*parts, c=pick(random, CONDITIONS).format(*parts[2:]))


def random_model(random, seed):
    """Return a formula, and the keywords to fit it with."""
    derive = {"d1": expression(random, NUMBERS, 2)}
    derive["d2"] = expression(random, [*NUMBERS, "d1"], 2)
    derive["kind"] = f"where({pick(random, CONDITIONS).format('x', 'd1')}, h, 'other')"
    numbers = random.choice(["d2", "d1", "gappy", "x"], 2, replace=False).tolist()
    categories = random.choice(["g", "kind", "count", "flag"], 2, replace=False).tolist()
    encodings = {}
    for name in numbers:
        chosen = pick(random, NUMBER_ENCODINGS)
        fills = ["level"] if {"bins", "edges"} & chosen.keys() else ["mean", "median", "indicator"]
        encodings[name] = chosen | {"missing": pick(random, ["drop", *fills])}
    for name in categories:
        chosen = {"kind": "dummy"} | pick(random, CATEGORY_ENCODINGS)
        policies = [None, "average", "error" if chosen["kind"] == "target" else "reference"]
        missing = pick(random, ["drop", "level"])
        encodings[name] = chosen | {"unseen": pick(random, policies), "missing": missing}
    pair = random.choice([*numbers, *categories], 2, replace=False)
    terms = [*numbers, *categories, ":".join(pair), f"I({expression(random, NUMBERS, 1)})"]
    outcome, keywords = MODELS[seed % len(MODELS)]
    keywords = keywords | {"derive": derive, "encodings": encodings}
    return f"{outcome} ~ {' + '.join(terms)}", keywords | {"inference": {"covariance": "none"}}


@cache
def fitted_case(seed):
    random = np.random.default_rng(seed)
    training, later = rows(random, 400), rows(random, 60, later=True)
    for _ in range(20):
        formula, keywords = random_model(random, seed)
        try:
            model = jl.fit(formula, training, **keywords)
        except jl.JaxlogitError:  # such as a spline of a column with two values
            continue
        return model, later, predicted(model, later)
    raise AssertionError("no random formula could be fitted")


@pytest.mark.parametrize("seed", range(N_FORMULAS))
def test_the_query_equals_predict(database, seed):
    model, later, expected = fitted_case(seed)
    assert np.isfinite(expected[0]).any()
    database.load(later)
    assert_same(database.scores(model), expected)
