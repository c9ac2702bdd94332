"""Every kind of likelihood with every feature, against the built-in likelihood that it equals."""

import copy
import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from jaxlogit.tables import table
from tests import simulate
from tests.app.test_distributed import in_two_processes, needs_namespace
from tests.likelihoods import kinds

ROWS = simulate.frame(600).assign(
    tier=simulate.frame(600, 3)["y"],
    set=np.arange(600) // 4,
    site=np.arange(600) // 20,
    chosen=lambda d: (d.x + np.random.default_rng(2).gumbel(size=600)).groupby(d.set).rank() == 4,
    events=lambda d: d.y * d.w // 2,
)
SETS = {"group": "set"}
# For each kind: the keys that both fits share, those of the user's, and those of the built-in.
KINDS = {
    "binary": ({}, {}, {}),
    "counts": ({"formula": "events ~ x + g", "trials": "w"}, {}, {}),
    "column": ({}, {"columns": ["v"]}, {"offset": "v"}),
    "two_predictors": ({}, {"predictors": {"more": "~ 0 + z"}}, {"formula": "y ~ x + g + z"}),
    "classes": ({"formula": "tier ~ x + g", "baseline": 1}, {}, {}),
    "ordered": ({"formula": "tier ~ x + g"}, {}, {"likelihood": "ordinal"}),
    "numeric": ({}, {}, {}),
    "grouped": ({}, SETS | {"columns": ["v"]}, {"offset": "v"}),
    "grouped_classes": ({"formula": "tier ~ x + g"}, SETS, {}),
    "grouped_numeric": ({}, SETS, {}),
    "matched": (SETS | {"formula": "chosen ~ x + g"}, {}, {"likelihood": "conditional"}),
}
CLUSTERED = {"covariance": "cluster", "cluster": "site"}
every_kind = pytest.mark.parametrize("kind", KINDS)


def own_keys(kind):
    shared, own, _ = KINDS[kind]
    source = f"{kinds.__name__}:{'binary' if kind == 'counts' else kind}"
    return {"formula": "y ~ x + g", "likelihood": source} | shared | own


@cache
def fits(kind):
    shared, _, built_in = KINDS[kind]
    both = own_keys(kind), {"formula": "y ~ x + g"} | shared | built_in
    return [jl.fit(frame=ROWS, inference=CLUSTERED, **keys) for keys in both]


def figures(model):
    """Return estimates and standard errors in an order that does not depend on their names."""
    return model.coefficients.sort_values("estimate")[["estimate", "std_error", "p_value"]]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


def scores(model):
    return model.predict_proba(ROWS) if len(model.classes) else model.linear_predictors(ROWS)


@every_kind
def test_estimates_standard_errors_and_tests(kind):
    own, built_in = fits(kind)
    close(figures(own), figures(built_in))
    close(own.log_likelihood, built_in.log_likelihood)
    close(own.term_tests().p_value, built_in.term_tests().p_value)
    assert own.summary() and "total" not in own.equations()


@every_kind
def test_predictions_and_metrics(kind, monkeypatch):
    own, built_in = fits(kind)
    close(scores(own), scores(built_in) if len(own.classes) else built_in.linear_predictors(ROWS))
    monkeypatch.setattr(table, "SLICE_ROWS", 101)  # which would cut groups
    found, expected = own.evaluate(ROWS), built_in.evaluate(ROWS)
    for name in ("log_loss", "auc") if len(own.classes) else ("log_loss",):
        close(found[name], expected[name])


@every_kind
def test_effects_and_intervals_or_the_reason_why_not(kind):
    own, built_in = fits(kind)
    for method, arguments in (("effects", ()), ("predict_interval", (ROWS[:9],))):
        if kind == "matched" or not len(own.classes):
            with pytest.raises(jl.InputError, match=r"apart from its group|lists no classes"):
                getattr(own, method)(*arguments)
            continue
        tables = (getattr(model, method)(*arguments) for model in (own, built_in))
        close(*(table[["estimate", "std_error"]] for table in tables))


@every_kind
def test_saving_pickling_and_copying(kind, tmp_path):
    for model in fits(kind):
        for again in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
            again.save(tmp_path / "model.json")
        loaded = jl.load(tmp_path / "model.json", trust_code=True)
        pickle.loads(pickle.dumps(loaded)).save(tmp_path / "again.json")
        loaded = jl.load(tmp_path / "again.json", trust_code=True)
        assert loaded.summary() == model.summary()
        close(scores(loaded), scores(model))


@every_kind
def test_streaming(kind):
    keys = own_keys(kind) | {"inference": CLUSTERED, "solver": {"memory_limit": "40kB"}}
    streamed = jl.fit(frame=ROWS, **keys)
    assert streamed.statistics.streamed
    close(figures(streamed), figures(fits(kind)[1]))


@needs_namespace
def test_two_processes(tmp_path):
    ROWS[:280].to_csv(tmp_path / "a.csv", index=False)
    ROWS[280:].to_csv(tmp_path / "b.csv", index=False)
    for kind in KINDS:
        config = {"data": {"path": "*.csv"}, "model": own_keys(kind), "inference": CLUSTERED}
        config |= {"solver": {"distributed": True}, "report": False}
        (tmp_path / f"{kind}.yaml").write_text(json.dumps(config))
    script = (
        "import sys, jaxlogit\nfor name in sys.argv[1:]: jaxlogit.run(name + '.yaml', out=name)"
    )
    for _, stderr, status in in_two_processes("-c", script, *(tmp_path / kind for kind in KINDS)):
        assert status == 0, stderr
    for kind in KINDS:
        found, expected = jl.load(tmp_path / kind, trust_code=True), fits(kind)[0]
        close(figures(found), figures(expected))
        close(found.statistics.null_log_likelihood, expected.statistics.null_log_likelihood)
        predictions = pd.read_parquet(tmp_path / kind / "predictions.parquet")
        assert predictions.row.tolist() == list(range(1, len(ROWS) + 1))
