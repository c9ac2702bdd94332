"""Cross-validation from Python."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from jaxlogit import progress
from jaxlogit.api.fitting import prepare_frame
from jaxlogit.api.keywords import settings_from_keywords
from jaxlogit.errors import InputError
from jaxlogit.metrics.evaluation import curve_tables
from jaxlogit.model.model import Model
from jaxlogit.records import ResultTable
from jaxlogit.validation.study import cross_validated, fold_table


@dataclass(eq=False, repr=False)
class CrossValidation:
    """The results of `cross_validate`. Printed, it shows the metrics and the fit's notes.

    `metrics` judges all the folds together, `folds` lists them one by one, and `mean` and `std`
    summarise that list. `predictions` has each tested row, and `model` is the fit of all rows.

    >>> result = jl.cross_validate("y ~ x + g", frame, folds=5)
    >>> result.metrics["auc"], result.std["auc"]
    >>> result.model.predict_proba(new_rows)
    """

    model: Model
    """The fit of all rows."""
    metrics: dict[str, Any]
    """Of all folds together, as `cv` in `metrics.json`. Rows are ranked only within their fold."""
    tables: dict[str, ResultTable]
    """The curves of those predictions: `roc`, `calibration` and `lift`."""
    _frames: list[pd.DataFrame]

    @cached_property
    def folds(self) -> pd.DataFrame:
        """Each fold's metrics."""
        return pd.DataFrame(fold_table(self.metrics["folds"]))

    @property
    def mean(self) -> pd.Series:
        """Each metric's mean over the folds."""
        return pd.Series(self.metrics["mean"], name="mean")

    @property
    def std(self) -> pd.Series:
        """Each metric's standard deviation over the folds."""
        return pd.Series(self.metrics["std"], name="std")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The out-of-fold predictions. `row` counts the frame's rows from 1."""
        frame = pd.concat(self._frames).drop(columns="split")
        self._frames = []
        return frame.sort_values(["repeat", "row"], ignore_index=True)

    def __repr__(self) -> str:
        table = pd.concat([self.mean, self.std], axis=1)
        table.insert(0, "pooled", pd.Series({n: self.metrics[n] for n in table.index}, dtype=float))
        head = f"{len(self.folds)} folds of {self.metrics['n_rows']:,} rows"
        notes = (note.message for note in self.model.notes)
        return "\n".join([head, table.to_string(float_format="{:.4f}".format), *notes])


@progress.showing()
def cross_validate(
    formula: str,
    frame: Any,
    folds: int | None = None,
    *,
    repeats: int | None = None,
    seed: int | None = None,
    stratify: bool | None = None,
    groups: str | None = None,
    time: str | None = None,
    **keywords: Any,
) -> CrossValidation:
    """Fit `formula` on each fold's training rows, and score its test rows.

    Parameters
    ----------
    formula, frame
        As for `fit`.
    folds
        How many: 10 by default, or 5 with `time`.
    repeats
        How often the folds are drawn anew: once by default.
    seed
        Fixes the random assignment of rows to folds: 0 by default.
    stratify
        Give every fold the same mix of classes. On by default where each row has a class.
    groups
        A column. Rows with one value of it stay in one fold.
    time
        A column of dates or numbers. Each fold then trains on the rows before those that it tests.
    **keywords
        Those of `fit`. `split` may give a config's `split:` section in place of the above.

    Examples
    --------
    >>> result = jl.cross_validate("y ~ x + g", frame, folds=5, groups="customer")
    >>> result.metrics["auc"]
    """
    given = {"folds": folds, "repeats": repeats, "seed": seed, "stratify": stratify}
    keys = {k: v for k, v in (given | {"group": groups, "column": time}).items() if v is not None}
    split = {"kind": "kfold" if time is None else "time", **(keywords.pop("split", None) or {})}
    if repeated := split.keys() & keys.keys():
        raise InputError("this is given twice. Remove one.", f"split.{min(repeated)}")
    if split["kind"] in ("holdout", "rule"):
        raise InputError("cross-validation takes `kfold` or `time`.", "split.kind")
    if keywords.get("group") is not None and not (
        keywords.get("likelihood") or keywords.get("wide") or keywords.get("alternative")
    ):
        # Only a likelihood of matched sets takes `model.group`, so this one is the split's.
        keys.setdefault("group", keywords.pop("group"))
    settings = settings_from_keywords(formula, keywords, split=split | keys)
    frames: list[pd.DataFrame] = []
    result, (metrics, curves) = cross_validated(prepare_frame(settings, frame), frames.append)
    return CrossValidation(
        Model(result), metrics | {"in_sample": False}, curve_tables({"cv": curves}), frames
    )
