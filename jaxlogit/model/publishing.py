"""From fits to their publication table."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxlogit.display.publication.layout import Exhibit, lay_out
from jaxlogit.display.publication.options import TableOptions
from jaxlogit.display.publication.table import PublicationTable
from jaxlogit.inference.counts import COUNTS
from jaxlogit.inference.result import FitResult
from jaxlogit.model.crude import crude_fits
from jaxlogit.model.supplements import supplemented
from jaxlogit.settings import validated


def publication_table(
    results: Sequence[FitResult], crude: bool, keywords: Mapping[str, Any]
) -> PublicationTable:
    options = validated(TableOptions, keywords)
    exhibits = [
        Exhibit(supplemented(result, COUNTS), crude_fits(result) if crude else None)
        for result in results
    ]
    return PublicationTable(lay_out(exhibits, options))
