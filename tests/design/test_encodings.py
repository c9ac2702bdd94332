"""Encodings against the same columns made by hand, by pandas or by R."""

import io
import json
import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jaxlogit as jl
from jaxlogit.api.fitting import prepare_frame, settings_from_keywords
from jaxlogit.design.binning import quantiles
from jaxlogit.model.model import Model
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.training.training import learn_training
from jaxlogit.validation.study import run_study
from tests.conftest import command


def rows(n_rows=400, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.lognormal(size=n_rows), random.normal(size=n_rows)
    g = random.choice(list("abcde"), n_rows, p=[0.4, 0.3, 0.24, 0.03, 0.03])
    y = (random.random(n_rows) < expit(np.log(x) + (g == "b") - 0.5)).astype(int)
    frame = pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "w": random.integers(1, 4, n_rows)})
    return frame.assign(m=frame.x.mask(frame.index % 7 == 0), h=frame.g.mask(frame.index % 9 == 0))


def training(formula, frame, encodings, size=10**6, split=None, **keywords):
    settings = settings_from_keywords(formula, keywords, encodings=encodings, split=split)
    prepared = prepare_frame(settings, frame)
    return learn_training(
        replace(prepared, batches=Batches(list(prepared.batches[0].slices(size))))
    )


def columns(learned, fitting=False):
    """Return the design of the training rows, without its constant."""
    encoder, scope = learned.encoder, Scope(learned.batches[0])
    design = encoder.training_design(scope) if fitting else encoder.design(scope)
    return pd.DataFrame(design.times(np.eye(design.width)), columns=encoder.names).iloc[:, 1:]


def encoded(formula, frame, encodings, **keywords):
    return columns(training(formula, frame, encodings, **keywords))


