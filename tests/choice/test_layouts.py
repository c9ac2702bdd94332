"""Choices as modellers keep them: long or wide, with alternatives that were not on offer."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import yaml

import jaxlogit as jl
from jaxlogit.errors import InputError
from tests.choice.yogurt import (
    BRANDS,
    FITS,
    FORMULA,
    LONG,
    UNEQUAL,
    WIDE,
    assert_is_rs,
    estimates,
    fit_long,
    fit_wide,
)
from tests.conftest import command

OFFERED = {"available": "offered"}


def changed(rows, row, **values):
    rows = rows.copy()
    for name, value in values.items():
        rows.loc[row, name] = value
    return rows


def blanked(rows):
    rows = rows.copy()
    for brand in BRANDS:
        is_off = rows[f"offered.{brand}"] == 0
        for name in ("price", "feat"):
            rows[f"{name}.{brand}"] = rows[f"{name}.{brand}"].mask(is_off)
    return rows


def run(folder, rows, *overrides, file="rows.csv", **config):
    if rows is not None:
        rows.to_csv(folder / file, index=False)
    data = {"path": file, "wide": {"alternative": "brand", **OFFERED}} | config.pop("data", {})
    content = {"data": data, "model": {"formula": FORMULA}, "report": False} | config
    content.setdefault("choice", {"elasticities": []})
    (folder / "config.yaml").write_text(yaml.safe_dump(content))
    return jl.run(folder / "config.yaml", *overrides, out=folder / "run", overwrite=True)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: fit_long(UNEQUAL),
        lambda: fit_long(UNEQUAL, likelihood=None),
        lambda: fit_long(available="offered"),
        lambda: fit_long(LONG.replace({"offered": {1: "yes", 0: "no"}}), available="offered"),
        lambda: fit_wide(wide=OFFERED),
        lambda: fit_wide(blanked(WIDE), wide=OFFERED),
        lambda: fit_wide(blanked(WIDE)),
        lambda: fit_wide(wide=OFFERED, solver={"memory_limit": "1MB"}),
        lambda: fit_wide(WIDE.assign(trip=1), wide=OFFERED, group="trip"),
        lambda: fit_wide(WIDE.assign(choice=WIDE["choice"].str.upper()), wide=OFFERED),
        lambda: fit_wide(
            WIDE.rename(columns=lambda name: "_".join(reversed(name.split(".")))),
            wide=OFFERED | {"pattern": "{alternative}_{variable}"},
        ),
        lambda: fit_wide(
            WIDE.assign(choice=WIDE["choice"].map(BRANDS.index)),
            wide=OFFERED | {"codes": dict(enumerate(BRANDS))},
        ),
        lambda: fit_wide(
            WIDE.assign(**{f"choice.{b}": WIDE["choice"] == b for b in BRANDS}).drop(
                columns="choice"
            ),
            wide=OFFERED,
        ),
    ],
)
def test_every_layout_gives_mlogits_fit(fit):
    model = fit()
    assert_is_rs(model, "unequal")
    errors = model.coefficients["std_error"]
    np.testing.assert_allclose(errors, FITS["unequal"]["std_errors"], rtol=1e-5)
    assert not model.notes


def test_numbered_alternatives_are_levels():
    numbers = {brand: 5 * (place + 1) for place, brand in enumerate(BRANDS)}
    long = fit_long(UNEQUAL.assign(brand=UNEQUAL["brand"].map(numbers)))
    names = {
        f"{v}.{b}": f"{v}{n}" for b, n in numbers.items() for v in ("price", "feat", "offered")
    }
    rows = WIDE.rename(columns=names).assign(choice=WIDE["choice"].map(numbers).astype(float))
    wide = fit_wide(rows, wide=OFFERED | {"pattern": "{variable}{alternative}"})
    for model in (long, wide):
        assert_is_rs(model, "unequal")
        assert model.coefficients["term"][0] == "brand[T.10]"


def test_an_absent_column_takes_its_stated_value():
    rows = WIDE.assign(**{"feat.hiland": 0})
    model = fit_wide(rows.drop(columns="feat.hiland"), wide={"absent": {"feat.hiland": 0}})
    np.testing.assert_allclose(estimates(model), estimates(fit_wide(rows)))


@pytest.mark.parametrize("alternative", ["brand", None])
def test_a_characteristic_has_the_constants_base_alternative(alternative, tmp_path):
    formula = f"{FORMULA} + brand:size"
    model = fit_long(formula=formula, alternative=alternative)
    assert_is_rs(model, "interaction")
    assert list(model.coefficients["term"][5:]) == [f"brand[T.{b}]:size" for b in BRANDS[1:]]
    model.save(tmp_path / "model.json")
    loaded = jl.load(tmp_path / "model.json")
    chances = loaded.predict_proba(LONG[:12])[:, 1]
    np.testing.assert_allclose(chances, FITS["interaction"]["first_trips"], atol=1e-7)


def test_a_model_saved_with_every_level_keeps_its_columns(tmp_path):
    model = fit_long(formula=f"{FORMULA} + brand:size", alternative=None, characteristics=[])
    assert list(model.coefficients["status"][5:]) == ["ok", "ok", "ok", "aliased"]
    model.save(tmp_path / "model.json")
    content = json.loads((tmp_path / "model.json").read_text())
    del content["settings"]["model"]["characteristics"]  # as a file from before the key has it
    (tmp_path / "model.json").write_text(json.dumps(content))
    chances = jl.load(tmp_path / "model.json").predict_proba(LONG[:12])[:, 1]
    np.testing.assert_allclose(chances, FITS["interaction"]["first_trips"], atol=1e-7)


def test_an_attribute_keeps_a_coefficient_for_every_alternative():
    model = fit_long(formula="choice ~ brand + brand:price")
    assert list(model.coefficients["term"][3:]) == [f"brand[{b}]:price" for b in BRANDS]


FAULTY_LONG = [
    (
        changed(LONG, 6, choice=1),
        r"row 7: the situation with trip = '2' has 2 choices, .* rows 5, 7",
    ),
    (changed(LONG, 4, choice=0), "row 5: the situation with trip = '2' has no choice"),
    (changed(LONG, 4, offered=0), "row 5: 'dannon' was chosen, but it was not on offer"),
    (changed(LONG, 5, offered=2), "row 6: 'offered' is '2'"),
]


@pytest.mark.parametrize(("rows", "message"), FAULTY_LONG)
def test_a_faulty_situation_is_refused_with_its_row(rows, message):
    with pytest.raises(InputError, match=message):
        fit_long(rows, available="offered")
    with pytest.raises(InputError, match=message):
        fit_long(rows, available="offered", solver={"memory_limit": "1MB"})
    with pytest.raises(InputError, match=message):
        fit_long(available="offered").evaluate(rows)
    assert fit_long(rows, available="offered", filter="trip != 2").statistics.groups.fitted == 2411


def test_matched_sets_may_have_any_number_of_events():
    rows = changed(changed(LONG[:800], 6, choice=1), 2, choice=0)
    assert fit_long(rows, alternative=None).statistics.groups.dropped == 1


def test_a_situation_goes_with_its_chosen_row():
    """A filter or a missing value is no fault of the data, but does not hide one."""
    kept = LONG[LONG["trip"].isin(LONG.query("choice == 1 and brand != 'hiland'")["trip"])]
    expected = estimates(fit_long(kept.query("brand != 'hiland'")))
    np.testing.assert_allclose(estimates(fit_long(filter="brand != 'hiland'")), expected)
    np.testing.assert_allclose(estimates(fit_wide(filter="brand != 'hiland'")), expected)
    assert fit_long(changed(LONG, 4, price=np.nan)).statistics.groups.fitted == 2411
    with pytest.raises(InputError, match=r"row 5: .* has no choice"):
        fit_long(changed(LONG, 4, choice=0), filter="brand != 'hiland'")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (changed(WIDE, 99, choice="danon"), "rows.csv, row 100: 'choice' is 'danon', which is not"),
        (changed(WIDE, 1, **{"offered.dannon": 0}), "rows.csv, row 2: 'dannon' was chosen, but"),
        (changed(WIDE.astype(object), 7, **{"price.weight": "7,x"}), "row 8.*'price.weight'"),
        (WIDE.assign(choice=WIDE["choice"].map(BRANDS.index)), "row 1: 'choice' is '2'.*`codes`"),
        (WIDE.drop(columns="feat.hiland"), r"no column 'feat.hiland'.*absent: \{feat.hiland: 0\}"),
        (WIDE.rename(columns=lambda name: name.replace(".", "_")), "Correct the `pattern`"),
        (WIDE.assign(**{"price.hiland": "dear"}), "'price.hiland' holds text"),
        (WIDE.query("choice != 'hiland'"), "no row chose 'hiland'"),
        (WIDE.rename(columns=lambda n: n.replace("feat", "feats")), "Did you mean 'feats'"),
        (LONG, "use `model.alternative` instead"),
    ],
)
def test_a_faulty_wide_file_is_refused_in_its_own_terms(rows, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(tmp_path, rows)


def test_wide_files_as_people_save_them(tmp_path):
    text = WIDE.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",")
    (tmp_path / "rows.csv").write_text(f"Yogurt panel\n\n{text}".replace("DANNON", "Dannon"))
    assert_is_rs(run(tmp_path, None, "data.wide.alternatives=" + str(BRANDS)).model, "unequal")
    for number, part in enumerate((WIDE[:1000], WIDE[1000:])):
        part.to_parquet(tmp_path / f"part{number}.parquet")
    streamed = run(tmp_path, None, "solver.memory_limit=1MB", file="part*.parquet").model
    assert streamed.statistics.streamed
    assert_is_rs(streamed, "unequal")


def test_wide_rows_get_one_prediction_each(tmp_path):
    done = run(tmp_path, WIDE)
    expected = np.reshape(FITS["unequal"]["first_trips"], (3, 4))
    new = WIDE[:4].drop(columns="choice").assign(**{"price.average": 1.0})
    new.loc[3, [f"price.{brand}" for brand in BRANDS]] = np.nan
    model = jl.load(done.folder)
    assert list(model.classes) == BRANDS
    np.testing.assert_allclose(model.predict_proba(new)[:3], expected, atol=1e-7)
    assert list(model.predict(new)) == ["dannon", "yoplait", "dannon", None]
    assert list(model.linear_predictors(new)) == [f"eta_{brand}" for brand in BRANDS]
    new.to_csv(tmp_path / "new.csv", index=False)
    result = command("predict", done.folder, tmp_path / "new.csv", "--keep", "price.weight")
    frame = pd.read_csv(io.StringIO(result.stdout))
    assert list(frame) == ["price.weight", "prediction", *(f"p_{brand}" for brand in BRANDS)]
    np.testing.assert_allclose(frame.iloc[:3, 2:], expected, atol=1e-7)
    assert "Left 1 of 4 rows empty" in result.stderr


def test_a_long_row_that_was_not_on_offer_has_no_chance():
    model = fit_long(available="offered")
    chances = model.predict_proba(LONG[:12])[:, 1]
    np.testing.assert_allclose(chances, FITS["unequal"]["first_trips"], atol=1e-7)
    assert list(model.predict(LONG[8:12])) == [1, 0, 0, 0]


def test_ties_in_wide_rows_go_by_lot():
    model = fit_wide(formula="choice ~ feat")
    plain = WIDE.assign(**{f"feat.{brand}": 0 for brand in BRANDS})
    assert pd.Series(model.predict(plain)).value_counts(normalize=True).between(0.2, 0.3).all()


def test_held_out_log_likelihood_and_hit_rate():
    model, test = fit_wide(WIDE[:1800], wide=OFFERED), WIDE[1800:]
    chances, chosen = model.predict_proba(test), test["choice"].map(BRANDS.index).to_numpy()
    metrics = model.evaluate(test)
    assert metrics["log_likelihood"] == pytest.approx(np.log(chances[range(612), chosen]).sum())
    assert metrics["hit_rate"] == pytest.approx((chances.argmax(axis=1) == chosen).mean())


def test_folds_keep_people_whole_and_give_the_files_rows():
    wide = {"alternative": "brand", **OFFERED}
    result = jl.cross_validate(FORMULA, WIDE, folds=2, groups="id", wide=wide)
    chosen = result.predictions.query("outcome == 'True'")
    assert list(chosen["row"]) == list(range(1, 2413))
    assert list(chosen["alternative"]) == list(WIDE["choice"])
    assert (chosen.groupby(WIDE["id"].to_numpy())["fold"].nunique() == 1).all()
    assert result.metrics["log_likelihood"] == pytest.approx(np.log(chosen["p_True"]).sum())
    assert result.folds["log_likelihood"].sum() == pytest.approx(result.metrics["log_likelihood"])


def test_a_saved_model_is_evaluated_on_a_later_wide_file(tmp_path):
    done = run(tmp_path, WIDE, data={"filter": "price > 0 and brand != 'none'"})
    for later in (tmp_path / "rows.csv", WIDE):
        found = jl.evaluate(done.folder, later)
        assert found.metrics["log_likelihood"] == pytest.approx(FITS["unequal"]["log_likelihood"])
        assert not [note for note in found.notes if "not applied" in note]
    with pytest.raises(InputError, match="row 2: 'dannon' was chosen, but"):
        jl.evaluate(done.folder, changed(WIDE, 1, **{"offered.dannon": 0}))


def test_a_wide_file_with_no_header_and_columns_of_true_and_false(tmp_path):
    rows = WIDE.astype({f"feat.{brand}": bool for brand in BRANDS})
    rows.to_csv(tmp_path / "rows.csv", index=False, header=False)
    override = "choice.scenarios={all: {change: {feat: {hiland: true}}}}"
    done = run(tmp_path, None, override, data={"names": list(rows)})
    featured = done.model.predict_proba(rows.assign(**{"feat.hiland": True})).mean(axis=0)
    np.testing.assert_allclose(done.model.shares()["estimate"][4:], featured)
    rows[:3].drop(columns="choice").to_csv(tmp_path / "new.csv", index=False, header=False)
    frame = pd.read_csv(io.StringIO(command("predict", done.folder, tmp_path / "new.csv").stdout))
    chances = frame.iloc[:, 1:].to_numpy().ravel()
    np.testing.assert_allclose(chances, FITS["unequal"]["first_trips"], atol=1e-7)
