"""The textbook weight of evidence, and the counts of filled values."""

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from jaxlogit.model.model import result_of
from tests.conftest import ROOT
from tests.design.test_encodings import columns, rows, training

WOE = {"g": {"kind": "woe"}}
CELLS = pd.DataFrame({"g": list("aabbcd"), "y": [1, 0, 1, 0, 0, 1], "n": [2, 6, 5, 1, 3, 1]})
# Of 8 events and 10 others. `c` has no event and `d` nothing else, so each gets the two halves.
EXPECTED = np.log(pd.Series({"a": 2 / 6, "b": 5 / 1, "c": 0.5 / 3.5, "d": 1.5 / 0.5}) * 10 / 8)


def test_the_textbook_values_in_any_row_order_and_with_frequency_weights():
    single = CELLS.loc[CELLS.index.repeat(CELLS.n)].reset_index(drop=True)
    counted = {"weights": {"column": "n", "kind": "frequency"}}
    for frame, keywords in ((single, {}), (single[::-1], {}), (CELLS, counted)):
        fitted = columns(training("y ~ g", frame, WOE, **keywords), fitting=True)
        np.testing.assert_allclose(fitted["g[woe]"], EXPECTED[frame.g])


def test_a_lone_weight_of_evidence_has_a_slope_of_one():
    frame = rows()
    estimates = jl.fit("y ~ z", frame, encodings={"z": {"kind": "woe"}}).coefficients.estimate
    np.testing.assert_allclose(estimates, [np.log(frame.y.mean() / (1 - frame.y.mean())), 1])


def test_only_the_columns_that_ask_are_cross_fitted():
    encodings = WOE | {
        "w": {"kind": "target"},
        "z": {"kind": "target", "bins": 3, "cross_fit": False},
    }
    learned = training("y ~ g + w + z", rows(), encodings)
    same = (columns(learned) == columns(learned, fitting=True)).all()
    assert same.to_dict() == {"g[woe]": True, "w[target]": False, "z[target]": True}


def test_an_identifier_would_copy_the_outcome_and_is_refused():
    with pytest.raises(jl.InputError, match="If it identifies rows"):
        jl.fit("y ~ g", rows().assign(g=lambda f: "id" + f.index.astype(str)), encodings=WOE)


def test_a_model_of_format_1_says_how_it_was_encoded():
    old = result_of(jl.load(ROOT / "tests/saved/v1/encoded.json")).settings.encodings["h"]
    assert (old.kind, old.smoothing, old.cross_fit) == ("woe", 1, True)


def test_filled_values_are_counted_among_the_fitted_rows(tmp_path):
    frame = rows().assign(z=lambda f: f.z.mask(f.index < 10))
    policies = {"m": {"missing": "median"}, "h": {"missing": "level"}, "w": {"missing": "mean"}}
    jl.fit("y ~ log(m) + h + w + z", frame, encodings=policies).save(tmp_path / "model.json")
    model = jl.load(tmp_path / "model.json")
    assert model.statistics.filled == {"m": 56, "h": 43}
    assert "m in 56 rows (median); h in 43 rows" in model.summary()
