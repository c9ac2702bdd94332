"""Shares, elasticities and consumer surplus, against finite differences and closed forms."""

import re
from dataclasses import dataclass, fields, replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from jaxlogit.errors import InputError
from jaxlogit.likelihoods import Likelihood
from jaxlogit.model.model import Model, result_of
from jaxlogit.scoring.group_scorers import MatchedSetScorer
from tests.choice.yogurt import (
    BRANDS,
    FORMULA,
    LONG,
    NESTS,
    WIDE,
    by_formula,
    estimates,
    fit_long,
    fit_wide,
    jacobian,
)
from tests.conftest import ROOT

SCENARIOS = {"sale": {"change": {"price": {"dannon": "price * 0.8"}}, "without": "hiland"}}
SALE = LONG.assign(
    price=LONG["price"] * np.where(LONG["brand"] == "dannon", 0.8, 1),
    offered=LONG["offered"] * (LONG["brand"] != "hiland"),
)


@pytest.fixture(scope="module", params=["conditional", "nested"])
def model(request):
    nests = {"nests": NESTS} if request.param == "nested" else {}
    robust = {"covariance": "cluster", "cluster": "id"}
    return fit_long(available="offered", inference=robust, **nests)


def assert_delta_method(table, function, model, column="estimate", error="std_error"):
    theta = estimates(model)
    gradients = np.atleast_2d(jacobian(function, theta, 1e-4))
    expected = np.sqrt((gradients @ model.covariance.to_numpy() * gradients).sum(axis=1))
    np.testing.assert_allclose(table[column], function(theta), rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(table[error], expected, rtol=1e-4, atol=1e-9)


def by_differences(shares, rows, variable, changed=BRANDS, step=1e-4):
    """Return the elasticities that a small rise and fall in each brand's value show."""

    def log_shares(brand, sign):
        moves = rows["brand"].isin(np.atleast_1d(brand)) * sign * step
        return np.log(shares(rows.assign(**{variable: rows[variable] * np.exp(moves)})))

    return np.concatenate([(log_shares(b, 1) - log_shares(b, -1)) / (2 * step) for b in changed])


def predicted_shares(model):
    def shares(rows):
        chances = pd.Series(model.predict_proba(rows)[:, 1], rows.index)
        return chances.groupby(rows["brand"]).sum().to_numpy() / rows["trip"].nunique()

    return shares


def test_shares_under_a_scenario(model):
    def shares(theta, rows):
        return by_formula(theta, rows)[0].mean(axis=0)

    table = model.shares(SCENARIOS)
    assert list(table["scenario"]) == ["base"] * 4 + ["sale"] * 4
    assert_delta_method(table, lambda t: np.r_[shares(t, LONG), shares(t, SALE)], model)
    change = lambda t: shares(t, SALE) - shares(t, LONG)  # noqa: E731
    assert_delta_method(table[4:], change, model, "change", "change_std_error")


def test_elasticities_are_finite_differences(model):
    def elasticities(theta):
        return by_differences(lambda rows: by_formula(theta, rows)[0].mean(axis=0), LONG, "price")

    table = model.elasticities()
    assert list(table["changed"]) == list(np.repeat(BRANDS, 4))
    assert list(table["alternative"]) == BRANDS * 4
    assert_delta_method(table, elasticities, model)


def test_surplus_is_the_change_in_the_log_sum(model):
    def surplus(theta):
        return np.mean(by_formula(theta, SALE)[1] - by_formula(theta, LONG)[1]) / -theta[3]

    assert_delta_method(model.consumer_surplus(SCENARIOS, "price"), surplus, model)
    tax = model.consumer_surplus({"tax": {"change": {"price": "price + 2"}}}, "price")
    assert tax["estimate"][0] == pytest.approx(-2)


def test_elasticities_go_through_every_term():
    formula = "choice ~ brand * size + log(cost) + price:size"
    model = fit_long(formula=formula, derive={"cost": "price + 1"})
    expected = by_differences(predicted_shares(model), LONG, "price")
    np.testing.assert_allclose(model.elasticities("price")["estimate"], expected, rtol=1e-6)
    table = model.elasticities("size")
    expected = by_differences(predicted_shares(model), LONG, "size", [BRANDS])
    np.testing.assert_allclose(table["estimate"], expected, rtol=1e-6)
    assert set(table["changed"]) == {"(all)"}
    with pytest.raises(InputError, match="one marginal utility of money"):
        model.consumer_surplus(SCENARIOS, "price")


def test_weights_count_as_copies_and_streaming_changes_nothing():
    rows = WIDE.assign(w=1 + WIDE["id"] % 2)
    weights = {"column": "w", "kind": "frequency"}
    weighted = fit_wide(rows, weights=weights, solver={"memory_limit": "1MB"})
    copied = fit_wide(rows.loc[rows.index.repeat(rows["w"])])
    pd.testing.assert_frame_equal(weighted.shares(SCENARIOS), copied.shares(SCENARIOS))
    pd.testing.assert_frame_equal(weighted.shares(rows=rows), copied.shares())
    pd.testing.assert_frame_equal(weighted.elasticities(), copied.elasticities())


def test_a_chooser_with_one_alternative_is_a_part_of_its_share():
    rows = LONG[(LONG["choice"] == 1) | (LONG["trip"] > 300)]
    observed = rows.groupby("brand")["choice"].sum() / 2412  # constants reproduce these
    np.testing.assert_allclose(fit_long(rows).shares()["estimate"], observed, atol=1e-9)


def test_an_alternative_may_appear_twice_in_a_situation():
    rows = LONG.replace({"brand": {"hiland": "weight"}})
    model = fit_long(rows)
    expected = by_differences(predicted_shares(model), rows, "price", sorted(set(rows["brand"])))
    np.testing.assert_allclose(model.elasticities()["estimate"], expected, rtol=1e-6)


def test_a_likelihood_of_ones_own_has_shares_and_elasticities():
    def own(eta, y, present):
        logs = jax.nn.log_softmax(jnp.where(present, eta[:, 0], -1e30))
        return jnp.where(present & (y == 1), logs, 0.0).sum()

    model = fit_long(likelihood=Likelihood(own, grouped=True, relative=True))
    pd.testing.assert_frame_equal(model.elasticities(), fit_long().elasticities())
    with pytest.raises(InputError, match="not for a likelihood of your own"):
        model.consumer_surplus(SCENARIOS, "price")


def two_kinds(theta, size):
    """Choosers who mind the price more or less, in shares that depend on an estimate."""
    share = 1 / (1 + np.exp(-theta[4] * (size - 2)))
    for own, factor in ((share, np.exp(theta[2])), (1 - share, 0.5)):
        yield own, theta * np.where(np.arange(5) == 3, factor, 1)


@dataclass(frozen=True, eq=False)
class TwoKinds(MatchedSetScorer):
    def components(self, table, estimates):
        for share, vector in two_kinds(estimates[1:], table["id"] % 5):
            yield share, np.r_[0, vector]


def test_a_mixture_is_averaged_and_differentiated_through_its_components():
    plain = fit_long(available="offered", inference={"covariance": "cluster", "cluster": "id"})
    result = result_of(plain)
    scorer = TwoKinds(**{f.name: getattr(result.scorer, f.name) for f in fields(result.scorer)})
    model, size = Model(replace(result, scorer=scorer)), WIDE["size"].to_numpy()

    def shares(theta, rows):
        return sum(share @ by_formula(v, rows)[0] for share, v in two_kinds(theta, size)) / 2412

    def surplus(theta):
        return sum(
            share @ (by_formula(v, SALE)[1] - by_formula(v, LONG)[1]) / -v[3] / 2412
            for share, v in two_kinds(theta, size)
        )

    assert_delta_method(model.shares(SCENARIOS)[4:], lambda t: shares(t, SALE), plain)
    assert_delta_method(model.consumer_surplus(SCENARIOS, "price"), surplus, plain)
    elasticities = lambda t: by_differences(lambda rows: shares(t, rows), LONG, "price")  # noqa: E731
    assert_delta_method(model.elasticities(), elasticities, plain)


def test_a_saved_model_answers_for_rows_that_it_is_given(tmp_path):
    model = fit_wide(choice={"scenarios": SCENARIOS, "price": "price"})
    model.save(tmp_path / "model.json")
    loaded, rows = jl.load(tmp_path / "model.json"), WIDE.drop(columns="choice")
    pd.testing.assert_frame_equal(loaded.shares(), model.shares(SCENARIOS))
    pd.testing.assert_frame_equal(loaded.consumer_surplus(rows=rows), model.consumer_surplus())
    with pytest.raises(InputError, match="Give some as `rows`"):
        loaded.elasticities()
    planned = {"sale": {"change": {"price": {"dannon": "planned"}}, "without": "hiland"}}
    rows["planned"] = rows["price.dannon"] * 0.8
    pd.testing.assert_frame_equal(loaded.shares(planned, rows=rows), model.shares())


def test_a_result_that_is_not_defined_does_not_cost_the_fit():
    model = fit_long(choice={"scenarios": SCENARIOS, "price": "feat"})
    assert "shares" in model.tables
    assert "utility does not fall with 'feat'" in model.notes[0].message


def test_an_aliased_attribute_has_no_elasticity():
    model = fit_long(LONG.assign(twice=2 * LONG["price"]), f"{FORMULA} + twice")
    assert model.elasticities()["estimate"].isna().all()
    with pytest.raises(InputError, match="do not determine"):
        model.shares(SCENARIOS)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"change": {"prise": 1}}, "scenarios.s.change.prise: .* Did you mean 'price'"),
        ({"change": {"price": {"danon": 1}}}, "Did you mean 'dannon'"),
        ({"change": {"price": "other"}}, "no column 'other'"),
        ({"change": {"price": "where(price > 19, None, price)"}}, r"row \d+: .* without a value"),
        ({"change": {"brand": "'dannon'"}}, "Withdraw an alternative with `without`"),
        ({"without": BRANDS}, "row 1: the scenario leaves nothing"),
        ({}, "needs `change`, `without` or both"),
    ],
)
def test_faulty_scenarios(scenario, message):
    with pytest.raises(InputError, match=message):
        fit_long().shares({"s": scenario})
    with pytest.raises(InputError, match=message):
        fit_long(choice={"scenarios": {"s": scenario}})


