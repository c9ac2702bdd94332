"""Scoring a frame of 10 numbers and 6 factors, against a scikit-learn pipeline."""

from functools import partial

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from timing import Row, warm_times
from workloads import FACTOR_LEVELS, with_factors

import jaxlogit as jl


def rows(scale):
    work = with_factors(int(5_000_000 * scale), levels=FACTOR_LEVELS[:6])
    frame, y = work.X[:50_000], work.y[:50_000]
    ours = jl.fit("y ~ .", frame.assign(y=y))
    columns = make_column_transformer(
        (OneHotEncoder(drop="first"), list(work.factors)), remainder=StandardScaler()
    )
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
    theirs = make_pipeline(columns, peer).fit(frame, y)
    np.testing.assert_allclose(ours.predict_proba(frame), theirs.predict_proba(frame), atol=1e-6)
    for name, some in (("5M rows with 6 factors", work.X), ("one row", frame[:1])):
        calls = (partial(model.predict_proba, some) for model in (ours, theirs))
        own, other = warm_times(*calls, rounds=2, seconds=0.4)
        yield Row(f"Scoring {name}", own, "a scikit-learn pipeline", other)
