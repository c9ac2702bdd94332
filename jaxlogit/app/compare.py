"""Sets finished runs side by side. It reads their files only, so it needs no JAX and runs no code."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from pyarrow.dataset import dataset

from jaxlogit.app.folder import SUMMARY
from jaxlogit.display.metric_tables import main_part, metric_notes, metric_rows, part_name
from jaxlogit.display.monitoring import DIFFERENT_THRESHOLDS
from jaxlogit.display.text import Grid, count, fixed, labelled, note_lines, number, paragraphs
from jaxlogit.errors import InputError

_LIKELIHOODS = {
    "log_likelihood": "log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "pseudo_r2": "pseudo R-squared",
}


@dataclass(frozen=True, eq=False)
class _Run:
    name: str
    summary: dict[str, Any]
    metrics: dict[str, Any]
    model: dict[str, Any]
    """The config's `model` section."""
    coefficients: dict[tuple[str, str], str]
    digests: Counter[str]
    """Of each part's row numbers and outcomes, and under `folds` of the rows' folds."""

    @property
    def scored_part(self) -> dict[str, Any]:
        return self.metrics[main_part(self.metrics)]

    def formula(self) -> str:
        """Return the config's formula, and the terms of it that selection left out."""
        written = " ".join(self.model["formula"].split())
        notes = self.summary.get("diagnostics", [])
        unselected = [
            term for note in notes if note["kind"] == "selected" for term in note["terms"]
        ]
        return f"{written} (not selected: {', '.join(unselected)})" if unselected else written

    def counting(self) -> tuple[Any, ...]:
        """Return what decides how much each row counts."""
        return tuple(self.model.get(key) for key in ("weights", "trials", "group"))

    def scored_rows(self) -> tuple[Any, ...]:
        return self.digests[main_part(self.metrics)], *self.counting()

    def fitted_rows(self) -> tuple[Any, ...]:
        # A run with folds lists its rows as they were scored.
        digest = self.digests["cv" if "cv" in self.metrics else "train"]
        return self.summary["data_hash"], self.summary["n_rows"], digest, *self.counting()


def _digests(path: Path) -> Counter[str]:
    """Return sums of the rows' hashes, which do not depend on the rows' order."""
    sums: Counter[str] = Counter()

    def add(name: str, rows: pd.DataFrame) -> None:
        hashes = pd.util.hash_pandas_object(rows, index=False).to_numpy()
        sums[name] = (sums[name] + int(hashes.sum())) % 2**64

    parts = dataset(path)  # a distributed run writes a folder of them
    names = {"row", "outcome", "split", "repeat", "fold"} & set(parts.schema.names)
    for batch in parts.to_batches(
        sorted(names), batch_size=2**18, batch_readahead=1, fragment_readahead=1
    ):
        frame = batch.to_pandas()
        if "fold" in frame:
            add("folds", frame[["row", "repeat", "fold"]])
            frame = frame[frame["repeat"] == 1]
        for part, rows in frame.groupby("split", observed=True):
            add(part, rows[["row", "outcome"]])
    return sums


def _estimates(path: Path) -> dict[tuple[str, str], str]:
    cells = {}
    for row in pd.read_csv(path, dtype=str, keep_default_na=False).to_dict("records"):
        estimate, std_error = (
            number(float(row[key] or "nan"), 4) for key in ("estimate", "std_error")
        )
        remark = std_error if row["status"] == "ok" else row["status"]
        cells[row["class"], row["term"]] = f"{estimate} ({remark})".lstrip() if remark else estimate
    return cells


