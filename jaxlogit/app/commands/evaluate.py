"""Judges a saved model on later rows."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from jaxlogit.app.commands.later_data import ModelOrPath, is_path, later_data, opened
from jaxlogit.app.folder import SUMMARY, check_destination, drafting, new_folder_name, write_json
from jaxlogit.app.output import write_csv
from jaxlogit.display.monitoring import findings_text
from jaxlogit.errors import InputError, printable
from jaxlogit.model.model import Text, result_of
from jaxlogit.model.saved.store import MODEL_FILE
from jaxlogit.monitoring.monitor import Findings, monitor
from jaxlogit.version import __version__


@dataclass(frozen=True, eq=False)
class Monitoring:
    """What `evaluate` found. Printing it gives the text of the command."""

    _findings: Findings = field(repr=False)
    folder: Path | None

    @property
    def stability(self) -> pd.DataFrame | None:
        """The index of the score and of each variable, if the model has reference counts."""
        return self.tables.get("stability")

    @property
    def metrics(self) -> dict[str, Any] | None:
        """As in `metrics.json`, if some rows have an outcome."""
        return self._findings.metrics

    @property
    def segments(self) -> pd.DataFrame | None:
        """A row for each value of `by`."""
        return self.tables.get("segments")

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """All the tables, by the names of their CSV files."""
        return self._findings.tables

    @property
    def notes(self) -> list[str]:
        """What the reader has to know, such as which rows were left out."""
        return self._findings.notes

    def summary(self) -> str:
        """Return the notes and the main tables as text.

        >>> print(jl.evaluate(model, later).summary())
        """
        return Text(findings_text(self.notes, self.metrics, self.tables))

    __repr__ = summary


def evaluate(
    model: ModelOrPath,
    data: Any,
    *overrides: str,
    by: str | None = None,
    filter: bool = True,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
) -> Monitoring:
    """Measure a model's stability on later rows and, where they have outcomes, its metrics.

    Parameters
    ----------
    model : a fitted model, a run folder or a saved model
    data : the path of a file, or a table of named columns
    *overrides : how to read the file, each as "data.KEY=VALUE"
    by : a column or an expression whose values divide the rows into segments or vintages
    filter : whether the filter of the training rows applies to these too
    out : a folder for the tables and the page. By default nothing is written
    overwrite : whether `out` may replace an earlier evaluation
    trust_code : as for `load`

    >>> found = jl.evaluate("runs/loans", "loans-2025.csv", by="quarter")
    >>> found.stability, found.metrics, found.segments
    """
    folder = None if out is None else Path(out)
    if folder:
        _check_destination(folder, overwrite)
    result = result_of(opened(model, trust_code))
    later, tables = later_data(result.scorer, data, overrides, by, filter)
    findings = monitor(result, later, tables, bounded=is_path(data))
    if folder:
        from jaxlogit.app.commands.evaluation_page import write_page  # Jinja is slow to import

        facts = {
            "model": Path(model).resolve().name if isinstance(model, str | PathLike) else None,
            "data": Path(data).name if is_path(data) else None,
            "by": by,
            "date": f"{datetime.now():%Y-%m-%d}",
        }
        with drafting(folder, overwrite) as draft:
            write_page(result, findings, facts, draft)
            _write_tables(findings, facts, draft)
    return Monitoring(findings, folder)


def _check_destination(folder: Path, overwrite: bool) -> None:
    if (folder / MODEL_FILE).exists():
        raise InputError(f"{folder} holds a model, which would be lost. Choose another --out.")
    check_destination(folder, overwrite)


def _write_tables(findings: Findings, facts: dict[str, Any], folder: Path) -> None:
    for name, table in findings.tables.items():
        write_csv(table, folder / f"{name}.csv")
    if findings.metrics:
        write_json(folder / "metrics.json", findings.metrics)
    summary = facts | {
        "n_read": findings.n_read,
        "n_scored": findings.n_scored,
        "notes": findings.notes,
        "versions": {"jaxlogit": __version__},
        "files": sorted([SUMMARY, *(path.name for path in folder.iterdir())]),
    }
    write_json(folder / SUMMARY, summary)


def evaluate_file(
    model: Path,
    data: Path,
    overrides: Sequence[str],
    by: str | None,
    filtered: bool,
    out: Path | None,
    overwrite: bool,
    trust_code: bool,
) -> None:
    """Do the work of the command, which always writes a folder."""
    folder = out or new_folder_name(Path("evaluation"))
    found = evaluate(
        model,
        data,
        *overrides,
        by=by,
        filter=filtered,
        out=folder,
        overwrite=overwrite,
        trust_code=trust_code,
    )
    print(found.summary(), flush=True)
    print(f"Wrote {printable(str(folder))}", file=sys.stderr)
