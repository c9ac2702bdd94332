"""Screening candidate predictors from Python."""

from dataclasses import replace
from typing import Any

import pandas as pd

from jaxlogit import progress
from jaxlogit.api.fitting import prepare_frame
from jaxlogit.api.keywords import settings_from_keywords
from jaxlogit.scorecard.screening import screen_rows, screening_settings
from jaxlogit.settings import Settings
from jaxlogit.training.prepared import Prepared
from jaxlogit.validation.study import held_out


def screen_training_rows(prepared: Prepared, given: Settings) -> tuple[pd.DataFrame, int]:
    """Return the table, and how many rows it is of. Test rows must not help to choose a term."""
    if given.split and not given.split.folds:
        prepared = replace(prepared, batches=held_out(prepared)["train"])
    return screen_rows(prepared, given), prepared.batches.n_rows


@progress.showing()
def screen(formula: str, frame: Any, **keywords: Any) -> pd.DataFrame:
    """Return each candidate's information value, Gini, missing share and nearest twin.

    Parameters
    ----------
    formula : an outcome of two classes and the candidates, as in "bad ~ ." for every column
    frame : a table, as for `fit`
    **keywords : those of `fit`. A candidate with no bins under `encodings` gets optimal ones.
        With `split`, a holdout or a rule as in a config, only the training rows count

    >>> jl.screen("Class ~ .", loans, event="bad").head()
    """
    split = keywords.pop("split", None)
    settings = settings_from_keywords(formula, keywords, split=split)
    return screen_training_rows(prepare_frame(screening_settings(settings), frame), settings)[0]