def test_a_model_without_alternatives_says_what_it_needs():
    with pytest.raises(InputError, match="`alternative: COLUMN`"):
        fit_long(alternative=None).elasticities()
    with pytest.raises(InputError, match=r"Add `model\.alternative`"):
        fit_long(alternative=None, choice={"elasticities": "price"})


def test_the_bundled_config_writes_and_reports_its_tables(tmp_path):
    done = jl.run(ROOT / "configs/yogurt.yaml", out=tmp_path / "run")
    held_out = pd.read_parquet(done.folder / "predictions.parquet").query("split == 'test'")
    model = fit_wide(
        WIDE.drop(index=held_out["row"].unique() - 1),
        inference={"covariance": "cluster", "cluster": "id"},
    )
    written = pd.read_csv(done.folder / "elasticities.csv")
    pd.testing.assert_frame_equal(written, model.elasticities(), rtol=1e-6)
    assert list(pd.read_csv(done.folder / "surplus.csv")["estimate"] > 0) == [True, False]
    report = (done.folder / "report.html").read_text()
    for words in ("Shares", "Elasticities of shares", "consumer surplus", "hit rate", "no hiland"):
        assert words in report
    assert "The report lacks" not in report


def test_the_manuals_page_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    page, names = (ROOT / "docs/choice.md").read_text("utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert f"{names['surplus']['estimate'][0]:.2f} cents" in page
    assert f"{names['elasticities']['estimate'][0]:.2f}" in page
    assert re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0] in (
        (ROOT / "configs/yogurt.yaml").read_text()
    )