def test_standardize():
    frame = rows().assign(x=lambda f: f.x + 1e9)
    got = encoded("y ~ x", frame, {"x": {"kind": "standardize"}})
    expected = (frame.x - frame.x.mean()) / frame.x.std()
    np.testing.assert_allclose(got["x[standardized]"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("keys", "at", "from_r"),
    [
        # predict(splines::ns(x, df = 3), at)
        (
            {"df": 3},
            [-3, 1, 5, 12, 20, 26],
            [
                [0.373544197, -0.8932578624, 0.5197136654],
                [0.0, 0.0, 0.0],
                [-0.1121013677, 0.6137863455, -0.3566070051],
                [0.4682604104, 0.375023484, 0.0102630165],
                [-0.1607688947, 0.3844473569, 0.7763215378],
                [-0.8449104412, 0.4552206204, 1.3896898209],
            ],
        ),
        # predict(splines::ns(x, knots = c(3, 9), Boundary.knots = c(2, 16)), at)
        (
            {"knots": [3, 9], "boundary": [2, 16]},
            [0, 5, 18],
            [
                [0.2095551674, -0.5987290497, 0.3891738823],
                [-0.0241073749, 0.5483579181, -0.3513044416],
                [-0.4676375405, 0.4789644013, 0.9886731392],
            ],
        ),
    ],
)
def test_splines_are_those_of_r_and_can_be_differentiated(keys, at, from_r):
    frame = pd.DataFrame({"x": [1, 2, 2.5, 4, 7, 8, 8.5, 11, 15, 20], "y": [0, 1] * 5})
    spline = training("y ~ x", frame, {"x": {"kind": "spline", **keys}}).encoder.encodings["x"]
    at = np.array(at, float)
    np.testing.assert_allclose(np.transpose(spline.columns(at)), from_r, atol=1e-9)
    with jax.enable_x64():
        slopes = jax.jvp(lambda x: spline.columns(x, jnp), (at,), (np.ones(len(at)),))[1]
    differences = np.subtract(spline.columns(at + 1e-6), spline.columns(at - 1e-6)) / 2e-6
    np.testing.assert_allclose(slopes, differences, atol=1e-8)


def test_bins_are_those_of_pandas_in_order_with_missing_last():
    frame = rows()
    got = encoded("y ~ m", frame, {"m": {"kind": "bins", "bins": 4, "missing": "level"}})
    expected = pd.get_dummies(pd.qcut(frame.m, 4), dummy_na=True, drop_first=True)
    np.testing.assert_array_equal(got, expected)
    got = encoded("y ~ w", frame, {"w": {"kind": "bins", "edges": [1, 2.5]}})
    assert list(got) == ["w[T.(1, 2.5]]", "w[T.(2.5, inf)]"]
    np.testing.assert_array_equal(got, np.column_stack([frame.w == 2, frame.w == 3]))


def test_tied_quantiles_leave_no_bin_empty():
    frame = rows().assign(x=lambda f: (f.index > 5) * 1.0)
    assert list(encoded("y ~ x", frame, {"x": {"kind": "bins"}}).sum()) == [394]
    assert len(encoded("y ~ w", frame, {"w": {"kind": "bins"}}).columns) == 2


def test_rare_and_unseen_levels_pool():
    frame, encodings = rows(), {"h": {"min_count": 20, "missing": "level"}}
    got = encoded("y ~ h", frame, encodings)
    assert list(got) == ["h[T.b]", "h[T.c]", "h[T.(other)]", "h[T.(missing)]"]
    np.testing.assert_array_equal(got["h[T.(other)]"], frame.h.isin(["d", "e"]))
    new = pd.DataFrame({"h": ["d", "new", None]})
    rates = [frame.y[frame.h.isin(["d", "e"])].mean()] * 2 + [frame.y[frame.h.isna()].mean()]
    np.testing.assert_allclose(
        jl.fit("y ~ h", frame, encodings=encodings).predict_proba(new)[:, 1], rates
    )
    strict = jl.fit("y ~ h", frame, encodings={"h": encodings["h"] | {"unseen": "error"}})
    with pytest.raises(
        jl.InputError, match="row 2: 'h' has a level that training did not see: 'new'"
    ):
        strict.predict_proba(new)


def test_pooled_numbers_match_by_value():
    frame = rows().assign(
        k=lambda f: f.g.map({"a": "1", "b": "2.50", "c": "10", "d": "4", "e": "5"})
    )
    model = jl.fit("y ~ k", frame, encodings={"k": {"min_count": 20, "reference": "2.5"}})
    assert list(model.coefficients.term)[1:] == ["k[T.1]", "k[T.10]", "k[T.(other)]"]
    as_numbers = frame.assign(k=frame.k.astype(float))
    np.testing.assert_array_equal(model.predict_proba(as_numbers), model.predict_proba(frame))


@pytest.mark.parametrize("policy", ["mean", "median", "indicator"])
def test_fills_reach_inside_functions_interactions_and_derived_columns(policy):
    frame, formula = rows().assign(m=lambda f: f.m + 3), "y ~ log(m - 2) + m:z + r"
    keywords = {"derive": {"r": "m * m"}}
    got = encoded(formula, frame, {"m": {"missing": policy}}, **keywords)
    fill = frame.m.mean() if policy == "mean" else frame.m.median()
    expected = encoded(formula, frame.fillna({"m": fill}), {}, **keywords)
    if policy == "indicator":
        expected.insert(2, "isnull(m)", frame.m.isna() * 1.0)
    pd.testing.assert_frame_equal(got, expected)


def test_a_fill_spares_only_its_own_column():
    frame = rows().assign(z=lambda f: f.z.mask(f.index % 5 == 0))
    model = jl.fit("y ~ I(m * z) + isnull(m)", frame, encodings={"m": {"missing": "median"}})
    assert model.statistics.dropped.by_column == {"z": 80}
    assert set(model.coefficients.status) == {"ok"}
    np.testing.assert_array_equal(np.isnan(model.predict_proba(frame)[:, 1]), frame.z.isna())
    alone = model.predict_proba(pd.DataFrame({"m": [None], "z": [frame.z[7]]}))
    np.testing.assert_allclose(alone[0], model.predict_proba(frame)[7])


@pytest.mark.parametrize("name", ["log(m)", "r"])
def test_an_expression_or_a_derived_column_takes_a_policy(name):
    frame, keywords = rows(), {"derive": {"r": "log(m)"}}
    got = encoded(f"y ~ {name}", frame, {name: {"missing": "indicator"}}, **keywords)
    np.testing.assert_allclose(got[name], np.log(frame.m).fillna(np.log(frame.m).median()))
    np.testing.assert_array_equal(got[f"isnull({name})"], frame.m.isna())


def test_an_indicator_is_left_out_where_it_would_say_nothing():
    got = encoded("y ~ x + h", rows(), {name: {"missing": "indicator"} for name in "xh"})
    assert list(got) == ["x", *(f"h[T.{level}]" for level in [*"bcde", "(missing)"])]


def test_the_error_policy_stops_training_and_scoring():
    frame, encodings = rows(), {"m": {"missing": "error"}}
    with pytest.raises(
        jl.InputError, match=r"encodings\.m\.missing: the table, row 1: 'm' is missing"
    ):
        jl.fit("y ~ log(m)", frame, encodings=encodings)
    with pytest.raises(jl.InputError, match="58 rows"):
        jl.fit("y ~ m", frame.dropna(), encodings=encodings).predict_proba(frame)


def smoothed(frame, kind, smoothing):
    rate, by_level = frame.y.mean(), frame.groupby("g").y
    share = (by_level.sum() + smoothing * rate) / (by_level.size() + smoothing)
    return share if kind == "target" else np.log(share / (1 - share) * (1 - rate) / rate)


@pytest.mark.parametrize("kind", ["woe", "target"])
def test_supervised_scores_and_their_cross_fitting(kind):
    frame = rows()
    learned = training("y ~ g", frame, {"g": {"kind": kind, "smoothing": 3, "cross_fit": True}})
    np.testing.assert_allclose(
        columns(learned)[f"g[{kind}]"], frame.g.map(smoothed(frame, kind, 3))
    )
    parts = learned.encoder._cross_fitted.parts(learned.batches[0])
    fitted = columns(learned, fitting=True)[f"g[{kind}]"]
    for part in range(5):
        expected = frame.g[parts == part].map(smoothed(frame[parts != part], kind, 3))
        np.testing.assert_allclose(fitted[parts == part], expected)


def test_cross_fitting_uses_no_later_row_and_none_of_the_same_group():
    frame, encodings = rows().assign(t=np.arange(400)), {"g": {"kind": "woe", "cross_fit": True}}
    split = {"kind": "time", "column": "t"}
    before, after = (
        columns(training("y ~ g", f, encodings, split=split), fitting=True)
        for f in (frame, frame.assign(y=frame.y.where(frame.t < 200, 1 - frame.y)))
    )
    np.testing.assert_allclose(before[:201], after[:201], atol=1e-12)
    assert not np.allclose(before, after)
    own = training("y ~ g", frame, encodings, split={"kind": "holdout", "group": "g"})
    np.testing.assert_allclose(columns(own, fitting=True), 0, atol=1e-12)


def test_an_identifier_gains_nothing_by_its_target_and_has_no_p_value():
    frame = rows().assign(key=np.arange(400) // 2)
    table = jl.fit("y ~ key + z", frame, encodings={"key": {"kind": "target"}}).coefficients
    key = table.set_index("term").loc["key[target]"]
    assert abs(key.estimate) < 3 * key.std_error
    assert list(table.p_value.isna()) == [False, True, False]


def test_supervised_scores_of_trials_and_of_several_classes():
    frame, encodings = (
        rows().assign(y=lambda f: f.y * (f.w - 1)),
        {"g": {"kind": "woe", "smoothing": 1}},
    )
    single = frame.loc[frame.index.repeat(frame.w)]
    single = single.assign(y=(single.groupby(level=0).cumcount() < single.y) * 1)
    got = encoded("y ~ g", frame, encodings, trials="w")
    np.testing.assert_allclose(got["g[woe]"], frame.g.map(smoothed(single, "woe", 1)))
    got = encoded("w ~ g", frame, {"g": {"kind": "target"}})
    assert list(got) == ["g[target 2]", "g[target 3]"]
    expected = smoothed(frame.assign(y=frame.w == 3), "target", 20)
    np.testing.assert_allclose(got["g[target 3]"], frame.g.map(expected))


EVERYTHING = {
    "x": {"kind": "spline", "df": 3},
    "z": {"kind": "standardize"},
    "m": {"missing": "indicator"},
    "h": {"min_count": 30, "missing": "level"},
    "g": {"kind": "target"},
    "u": {"kind": "bins", "bins": 3, "missing": "mean"},
    "v": {"kind": "woe", "bins": 4, "missing": "level"},
}
FORMULA = "y ~ x + z + log(m) + h + g + u + v"


def wide_rows(seed=0):
    other = rows(seed=seed + 100)
    return rows(seed=seed).assign(u=other.m, v=other.z.mask(other.index % 11 == 0), h=other.h)


def state(encoder):
    """Return what was learned as one flat record, so that numbers compare within rounding."""
    saved = {name: e.model_dump() for name, e in encoder.encodings.items()}
    text = json.dumps(saved)
    return json.loads(
        text, parse_float=lambda number: pytest.approx(float(number), rel=1e-10)
    ), saved


def test_frequency_weights_equal_repeated_rows():
    frame = wide_rows()
    weighted = training(FORMULA, frame, EVERYTHING, weights={"column": "w", "kind": "frequency"})
    repeated = training(FORMULA, frame.loc[frame.index.repeat(frame.w)], EVERYTHING)
    assert state(weighted.encoder)[1] == state(repeated.encoder)[0]


def test_the_scale_of_sampling_weights_does_not_matter():
    weights = {"column": "w", "kind": "sampling"}
    frames = (wide_rows().assign(w=lambda f, s=scale: f.w * s) for scale in (1, 1e-3))
    pd.testing.assert_frame_equal(
        *(encoded(FORMULA, f, EVERYTHING, weights=weights) for f in frames)
    )


def test_batches_and_bounded_memory_change_nothing(monkeypatch):
    whole = training(FORMULA, wide_rows(), EVERYTHING)
    monkeypatch.setattr(quantiles, "MOST_SORTED", 10)
    parted = training(FORMULA, wide_rows(), EVERYTHING, size=37)
    assert state(parted.encoder)[1] == state(whole.encoder)[0]
    pd.testing.assert_frame_equal(
        columns(replace(parted, batches=whole.batches), True), columns(whole, True)
    )


def test_changing_the_test_rows_changes_no_fitted_state(tmp_path):
    frame, split = wide_rows(), {"kind": "rule", "test": "row_number() > 300"}
    other = pd.concat([frame[:300], wide_rows(seed=5)[300:].assign(g="new", z=1e3)])
    settings = settings_from_keywords(
        FORMULA, {}, encodings=EVERYTHING, split=split, evaluation={"threshold": "f1"}
    )
    saved = []
    for rows_ in (frame, other):
        study = run_study(prepare_frame(settings, rows_), None)
        Model(study.result).save(tmp_path / "model.json")
        saved.append(json.loads((tmp_path / "model.json").read_text()))
    assert saved[0] == saved[1]
    assert study.metrics["test"]["unseen_levels"] == {"g": 100}


@pytest.fixture(scope="module")
def model():
    return jl.fit(FORMULA, wide_rows(), encodings=EVERYTHING)


def test_a_saved_or_pickled_model_scores_alike(model, tmp_path):
    new, path = wide_rows(seed=1), tmp_path / "model.json"
    expected = model.predict_proba(new)
    assert np.isfinite(expected).all()
    model.save(path)
    for copy in (jl.load(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(new), expected)
    np.testing.assert_allclose(model.predict_proba(new[:1]), expected[:1])


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("x", {"knots": [3, 2, 1, 0]}),
        ("z", {"scale": 0}),
        ("h", {"reference": 9}),
        ("h", {"weights": [1]}),
        ("g", {"scores": [[0.5]]}),
        ("u", {"edges": [0.1, 0.2]}),
    ],
)
def test_a_damaged_encoding_is_refused(model, tmp_path, name, damage):
    model.save(path := tmp_path / "model.json")
    content = json.loads(path.read_text())
    content["encodings"][name] |= damage
    path.write_text(json.dumps(content))
    with pytest.raises(jl.InputError, match="is damaged"):
        jl.load(path)


@pytest.mark.parametrize(
    ("formula", "encodings", "message"),
    [
        ("y ~ x", {"x": {"df": 3}}, "x.df: this key applies only with `kind:` spline"),
        ("y ~ x", {"x": {"kind": "bins", "bins": 3, "edges": [1]}}, "not both"),
        ("y ~ x", {"x": {"kind": "bins", "edges": [2, 1]}}, "rising order"),
        ("y ~ x", {"x": {"kind": "spline", "knots": [-5]}}, "x.knots: each knot must lie between"),
        ("y ~ x", {"x": {"missing": "level"}}, "is a number, which has no levels"),
        ("y ~ x", {"x": {"unseen": "average"}}, "no value is unseen"),
        ("y ~ g", {"g": {"missing": "mean"}}, "has no mean"),
        ("y ~ g", {"g": {"kind": "spline"}}, "needs numbers"),
        ("y ~ g", {"g": {"min_count": 20, "reference": "d"}}, "so it is pooled"),
        ("y ~ log(x)", {"x": {"kind": "spline"}}, r"Encode 'log\(x\)' under that name"),
        ("y ~ none", {"none": {"missing": "mean"}}, "missing in every training row"),
    ],
)
def test_faults(formula, encodings, message):
    with pytest.raises(jl.InputError, match=message):
        training(formula, rows().assign(none=np.nan), encodings)


def test_effects_pass_through_splines_and_fills():
    frame = wide_rows()
    model = jl.fit(FORMULA, frame, encodings=EVERYTHING)
    effects = model.effects()
    assert set(effects.variable) == set(EVERYTHING)
    for name in ("x", "z", "m"):
        up, down = (
            model.predict_proba(frame.assign(**{name: frame[name] + step}))[:, 1]
            for step in (1e-6, -1e-6)
        )
        (got,) = effects.estimate[effects.variable == name]
        assert got == pytest.approx((up - down).mean() / 2e-6, rel=1e-5)


def test_the_command_line_fits_and_scores_every_encoding(model, tmp_path):
    wide_rows().to_csv(tmp_path / "rows.csv", index=False)
    config = {"data": {"path": "rows.csv"}, "model": {"formula": FORMULA}, "encodings": EVERYTHING}
    (tmp_path / "study.yaml").write_text(json.dumps(config | {"report": False}))
    done = command("run", tmp_path / "study.yaml", "--out", tmp_path / "run")
    assert done.returncode == 0, done.stderr
    scored = command("predict", tmp_path / "run", tmp_path / "rows.csv")
    got = pd.read_csv(io.StringIO(scored.stdout)).p_1
    np.testing.assert_allclose(got, model.predict_proba(wide_rows())[:, 1], atol=1e-9)
