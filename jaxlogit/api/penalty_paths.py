"""A penalty's path on its own, with no cross-validation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit import progress
from jaxlogit.api.arrays import on_arrays
from jaxlogit.api.fitting import prepare_frame
from jaxlogit.api.keywords import settings_from_keywords
from jaxlogit.arrays import Array
from jaxlogit.errors import ConvergenceError, InputError
from jaxlogit.estimation.constraints import ConstrainedProblem
from jaxlogit.training.fallback import with_room
from jaxlogit.training.prepared import Prepared
from jaxlogit.training.solution import packed
from jaxlogit.training.training import Training, learn_training
from jaxlogit.training.tuning import PenaltyPath, fit_path


@progress.showing()
def penalty_path(
    terms: Any,
    rows: Any,
    *,
    penalty: Any = "lasso",
    strengths: Sequence[float] | None = None,
    **keywords: Any,
) -> pd.DataFrame:
    """Return the estimates, a column each, at each strength of a penalty, the strongest first.

    Parameters
    ----------
    terms, rows : a formula and a frame as `fit` takes them, or X and y as `fit_arrays` does
    penalty : "lasso", "ridge", "elastic_net", or a dict with the keys of `model.penalty`
    strengths : by default 100, falling from the least that keeps every slope at zero
    **keywords : those of `fit` or `fit_arrays`

    >>> jl.penalty_path("y ~ x + g", frame, penalty="lasso").plot(logx=True)
    """
    penalty = {"kind": penalty} if isinstance(penalty, str) else dict(penalty)
    unused = {"strength", "rule", "folds", *(() if strengths is None else ("steps", "min_ratio"))}
    if key := min(unused & penalty.keys(), default=None):
        raise InputError("this does not apply to this path. Remove it.", f"model.penalty.{key}")
    falling = None if strengths is None else -np.sort(-np.ravel(strengths).astype(float))
    if falling is not None and not (len(falling) and (np.isfinite(falling) & (falling > 0)).all()):
        raise InputError("give one or more numbers above 0.", "strengths")
    keywords["penalty"], action = penalty | {"strength": "cv"}, partial(_path_frame, falling)
    if isinstance(terms, str):
        return action(prepare_frame(settings_from_keywords(terms, keywords), rows))
    names, intercept = keywords.pop("names", None), keywords.pop("intercept", True)
    return on_arrays(action, terms, rows, names, intercept, keywords)


def _path_frame(strengths: Array | None, prepared: Prepared) -> pd.DataFrame:
    recipe = prepared.recipe
    if prepared.copies:
        raise InputError(
            "a path is of one set of rows. Give a single imputation.", "data.imputation"
        )
    if recipe.settings.solver.name not in ("auto", "newton"):
        raise InputError("a path has a solver of its own. Remove this.", "solver.method")

    def fitted(training: Training) -> PenaltyPath:
        problem = packed(training)
        assert isinstance(problem, ConstrainedProblem)
        return fit_path(training, problem, strengths)

    training, penalty = learn_training(prepared), recipe.settings.model.penalty
    assert penalty is not None
    path, indices = with_room(fitted, training), training.reported
    if len(path.strengths) < (penalty.steps if strengths is None else len(strengths)):
        raise ConvergenceError(
            f"the fit does not converge at strengths below {path.strengths[-1]:.3g}. End the path "
            "there, with `min_ratio` or `strengths`.",
            "model.penalty",
        )
    labels = pd.MultiIndex.from_arrays(training.labels, names=["class", "term"])[indices]
    return pd.DataFrame(
        path.estimates[:, indices].toarray(),
        pd.Index(path.strengths, name="strength"),
        labels if training.family.n_predictors > 1 else labels.droplevel("class"),
    )
