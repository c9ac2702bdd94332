"""`LogitClassifier` inside scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_expit, log_ndtr
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxlogit.sklearn import LogitClassifier

# The peer's `C` is the one spelling that all the supported releases of scikit-learn take.
pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated:FutureWarning")


def rows(n_classes=2):
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 3))
    scores = X @ random.normal(size=(3, n_classes)) + random.gumbel(size=(200, n_classes))
    return X, np.array(["no", "bad", "odd"])[scores.argmax(axis=1)]


def peer(C=np.inf, **keywords):
    return LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12, **keywords)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # its blobs separate
def test_check_estimator():
    results = check_estimator(LogitClassifier(), on_skip=None, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("n_classes", [2, 3])
def test_ridge_is_scikit_learns_at_the_matching_strength(n_classes):
    X, y = rows(n_classes)
    ours = LogitClassifier("ridge", strength=1 / (0.5 * len(y)), standardize=False).fit(X, y)
    theirs = peer(0.5).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-6)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("class_weight", [None, "balanced", {"no": 3, "bad": 1}], ids=str)
def test_weights(class_weight):
    (X, y), weights = rows(), np.arange(200) % 4
    ours = LogitClassifier(class_weight=class_weight).fit(X, y, weights)
    theirs = peer(class_weight=class_weight).fit(X, y, weights)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)


def test_in_a_pipeline_a_grid_search_and_cross_val_score():
    X, y = rows()
    ours, theirs = (make_pipeline(StandardScaler(), last) for last in (LogitClassifier(), peer()))
    for scoring in ("roc_auc", "neg_log_loss"):
        scores = [cross_val_score(model, X, y, scoring=scoring) for model in (ours, theirs)]
        np.testing.assert_allclose(*scores, atol=1e-7)
    grid = {"penalty": ["ridge", "lasso"], "strength": np.array([1e-3, 10.0])}
    search = GridSearchCV(LogitClassifier(), grid, scoring="neg_log_loss", error_score="raise")
    assert search.fit(X, y).best_params_["strength"] == 1e-3


def test_the_model_speaks_of_the_users_columns_and_classes():
    X, y = rows()
    fitted = LogitClassifier().fit(pd.DataFrame(X, columns=list("abc")), y)
    table = fitted.model_.coefficients
    assert (list(table.term), set(table["class"])) == (["Intercept", *"abc"], {"no"})
    np.testing.assert_allclose(table.estimate, np.r_[fitted.intercept_, fitted.coef_[0]])


def test_an_ordinal_model_follows_the_sorted_classes():
    X, _ = rows()
    y = np.digitize(X[:, 0] + np.random.default_rng(1).logistic(size=200), [-1, 1]) * 5
    fitted = LogitClassifier(likelihood="ordinal").fit(X, y)
    assert list(fitted.model_.coefficients.term[-2:]) == ["0|5", "5|10"]
    assert list(fitted.predict([[-9, 0, 0], [9, 0, 0]])) == [0, 10]
    with pytest.raises(ValueError, match="text classes have no order"):
        fitted.fit(X, y.astype(str))


def test_separation_warns_and_scores_stay_finite():
    X, _ = rows()
    with pytest.warns(ConvergenceWarning, match="separated"):
        fitted = LogitClassifier().fit(X, X[:, 0] > 0)
    assert fitted.coef_[0, 0] == np.inf
    assert np.isfinite(fitted.decision_function(X)).all()


def test_a_strength_needs_a_penalty():
    with pytest.raises(ValueError, match="strength: this needs a `penalty`"):
        LogitClassifier(strength=0.1).fit(*rows())


@pytest.mark.parametrize(("likelihood", "log_cdf"), [(None, log_expit), ("probit", log_ndtr)])
def test_log_probabilities_and_scores_are_exact_far_out(likelihood, log_cdf):
    X, y = rows()
    fitted = LogitClassifier(likelihood=likelihood).fit(X, y)
    eta = 500 * X @ fitted.coef_[0] + fitted.intercept_
    logs = np.column_stack([log_cdf(-eta), log_cdf(eta)])
    np.testing.assert_allclose(fitted.predict_log_proba(500 * X), logs, atol=1e-12)
    np.testing.assert_allclose(fitted.decision_function(500 * X), logs[:, 1] - logs[:, 0])
