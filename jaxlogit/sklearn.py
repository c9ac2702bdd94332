"""The models as a scikit-learn classifier."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from jaxlogit.api.fitting import fit_arrays
from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, counted
from jaxlogit.likelihoods.builtin import BUILT_IN
from jaxlogit.model.model import result_of
from jaxlogit.model.new_rows import rows_to_score
from jaxlogit.settings import label_of

_MATRIX = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}
# scikit-learn refuses infinite scores, so an impossible class gets the least probability there is.
_LEAST_LOG_PROBABILITY = float(np.log(np.finfo(np.float64).smallest_subnormal))


def _class_names(classes: Array) -> list[str]:
    names = [label_of(value) for value in classes]
    # Labels are trimmed, and an empty one is missing, but to scikit-learn those are classes too.
    return names if len(set(names) - {""}) == len(names) else [repr(str(v)) for v in classes]


class LogitClassifier(ClassifierMixin, BaseEstimator):
    """Logit and multinomial regression. Unlike `LogisticRegression`, it has no penalty by default.

    Parameters
    ----------
    penalty : None, "ridge", "lasso", "elastic_net", "firth", or the keys of `model.penalty`
    strength : float or "cv"
        On glmnet's scale. None is "cv" where the penalty has a strength.
    l1_ratio : float
        The lasso's proportion of an elastic net. None is 0.5.
    standardize : bool
        Penalise as if each column had variance 1.
    likelihood : None, "probit", "cloglog", "ordinal", or a likelihood of your own
    fit_intercept : bool
    class_weight : None, "balanced" or dict
    weight_kind : "frequency" or "sampling"
        What `sample_weight` means for the standard errors.
    solver : None, a method's name, or the keys of `solver`
    inference : None, or the keys of `inference`

    Attributes
    ----------
    model_ : jaxlogit.Model
        Has the table of coefficients, their standard errors and the summary.
    coef_, intercept_ : arrays with one row for two classes, and else one for each class
    classes_, n_iter_, n_features_in_, feature_names_in_ : as elsewhere in scikit-learn

    Examples
    --------
    >>> classifier = LogitClassifier("ridge", strength=0.01).fit(X, y)
    >>> risk = classifier.predict_proba(X)[:, 1]
    >>> print(classifier.model_.summary())
    """

    def __init__(
        self,
        penalty: Any = None,
        *,
        strength: float | str | None = None,
        l1_ratio: float | None = None,
        standardize: bool = True,
        likelihood: Any = None,
        fit_intercept: bool = True,
        class_weight: Any = None,
        weight_kind: str = "frequency",
        solver: Any = None,
        inference: dict[str, Any] | None = None,
    ) -> None:
        self.penalty = penalty
        self.strength = strength
        self.l1_ratio = l1_ratio
        self.standardize = standardize
        self.likelihood = likelihood
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.weight_kind = weight_kind
        self.solver = solver
        self.inference = inference

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_class = self.likelihood not in ("logit", "probit", "cloglog")
        return tags

    def _penalty(self) -> dict[str, Any] | None:
        given = {"strength": self.strength, "l1_ratio": self.l1_ratio}
        given = {key: value for key, value in given.items() if value is not None}
        given |= {} if self.standardize else {"standardize": False}
        if self.penalty is None:
            if given:
                raise InputError("this needs a `penalty`, such as 'ridge'. Add one.", min(given))
            return None
        keys = self.penalty if isinstance(self.penalty, dict) else {"kind": self.penalty}
        return ({} if keys.get("kind") == "firth" else {"strength": "cv"}) | keys | given

    def _weights(self, X: Any, y: Array, codes: Array, weights: Any) -> dict[str, Any] | None:
        if weights is None and self.class_weight is None:
            return None
        weights = _check_sample_weight(weights, X, dtype=np.float64, ensure_non_negative=True)
        if self.class_weight == "balanced":
            totals = np.bincount(codes, weights)
            present = np.where(totals > 0, totals, 1.0)
            weights = weights * (totals.sum() / np.count_nonzero(totals) / present)[codes]
        elif self.class_weight is not None:
            by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
            weights = weights * by_class[codes]
        # A class's weight counts no rows, so standard errors must not treat it as if it did.
        kind = self.weight_kind if self.class_weight is None else "sampling"
        return {"column": weights, "kind": kind}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the matrix `X` to the classes `y`, with an optional weight for each row.

        Separated rows give the limit of the fit, and a warning.

        >>> LogitClassifier().fit(X, y, sample_weight=counts)
        """
        X, y = validate_data(self, X, y, **_MATRIX)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        weights = self._weights(X, y, codes, sample_weight)
        self._fitted = np.flatnonzero(np.bincount(codes, weights["column"] if weights else None))
        self._check_classes()
        labels = pd.Categorical.from_codes(codes, _class_names(self.classes_))
        has_event = len(self._fitted) == 2 and self._outcomes() == "binary"
        self.model_ = model = fit_arrays(
            X,
            labels,
            names=getattr(self, "feature_names_in_", None),
            intercept=self.fit_intercept,
            likelihood=self.likelihood,
            event=labels.categories[self._fitted[1]] if has_event else None,
            penalty=self._penalty(),
            weights=weights,
            solver={"method": self.solver} if isinstance(self.solver, str) else self.solver,
            inference=self.inference,
        )
        for note in model.notes:
            if note.kind == "separated":
                warnings.warn(note.message, ConvergenceWarning, stacklevel=2)
        self.n_iter_ = np.array([model.statistics.iterations])
        table = self._coefficients()
        self.intercept_, self.coef_ = table[:, 0], table[:, 1:]
        return self

    def _outcomes(self) -> Any:
        chosen = self.likelihood
        chosen = BUILT_IN.get(chosen) if isinstance(chosen, str) else chosen
        return getattr(chosen, "outcomes", "binary")

    def _check_classes(self) -> None:
        if len(self._fitted) < 2:
            raise InputError(
                "the rows with any weight have only one class. A model needs two.", "y"
            )
        if len(self._fitted) > 2 and not self.__sklearn_tags__().classifier_tags.multi_class:
            raise InputError(
                f"Only binary classification is supported by {self.likelihood}. Remove it.",
                "likelihood",
            )
        if self._outcomes() == "ordered" and self.classes_.dtype.kind not in "biuf":
            raise InputError("text classes have no order. Number them from lowest to highest.", "y")

    def _coefficients(self) -> Array:
        """Return the estimates with the intercept first: 0 where aliased, infinite if separated."""
        result = result_of(self.model_)
        estimates, layout, vector = (
            result.estimates,
            result.scorer.layout,
            result.scorer.estimates.copy(),
        )
        separated = estimates.status == "separated"
        vector[estimates.indices[separated]] = estimates.values[separated]
        table, width = layout.coefficients(vector), layout.width
        if len(table) == 1:
            return table
        by_class = np.zeros((len(self.classes_), width))
        by_class[self._fitted[-len(table) :]] = table
        return by_class if len(by_class) > 2 else by_class[1:] - by_class[:1]

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return validate_data(self, X, reset=False, **_MATRIX)

    def _of_every_class(self, fitted: Array, absent: float) -> Array:
        """Add columns of `absent` for the classes that had no weight, which the model lacks."""
        if len(self._fitted) == len(self.classes_):
            return fitted
        whole = np.full((len(fitted), len(self.classes_)), absent)
        whole[:, self._fitted] = fitted
        return whole

    def _log_probabilities(self, X: Any) -> Array:
        scorer = result_of(self.model_).scorer
        logs = scorer.class_log_probabilities(rows_to_score(scorer, X, {})).values
        return self._of_every_class(logs, -np.inf)

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each of `classes_` for each row of `X`.

        >>> risk = classifier.predict_proba(X)[:, 1]
        """
        X = self._checked(X)
        return self._of_every_class(self.model_.predict_proba(X), 0.0)

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithms of `predict_proba(X)`, exact even where that rounds to 0.

        >>> losses = -classifier.predict_log_proba(X)
        """
        return self._log_probabilities(self._checked(X))

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class.

        scikit-learn allows no empty prediction, so a row that is not estimable gets the commonest
        class of the training rows, with a warning.

        >>> classifier.predict(X)
        """
        probabilities = self.predict_proba(X)
        likeliest, empty = probabilities.argmax(axis=1), np.isnan(probabilities).any(axis=1)
        if empty.any():
            weights = list(self.model_.statistics.class_weights.values())
            likeliest[empty] = self._fitted[np.argmax(weights)]
            message = (
                f"The training rows do not determine a prediction for {counted(empty.sum(), 'row')}, "
                "which got the commonest class. Remove the aliased columns, or add a `penalty`."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self.classes_[likeliest]

    def decision_function(self, X: Any) -> Array:
        """Return the log-odds of the second class, or a log-probability plus a constant for each.

        >>> roc_auc_score(y, classifier.decision_function(X))
        """
        X = self._checked(X)
        scorer = result_of(self.model_).scorer
        finite = scorer.direction is None and scorer.null_space is None
        linear = finite and self.likelihood in (None, "logit", "multinomial")
        if linear and len(self._fitted) == len(self.classes_):
            scores = X @ self.coef_.T + self.intercept_
            return scores[:, 0] if len(self.classes_) == 2 else scores
        logs = self._log_probabilities(X)
        logs[np.isneginf(logs)] = _LEAST_LOG_PROBABILITY
        return logs[:, 1] - logs[:, 0] if len(self.classes_) == 2 else logs
