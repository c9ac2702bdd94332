"""Scores a file with a saved model."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxlogit.app.output import write_csv
from jaxlogit.files import replacing
from jaxlogit.model.evaluation import prediction_frame
from jaxlogit.model.fitted import load
from jaxlogit.tables.read import read_tables
from jaxlogit.tables.table import as_labels


def predict_file(
    model_path: Path, data: Path, out: Path | None, keep: Sequence[str], trust_code: bool
) -> None:
    """Write one row of predictions for each row of `data`, to `out` or to standard output."""
    scorer = load(model_path, trust_code=trust_code).scorer
    needs = replace(
        scorer.needs,
        names={**dict.fromkeys(keep, "--keep"), **scorer.needs.names},
        labels=scorer.needs.labels | set(keep),
    )
    settings = scorer.recipe.settings.data.model_copy(update={"path": str(data)})
    with ExitStack() as stack:
        target = sys.stdout
        if out:
            target = stack.enter_context(
                stack.enter_context(replacing(out)).open("w", encoding="utf-8")
            )
        for number, table in enumerate(read_tables(settings, needs)):
            frame = prediction_frame(scorer, scorer.probabilities(table)[0])
            for place, name in enumerate(keep):
                labels = as_labels(table[name])
                frame.insert(place, name, labels.lookup(np.array(labels.levels, object), None))
            write_csv(frame, target, header=not number)
