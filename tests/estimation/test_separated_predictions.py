"""New rows under separation: no prediction rests on a coding, and an open one is empty."""

import itertools

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl


def opposed_levels(n_classes=2, n_extra=0):
    """All rows with a = 'a0' are of the last class, and all with b = 'b0' of the first."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a": random.choice(["a0", "a1", "a2"], 900),
            "b": random.choice(["b0", "b1", "b2"], 900),
            "x": random.normal(size=900),
            "y": random.integers(n_classes, size=900),
        }
    ).query("a != 'a0' or b != 'b0'")
    frame.loc[frame["a"] == "a0", "y"] = n_classes - 1
    frame.loc[frame["b"] == "b0", "y"] = 0
    extra = {"a": [f"c{k}" for k in range(n_extra)], "b": "b1", "x": 0.0, "y": n_classes - 1}
    return pd.concat([frame, pd.DataFrame(extra)], ignore_index=True) if n_extra else frame


CELLS = pd.DataFrame(
    itertools.product(["a0", "a1", "a2"], ["b0", "b1", "b2"], [0.3]), columns=["a", "b", "x"]
)


def coded(a, b):
    return {"a": {"reference": a}, "b": {"reference": b}}


@pytest.mark.parametrize(
    ("likelihood", "n_classes", "n_extra"),
    [("logit", 2, 0), ("logit", 2, 40), ("multinomial", 3, 0), ("ordinal", 3, 0)],
)
def test_a_row_between_opposed_levels_is_empty(likelihood, n_classes, n_extra, tmp_path):
    frame = opposed_levels(n_classes, n_extra)
    open_rows = frame.query("a in ('a1', 'a2') and b != 'b0'")
    expected = np.full((9, n_classes), np.nan)
    expected[[1, 2]], expected[[3, 6]] = np.eye(n_classes)[-1], np.eye(n_classes)[0]
    rest = jl.fit("y ~ a + b + x", open_rows, likelihood=likelihood)
    expected[[4, 5, 7, 8]] = rest.predict_proba(CELLS.iloc[[4, 5, 7, 8]])
    for a, b in (("a0", "b0"), ("a1", "b0"), ("a2", "b1")):
        model = jl.fit("y ~ a + b + x", frame, likelihood=likelihood, encodings=coded(a, b))
        model.save(tmp_path / "model.json")
        for scorer in (model, jl.load(tmp_path / "model.json")):
            np.testing.assert_allclose(scorer.predict_proba(CELLS), expected, atol=1e-6)
    assert model.evaluate(CELLS.assign(y=np.arange(9) % n_classes))["n_not_estimable"] == 1


def test_a_risk_over_such_rows_is_empty():
    frame = opposed_levels()
    risks = jl.fit("y ~ a + b + x", frame).risks("a").set_index("level")
    assert np.isnan(risks.loc["a0", "risk"])
    assert risks["not_estimable"].tolist() == [(frame["b"] == "b0").sum(), 0, 0]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_gap_that_a_number_leaves_is_split_alike_under_any_coding(n_classes):
    random = np.random.default_rng(1)

    def rows(count):
        levels = {"a": random.choice(["a0", "a1", "a2"], count)}
        levels["b"] = random.choice(["b0", "b1", "b2"], count)
        return pd.DataFrame(levels).assign(x=random.normal(size=count))

    frame, new = rows(30), rows(2000)
    score = frame["x"] + (frame["a"] == "a1") - (frame["b"] == "b2")
    frame["y"] = pd.qcut(score, n_classes, labels=False)
    expected = jl.fit("y ~ a + b + x", frame).predict_proba(new)
    baseline = {"baseline": 2} if n_classes > 2 else {}
    other = jl.fit("y ~ x + b + a", frame, encodings=coded("a2", "b1"), **baseline)
    np.testing.assert_allclose(other.predict_proba(new), expected, atol=1e-6)
