"""Conditional logit, against sums over every way to choose a group's events."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import comb, logsumexp

import jaxlogit as jl
from jaxlogit.api.fitting import prepare_frame, settings_from_keywords
from jaxlogit.model.model import result_of
from jaxlogit.model.new_rows import rows_to_evaluate, rows_to_score
from jaxlogit.tables.batches import Batches
from jaxlogit.training.groups import codes_of, with_whole_groups


def matched(n_groups=60, seed=0):
    """Groups of 2 to 4 with any number of events, their rows shuffled."""
    random = np.random.default_rng(seed)
    group = np.repeat(np.arange(n_groups), random.integers(2, 5, n_groups))
    x, z = random.normal(size=(2, len(group)))
    y = x - z / 2 + random.normal(size=n_groups)[group] > random.logistic(size=len(group))
    frame = pd.DataFrame({"y": y.astype(int), "x": x, "z": z, "set": group, "w": 1 + group % 3})
    return frame.sample(frac=1, random_state=seed).reset_index(drop=True)


def fit(frame, formula="y ~ x + z", **keywords):
    return jl.fit(formula, frame, likelihood="conditional", group="set", **keywords)


def enumerated(frame, beta):
    """Return the log-likelihood, and each row's chance of being among its group's events."""
    total, chances = 0.0, pd.Series(0.0, frame.index)
    for _, rows in frame.groupby("set"):
        eta = rows[["x", "z"]].to_numpy() @ beta
        ways = [list(way) for way in combinations(range(len(rows)), rows["y"].sum())]
        scores = np.array([eta[way].sum() for way in ways])
        total += eta @ rows["y"] - logsumexp(scores)
        for way, score in zip(ways, scores, strict=True):
            chances[rows.index[way]] += np.exp(score - logsumexp(scores))
    return total, chances.to_numpy()


def test_the_fit_maximises_the_exact_likelihood_and_counts_the_dropped_groups():
    frame = matched()
    model = fit(frame)
    beta = model.coefficients["estimate"].to_numpy()
    total, chances = enumerated(frame, beta)
    assert model.log_likelihood == pytest.approx(total, rel=1e-10)
    np.testing.assert_allclose((frame["y"] - chances) @ frame[["x", "z"]], 0, atol=1e-8)
    sets = frame.groupby("set")["y"].agg(["size", "sum"])
    alike = (sets["sum"] == 0) | (sets["sum"] == sets["size"])
    statistics = model.statistics
    assert statistics.groups.dropped == alike.sum() > 0
    assert statistics.n_rows == sets["size"][~alike].sum()
    assert statistics.null_log_likelihood == pytest.approx(
        -np.log(comb(sets["size"], sets["sum"])).sum()
    )
    assert f"{alike.sum()} groups" in model.summary()


def test_probabilities_are_within_groups(tmp_path):
    frame = matched()
    fit(frame).save(tmp_path / "model.json")
    model = jl.load(tmp_path / "model.json")
    beta = model.coefficients["estimate"].to_numpy()
    new = frame.drop(columns="y").assign(x=frame["x"].mask(frame.index == 3))
    odds = np.exp(new[["x", "z"]] @ beta)
    shares = odds / odds.groupby(new["set"]).transform("sum")
    np.testing.assert_allclose(model.predict_proba(new)[:, 1], shares, rtol=1e-9)

    scorer = result_of(model).scorer
    table = rows_to_evaluate(scorer, frame)[0]
    given = scorer.scored(table)[0].probabilities
    total, chances = enumerated(frame, beta)
    np.testing.assert_allclose(given[:, 1], chances, atol=1e-12)
    assert scorer.log_probabilities(table).sum() == pytest.approx(total)
    called = pd.Series(scorer.predicted(table, given)).groupby(frame["set"]).sum()
    assert (called == frame.groupby("set")["y"].sum()).all()


def test_weights_equal_repeated_groups():
    frame = matched()
    repeated = pd.concat(frame[frame["w"] > k].eval(f"set = set + {1000 * k}") for k in range(3))
    weighted = fit(frame, weights={"column": "w", "kind": "frequency"})
    columns = ["estimate", "std_error"]
    np.testing.assert_allclose(weighted.coefficients[columns], fit(repeated).coefficients[columns])


def test_a_column_that_is_constant_in_groups_is_aliased():
    model = fit(matched(), "y ~ x + w")
    assert model.coefficients["status"].tolist() == ["ok", "aliased"]


def test_separated_groups_give_the_limit():
    frame = matched()
    mixed = frame.groupby("set")["y"].transform("nunique") == 2
    marked = frame["set"].isin(frame["set"][mixed].unique()[:6])
    frame["z"] = (frame["y"] * marked).astype(float)
    model, rest = fit(frame), fit(frame[~marked].assign(z=0.0))
    assert model.coefficients["estimate"][1] == np.inf
    np.testing.assert_allclose(
        *(m.coefficients.loc[0, ["estimate", "std_error"]].astype(float) for m in (model, rest))
    )
    chances = model.predict_proba(frame)[:, 1]
    np.testing.assert_allclose(chances[marked & (frame["y"] == 0)], 0, atol=1e-15)


def test_streamed_batches_are_regrouped():
    settings = settings_from_keywords("y ~ x", {"likelihood": "conditional", "group": "set"})
    prepared = prepare_frame(settings, matched())
    recipe, (table,) = prepared.recipe, prepared.batches
    batches = with_whole_groups(
        recipe, Batches([part.compact() for part in table.slices(50)], streamed=True)
    )
    assert len(batches) > 1
    assert sum(codes_of(recipe, batch).max() + 1 for batch in batches) == 60
    rows = np.concatenate([batch.row_numbers() for batch in batches])
    assert sorted(rows) == table.row_numbers().tolist()


@pytest.mark.parametrize(
    ("keywords", "key", "words"),
    [
        ({"weights": {"column": "u", "kind": "frequency"}}, "model.weights.column", "varies"),
        ({"group": "u"}, "model.group", "no group"),
        ({"group": None}, "model.group", "needs the column"),
        ({"likelihood": None}, "model.group", "does not apply"),
        ({"trials": "w"}, "model.trials", "does not apply"),
        ({"penalty": "firth"}, "model.penalty", "logit and multinomial"),
        ({"columns": ["w"]}, "model.columns", "0 further columns"),
        ({"predictors": {"scale": "~ z"}}, "model.predictors.scale", "no predictor"),
        ({"likelihood": "probbit"}, "model.likelihood", "'probit'"),
    ],
)
def test_keys_that_do_not_apply_are_refused(keywords, key, words):
    frame = matched().assign(u=lambda rows: rows.index + 1)
    with pytest.raises(jl.InputError, match=words) as caught:
        jl.fit("y ~ x", frame, **{"likelihood": "conditional", "group": "set"} | keywords)
    assert caught.value.key == key


def test_tied_members_are_not_called_by_their_order():
    frame = pd.DataFrame({"set": np.arange(400) // 2, "y": [1, 0] * 200, "x": 0.0})
    frame.loc[[0, 3, 4], "x"] = 1.0
    assert 0.35 < (fit(frame, "y ~ x").predict(frame) == frame["y"]).mean() < 0.65


def test_slices_are_scored_as_one_table():
    frame = matched()
    model = fit(frame)
    table = rows_to_score(result_of(model).scorer, frame, {})
    for parts in (list(table.slices(50)), [part.compact() for part in table.slices(50)]):
        (whole,) = result_of(model).scorer.scorable(parts)
        np.testing.assert_array_equal(
            result_of(model).scorer.probabilities(whole)[0], model.predict_proba(frame)
        )
