"""Where each parameter lies in a model's one flat vector, and what it is called."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.partial_odds import AT_CUTPOINTS
from jaxlogit.settings.random_effects import MEMBERSHIP


@dataclass(frozen=True)
class ParameterLayout:
    """A block of coefficients, by predictor and then column, and a block of ancillary parameters.

    Every predictor has a place for every column, the constant first, whether or not it uses it.
    Methods take vectors along the first axis, so that they serve several vectors at once.
    """

    family: Family
    width: int

    @property
    def plain(self) -> "ParameterLayout":
        return layout_of(self.family.plain, self.width)

    @cached_property
    def n_coefficients(self) -> int:
        return self.family.n_predictors * self.width

    @cached_property
    def size(self) -> int:
        return self.n_coefficients + self.family.n_ancillary

    def coefficients(self, vectors: Array) -> Array:
        """Return a view of shape (predictors, width, ...)."""
        shape = (self.family.n_predictors, self.width, *vectors.shape[1:])
        return vectors[: self.n_coefficients].reshape(shape)

    def ancillary(self, vectors: Array) -> Array:
        return vectors[self.n_coefficients :]

    def join(self, coefficients: Any, ancillary: Any) -> Array:
        """Return one vector from its blocks, each of which is broadcast to its shape."""
        vector = np.empty(self.size, np.asarray(coefficients).dtype)
        self.coefficients(vector)[:], self.ancillary(vector)[:] = coefficients, ancillary
        return vector

    @cached_property
    def column(self) -> Array:
        """Each parameter's column of the design. An ancillary one goes with the constant."""
        return self.join(np.arange(self.width), 0)

    @cached_property
    def predictor(self) -> Array:
        """Each parameter's linear predictor, and -1 for an ancillary one."""
        return self.join(np.arange(self.family.n_predictors)[:, None], -1)

    @cached_property
    def is_slope(self) -> Array:
        return self.column > 0

    @cached_property
    def is_ancillary(self) -> Array:
        return self.predictor < 0

    @cached_property
    def is_cutpoint(self) -> Array:
        mask = np.zeros(self.size, bool)
        self.ancillary(mask)[self.family.cutpoints or slice(0)] = True
        return mask

    @cached_property
    def is_variance(self) -> Array:
        """The standard deviations and the correlations of random effects, which come last."""
        count = self.family.random.n_parameters if self.family.random else 0
        return np.arange(self.size) >= self.size - count

    @cached_property
    def deviations(self) -> tuple[Array, Array]:
        """Those standard deviations, and the column that each is multiplied by in a row's `z`."""
        columns = self.family.random.columns if self.family.random else np.zeros(0, int)
        return np.flatnonzero(self.is_variance)[: len(columns)], columns

    @cached_property
    def lognormal_means(self) -> Array:
        """The coefficients that stand for the mean of the logarithm of a random one."""
        effects = self.family.random.effects if self.family.random else ()
        return np.array([effect.mean_column for effect in effects if effect.sign], int)

    @cached_property
    def ranges(self) -> Array:
        """The least value of each variance parameter, 0 or -1, and NaN for any other parameter."""
        least = np.where(self.is_variance, -1.0, np.nan)
        least[self.deviations[0]] = 0.0
        return least

    @cached_property
    def row_column(self) -> Array:
        """The column that each parameter is multiplied by in a row's `z`."""
        columns = self.column.copy()
        columns[self.deviations[0]] = self.deviations[1]
        return columns

    def indices_of(self, columns: Any) -> Array:
        """Return the coefficients of some columns, in all predictors."""
        chosen = np.zeros(self.width, bool)
        chosen[np.asarray(columns, int)] = True
        return np.flatnonzero(self.join(chosen, False))

    @cached_property
    def formulas(self) -> list[str]:
        """The formula behind each linear predictor: the model's own is the empty name."""
        further = self.family.likelihood.predictors
        if self.family.partial_odds:
            further = (AT_CUTPOINTS,) * (self.family.n_classes - 1)
        return [*[""] * (self.family.n_predictors - len(further)), *further]

    def with_constant(self, used: Array) -> Array:
        """Return `used` with the constant too, where cutpoints or matched sets take its place."""
        spanned = used.copy()
        spanned[0, 0] |= self.family.replaces_intercept
        spanned[:, 0] |= bool(self.family.partial_odds)
        return spanned

    def column_sets(self, used: Array) -> list[Array]:
        """Return the columns of each formula, among which none may depend on the others."""
        used = used.copy()
        used[0, 0] |= self.family.cutpoints is not None
        used[:, 0] |= bool(self.family.partial_odds)
        first_predictors = map(self.formulas.index, dict.fromkeys(self.formulas))
        return [np.flatnonzero(used[predictor]) for predictor in first_predictors]

    def absorb_intercept(self, vectors: Array) -> None:
        """Move the intercept into what takes its place, if anything does."""
        if self.family.replaces_intercept:
            vectors[self.is_cutpoint] -= vectors[0]
            vectors[0] = 0.0
        if self.family.partial_odds:
            vectors[self.is_cutpoint] -= self.coefficients(vectors)[1:, 0]
            self.coefficients(vectors)[1:, 0] = 0.0

    def row_inputs(self, design: Any, vector: Array, constant: bool = True) -> Array:
        """Return each row's `z`, of shape (size, rows), with or without what all rows share."""
        vector = vector if constant else vector * (self.row_column > 0)
        return self.row_inputs_of_each(design, vector[:, None])[:, :, 0].T

    def row_inputs_of_each(self, design: Any, vectors: Array) -> Array:
        """Return `z` for several vectors, of shape (rows, size, vectors)."""
        k, count = self.family.n_predictors, vectors.shape[1]
        by_column = self.coefficients(vectors).swapaxes(0, 1).reshape(self.width, k * count)
        predictors = design.times(by_column).reshape(-1, k, count)
        if not self.family.n_ancillary:
            return predictors
        shape = (len(predictors), self.family.n_ancillary, count)
        z = np.concatenate([predictors, np.broadcast_to(self.ancillary(vectors), shape)], axis=1)
        if self.family.random:
            z[:, self._deviations_in_z] *= self._effect_columns(design)[..., None]
        return z

    @property
    def _deviations_in_z(self) -> Array:
        return self.deviations[0] - self.size + self.family.size

    def _effect_columns(self, design: Any) -> Array:
        return design.times(np.equal.outer(np.arange(self.width), self.deviations[1]) * 1.0)

    def gradients(self, design: Any, derivatives: Array) -> Array:
        """Sum derivatives in `z`, of shape (any, size, rows), to gradients in the whole vector."""
        k = self.family.n_predictors
        product = design.transposed_times(derivatives[:, :k].reshape(-1, derivatives.shape[2]).T)
        by_class = product.T.reshape(len(derivatives), k, -1)
        gradients = np.array(list(map(self.join, by_class, derivatives[:, k:].sum(axis=2))))
        if self.family.random:
            of_rows = derivatives[:, self._deviations_in_z] * self._effect_columns(design).T
            gradients[:, self.deviations[0]] = of_rows.sum(axis=2)
        return gradients

    def _further_names(self, classes: Sequence[str]) -> Sequence[str]:
        if self.family.partial_odds:
            return ["|".join(pair) for pair in pairwise(classes)]
        return self.family.likelihood.predictors

    def _own_classes(self, classes: Sequence[str]) -> list[str]:
        """Return the class of each of the model's own predictors, from the baseline first."""
        return list(classes[len(classes) - self.formulas.count("") :])

    def predictor_names(self, classes: Sequence[str]) -> list[str]:
        """Return the heading of each linear predictor. `classes` start with the baseline."""
        likelihood = self.family.likelihood
        own = [f"eta_{c}" for c in self._own_classes(classes)] if likelihood.per_class else ["eta"]
        return own + [f"eta_{name}" for name in self._further_names(classes)]

    def labels(self, classes: Sequence[str], columns: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the class and the term of each parameter. `classes` start with the baseline."""
        family, likelihood = self.family, self.family.likelihood
        by_event = likelihood.outcomes == "binary" and not likelihood.grouped
        own = self._own_classes(classes) if likelihood.per_class or by_event else [""]
        ancillary = []
        for parameter, part in family.parameter_slices.items():
            if part == family.cutpoints:
                ancillary += ["|".join(pair) for pair in pairwise(classes)]
            elif parameter.is_vector:
                ancillary += [f"{parameter.name}[{i}]" for i in range(part.stop - part.start)]
            else:
                ancillary.append(parameter.name)
        of_coefficients = [name for name in (*own, *self._further_names(classes)) for _ in columns]
        terms = list(columns) * family.n_predictors
        owners, variances = list[str](), list[str]()
        if family.random:
            owners, variances = family.random.labels([*own, *likelihood.predictors], columns)
        return of_coefficients + [""] * len(ancillary) + owners, terms + ancillary + variances

    @property
    def reports_odds(self) -> bool:
        return self.family.likelihood.log_odds

    @cached_property
    def has_odds_ratio(self) -> Array:
        own = self.predictor < self.formulas.count("")
        own |= bool(self.family.partial_odds)
        own[self.lognormal_means] = False
        return self.is_slope & own & self.reports_odds

    @cached_property
    def is_shift(self) -> Array:
        """The first class's coefficients, where all classes have some and could shift alike."""
        return (self.predictor == 0) & self.family.likelihood.symmetric


@dataclass(frozen=True)
class SegmentLayout(ParameterLayout):
    """The plain predictors of each latent class, and one for membership of each but the first."""

    @cached_property
    def of_segments(self) -> Array:
        """Where each segment's plain vector lies: (segments, plain size)."""
        count, indices = self.family.segments, np.arange(self.size)
        own = indices[: count * self.plain.n_coefficients], self.ancillary(indices)
        return np.hstack([part.reshape(count, len(part) // count) for part in own])

    def _in_each(self, plain: Array) -> Array:
        mask = np.zeros(self.size, bool)
        mask[self.of_segments] = plain
        return mask

    @cached_property
    def is_cutpoint(self) -> Array:
        return self._in_each(self.plain.is_cutpoint)

    @cached_property
    def has_odds_ratio(self) -> Array:
        of_membership = self.predictor >= self.family.membership_entries.start
        return self._in_each(self.plain.has_odds_ratio) | (of_membership & self.is_slope)

    @cached_property
    def formulas(self) -> list[str]:
        count = self.family.segments
        return self.plain.formulas * count + [MEMBERSHIP] * (count - 1)

    def absorb_intercept(self, vectors: Array) -> None:
        for own in self.of_segments:
            part = vectors[own]
            self.plain.absorb_intercept(part)
            vectors[own] = part

    def predictor_names(self, classes: Sequence[str]) -> list[str]:
        numbers = range(1, self.family.segments + 1)
        own = [
            f"{name}_segment_{n}" for n in numbers for name in self.plain.predictor_names(classes)
        ]
        return own + [f"eta_{MEMBERSHIP}_{number}" for number in numbers[1:]]

    def labels(self, classes: Sequence[str], columns: Sequence[str]) -> tuple[list[str], list[str]]:
        plain_classes, plain_terms = self.plain.labels(classes, columns)
        several = self.plain.family.n_predictors > 1
        owners = np.array([f"{MEMBERSHIP} of segment {p}" for p in self._segment_numbers], object)
        terms = np.array(columns, object)[self.column]
        for number, own in enumerate(self.of_segments, 1):
            owners[own] = [
                f"segment {number}" + (f": {c}" if several and c else "") for c in plain_classes
            ]
            terms[own] = plain_terms
        return owners.tolist(), terms.tolist()

    @property
    def _segment_numbers(self) -> Array:
        return self.predictor - self.family.membership_entries.start + 2


@lru_cache(maxsize=32)
def layout_of(family: Family, width: int) -> ParameterLayout:
    """Return a layout that is shared, so that its masks are made once. They must not be changed."""
    return (SegmentLayout if family.segments else ParameterLayout)(family, width)
