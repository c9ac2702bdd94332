"""From linear predictors to the probabilities of classes, for each likelihood that is exported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import erfcx

from jaxlogit.estimation.separation.margins import FAR, ON_THE_BOUNDARY
from jaxlogit.export.functions import exp
from jaxlogit.export.query import Query
from jaxlogit.export.syntax import (
    Sql,
    all_of,
    as_double,
    case,
    fill,
    greatest,
    integer,
    numeral,
    total,
)
from jaxlogit.likelihoods import Likelihood, builtin

_TAIL_DEGREE = 22
_TAIL_CENTRE = 4.0


@dataclass(frozen=True)
class Predictors:
    """A row's `z`: its linear predictors and then the ancillary parameters."""

    z: Sequence[Sql]
    direction: Sequence[Sql] | None
    """Where the model is separated, how `z` moves along the separating direction."""
    n_predictors: int

    def margin(self, query: Query, template: str, **places: int) -> Sql:
        """Return a difference of entries of `z`, in the limit if the model is separated."""
        finite = fill(template, **{name: self.z[place] for name, place in places.items()})
        if self.direction is None:
            return query.let(finite, "margin")
        limit = fill(
            "CASE WHEN x IS NULL THEN NULL WHEN d > edge THEN far WHEN d < -edge THEN -far ELSE x END",
            x=finite,
            d=fill(template, **{name: self.direction[place] for name, place in places.items()}),
            edge=ON_THE_BOUNDARY,
            far=FAR,
        )
        return query.let(limit, "margin")


def _logistic(query: Query, x: Sql) -> Sql:
    return fill("1 / (1 + e)", e=exp(query, fill("-x", x=x)))


def _logit(query: Query, eta: Sql) -> list[Sql]:
    return [_logistic(query, fill("-x", x=eta)), _logistic(query, eta)]


def _normal_tail(query: Query, x: Sql) -> Sql:
    """Return the normal probability beyond |x|. SQLite and older PostgreSQL have no `erf`.

    Divided by the density's exponential, the tail is a smooth function of (|x| - c) / (|x| + c),
    which a polynomial follows to about 1e-14.
    """

    def smooth(t: Any) -> Any:
        return erfcx(_TAIL_CENTRE * (1 + t) / (1 - t) / np.sqrt(2)) / 2

    *lower, highest = chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, _TAIL_DEGREE)).tolist()
    t = query.let(fill("(ABS(x) - c) / (ABS(x) + c)", x=x, c=_TAIL_CENTRE), "t")
    polynomial = numeral(highest)
    for coefficient in reversed(lower):
        polynomial = fill("p * t + c", p=polynomial, t=t, c=coefficient)
    tail = "CASE WHEN ABS(x) > 37 THEN 0 ELSE EXP(-x * x / 2) * p END"
    return query.let(fill(tail, x=x, p=polynomial), "tail")


def _probit(query: Query, eta: Sql) -> list[Sql]:
    tail = _normal_tail(query, eta)
    return [
        fill("CASE WHEN x > 0 THEN tail ELSE 1 - tail END", x=eta, tail=tail),
        fill("CASE WHEN x > 0 THEN 1 - tail ELSE tail END", x=eta, tail=tail),
    ]


def _cloglog(query: Query, eta: Sql) -> list[Sql]:
    hazard = query.let(exp(query, eta), "hazard")
    none = exp(query, fill("-h", h=hazard))
    return [none, fill("CASE WHEN h < 1e-6 THEN h * (1 - h / 2) ELSE 1 - p END", h=hazard, p=none)]


def _binary(link: Callable[[Query, Sql], list[Sql]], query: Query, row: Predictors) -> list[Sql]:
    return link(query, row.margin(query, "eta", eta=0))


def _softmax(query: Query, row: Predictors) -> list[Sql]:
    scores = row.z
    if row.direction is not None:  # only the classes that rise fastest stay possible
        fastest = query.let(greatest(row.direction), "fastest")
        limit = "CASE WHEN d - fastest < -edge THEN x - 1e300 ELSE x END"
        scores = [
            query.let(fill(limit, x=x, d=d, fastest=fastest, edge=ON_THE_BOUNDARY), "eta")
            for x, d in zip(scores, row.direction, strict=True)
        ]
    top = query.let(greatest(scores), "top")
    odds = [query.let(exp(query, fill("x - top", x=x, top=top)), "odds") for x in scores]
    whole = query.let(total(odds), "all odds")
    return [fill("odds / whole", odds=each, whole=whole) for each in odds]


def _multinomial(query: Query, row: Predictors) -> list[Sql]:
    baseline = as_double(integer(0))
    direction = None if row.direction is None else [baseline, *row.direction]
    return _softmax(query, Predictors([baseline, *row.z], direction, row.n_predictors + 1))


def _falling(query: Query, values: list[Sql]) -> list[Sql]:
    """Sort by exchanging neighbours, the odd and the even pairs in turn."""
    values, choose = list(values), "CASE WHEN a >= b THEN yes ELSE no END"
    for turn in range(len(values)):
        for place in range(turn % 2, len(values) - 1, 2):
            a, b = values[place : place + 2]
            values[place] = query.let(fill(choose, a=a, b=b, yes=a, no=b), "margin")
            values[place + 1] = query.let(fill(choose, a=a, b=b, yes=b, no=a), "margin")
    return values


def _unless_crossed(query: Query, margins: list[Sql]) -> list[Sql]:
    """Leave out a row whose cutpoints cross, which a separated model does not score."""
    in_order = query.let(all_of(fill("a >= b", a=a, b=b) for a, b in pairwise(margins)), "in order")
    return [query.let(case([(in_order, margin)]), "margin") for margin in margins]


def _ordinal(query: Query, row: Predictors) -> list[Sql]:
    cutpoints = range(row.n_predictors, len(row.z))
    if row.n_predictors == 1:
        margins = [row.margin(query, "eta - cut", eta=0, cut=cut) for cut in cutpoints]
    else:  # under partial proportional odds a row has cutpoints of its own, which may cross
        own = enumerate(cutpoints, 1)
        margins = [row.margin(query, "eta + own - cut", eta=0, own=n, cut=cut) for n, cut in own]
        margins = (_falling if row.direction is None else _unless_crossed)(query, margins)
    above = [query.let(_logistic(query, margin), "above") for margin in margins]
    between = [fill("a - b", a=lower, b=upper) for lower, upper in pairwise(above)]
    return [_logistic(query, fill("-x", x=margins[0])), *between, above[-1]]


LINKS: dict[Likelihood, Callable[[Query, Predictors], list[Sql]]] = {
    builtin.logit: partial(_binary, _logit),
    builtin.probit: partial(_binary, _probit),
    builtin.cloglog: partial(_binary, _cloglog),
    builtin.multinomial: _multinomial,
    builtin.symmetric_multinomial: _softmax,
    builtin.ordinal: _ordinal,
}
"""Each gives the classes' probabilities in the likelihood's order, with the baseline first."""
