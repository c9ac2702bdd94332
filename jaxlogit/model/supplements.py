"""Results that are computed when they are first shown or saved, so that no fit waits for them."""

from collections.abc import Callable
from dataclasses import replace

from jaxlogit.errors import InputError
from jaxlogit.inference.counts import COUNTS, fitted_counts
from jaxlogit.inference.hypotheses.proportional_odds import PROPORTIONAL_ODDS, score_tests
from jaxlogit.inference.result import FitResult
from jaxlogit.monitoring.reference import with_reference
from jaxlogit.records import ResultTable

_SUPPLEMENTS: dict[str, Callable[[FitResult], ResultTable]] = {
    COUNTS: fitted_counts,
    PROPORTIONAL_ODDS: score_tests,
}


def supplemented(result: FitResult, *names: str) -> FitResult:
    """Return the result with these tables, or with all that is saved, as far as it can be had."""
    tables = dict(result.tables)
    for name in names or _SUPPLEMENTS:
        if name not in tables:
            try:
                tables[name] = _SUPPLEMENTS[name](result)
            except InputError:
                continue  # it does not apply to this model, or the training rows are gone
    return replace(result if names else with_reference(result), tables=tables)
