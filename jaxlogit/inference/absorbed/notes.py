"""What the reader of a fit with absorbed factors has to know."""

from collections.abc import Iterator

import numpy as np

from jaxlogit.errors import counted, listing
from jaxlogit.estimation.absorbed.aliasing import explaining_factors
from jaxlogit.estimation.absorbed.optimum import AbsorbedOptimum
from jaxlogit.estimation.absorbed.problem import AbsorbedProblem
from jaxlogit.records import Note
from jaxlogit.training.solution import Solution


def absorbed_notes(solution: Solution) -> Iterator[Note]:
    problem, optimum, training = solution.problem, solution.optimum, solution.training
    if not (isinstance(problem, AbsorbedProblem) and isinstance(optimum, AbsorbedOptimum)):
        return
    assert training.absorbed
    counts = [factor.counts for factor in training.absorbed.factors]
    if n_rows := sum(own.dropped_rows for own in counts):
        parts = "; ".join(
            f"{own.dropped:,} of {own.dropped + own.fitted:,} of {own.factor!r} "
            f"({counted(own.dropped_rows, 'row')})"
            for own in counts
            if own.dropped
        )
        message = (
            f"Levels with only one outcome were dropped, until none was left: {parts}. Their effects "
            "are infinite, and they tell nothing of the coefficients."
        )
        terms = [own.factor for own in counts if own.dropped]
        yield Note(kind="levels_dropped", message=message, terms=terms, n_rows=n_rows)
    n_certain = int(np.count_nonzero(~problem.connections.informative))
    if optimum.separation and not optimum.limit:
        n_certain += int(np.count_nonzero(optimum.separation.closed))
    if n_certain:
        message = (
            f"The absorbed effects together give the outcome of {counted(n_certain, 'further row')} "
            "with certainty, as when all who move one way between two groups of levels have one "
            "outcome. Those rows get no prediction. The estimates and standard errors are exact."
        )
        yield Note(kind="levels_separated", message=message, n_rows=n_certain)
    n_levels = int(problem.connections.live.sum())
    if n_levels - problem.n_absorbed >= len(counts):
        message = (
            f"The {n_levels:,} absorbed levels have {problem.n_absorbed:,} degrees of freedom, since "
            "they fall into sets that share no row, or one factor follows from others. Compare effects "
            "only within a set. A new row that joins two sets gets no prediction."
        )
        yield Note(kind="disconnected", message=message)
    for term in training.describe(problem.held_cutpoint):
        message = (
            f"The cutpoint {term!r} is aliased: the absorbed effects take its place. The others are "
            "measured from it."
        )
        yield Note(kind="aliased", message=message, terms=[term])


def absorbed_cause(solution: Solution, column: int) -> str | None:
    """Say how absorbed factors explain an aliased column. None if other columns alone do."""
    problem, training = solution.problem, solution.training
    if not isinstance(problem, AbsorbedProblem) or not problem.aliased[column].size:
        return None
    dependence = problem.aliased[column]
    size = dependence.size / problem.basis.scale[column]
    numbers = explaining_factors(problem.panel, problem.null_changes[column], size)
    pairs = zip(training.recipe.absorbed, problem.formula_order, strict=True)
    names = [factor.name for factor, number in pairs if number in numbers]
    if not names:
        return None if len(dependence.columns) else "is constant in all fitted rows"
    absorbed = f"the absorbed effects of {listing(names)}"
    if len(dependence.columns):
        others = listing(training.encoder.names[other] for other in dependence.columns)
        return f"is a linear combination of {others} and {absorbed}"
    if len(names) == 1:
        return f"does not vary within the levels of the absorbed factor {names[0]!r}"
    return f"is a linear combination of {absorbed}"