def test_imputed_copies_are_pooled_by_rubins_rules():
    copies = [WIDE, WIDE.assign(**{"price.dannon": WIDE["price.dannon"] + WIDE["size"] / 4})]
    stacked = pd.concat([rows.assign(copy=k) for k, rows in enumerate(copies, 1)])
    pooled, fits = fit_wide(stacked, imputation="copy"), list(map(fit_wide, copies))
    for make in (Model.elasticities, lambda model: model.shares(SCENARIOS)):
        table, (first, second) = make(pooled), map(make, fits)
        within = (first["std_error"] ** 2 + second["std_error"] ** 2) / 2
        between = (first["estimate"] - second["estimate"]) ** 2 / 2
        np.testing.assert_allclose(table["estimate"], (first["estimate"] + second["estimate"]) / 2)
        np.testing.assert_allclose(table["std_error"], np.sqrt(within + 1.5 * between), rtol=1e-6)


@pytest.mark.parametrize(
    ("random", "keywords"),
    [
        (" + (0 + price | id)", {"distributions": {"price": "-lognormal"}}),
        ("", {"segments": {"count": 2, "by": "id", "formula": "~ size"}}),
    ],
)
def test_mixed_logit_and_segments_average_over_the_population(random, keywords):
    model = fit_wide(WIDE[:800], FORMULA + random, **keywords)
    strangers = WIDE[:800].assign(id=WIDE["id"] + 1000)

    def shares(factor):
        rows = strangers.assign(**{"price.dannon": strangers["price.dannon"] * factor})
        return model.predict_proba(rows).mean(axis=0)

    np.testing.assert_allclose(model.shares()["estimate"], shares(1), rtol=1e-6)
    table, step = model.elasticities("price"), 1e-4
    expected = np.log(shares(np.exp(step)) / shares(np.exp(-step))) / (2 * step)
    np.testing.assert_allclose(table["estimate"][:4], expected, rtol=1e-5)
    assert (table["std_error"] > 0).all()
