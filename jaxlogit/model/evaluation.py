"""Scores a model on rows whose outcome is known."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.model.outcome import row_weights
from jaxlogit.model.scoring import Scorer
from jaxlogit.stats.metrics import classification_metrics, predicted_classes
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Array, Table


def prediction_frame(scorer: Scorer, probabilities: Array) -> pd.DataFrame:
    """Return `prediction` and `p_<class>`, which are empty in a row that misses an input."""
    classes = scorer.outcome.classes
    codes = predicted_classes(probabilities, scorer.threshold)
    codes[np.isnan(probabilities[:, 0])] = -1
    columns = {f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}
    return pd.DataFrame({"prediction": pd.Categorical.from_codes(codes, classes), **columns})


def evaluate_batches(
    scorer: Scorer, batches: Iterable[Table], write: Callable[[pd.DataFrame], None] | None = None
) -> dict[str, Any]:
    """Return the metrics of complete rows, and pass each batch's predictions to `write`."""
    recipe, outcome = scorer.recipe, scorer.outcome
    parts, unseen, n_rows = [], Counter[str](), 0
    for batch in batches:
        scope = Scope(batch)
        probabilities, counts = scorer.probabilities(batch, unseen="average")
        weights = row_weights(recipe, scope)
        unseen += counts
        n_rows += len(batch)
        if scorer.family.trials:
            observed = events = scope.numbers(recipe.outcome).astype(np.float64)
            both = np.r_[scope.numbers(recipe.roles["trials"]) - events, events]
            both *= 1 if weights is None else np.tile(weights, 2)
            kept = both > 0
            parts.append(
                (
                    np.repeat([0, 1], len(batch))[kept],
                    np.tile(probabilities, (2, 1))[kept],
                    both[kept],
                )
            )
        else:
            y = outcome.codes(recipe, batch)
            observed = pd.Categorical.from_codes(y, outcome.classes)
            parts.append((y, probabilities, weights))
        if write:
            frame = prediction_frame(scorer, probabilities)
            frame.insert(0, "outcome", observed)
            frame.insert(0, "row", batch.row_numbers())
            write(frame)
    joined: list[Any] = [
        None if a[0] is None else np.concatenate(a) for a in zip(*parts, strict=True)
    ]
    y, probabilities, weights = joined
    metrics = classification_metrics(y, probabilities, weights, outcome.classes, scorer.threshold)
    return metrics | {"n_rows": n_rows, "classes": outcome.classes, "unseen_levels": dict(unseen)}
