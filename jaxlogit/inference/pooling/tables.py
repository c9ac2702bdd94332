"""Pools tables of contrasts, effects and risks, each of which was computed on one copy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.inference.pooling.rules import Variances
from jaxlogit.inference.result import FitResult
from jaxlogit.inference.wald import critical_value, probability_columns, wald_columns
from jaxlogit.records import NOT_ESTIMABLE, ResultTable

# Their intervals are not Wald intervals on any scale that the table shows.
_NOT_POOLED = ("median_odds_ratio", "mor_low", "mor_high")
_ODDS_RATIOS = {"odds_ratio": "estimate", "or_low": "ci_low", "or_high": "ci_high"}
_PLAIN_NAMES = {name: name for name in ("estimate", "std_error", "p_value", "ci_low", "ci_high")}


def complete_df(copies: Sequence[FitResult]) -> float:
    """Return the degrees of freedom of one copy: its covariance's, or rows less coefficients."""
    return max(1.0, min(each.estimates.df or each.statistics.df_residual for each in copies))


def _names(quantity: str) -> dict[str, str]:
    """Return the columns that a quantity such as `risk` may have, by those of `wald_columns`."""
    if quantity == "estimate":
        return _PLAIN_NAMES
    endings = {"std_error": "std_error", "p_value": "p_value", "ci_low": "low", "ci_high": "high"}
    return {"estimate": quantity} | {key: f"{quantity}_{end}" for key, end in endings.items()}


@dataclass(frozen=True, eq=False)
class _Stack:
    """One table from each copy."""

    tables: Sequence[ResultTable]
    copies: Sequence[FitResult]

    @property
    def level(self) -> float:
        return self.copies[0].settings.inference.level

    def column(self, name: str) -> Array:
        return np.array([table[name] for table in self.tables], np.float64)

    def pooled(self, quantity: str, is_probability: bool) -> dict[str, Array]:
        names = _names(quantity)
        if names["std_error"] in self.tables[0]:
            values, std_errors = self.column(quantity), self.column(names["std_error"])
            return self._columns(names, values, std_errors, is_probability)
        # A ratio is pooled as its logarithm, whose standard error its interval shows.
        reach = np.array([critical_value(self.level, each.estimates.df) for each in self.copies])
        with np.errstate(all="ignore"):
            logs, high = np.log(self.column(quantity)), np.log(self.column(names["ci_high"]))
            columns = self._columns(names, logs, (high - logs) / reach[:, None], False)
            return columns | {names[k]: np.exp(columns[names[k]]) for k in _ODDS_RATIOS.values()}

    def _columns(
        self, names: dict[str, str], values: Array, std_errors: Array, is_probability: bool
    ) -> dict[str, Array]:
        variances = Variances.of(values, std_errors, complete_df(self.copies))
        make = probability_columns if is_probability else wald_columns
        made = make(values.mean(axis=0), variances.std_errors, self.level, variances.df)
        columns = {
            names[key]: column for key, column in made.items() if names[key] in self.tables[0]
        }
        if names is _PLAIN_NAMES:
            columns |= {"df": variances.df, "fmi": variances.missing_information}
        return columns


def pooled_table(tables: Sequence[ResultTable], copies: Sequence[FitResult]) -> ResultTable:
    """Pool each quantity that has an interval. The other columns are labels, or counts."""
    stack = _Stack(tables, copies)
    first = {name: cells for name, cells in tables[0].items() if name not in _NOT_POOLED}
    if any(len(table[name]) != len(cells) for table in tables for name, cells in first.items()):
        raise _unlike()
    pooled: dict[str, Array] = {}
    for quantity in first:
        if _names(quantity)["ci_high"] in first:
            is_curve = quantity == "estimate" and "p_value" not in first
            pooled |= stack.pooled(quantity, is_probability=is_curve or quantity in ("risk", "icc"))
    if "odds_ratio" in first:
        has_ratio = ~np.isnan(first["odds_ratio"])
        with np.errstate(over="ignore"):
            for name, log in _ODDS_RATIOS.items():
                pooled[name] = np.where(has_ratio, np.exp(pooled[log]), np.nan)
    if NOT_ESTIMABLE in first:
        pooled[NOT_ESTIMABLE] = np.max([table[NOT_ESTIMABLE] for table in tables], axis=0)
    for name in first.keys() - pooled.keys():
        if any(table[name] != first[name] for table in tables):
            if name in ("value", "level") or any(isinstance(cell, str) for cell in first[name]):
                raise _unlike()
            pooled[name] = stack.column(name).mean(axis=0)
    return first | {name: column.tolist() for name, column in pooled.items()}


def _unlike() -> InputError:
    return InputError(
        "a variable or a subgroup has other values in some imputations than in others, so their "
        "results do not line up. Impute a category as a category, or pool its rare levels.",
        "data.imputation",
    )
