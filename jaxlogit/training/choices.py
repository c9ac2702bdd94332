"""Choice situations: that each has one choice, and what their rows show of the settings."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.choice.offers import label_at, lost_outcomes
from jaxlogit.design.choice.scenarios import named_scenarios
from jaxlogit.design.encodings import LevelCounts
from jaxlogit.design.recipe import Recipe
from jaxlogit.design.usable_rows import Dropped, usable_rows
from jaxlogit.errors import InputError, counted, listing, suggest
from jaxlogit.likelihoods.choice import chosen_likelihood
from jaxlogit.likelihoods.units import MatchedSet, unit_of, varies_within
from jaxlogit.settings import label_of
from jaxlogit.settings.choice import CHOSEN, Scenario
from jaxlogit.tables.batches import Batches, merged
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Labels, Table, as_labels
from jaxlogit.training.groups import codes_of
from jaxlogit.training.outcome import Outcome, learn_outcome
from jaxlogit.training.prepared import Prepared

_STRUCTURE = ("group", "alternative", "available")


def require_one_choice(
    recipe: Recipe, outcome: Outcome, batches: Iterable[Table], dropped: Dropped
) -> None:
    """Refuse a situation with no choice or several, or whose choice was not on offer.

    The batches are of usable rows, and cut no situation. One whose chosen row was filtered out or
    incomplete is no fault of the data.
    """
    if "alternative" not in recipe.roles:
        return
    not_chosen = outcome.baseline_first[0]
    for label, place, alternative in dropped.not_offered:
        if label == outcome.baseline_first[1]:
            named = recipe.settings.model.available
            sign = f"{named!r} says so" if named else "all its attributes are empty"
            raise InputError(
                f"{place}: {alternative!r} was chosen, but it was not on offer: {sign}. Correct "
                "the row, or leave the situation out with `data.filter`."
            )
    lost = [situations for label, situations in dropped.lost_outcomes if label != not_chosen]
    excused = {label_of(situation) for situations in lost for situation in situations}
    for batch in batches:
        codes, y = codes_of(recipe, batch), outcome.observed(recipe, batch)
        refuse_several_choices(recipe, batch, codes, y)
        lacking = batch.take((np.bincount(codes, y) == 0)[codes])
        if len(lacking) and excused:
            names = as_labels(Scope(lacking).column(recipe.roles["group"]))
            lacking = lacking.take(names.lookup([n not in excused for n in names.levels], False))
        if len(lacking):
            raise _no_choice(recipe, lacking)


def require_one_choice_among(recipe: Recipe, outcome: Outcome, table: Table, kept: Table) -> None:
    """As `require_one_choice`, for whole situations of which a filter has left the rows `kept`."""
    dropped = Dropped(lost_outcomes=lost_outcomes(recipe.roles, recipe.outcome, table, kept))
    usable = usable_rows(recipe, kept, dropped, training=False)
    require_one_choice(recipe, outcome, [usable], dropped)


def refuse_several_choices(recipe: Recipe, table: Table, codes: Array, y: Array) -> None:
    """Raise for the first situation in which more than one alternative was chosen."""
    n_choices = np.bincount(codes, y)
    if (n_choices <= 1).all():
        return
    first = codes[(n_choices[codes] > 1).argmax()]
    rows = np.flatnonzero((codes == first) & (y == 1))
    names = [label_at(recipe.roles["alternative"], table, row) for row in rows[:8]]
    numbers = ", ".join(map(str, table.row_numbers()[rows[:8]]))
    where = "" if recipe.settings.data.wide else f" in rows {numbers}"
    raise InputError(
        f"{table.locate(rows[1])}: {_situation(recipe, table, rows[0])} has {len(rows)} choices, "
        f"{listing(names)}{where}{_others(int((n_choices > 1).sum()))}. A situation has one. "
        "Correct the rows, or check that `model.group` tells each choice from the next."
    )


def _no_choice(recipe: Recipe, rows: Table) -> InputError:
    others, name = _others(int(codes_of(recipe, rows).max()) + 1), recipe.outcome.text
    wide = recipe.settings.data.wide
    if wide and _names_alternative(recipe, rows):
        cell = as_labels(rows[next(iter(recipe.outcome.sources))][:1])
        return InputError(
            f"{rows.locate(0)}: {name!r} is {cell.levels[cell.codes[0]]!r}, which is not one of "
            f"the alternatives, {listing(rows[wide.alternative].levels)}{others}. Correct it, or "
            "leave such rows out with `data.filter`. Under `data.wide`, `codes` says what codes "
            "stand for, and `alternatives` with `absent` adds one that has no columns."
        )
    return InputError(
        f"{rows.locate(0)}: {_situation(recipe, rows, 0)} has no choice{others}. Mark the chosen "
        f"alternative in {name!r}, or leave the situation out with `data.filter`. If choosing "
        "nothing was possible, give that a row as an alternative of its own."
    )


def _names_alternative(recipe: Recipe, rows: Table) -> bool:
    """Say whether a wide table has one column for its outcome, and not one for each alternative."""
    if recipe.outcome.column != CHOSEN:
        return False
    chosen, given = (as_labels(rows[name]) for name in (CHOSEN, *recipe.outcome.sources))
    return list(chosen.levels) != list(given.levels)


def _situation(recipe: Recipe, table: Table, row: int) -> str:
    if recipe.settings.data.wide:
        return "this situation"
    group = recipe.roles["group"]
    return f"the situation with {group.text} = {label_at(group, table, row)!r}"


def _others(n_situations: int) -> str:
    return f" ({counted(n_situations, 'such situation')} in all)" if n_situations > 1 else ""


def alternatives_in(recipe: Recipe, batches: Batches[Table]) -> list[str]:
    """Return the alternatives that the rows have, in the order of a category's levels."""

    def of_batch(batch: Table) -> LevelCounts:
        counts = LevelCounts()
        counts.add(Scope(batch).column(recipe.roles["alternative"]))
        return counts

    return batches.reduce(of_batch, merged).sorted()[0]


