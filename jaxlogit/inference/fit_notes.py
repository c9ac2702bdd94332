"""What groups, penalties, bounds and the choice of solver add to a fit's statistics and notes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlogit.errors import counted, listing
from jaxlogit.estimation.constraints import ConstrainedProblem, is_matrix_free
from jaxlogit.records import Note, ResultTable, Statistics
from jaxlogit.training.constraints import MAX_COEFFICIENTS
from jaxlogit.training.solution import Solution

_MOST_PATH_TERMS = 200


def amended(statistics: Statistics, solution: Solution) -> Statistics:
    problem, optimum = solution.problem, solution.optimum
    changes: dict[str, Any] = {}
    if solution.training.group_counts:
        changes["groups"] = solution.training.group_counts
    if finishing := sum(line.solver != optimum.method for line in optimum.trace):
        changes["finishing_steps"] = finishing
    if isinstance(problem, ConstrainedProblem) and problem.strength:
        # These count each coefficient as one free parameter, which a shrunk one is not.
        changes |= dict.fromkeys(("aic", "bic", "lr_statistic", "lr_p_value"))
        changes["strength"] = problem.strength
        changes["n_nonzero"] = int(np.count_nonzero(optimum.estimates[problem.sizes > 0]))
    return statistics.model_copy(update=changes) if changes else statistics


def fit_notes(solution: Solution) -> Iterator[Note]:
    groups, optimum, path = solution.training.group_counts, solution.optimum, solution.path
    if groups and groups.dropped:
        message = (
            f"{counted(groups.dropped, 'group')} ({counted(groups.dropped_rows, 'row')}) with only "
            f"one outcome {'was' if groups.dropped == 1 else 'were'} dropped, since such a group "
            f"tells nothing of the coefficients. That leaves {groups.fitted:,}."
        )
        yield Note(kind="groups_dropped", message=message, n_rows=groups.dropped_rows)
    if len(optimum.at_bound):
        terms = solution.describe(optimum.at_bound)
        message = (
            f"{listing(terms)} {'is' if len(terms) == 1 else 'are'} at a bound, with no error or "
            "p-value. The other estimates and any errors are those given that value."
        )
        yield Note(kind="bound", message=message, terms=terms)
    shrunk = solution.training.recipe.settings.model.shrunk
    if is_matrix_free(solution.problem) and not shrunk:
        count = len(solution.problem.free)
        why = "are too many for a Hessian" if count > MAX_COEFFICIENTS else "need no Hessian here"
        message = (
            f"The {count:,} coefficients {why}, so {optimum.method} fitted them without one. There "
            "are no standard errors, and aliased columns were not looked for."
        )
        yield Note(kind="matrix_free", message=message)
    if path and path.chosen == len(path.strengths) - 1:
        message = (
            "Cross-validation chose the weakest penalty on its path, so a weaker one, or none, may "
            "do as well. To extend the path, lower `penalty.min_ratio`."
        )
        yield Note(kind="path_end", message=message)


def path_tables(solution: Solution) -> dict[str, ResultTable]:
    """Return the path's losses, and the estimates along it of the terms that matter most."""
    path, problem = solution.path, solution.problem
    if path is None:
        return {}
    assert (
        isinstance(problem, ConstrainedProblem)
        and path.losses is not None
        and path.errors is not None
    )
    basis, entries, (classes, terms) = problem.basis, solution.entries, solution.labels
    slopes = entries[(entries % basis.width > 0) & (entries < basis.n_coefficients)]
    largest = abs(path.estimates).max(axis=0).toarray().ravel() * basis.units
    shown = np.sort(slopes[np.argsort(-largest[slopes], kind="stable")[:_MOST_PATH_TERMS]]).tolist()
    steps = len(path.strengths)
    return {
        "path": {
            "strength": path.strengths.tolist(),
            "n_nonzero": path.estimates[:, problem.sizes > 0].count_nonzero(axis=1).tolist(),
            "cv_loss": path.losses.tolist(),
            "cv_se": path.errors.tolist(),
            "chosen": [int(step == path.chosen) for step in range(steps)],
        },
        "path_coefficients": {
            "strength": path.strengths.repeat(len(shown)).tolist(),
            "class": [classes[entry] for entry in shown] * steps,
            "term": [terms[entry] for entry in shown] * steps,
            "estimate": path.estimates[:, shown].toarray().ravel().tolist(),
        },
    }
