"""From the names under `model.start` to a starting value for each parameter."""

from collections import defaultdict

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, counted, listing, suggest
from jaxlogit.estimation.problem import Problem
from jaxlogit.training.training import Training


def starting_values(training: Training, problem: Problem, in_fold: bool = False) -> Array:
    """Return a whole vector on the user's columns, with NaN where no value is given.

    A fold may lack a level that the whole table has, so there a name that does not fit is ignored.
    """
    named, values = _parameters_by_name(training), np.full(training.layout.size, np.nan)
    fitting = {}
    for name, value in training.settings.model.start.items():
        try:
            fitting[name] = _indices(training, named, name, value)
        except InputError:
            if not in_fold:
                raise
    # The value of a single column goes in last, so that it overrides that of its term.
    for name in sorted(fitting, key=lambda name: -len(fitting[name])):
        indices = fitting[name]
        values[indices] = training.settings.model.start[name]
        lower, upper = (limit[indices] for limit in problem.limits)
        if (outside := (values[indices] < lower) | (values[indices] > upper)).any():
            place = outside.argmax()
            raise InputError(
                f"{values[indices[place]]:g} is outside the limits of {name!r}, which are "
                f"{lower[place]:g} and {upper[place]:g}. Start between them.",
                f"model.start.{name}",
            )
    return _without_effects(training, values)


def _without_effects(training: Training, values: Array) -> Array:
    """Return the values for the model without its random effects, which is fitted first."""
    layout, effects = training.layout, training.family.random
    if effects is None:
        return values
    means = layout.lognormal_means
    values[means] = effects.signs[effects.signs != 0] * np.exp(values[means])
    return values[~layout.is_variance]


def _indices(
    training: Training, named: dict[str, list[int]], name: str, value: float | list[float]
) -> Array:
    key, layout = f"model.start.{name}", training.layout
    if name not in named:
        raise InputError(
            f"the model has no term or parameter {name!r}. {suggest(name, list(named))}", key
        )
    indices = np.array(named[name])
    if layout.is_variance[indices].any():
        raise InputError(
            "standard deviations and correlations take no starting values, since the solver moves "
            "a root of their covariance. Remove this one.",
            key,
        )
    predictors, first = np.unique(layout.predictor[indices], return_index=True)
    if len(predictors) > 1:
        choices = [f"{training.labels[0][index]}[{name}]" for index in indices[first]]
        raise InputError(
            f"{name!r} has a coefficient in several linear predictors. Say which one, as in "
            f"{listing(choices, 3)}.",
            key,
        )
    if isinstance(value, list) and len(value) != len(indices):
        raise InputError(
            f"{name!r} takes {counted(len(indices), 'value')}, not {len(value)}. Give one for each "
            f"of {listing(training.describe(indices))}.",
            key,
        )
    return indices


def _parameters_by_name(training: Training) -> dict[str, list[int]]:
    """Return the indices that each name stands for. A bare term is first the model's own."""
    layout, (classes, labels) = training.layout, training.labels
    term_of = {int(p): term.name for term in training.encoder.terms for p in term.positions}
    own, further = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for index in training.reported.tolist():
        if layout.is_ancillary[index]:
            own[labels[index]].append(index)
            continue
        names = further if layout.formulas[layout.predictor[index]] else own
        for name in {labels[index], term_of.get(layout.column[index], labels[index])}:
            names[name].append(index)
            if classes[index]:
                names[f"{classes[index]}[{name}]"].append(index)
    ancillary = np.flatnonzero(layout.is_ancillary)
    parameters = training.family.parameter_slices.items()
    return further | own | {p.name: ancillary[part].tolist() for p, part in parameters}
