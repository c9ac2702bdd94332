"""The rows that a saved model is judged on: a file, read as `predict` reads it, or a frame."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from jaxlogit.app.predict import scoring_request
from jaxlogit.errors import InputError
from jaxlogit.model.model import Model, load
from jaxlogit.monitoring.later_rows import LaterRows
from jaxlogit.reading.frames import named_columns, table_from_frame
from jaxlogit.reading.read import column_names, read_batches
from jaxlogit.reading.wide.header import with_long_names
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.table import Needs, Table
from jaxlogit.threads import read_ahead

ModelOrPath = Model | str | PathLike[str]


def opened(model: ModelOrPath, trust_code: bool) -> Model:
    return model if isinstance(model, Model) else load(model, trust_code=trust_code)


def is_path(data: Any) -> bool:
    return isinstance(data, str | PathLike)


def later_data(
    scorer: Scorer,
    data: Any,
    overrides: Sequence[str],
    by: str | None,
    filtered: bool,
    clustered: bool = False,
) -> tuple[LaterRows, Iterator[Table]]:
    """Return what `data` offers the model, and its rows in batches."""
    if is_path(data):
        request = scoring_request(scorer, Path(data), [], overrides)
        # The names of a wide file's columns are not those of the model's variables.
        sought = Needs() if request.needs.wide else request.needs
        later = LaterRows(
            scorer, column_names(request.data, sought, request.hints), by, filtered, clustered
        )
        batches = read_batches(replace(request, needs=later.needs))
        return later, read_ahead(table for table, _ in batches)
    if overrides:
        raise InputError("this says how to read a file, and the rows are a frame.", overrides[0])
    if (columns := named_columns(data)) is None:
        raise InputError(
            f"the rows are a {type(data).__name__}, which has no named columns. Give a file's path, "
            "a DataFrame, an Arrow table or a dict of columns."
        )
    later = LaterRows(
        scorer,
        with_long_names(list(map(str, columns.header)), scorer.needs),
        by,
        filtered,
        clustered,
    )
    return later, table_from_frame(
        columns, later.needs, scorer.recipe.settings.data.missing
    ).slices()
