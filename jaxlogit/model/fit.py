"""The steps from usable rows to the result of a fit."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from jaxlogit.blas import FASTER_ON_ONE_THREAD, one_thread
from jaxlogit.inference.choice.results import with_choice_results
from jaxlogit.inference.infer import infer
from jaxlogit.inference.result import FitResult
from jaxlogit.scorecard.conflicts import check_fixed_coefficients
from jaxlogit.scorecard.tables import with_scorecard_tables
from jaxlogit.tables.checksum import checksum
from jaxlogit.training.fallback import with_room
from jaxlogit.training.imputed import learn_copies
from jaxlogit.training.prepared import Prepared
from jaxlogit.training.selection import selected
from jaxlogit.training.solution import Solution, solve
from jaxlogit.training.training import Training, learn_training

# A checksum of fewer rows takes less time than a thread takes to start.
_WORTH_A_THREAD = 20_000


def fit_rows(prepared: Prepared) -> tuple[FitResult, Solution]:
    """Fit all the rows. The solution holds a packed copy of them, so let go of it soon."""

    def fitted(training: Training) -> tuple[FitResult, Solution]:
        solution = solve(training)
        return with_scorecard_tables(
            with_choice_results(infer(solution, prepared.dropped)), training
        ), solution

    check_fixed_coefficients(prepared.recipe)
    training = selected(learn_copies(prepared) if prepared.copies else learn_training(prepared))
    rows = training.batches if prepared.borrowed else []
    with ThreadPoolExecutor(1) as beside, one_thread(training.used.size in FASTER_ON_ONE_THREAD):
        summing = (
            beside.submit(checksum, rows) if training.totals.n_rows > _WORTH_A_THREAD else None
        )
        result, solution = with_room(fitted, training)
    if prepared.borrowed:
        result = replace(result, rows_checksum=summing.result() if summing else checksum(rows))
    return result, solution
