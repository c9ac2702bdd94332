"""The kinds of outcome that a likelihood can have, and what follows from each.

`y` is always as the likelihood takes it: a class's number with the baseline at 0, a count of
events, or a measurement.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, xlogy

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, listing
from jaxlogit.likelihoods.record import KEY, Likelihood
from jaxlogit.settings import ModelSettings

TRIALS = "(trials)"
"""The key, among a row's columns, of its number of trials."""

RowData = Mapping[str, Array]
_IMPLIED_EVENTS = (("0", "1"), ("false", "true"), ("no", "yes"))


@dataclass(frozen=True)
class FoundClasses:
    """The classes in the training rows, sorted."""

    outcome: str
    labels: list[str]
    numbers: list[float] | None
    ordered: bool
    """The column states that its levels rise."""
    place_of: Callable[[str, str], int]
    """Finds a class by the name that a setting gives it. The second argument is that key."""


@dataclass(frozen=True)
class Response:
    """What all kinds share. Unless a kind says otherwise, each row is one case of one class."""

    likelihood: Likelihood

    @property
    def unused_keys(self) -> tuple[str, tuple[str, ...]]:
        """Words for this kind of outcome, and the keys under `model` that it has no use for."""
        raise NotImplementedError

    def arrange(self, found: FoundClasses, model: ModelSettings) -> tuple[list[int], int]:
        """Return the order in which results list the classes, and the baseline's place in it."""
        raise NotImplementedError

    def describe(self, classes: Sequence[str], baseline: int, weights: Array) -> dict[str, str]:
        """Return the summary's lines about the classes."""
        return {}

    def allows(self, n_classes: int) -> bool:
        return n_classes >= 2

    def reported_classes(self, n_classes: int) -> list[int]:
        """Return the places of the classes whose probabilities results list."""
        return list(range(n_classes))

    def require_classes(self, wanted: str, key: str | None = None) -> None:
        """Refuse a result that is made of class probabilities, if there are none."""

    def trials(self, columns: RowData) -> Array | None:
        """Return how many cases each row stands for, unless that is always one."""
        return None

    def cases(self, y: Array, columns: RowData) -> tuple[Array | slice, Array, Array | None]:
        """Return the rows as cases of one class each: their rows, classes and any counts."""
        return slice(None), y, None

    def sole_class(self, y: Array, columns: RowData) -> Array:
        """Return the class of all of a row's cases, and -1 where they differ."""
        return y

    def class_counts(self, y: Array, columns: RowData, n_classes: int) -> Array:
        """Return each row's cases of each class, of shape (classes, rows)."""
        return (y == np.arange(n_classes)[:, None]).astype(np.float64)

    def constant_terms(self, y: Array, columns: RowData, weights: Array | None) -> Array:
        """Return what the fit leaves out of the log-likelihood, and the saturated model's value."""
        return np.zeros(2)

    def residuals(self, y: Array, columns: RowData, probabilities: Array) -> Array:
        """Return deviance and Pearson residuals, from probabilities of shape (classes, rows)."""
        observed = self.class_counts(y, columns, len(probabilities))
        expected = np.maximum(probabilities * observed.sum(axis=0), np.finfo(float).tiny)
        deviance = 2 * (xlogy(observed, observed) - xlogy(observed, expected)).sum(axis=0)
        pearson = ((observed - expected) ** 2 / expected).sum(axis=0)
        return np.sqrt(np.maximum([deviance, pearson], 0.0)) * self._signs(observed, expected)

    def _signs(self, observed: Array, expected: Array) -> Array | float:
        return 1.0  # among several classes a residual has no direction


class Binary(Response):
    """An event or its absence."""

    unused_keys = (" of two classes, which takes `event`", ("baseline", "order"))

    def arrange(self, found: FoundClasses, model: ModelSettings) -> tuple[list[int], int]:
        labels = found.labels
        if len(labels) > 2:
            own = "" if self.likelihood.margins else " For others, see `Likelihood(outcomes=...)`."
            raise InputError(
                f"a {self.likelihood.name} model needs two classes, and {found.outcome!r} has "
                f"{listing(labels)}. Filter or derive two classes, or use "
                f"`likelihood: multinomial`. For counts or proportions, see `trials`.{own}",
                KEY,
            )
        if model.event is not None:
            event = found.place_of(model.event, "model.event")
            return [1 - event, event], 0
        spelt = [label.casefold() for label in labels]
        if found.numbers:
            spelt = [f"{number:g}" for number in found.numbers]
        if tuple(sorted(spelt)) not in _IMPLIED_EVENTS:
            raise InputError(
                f"the outcome {found.outcome!r} has the classes {labels[0]!r} and {labels[1]!r}. "
                f"Say which is the event, as in `event: {labels[0]}`.",
                "model.event",
            )
        event = spelt.index(max(spelt))
        return [1 - event, event], 0

    def describe(self, classes: Sequence[str], baseline: int, weights: Array) -> dict[str, str]:
        return {"Event": f"{classes[1]} ({weights[1] / weights.sum():.1%}), against {classes[0]}"}

    def allows(self, n_classes: int) -> bool:
        return n_classes == 2

    def reported_classes(self, n_classes: int) -> list[int]:
        return [1]

    def _signs(self, observed: Array, expected: Array) -> Array:
        return np.sign(observed[1] * expected[0] - observed[0] * expected[1])


