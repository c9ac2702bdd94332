"""The distributions that estimates are referred to: the normal and chi-squared, or t and F.

`df` is always the degrees of freedom of a covariance, and None where it has as many as it could want.
Pooled estimates have an array of them, with an item for each.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtr, ndtri, stdtr, stdtrit

from jaxlogit.arrays import Array

DegreesOfFreedom = float | Array | None

WALD, WALD_F = "Wald", "Wald F"
RATIO, PENALISED_RATIO = "likelihood ratio", "penalised likelihood ratio"


@dataclass(frozen=True)
class HypothesisTest:
    """A chi-squared or an F test. One that cannot be made has NaN for its figures, and a reason."""

    kind: str
    df: int
    statistic: float
    p_value: float
    df_denominator: float | None = None
    """Of an F test."""
    reason: str = ""

    @classmethod
    def of(
        cls, kind: str, df: int, chi_squared: float, df_denominator: float | None = None
    ) -> "HypothesisTest":
        """Return the test of a chi-squared statistic, as an F test if its covariance has few df."""
        if not df:
            return cls.impossible(kind, 0, "it has no coefficient that is not aliased")
        if df_denominator is None:
            return cls(kind, int(df), float(chi_squared), float(chdtrc(df, chi_squared)))
        return cls.of_f(WALD_F, df, chi_squared / df, df_denominator)

    @classmethod
    def of_f(cls, kind: str, df: int, statistic: float, df_denominator: float) -> "HypothesisTest":
        p_value = float(fdtrc(df, df_denominator, statistic))
        return cls(kind, int(df), float(statistic), p_value, df_denominator)

    @classmethod
    def impossible(cls, kind: str, df: int, reason: str) -> "HypothesisTest":
        return cls(kind, int(df), np.nan, np.nan, reason=reason)


def critical_value(level: float, df: DegreesOfFreedom = None) -> Any:
    """Return how many standard errors an interval reaches to each side."""
    return ndtri(0.5 + level / 2) if df is None else stdtrit(df, 0.5 + level / 2)


def wald_columns(
    estimates: Array, std_errors: Array, level: float, df: DegreesOfFreedom
) -> dict[str, Array]:
    """Return estimates with their tests against 0 and their intervals."""
    half = critical_value(level, df) * std_errors
    with np.errstate(all="ignore"):
        lower_tail = -np.abs(estimates / std_errors)
        return {
            "estimate": estimates,
            "std_error": std_errors,
            "p_value": 2 * (ndtr(lower_tail) if df is None else stdtr(df, lower_tail)),
            "ci_low": estimates - half,
            "ci_high": estimates + half,
        }


def probability_columns(
    estimates: Array, std_errors: Array, level: float, df: DegreesOfFreedom
) -> dict[str, Array]:
    """Return probabilities with intervals made on the log-odds scale, which stay inside 0 to 1."""
    with np.errstate(all="ignore"):
        half = critical_value(level, df) * std_errors / (estimates * (1 - estimates))
        factor = np.exp(np.where(std_errors == 0, 0.0, np.minimum(half, 700.0)))
        low, high = (estimates / (estimates + (1 - estimates) * f) for f in (factor, 1 / factor))
    return {"estimate": estimates, "std_error": std_errors, "ci_low": low, "ci_high": high}
