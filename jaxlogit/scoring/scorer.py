"""From new rows to probabilities, for a likelihood of single rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.devices import in_threads
from jaxlogit.design.encoder import MATRIX, Encoder, MatrixEncoder, Unseen
from jaxlogit.design.missing import incomplete_rows
from jaxlogit.design.recipe import Recipe
from jaxlogit.design.trained import as_trained
from jaxlogit.errors import InputError
from jaxlogit.estimation.estimability import NullSpace
from jaxlogit.estimation.separation.edges import Edges
from jaxlogit.estimation.separation.margins import ON_THE_BOUNDARY
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.layout import ParameterLayout, layout_of
from jaxlogit.scoring.card import Card
from jaxlogit.scoring.probabilities import class_log_probabilities, outcome_log_probabilities
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Needs, Table
from jaxlogit.training.outcome import Outcome
from jaxlogit.training.row_values import outcome_columns, row_columns, row_offsets, row_weights

_CELLS_IN_A_SLICE = 2**21
_ROWS_IN_A_SLICE = 2**16


class Prediction(NamedTuple):
    """Values of shape (rows, any), which are NaN in a row that is left empty."""

    values: Array
    unseen: Counter[str]
    """The rows of each category that had a level which training did not see."""
    n_not_estimable: int
    """The empty rows that miss no input: the training rows do not determine their prediction."""


class Scored(NamedTuple):
    """Rows with their class, the probability of each class, and the predicted one."""

    y: Array
    probabilities: Array
    predicted: Array
    weights: Array | None = None
    groups: Array | None = None
    """Numbers the groups from 0, where probabilities are within groups."""
    group_log_probabilities: Array | None = None
    """With `groups`, each row's equal share of its group's log-likelihood."""
    log_probabilities: Array | None = None
    """The logarithms of `probabilities`, which keep their digits where those round to 0 or 1."""


class RowInputs(NamedTuple):
    """What the likelihood takes of the rows that can be scored."""

    rows: Any
    """Picks them from the table."""
    scope: Scope
    z: Array
    """Of shape (size, rows), with the offset."""
    z_direction: Array | None
    """Where the model is separated, how `z` moves along the separating direction."""
    unseen: Counter[str]
    n_not_estimable: int


class ScoringDesign:
    """The design of new rows, in which an unseen level may stand for its category's average."""

    def __init__(self, encoder: Encoder, scope: Scope, unseen: Unseen) -> None:
        self._design, self.unseen = encoder.design(scope, unseen), Counter[str]()
        self._averaged = partial(encoder.averaged, scope, unseen=unseen)

    def times(self, coefficients: Array) -> Array:
        added, self.unseen = self._averaged(coefficients)
        product = self._design.times(coefficients)
        return product + added if self.unseen else product


def predicted_classes(probabilities: Array, threshold: float) -> Array:
    """Return each row's class: of two, the last above `threshold`; of more, the likeliest."""
    if probabilities.shape[1] == 2:
        return (probabilities[:, 1] > threshold).astype(int)
    return probabilities.argmax(axis=1)


