"""A scorecard after its fit: monitoring beside optbinning's, and scoring by the exported query."""

import importlib.util
from functools import partial

from scorecard import applicants
from sklearn.linear_model import LogisticRegression
from timing import Row, warm_times

import jaxlogit as jl


def _their_monitoring(X, y, later_X, later_y):
    """Return a call that gives optbinning's stability and back-test. It rescores its training rows."""
    from optbinning import BinningProcess, Scorecard
    from optbinning.scorecard import ScorecardMonitoring

    card = Scorecard(
        BinningProcess(list(X)),
        LogisticRegression(),
        scaling_method="pdo_odds",
        scaling_method_params={"pdo": 20, "odds": 50, "scorecard_points": 600},
    ).fit(X, y, metric_missing="empirical")
    return lambda: ScorecardMonitoring(card, psi_method="quantile").fit(later_X, later_y, X, y)


def _query_row(model, later, size):
    import duckdb

    with duckdb.connect() as database:
        database.from_df(later).create("applicants")
        query = f"CREATE OR REPLACE TABLE scores AS {model.to_sql('applicants', 'duckdb')}"
        (seconds,) = warm_times(partial(database.execute, query), rounds=2)
    return Row(f"The exported card in DuckDB, {size}", seconds)


def rows(scale):
    n_rows = max(int(1_000_000 * scale), 2000)
    (X, y), (later_X, later_y) = applicants(n_rows // 5, 0), applicants(n_rows, 1)
    encodings = {"*": {"kind": "woe", "bins": "optimal"}}
    model = jl.fit("y ~ .", X.assign(y=y), encodings=encodings, scorecard={})
    later, size = later_X.assign(y=later_y), f"{n_rows:,} rows x 40"
    calls, peer = [partial(jl.evaluate, model, later)], ""
    if importlib.util.find_spec("optbinning"):
        calls.append(_their_monitoring(X, y, later_X, later_y))
        peer = "optbinning"
    own, *other = warm_times(*calls, rounds=2)
    yield Row(f"Stability, metrics and back-test of a card, {size}", own, peer, *other)
    yield Row("Writing that card as SQL", *warm_times(partial(model.to_sql, "t", "duckdb")))
    if importlib.util.find_spec("duckdb"):
        yield _query_row(model, later, size)


if __name__ == "__main__":
    import sys

    print(*rows(float(sys.argv[1]) if sys.argv[1:] else 1.0), sep="\n")
