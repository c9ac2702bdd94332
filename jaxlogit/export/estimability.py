"""Leaves out the rows whose prediction the training rows do not determine, as `predict` does."""

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.estimability import NullSpace
from jaxlogit.estimation.separation.edges import Edges
from jaxlogit.estimation.separation.margins import ON_THE_BOUNDARY
from jaxlogit.export.design import Design, linear_function
from jaxlogit.export.query import Query
from jaxlogit.export.syntax import Sql, all_of, any_of, as_double, fill, numeral, product, total
from jaxlogit.likelihoods.layout import ParameterLayout


def row_inputs(
    query: Query, design: Design, layout: ParameterLayout, vector: Array, hint: str
) -> list[Sql]:
    """Return a row's `z` for one vector of parameters."""
    predictors = [linear_function(query, design, own, hint) for own in layout.coefficients(vector)]
    return [*predictors, *(as_double(numeral(value)) for value in layout.ancillary(vector))]


def aliased_moves(query: Query, design: Design, null_space: NullSpace | None) -> list[Sql]:
    """Return how far combinations of aliased columns move a row. Beyond 1 it is not estimable."""
    if null_space is None:
        return []
    directions = null_space.directions.reshape(len(null_space.directions), -1).T
    return [linear_function(query, design, direction, "aliased") for direction in directions]


def require_agreement(query: Query, design: Design, layout: ParameterLayout, edges: Edges) -> None:
    """Require that the same classes stay possible along every separating direction."""

    def moves(direction: Array) -> list[Sql]:
        return row_inputs(query, design, layout, direction, "direction")

    def lost(contrast: Array, z: list[Sql]) -> list[Sql]:
        margins = (
            total([product([numeral(row[place]), z[place]]) for place in np.flatnonzero(row)])
            for row in contrast
            if row.any()
        )
        return [fill("margin < -edge", margin=m, edge=ON_THE_BOUNDARY) for m in margins]

    inside, along_edges = moves(edges.interior), list(map(moves, edges.directions.T))
    unmoved = all_of(fill("ABS(x) <= edge", x=x, edge=ON_THE_BOUNDARY) for x in inside)
    agreements = []
    for contrast in layout.family.contrasts:
        lost_somewhere = any_of(each for z in along_edges for each in lost(contrast, z))
        agrees = any_of([*lost(contrast, inside), fill("NOT lost", lost=lost_somewhere)])
        agreements.append(query.let(agrees, "agrees"))
    query.require(any_of([unmoved, all_of(agreements)]))
