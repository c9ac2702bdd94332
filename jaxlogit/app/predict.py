"""Scores a file with a saved model."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxlogit.app.config import apply_override
from jaxlogit.app.output import write_csv
from jaxlogit.design.trained import as_trained
from jaxlogit.errors import InputError, counted, listing
from jaxlogit.files import replacing, spooled_stdout, stopping_cleanly
from jaxlogit.metrics.evaluation import kept_headings, prediction_frame, predictor_frame
from jaxlogit.model.model import load, result_of
from jaxlogit.model.saved.store import MODEL_FILE
from jaxlogit.reading.files.delimited import OPENERS
from jaxlogit.reading.files.layout import Request
from jaxlogit.reading.read import read_batches, source_files
from jaxlogit.scoring.group_scorers import MatchedSetScorer
from jaxlogit.scoring.named_columns import with_matrix, with_matrix_needs
from jaxlogit.scoring.points import score_frame
from jaxlogit.scoring.scorer import Prediction, Scorer
from jaxlogit.scoring.wide import wide_alternatives, wide_predictions
from jaxlogit.settings import DataSettings, Settings, validated
from jaxlogit.tables.numerals import FORMATS
from jaxlogit.tables.table import Table

BATCH_BYTES = 2**25
_FILE_KEYS = DataSettings.model_fields.keys() - {
    "path",
    "derive",
    "wide",
    "filter",
    "formats",
    "letter_case",
}


def predict_file(
    model_path: Path,
    data: Path,
    out: Path | None,
    keep: Sequence[str],
    trust_code: bool,
    overrides: Sequence[str] = (),
) -> None:
    """Write one row of predictions for each row of `data`, to `out` or to standard output.

    Each override, such as `data.decimal=,`, says how to read this file.
    """
    scorer = result_of(load(model_path, trust_code=trust_code)).scorer
    request = scoring_request(scorer, data, list(dict.fromkeys(keep)), overrides)
    model_file = model_path / MODEL_FILE if model_path.is_dir() else model_path
    for path in (model_file, *source_files(request.data)):
        if out and out.is_file() and out.samefile(path):
            raise InputError(f"{out} is an input, and would be lost. Choose another file.", "--out")
    n_rows = n_empty = n_not_estimable = 0
    with stopping_cleanly(), _writer(out) as write:
        for table, kept in _batches(scorer, request):
            frame, prediction = _predictions(scorer, table)
            write(_with_kept(frame, kept))
            n_rows += len(frame)
            n_empty += int(np.isnan(prediction.values[:, 0]).sum())
            n_not_estimable += prediction.n_not_estimable
    if n_empty:
        print(_empty_rows_message(n_rows, n_empty, n_not_estimable), file=sys.stderr)


def _empty_rows_message(n_rows: int, n_empty: int, n_not_estimable: int) -> str:
    causes = {
        "for a missing input": n_empty - n_not_estimable,
        "as not estimable, since no training row has such a combination of values": n_not_estimable,
    }
    reasons = "; ".join(f"{count:,} {why}" for why, count in causes.items() if count)
    return f"Left {n_empty:,} of {counted(n_rows, 'row')} empty: {reasons}."


def scoring_request(
    scorer: Scorer, path: Path, keep: list[str], overrides: Sequence[str]
) -> Request:
    """Return how to read new rows: training's formats only settle what the file leaves open."""
    recipe, trained = scorer.recipe, scorer.recipe.settings.data
    needs = replace(
        as_trained(scorer.needs, recipe, scorer.encoder), outcome=recipe.outcome.source_column
    )
    needs = with_matrix_needs(needs, scorer.encoder)
    usual = {
        name: trained.dates if name in needs.dates else FORMATS.get(trained.decimal_mark or "")
        for name in needs.names
    }
    formats = {name: form for name, form in usual.items() if form} | trained.formats
    carried = {"names", "missing", "separator", "encoding", "sheet", "skip", "letter_case"}
    carried.add("percentages")
    given: dict[str, Any] = {"data": {}}
    for override in overrides:
        key = override.partition("=")[0]
        if key not in {f"data.{name}" for name in _FILE_KEYS}:
            choices = listing((f"data.{name}" for name in sorted(_FILE_KEYS)), 20)
            raise InputError(f"this cannot be set for scoring. These can: {choices}.", key)
        carried.discard(key.removeprefix("data."))
        apply_override(given, override, {})
    stated = {key: value for key, value in given["data"].items() if value is not None}
    values = trained.model_dump(include=carried) | {"path": str(path), "formats": formats}
    model = {"formula": recipe.settings.model.formula}
    settings = validated(Settings, {"data": values | stated, "model": model})
    return Request(settings.data, needs, BATCH_BYTES, True, keep, frozenset(carried))


