"""The table of a model's estimates, as in `coefficients.csv`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.wald import wald_columns


@dataclass(frozen=True, eq=False)
class Estimates:
    """Every field but `covariance` has an item for each parameter that the model reports."""

    indices: Array
    """Each one's place in the whole vector."""
    classes: list[str]
    terms: list[str]
    values: Array
    status: Array
    has_odds_ratio: Array
    learned: Array
    """Those whose columns were learned from the outcome, so that a test of them would mislead."""
    withheld: Array
    """Those whose variance in `covariance` is not the whole of it, and so is not shown."""
    has_interval: Array
    covariance: Covariance | None
    """Of the whole vector. It has the separated parameters, since some of their sums are finite."""
    intervals: Array | None = None
    """Of shape (parameters, 2), where they are not Wald intervals."""
    p_values: Array | None = None
    """Where they are not those of Wald tests. NaN is none."""
    least: Array | None = None
    """Where the range of a standard deviation or a correlation starts. NaN for other parameters."""

    @property
    def df(self) -> float | None:
        return self.covariance.df if self.covariance else None

    @property
    def _has_std_error(self) -> Array:
        return (self.status == "ok") & ~self.withheld

    @property
    def std_errors(self) -> Array:
        if self.covariance is None:
            return np.full(len(self.values), np.nan)
        variances = np.maximum(self.covariance.matrix.diagonal()[self.indices], 0.0)
        return np.where(self._has_std_error, np.sqrt(variances), np.nan)

    def covariance_matrix(self) -> Array | None:
        """Return it with NaN in the rows and columns of those that have no standard error."""
        if self.covariance is None:
            return None
        matrix = self.covariance.matrix[np.ix_(self.indices, self.indices)]
        matrix[~self._has_std_error] = matrix[:, ~self._has_std_error] = np.nan
        return matrix

    def uses(self, functions: Array, chosen: Array) -> Array:
        """Say which functions of the whole vector, one a row, involve a `chosen` parameter."""
        return np.count_nonzero(functions[:, self.indices[chosen]], axis=1) > 0

    def table(self, level: float) -> pd.DataFrame:
        last = {"df": np.full(len(self.values), np.nan)}
        if self.covariance:
            last = self.covariance.parameter_columns(self.indices)
        wald = wald_columns(self.values, self.std_errors, level, self.df and last["df"])
        limits = self.intervals
        if limits is None:
            limits = np.column_stack([wald["ci_low"], wald["ci_high"]])
            if self.least is not None:
                limits = _within_range(self.values, limits, self.least)
        untested = self.learned if self.least is None else self.learned | ~np.isnan(self.least)
        limits = np.where(self.has_interval[:, None], limits, np.nan)
        with np.errstate(all="ignore"):
            z = self.values / wald["std_error"]
            ratios = np.exp(np.column_stack([self.values, limits]))
        ratios[~self.has_odds_ratio] = np.nan
        p_values = wald["p_value"] if self.p_values is None else self.p_values
        columns: dict[str, Any] = {
            "class": self.classes,
            "term": self.terms,
            "estimate": self.values,
            "std_error": wald["std_error"],
            "z": np.where(untested, np.nan, z),
            "p_value": np.where(untested, np.nan, p_values),
            "ci_low": limits[:, 0],
            "ci_high": limits[:, 1],
            "odds_ratio": ratios[:, 0],
            "or_low": ratios[:, 1],
            "or_high": ratios[:, 2],
            "status": self.status,
            **last,
        }
        return pd.DataFrame(columns)


def _within_range(values: Array, limits: Array, least: Array) -> Array:
    """Remake Wald limits on the scale of a standard deviation's log, and of a correlation's Fisher z.

    A standard deviation that is within reach of zero has no use for a logarithm, and starts there.
    """
    values, reach = values[:, None], limits - values[:, None]
    with np.errstate(all="ignore"):
        correlations = np.tanh(np.arctanh(values) + reach / (1 - values**2))
        near_zero = np.column_stack(
            [0 * limits[:, 0], np.maximum(limits[:, 1], np.e * values[:, 0])]
        )
        deviations = np.where(limits[:, :1] > 0, values * np.exp(reach / values), near_zero)
    return np.select(
        [least[:, None] == 0, least[:, None] == -1], [deviations, correlations], limits
    )
