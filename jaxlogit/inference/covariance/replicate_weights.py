"""A survey's replicate weights: reading them, and the scale and degrees of freedom they imply."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.groups.sampling_roles import replicate_columns
from jaxlogit.errors import InputError, counted
from jaxlogit.inference.covariance.estimate import require_whole_groups
from jaxlogit.records import Note
from jaxlogit.settings.survey import SurveySettings
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import column_expression
from jaxlogit.tables.table import Table
from jaxlogit.training.training import Training

KEY = "inference.survey.replicates"
_BLOCK_CELLS = 2**18
# R's `degf` takes a column to depend on the others if less than 1e-5 of its length is its own.
_DEPENDENT = 1e-10
# Factors that differ by less than this are equal but for the rounding of the weights in a file.
_ROUNDING = 1e-3
_USUAL_SPREAD = (0.6, 1.5)


@dataclass(frozen=True)
class _Sums:
    """Sums over the fitted rows. A deviation is a replicate weight over the row's own, less 1."""

    gram: Array
    """The products of the replicates' weights."""
    squares: Array
    """Each replicate's squared deviations."""
    squares_by_spread: Array
    """The same, each times the sum of its row's squared deviations in all replicates."""
    n_unchanged: int
    n_zero: int
    n_negative: int

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(*(value + getattr(other, name) for name, value in vars(self).items()))


@dataclass(frozen=True, eq=False)
class ReplicateWeights:
    """The replicate weights of a fit's rows."""

    training: Training
    survey: SurveySettings

    @cached_property
    def names(self) -> list[str]:
        names = replicate_columns(self.training.settings, self.training.batches[0].columns)
        if len(names) < 2:
            raise InputError(
                f"this names {counted(len(names), 'column')} besides the weights, and a variance "
                "needs several. List them all, or give a pattern such as `repwt*`.",
                KEY,
            )
        return names

    def _numbers(self, scope: Scope, name: str) -> Array:
        return scope.numbers(column_expression(name, KEY, {}))

    def _of_full_sample(self, rows: Table) -> Array:
        return Scope(rows).numbers(self.training.recipe.roles["weights"])

    @cached_property
    def _full_weights(self) -> Array:
        return np.concatenate(self.training.batches.collect(self._of_full_sample))

    def factors(self, name: str) -> Array:
        """Return what one replicate multiplies each row's weight by."""
        weights = [self._numbers(Scope(batch), name) for batch in self.training.batches]
        return np.concatenate(weights, dtype=np.float64).clip(0.0) / self._full_weights

    def _sums_of(self, rows: Table) -> _Sums:
        scope = Scope(rows)
        weights = np.array([self._numbers(scope, name) for name in self.names], np.float64)
        if not np.isfinite(weights).all():
            replicate, row = np.argwhere(~np.isfinite(weights))[0]
            raise InputError(
                f"{rows.locate(row)}: the replicate weight {self.names[replicate]!r} is missing or "
                "infinite. Write 0 for a row that a replicate leaves out.",
                KEY,
            )
        squares = (weights / self._of_full_sample(rows) - 1) ** 2
        return _Sums(
            weights @ weights.T,
            squares.sum(axis=1),
            squares @ squares.sum(axis=0),
            int(np.count_nonzero(squares < _ROUNDING**4)),
            int(np.count_nonzero(weights == 0)),
            int(np.count_nonzero(weights < 0)),
        )

    @cached_property
    def _sums(self) -> _Sums:
        def of_batch(batch: Table) -> _Sums:
            first, *others = map(self._sums_of, batch.slices(_BLOCK_CELLS // len(self.names) + 1))
            return sum(others, first)

        sums = self.training.batches.sum(of_batch)
        if "group" in self.training.recipe.roles:
            require_whole_groups(self.training, {n: self.factors(n) for n in self.names}, KEY)
        return sums

    @property
    def df(self) -> float:
        """One less than the rank of the replicate weights, as in R."""
        if self.survey.df:
            return self.survey.df
        lengths = np.sqrt(np.maximum(self._sums.gram.diagonal(), np.finfo(float).tiny))
        values = np.linalg.eigvalsh(self._sums.gram / lengths / lengths[:, None])
        if (rank := int(np.count_nonzero(values > _DEPENDENT))) < 2:
            raise InputError(
                "in the fitted rows the replicate weights are all in proportion, so they show no "
                "variance. Check the columns, or widen the filter.",
                KEY,
            )
        return rank - 1

    @property
    def _is_stratified_jackknife(self) -> bool:
        """Whether each replicate drops a PSU, and reweights only the rest of its stratum."""
        sums, n_cells = self._sums, self.training.batches.n_rows * len(self.names)
        reweights = sums.n_unchanged + sums.n_zero < n_cells
        return self.survey.kind == "jackknife" and sums.n_unchanged > n_cells / 10 and reweights

    def _stratified_scales(self) -> Array:
        """Return (n - 1) / n in a stratum of n PSUs, or 1 where only one of a pair is ever dropped.

        Either way it is 1 over the sum of a row's squared deviations in all replicates.
        """
        sums = self._sums
        changes_rows = sums.squares > 0
        scales = np.full(len(self.names), sums.squares.sum() / sums.squares_by_spread.sum())
        scales[changes_rows] = sums.squares[changes_rows] / sums.squares_by_spread[changes_rows]
        return scales

    def _rho(self) -> float:
        if self.survey.rho is not None:
            return self.survey.rho
        deviations = np.abs(self.factors(self.names[0]) - 1)
        usual = float(np.median(deviations))
        if not 0 < usual <= 1 or np.mean(np.abs(deviations - usual) < _ROUNDING) < 0.9:
            raise InputError(
                "these replicate weights were adjusted after they were made, so they do not show "
                "Fay's coefficient. Give the one in the survey's manual, as in `rho: 0.5`.",
                "inference.survey.rho",
            )
        return 1 - usual

    @cached_property
    def scales(self) -> Array:
        """What multiplies each replicate's squared deviation."""
        given, count = self.survey.scale, len(self.names)
        if isinstance(given, list) and len(given) != count:
            raise InputError(
                f"this lists {len(given)} numbers, and there are {count} replicates. Give one for "
                "each, or a single number.",
                "inference.survey.scale",
            )
        if given is not None:
            return np.ones(count) * given
        if self._is_stratified_jackknife:
            return self._stratified_scales()
        if self.survey.kind == "fay":
            return np.full(count, 1 / (count * (1 - self._rho()) ** 2))
        usual = {
            "jackknife": (count - 1) / count,
            "brr": 1 / count,
            "bootstrap": 1 / (count - 1),
            "successive_differences": 4 / count,
        }
        return np.full(count, usual[str(self.survey.kind)])

    def notes(self) -> list[Note]:
        notes, sums = [], self._sums
        if sums.n_negative:
            message = (
                f"{counted(sums.n_negative, 'replicate weight')} below zero counted as zero, since "
                "a likelihood with negative weights may have no maximum."
            )
            notes.append(Note(kind="negative_weights", message=message))
        # Under every method this is 1: the replicates then get the variance of a total right.
        spread = self.scales @ sums.squares / self.training.batches.n_rows
        if self.survey.scale is None and not _USUAL_SPREAD[0] < spread < _USUAL_SPREAD[1]:
            message = (
                f"The replicate weights do not look like those of `kind: {self.survey.kind}`: they "
                f"vary {spread:.2g} times as much about the full sample's weights. Check `kind` and "
                "`scale` against the survey's manual, and that the columns hold whole weights, not "
                "factors on the weights."
            )
            notes.append(Note(kind="replicate_scale", message=message))
        return notes
