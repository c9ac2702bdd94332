"""How well probabilities and predictions match the outcomes."""

from typing import Any

import numpy as np

from jaxlogit.tables.table import Array

# scikit-learn's clipping, which keeps the loss of a certain and wrong prediction finite.
_LEAST_PROBABILITY = np.finfo(np.float64).eps


def predicted_classes(probabilities: Array, threshold: float) -> Array:
    """Return each row's class: of two, the last above `threshold`; of more, the likeliest."""
    if probabilities.shape[1] == 2:
        return (probabilities[:, 1] > threshold).astype(int)
    return probabilities.argmax(axis=1)


def roc_curve(is_event: Array, scores: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the false and true positive rates from (0, 0) on, and the score at each point."""
    order = np.argsort(-scores)
    scores, events = scores[order], (weights * is_event)[order]
    ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))
    true = np.append(0.0, np.cumsum(events)[ends])
    false = np.append(0.0, np.cumsum(weights[order] - events)[ends])
    return false / false[-1], true / true[-1], np.append(np.inf, scores[ends])


def _auc(is_event: Array, scores: Array, weights: Array) -> float:
    if is_event.all() or not is_event.any():
        return np.nan
    false, true, _ = roc_curve(is_event, scores, weights)
    return float(np.trapezoid(true, false))


def classification_metrics(
    y: Array, probabilities: Array, weights: Array | None, classes: list[str], threshold: float
) -> dict[str, Any]:
    """Return the entries of one part of `metrics.json`. Of two classes, the event is the last."""
    n_classes, rows = len(classes), np.arange(len(y))
    weighted = np.ones(len(y)) if weights is None else weights
    cells = y.astype(int) * n_classes + predicted_classes(probabilities, threshold)
    confusion = np.bincount(cells, weights, n_classes**2).reshape(n_classes, n_classes)
    hits, support, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)

    def ratio(part: Array, whole: Array) -> Array:
        return np.divide(part, whole, out=np.zeros(n_classes), where=whole > 0)

    binary = n_classes == 2
    aucs = [_auc(y == c, probabilities[:, c], weighted) for c in range(binary, n_classes)]
    by_class = {
        "precision": ratio(hits, called),
        "recall": ratio(hits, support),
        "f1": ratio(2 * hits, called + support),
        "auc": np.array(aucs * (1 + binary)),
    }
    counted = np.arange(n_classes) == 1 if binary else support > 0
    own = probabilities[rows, y]
    squared_error = (probabilities**2).sum(axis=1) - 2 * own + 1
    losses = -np.log(np.clip(own, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
    return {
        "n_rows": len(y),
        "accuracy": float(hits.sum() / support.sum()),
        **{name: float(values[counted].mean()) for name, values in by_class.items()},
        "log_loss": float(np.average(losses, weights=weights)),
        "brier": float(np.average(squared_error, weights=weights)) / (1 + binary),
        "n_certain_and_wrong": int(np.count_nonzero(own == 0)),
        "confusion": confusion.tolist(),
        "per_class": {
            name: {key: float(values[c]) for key, values in by_class.items()}
            | {"support": support[c].item()}
            for c, name in enumerate(classes)
        },
    }
