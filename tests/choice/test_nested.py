"""The nested logit, against R's mlogit and its formula."""

import pickle

import numpy as np
import pytest

import jaxlogit as jl
from jaxlogit.errors import ConvergenceError, InputError
from jaxlogit.likelihoods import check_likelihood
from jaxlogit.likelihoods.nested import nested_logit
from tests.choice.yogurt import (
    BRANDS,
    FITS,
    LONG,
    NESTS,
    UNEQUAL,
    assert_is_rs,
    by_formula,
    estimates,
    fit_long,
    jacobian,
)


@pytest.fixture(scope="module")
def model():
    return fit_long(nests=NESTS)


def test_estimates_and_probabilities_are_mlogits(model):
    assert_is_rs(model, "nested")
    assert list(model.coefficients["term"][-2:]) == ["dissimilarity[light]", "dissimilarity[rich]"]
    chances = model.predict_proba(LONG[:12])[:, 1]
    np.testing.assert_allclose(chances, FITS["nested"]["first_trips"], atol=1e-6)
    assert model.coefficients["odds_ratio"].isna().all()
    assert not model.notes


def test_unequal_choice_sets_in_any_order():
    assert_is_rs(fit_long(UNEQUAL.sample(frac=1, random_state=0), nests=NESTS), "nested_unequal")


def test_standard_errors_are_from_the_observed_information(model):
    rows = LONG.assign(offered=1)

    def log_likelihood(theta):
        return np.log(by_formula(theta, rows)[0].ravel()[rows["choice"] == 1]).sum()

    hessian = jacobian(lambda theta: jacobian(log_likelihood, theta, 1e-4), estimates(model), 1e-4)
    expected = np.sqrt(np.linalg.inv(-hessian).diagonal())
    np.testing.assert_allclose(model.coefficients["std_error"], expected, rtol=1e-4)


def test_the_null_model_has_equal_shares(model):
    assert model.statistics.null_log_likelihood == pytest.approx(-2412 * np.log(4))
    assert model.statistics.df_model == 7


def test_a_situation_may_lack_a_whole_nest(model):
    chances = model.predict_proba(LONG[:4].query("brand in ['dannon', 'yoplait']"))[:, 1]
    expected, _ = by_formula(estimates(model), LONG[:4].assign(offered=[1, 0, 0, 1]))
    np.testing.assert_allclose(chances, expected[0, [0, 3]])


def test_a_saved_model_keeps_its_nests(model, tmp_path):
    model.save(tmp_path / "model.json")
    for restored in (jl.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(restored.predict_proba(LONG), model.predict_proba(LONG))
        assert "light: hiland, weight" in restored.summary()
        assert "d = 0.6908 in rich" in restored.equations()


def test_a_dissimilarity_above_one_gets_a_note_whose_advice_works():
    nests = {"a": ["dannon", "weight"], "b": ["hiland", "yoplait"]}
    free = fit_long(nests=nests)
    table = free.coefficients.set_index("term")["estimate"].filter(like="dissimilarity")
    noted = [note.terms[0] for note in free.notes if note.kind == "dissimilarity"]
    assert noted == list(table.index[table > 1]) != []
    bounded = fit_long(nests=nests, bounds={term: {"max": 1} for term in table.index})
    assert estimates(bounded)[-2:].max() == pytest.approx(1)
    assert "dissimilarity" not in [note.kind for note in bounded.notes]


def test_dissimilarities_of_one_give_the_conditional_logit():
    held = {f"dissimilarity[{name}]": {"min": 1, "max": 1} for name in NESTS}
    model = fit_long(UNEQUAL, nests=NESTS | {"alone": []}, bounds=held)
    np.testing.assert_allclose(estimates(model)[:5], FITS["unequal"]["estimates"], rtol=1e-6)


def test_it_conforms_as_a_users_likelihood_must():
    assert check_likelihood(nested_logit(["a", "b"])) is None


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"nests": {"a": ["danon", "weight"]}}, "model.nests.a: .* Did you mean 'dannon'"),
        ({"nests": {"a": BRANDS}}, "holds every alternative"),
        ({"nests": {"a": BRANDS[:2], "b": BRANDS[1:3]}}, "'hiland' is in the nest 'a' already"),
        ({"nests": {"a": ["dannon"]}}, "a nest of two or more"),
        ({"likelihood": "nested"}, "a nest of two or more"),
        ({"nests": NESTS, "likelihood": "conditional"}, "for `likelihood: nested`"),
        ({"nests": NESTS, "alternative": None}, "Add `alternative: COLUMN`"),
        ({"likelihood": "logit", "group": None}, "model.alternative: this key does not apply"),
    ],
)
def test_faulty_settings(keywords, message):
    with pytest.raises(InputError, match=message):
        fit_long(LONG[:400], **keywords)


def test_the_likelihood_ratio_test_against_the_conditional_logit():
    test = fit_long(UNEQUAL, nests=NESTS).nested_test(fit_long(UNEQUAL))
    rise = FITS["nested_unequal"]["log_likelihood"] - FITS["unequal"]["log_likelihood"]
    assert (test.df, test.statistic) == (2, pytest.approx(2 * rise, abs=1e-5))


def test_a_dissimilarity_that_runs_to_zero_is_named():
    """Nobody buys Hiland, so the choice in its nest is certain."""
    rows = LONG[~LONG["trip"].isin(LONG.query("choice == 1 and brand == 'hiland'")["trip"])]
    with pytest.raises(ConvergenceError, match=r"ended at dissimilarity\[light\] = .* has left"):
        fit_long(rows, nests=NESTS)
