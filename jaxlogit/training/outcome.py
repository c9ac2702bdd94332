"""The outcome: its classes, their order, and the likelihood that suits them."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Literal

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encodings import Learned, LevelCounts, find_level, match_levels
from jaxlogit.design.recipe import FORMULA, Recipe
from jaxlogit.errors import InputError, listing
from jaxlogit.estimation.problem import Totals
from jaxlogit.likelihoods import Likelihood, logit, multinomial
from jaxlogit.likelihoods.choice import as_penalised, check_keys, chosen_likelihood
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.responses import Counts, FoundClasses, Numeric, response_of
from jaxlogit.tables.batches import Batches, merged
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Column, Labels, Table, as_labels, is_boolean
from jaxlogit.training.row_values import outcome_columns, row_weights

MAX_CLASSES = 200
_USE_TRIALS = (
    "If it is a proportion, make the number of events the outcome, and name the column of their "
    "`trials`."
)


class Outcome(Learned):
    """The classes as results list them: sorted, with an event last, or in their stated order."""

    name: str
    classes: list[str]
    """Empty where the likelihood takes the outcome as a number."""
    numbers: list[float] | None = None
    baseline: int = 0
    type: Literal["text", "number", "boolean"] = "text"
    """What the caller's own values were, so that predictions come back alike."""

    @cached_property
    def order(self) -> list[int]:
        """The classes as the likelihood numbers them: the baseline first."""
        return sorted(range(len(self.classes)), key=lambda place: place != self.baseline)

    @cached_property
    def baseline_first(self) -> list[str]:
        return [self.classes[place] for place in self.order]

    @cached_property
    def values(self) -> Array:
        if self.type == "text" or not self.numbers:
            return np.array(self.classes, object)
        numbers = np.array(self.numbers)
        if self.type == "boolean":
            return numbers.astype(bool)
        if np.abs(numbers).max() >= 2**53 and all(c.lstrip("-").isdigit() for c in self.classes):
            return np.array(list(map(int, self.classes)))  # a float would lose their last digits
        return numbers.astype(int) if (numbers == np.round(numbers)).all() else numbers

    def codes(self, recipe: Recipe, table: Table, order: Sequence[int] | None = None) -> Array:
        """Return each row's place among the classes, taken in `order` if that is given."""
        order = order or range(len(self.classes))
        column = Scope(table).column(recipe.outcome)
        places = {self.classes[original]: place for place, original in enumerate(order)}
        codes = match_levels(column, places, self.numbers and [self.numbers[p] for p in order])
        if len(codes) and codes.max() == len(places):
            row = int(codes.argmax())
            label = as_labels(column[row : row + 1])
            raise InputError(
                f"{table.locate(row)}: the class {label.levels[label.codes[0]]!r} of {self.name!r} "
                f"is in no training row, which have {listing(self.classes)}. Merge it with another "
                "class, filter it out, or split the rows another way."
            )
        return codes

    def observed(self, recipe: Recipe, table: Table) -> Array:
        """Return `y` as the likelihood takes it."""
        if self.strata(recipe):
            return self.codes(recipe, table, self.order)
        return Scope(table).numbers(recipe.outcome).astype(np.float64)

    def strata(self, recipe: Recipe) -> Callable[[Table], Array] | None:
        """Return the function that gives rows' classes, if each row has one."""
        by_row = self.classes and "trials" not in recipe.roles
        return partial(self.codes, recipe) if by_row else None


def learn_outcome(recipe: Recipe, batches: Batches[Table]) -> tuple[Outcome, Family, Totals]:
    """Find the classes in the training rows, and settle the likelihood."""
    if not batches:
        raise InputError(
            "one of the processes has no training rows. Spread such rows over all the files.",
            "solver.distributed",
        )
    model, name = recipe.settings.model, recipe.outcome.text
    likelihood = chosen_likelihood(model) or (logit if model.trials else None)
    if likelihood is None:
        return _learn_classes(recipe, batches, None)
    check_keys(model, likelihood)
    match response_of(likelihood, bool(model.trials)):
        case Numeric():
            outcome, family = Outcome(name=name, classes=[], type="number"), Family(likelihood, 0)
        case Counts():
            outcome = Outcome(name=name, classes=["0", "1"], numbers=[0.0, 1.0], type="number")
            family = Family(likelihood, trials=True)
        case _:
            return _learn_classes(recipe, batches, likelihood)
    totals = count_totals(recipe, batches, outcome, family)
    if not totals.class_weights.all():
        raise InputError("all trials have one outcome. A model needs both.", "model.trials")
    return outcome, family, totals


