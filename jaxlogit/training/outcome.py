"""The outcome: its classes, their order, and the likelihood that suits them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from jaxlogit import hosts
from jaxlogit.arrays import Array
from jaxlogit.design.encodings import Learned, LevelCounts, find_level, match_levels
from jaxlogit.design.recipe import FORMULA, Recipe
from jaxlogit.errors import InputError, listing
from jaxlogit.estimation.problem import Totals
from jaxlogit.likelihoods import Likelihood, logit, multinomial
from jaxlogit.settings import ModelSettings
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Labels, Table, as_labels
from jaxlogit.threads import parallel_map
from jaxlogit.training.choice import as_penalised, check_keys, chosen_likelihood, refuse_keys

MAX_CLASSES = 200
_IMPLIED = (("0", "1"), ("false", "true"), ("no", "yes"))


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
    def values(self) -> Array:
        if self.type == "text" or self.numbers is None:
            return np.array(self.classes, object)
        numbers = np.array(self.numbers)
        if self.type == "boolean":
            return numbers.astype(bool)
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
        if self.classes and "trials" not in recipe.roles:
            return self.codes(recipe, table, self.order)
        return Scope(table).numbers(recipe.outcome).astype(np.float64)


def learn_outcome(recipe: Recipe, batches: Sequence[Table]) -> tuple[Outcome, Likelihood, Totals]:
    """Find the classes in the training rows, and settle the likelihood."""
    if not batches:
        raise InputError(
            f"process {hosts.index()} has no training rows. Spread such rows over all the files.",
            hosts.KEY,
        )
    model, name = recipe.settings.model, recipe.outcome.text
    likelihood = chosen_likelihood(model)
    if likelihood is not None:
        check_keys(model, likelihood)
    if likelihood is not None and likelihood.outcomes is None:
        refuse_keys(model, likelihood, ", whose outcome is a number", "event", "baseline", "order")
        outcome = Outcome(name=name, classes=[], type="number")
        return outcome, likelihood, _numeric_totals(recipe, batches)
    if model.trials:
        likelihood = likelihood or logit
        check_keys(model, likelihood)
        refuse_keys(model, likelihood, " of counts out of `trials`", "event", "baseline", "order")
        outcome = Outcome(name=name, classes=["0", "1"], numbers=[0.0, 1.0], type="number")
        return outcome, likelihood, _trial_totals(recipe, batches)
    counts, batch_rows = _count_classes(recipe, batches)
    levels, numbers = counts.sorted()
    if len(levels) < 2:
        raise InputError(
            f"the outcome {name!r} is {levels[0]!r} in every fitted row. A model needs two classes: "
            "check the filter, the split and the rows dropped for missing values.",
            FORMULA,
        )
    if likelihood is None:
        likelihood = logit if len(levels) == 2 else multinomial
        check_keys(model, likelihood)
    likelihood = as_penalised(likelihood, model)
    shown, baseline = _arranged(model, likelihood, name, levels, numbers, counts.ordered)
    column = Scope(next(batches[0].slices(1))).column(recipe.outcome)
    kind: Any = (
        "text" if isinstance(column, Labels) else "boolean" if column.dtype == bool else "number"
    )
    outcome = Outcome(
        name=name,
        classes=[levels[place] for place in shown],
        numbers=numbers and [numbers[place] for place in shown],
        baseline=baseline,
        type=kind,
    )
    fitted = [outcome.classes[place] for place in outcome.order]
    weights = np.array([counts.weights[level] for level in fitted], float)
    totals = Totals(batch_rows, weights.sum(), weights, np.array([counts.rows[c] for c in fitted]))
    return outcome, likelihood, totals


def _count_classes(recipe: Recipe, batches: Sequence[Table]) -> tuple[LevelCounts, list[int]]:
    def of_batch(batch: Table) -> LevelCounts:
        scope, counts = Scope(batch), LevelCounts()
        counts.add(scope.column(recipe.outcome), row_weights(recipe, scope))
        return counts

    counts, batch_rows = LevelCounts(), []
    for part in parallel_map(of_batch, batches):
        counts.merge(part)
        batch_rows.append(part.rows.total())
        if len(counts.rows) > MAX_CLASSES:
            raise InputError(
                f"the outcome {recipe.outcome.text!r} has over {MAX_CLASSES} classes "
                f"({listing(counts.rows, 3)}). If it is a measurement, derive classes from it, as in "
                "`high: amount > 100`.",
                FORMULA,
            )
    return hosts.merged(counts), batch_rows


def row_weights(recipe: Recipe, scope: Scope) -> Array | None:
    expression = recipe.roles.get("weights")
    return scope.numbers(expression).astype(np.float64, copy=False) if expression else None


def _arranged(
    model: ModelSettings,
    likelihood: Likelihood,
    name: str,
    levels: list[str],
    numbers: list[float] | None,
    ordered: bool,
) -> tuple[list[int], int]:
    """Return the order in which results list the sorted levels, and the baseline's place in it."""
    places, what = list(range(len(levels))), f" of {len(levels)} classes"
    if likelihood.outcomes == "classes":
        refuse_keys(model, likelihood, what, "event", "order")
        wanted = model.baseline
        return places, 0 if wanted is None else find_level(
            wanted, levels, numbers, "model.baseline"
        )
    if likelihood.outcomes == "ordered":
        refuse_keys(model, likelihood, what, "event", "baseline")
        if model.order is None and (numbers or ordered):
            return places, 0
        shown = [find_level(level, levels, numbers, "model.order") for level in model.order or ()]
        if sorted(shown) != places:
            raise InputError(
                f"list each class of {name!r} once, from lowest to highest: {listing(levels, 20)}.",
                "model.order",
            )
        return shown, 0
    if len(levels) > 2:
        raise InputError(
            f"a {likelihood.name} model needs two classes, and {name!r} has {listing(levels)}. "
            "Filter or derive two classes, or use `likelihood: multinomial`."
            + (
                "" if likelihood.margins else " For other outcomes, see `Likelihood(outcomes=...)`."
            ),
            "model.likelihood",
        )
    refuse_keys(model, likelihood, f"{what}, which takes `event`", "baseline", "order")
    if model.event is not None:
        event = find_level(model.event, levels, numbers, "model.event")
    else:
        folded = [f"{n:g}" for n in numbers] if numbers else [level.casefold() for level in levels]
        if (pair := tuple(sorted(folded))) not in _IMPLIED:
            raise InputError(
                f"the outcome {name!r} has the classes {levels[0]!r} and {levels[1]!r}. Say which "
                f"is the event, as in `event: {levels[0]}`.",
                "model.event",
            )
        event = folded.index(pair[1])
    return [1 - event, event], 0


