"""Standard errors by several columns of clusters, against R's `vcovCL`."""

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from jaxlogit.estimation.problem import Problem
from jaxlogit.inference.covariance import sandwich
from tests.app.test_distributed import in_two_processes, needs_namespace, write_config, write_parts
from tests.reference.inference import close
from tests.reference.sampling import DATA, DESIGN, MAIN, R


def by(*columns):
    return {"covariance": "cluster", "cluster": list(columns)}


def clustered(*columns, formula=MAIN, rows=DATA, **keywords):
    return jl.fit(formula, rows, inference=by(*columns), **keywords)


@pytest.mark.parametrize(
    ("name", "columns"), [("two", ["unit", "year"]), ("three", ["unit", "year", "third"])]
)
def test_sums_match_r(name, columns):
    model = clustered(*columns)
    close(model.covariance, R["clusters"][name])
    assert (model.coefficients.df == 8).all()
    assert model.notes[0].kind == "few_clusters"
    assert f"cluster by {' and '.join(columns)}" in model.summary()


def test_a_sum_with_a_negative_eigenvalue_is_repaired(tmp_path):
    assert R["clusters"]["negative"] < 0
    model = clustered("few", "year")
    close(model.covariance, R["clusters"]["repaired"])
    assert "repaired_covariance" in [note.kind for note in model.notes]
    model.save(tmp_path / "model.json")
    pd.testing.assert_frame_equal(jl.load(tmp_path).contrast("x - z"), model.contrast("x - z"))


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [("k ~ x + g", {}), ("y ~ x + z", {"likelihood": "conditional", "group": "set"})],
)
def test_nested_clusters_are_the_outer_ones(formula, keywords):
    both = clustered("unit", "stratum", formula=formula, **keywords)
    close(both.covariance, clustered("stratum", formula=formula, **keywords).covariance)


def test_clusters_of_one_row_take_a_pass_of_their_own(monkeypatch):
    monkeypatch.setattr(sandwich, "_MANY_SINGLE_ROWS", 10)
    close(clustered("unit", "year", "third").covariance, R["clusters"]["three"])


def test_streams_text_and_arrays_agree():
    rows = DATA.assign(year="in " + DATA.year.astype(str))
    streamed = clustered("unit", "year", rows=rows, solver={"memory_limit": 30_000})
    assert streamed.statistics.streamed
    close(streamed.covariance, R["clusters"]["two"])
    X = np.c_[DATA.x, DATA.z, DATA.g == "b", DATA.g == "c"]
    for clusters in ([DATA.unit, rows.year], DATA[["unit", "year"]].to_numpy()):
        model = jl.fit_arrays(X, DATA.y, inference={"covariance": "cluster", "cluster": clusters})
        close(model.covariance, R["clusters"]["two"])


def test_a_dummy_inside_one_cluster_has_no_standard_error():
    model = clustered("unit", "year", formula="y ~ x + I(year == 3)")
    assert model.coefficients.std_error.isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    "keywords",
    [
        {"inference": {"covariance": "HC1"}, "weights": {"column": "few", "kind": "frequency"}},
        {"inference": by("unit", "year")},
        {"inference": {"survey": DESIGN}},
    ],
)
def test_sandwiches_need_nothing_but_cluster_scores(keywords, monkeypatch):
    expected = jl.fit(MAIN, DATA, **keywords).covariance
    monkeypatch.setattr(Problem, "has_plain_scores", False)
    monkeypatch.delattr(sandwich, "row_score_squares")
    close(jl.fit(MAIN, DATA, **keywords).covariance, expected)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"inference": by("unit", "unit")}, "listed twice"),
        ({"inference": by("unit", "one"), "derive": {"one": "0 * x"}}, "'one' has one value"),
        ({"inference": by("unit", "year") | {"covariance": "bootstrap"}}, "of one column"),
        (
            {"inference": by("unit", "year"), "likelihood": "conditional", "group": "set"},
            "'year' varies within a group",
        ),
    ],
)
def test_refusals(keywords, words):
    with pytest.raises(jl.InputError, match=words):
        jl.fit(MAIN, DATA, **keywords)


@needs_namespace
def test_two_processes_number_the_clusters_alike(tmp_path):
    write_parts(tmp_path, DATA)
    config = write_config(tmp_path, "ways", {"inference": by("unit", "year")})
    for _, errors, status in in_two_processes(
        "-m", "jaxlogit", "run", config, "--out", tmp_path / "run"
    ):
        assert status == 0, errors
    close(jl.load(tmp_path / "run").covariance, R["clusters"]["two"])
