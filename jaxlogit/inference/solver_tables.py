"""How the solver got to the estimates: its trace, and a penalty's path."""

import numpy as np

from jaxlogit.estimation.constraints import ConstrainedProblem
from jaxlogit.records import ResultTable
from jaxlogit.training.solution import Solution

_MOST_PATH_TERMS = 200


def solver_tables(solution: Solution) -> dict[str, ResultTable]:
    trace = solution.optimum.trace
    table: ResultTable = {
        "iteration": list(range(len(trace))),
        "objective": [line.objective for line in trace],
        "step": [line.step for line in trace],
        "solver": [line.solver for line in trace],
    }
    return {"trace": table} | _path_tables(solution)


def _path_tables(solution: Solution) -> dict[str, ResultTable]:
    """Return the path's losses, and the estimates along it of the terms that matter most."""
    path, problem = solution.path, solution.problem
    if path is None:
        return {}
    assert (
        isinstance(problem, ConstrainedProblem)
        and path.losses is not None
        and path.std_errors is not None
    )
    basis, reported = problem.basis, solution.training.reported
    (classes, terms), slopes = solution.training.labels, reported[problem.layout.is_slope[reported]]
    largest = abs(path.estimates).max(axis=0).toarray().ravel() * basis.units
    shown = np.sort(slopes[np.argsort(-largest[slopes], kind="stable")[:_MOST_PATH_TERMS]]).tolist()
    steps = len(path.strengths)
    return {
        "path": {
            "strength": path.strengths.tolist(),
            "n_nonzero": path.estimates[:, problem.sizes > 0].count_nonzero(axis=1).tolist(),
            "cv_loss": path.losses.tolist(),
            "cv_se": path.std_errors.tolist(),
            "chosen": [int(step == path.chosen) for step in range(steps)],
        },
        "path_coefficients": {
            "strength": path.strengths.repeat(len(shown)).tolist(),
            "class": [classes[index] for index in shown] * steps,
            "term": [terms[index] for index in shown] * steps,
            "estimate": path.estimates[:, shown].toarray().ravel().tolist(),
        },
    }
