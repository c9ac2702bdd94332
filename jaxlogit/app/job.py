"""Does the work of a run, and writes its files."""

import hashlib
import platform
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxlogit import progress
from jaxlogit.app.config import dump_config
from jaxlogit.app.folder import SUMMARY, write_json
from jaxlogit.design.recipe import Recipe
from jaxlogit.reading.memory import open_source
from jaxlogit.reading.partition import as_one_source, own_share
from jaxlogit.reading.read import source_files, with_formats
from jaxlogit.settings import Settings
from jaxlogit.version import __version__

if TYPE_CHECKING:
    from jaxlogit.validation.study import Study


class Process(NamedTuple):
    """One of the processes that share a run."""

    number: int = 0
    n_processes: int = 1

    @property
    def is_first(self) -> bool:
        return self.number == 0


_ALONE = Process()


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


def _predictions_path(folder: Path, process: Process) -> Path:
    """Return this process's file. Parquet readers take a folder of parts as one table."""
    path = folder / "predictions.parquet"
    if process.n_processes == 1:
        return path
    path.mkdir(exist_ok=True)
    return path / f"part-{process.number:05d}.parquet"


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _data_hash(digests: list[str]) -> str:
    """Return the SHA-256 of the one file, or else that of all the files' digests."""
    return (
        digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
    )


@progress.showing()
def write_run(settings: Settings, folder: Path, process: Process = _ALONE) -> "Study":
    """Read, fit and evaluate, and write the results into `folder`."""
    clock, timings = time.perf_counter(), {}

    def lap(name: str) -> None:
        nonlocal clock
        timings[name], clock = round(time.perf_counter() - clock, 3), time.perf_counter()

    recipe, files = Recipe(settings), own_share(source_files(settings.data))
    needs = recipe.training_needs()
    formats: dict[str, str] = {}
    with ThreadPoolExecutor(1) as background:  # parsing and hashing leave the interpreter free
        reading = background.submit(open_source, settings, files, needs, formats)
        hashing = background.map(_file_hash, files)
        from jaxlogit.app.output import write_csv
        from jaxlogit.inference.choice.results import with_usual_choice_tables
        from jaxlogit.model.model import Model
        from jaxlogit.model.saved.store import MODEL_FILE
        from jaxlogit.model.supplements import supplemented
        from jaxlogit.training.choices import checked_choices
        from jaxlogit.training.prepared import prepare
        from jaxlogit.training.solution import check_solver
        from jaxlogit.validation.study import run_study

        check_solver(settings)
        source = as_one_source(reading.result(), needs, formats)
        prepared = prepare(recipe, source.tables, None, source.streamed, source.distributed)
        prepared = replace(prepared, borrowed=False)
        prepared.recipe.settings = with_formats(settings, formats)
        prepared = checked_choices(prepared)
        lap("read")
        with _parquet_sink(_predictions_path(folder, process)) as write:
            study = run_study(prepared, write)
        study = replace(study, result=supplemented(with_usual_choice_tables(study.result)))
        lap("fit_and_evaluate")
    data_hash = _data_hash(prepared.batches.holding(list(hashing)).collect(str))
    if not process.is_first:
        return study
    model = Model(study.result)
    model.save(folder / MODEL_FILE)
    write_csv(model.coefficients, folder / "coefficients.csv")
    for name, table in (study.result.tables | study.tables).items():
        write_csv(pd.DataFrame(table), folder / f"{name}.csv")
    if recipe.absorbed:
        write_csv(model.fixed_effects(), folder / "fixed_effects.csv")
    write_json(folder / "metrics.json", study.metrics)
    (folder / "config.yaml").write_text(dump_config(settings), "utf-8")
    lap("write")
    if settings.report:
        from jaxlogit.app.report import write_report

        write_report(study, folder, data_hash)
        lap("report")
    summary = model.statistics.model_dump() | {
        "diagnostics": [note.model_dump() for note in model.notes],
        "data_hash": data_hash,
        "versions": {"jaxlogit": __version__, "python": platform.python_version()}
        | {name: version(name) for name in ("jax", "numpy", "pandas")},
        "processes": process.n_processes,
        "timings": timings,
        "files": sorted([SUMMARY, *(path.name for path in folder.iterdir())]),
    }
    write_json(folder / SUMMARY, summary)
    return study
