"""The records of a fit: its estimates, its statistics and its notes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict
from scipy.special import ndtr, ndtri

from jaxlogit.arrays import Array

ResultTable = dict[str, list[Any]]
"""A small table of results, as lists of text and numbers."""


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Note(Record):
    """Something that the reader of a fit has to know."""

    kind: str
    message: str
    terms: list[str] = []
    n_rows: int | None = None


class DroppedRows(Record):
    n_read: int
    filtered: int
    missing: int
    zero_weight: int
    by_column: dict[str, int]
    """Rows with a missing value. One row may count under several columns."""


class GroupCounts(Record):
    fitted: int
    dropped: int
    """Groups of one outcome, which tell a conditional model nothing."""
    dropped_rows: int


class Statistics(Record):
    """The figures of a fit as a whole. Those that do not apply are None."""

    likelihood: str
    n_rows: int
    n_observations: float
    """The rows that frequency weights stand for; otherwise `n_rows`."""
    n_coefficients: int
    df_model: int
    df_residual: float
    log_likelihood: float
    null_log_likelihood: float | None
    deviance: float
    null_deviance: float | None
    aic: float | None
    bic: float | None
    pseudo_r2: float | None
    test: str
    """The kind of test of all slopes that the next two come from."""
    lr_statistic: float | None
    lr_p_value: float | None
    class_weights: dict[str, float]
    converged: bool
    separated: bool
    iterations: int
    method: str
    device: str
    streamed: bool
    dropped: DroppedRows
    events_per_coefficient: float | None = None
    groups: GroupCounts | None = None
    strength: float | None = None
    """Of a ridge, lasso or elastic-net penalty, as given or as cross-validation chose it."""
    n_nonzero: int | None = None
    """The penalised coefficients that are not zero."""
    finishing_steps: int | None = None
    """The steps of Newton's method, or of L-BFGS, that checked and finished another method's fit."""


@dataclass(frozen=True, eq=False)
class Estimates:
    """One entry for each row of `coefficients.csv`."""

    entries: Array
    """Each one's place in the scorer's vector."""
    classes: list[str]
    terms: list[str]
    values: Array
    status: Array
    has_odds_ratio: Array
    covariance: Array | None
    """NaN in the rows and columns of those with no standard error."""
    intervals: Array | None = None
    """Of shape (entries, 2), where they are not Wald intervals."""
    p_values: Array | None = None
    """Where they are not those of z tests. NaN is none."""
    untested: Array | None = None
    """Those for which a test would mislead, since the outcome shaped their columns or values."""
    root: Array | None = None
    """R with R R' = the covariance, where columns are so alike that the matrix lacks digits."""

    @property
    def std_errors(self) -> Array:
        if self.covariance is None:
            return np.full(len(self.values), np.nan)
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0.0))

    def table(self, level: float) -> pd.DataFrame:
        errors = self.std_errors
        with np.errstate(all="ignore"):
            z = self.values / errors
            wald = self.values[:, None] + np.outer(errors, [-1, 1]) * ndtri(0.5 + level / 2)
            limits = wald if self.intervals is None else self.intervals
            ratios = np.exp(np.column_stack([self.values, limits]))
        ratios[~self.has_odds_ratio] = np.nan
        p_values = 2 * ndtr(-np.abs(z)) if self.p_values is None else self.p_values.copy()
        if self.untested is not None:
            z[self.untested] = p_values[self.untested] = np.nan
        columns: dict[str, Any] = {
            "class": self.classes,
            "term": self.terms,
            "estimate": self.values,
            "std_error": errors,
            "z": z,
            "p_value": p_values,
            "ci_low": limits[:, 0],
            "ci_high": limits[:, 1],
            "odds_ratio": ratios[:, 0],
            "or_low": ratios[:, 1],
            "or_high": ratios[:, 2],
            "status": self.status,
        }
        return pd.DataFrame(columns)
