"""The tables and the notes that a fit of choices gains."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from jaxlogit.design.choice.scenarios import named_scenarios
from jaxlogit.inference.choice.market import Market, UndefinedResultError
from jaxlogit.inference.result import FitResult
from jaxlogit.inference.wald import wald_columns
from jaxlogit.likelihoods.nested import is_nested
from jaxlogit.records import Note, ResultTable
from jaxlogit.settings.choice import ChoiceSettings

# Beyond these, tables of every pair of alternatives are too long to read, and wait to be asked for.
_MOST_ALTERNATIVES, _MOST_COLUMNS = 20, 200
_NEAR_ZERO = 1e-3


def with_choice_results(result: FitResult) -> FitResult:
    """Add the tables that the section `choice` asks for, and any notes on dissimilarities."""
    notes, tables = list(_dissimilarity_notes(result)), {}
    if chosen := result.settings.choice:
        try:
            makers = _makers(_market(result), chosen)
        except UndefinedResultError as error:
            makers = {}
            notes.append(_lacking("shares, elasticities or surplus", error))
        for name, make in makers.items():
            try:
                tables[name] = make()
            except UndefinedResultError as error:  # it must not cost the user the fit
                notes.append(_lacking(name, error))
    if not (notes or tables):
        return result
    return replace(result, notes=(*result.notes, *notes), tables=result.tables | tables)


def with_usual_choice_tables(result: FitResult) -> FitResult:
    """Add the shares and the attributes' elasticities, which a run writes unasked."""
    scorer, chosen = result.scorer, result.settings.choice
    is_settled = chosen is not None and chosen.elasticities is not None
    if (
        "alternative" not in scorer.recipe.roles
        or is_settled
        or scorer.layout.width > _MOST_COLUMNS
    ):
        return result
    tables = dict(result.tables)
    with suppress(UndefinedResultError):  # the fit's own notes say why
        market = _market(result)
        if len(market.alternatives) <= _MOST_ALTERNATIVES:
            if chosen is None:
                tables["shares"] = market.shares({})
            if attributes := market.attributes():
                tables["elasticities"] = market.elasticities(attributes, "choice.elasticities")
    return replace(result, tables=tables)


def _market(result: FitResult) -> Market:
    assert result.training is not None
    return Market(result.scorer, result.estimates, result.training.batches)


def _makers(market: Market, chosen: ChoiceSettings) -> dict[str, Callable[[], ResultTable]]:
    scenarios = named_scenarios(chosen)
    makers = {"shares": lambda: market.shares(scenarios)}
    if variables := chosen.elasticities:
        makers["elasticities"] = lambda: market.elasticities(variables, "choice.elasticities")
    if price := chosen.price:
        makers["surplus"] = lambda: market.surplus(scenarios, price, "choice.price")
    return makers


def _lacking(what: str, error: UndefinedResultError) -> Note:
    return Note(kind="choice", message=f"There is no table of {what}: {error.message}")


def _dissimilarity_notes(result: FitResult) -> Iterator[Note]:
    """Name each dissimilarity outside (0, 1], where the model disagrees with utility maximisation."""
    likelihood, estimates = result.scorer.family.likelihood, result.estimates
    if not is_nested(likelihood):
        return
    names, level = {p.name for p in likelihood.parameters}, result.settings.inference.level
    lows = wald_columns(estimates.values, estimates.std_errors, level, estimates.df)["ci_low"]
    for term, value, low in zip(estimates.terms, estimates.values, lows, strict=True):
        if term not in names or _NEAR_ZERO <= value <= 1 + 1e-9:
            continue
        if value < _NEAR_ZERO:
            message = (
                f"{term!r} has fallen to 0, out of the range (0, 1] in which a nested logit agrees "
                "with utility maximisation: choices within that nest are all but certain. Try other "
                "nests."
            )
        else:
            verdict = "lies wholly above 1" if low > 1 else "includes 1"
            interval = "" if np.isnan(low) else f" Its interval {verdict}."
            message = (
                f"{term!r} is {value:.4g}, outside the range (0, 1] in which a nested logit agrees "
                f"with utility maximisation for all values of the variables.{interval} Remove the "
                f'nest, try others, or set `bounds: {{"{term}": {{max: 1}}}}`.'
            )
        yield Note(kind="dissimilarity", message=message, terms=[term])
