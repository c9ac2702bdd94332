"""Finds the values of a larger likelihood's own parameters at which it is a smaller one.

A likelihood does not declare which others it contains. So the smaller fit is put into the larger
likelihood, which contains it if it then gives the same log-likelihood.
"""

from itertools import islice, product
from typing import NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.job import Order
from jaxlogit.errors import InputError, listing
from jaxlogit.training.solution import Solution
from jaxlogit.training.training import Training

_SAME_VALUE = 1e-8
_MOST_TRIALS = 81


class SpecialCase(NamedTuple):
    indices: Array
    """The ancillary parameters that only the larger likelihood has."""
    values: Array
    n_at_limit: int
    """How many of those values lie at the end of their parameter's range."""


def _log_likelihood(solution: Solution, vector: Array) -> float:
    problem = solution.problem
    theta = problem.basis.from_user(vector)
    return -problem.objective(problem.free, theta)(theta[problem.free], Order.GRADIENT).value


def special_case(larger: Solution, smaller: Solution, vector: Array) -> SpecialCase:
    """`vector` is the larger model's, with the smaller one's coefficients and no other parameter."""
    family, layout, vector = larger.problem.family, larger.problem.layout, vector.copy()
    if family.is_latent or smaller.problem.family.is_latent:
        raise InputError(
            "the two models have different likelihoods, and random effects or segments. Test "
            "the likelihoods without those, or compare the models by AIC."
        )
    theirs = smaller.problem.family.parameter_slices
    fitted = {
        p.name: smaller.problem.layout.ancillary(smaller.optimum.estimates)[s]
        for p, s in theirs.items()
    }
    places, own = layout.ancillary(np.arange(layout.size)), {}
    for parameter, part in family.parameter_slices.items():
        if len(fitted.get(parameter.name, ())) == len(places[part]):
            vector[places[part]] += fitted[parameter.name]
        else:
            own[parameter] = places[part]
    # Likelihoods turn into simpler ones where a parameter is 0 or 1, or else has its usual start.
    choices = [
        np.unique(
            [np.clip(np.full(len(indices), v, float), *p.limits) for v in (p.start, 0, 1)], axis=0
        )
        for p, indices in own.items()
    ]
    indices = np.concatenate([np.zeros(0, int), *own.values()])
    wanted, found = smaller.optimum.log_likelihood, []
    for choice in islice(product(*choices), _MOST_TRIALS):
        vector[indices] = values = np.concatenate([np.zeros(0), *choice])
        if abs(_log_likelihood(larger, vector) - wanted) <= _SAME_VALUE * (1 + abs(wanted)):
            found.append(values)
    names = family.likelihood.name, smaller.problem.family.likelihood.name
    if not found:
        raise InputError(
            f"the two models have different likelihoods, and the {names[0]} one does not become the "
            f"{names[1]} one with its own parameters at 0, 1 or their start, and any further "
            "predictors at 0. So they are not nested. Compare them by AIC or on held-out "
            "rows."
        )
    if (free := np.ptp(found, axis=0) > 0).any():
        raise InputError(
            f"the {names[0]} likelihood is the {names[1]} one at any value of "
            f"{listing(larger.training.describe(indices[free]))}, so their ratio has no chi-squared "
            "distribution. Compare them by BIC or on held-out rows."
        )
    at_limit = (found[0] == family.limits[:, np.isin(places, indices)]).any(axis=0)
    return SpecialCase(indices, found[0], int(at_limit.sum()))


def added_variances(larger: Training, smaller: Training) -> SpecialCase:
    """Return the standard deviations and correlations of random effects that only one model has."""

    def by_name(training: Training) -> dict[str, int]:
        indices = np.flatnonzero(training.layout.is_variance)
        return dict(zip(training.describe(indices), indices.tolist(), strict=True))

    ours, theirs = by_name(larger), by_name(smaller)
    if lacking := [name for name in theirs if name not in ours]:
        raise InputError(
            f"the models are not nested: the larger one has no {listing(lacking)}. Write its random "
            "terms as the smaller one's, followed by more, or compare the models by AIC."
        )
    first, second = larger.settings.model, smaller.settings.model
    if first.distributions != second.distributions or (
        theirs and first.integration != second.integration
    ):
        raise InputError(
            "the two models differ in `distributions` or `integration`, so their likelihoods would "
            "differ by more than the terms. Give both the same."
        )
    indices = np.array([index for name, index in ours.items() if name not in theirs], int)
    return SpecialCase(
        indices, np.zeros(len(indices)), int((larger.layout.ranges[indices] == 0).sum())
    )