def _batches(scorer: Scorer, request: Request) -> Iterator[tuple[Table, dict[str, Any]]]:
    batches = read_batches(request)
    if not isinstance(scorer, MatchedSetScorer) or wide_alternatives(scorer):
        yield from batches
        return
    tables, kept = zip(*batches, strict=True)  # a group's rows may lie anywhere in the file
    (whole,) = scorer.scorable(tables)
    yield whole, {n: pd.concat([part[n] for part in kept]) for n in request.kept}


def _predictions(scorer: Scorer, table: Table) -> tuple[pd.DataFrame, Prediction]:
    table = with_matrix(table, scorer.encoder)
    if wide_alternatives(scorer):
        return wide_predictions(scorer, table)
    if not scorer.outcome.classes:
        prediction = scorer.linear_predictors(table)
        return predictor_frame(scorer, prediction.values), prediction
    prediction = scorer.probabilities(table)
    predicted = scorer.predicted(table, prediction.values)
    frame = prediction_frame(scorer, prediction.values, predicted)
    if scorer.card:
        frame = pd.concat([frame, score_frame(scorer, table, prediction.values)], axis=1)
    return frame, prediction


def _with_kept(predictions: pd.DataFrame, kept: dict[str, Any]) -> pd.DataFrame:
    for place, (name, heading) in enumerate(kept_headings(kept, predictions.columns).items()):
        predictions.insert(place, heading, kept[name].array)
    return predictions


@contextmanager
def _writer(out: Path | None) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yield a function that appends rows. They reach their reader only if no error is raised."""
    suffix = out.suffix.lower() if out else ""
    if out and (out.is_dir() or suffix in (".xlsx", ".xls", ".feather", ".dta", ".json", ".zip")):
        raise InputError(
            f"{out} cannot be written. Name a .csv, .csv.gz or .parquet file.", "--out"
        )
    with ExitStack() as stack:
        if out is None:
            yield _csv_writer(stack.enter_context(spooled_stdout()))
            return
        draft = stack.enter_context(replacing(out))
        if suffix in (".parquet", ".pq"):
            yield _parquet_writer(draft, stack)
        else:
            opener = OPENERS.get(suffix, open)
            yield _csv_writer(
                stack.enter_context(opener(draft, "wt", encoding="utf-8", newline=""))
            )


def _csv_writer(file: TextIO) -> Callable[[pd.DataFrame], None]:
    batches = count()
    return lambda frame: write_csv(frame, file, header=not next(batches))


def _parquet_writer(path: Path, stack: ExitStack) -> Callable[[pd.DataFrame], None]:
    from pyarrow.parquet import ParquetWriter

    writers: list[Any] = []

    def write(frame: pd.DataFrame) -> None:
        table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
        if not writers:
            writers.append(stack.enter_context(ParquetWriter(path, table.schema)))
        try:
            writers[0].write_table(table.cast(writers[0].schema))
        except pa.ArrowInvalid as error:
            raise InputError(
                f"a column's type differs between files ({error}).", "--keep"
            ) from None

    return write
