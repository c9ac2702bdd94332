"""A table of the fitted situations, which for imputed copies is pooled by Rubin's rules."""

from collections.abc import Callable

from jaxlogit.inference.choice.market import Market
from jaxlogit.inference.pooling.tables import pooled_table
from jaxlogit.inference.result import FitResult
from jaxlogit.records import ResultTable

OfMarket = Callable[[Market], ResultTable]


def of_fitted_situations(result: FitResult, make: OfMarket) -> ResultTable:
    """Return what `make` gives for a fit on its own training rows."""
    tables = [
        make(Market(fit.scorer, fit.estimates, fit.training_rows().batches))
        for fit in result.copies or [result]
    ]
    return pooled_table(tables, result.copies) if result.copies else tables[0]