@dataclass(frozen=True, eq=False)
class Scorer:
    """All that scoring needs. Vectors are laid out as `layout` says."""

    recipe: Recipe
    encoder: Encoder
    outcome: Outcome
    family: Family
    estimates: Array
    """Zero where aliased. Under separation, the finite part."""
    direction: Array | None = None
    """The direction in which a separated model's estimates are infinite."""
    threshold: float = 0.5
    """Of two classes, the event is predicted above this probability."""
    null_space: NullSpace | None = field(default=None, kw_only=True)
    edges: Edges | None = field(default=None, kw_only=True)
    card: Card | None = field(default=None, kw_only=True)
    sampling_offset: float = field(default=0.0, kw_only=True)
    """As in `Training`. Only the study of the training file needs it, so it is not saved."""

    @property
    def determines_all(self) -> bool:
        """Whether every complete row has a prediction."""
        return self.null_space is None and self.edges is None

    @property
    def layout(self) -> ParameterLayout:
        return layout_of(self.family, len(self.encoder.names))

    @property
    def uses_threshold(self) -> bool:
        return len(self.outcome.classes) == 2

    @cached_property
    def needs(self) -> Needs:
        """The columns that a prediction reads."""
        return self._needs(self._scoring_expressions)

    @cached_property
    def evaluation_needs(self) -> Needs:
        recipe = self.recipe
        expressions = [*recipe.fitting_expressions(training=False), *filter(None, [recipe.filter])]
        return self._needs(expressions)

    @property
    def _scoring_expressions(self) -> list[Expression]:
        return self.recipe.scoring_expressions()

    def _needs(self, expressions: list[Expression]) -> Needs:
        needs = self.recipe.needs(expressions, self.encoder.categories)
        return as_trained(needs, self.recipe, self.encoder, self.outcome.classes)

    def scorable(self, tables: Iterable[Table]) -> Iterator[Table]:
        """Yield the same rows in tables that can each be predicted alone."""
        yield from tables

    def evaluable(self, tables: Iterable[Table]) -> Iterator[Table]:
        """Yield the same rows in tables that can each be judged against their outcomes alone."""
        return self.scorable(tables)

    def informative(self, table: Table) -> Table:
        """Return those of the complete rows whose outcome the model has something to say about."""
        return table

    def estimable(self, table: Table, unseen: Unseen) -> Table:
        """Return those of the complete rows whose prediction the training rows determine."""
        return table if self.determines_all else self.row_inputs(table, unseen).scope.table

    def _determined(self, table: Table, null_space: NullSpace, moves: Array) -> Array:
        return null_space.determines(moves)

    def _moves(self, table: Table, unseen: Unseen, directions: Array, rows: Array) -> Array:
        design = ScoringDesign(self.encoder, Scope(table.take(rows)), unseen)
        return self.layout.row_inputs_of_each(design, directions)

    def row_inputs(self, table: Table, unseen: Unseen = "error") -> RowInputs:
        """Return the rows that miss no input and are estimable, as the likelihood takes them."""
        incomplete, _ = incomplete_rows(table, self._scoring_expressions)
        usable = np.ones(len(table), bool) if incomplete is None else ~incomplete
        scope, n_not_estimable = Scope(table.take(usable)), 0
        design = ScoringDesign(self.encoder, scope, unseen)
        with np.errstate(invalid="ignore"):  # a matrix is searched for NaN only if some shows
            z = self.layout.row_inputs(design, self.estimates)
            z_direction = None
            if self.direction is not None:
                z_direction = self.layout.row_inputs(design, self.direction)
            moves = self.null_space.moves(design) if self.null_space else None
        kept = np.ones(len(scope.table), bool)
        if isinstance(self.encoder, MatrixEncoder) and not np.isfinite(z).all():
            kept = ~scope.table.missing_in_matrix(MATRIX)
        if self.null_space and moves is not None:
            determined = self._determined(scope.table.take(kept), self.null_space, moves[kept])
            kept[kept.copy()], n_not_estimable = determined, int((~determined).sum())
        if self.edges:
            moves_of = partial(self._moves, scope.table.take(kept), unseen)
            determined = self.edges.determines(self.family, moves_of, int(kept.sum()))
            kept[kept.copy()] = determined
            n_not_estimable += int((~determined).sum())
        if not kept.all():
            usable[usable.copy()] = kept
            scope, z = Scope(scope.table.take(kept)), z[:, kept]
            z_direction = None if z_direction is None else z_direction[:, kept]
        if (offset := row_offsets(self.recipe, scope)) is not None:
            z[self.family.offset_entries] += offset
        rows = slice(None) if usable.all() else usable
        return RowInputs(rows, scope, z, z_direction, design.unseen, n_not_estimable)

    def probabilities(self, table: Table, unseen: Unseen = "error") -> Prediction:
        """Return each row's probability of each of the outcome's classes."""
        return self._by_class(table, unseen, logs=False)

    def class_log_probabilities(self, table: Table, unseen: Unseen = "error") -> Prediction:
        """Return the logarithms of `probabilities`, which keep their digits in the tails."""
        return self._by_class(table, unseen, logs=True)

    def _slices(self, table: Table) -> Iterable[Table]:
        return table.slices(min(_ROWS_IN_A_SLICE, _CELLS_IN_A_SLICE // self.family.n_classes))

    def _by_class(
        self, table: Table, unseen: Unseen, logs: bool, y: Array | None = None
    ) -> Prediction:
        self.family.response.require_classes("classes to predict")
        result, slices = np.empty((len(table), self.family.n_classes)), list(self._slices(table))

        def fill(job: tuple[Table, Array]) -> tuple[Counter[str], int]:
            rows, target = job
            inputs = self.row_inputs(rows, unseen)
            values = self._class_log_probabilities(inputs, y)
            self._require_defined(inputs, values)
            if self.outcome.baseline:
                values = values[np.argsort(self.outcome.order)]
            if not isinstance(inputs.rows, slice):
                target[:] = np.nan
            target[inputs.rows] = (values if logs else np.exp(values, out=values)).T
            return inputs.unseen, inputs.n_not_estimable

        targets = np.split(result, np.cumsum([len(rows) for rows in slices[:-1]], dtype=int))
        counts, empty = zip(*in_threads(fill, zip(slices, targets, strict=True)), strict=True)
        return Prediction(result, sum(counts, Counter[str]()), sum(empty))

    def _class_log_probabilities(self, inputs: RowInputs, y: Array | None) -> Array:
        columns = row_columns(self.recipe, self.family, inputs.scope)
        return class_log_probabilities(self.family, inputs.z, columns, inputs.z_direction)

    def _require_defined(self, inputs: RowInputs, values: Array) -> None:
        if np.isnan(values.max(initial=0.0)):
            row = int(np.isnan(values).any(axis=0).argmax())
            raise InputError(
                f"{inputs.scope.table.locate(row)}: the likelihood {self.family.likelihood.name!r} is "
                f"not defined at eta = {inputs.z[0, row]:.4g}. Correct the row, or the likelihood's "
                "tails."
            )

    def predicted(self, table: Table, probabilities: Array) -> Array:
        """Return each row's predicted class, and -1 where the row was left empty."""
        codes = predicted_classes(probabilities, self.threshold)
        codes[np.isnan(probabilities[:, 0])] = -1
        return codes

    def linear_predictors(self, table: Table, unseen: Unseen = "error") -> Prediction:
        """Return the linear predictors, with the offset, in the order of `predictor_names`."""
        inputs, k = self.row_inputs(table, unseen), self.family.n_predictors
        z, along = inputs.z, inputs.z_direction
        if along is not None:
            z = np.where(np.abs(along) > ON_THE_BOUNDARY, np.copysign(np.inf, along), z)
        result = np.full((len(table), k), np.nan)
        result[inputs.rows] = z[:k].T
        return Prediction(result, inputs.unseen, inputs.n_not_estimable)

    @property
    def predictor_names(self) -> list[str]:
        return self.layout.predictor_names(self.outcome.baseline_first)

    def log_probabilities(self, table: Table, unseen: Unseen = "error") -> Array:
        """Return the log-probability of the outcome of each row that can be scored."""
        inputs, family = self.row_inputs(table, unseen), self.family
        y = self.outcome.observed(self.recipe, inputs.scope.table)
        if not self.outcome.classes:
            return self._outcome_log_probabilities(inputs, y)
        columns = outcome_columns(self.recipe, inputs.scope)
        counts = family.response.class_counts(y, columns, family.n_classes)
        logs = self._class_log_probabilities(inputs, None)
        return (counts * np.where(counts > 0, logs, 0.0)).sum(axis=0)

    def _outcome_log_probabilities(self, inputs: RowInputs, y: Array) -> Array:
        columns = row_columns(self.recipe, self.family, inputs.scope)
        return outcome_log_probabilities(self.family, inputs.z, y, columns)

    def for_population(self) -> "Scorer":
        """Return a scorer that knows nothing of the groups that training saw."""
        return self

    def scored(self, table: Table) -> tuple[Scored, Counter[str]]:
        """Return complete, estimable rows with their outcomes. Unseen levels get the average."""
        logs, unseen, _ = self._by_class(table, "average", logs=True, y=self._given_outcomes(table))
        strata, probabilities = self.outcome.strata(self.recipe), np.exp(logs)
        y = strata(table) if strata else self.outcome.observed(self.recipe, table)
        weights, predicted = (
            row_weights(self.recipe, Scope(table)),
            self.predicted(table, probabilities),
        )
        return Scored(y, probabilities, predicted, weights, log_probabilities=logs), unseen

    def _given_outcomes(self, table: Table) -> Array | None:
        """Return the outcomes, if the probabilities that are judged are conditional on some."""
        return None
