"""One table gives one fit and one set of scores, however it is stored."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import jaxlogit as jl
from jaxlogit.app.predict import predict_file

N_ROWS = 240
FORMULA = "y ~ x + count + C(dose) + g + x:flag + year(day)"
MISSING = ["-99.9"]


def random_table(seed):
    """Each column misses a few values in one stretch of rows, so that its parts differ in type."""
    random = np.random.default_rng(seed)
    x = random.normal(size=N_ROWS).round(3)
    frame = pd.DataFrame(
        {
            "x": x,
            "count": pd.array(random.integers(9, size=N_ROWS), "Int64"),
            "dose": random.choice([0.1, 0.2, 0.3, -99.9], N_ROWS, p=[0.32, 0.32, 0.32, 0.04]),
            "g": random.choice(["north", "NA", "south east"], N_ROWS),
            "flag": pd.array(random.random(N_ROWS) < 0.5, "boolean"),
            "day": pd.Timestamp("2015-01-01")
            + pd.to_timedelta(random.integers(3000, size=N_ROWS), "D"),
            "y": pd.array(x > random.logistic(size=N_ROWS), "boolean"),
        }
    ).astype({"dose": random.choice(["float32", "float64"])})
    for number, name in enumerate(random.permutation(frame.columns)):
        frame.loc[30 * number : 30 * number + 2, name] = None
    return frame


def with_labels(frame):
    """Stata and SPSS have no booleans and no decimals as short as a float32's."""
    codes = frame.astype({"count": float, "flag": float, "y": float, "dose": float})
    labels = {name: {0: "False", 1: "True"} for name in ("flag", "y")}
    return codes.assign(dose=codes.dose.round(1), g=codes.g.fillna("")), labels


def saved_forms(frame, folder):
    """Save the table in each format, and return the paths."""
    frame.to_csv(folder / "pandas.csv", index=False)
    pl.from_pandas(frame).write_csv(folder / "polars.csv")
    frame.to_parquet(folder / "whole.parquet", row_group_size=50)
    frame.to_feather(folder / "whole.feather")
    codes, labels = with_labels(frame)
    frame.assign(dose=codes.dose).to_excel(folder / "whole.xlsx", index=False)
    codes.to_stata(folder / "whole.dta", write_index=False, value_labels=labels)
    pyreadstat.write_sav(codes, str(folder / "whole.sav"), variable_value_labels=labels)
    paths = sorted(folder.iterdir())
    (folder / "parts").mkdir()
    for number, rows in enumerate(np.split(np.arange(N_ROWS), [3, 100, 170])):
        part = frame.iloc[rows].assign(dose=codes.dose) if number % 2 else frame.iloc[rows]
        inferred = {
            name: pa.array(list(values), from_pandas=True) if name != "dose" else pa.array(values)
            for name, values in part.items()
        }
        pq.write_table(pa.table(inferred), folder / "parts" / f"{number}.parquet")
    return [*paths, folder / "parts"]


def fitted(path, *keys):
    config = path.with_name("config.yaml")
    data = {"path": path.name, "missing": MISSING}
    config.write_text(json.dumps({"data": data, "model": {"formula": FORMULA}, "report": False}))
    return jl.run(config, *keys, out=path.with_name("run"), overwrite=True).model


def statsmodels_fit(frame):
    rows = (
        frame[frame.dose > 0].dropna().astype({"y": int, "flag": bool, "count": int, "g": object})
    )
    formula = FORMULA.replace("year(day)", "year")
    return smf.logit(formula, rows.assign(year=rows.day.dt.year - 2019)).fit(disp=False)


@pytest.mark.parametrize("seed", range(3))
def test_one_fit_and_one_set_of_scores(seed, tmp_path):
    frame = random_table(seed)
    paths, frames = saved_forms(frame, tmp_path), [frame, pl.from_pandas(frame), pa.table(frame)]
    models = [jl.fit(FORMULA, rows, missing=MISSING) for rows in frames]
    models += map(fitted, paths)
    models += [fitted(path, "solver.memory_limit=20000") for path in (paths[0], paths[-1])]
    expected, first = statsmodels_fit(frame), models[0]
    scores = first.predict_proba(frame)[:, 1]
    assert_allclose(scores[expected.fittedvalues.index], expected.predict(), rtol=1e-6)

    for model in models:
        assert model.log_likelihood == pytest.approx(expected.llf)
        assert list(model.coefficients.term.str.lower()) == list(
            first.coefficients.term.str.lower()
        )
        assert_allclose(model.coefficients.estimate, first.coefficients.estimate, rtol=1e-6)
        for rows in frames:
            assert_allclose(model.predict_proba(rows)[:, 1], scores, rtol=1e-6)
    for path, model in zip(paths, models[::-1], strict=False):
        model.save(tmp_path / "model.json")
        predict_file(tmp_path / "model.json", path, tmp_path / "scores.parquet", [], False)
        assert_allclose(pd.read_parquet(tmp_path / "scores.parquet").iloc[:, -1], scores, rtol=1e-6)


def test_counts_with_a_top_class_are_a_category_but_ages_are_not(tmp_path):
    random = np.random.default_rng(0)
    children = random.choice(["0", "1", "2", "3+"], N_ROWS)
    age = random.choice([*map(str, range(60, 90)), "90+"], N_ROWS)
    frame = pd.DataFrame({"children": children, "age": age, "y": random.integers(2, size=N_ROWS)})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    config = tmp_path / "config.yaml"
    config.write_text("{data: {path: rows.csv}, model: {formula: y ~ children}, report: false}")
    table = jl.run(config, out=tmp_path / "run").model.coefficients
    expected = smf.logit("y ~ C(children)", frame).fit(disp=False).params
    assert_allclose(table["estimate"], expected, atol=1e-8)
    with pytest.raises(jl.InputError, match=r"90\+"):
        jl.run(config, "model.formula=y ~ age", out=tmp_path / "ages")
