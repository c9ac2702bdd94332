"""Checks that the parts of a restored model agree, so that damage shows on loading."""

import numpy as np

from jaxlogit.design.encoder import FormulaEncoder
from jaxlogit.inference.result import FitResult
from jaxlogit.scoring.scorer import Scorer


def checked(model: FitResult) -> FitResult:
    """Return `model`, or raise a ValueError that says which of its parts is damaged."""
    checks = _scorer_checks(model.scorer) | _result_checks(model)
    if failed := [fault for fault, holds in checks.items() if not holds]:
        raise ValueError(failed[0])
    return model


def _scorer_checks(scorer: Scorer) -> dict[str, bool]:
    outcome, encoder, direction = scorer.outcome, scorer.encoder, scorer.direction
    count, recipe = len(outcome.classes), scorer.recipe
    null_space = scorer.null_space

    return {
        "its classes do not suit its likelihood": scorer.family.response.allows(count),
        "its card does not match its bins": scorer.card is None or scorer.card.suits(encoder),
        "a class is listed twice": len(set(outcome.classes)) == count,
        "its classes and their values differ": outcome.numbers is None
        or (len(outcome.numbers) == count and bool(np.isfinite(outcome.numbers).all())),
        "its baseline is not a class": 0 <= outcome.baseline < max(count, 1),
        "its threshold is not a probability": 0 <= scorer.threshold <= 1,
        "a coefficient is not a number": bool(np.isfinite(scorer.estimates).all()),
        "its direction of separation does not match its coefficients": direction is None
        or (direction.shape == scorer.estimates.shape and bool(np.isfinite(direction).all())),
        "its edges of separation are not numbers": scorer.edges is None
        or bool(scorer.edges.directions.size and np.isfinite(scorer.edges.directions).all()),
        "its null space is not of numbers": null_space is None
        or bool(np.isfinite(null_space.directions).all()),
        "its encodings do not match its formula": not isinstance(encoder, FormulaEncoder)
        or encoder.encodings.keys() - recipe.indicators().keys()
        == recipe.factors.keys() - recipe.indicators().keys(),
    }


def _result_checks(model: FitResult) -> dict[str, bool]:
    table, size = model.estimates, len(model.scorer.estimates)
    columns = (table.classes, table.terms, table.values, table.status, table.has_odds_ratio)
    given = [
        c
        for c in (*columns, table.p_values, table.learned, table.withheld, table.has_interval)
        if c is not None
    ]
    return {
        "the columns of its table of estimates differ in length": all(
            np.shape(column) == table.indices.shape for column in given
        ),
        "its table of estimates does not match its coefficients": (
            len(set(table.indices.tolist())) == len(table.indices)
            and bool(((table.indices >= 0) & (table.indices < size)).all())
        ),
        "the columns of a further table differ in length": all(
            len({len(cells) for cells in further.values()}) <= 1
            for further in model.tables.values()
        ),
    }
