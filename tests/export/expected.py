"""What `predict` gives, with an empty row wherever it would stop at that row."""

import re

import numpy as np
import pandas as pd

import jaxlogit as jl


def predicted(model, frame):
    """Return the probabilities and the classes."""
    probabilities = np.full((len(frame), len(model.classes)), np.nan)
    classes, rows = np.full(len(frame), None), np.arange(len(frame))
    while True:
        try:
            probabilities[rows] = model.predict_proba(frame.iloc[rows])
        except jl.InputError as error:
            rows = np.delete(rows, int(re.search(r"row (\d+)", str(error))[1]) - 1)
        else:
            classes[rows] = model.predict(frame.iloc[rows])
            return probabilities, [None if name is None else str(name) for name in classes]


def assert_same(scores, expected):
    probabilities, classes = expected
    found = scores.filter(regex="^p_").astype(float).to_numpy()
    np.testing.assert_allclose(found, probabilities, rtol=0, atol=1e-9)
    # Rounding may break a tie either way.
    leads = np.diff(np.sort(probabilities)[:, -2:])[:, 0]
    clear = ~(leads < 1e-9)
    names = np.array([None if pd.isna(name) else name for name in scores["prediction"]], object)
    assert names[clear].tolist() == np.array(classes, object)[clear].tolist()


def check(database, model, frame, types=None):
    """Assert that the database scores `frame` as `predict` does, and return its scores."""
    database.load(frame, types=types)
    scores = database.scores(model)
    assert_same(scores, predicted(model, frame))
    return scores
