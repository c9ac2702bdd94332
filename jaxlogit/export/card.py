"""A points card in SQL: the score, the grade and the reasons."""

from collections.abc import Mapping

import numpy as np

from jaxlogit.export.query import Query
from jaxlogit.export.syntax import Sql, case, fill, greatest, integer, string, total
from jaxlogit.scoring.card import Card


def card_columns(query: Query, card: Card, codes: Mapping[str, Sql], scored: Sql) -> dict[str, Sql]:
    """Return the columns of `Card.frame`, from each category's codes."""
    points = [
        query.let(
            query.looked_up(codes[variable.factor], variable.points), f"{variable.name} points"
        )
        for variable in card.variables
    ]
    score = query.let(case([(scored, total(points))]), "score")
    limits = enumerate(card.grade_limits, 1)
    grades = [(fill("score >= low", score=score, low=low), integer(n)) for n, low in limits]
    worst = fill("score IS NOT NULL", score=score), integer(len(grades) + 1)
    columns = {
        "score": fill("CAST(score AS BIGINT)", score=score) if card.rounded else score,
        "grade": case([*grades, worst]),
    }
    reasons = _reasons(query, card, codes, scored)
    return columns | {f"reason_{number}": reason for number, reason in enumerate(reasons, 1)}


def _reasons(query: Query, card: Card, codes: Mapping[str, Sql], scored: Sql) -> list[Sql]:
    """Give every bin of the card a rank as a reason, so that a row's reasons are its highest ranks.

    A rank's remainder by the number of variables says whose it is. 0 is no reason.
    """
    count = len(card.variables)
    shortfalls = [variable.best - np.array(variable.points) for variable in card.variables]
    distinct, ranks = np.unique(np.concatenate(shortfalls)), []
    for place, (variable, own) in enumerate(zip(card.variables, shortfalls, strict=True)):
        table = np.where(
            own > 0, (np.searchsorted(distinct, own) + 1) * count + count - 1 - place, 0
        )
        rank = query.looked_up(codes[variable.factor], table, whole=True)
        ranks.append(query.let(rank, f"{variable.name} rank"))
    names = [(integer(place), string(v.name)) for place, v in enumerate(reversed(card.variables))]
    reasons, left = [], ranks
    for _ in range(card.n_reasons):
        top = query.let(greatest(left), "reason")
        name = case(names, of=fill("top % count", top=top, count=integer(count)))
        reasons.append(case([(fill("scored AND top > 0", scored=scored, top=top), name)]))
        left = [fill("CASE WHEN rank < top THEN rank ELSE 0 END", rank=r, top=top) for r in ranks]
    return reasons
