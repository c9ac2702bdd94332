"""The points and the outcomes at which the conformance check tries a likelihood."""

from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np

from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.loading import blaming

STEP = 1e-5
"""Of finite differences."""
N_MEMBERS = 3
"""The most in a trial group, which is padded to one more."""
NO_TOTAL = -1
# How far a domain with an infinite end is followed.
_REACH = 30.0
# Up to this many outcomes of a group are all tried, so that their probabilities can be summed.
_MOST_OUTCOMES = 64


class Cases(NamedTuple):
    """Outcomes of a row, or of a group along the second axis."""

    y: Any
    present: Any
    total: Any
    """Cases with the same number here are all that could happen, unless it is `NO_TOTAL`."""


def trial_cases(family: Family, numbers: Sequence[float]) -> Cases:
    """Return the outcomes to try. `numbers` are those of a likelihood without classes."""
    if family.n_classes:
        values = np.arange(family.n_classes, dtype=np.int32)
    else:
        values = np.array(numbers, np.float64)
    if not family.likelihood.grouped:
        total = 0 if family.n_classes else NO_TOTAL
        return Cases(values, np.ones(len(values), bool), np.full(len(values), total))
    groups, totals = zip(*_trial_groups(family, values.tolist()), strict=True)
    padded = [group + group[:1] * (N_MEMBERS + 1 - len(group)) for group in groups]
    present = np.arange(N_MEMBERS + 1) < np.array([[len(group)] for group in groups])
    return Cases(np.array(padded, values.dtype), present, np.array(totals))


def _trial_groups(family: Family, values: list[Any]) -> Iterator[tuple[tuple[Any, ...], int]]:
    """Yield groups' outcomes, each with its total. Their number grows only as the classes do."""
    relative = family.likelihood.relative
    # Every value comes up once in every place.
    runs = [
        tuple(values[(first + member) % len(values)] for member in range(N_MEMBERS))
        for first in range(len(values))
    ]
    if not family.n_classes:
        yield from ((run, NO_TOTAL) for run in runs)
    elif relative and family.n_classes == 2:  # it is conditional on the number of events
        counts = (1, 2) if family.counts_events else (1,)
        yield from ((y, sum(y)) for y in product(values, repeat=N_MEMBERS) if sum(y) in counts)
    elif relative:
        yield from ((y, 0) for y in permutations(runs[0]))
        yield from ((run, NO_TOTAL) for run in runs[1:])
    else:
        for size in range(N_MEMBERS, 0, -1):
            if size == 1 or len(values) ** size <= _MOST_OUTCOMES:
                yield from ((y, size) for y in product(values, repeat=size))
            elif size == N_MEMBERS:
                yield from ((run, NO_TOTAL) for run in runs)


def _interior(family: Family) -> tuple[float, float, float]:
    """Return finite ends of the domain, and a margin that keeps a point well inside them."""
    low, high = family.likelihood.domain
    low = low if np.isfinite(low) else min(high, 0.0) - _REACH
    high = high if np.isfinite(high) else max(low, 0.0) + _REACH
    return low, high, min(0.1, (high - low) / 4)


def centre(family: Family) -> float:
    """Return 0, or the value nearest to it that is well inside the domain."""
    low, high, margin = _interior(family)
    return float(np.clip(0.0, low + margin, high - margin))


def starting_point(family: Family) -> np.ndarray:
    """Return the `z` at which a fit of equally common classes would start."""
    with blaming("the likelihood's `start`"):
        return family.start(np.ones(family.n_classes) / max(family.n_classes, 1))


def trial_points(family: Family) -> tuple[np.ndarray, np.ndarray]:
    """Return values of `z` at which derivatives are compared, and others that span the domain.

    All of them, and a finite-difference step from the first kind, lie inside the domain and the
    limits of the parameters.
    """
    k, start = family.n_predictors, starting_point(family)
    low, high, margin = _interior(family)
    start[:k] = np.clip(start[:k], low + margin, high - margin)
    start[k:] = np.clip(start[k:], family.limits[0] + 100 * STEP, family.limits[1] - 100 * STEP)
    near = np.tile(start, (4, 1))
    near[1, :k] = centre(family)
    shifts = np.random.default_rng(0).uniform(-1.5, 1.5, (2, k))
    near[2:, :k] = np.clip(start[:k] + shifts, low + margin, high - margin)
    # A further predictor is often the logarithm of a scale, which no fit takes far.
    spans = [np.linspace(low, high, 13)] * (k - len(family.likelihood.predictors))
    spans += [centre(family) + np.linspace(-3, 3, 5)] * len(family.likelihood.predictors)
    edge = STEP * margin  # the ends themselves may be excluded, as 0 is from a logarithm's domain
    far = [
        np.where(np.arange(family.size) == entry, value, start)
        for entry, span in enumerate(spans)
        for value in np.clip(span, low + edge, high - edge)
    ]
    return near, np.array(far)