def _opened(folder: Path, name: str) -> _Run:
    try:
        summary, metrics = (
            json.loads((folder / n).read_bytes()) for n in (SUMMARY, "metrics.json")
        )
        model = yaml.load((folder / "config.yaml").read_bytes(), yaml.BaseLoader)["model"]
        estimates = _estimates(folder / "coefficients.csv")
        run = _Run(
            name, summary, metrics, model, estimates, _digests(folder / "predictions.parquet")
        )
        _ = run.fitted_rows(), run.scored_part["n_rows"], run.formula()
    except (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        reason = (
            f"{type(error).__name__}: {error}" if folder.is_dir() else "there is no such folder"
        )
        raise InputError(
            f"{folder} is not a whole run folder ({reason}). Give folders that `jaxlogit run` wrote."
        ) from None
    return run


def _agree(runs: Sequence[_Run], key: Callable[[_Run], Any]) -> bool:
    return all(key(run) == key(runs[0]) for run in runs)


def _notes(runs: Sequence[_Run]) -> list[str]:
    notes = []
    if not _agree(runs, lambda run: run.summary["data_hash"]):
        notes.append(
            "These runs read different data files, so they count as scored on different rows, and "
            "their metrics may not be comparable. To score one file with each, add --data FILE."
        )
    elif not _agree(runs, _Run.scored_rows):
        notes.append(
            "These runs were scored on different rows, outcomes or weights, so their metrics are not "
            "comparable. Give them the same filter and split, and keep rows that miss a value with "
            "`missing:` under `encodings`."
        )
    elif not _agree(runs, lambda run: main_part(run.metrics)):
        notes.append(
            "Some of these metrics are in-sample, which flatters. Give the runs one split."
        )
    elif not _agree(runs, lambda run: run.digests["folds"]):
        notes.append("These runs have different folds, which adds noise. Give them the same split.")
    if not _agree(runs, _Run.fitted_rows):
        notes.append("Their likelihoods are hidden, since they were fitted to different rows.")
    if not _agree(runs, lambda run: run.scored_part.get("threshold")):
        notes.append(DIFFERENT_THRESHOLDS)
    for run in runs:
        if run.summary.get("separated"):
            notes.append(f"{run.name}: the data are separated, so some estimates are infinite.")
        notes += [f"{run.name}: {note}" for note in metric_notes(run.metrics)]
    return notes


def _fold_wins(runs: Sequence[_Run]) -> list[list[str]]:
    """Return in how many folds each run beat the first, if all have the same folds."""
    paired = _agree(runs, lambda run: (run.fitted_rows(), run.digests["folds"]))
    if not paired or "cv" not in runs[0].metrics:
        return []
    first, *others = (pd.DataFrame(run.scored_part["folds"])["log_loss"] for run in runs)
    wins = [f"{(losses < first).sum()} of {len(first)}" for losses in others]
    return [["folds with less log loss", "", *wins]]


def _fit_rows(runs: Sequence[_Run]) -> list[list[str]]:
    shown: dict[str, tuple[str, Callable[[Any], str]]] = {
        "likelihood": ("model", str),
        "n_rows": ("rows fitted", count),
        "n_coefficients": ("coefficients", count),
    }
    if _agree(runs, _Run.fitted_rows):
        shown |= {key: (label, fixed) for key, label in _LIKELIHOODS.items()}
    rows = [
        [label, *(show(run.summary.get(key)) for run in runs)]
        for key, (label, show) in shown.items()
    ]
    return [row for row in rows if any(row[1:])]


def _coefficient_grid(runs: Sequence[_Run]) -> Grid:
    keys = dict.fromkeys(key for run in runs for key in run.coefficients)
    classes = list(dict.fromkeys(label for label, _ in keys))
    header = ["Estimate (standard error)"]
    if len(classes) > 1:
        header.insert(0, "Class")
    rows = [
        [*key[-len(header) :], *(run.coefficients.get(key, "") for run in runs)]
        for key in sorted(keys, key=lambda key: classes.index(key[0]))
    ]
    return Grid([*header, *(run.name for run in runs)], rows, len(header))


def short_names(paths: Sequence[Path]) -> list[str]:
    """Return the last part of each path, unless those are not all different."""
    names = [path.resolve().name for path in paths]
    return names if len(set(names)) == len(names) else list(map(str, paths))


def compare_runs(folders: Sequence[Path]) -> str:
    """Return the runs' metrics, likelihoods and coefficients as text, with a column for each run."""
    if len(folders) < 2:
        raise InputError("give at least two run folders to compare.")
    names = short_names(folders)
    runs = list(map(_opened, folders, names))
    scores = [
        ["scored on", *(part_name(main_part(run.metrics)) for run in runs)],
        *metric_rows([run.scored_part for run in runs], every=True),
        *_fold_wins(runs),
    ]
    return paragraphs(
        [
            note_lines(_notes(runs)),
            labelled({run.name: run.formula() for run in runs}),
            Grid(["Metrics", *names], scores).lines(),
            Grid(["Fit", *names], _fit_rows(runs)).lines(),
            _coefficient_grid(runs).lines(),
        ]
    )
