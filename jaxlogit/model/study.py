"""A study: a fit and its evaluation, as the `split` settings lay them out."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from jaxlogit.model.evaluation import evaluate_batches
from jaxlogit.model.fit import Prepared, fit_prepared
from jaxlogit.model.fitted import Model
from jaxlogit.model.results import Columns
from jaxlogit.tables.splits import held_out


@dataclass(frozen=True, eq=False)
class Study:
    model: Model
    metrics: dict[str, Any]
    """The contents of `metrics.json`."""
    tables: dict[str, Columns] = field(default_factory=dict)
    """Further results, each written as a CSV file of that name."""


def run_study(prepared: Prepared, write: Callable[[pd.DataFrame], None]) -> Study:
    """Fit and evaluate. `write` receives the rows of `predictions.parquet`, a batch at a time."""
    parts = {"train": prepared.batches}
    if prepared.recipe.settings.split:
        pairs = list(
            zip(prepared.batches, held_out(prepared.recipe, prepared.batches), strict=True)
        )
        parts = {
            "train": [batch.take(~test) for batch, test in pairs if not test.all()],
            "test": [batch.take(test) for batch, test in pairs if test.any()],
        }
    model = fit_prepared(replace(prepared, batches=parts["train"]))
    metrics = {}
    for name, batches in parts.items():

        def write_part(frame: pd.DataFrame, name: str = name) -> None:
            frame.insert(1, "split", name)
            write(frame)

        metrics[name] = evaluate_batches(model.scorer, batches, write_part)
        metrics[name]["in_sample"] = name == "train"
    return Study(model, metrics)
