"""What groups, penalties, bounds and the choice of solver add to a fit's statistics and notes."""

from jaxlogit.errors import counted
from jaxlogit.model.results import Note, Statistics
from jaxlogit.model.solution import Solution


def amended(statistics: Statistics, solution: Solution) -> Statistics:
    return statistics.model_copy(update={"groups": solution.training.group_counts})


def fit_notes(solution: Solution) -> list[Note]:
    groups = solution.training.group_counts
    if groups is None or not groups.dropped:
        return []
    message = (
        f"{counted(groups.dropped, 'group')} ({counted(groups.dropped_rows, 'row')}) with only one "
        f"outcome {'was' if groups.dropped == 1 else 'were'} dropped, since such a group tells "
        f"nothing of the coefficients. That leaves {groups.fitted:,}."
    )
    return [Note(kind="groups_dropped", message=message, n_rows=groups.dropped_rows)]
