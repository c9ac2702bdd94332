"""The tables and the notes that a fit of choices gains."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from jaxlogit.design.choice.scenarios import named_scenarios
from jaxlogit.inference.choice.imputations import OfMarket, of_fitted_situations
from jaxlogit.inference.choice.market import UndefinedResultError
from jaxlogit.inference.result import FitResult
from jaxlogit.inference.wald import wald_columns
from jaxlogit.likelihoods.nested import is_nested
from jaxlogit.records import Note
from jaxlogit.settings.choice import ChoiceSettings
from jaxlogit.training.choices import alternatives_in

# Beyond these, tables of every pair of alternatives are too long to read, and wait to be asked for.
_MOST_ALTERNATIVES, _MOST_COLUMNS = 20, 200
_NEAR_ZERO = 1e-3
_ELASTICITIES = "choice.elasticities"


def with_choice_results(result: FitResult) -> FitResult:
    """Add the tables that the section `choice` asks for, and any notes on dissimilarities."""
    notes, tables, chosen = list(_dissimilarity_notes(result)), {}, result.settings.choice
    for name, make in (_makers(chosen) if chosen else {}).items():
        try:
            tables[name] = of_fitted_situations(result, make)
        except UndefinedResultError as error:  # it must not cost the user the fit
            message = f"There is no table of {name}: {error.message}"
            notes.append(Note(kind="choice", message=message))
    if not (notes or tables):
        return result
    return replace(result, notes=(*result.notes, *notes), tables=result.tables | tables)


def with_usual_choice_tables(result: FitResult) -> FitResult:
    """Add the shares and the attributes' elasticities, which a run writes unasked."""
    recipe, chosen = result.scorer.recipe, result.settings.choice
    if "alternative" not in recipe.roles or (chosen and chosen.elasticities is not None):
        return result
    alternatives = alternatives_in(recipe, result.training_rows().batches)
    if len(alternatives) > _MOST_ALTERNATIVES or result.scorer.layout.width > _MOST_COLUMNS:
        return result
    tables = dict(result.tables)
    with suppress(
        UndefinedResultError
    ):  # the fit is separated, as a note says, or has no attribute
        if chosen is None:
            tables["shares"] = of_fitted_situations(result, lambda market: market.shares({}))
        tables["elasticities"] = of_fitted_situations(
            result, lambda market: market.elasticities(None, _ELASTICITIES)
        )
    return replace(result, tables=tables)


def _makers(chosen: ChoiceSettings) -> dict[str, OfMarket]:
    scenarios = named_scenarios(chosen)
    makers: dict[str, OfMarket] = {"shares": lambda market: market.shares(scenarios)}
    if variables := chosen.elasticities:
        makers["elasticities"] = lambda market: market.elasticities(variables, _ELASTICITIES)
    if price := chosen.price:
        makers["surplus"] = lambda market: market.surplus(scenarios, price, "choice.price")
    return makers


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
