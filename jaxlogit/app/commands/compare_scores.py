"""Compares saved models by scoring the same rows with each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from jaxlogit.app.commands.later_data import ModelOrPath, later_data, opened
from jaxlogit.app.compare import short_names
from jaxlogit.display.monitoring import comparison_text
from jaxlogit.errors import InputError
from jaxlogit.model.model import Text, result_of
from jaxlogit.monitoring.comparison import compared, model_scores


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` found. Printing it gives the text of the command."""

    metrics: dict[str, dict[str, Any]]
    """By model, its metrics on the rows that all the models score."""
    tests: pd.DataFrame
    """For each model after the first, its AUC and log loss less those of the first."""
    notes: list[str]

    def summary(self) -> str:
        """Return the notes, the metrics and the tests as text.

        >>> print(jl.compare([old, new], later).summary())
        """
        return Text(comparison_text(self.notes, self.metrics, self.tests))

    __repr__ = summary


def _by_name(models: Any) -> dict[str, ModelOrPath]:
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    if not isinstance(models, list | tuple):
        return {"model 1": models}
    if all(isinstance(model, str | PathLike) for model in models):
        names = short_names(list(map(Path, models)))
        if len(set(names)) == len(names):
            return dict(zip(names, models, strict=True))
    return {f"model {number}": model for number, model in enumerate(models, 1)}


def compare(
    models: Sequence[ModelOrPath] | Mapping[str, ModelOrPath],
    data: Any,
    *overrides: str,
    filter: bool = True,
    trust_code: bool = False,
) -> Comparison:
    """Score the same rows with several models, and test each one's AUC against the first's.

    Parameters
    ----------
    models : fitted models, run folders or saved models, as a list or as a dict by name
    data : the path of a file, or a table of named columns. No model should have been fitted to it
    *overrides : how to read the file, each as "data.KEY=VALUE"
    filter : whether the filters of the training rows apply to these too
    trust_code : as for `load`

    >>> jl.compare({"champion": old, "challenger": new}, later).tests
    """
    named = _by_name(models)
    if len(named) < 2:
        raise InputError("give at least two models to compare.")
    scores, notes = {}, []
    for name, model in named.items():
        scorer = result_of(opened(model, trust_code)).scorer
        later, tables = later_data(scorer, data, overrides, None, filter, clustered=True)
        scores[name] = model_scores(name, later, tables)
        notes += later.notes
    metrics, tests, row_notes = compared(scores)
    return Comparison(metrics, tests, [*dict.fromkeys(notes), *row_notes])


def compare_on_file(words: Sequence[Path], data: Path, filtered: bool, trust_code: bool) -> str:
    """Return the text of the command, whose `words` are the models and any `data.KEY=VALUE`."""
    overrides = [str(word) for word in words if re.match(r"data\.\w+=", str(word))]
    models = [word for word in words if str(word) not in overrides]
    return compare(models, data, *overrides, filter=filtered, trust_code=trust_code).summary()