def _numeric_totals(recipe: Recipe, batches: Sequence[Table]) -> Totals:
    batch_rows, weight = [], 0.0
    for scope in map(Scope, batches):
        weights = row_weights(recipe, scope)
        batch_rows.append(len(scope.table))
        weight += len(scope.table) if weights is None else weights.sum()
    return Totals(batch_rows, hosts.summed(weight), np.zeros(0), None)


def _trial_totals(recipe: Recipe, batches: Sequence[Table]) -> Totals:
    batch_rows, weight, class_weights = [], 0.0, np.zeros(2)
    for scope in map(Scope, batches):
        events, trials = scope.numbers(recipe.outcome), scope.numbers(recipe.roles["trials"])
        faulty = (events < 0) | (events > trials) | (events % 1 != 0) | (trials % 1 != 0)
        if faulty.any():
            row = int(faulty.argmax())
            raise InputError(
                f"{scope.table.locate(row)}: {events[row]:g} events out of {trials[row]:g} trials. "
                "Both must be whole numbers, and the events between 0 and the trials.",
                "model.trials",
            )
        weights = row_weights(recipe, scope)
        weights = np.ones(len(events)) if weights is None else weights
        batch_rows.append(len(events))
        weight += weights.sum()
        class_weights += weights @ np.column_stack([trials - events.astype(float), events])
    weight, class_weights = hosts.summed((weight, class_weights))
    if not class_weights.all():
        raise InputError("all trials have one outcome. A model needs both.", "model.trials")
    return Totals(batch_rows, weight, class_weights, None)