class Counts(Binary):
    """A number of events out of a number of trials."""

    unused_keys = (" of counts out of `trials`", ("event", "baseline", "order"))  # type: ignore[assignment]

    def trials(self, columns: RowData) -> Array:
        return columns[TRIALS]

    def cases(self, y: Array, columns: RowData) -> tuple[Array, Array, Array]:
        counts = self.class_counts(y, columns, 2)
        classes, rows = np.nonzero(counts)
        return rows, classes, counts[classes, rows]

    def sole_class(self, y: Array, columns: RowData) -> Array:
        return np.select([y == 0, y == columns[TRIALS]], [0, 1], -1)

    def class_counts(self, y: Array, columns: RowData, n_classes: int) -> Array:
        return np.array([columns[TRIALS] - y, y])

    def constant_terms(self, y: Array, columns: RowData, weights: Array | None) -> Array:
        counts, trials = self.class_counts(y, columns, 2), columns[TRIALS]
        binomial_coefficients = gammaln(trials + 1) - gammaln(counts + 1).sum(axis=0)
        terms = np.array([binomial_coefficients, xlogy(counts, counts / trials).sum(axis=0)])
        return terms.sum(axis=1) if weights is None else terms @ weights


class Classes(Response):
    """One of several classes that have no order."""

    unused_keys = (" of unordered classes, which takes `baseline`", ("event", "order", "trials"))

    def arrange(self, found: FoundClasses, model: ModelSettings) -> tuple[list[int], int]:
        baseline = 0 if model.baseline is None else found.place_of(model.baseline, "model.baseline")
        return list(range(len(found.labels))), baseline

    def describe(self, classes: Sequence[str], baseline: int, weights: Array) -> dict[str, str]:
        if self.likelihood.symmetric:
            return {"Classes": ", ".join(classes)}
        return {"Classes": f"{', '.join(classes)}; the baseline is {classes[baseline]}"}


class Ordered(Response):
    """One of several classes that rise."""

    unused_keys = (" of ordered classes, which takes `order`", ("event", "baseline", "trials"))

    def arrange(self, found: FoundClasses, model: ModelSettings) -> tuple[list[int], int]:
        places = list(range(len(found.labels)))
        if model.order is None and found.ordered:
            return places, 0
        if model.order is None and found.numbers:
            return np.argsort(found.numbers).tolist(), 0
        stated = [found.place_of(label, "model.order") for label in model.order or ()]
        if sorted(stated) != places:
            raise InputError(
                f"list each class of {found.outcome!r} once, from lowest to highest: "
                f"{listing(found.labels, 20)}.",
                "model.order",
            )
        return stated, 0

    def describe(self, classes: Sequence[str], baseline: int, weights: Array) -> dict[str, str]:
        return {"Classes": " < ".join(classes)}


class Numeric(Response):
    """A measurement or a count, which a user's likelihood takes as a number."""

    unused_keys = (", whose outcome is a number", ("event", "baseline", "order", "trials"))

    def allows(self, n_classes: int) -> bool:
        return n_classes == 0

    def require_classes(self, wanted: str, key: str | None = None) -> None:
        raise InputError(
            f"the likelihood {self.likelihood.name!r} takes its outcome as a number and lists no "
            f"classes, so it has no {wanted}. Use its coefficients or `linear_predictors`.",
            key,
        )

    def residuals(self, y: Array, columns: RowData, probabilities: Array) -> Array:
        return np.full((2, len(y)), np.nan)  # nothing says what the outcome's mean is


def response_of(likelihood: Likelihood, trials: bool) -> Response:
    binary = Counts if trials else Binary
    kinds = {"binary": binary, "classes": Classes, "ordered": Ordered, None: Numeric}
    return kinds[likelihood.outcomes](likelihood)
