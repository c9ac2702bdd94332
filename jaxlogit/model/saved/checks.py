"""Checks that the parts of a restored model agree, so that damage shows on loading."""

import numpy as np

from jaxlogit.design.encoder import FormulaEncoder
from jaxlogit.model.state import ModelState
from jaxlogit.scoring.scorer import Scorer


def checked(model: ModelState) -> ModelState:
    """Return `model`, or raise a ValueError that says which of its parts is damaged."""
    for what, holds in (_scorer_checks(model.scorer) | _result_checks(model)).items():
        if not holds:
            raise ValueError(what)
    return model


def _scorer_checks(scorer: Scorer) -> dict[str, bool]:
    outcome, encoder, direction = scorer.outcome, scorer.encoder, scorer.direction
    count, recipe = len(outcome.classes), scorer.recipe
    allowed = {"binary": count == 2, "classes": count >= 2, "ordered": count >= 2}
    outcomes = scorer.family.likelihood.outcomes
    return {
        "its classes do not suit its likelihood": allowed.get(str(outcomes), count != 1),
        "a class is listed twice": len(set(outcome.classes)) == count,
        "its classes and their values differ": outcome.numbers is None
        or (len(outcome.numbers) == count and bool(np.isfinite(outcome.numbers).all())),
        "its baseline is not a class": 0 <= outcome.baseline < max(count, 1),
        "its threshold is not a probability": 0 <= scorer.threshold <= 1,
        "a coefficient is not a number": bool(np.isfinite(scorer.estimates).all()),
        "its direction of separation does not match its coefficients": direction is None
        or (direction.shape == scorer.estimates.shape and bool(np.isfinite(direction).all())),
        "its encodings do not match its formula": not isinstance(encoder, FormulaEncoder)
        or encoder.encodings.keys() - recipe.indicators().keys()
        == recipe.factors.keys() - recipe.indicators().keys(),
    }


def _result_checks(model: ModelState) -> dict[str, bool]:
    table, size = model.estimates, len(model.scorer.estimates)
    columns = (table.classes, table.terms, table.values, table.status, table.has_odds_ratio)
    given = [c for c in (*columns, table.p_values, table.untested) if c is not None]
    return {
        "the columns of its table of estimates differ in length": all(
            np.shape(column) == table.entries.shape for column in given
        ),
        "its table of estimates does not match its coefficients": (
            len(set(table.entries.tolist())) == len(table.entries)
            and bool(((table.entries >= 0) & (table.entries < size)).all())
        ),
        "the columns of a further table differ in length": all(
            len({len(cells) for cells in further.values()}) <= 1
            for further in model.tables.values()
        ),
    }