def _learn_classes(
    recipe: Recipe, batches: Batches[Table], likelihood: Likelihood | None
) -> tuple[Outcome, Family, Totals]:
    model, name = recipe.settings.model, recipe.outcome.text
    counts = _count_classes(recipe, batches)
    levels, numbers = counts.sorted()
    if len(levels) < 2:
        raise InputError(
            f"the outcome {name!r} is {levels[0]!r} in every fitted row. A model needs two classes: "
            "check the filter, the split and the rows dropped for missing values.",
            FORMULA,
        )
    stated_as_classes = counts.order or model.event or model.baseline
    if likelihood is None:
        if numbers and not stated_as_classes and _are_proportions(numbers):
            raise InputError(
                f"the outcome {name!r} has values such as {listing(levels, 4)}. {_USE_TRIALS} If "
                "they are classes, set `likelihood: multinomial` or `ordinal`, or name the `event`.",
                FORMULA,
            )
        likelihood = logit if len(levels) == 2 else multinomial
        check_keys(model, likelihood)
    family = Family(as_penalised(likelihood, model), len(levels))
    found = FoundClasses(
        name, levels, numbers, counts.ordered, lambda v, key: find_level(v, levels, numbers, key)
    )
    shown, baseline = family.response.arrange(found, model)
    outcome = Outcome(
        name=name,
        classes=[levels[place] for place in shown],
        numbers=numbers and [numbers[place] for place in shown],
        baseline=baseline,
        type=_type_of(Scope(next(batches[0].slices(1))).column(recipe.outcome)),
    )
    weights = np.array([counts.weights[label] for label in outcome.baseline_first], float)
    rows = np.array([counts.rows[label] for label in outcome.baseline_first])
    return outcome, family, Totals(int(rows.sum()), weights.sum(), weights, rows)


def _are_proportions(numbers: list[float]) -> bool:
    return all(0 <= number <= 1 for number in numbers) and any(number % 1 for number in numbers)


def _type_of(column: Column) -> Literal["text", "number", "boolean"]:
    if is_boolean(column):
        return "boolean"
    return "text" if isinstance(column, Labels) else "number"


def _count_classes(recipe: Recipe, batches: Batches[Table]) -> LevelCounts:
    def within_limit(counts: LevelCounts) -> LevelCounts:
        if len(counts.rows) > MAX_CLASSES:
            raise InputError(
                f"the outcome {recipe.outcome.text!r} has over {MAX_CLASSES} classes "
                f"({listing(counts.rows, 3)}). If it is a measurement, derive classes from it, as in "
                f"`high: amount > 100`. {_USE_TRIALS}",
                FORMULA,
            )
        return counts

    def of_batch(batch: Table) -> LevelCounts:
        scope, counts = Scope(batch), LevelCounts()
        counts.add(scope.column(recipe.outcome), row_weights(recipe, scope))
        return within_limit(counts)

    return batches.reduce(of_batch, lambda first, second: within_limit(merged(first, second)))


def count_totals(
    recipe: Recipe, batches: Batches[Table], outcome: Outcome, family: Family
) -> Totals:
    """Add up the rows, their weight and that of each class, once the classes are known."""

    def of_batch(batch: Table) -> tuple[int, float, Array]:
        scope, y = Scope(batch), outcome.observed(recipe, batch)
        weights, columns = row_weights(recipe, scope), outcome_columns(recipe, scope)
        if (trials := family.response.trials(columns)) is not None:
            _check_counts(batch, y, trials)
        weights = np.ones(len(y)) if weights is None else weights
        class_counts = family.response.class_counts(y, columns, family.n_classes)
        return len(y), float(weights.sum()), class_counts @ weights

    return Totals(*batches.sum(of_batch), class_rows=None)


def _check_counts(batch: Table, events: Array, trials: Array) -> None:
    faulty = (events < 0) | (events > trials) | (events % 1 != 0) | (trials % 1 != 0)
    if faulty.any():
        row = int(faulty.argmax())
        raise InputError(
            f"{batch.locate(row)}: {events[row]:g} events out of {trials[row]:g} trials. "
            "Both must be whole numbers, and the events between 0 and the trials.",
            "model.trials",
        )
