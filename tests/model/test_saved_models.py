"""A model of any format version opens whole, and gives what it gave when it was saved."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from jaxlogit.model.model import result_of
from jaxlogit.model.saved.migrations import FORMAT_VERSION

SAVED = Path(__file__).parent.parent / "saved"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_the_samples_of_each_version(version):
    folder = SAVED / f"v{version}"
    rows = pd.read_csv(folder / "rows.csv")
    for name, results in json.loads((folder / "results.json").read_text()).items():
        model, stored = (
            jl.load(folder / f"{name}.json"),
            json.loads((folder / f"{name}.json").read_text()),
        )
        np.testing.assert_allclose(model.predict_proba(rows), results["probabilities"], atol=1e-12)
        assert model.coefficients["df"].isna().all() or version > 1
        table = model.coefficients if version > 1 else model.coefficients.drop(columns="df")
        written = (table.to_csv(index=False), results["coefficients"])
        pd.testing.assert_frame_equal(
            *(pd.read_csv(io.StringIO(text)) for text in written), rtol=1e-10
        )
        assert model.tables.keys() == stored["tables"].keys()
        assert [note.message for note in model.notes] == [
            note["message"] for note in stored["notes"]
        ]
        assert result_of(model).scorer.threshold == stored["threshold"]
        assert "Log-likelihood" in model.summary()
