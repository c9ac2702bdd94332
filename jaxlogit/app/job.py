"""Does the work of a run, and writes its files."""

import hashlib
import platform
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxlogit import progress
from jaxlogit.app.config import dump_config
from jaxlogit.app.folder import SUMMARY, write_json
from jaxlogit.settings import Settings
from jaxlogit.tables.memory import open_source
from jaxlogit.tables.read import source_files, with_formats
from jaxlogit.tables.recipe import Recipe
from jaxlogit.version import __version__

if TYPE_CHECKING:
    from jaxlogit.model.study import Study


@contextmanager
def _parquet_sink(path: Path) -> Iterator[Any]:
    """Yield a function that appends a frame to a Parquet file."""
    writers: list[pq.ParquetWriter] = []

    def write(frame: pd.DataFrame) -> None:
        table = pa.Table.from_pandas(frame, preserve_index=False)
        if not writers:
            labels = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
            writers.append(pq.ParquetWriter(path, table.schema, use_dictionary=labels))
        writers[0].write_table(table)

    try:
        yield write
    finally:
        for writer in writers:
            writer.close()


def _data_hash(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


@progress.showing()
def write_run(settings: Settings, folder: Path) -> "Study":
    """Read, fit and evaluate, and write the results into `folder`."""
    clock, timings = time.perf_counter(), {}

    def lap(name: str) -> None:
        nonlocal clock
        timings[name], clock = round(time.perf_counter() - clock, 3), time.perf_counter()

    recipe, files = Recipe(settings), source_files(settings.data)
    formats: dict[str, str] = {}
    with ThreadPoolExecutor(1) as background:  # parsing and hashing leave the interpreter free
        reading = background.submit(open_source, settings, recipe.training_needs(), formats)
        hashing = background.submit(_data_hash, files)
        from jaxlogit.app.output import write_csv
        from jaxlogit.model.fit import prepare
        from jaxlogit.model.store import MODEL_FILE
        from jaxlogit.model.study import run_study

        source = reading.result()
        prepared = prepare(recipe, source.tables, store=source.store)
        prepared.recipe.settings = with_formats(settings, formats)
        lap("read")
        with _parquet_sink(folder / "predictions.parquet") as write:
            study = run_study(prepared, write)
        lap("fit_and_evaluate")
    model = study.model
    model.save(folder / MODEL_FILE)
    write_csv(model.coefficients, folder / "coefficients.csv")
    for name, table in (model.tables | study.tables).items():
        write_csv(pd.DataFrame(table), folder / f"{name}.csv")
    write_json(folder / "metrics.json", study.metrics)
    (folder / "config.yaml").write_text(dump_config(settings), "utf-8")
    lap("write")
    if settings.report:
        from jaxlogit.app.report import write_report

        write_report(study, folder)
        lap("report")
    summary = model.statistics.model_dump() | {
        "diagnostics": [note.model_dump() for note in model.notes],
        "data_hash": hashing.result(),
        "versions": {"jaxlogit": __version__, "python": platform.python_version()}
        | {name: version(name) for name in ("jax", "numpy", "pandas")},
        "timings": timings,
        "files": sorted([SUMMARY, *(path.name for path in folder.iterdir())]),
    }
    write_json(folder / SUMMARY, summary)
    return study
