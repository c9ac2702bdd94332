"""Fitting from Python."""

from collections.abc import Sequence
from typing import Any

from jaxlogit import progress
from jaxlogit.api.arrays import on_arrays
from jaxlogit.api.imputed_frames import are_frames, prepare_frames
from jaxlogit.api.keywords import settings_from_keywords
from jaxlogit.design.recipe import Recipe
from jaxlogit.model.fit import fit_rows
from jaxlogit.model.model import Model
from jaxlogit.reading.frames import table_from_frame
from jaxlogit.reading.memory import source_in_memory
from jaxlogit.settings import Settings
from jaxlogit.training.choices import checked_choices
from jaxlogit.training.prepared import Prepared, prepare
from jaxlogit.validation.threshold import with_threshold


def prepare_frame(settings: Settings, frame: Any) -> Prepared:
    recipe = Recipe(settings)
    if are_frames(frame):
        return prepare_frames(recipe, frame)
    table = table_from_frame(frame, recipe.training_needs(), settings.data.missing)
    source = source_in_memory(table, settings)
    return checked_choices(prepare(recipe, source.tables, streamed=source.streamed))


def _model_of(prepared: Prepared) -> Model:
    return Model(with_threshold(fit_rows(prepared)[0], prepared))


@progress.showing()
def fit(formula: str, frame: Any, **keywords: Any) -> Model:
    """Fit a model to a table of named columns.

    Parameters
    ----------
    formula : the outcome and the terms, as in "y ~ x + log(z) + g"
    frame : a pandas, polars or Arrow table, or a dict of columns; or a list of imputed copies
    likelihood : "probit", "cloglog", "ordinal", "conditional", "nested", or your own. By default the
        logit for two classes, and the multinomial for more
    event, baseline, order : the class that is modelled, the one compared with, or all from low to high
    non_proportional : the terms of an ordinal model that get a coefficient at each cutpoint
    trials, offset, group : the names of the columns with those roles
    alternative, available, nests, wide, choice : for a model of choices, as the keys of a config
    weights : {"column": name, "kind": "frequency" or "sampling"}
    penalty : "firth", "ridge", "lasso", "elastic_net", or a dict with the keys of `model.penalty`
    bounds, start : limits on coefficients, and starting values for them, by term
    predictors, columns : the further formulas and columns of a likelihood of your own
    select, event_rate : "aic" or "bic" to choose among the terms; the portfolio's rate of the event
    integration, distributions, segments : for random terms such as "(1 | g)", and latent classes
    encodings, scorecard, solver, inference, evaluation : dicts with those sections' keys in a config
    derive, filter, missing, percentages, letter_case, imputation : as under a config's `data`

    >>> model = jl.fit("default ~ income + region", loans, inference={"covariance": "HC1"})
    >>> print(model.summary())
    """
    return _model_of(prepare_frame(settings_from_keywords(formula, keywords), frame))


@progress.showing()
def fit_arrays(
    X: Any, y: Any, *, names: Sequence[str] | None = None, intercept: bool = True, **keywords: Any
) -> Model:
    """Fit a model to a matrix, which is read where it lies.

    Parameters
    ----------
    X : a NumPy, JAX or scipy.sparse matrix, or a table of numbers, with no column of ones
    y : the outcome of each row
    names : the columns' names. By default those of a table, or x1, x2 and so on
    intercept : whether the model has one
    **keywords : those of `fit`, with an array wherever that takes a column's name

    >>> model = jl.fit_arrays(X, y, weights={"column": w, "kind": "frequency"})
    >>> model.predict_proba(X)
    """
    return on_arrays(_model_of, X, y, names, intercept, keywords)