def checked_choices(prepared: Prepared) -> Prepared:
    """Check any choice situations, and add to the settings what a saved model must know of them."""
    if "group" not in prepared.recipe.roles:
        return prepared
    recipe, batches = copy(prepared.recipe), prepared.batches
    settings = recipe.settings
    model, data = settings.model, settings.data
    if "alternative" in recipe.roles:
        if _names_alternative(recipe, batches[0]) and not any(
            b[CHOSEN].codes.any() for b in batches
        ):
            raise _no_choice(recipe, batches[0])  # before the outcome is found to have one class
        outcome = learn_outcome(recipe, batches)[0]
        for each in prepared.copies.values() or [prepared]:
            require_one_choice(recipe, outcome, each.batches, each.dropped)
    if model.alternative and (model.nests or settings.choice):  # a slip need not wait for the fit
        alternatives = alternatives_in(recipe, batches)
        _check_nests(model.nests or {}, alternatives)
        for key, scenario in named_scenarios(settings.choice).values():
            check_scenario(recipe, scenario, key, alternatives)
    if data.wide:  # new rows have the same alternatives, whatever further columns they have
        levels = list(batches[0][data.wide.alternative].levels)
        data = data.model_copy(
            update={"wide": data.wide.model_copy(update={"alternatives": levels})}
        )
    if model.characteristics is None and (found := _characteristics(recipe, batches)):
        model = model.model_copy(update={"characteristics": found})
    recipe.settings = settings.model_copy(update={"model": model, "data": data})
    return replace(prepared, recipe=recipe)


def _require_known(names: Iterable[str], alternatives: Sequence[str], key: str) -> None:
    if unknown := [name for name in names if name not in alternatives]:
        advice = suggest(unknown[0], alternatives)
        raise InputError(f"no row in use has the alternative {unknown[0]!r}. {advice}", key)


def check_scenario(
    recipe: Recipe, scenario: Scenario, key: str, alternatives: Sequence[str]
) -> None:
    """Refuse a scenario that names an unknown alternative, or changes what no utility reads."""
    _require_known(scenario.without, alternatives, f"{key}.without")
    fixed = {n for role in _STRUCTURE if role in recipe.roles for n in recipe.roles[role].sources}
    read = dict.fromkeys(name for e in recipe.scoring_expressions() for name in e.sources)
    columns = [name for name in read if name not in fixed]
    for name, value in scenario.change.items():
        own_key = f"{key}.change.{name}"
        if isinstance(value, dict):
            _require_known(value, alternatives, own_key)
        if name in columns:
            continue
        if name in fixed:
            reason = "says what is on offer. Withdraw an alternative with `without`, or add one in "
            reason += "rows of your own."
        elif name in recipe.derived:
            reason = (
                f"is derived. Change what it comes from: {listing(recipe.derived[name].sources)}."
            )
        else:
            reason = f"is not a column that utility depends on. {suggest(name, columns)}"
        raise InputError(f"{name!r} {reason}", own_key)


def _check_nests(nests: dict[str, list[str]], alternatives: Sequence[str]) -> None:
    for nest, members in nests.items():
        key = f"model.nests.{nest}"
        _require_known(members, alternatives, key)
        if len(members) == len(alternatives):
            raise InputError(
                "this nest holds every alternative, so its dissimilarity cannot be told from the "
                "scale of the coefficients. Leave at least one alternative out of it.",
                key,
            )


def _characteristics(recipe: Recipe, batches: Batches[Table]) -> list[str]:
    """Return the factors in interactions that are constant within every matched set."""
    names = dict.fromkeys(n for term in recipe.formulas[""].terms if len(term) > 1 for n in term)
    likelihood = chosen_likelihood(recipe.settings.model) if names else None
    if likelihood is None or not isinstance(unit_of(likelihood), MatchedSet):
        return []
    varying = vary_within_groups(recipe, batches, [recipe.factors[n].expression for n in names])
    return [name for name, varies in zip(names, varying, strict=True) if not varies]


def vary_within_groups(
    recipe: Recipe, batches: Batches[Table], expressions: Sequence[Expression]
) -> Array:
    """Return whether each expression differs between the rows of any group."""

    def of_batch(batch: Table) -> Array:
        codes, scope, varying = codes_of(recipe, batch), Scope(batch), []
        for column in map(scope.column, expressions):
            values = column.codes if isinstance(column, Labels) else column
            values = np.nan_to_num(values, nan=np.inf) if values.dtype.kind == "f" else values
            varying.append(varies_within(codes, values).any())
        return np.array(varying, bool)

    return batches.reduce(of_batch, np.logical_or)
