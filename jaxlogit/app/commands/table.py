"""`jaxlogit table`: the publication table of finished runs."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from jaxlogit.app.config import load_config
from jaxlogit.app.folder import SUMMARY
from jaxlogit.app.job import write_run
from jaxlogit.display.publication.layout import Exhibit, lay_out
from jaxlogit.display.publication.options import TableOptions
from jaxlogit.display.publication.table import WRITERS, PublicationTable, chosen_format
from jaxlogit.errors import InputError
from jaxlogit.inference.result import FitResult
from jaxlogit.model.crude import check_crude_allowed, crude_fits
from jaxlogit.model.model import load, result_of
from jaxlogit.model.refitting import plain_settings
from jaxlogit.settings import EvaluationSettings, validated

_CONFIG = "config.yaml"


def _pairs(items: Sequence[str], option: str) -> dict[str, str]:
    """Split NAME=VALUE at the first `=` that stands alone and outside brackets."""
    pairs = {}
    for item in items:
        signs = [
            place
            for place, sign in enumerate(item)
            if sign == "="
            and item[place - 1] not in "<>!="
            and item[place + 1 : place + 2] != "="
            and sum(map(item[:place].count, "([")) <= sum(map(item[:place].count, ")]"))
        ]
        if not signs:
            raise InputError(f"write {option} NAME=VALUE, not {item!r}.")
        pairs[item[: signs[0]]] = item[signs[0] + 1 :]
    return pairs


def _labels_in(path: Path) -> dict[str, Any]:
    try:
        labels = yaml.load(path.read_bytes(), yaml.BaseLoader)  # `no` and `01` stay as written
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read ({error}). Give a YAML file of labels.") from None
    if not isinstance(labels, dict):
        raise InputError(f"{path} holds no labels. Give each a line, as in `age: Age in years`.")
    return labels


def _fitted_again(folder: Path, saved: FitResult, trust_code: bool) -> FitResult:
    """Return a run's fit with its training rows, having made sure that they are the same ones."""
    if not (folder / _CONFIG).is_file():
        raise InputError(
            f"crude estimates need the data, and {folder} has no {_CONFIG} to say where those are. "
            "Give a run folder, or leave out --crude."
        )
    config = load_config(folder / _CONFIG)
    settings = plain_settings(config.settings)
    if ":" in str(settings.model.likelihood) and not trust_code:
        raise InputError(
            f"{folder / _CONFIG} names Python code, and crude estimates would run it. If you trust "
            "it, add `--trust-code`."
        )
    split = None if settings.split and settings.split.folds else settings.split
    solver = settings.solver.model_copy(update={"distributed": type(settings.solver)().distributed})
    settings = settings.model_copy(
        update={
            "report": False,
            "split": split,
            "solver": solver,
            "evaluation": EvaluationSettings(),
        }
    )
    with tempfile.TemporaryDirectory() as scratch, config.explaining():
        result = write_run(settings, Path(scratch)).result
        data_hash = json.loads(Path(scratch, SUMMARY).read_bytes())["data_hash"]
    if not _same_data(folder, data_hash) or not _same_fit(result, saved):
        raise InputError(
            f"{settings.data.path} or {folder / _CONFIG} has changed since the run, so crude "
            "estimates would not be of the model's rows. Run the config again."
        )
    return result


def _same_data(folder: Path, data_hash: str) -> bool:
    try:
        return bool(json.loads((folder / SUMMARY).read_bytes())["data_hash"] == data_hash)
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _same_fit(first: FitResult, second: FitResult) -> bool:
    ours, theirs = first.statistics, second.statistics
    alike = ours.n_rows == theirs.n_rows and first.estimates.terms == second.estimates.terms
    return alike and bool(np.isclose(ours.log_likelihood, theirs.log_likelihood, rtol=1e-6))


def _exhibit(path: Path, crude: bool, trust_code: bool) -> Exhibit:
    saved = result_of(load(path, trust_code=trust_code))
    if not crude:
        return Exhibit(saved)
    check_crude_allowed(saved)
    again = _fitted_again(path if path.is_dir() else path.parent, saved, trust_code)
    return Exhibit(replace(saved, tables=again.tables | saved.tables), crude_fits(again))


def write_table(
    runs: Sequence[Path],
    to: str | None,
    out: Path | None,
    crude: bool,
    trust_code: bool,
    labels_file: Path | None,
    labels: Sequence[str],
    per: Sequence[str],
    **keywords: Any,
) -> None:
    """Print the table of `runs`, or write it to `out`."""
    chosen = chosen_format(to, out)
    keywords["labels"] = (_labels_in(labels_file) if labels_file else {}) | _pairs(
        labels, "--label"
    )
    keywords["per"] = _pairs(per, "--per")
    names = [path.resolve().stem if path.is_file() else path.resolve().name for path in runs]
    if not keywords["names"]:
        keywords["names"] = names if 1 < len(set(names)) == len(names) else None
    options = validated(TableOptions, keywords)
    sheet = lay_out([_exhibit(path, crude, trust_code) for path in runs], options)
    if out is None:
        print(WRITERS[chosen](sheet), end="", flush=True)
    else:
        PublicationTable(sheet).save(out, chosen)
