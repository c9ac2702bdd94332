"""Predictions for a wide table, which have one row for each of its own."""

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.scoring.scorer import Prediction, Scorer
from jaxlogit.tables.table import Table


def wide_alternatives(scorer: Scorer) -> list[str] | None:
    """Return the alternatives of a model that reads wide tables, and None for any other model."""
    wide = scorer.recipe.settings.data.wide
    return wide.alternatives if wide else None


def predicted_values(scorer: Scorer) -> Array:
    """Return what a prediction can be: a class, or for a wide table an alternative."""
    alternatives = wide_alternatives(scorer)
    return np.array(alternatives, object) if alternatives else scorer.outcome.values.copy()


def source_probabilities(scorer: Scorer, table: Table) -> Array:
    """Return the probability of each of `predicted_values`, for each row of the user's own."""
    return _chances(scorer, scorer.probabilities(table).values)


def source_predictions(scorer: Scorer, table: Table) -> Array:
    """Return the place of each such row's prediction among `predicted_values`, or -1 for none."""
    return _choices(scorer, scorer.predicted(table, scorer.probabilities(table).values))


def source_predictors(scorer: Scorer, predictors: pd.DataFrame) -> pd.DataFrame:
    """Return linear predictors with a column for each alternative, if the table was wide."""
    if not (alternatives := wide_alternatives(scorer)):
        return predictors
    names = [f"{name}_{alternative}" for alternative in alternatives for name in predictors]
    return pd.DataFrame(predictors.to_numpy().reshape(-1, len(names)), columns=names)


def wide_predictions(scorer: Scorer, table: Table) -> tuple[pd.DataFrame, Prediction]:
    """Return `prediction` and `p_<alternative>`, and each situation's greatest probability."""
    alternatives, prediction = wide_alternatives(scorer) or [], scorer.probabilities(table)
    chances = _chances(scorer, prediction.values)
    choices = _choices(scorer, scorer.predicted(table, prediction.values))
    columns = {f"p_{name}": column for name, column in zip(alternatives, chances.T, strict=True)}
    frame = pd.DataFrame(
        {"prediction": pd.Categorical.from_codes(choices, alternatives), **columns}
    )
    greatest = np.where(choices < 0, np.nan, np.nan_to_num(chances).max(axis=1))
    # Rows that are not estimable are left empty a whole situation at a time.
    n_not_estimable = min(-(-prediction.n_not_estimable // len(alternatives)), (choices < 0).sum())
    return frame, Prediction(greatest[:, None], prediction.unseen, int(n_not_estimable))


def _chances(scorer: Scorer, probabilities: Array) -> Array:
    alternatives = wide_alternatives(scorer)
    return probabilities[:, 1].reshape(-1, len(alternatives)) if alternatives else probabilities


def _choices(scorer: Scorer, predicted: Array) -> Array:
    if not (alternatives := wide_alternatives(scorer)):
        return predicted
    is_choice = predicted.reshape(-1, len(alternatives)) == 1
    return np.where(is_choice.any(axis=1), is_choice.argmax(axis=1), -1)
