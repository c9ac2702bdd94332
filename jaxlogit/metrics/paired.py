"""Tests of the difference between models that scored the same rows."""

from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.metrics.ranking import CERTAINTY, log_odds
from jaxlogit.scoring.scorer import Scored


class Estimate(NamedTuple):
    """A metric, and how much it moves for each unit of weight that is added to each row."""

    value: float
    influence: Array

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influence - other.influence)


def _weights(rows: Scored) -> Array:
    return np.ones(len(rows.y)) if rows.weights is None else rows.weights


def _auc_of_class(is_event: Array, scores: Array, weights: Array) -> Estimate:
    # As in `Ranking`, scores that differ in the last bit alone are tied.
    rounded = (np.ascontiguousarray(scores).view(np.int64) & ~1).view(np.float64)
    _, rank = np.unique(rounded, return_inverse=True)
    events, others = np.bincount(rank, weights * is_event), np.bincount(rank, weights * ~is_event)
    n_events, n_others = events.sum(), others.sum()
    # A row's placement is the share of the other side with which it is in the right order.
    of_events = (np.cumsum(others) - others / 2) / n_others
    of_others = 1 - (np.cumsum(events) - events / 2) / n_events
    auc = float(events @ of_events / n_events)
    influence = np.where(
        is_event, ((of_events - auc) / n_events)[rank], ((of_others - auc) / n_others)[rank]
    )
    return Estimate(auc, influence)


def auc(rows: Scored) -> Estimate | None:
    """Return the AUC; of many classes, the mean over those that occur. None if only one does."""
    assert rows.log_probabilities is not None
    scores, weights = log_odds(rows.log_probabilities, rows.probabilities), _weights(rows)
    present = np.flatnonzero(np.bincount(rows.y, weights))
    if len(present) < 2:
        return None
    ranked = {1: scores[0]} if len(scores) == 1 else {place: scores[place] for place in present}
    each = [_auc_of_class(rows.y == place, own, weights) for place, own in ranked.items()]
    return Estimate(*(np.mean(part, axis=0) for part in zip(*each, strict=True)))


def log_loss(rows: Scored) -> Estimate:
    assert rows.log_probabilities is not None
    losses = -np.take_along_axis(rows.log_probabilities, rows.y[:, None], axis=1)[:, 0]
    losses, weights = np.where(np.isinf(losses), CERTAINTY, losses), _weights(rows)
    mean = float(np.average(losses, weights=weights))
    return Estimate(mean, (losses - mean) / weights.sum())


def standard_error(influence: Array, weights: Array | None, strata: Array, counted: bool) -> float:
    """Return that of an estimate whose rows were drawn independently within `strata`.

    With the classes as the strata of an AUC, it is DeLong's. `counted` says that a weight stands
    for so many rows. It is NaN if a stratum has a single row.
    """
    weights = np.ones(len(influence)) if weights is None else weights
    counts = weights if counted else np.ones(len(influence))
    terms = influence if counted else influence * weights
    _, strata = np.unique(strata, return_inverse=True)
    sizes = np.bincount(strata, counts)
    if sizes.min() <= 1:
        return np.nan
    deviations = terms - (np.bincount(strata, counts * terms) / sizes)[strata]
    return float(np.sqrt(np.bincount(strata, counts * deviations**2) @ (sizes / (sizes - 1))))


def clustered_standard_error(influence: Array, weights: Array | None, clusters: Array) -> float:
    """Return that of an estimate whose clusters, numbered from 0, were drawn independently."""
    totals = np.bincount(clusters, influence if weights is None else influence * weights)
    return standard_error(totals, None, np.zeros(len(totals)), counted=True)
